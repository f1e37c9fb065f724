//! Writes a routine with Rust's own operators.

use std::cell::RefCell;
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Rem, Sub};

use narrowcast_ir::Extent;

use super::{Binary, Inst};

pub(in crate::backend) const CACHE_LINE: usize = 64;

#[derive(Default)]
pub(in crate::backend) struct Writer {
    body: RefCell<Vec<Inst>>,
    /// Each one's size.
    frames: RefCell<Vec<usize>>,
    scratch: RefCell<Vec<Piece>>,
}

/// A piece of scratch memory.
struct Piece {
    name: String,
    bytes: usize,
    /// The instructions that give its offset, which is known only at the end.
    offsets: Vec<usize>,
}

/// A value of a routine. Arithmetic on it adds instructions.
#[derive(Clone, Copy)]
pub(in crate::backend) struct Word<'w> {
    pub w: &'w Writer,
    pub id: usize,
}

pub(in crate::backend) trait Operand: Copy {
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
    pub(super) fn finish(self) -> (Vec<usize>, Vec<Inst>) {
        (self.frames.take(), self.body.take())
    }

    /// Gives each piece of scratch memory its offset, and returns the bytes that they take together.
    pub(super) fn lay_out_scratch(&self) -> usize {
        let mut body = self.body.borrow_mut();
        let mut end = 0;
        for piece in self.scratch.take() {
            piece.offsets.into_iter().for_each(|position| body[position] = Inst::Number(end as u64));
            end += piece.bytes.next_multiple_of(CACHE_LINE);
        }
        end
    }

    pub fn push(&self, inst: Inst) -> Word<'_> {
        let mut body = self.body.borrow_mut();
        body.push(inst);
        Word { w: self, id: body.len() - 1 }
    }

    pub fn word(&self, operand: impl Operand) -> Word<'_> {
        Word { w: self, id: operand.id(self) }
    }

    /// The address of so many bytes of stack.
    pub fn frame(&self, bytes: usize) -> Word<'_> {
        let mut frames = self.frames.borrow_mut();
        frames.push(bytes);
        self.push(Inst::Frame(frames.len() - 1))
    }

    /// The address of a piece of the memory that the first parameter points to. It is the same for every use of this name,
    /// with room for the largest. The piece that is named first lies first.
    pub fn scratch(&self, name: impl ToString, bytes: usize) -> Word<'_> {
        let name = name.to_string();
        let mut pieces = self.scratch.borrow_mut();
        let number = pieces.iter().position(|piece| piece.name == name).unwrap_or_else(|| {
            pieces.push(Piece { name, bytes: 0, offsets: Vec::new() });
            pieces.len() - 1
        });
        let start = self.push(Inst::Param(0));
        let offset = self.word(0);
        pieces[number].bytes = pieces[number].bytes.max(bytes);
        pieces[number].offsets.push(offset.id);
        self.push(Inst::Binary(Binary::Add, start.id, offset.id))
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

    /// `for index in (start..end).step_by(step)`, threading `state` through the body.
    pub fn fold<'w>(
        &'w self,
        (start, end, step): (impl Operand, impl Operand, impl Operand),
        state: &[Word<'w>],
        body: impl FnOnce(Word<'w>, &[Word<'w>]) -> Vec<Word<'w>>,
    ) -> Vec<Word<'w>> {
        let ids = |index: Word, state: &[Word]| {
            [index.id].into_iter().chain(state.iter().map(|word| word.id)).collect()
        };
        self.push(Inst::Loop(ids(self.word(start), state)));
        let mut carried: Vec<Word> =
            (0..=state.len()).map(|number| self.push(Inst::Carried(number))).collect();
        let index = carried.remove(0);
        self.push(Inst::While(index.is_below(end).id));
        let next = body(index, &carried);
        self.push(Inst::Next(ids(index + step, &next)));
        carried
    }

    /// The first of `start`, `next(start)` and so on for which `is_skipped` gives 0.
    pub fn find<'w>(
        &'w self,
        start: Word<'w>,
        is_skipped: impl FnOnce(Word<'w>) -> Word<'w>,
        next: impl FnOnce(Word<'w>) -> Word<'w>,
    ) -> Word<'w> {
        self.push(Inst::Loop(vec![start.id]));
        let candidate = self.push(Inst::Carried(0));
        self.push(Inst::While(is_skipped(candidate).id));
        self.push(Inst::Next(vec![next(candidate).id]));
        candidate
    }

    pub fn repeat<'w>(
        &'w self,
        range: (impl Operand, impl Operand, impl Operand),
        body: impl FnOnce(Word<'w>),
    ) {
        self.fold(range, &[], |index, _| {
            body(index);
            Vec::new()
        });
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

impl<T: Operand> Rem<T> for Word<'_> {
    type Output = Self;

    fn rem(self, divisor: T) -> Self {
        self.binary(Binary::Sub, self.round_down(divisor))
    }
}

impl Word<'_> {
    /// Phases are compiled without an optimizer, so the easy cases are taken here.
    fn binary(self, op: Binary, other: impl Operand) -> Self {
        let other = other.id(self.w);
        let number =
            if let Inst::Number(number) = self.w.body.borrow()[other] { Some(number as usize) } else { None };
        match (op, number) {
            (Binary::Add | Binary::Sub, Some(0)) | (Binary::Mul | Binary::Div, Some(1)) => self,
            (Binary::Mul, Some(number)) if number.is_power_of_two() => {
                self.binary(Binary::ShiftLeft, number.ilog2() as usize)
            }
            (Binary::Div, Some(number)) if number.is_power_of_two() => {
                self.binary(Binary::ShiftRight, number.ilog2() as usize)
            }
            _ => self.w.push(Inst::Binary(op, self.id, other)),
        }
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

    pub fn min(self, other: impl Operand) -> Self {
        self.is_below(other).select(self, other)
    }

    pub fn max(self, other: impl Operand) -> Self {
        self.is_below(other).select(other, self)
    }

    /// The sum of the two must not overflow.
    pub fn div_ceil(self, divisor: impl Operand) -> Self {
        (self + divisor - 1) / divisor
    }

    pub fn round_down(self, multiple: impl Operand) -> Self {
        self / multiple * multiple
    }

    pub fn round_up(self, multiple: impl Operand) -> Self {
        self.div_ceil(multiple) * multiple
    }

    /// As [`Extent::count`], for this length.
    pub fn count(self, extent: Extent) -> Self {
        if let Extent::Fixed(size) = extent { self.div_ceil(size) } else { self.is_not(0) }
    }

    pub fn load(self, offset: usize) -> Self {
        self.load_bytes(offset, 8)
    }

    /// Loads a power of two of bytes at an offset from this address.
    pub fn load_bytes(self, offset: usize, bytes: usize) -> Self {
        self.w.push(Inst::Load { bytes, address: self.id, offset })
    }

    /// Stores a vector, or the low bytes of a word, at an offset from this address.
    pub fn store(self, offset: usize, bytes: usize, value: impl Operand) {
        self.w.push(Inst::Store { value: value.id(self.w), bytes, address: self.id, offset });
    }

    /// As [`Inst::Swap`], at this address.
    pub fn swap(self, value: impl Operand) -> Self {
        self.w.push(Inst::Swap { address: self.id, value: value.id(self.w) })
    }

    pub fn shuffle(self, second: Self, lane_bytes: usize, positions: impl Iterator<Item = usize>) -> Self {
        self.w.push(Inst::Shuffle {
            vectors: [self.id, second.id],
            lane_bytes,
            positions: positions.collect(),
        })
    }

    pub fn add_floats(self, other: Self) -> Self {
        self.w.push(Inst::AddFloats(self.id, other.id))
    }
}
