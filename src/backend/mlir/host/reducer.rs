//! Folds the keys of runs of elements.
//!
//! Taking a key in twice changes nothing, so a ragged end is read as a last chunk that overlaps the one before.

use narrowcast_ir::internal::lane::{Fold, Op, Program};
use narrowcast_ir::internal::{Port, Value as Lane};

use super::call::{Call, PREFETCH_BYTES};
use super::cpu::Cpu;
use super::vectors::{BLOCK, Vectors};
use crate::backend::mlir::lanes::{Lanes, scalar_type};
use crate::backend::mlir::text::{Builder, Type, Value};
use crate::backend::tree::tree;

/// One reduction. A *partial* is a vector whose lanes, in order, reduce to the result so far.
#[derive(Clone, Copy)]
pub(super) struct Reducer<'a> {
    program: &'a Program,
    in_order: Vectors,
    input: Lane,
    key: Lane,
    is_ordered: bool,
    /// A register of keys.
    pub ty: Type,
}

impl<'a> Reducer<'a> {
    pub fn new(call: &'a Call, reduction: Lane) -> Self {
        Self::of(&call.schedule.program, call.cpu, reduction)
    }

    pub fn of(program: &'a Program, cpu: Cpu, reduction: Lane) -> Self {
        let (inst, ty) = (&program[reduction], scalar_type(program[reduction].ty));
        let input = program.values().find(|&lane| matches!(program[lane].op, Op::Load(Port::Input, ..)));
        let Op::Reduce(fold, _) = inst.op else { unreachable!("`{}` is no reduction", inst.op) };
        Self {
            program,
            in_order: Vectors::in_order(cpu.instructions),
            input: input.expect("keys are made from the input"),
            key: inst.args[0],
            is_ordered: fold != Fold::Max,
            ty: ty.by(cpu.register_bytes / ty.bytes()),
        }
    }

    /// The same with registers of at most so many lanes.
    pub fn at_most(self, lanes: usize) -> Self {
        Self { ty: self.ty.by(self.ty.lanes.min(lanes)), ..self }
    }

    pub fn input_bits(self) -> usize {
        self.program[self.input].ty.bits() as usize
    }

    /// How many keys a block of a register holds.
    pub fn per_block(self) -> usize {
        8 * BLOCK / self.ty.bits()
    }

    pub fn neutral(self, b: &mut Builder) -> Value {
        b.number(self.ty, 1_u64 << (self.ty.bits() - 1))
    }

    pub fn fold(self, b: &mut Builder, earlier: Value, later: Value) -> Value {
        if !self.is_ordered {
            return b.smax(earlier, later);
        }
        let to_beat = b.or(earlier, 1);
        let wins = b.compare("sgt", later, to_beat);
        b.select(wins, later, earlier)
    }

    /// Folds each two neighbouring runs of `run` lanes into one, for `a` and then for `b`.
    fn fold_runs(self, b: &mut Builder, first: Value, second: Value, run: usize, lanes: usize) -> Value {
        let [even, odd] = [0, run].map(|start| {
            b.shuffle(first, second, (0..lanes).map(|lane| start + lane / run * 2 * run + lane % run))
        });
        self.fold(b, even, odd)
    }

    /// The reduction of a partial, as a scalar.
    pub fn across_lanes(self, b: &mut Builder, mut partial: Value) -> Value {
        let Type { lanes, .. } = partial.ty;
        if !self.is_ordered && lanes > 1 {
            let ty = partial.ty.by(1);
            return b.op(ty, format_args!("vector.reduction <maxsi>, {partial} : {} into {ty}", partial.ty));
        }
        while partial.ty.lanes > 1 {
            partial = self.fold_runs(b, partial, partial, 1, partial.ty.lanes / 2);
        }
        partial
    }

    /// The keys of `count` neighbouring elements.
    pub fn keys(self, b: &mut Builder, count: usize, from: Value) -> Value {
        let elements = b.load(Type::int(self.input_bits()).by(count), from, 1);
        self.keys_of(b, elements)
    }

    pub fn keys_of(self, b: &mut Builder, elements: Value) -> Value {
        let mut lanes = Lanes::new(self.program, &self.in_order, elements.ty.lanes);
        lanes.set(self.input, elements);
        lanes.vector(b, self.key)
    }

    /// Folds a power of two of neighbouring elements into a register. Under an ordered fold its lanes stay equal.
    pub fn take(self, b: &mut Builder, so_far: Value, count: usize, from: Value) -> Value {
        let keys = self.keys(b, count, from);
        let next = if self.is_ordered {
            self.across_lanes(b, keys)
        } else {
            b.halve(keys, self.ty.lanes, |b, low, high| self.fold(b, low, high))
        };
        let next = b.slice(next, 0, self.ty.lanes);
        self.fold(b, so_far, next)
    }

    /// Folds `length` elements into a register, `chunk` at a time. Where order allows it reads in several places at once,
    /// which memory serves faster.
    pub fn sweep_far(
        self,
        b: &mut Builder,
        so_far: Value,
        from: Value,
        length: Value,
        chunk: usize,
    ) -> Value {
        let places = if self.is_ordered { 1 } else { 4 };
        let share = b.divide_up(length, places);
        let last = b.sub(length, share);
        let start = |place: usize| {
            let index = b.mul(share, place);
            let index = b.umin(index, last);
            b.entry(from, index, self.input_bits())
        };
        let starts: Vec<Value> = (0..places).map(start).collect();
        overlapping_chunks(b, share, chunk, &[so_far], |b, index, count, state| {
            vec![starts.iter().fold(state[0], |so_far, &start| {
                let from = b.entry(start, index, self.input_bits());
                if count > 1 {
                    let ahead = b.offset(from, PREFETCH_BYTES);
                    b.prefetch(ahead, count * self.input_bits() / 8);
                }
                self.take(b, so_far, count, from)
            })]
        })[0]
    }

    /// The results of a register's worth of neighbouring tiles, whose width is a power of two that fills a block.
    ///
    /// It transposes as it folds, first within blocks, where shuffles are cheapest, and then between them.
    pub fn side_by_side(self, b: &mut Builder, width: usize, from: Value) -> Value {
        let (lanes, per_block) = (self.ty.lanes, self.per_block());
        // A tile takes `parts` registers, or a register holds `shared` tiles.
        let (parts, shared) =
            (if self.is_ordered { width.div_ceil(lanes) } else { 1 }, lanes.div_ceil(width));
        let span = width.max(lanes);
        let mut leaf = |b: &mut Builder, position: usize| {
            let (group, slot) = (position / per_block, position % per_block);
            let first = (group / parts * per_block + slot) * span + group % parts * lanes;
            let from = b.offset(from, first * self.input_bits() / 8);
            let keys = self.keys(b, span / parts, from);
            b.halve(keys, lanes, |b, low, high| self.fold(b, low, high))
        };
        let join = |b: &mut Builder, first: Value, second: Value, merged: usize| {
            if merged >= per_block {
                return self.fold_runs(b, first, second, per_block, lanes);
            }
            let [low, high] = [0, 1].map(|side| {
                let source = |lane: usize| {
                    let (block, slot, half) = (lane / per_block * per_block, lane % per_block, per_block / 2);
                    block
                        + if self.is_ordered {
                            slot / half * lanes + slot % half * 2 + side
                        } else {
                            slot / merged % 2 * lanes
                                + side * half
                                + slot / (2 * merged) * merged
                                + slot % merged
                        }
                };
                b.shuffle(first, second, (0..lanes).map(source))
            });
            self.fold(b, low, high)
        };
        let results = tree(b, 0..lanes * parts / shared, &mut leaf, &join);
        let position = |tile: usize| {
            let register = tile / shared;
            (register / per_block * shared + tile % shared) * per_block + register % per_block
        };
        b.shuffle(results, results, (0..lanes).map(position))
    }
}

/// Covers `0..length` with runs of `chunk` elements, or of one if there are fewer. `take` gets each run's start
/// and size.
pub(super) fn overlapping_chunks(
    b: &mut Builder,
    length: Value,
    chunk: usize,
    state: &[Value],
    take: impl Fn(&mut Builder, Value, usize, &[Value]) -> Vec<Value>,
) -> Vec<Value> {
    let in_ones = |b: &mut Builder, length| {
        let range = b.range(0, length, 1);
        b.fold(range, state, |b, index, state| take(b, index, 1, state))
    };
    if chunk == 1 {
        return in_ones(b, length);
    }
    let (is_short, last) = (b.compare("ult", length, chunk), b.sub(length, chunk));
    let few = b.select(is_short, length, 0);
    let (state, many) = (in_ones(b, few), b.sub(length, few));
    let range = b.range(0, many, chunk);
    b.fold(range, &state, |b, index, state| {
        let index = b.umin(index, last);
        take(b, index, chunk, state)
    })
}
