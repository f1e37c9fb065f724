//! Folds the keys of runs of elements.
//!
//! Taking a key in twice changes nothing, so a ragged end is read as a last chunk that overlaps the one before.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self, InstBuilder};
use narrowcast_ir::internal::lane::{Fold, Op, Program};
use narrowcast_ir::internal::{Port, Value};

use super::emitter::{Address, Emitter, Scalar, VECTOR};
use super::instructions::vector_type;
use super::lanes::{Lanes, Source};
use crate::backend::tree::tree;

/// The most elements that one round of a loop takes.
pub(super) const CHUNK: usize = 32;

/// One reduction. Its *partial* is a vector whose lanes reduce to the result so far; under an ordered fold they
/// are all equal.
#[derive(Clone, Copy)]
pub(super) struct Reducer<'a> {
    program: &'a Program,
    input: Value,
    pub key: Value,
    fold: Fold,
    pub ty: ir::Type,
}

impl<'a> Reducer<'a> {
    pub fn new(program: &'a Program, reduction: Value) -> Self {
        let inst = &program[reduction];
        let Op::Reduce(fold, _) = inst.op else { unreachable!("`{}` is no reduction", inst.op) };
        let input = program.values().find(|&value| matches!(program[value].op, Op::Load(Port::Input, ..)));
        let input = input.expect("keys are made from the input");
        Self { program, input, key: inst.args[0], fold, ty: vector_type(inst.ty) }
    }

    pub fn lanes(self) -> usize {
        self.ty.lane_count() as usize
    }

    pub fn key_bytes(self) -> usize {
        VECTOR / self.lanes()
    }

    pub fn input_bits(self) -> usize {
        self.program[self.input].ty.bits() as usize
    }

    pub fn neutral(self, e: &mut Emitter) -> ir::Value {
        e.constant_lanes(self.ty, |_| 1 << (self.ty.lane_bits() - 1))
    }

    pub fn fold(self, e: &mut Emitter, earlier: ir::Value, later: ir::Value) -> ir::Value {
        let (earlier, later) = (e.cast(earlier, self.ty), e.cast(later, self.ty));
        if self.fold == Fold::Max {
            return e.ins().smax(earlier, later);
        }
        let one = e.constant_lanes(self.ty, |_| 1);
        let to_beat = e.ins().bor(earlier, one);
        let wins = e.ins().icmp(IntCC::SignedGreaterThan, later, to_beat);
        e.ins().bitselect(wins, later, earlier)
    }

    /// Folds neighbouring lanes of two vectors, in order, into one.
    fn fold_neighbours(self, e: &mut Emitter, a: ir::Value, b: ir::Value) -> ir::Value {
        let size = self.key_bytes();
        let [even, odd] =
            [0, size].map(|start| e.shuffle(a, b, |byte| start + byte / size * 2 * size + byte % size));
        self.fold(e, even, odd)
    }

    /// Puts the reduction of a vector's lanes in all of them.
    pub fn across_lanes(self, e: &mut Emitter, vector: ir::Value) -> ir::Value {
        (1..=self.lanes().ilog2()).fold(vector, |vector, round| {
            if self.fold != Fold::Max {
                return self.fold_neighbours(e, vector, vector);
            }
            let swapped = e.shuffle(vector, vector, |byte| byte ^ (VECTOR >> round));
            self.fold(e, vector, swapped)
        })
    }

    /// What a partial reduces to, in all lanes.
    pub fn result(self, e: &mut Emitter, partial: ir::Value) -> ir::Value {
        if self.fold == Fold::Max { self.across_lanes(e, partial) } else { partial }
    }

    /// The keys of `count` elements. One element's key fills a vector.
    pub fn keys(self, count: usize, from: Address) -> Lanes<'a> {
        let source = if count == 1 { Source::Splat(from) } else { Source::Array(from) };
        Lanes::new(self.program, count, [(self.input, source)])
    }

    /// The partial of a power of two of neighbouring elements.
    pub fn partial(self, e: &mut Emitter, count: usize, from: Address) -> ir::Value {
        self.partial_of(e, count, self.keys(count, from))
    }

    /// The partial of the neighbouring elements that fill these registers.
    pub fn partial_of_registers(self, e: &mut Emitter, registers: &[ir::Value]) -> ir::Value {
        let count = registers.len() * 8 * VECTOR / self.input_bits();
        let mut keys = Lanes::new(self.program, count, []);
        keys.supply(self.input, registers);
        self.partial_of(e, count, keys)
    }

    fn partial_of(self, e: &mut Emitter, count: usize, mut keys: Lanes) -> ir::Value {
        let folded = tree(
            e,
            0..keys.part_count(self.key),
            &mut |e, part| keys.part(e, self.key, part),
            &|e, a, b, _| {
                if self.fold == Fold::Max { self.fold(e, a, b) } else { self.fold_neighbours(e, a, b) }
            },
        );
        if self.fold == Fold::Max || count == 1 { folded } else { self.across_lanes(e, folded) }
    }

    /// Folds `length` elements into a partial, `chunk` at a time.
    pub fn sweep(
        self,
        e: &mut Emitter,
        from: Address,
        length: ir::Value,
        chunk: usize,
        partial: ir::Value,
    ) -> ir::Value {
        let take = |e: &mut Emitter, index, count, state: &[ir::Value]| {
            let from = e.entry(from, index, self.input_bits());
            let next = self.partial(e, count, from);
            vec![self.fold(e, state[0], next)]
        };
        overlapping_chunks(e, length, chunk, &[partial], take)[0]
    }

    /// As [`sweep`](Self::sweep), but in several places at once where order allows, which memory serves faster.
    pub fn sweep_far(
        self,
        e: &mut Emitter,
        from: Address,
        length: ir::Value,
        partial: ir::Value,
    ) -> ir::Value {
        const PLACES: usize = 4;
        if self.fold != Fold::Max {
            return self.sweep(e, from, length, CHUNK, partial);
        }
        let share = e.div_ceil(length, PLACES);
        let last = e.sub(length, share);
        let start = |place: usize| {
            let index = e.mul(share, place);
            let index = e.min(index, last);
            e.entry(from, index, self.input_bits())
        };
        let starts: Vec<Address> = (0..PLACES).map(start).collect();
        let take = |e: &mut Emitter, index, count, state: &[ir::Value]| {
            vec![starts.iter().fold(state[0], |so_far, &start| {
                let from = e.entry(start, index, self.input_bits());
                let next = self.partial(e, count, from);
                self.fold(e, so_far, next)
            })]
        };
        overlapping_chunks(e, share, CHUNK, &[partial], take)[0]
    }

    /// From one partial for each lane, the vector of their results.
    pub fn transposed(
        self,
        e: &mut Emitter,
        mut partial: impl FnMut(&mut Emitter, usize) -> ir::Value,
    ) -> ir::Value {
        tree(e, 0..self.lanes(), &mut partial, &|e, a, b, merged| {
            let [low, high] = [false, true].map(|high| e.zip(a, b, merged * self.key_bytes(), high));
            self.fold(e, low, high)
        })
    }
}

/// Covers `0..length` with runs of `chunk` elements, or of one if there are fewer. `take` gets each run's start
/// and size.
pub(super) fn overlapping_chunks(
    e: &mut Emitter,
    length: ir::Value,
    chunk: usize,
    state: &[ir::Value],
    take: impl Fn(&mut Emitter, ir::Value, usize, &[ir::Value]) -> Vec<ir::Value>,
) -> Vec<ir::Value> {
    if chunk == 1 {
        return e.fold((0, length, 1), state, |e, index, state| take(e, index, 1, state));
    }
    let (is_short, last, zero) = (e.less(length, chunk), e.sub(length, chunk), 0.value(e));
    let (in_ones, in_chunks) =
        (e.ins().select(is_short, length, zero), e.ins().select(is_short, zero, length));
    let state = e.fold((0, in_ones, 1), state, |e, index, state| take(e, index, 1, state));
    e.fold((0, in_chunks, chunk), &state, |e, index, state| {
        let index = e.min(index, last);
        take(e, index, chunk, state)
    })
}
