//! Functions in a small IR, which each CPU back end translates. They count, call and move bytes; the lane programs
//! do the numerics.

mod writer;

pub(super) use writer::{CACHE_LINE, Operand, Word, Writer};

/// The C type of a parameter or a result. Inside a routine every value is a 64-bit word or a vector of bytes.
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
    ShiftLeft,
    ShiftRight,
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
    /// The address of one of the routine's `frames`.
    Frame(usize),
    Binary(Binary, usize, usize),
    /// The second if the first is not 0, and else the third.
    Select(usize, usize, usize),
    /// Up to 8 bytes are a word, with zeros above them. More are a vector.
    Load {
        bytes: usize,
        address: usize,
        offset: usize,
    },
    Store {
        value: usize,
        bytes: usize,
        address: usize,
        offset: usize,
    },
    /// A vector of so many bytes.
    Zeros(usize),
    /// The lanes of one vector and then another, at these positions.
    Shuffle {
        vectors: [usize; 2],
        lane_bytes: usize,
        positions: Vec<usize>,
    },
    /// The sum of two vectors of f32.
    AddFloats(usize, usize),
    /// Calls a phase, with the address of its arguments and a range.
    Phase(String, [usize; 3]),
    /// Calls an earlier routine that takes nothing and returns an `int`.
    Call(String),
    /// A word that lasts as long as the program, starts as 0, and may be shared by threads.
    Recall,
    Remember(usize),
    /// Puts a word at an aligned address, and gives the one that was there. It is atomic, and orders other accesses.
    Swap {
        address: usize,
        value: usize,
    },
    /// A register of x86's `cpuid` for this leaf, and subleaf 0.
    Cpuid(u32, Register),
    /// The low half of x86's XCR0: the registers that the system saves.
    SavedState,
    /// Sets the thread's [floating-point mode](super::float_mode), and gives the one that it had.
    ExchangeFloatMode(usize),
    /// Linux's `getauxval` of the operand.
    AuxiliaryValue(usize),
    /// Skips to the matching `End` if the operand is 0. Values from between the two are not used later.
    If(usize),
    End,
    /// Starts a loop that carries these values. One `While` and one `Next` follow.
    Loop(Vec<usize>),
    /// The innermost loop's value with this number. After the loop it is the last.
    Carried(usize),
    /// Leaves the loop if the operand is 0. Values from here to `Next` are not used later.
    While(usize),
    /// Starts the loop again with these values.
    Next(Vec<usize>),
    /// The next instruction, if there is one, is an `End`.
    Return(usize),
}

/// An exported C function, or a phase.
#[derive(Debug)]
pub(crate) struct Routine {
    pub name: String,
    pub params: &'static [Kind],
    pub result: Option<Kind>,
    /// The bytes of each piece of its stack memory.
    pub frames: Vec<usize>,
    /// The bytes of [scratch memory](Writer::scratch) that its first parameter must point to.
    pub scratch_bytes: usize,
    pub body: Vec<Inst>,
}

impl Routine {
    /// Those of a [`Phase`](super::phase::Phase).
    pub const PHASE_PARAMS: &'static [Kind; 3] = &[Kind::Pointer, Kind::Word, Kind::Word];

    /// `write` gets the parameters, and gives what is returned at the end.
    pub(super) fn new<const N: usize>(
        name: String,
        (params, result): (&'static [Kind; N], Kind),
        write: impl for<'w> FnOnce(&'w Writer, [Word<'w>; N]) -> Word<'w>,
    ) -> Self {
        let w = Writer::default();
        let last = write(&w, std::array::from_fn(|position| w.push(Inst::Param(position))));
        w.leave(last);
        let scratch_bytes = w.lay_out_scratch();
        let (frames, body) = w.finish();
        Self { name, params, result: Some(result), frames, scratch_bytes, body }
    }

    pub(super) fn phase(name: String, write: impl for<'w> FnOnce([Word<'w>; 3])) -> Self {
        let routine = Self::new(name, (Self::PHASE_PARAMS, Kind::Word), |w, params| {
            write(params);
            w.word(0)
        });
        Self { result: None, ..routine }
    }
}
