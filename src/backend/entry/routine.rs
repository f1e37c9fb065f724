//! Scalar functions without loops, which each CPU back end translates.

use std::cell::RefCell;
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Sub};

/// The C type of a parameter or a result. Inside a routine every value is a 64-bit word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Pointer,
    /// Its sign is extended.
    Int,
    Word,
}

/// Operands are unsigned. A comparison gives 0 or 1.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    And,
    Or,
    Equal,
    Unequal,
    Less,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Register {
    Eax,
    Ebx,
    Ecx,
}

/// An operand is the position of an earlier instruction.
#[derive(Clone, Debug)]
pub(crate) enum Inst {
    Param(usize),
    Number(u64),
    /// The address of so many bytes of stack. It comes before any `If`.
    Frame(usize),
    Binary(Binary, usize, usize),
    /// The second if the first is not 0, and else the third.
    Select(usize, usize, usize),
    Load {
        address: usize,
        offset: usize,
    },
    Store {
        value: usize,
        bytes: usize,
        address: usize,
        offset: usize,
    },
    /// Calls a phase, with the address of its arguments and a range.
    Phase(String, [usize; 3]),
    /// Calls an earlier routine that takes nothing and returns an `int`.
    Call(String),
    /// A word that lasts as long as the program, starts as 0, and may be shared by threads.
    Recall,
    Remember(usize),
    /// A register of x86's `cpuid` for this leaf, and subleaf 0.
    Cpuid(u32, Register),
    /// The low half of x86's XCR0: the registers that the system saves.
    SavedState,
    /// Linux's `getauxval` of the operand.
    AuxiliaryValue(usize),
    /// Skips to the matching `End` if the operand is 0. Values from between the two are not used later.
    If(usize),
    End,
    /// The next instruction, if there is one, is an `End`.
    Return(usize),
}

/// An exported C function.
#[derive(Debug)]
pub(crate) struct Routine {
    pub name: String,
    pub params: &'static [Kind],
    pub result: Kind,
    pub body: Vec<Inst>,
}

impl Routine {
    /// `write` gets the parameters, and gives what is returned at the end.
    pub(super) fn new<const N: usize>(
        name: String,
        (params, result): (&'static [Kind; N], Kind),
        write: impl for<'w> FnOnce(&'w Writer, [Word<'w>; N]) -> Word<'w>,
    ) -> Self {
        let w = Writer::default();
        let last = write(&w, std::array::from_fn(|position| w.push(Inst::Param(position))));
        w.push(Inst::Return(last.id));
        Self { name, params, result, body: w.0.take() }
    }
}

#[derive(Default)]
pub(super) struct Writer(RefCell<Vec<Inst>>);

/// A value of a routine. Arithmetic on it adds instructions.
#[derive(Clone, Copy)]
pub(super) struct Word<'w> {
    pub w: &'w Writer,
    pub id: usize,
}

pub(super) trait Operand: Copy {
    fn id(self, w: &Writer) -> usize;
}

impl Operand for Word<'_> {
    fn id(self, _: &Writer) -> usize {
        self.id
    }
}

impl Operand for usize {
    fn id(self, w: &Writer) -> usize {
        w.push(Inst::Number(self as u64)).id
    }
}

impl Operand for crate::abi::Status {
    fn id(self, w: &Writer) -> usize {
        w.push(Inst::Number(self as i64 as u64)).id
    }
}

impl Writer {
    pub fn push(&self, inst: Inst) -> Word<'_> {
        let mut body = self.0.borrow_mut();
        body.push(inst);
        Word { w: self, id: body.len() - 1 }
    }

    pub fn word(&self, operand: impl Operand) -> Word<'_> {
        Word { w: self, id: operand.id(self) }
    }

    pub fn when(&self, condition: Word, body: impl FnOnce()) {
        self.push(Inst::If(condition.id));
        body();
        self.push(Inst::End);
    }

    /// It must come last in the body of a [`when`](Self::when).
    pub fn leave(&self, result: impl Operand) {
        self.push(Inst::Return(result.id(self)));
    }

    pub fn leave_if(&self, condition: Word, result: impl Operand) {
        self.when(condition, || self.leave(result));
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<T: Operand> $trait<T> for Word<'_> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Binary::$op, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or);

impl Word<'_> {
    fn binary(self, op: Binary, other: impl Operand) -> Self {
        self.w.push(Inst::Binary(op, self.id, other.id(self.w)))
    }

    pub fn is(self, other: impl Operand) -> Self {
        self.binary(Binary::Equal, other)
    }

    pub fn is_not(self, other: impl Operand) -> Self {
        self.binary(Binary::Unequal, other)
    }

    pub fn is_below(self, other: impl Operand) -> Self {
        self.binary(Binary::Less, other)
    }

    pub fn select(self, if_set: impl Operand, if_zero: impl Operand) -> Self {
        self.w.push(Inst::Select(self.id, if_set.id(self.w), if_zero.id(self.w)))
    }

    /// This word, or `other` if it is 0.
    pub fn or_else(self, other: impl Operand) -> Self {
        self.select(self, other)
    }

    /// The sum of the two must not overflow.
    pub fn div_ceil(self, divisor: impl Operand) -> Self {
        (self + divisor - 1) / divisor
    }

    pub fn load(self, offset: usize) -> Self {
        self.w.push(Inst::Load { address: self.id, offset })
    }

    /// Stores the low bytes of `value` at an offset from this address.
    pub fn store(self, offset: usize, bytes: usize, value: impl Operand) {
        self.w.push(Inst::Store { value: value.id(self.w), bytes, address: self.id, offset });
    }
}
