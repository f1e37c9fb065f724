//! The loops that reduce each tile of a panel.

use narrowcast_ir::Extent;
use narrowcast_ir::internal::Port;

use super::call::{Call, Window};
use super::reducer::{Reducer, overlapping_chunks};
use super::tiles::Tiles;
use crate::backend::mlir::text::{Builder, I64, Value};

/// Tiles up to this wide are reduced in straight-line code.
const UNROLLED_WIDTH: usize = 128;
/// The most elements that one round of a loop takes.
pub(super) const CHUNK: usize = 64;

pub(super) struct Reductions<'a> {
    call: &'a Call<'a>,
    /// A register for each tile of the panel.
    partials: Value,
}

impl<'a> Reductions<'a> {
    pub fn new(b: &mut Builder, call: &'a Call) -> Self {
        let panel = call.schedule.panel;
        let tiles = if panel.tile_width == Extent::Fixed(1) { 1 } else { panel.tiles };
        Self { call, partials: b.allocate(tiles * call.cpu.register_bytes) }
    }

    /// Leaves the keys of the panel's tiles in their arrays.
    pub fn emit(&self, b: &mut Builder, window: Window, tiles: &Tiles) {
        let panel = self.call.schedule.panel;
        for &reduction in &self.call.schedule.tile.reductions {
            let (reducer, results) = (Reducer::new(self.call, reduction), tiles.arrays[&reduction]);
            let pass = Pass { call: self.call, reducer, window, results };
            match (panel.height, panel.tile_width) {
                (_, Extent::Fixed(1)) => pass.columns(b),
                (Extent::Fixed(1), Extent::Fixed(width @ 8..=UNROLLED_WIDTH))
                    if width.is_power_of_two() && panel.tiles >= reducer.per_block() =>
                {
                    let done = Pass { reducer: reducer.at_most(1 << panel.tiles.ilog2()), ..pass }
                        .small_tiles(b, width);
                    let has_more = b.compare("ult", done, window.tiles);
                    b.when(has_more, |b| pass.any_tiles(b, self.partials, Some(done)));
                }
                _ => pass.any_tiles(b, self.partials, None),
            }
        }
    }
}

/// One reduction of one panel.
#[derive(Clone, Copy)]
struct Pass<'a> {
    call: &'a Call<'a>,
    reducer: Reducer<'a>,
    window: Window,
    results: Value,
}

impl Pass<'_> {
    /// Gives `take` the starts of a few rows at a time.
    fn by_several_rows(self, b: &mut Builder, take: impl FnOnce(&mut Builder, &[Value])) {
        let Self { call, window, .. } = self;
        let (count, last) = (call.schedule.panel.rows_at_once(), b.sub(window.bottom, 1));
        b.each((window.top, window.bottom, count), |b, first| {
            let start = |below: usize| {
                let row = b.add(first, below);
                let row = b.umin(row, last);
                call.entry(b, Port::Input, row, window.left)
            };
            let starts: Vec<Value> = (0..count).map(start).collect();
            take(b, &starts);
        });
    }

    /// Tiles of one column: each lane keeps its own key, so nothing crosses lanes.
    fn columns(self, b: &mut Builder) {
        let Self { call, reducer, window, results } = self;
        b.each((0, window.width, reducer.ty.lanes), |b, column| {
            let neutral = reducer.neutral(b);
            b.store_entries(neutral, results, column);
        });
        self.by_several_rows(b, |b, starts| {
            let stride = call.stride(b, Port::Input);
            let to_next_rows = b.mul(stride, starts.len());
            overlapping_chunks(b, window.width, CHUNK, &[], |b, column, count, _| {
                let mut folded = b.load_entries(reducer.ty.by(count), results, column);
                for &start in starts {
                    let from = b.entry(start, column, reducer.input_bits());
                    let below = b.offset(from, to_next_rows);
                    b.prefetch(below, count * reducer.input_bits() / 8);
                    let keys = reducer.keys(b, count, from);
                    folded = reducer.fold(b, folded, keys);
                }
                b.store_entries(folded, results, column);
                Vec::new()
            });
        });
    }

    /// Groups of small one-row tiles, each in registers. The last may overlap the one before, even in the panel before.
    /// Returns how many tiles that covers.
    fn small_tiles(self, b: &mut Builder, width: usize) -> Value {
        let Self { call, reducer, window, results } = self;
        let (full_tiles, right) = (b.div(window.width, width), b.add(window.left, window.width));
        let (has_group, last) =
            (b.compare("uge", right, width * reducer.ty.lanes), b.sub(full_tiles, reducer.ty.lanes));
        let (covered, start) =
            (b.select(has_group, full_tiles, 0), call.entry(b, Port::Input, window.top, window.left));
        b.each((0, covered, reducer.ty.lanes), |b, first| {
            let first = b.smin(first, last);
            let from = b.entry(start, first, width * reducer.input_bits());
            let keys = reducer.side_by_side(b, width, from);
            b.store_entries(keys, results, first);
        });
        covered
    }

    /// The tiles that are not `done`, of any shape. It walks the panel by rows, with each tile's partial in memory.
    fn any_tiles(self, b: &mut Builder, partials: Value, done: Option<Value>) {
        let (Self { call, window, results, .. }, tile_width) = (self, self.call.schedule.panel.tile_width);
        let chunk = match tile_width {
            // What small tiles leave is mostly a part of one.
            Extent::Fixed(_) if done.is_some() => 8,
            Extent::Fixed(width) => CHUNK.min(1 << width.ilog2()),
            _ => CHUNK,
        };
        let (reducer, first) = (self.reducer.at_most(chunk), done.unwrap_or_else(|| b.number(I64, 0)));
        let partial_of = |b: &mut Builder, tile| b.entry(partials, tile, 8 * reducer.ty.bytes());
        b.each((first, window.tiles, 1), |b, tile| {
            let (neutral, to) = (reducer.neutral(b), partial_of(b, tile));
            b.store(neutral, to, 1);
        });
        let mut ragged = first;
        if let (None, Extent::Fixed(width @ 8..=UNROLLED_WIDTH)) = (done, tile_width)
            && width.is_power_of_two()
        {
            ragged = b.div(window.width, width);
            self.by_several_rows(b, |b, starts| {
                b.each((0, ragged, 1), |b, tile| {
                    let (column, at) = (b.mul(tile, width), partial_of(b, tile));
                    let mut partial = b.load(reducer.ty, at, 1);
                    for &start in starts {
                        let from = b.entry(start, column, reducer.input_bits());
                        partial = reducer.take(b, partial, width, from);
                    }
                    b.store(partial, at, 1);
                });
            });
        }
        b.each((window.top, window.bottom, 1), |b, row| {
            let start = call.entry(b, Port::Input, row, window.left);
            b.each((ragged, window.tiles, 1), |b, tile| {
                let left = b.mul(tile, window.tile_width);
                let to_edge = b.sub(window.width, left);
                let (length, at) = (b.umin(to_edge, window.tile_width), partial_of(b, tile));
                let so_far = b.load(reducer.ty, at, 1);
                let partial = overlapping_chunks(b, length, chunk, &[so_far], |b, index, count, state| {
                    let column = b.add(left, index);
                    let from = b.entry(start, column, reducer.input_bits());
                    vec![reducer.take(b, state[0], count, from)]
                });
                b.store(partial[0], at, 1);
            });
        });
        b.each((first, window.tiles, 1), |b, tile| {
            let from = partial_of(b, tile);
            let partial = b.load(reducer.ty, from, 1);
            let key = reducer.across_lanes(b, partial);
            b.store_entries(key, results, tile);
        });
    }
}
