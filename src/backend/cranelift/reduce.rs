//! The loops that reduce keys over tiles and over the tensor.
//!
//! Taking a key in twice changes nothing, so a ragged end is read as a last chunk that overlaps the one before.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self, InstBuilder};
use narrowcast_ir::Extent;
use narrowcast_ir::internal::lane::{Fold, Op};
use narrowcast_ir::internal::{Port, Value};

use super::emitter::{Address, Emitter, Scalar, VECTOR};
use super::lanes::{Lanes, Source, vector_type};
use super::phases::{Call, Scratch, Window};
use crate::backend::native::{Args, Slot};

/// The most elements that one round of a loop takes.
const CHUNK: usize = 32;

/// Tiles up to this wide are reduced in straight-line code.
const UNROLLED_WIDTH: usize = 64;

/// One reduction. Its *partial* is a vector whose lanes reduce to the result so far; under an ordered fold they
/// are all equal.
#[derive(Clone, Copy)]
struct Reducer<'a> {
    call: &'a Call<'a>,
    key: Value,
    fold: Fold,
    ty: ir::Type,
}

impl<'a> Reducer<'a> {
    fn new(call: &'a Call, reduction: Value) -> Self {
        let inst = &call.schedule.program[reduction];
        let Op::Reduce(fold, _) = inst.op else { unreachable!("`{}` is no reduction", inst.op) };
        Self { call, key: inst.args[0], fold, ty: vector_type(inst.ty) }
    }

    fn lanes(self) -> usize {
        self.ty.lane_count() as usize
    }

    fn key_bytes(self) -> usize {
        VECTOR / self.lanes()
    }

    fn input_bits(self) -> usize {
        self.call.bits(Port::Input)
    }

    fn neutral(self, e: &mut Emitter) -> ir::Value {
        e.constant_lanes(self.ty, |_| 1 << (self.ty.lane_bits() - 1))
    }

    fn fold(self, e: &mut Emitter, earlier: ir::Value, later: ir::Value) -> ir::Value {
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
    fn across_lanes(self, e: &mut Emitter, vector: ir::Value) -> ir::Value {
        (0..self.lanes().ilog2()).fold(vector, |vector, _| self.fold_neighbours(e, vector, vector))
    }

    /// The keys of `count` elements. One element's key fills a vector.
    fn keys(self, count: usize, from: Address) -> Lanes<'a> {
        let program = &self.call.schedule.program;
        let input = program.values().filter(|&value| matches!(program[value].op, Op::Load(Port::Input, ..)));
        let source = if count == 1 { Source::Splat(from) } else { Source::Array(from) };
        Lanes::new(program, count, input.map(|value| (value, source)))
    }

    /// The partial of a power of two of neighbouring elements.
    fn partial(self, e: &mut Emitter, count: usize, from: Address) -> ir::Value {
        let mut keys = self.keys(count, from);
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
    fn sweep(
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
    fn sweep_far(self, e: &mut Emitter, from: Address, length: ir::Value, partial: ir::Value) -> ir::Value {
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
    fn transposed(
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

/// Joins leaves pairwise, depth first. `join` is told how many leaves each of its operands covers.
fn tree(
    e: &mut Emitter,
    range: std::ops::Range<usize>,
    leaf: &mut impl FnMut(&mut Emitter, usize) -> ir::Value,
    join: &impl Fn(&mut Emitter, ir::Value, ir::Value, usize) -> ir::Value,
) -> ir::Value {
    let half = range.len() / 2;
    if half == 0 {
        return leaf(e, range.start);
    }
    let first = tree(e, range.start..range.start + half, leaf, join);
    let second = tree(e, range.start + half..range.end, leaf, join);
    join(e, first, second, half)
}

/// Covers `0..length` with runs of `chunk` elements, or of one if there are fewer. `take` gets each run's start
/// and size.
fn overlapping_chunks(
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

/// Leaves each of the panel's tiles' keys in the scratch memory.
pub(super) fn tiles(e: &mut Emitter, call: &Call, window: Window, scratch: &Scratch) {
    let panel = call.schedule.panel;
    for &reduction in &call.schedule.tile.reductions {
        let (reducer, results) = (Reducer::new(call, reduction), scratch.tiles[&reduction]);
        e.start_hot_loop();
        match (panel.height, panel.tile_width) {
            (_, Extent::Fixed(1)) => columns(e, reducer, window, results),
            (Extent::Fixed(1), Extent::Fixed(width @ 8..=UNROLLED_WIDTH)) if width.is_power_of_two() => {
                let done = small_tiles(e, reducer, window, width, results);
                let has_more = e.less(done, window.tiles);
                e.when(has_more, |e| any_tiles(e, reducer, window, done, results));
            }
            _ => {
                let first = 0.value(e);
                any_tiles(e, reducer, window, first, results);
            }
        }
        e.preheader = None;
    }
}

/// Tiles of one column: each lane keeps its own key, so nothing crosses lanes.
fn columns(e: &mut Emitter, reducer: Reducer, window: Window, results: Address) {
    let key_bits = 8 * reducer.key_bytes();
    e.repeat(0, window.width, reducer.lanes(), |e, column| {
        let (neutral, to) = (reducer.neutral(e), e.entry(results, column, key_bits));
        e.store(neutral, to);
    });
    e.repeat(window.top, window.bottom, 1, |e, row| {
        let start = reducer.call.entry(e, Port::Input, row, window.left);
        overlapping_chunks(e, window.width, CHUNK, &[], |e, column, count, _| {
            let (from, so_far) =
                (e.entry(start, column, reducer.input_bits()), e.entry(results, column, key_bits));
            let mut keys = reducer.keys(count, from);
            for part in 0..keys.part_count(reducer.key) {
                let (key, at) = (keys.part(e, reducer.key, part), so_far.plus(part * VECTOR));
                let earlier = e.load(reducer.ty, at);
                let folded = reducer.fold(e, earlier, key);
                if count == 1 { e.store_first(folded, at) } else { e.store(folded, at) }
            }
            Vec::new()
        });
    });
}

/// Whole groups of small one-row tiles, each group in registers. Returns how many tiles that covers.
fn small_tiles(
    e: &mut Emitter,
    reducer: Reducer,
    window: Window,
    width: usize,
    results: Address,
) -> ir::Value {
    let full_tiles = e.shr(window.width, width.ilog2() as usize);
    let covered = e.and(full_tiles, !(reducer.lanes() - 1));
    let (start, tile_bits) =
        (reducer.call.entry(e, Port::Input, window.top, window.left), width * reducer.input_bits());
    e.repeat(0, covered, reducer.lanes(), |e, first| {
        let from = e.entry(start, first, tile_bits);
        let keys =
            reducer.transposed(e, |e, tile| reducer.partial(e, width, from.plus(tile * tile_bits / 8)));
        let to = e.entry(results, first, 8 * reducer.key_bytes());
        e.store(keys, to);
    });
    covered
}

/// The tiles from `first` on, of any shape. It walks the panel by rows, with each tile's partial in memory.
fn any_tiles(e: &mut Emitter, reducer: Reducer, window: Window, first: ir::Value, results: Address) {
    let panel = reducer.call.schedule.panel;
    let partials = e.allocate(panel.tiles.next_multiple_of(reducer.lanes()) * VECTOR);
    let chunk = match panel.tile_width {
        Extent::Fixed(width) if width * reducer.input_bits() < 8 * VECTOR => 1,
        Extent::Fixed(width) => CHUNK.min(1 << width.ilog2()),
        _ => CHUNK,
    };
    e.repeat(first, window.tiles, 1, |e, tile| {
        let (neutral, to) = (reducer.neutral(e), e.entry(partials, tile, 8 * VECTOR));
        e.store(neutral, to);
    });
    e.repeat(window.top, window.bottom, 1, |e, row| {
        let start = reducer.call.entry(e, Port::Input, row, window.left);
        e.repeat(first, window.tiles, 1, |e, tile| {
            let column = e.mul(tile, window.tile_width);
            let (from, to_edge) = (e.entry(start, column, reducer.input_bits()), e.sub(window.width, column));
            let (length, at) = (e.min(to_edge, window.tile_width), e.entry(partials, tile, 8 * VECTOR));
            let so_far = e.load(reducer.ty, at);
            let partial = reducer.sweep(e, from, length, chunk, so_far);
            e.store(partial, at);
        });
    });
    e.repeat(first, window.tiles, reducer.lanes(), |e, tile| {
        let group = e.entry(partials, tile, 8 * VECTOR);
        let keys = reducer
            .transposed(e, |e, tile| e.load(reducer.ty, group.plus(tile.min(panel.tiles - 1) * VECTOR)));
        let to = e.entry(results, tile, 8 * reducer.key_bytes());
        e.store(keys, to);
    });
}

fn slot(e: &mut Emitter, call: &Call, index: ir::Value) -> Address {
    let slots = call.field(e, offset_of!(Args, slots));
    e.entry(slots.into(), index, 8 * size_of::<Slot>())
}

fn tensor_reducers<'a>(call: &'a Call) -> Vec<Reducer<'a>> {
    call.schedule.tensor.reductions.iter().map(|&reduction| Reducer::new(call, reduction)).collect()
}

/// The phase that reduces each unit's elements into its slot.
pub(super) fn survey(e: &mut Emitter, call: &Call, begin: ir::Value, end: ir::Value) {
    // With several reductions, a run is read again while it is still in the cache.
    let run = if call.schedule.tensor.reductions.len() > 1 { 1 << 16 } else { 1 << 22 };
    let reducers = tensor_reducers(call);
    let (rows, columns, span) = (call.rows(e), call.columns(e), call.field(e, offset_of!(Args, survey_span)));
    let total = e.mul(rows, columns);
    e.start_hot_loop();
    e.repeat(begin, end, 1, |e, unit| {
        let first = e.mul(unit, span);
        let limit = e.add(first, span);
        let limit = e.min(limit, total);
        let neutrals: Vec<ir::Value> = reducers.iter().map(|reducer| reducer.neutral(e)).collect();
        let row_range = (e.div(first, columns), e.div_ceil(limit, columns), 1);
        let partials = e.fold(row_range, &neutrals, |e, row, partials| {
            let row_start = e.mul(row, columns);
            let (start, stop) = (e.max(first, row_start), e.sub(limit, row_start));
            let (start, stop) = (e.sub(start, row_start), e.min(stop, columns));
            e.fold((start, stop, run), partials, |e, column, partials| {
                let (from, to_stop) = (call.entry(e, Port::Input, row, column), e.sub(stop, column));
                let length = e.min(to_stop, run);
                reducers
                    .iter()
                    .zip(partials)
                    .map(|(reducer, &so_far)| reducer.sweep_far(e, from, length, so_far))
                    .collect()
            })
        });
        let to = slot(e, call, unit).plus(size_of::<Slot>());
        for (word, (reducer, partial)) in reducers.iter().zip(partials).enumerate() {
            let key = reducer.across_lanes(e, partial);
            e.store_first(key, to.plus(4 * word));
        }
    });
}

/// The phase that folds slots into slot 0.
pub(super) fn combine(e: &mut Emitter, call: &Call, begin: ir::Value, end: ir::Value) {
    for (word, reducer) in tensor_reducers(call).into_iter().enumerate() {
        let neutral = reducer.neutral(e);
        let folded = e.fold((begin, end, 1), &[neutral], |e, index, so_far| {
            let from = slot(e, call, index).plus(4 * word);
            let key = e.load(reducer.ty.lane_type(), from);
            let key = e.ins().splat(reducer.ty, key);
            vec![reducer.fold(e, so_far[0], key)]
        });
        let to = Address::from(call.field(e, offset_of!(Args, slots))).plus(4 * word);
        e.store_first(folded[0], to);
    }
}
