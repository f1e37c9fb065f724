//! Folds the keys of runs of elements. A *key* is an integer whose greatest gives a reduction such
//! as amax.
//!
//! Taking a key in twice changes nothing, so a ragged end is read as a last chunk that overlaps the
//! one before.

use std::ops::Range;

use narrowcast_ir::internal::lane::{self, Fold, Program};
use narrowcast_ir::internal::{Level, Port, Value as Lane};

use crate::loops::{BLOCK, Builder, Op, Type, Value};
use crate::schedule::lanes::{Holder, Lanes, fold_keys};
use crate::schedule::order::LaneOrder;
use crate::schedule::stage::loads;

/// One reduction. A *partial* is a vector whose lanes reduce to the result so far. If the order of
/// elements matters, they are all equal.
#[derive(Clone, Copy)]
pub(super) struct Reducer<'b> {
    b: &'b Builder,
    program: &'b Program,
    key: Lane,
    pub is_ordered: bool,
    /// The type of a partial.
    pub ty: Type,
}

impl<'b> Reducer<'b> {
    pub fn new(
        b: &'b Builder,
        program: &'b Program,
        reduction: Lane,
        register_bytes: usize,
    ) -> Self {
        let inst = &program[reduction];
        let ty = Type::from(inst.ty);
        Self {
            b,
            program,
            key: inst.args[0],
            is_ordered: !matches!(inst.op, lane::Op::Reduce(Fold::Max, _)),
            ty: ty.by(register_bytes / ty.bytes()),
        }
    }

    /// The same reduction, with partials of at most `lanes` lanes.
    pub fn at_most(self, lanes: usize) -> Self {
        Self {
            ty: self.ty.by(self.ty.lanes.min(lanes)),
            ..self
        }
    }

    fn input(self) -> Lane {
        let input = loads(self.program, Level::Element).find(|&(port, _)| port == Port::Input);
        input.expect("a kernel's keys are made from its input").1
    }

    pub fn input_bits(self) -> usize {
        self.program[self.input()].ty.bits() as usize
    }

    /// How many keys a block of a register holds.
    pub fn per_block(self) -> usize {
        8 * BLOCK / self.ty.bits()
    }

    /// The partial of no elements.
    pub fn neutral(self) -> Value<'b> {
        self.b.value(self.ty, 1_u64 << (self.ty.bits() - 1))
    }

    pub fn fold(self, earlier: Value<'b>, later: Value<'b>) -> Value<'b> {
        fold_keys(self.is_ordered, earlier, later)
    }

    /// Folds each pair of neighbouring `run`-lane runs of `first ++ second`, into `lanes` lanes.
    fn fold_runs(self, first: Value<'b>, second: Value<'b>, run: usize, lanes: usize) -> Value<'b> {
        let runs = |start: usize| {
            first.shuffle(
                second,
                (0..lanes).map(|lane| start + lane / run * 2 * run + lane % run),
            )
        };
        self.fold(runs(0), runs(run))
    }

    /// The reduction of a power of two of keys, as a scalar.
    pub fn across_lanes(self, mut keys: Value<'b>) -> Value<'b> {
        if !self.is_ordered && keys.ty.lanes > 1 {
            return self.b.op(Op::ReduceMax, &[keys], keys.ty.by(1));
        }
        while keys.ty.lanes > 1 {
            keys = self.fold_runs(keys, keys, 1, keys.ty.lanes / 2);
        }
        keys
    }

    /// What a partial reduces to, as a scalar.
    pub fn result(self, partial: Value<'b>) -> Value<'b> {
        if self.is_ordered {
            partial.lane(0)
        } else {
            self.across_lanes(partial)
        }
    }

    /// The keys of `count` neighbouring elements in memory.
    pub fn load_keys(self, from: Value<'b>, count: usize) -> Value<'b> {
        self.keys(from.load(Type::int(self.input_bits()).by(count)))
    }

    pub fn keys(self, elements: Value<'b>) -> Value<'b> {
        let mut lanes = Lanes::new(
            self.b,
            self.program,
            Holder::Vectors(LaneOrder::MEMORY),
            elements.ty.lanes,
        );
        lanes.set(self.input(), elements);
        lanes.vector(self.key)
    }

    /// The partial of a power of two of keys.
    pub fn partial(self, keys: Value<'b>) -> Value<'b> {
        let to_scalar = self.is_ordered || self.ty.lanes == 1;
        let folded = if to_scalar {
            self.across_lanes(keys)
        } else {
            keys.halve(self.ty.lanes, |x, y| self.fold(x, y))
        };
        folded.slice(0, self.ty.lanes)
    }

    /// Folds a power of two of neighbouring elements in memory into a partial.
    pub fn take(self, so_far: Value<'b>, from: Value<'b>, count: usize) -> Value<'b> {
        self.fold(so_far, self.partial(self.load_keys(from, count)))
    }

    /// From one partial for each lane of a partial, the vector of their results.
    pub fn results(self, partial: impl Fn(usize) -> Value<'b>) -> Value<'b> {
        self.side_by_side(self.ty.lanes, |first, _| partial(first / self.ty.lanes))
    }

    /// The results of a register's worth of neighbouring tiles, whose width is a power of two that
    /// fills a block. `keys` loads a range of their keys.
    ///
    /// It transposes as it folds, first within blocks, where shuffles are cheapest, and then
    /// between them. So four tiles of four keys take three folds, not twelve:
    ///
    /// ```text
    /// aaaa  bbbb  cccc  dddd
    ///    abab        cdcd
    ///          abcd
    /// ```
    pub fn side_by_side(self, width: usize, keys: impl Fn(usize, usize) -> Value<'b>) -> Value<'b> {
        let lanes = self.ty.lanes;
        let per_block = self.per_block();
        // A tile takes `parts` registers, or a register holds `shared` tiles.
        let parts = if self.is_ordered {
            width.div_ceil(lanes)
        } else {
            1
        };
        let shared = lanes.div_ceil(width);
        let span = width.max(lanes);
        let leaf = |position: usize| {
            let group = position / per_block;
            let first =
                (group / parts * per_block + position % per_block) * span + group % parts * lanes;
            keys(first, span / parts).halve(lanes, |low, high| self.fold(low, high))
        };
        let join = |first: Value<'b>, second: Value<'b>, merged: usize| {
            if merged >= per_block {
                return self.fold_runs(first, second, per_block, lanes);
            }
            let half = per_block / 2;
            // An ordered fold takes even and odd lanes. Any other interleaves halves, which is
            // cheaper.
            let in_block = |slot: usize, side: usize| match self.is_ordered {
                true => slot / half * lanes + slot % half * 2 + side,
                false => {
                    slot / merged % 2 * lanes
                        + side * half
                        + slot / (2 * merged) * merged
                        + slot % merged
                }
            };
            let source =
                |lane: usize, side| lane / per_block * per_block + in_block(lane % per_block, side);
            let [low, high] =
                [0, 1].map(|side| first.shuffle(second, (0..lanes).map(|lane| source(lane, side))));
            self.fold(low, high)
        };
        let position = |tile: usize| {
            let register = tile / shared;
            (register / per_block * shared + tile % shared) * per_block + register % per_block
        };
        tree(0..lanes * parts / shared, &leaf, &join).permute((0..lanes).map(position))
    }
}

/// Joins leaves pairwise, depth first. `join` is told how many leaves each of its operands covers.
fn tree<T>(range: Range<usize>, leaf: &impl Fn(usize) -> T, join: &impl Fn(T, T, usize) -> T) -> T {
    let half = range.len() / 2;
    if half == 0 {
        return leaf(range.start);
    }
    let middle = range.start + half;
    join(
        tree(range.start..middle, leaf, join),
        tree(middle..range.end, leaf, join),
        half,
    )
}

/// Covers `0..length` with runs of `chunk` elements, or of one if there are fewer. `take` gets each
/// run's start and size.
pub(super) fn overlapping_chunks<'b>(
    length: Value<'b>,
    chunk: usize,
    state: &[Value<'b>],
    take: impl Fn(Value<'b>, usize, &[Value<'b>]) -> Vec<Value<'b>>,
) -> Vec<Value<'b>> {
    let b = length.b;
    let in_ones = if chunk == 1 {
        length
    } else {
        length.is_below(chunk).select(length, 0)
    };
    let state = b
        .range(0, in_ones, 1)
        .fold(state, |index, state| take(index, 1, state));
    if chunk == 1 {
        return state;
    }
    let last = length - chunk;
    b.range(0, length - in_ones, chunk)
        .fold(&state, |index, state| take(index.min(last), chunk, state))
}
