//! The loops that reduce each tile of a panel.

use cranelift_codegen::ir::{self, InstBuilder};
use narrowcast_ir::Extent;
use narrowcast_ir::internal::Port;

use super::call::{Call, Scratch, Window};
use super::emitter::{Address, Emitter, Scalar, VECTOR};
use super::reducer::{CHUNK, Reducer, overlapping_chunks};

/// Tiles up to this wide are reduced in straight-line code.
const UNROLLED_WIDTH: usize = 64;
/// The same for a row of a tile.
const UNROLLED_ROW: usize = 128;

/// Leaves each of the panel's tiles' keys in the scratch memory.
pub(super) fn tiles(e: &mut Emitter, call: &Call, window: Window, scratch: &Scratch) {
    let panel = call.schedule.panel;
    for &reduction in &call.schedule.tile.reductions {
        let (reducer, results) = (Reducer::new(&call.schedule.program, reduction), scratch.tiles[&reduction]);
        e.start_hot_loop();
        match (panel.height, panel.tile_width) {
            (_, Extent::Fixed(1)) => columns(e, call, reducer, window, results),
            (Extent::Fixed(1), Extent::Fixed(width @ 8..=UNROLLED_WIDTH)) if width.is_power_of_two() => {
                let done = small_tiles(e, call, reducer, window, width, results);
                let has_more = e.less(done, window.tiles);
                e.when(has_more, |e| any_tiles(e, call, reducer, window, Some(done), results));
            }
            _ => any_tiles(e, call, reducer, window, None, results),
        }
        e.preheader = None;
    }
}

/// Gives `take` the starts of a few rows at a time.
fn by_several_rows(
    e: &mut Emitter,
    call: &Call,
    window: Window,
    take: impl FnOnce(&mut Emitter, &[Address]),
) {
    let (count, last) = (call.schedule.panel.rows_at_once(), e.sub(window.bottom, 1));
    e.repeat(window.top, window.bottom, count, |e, first| {
        let start = |below: usize| {
            let row = e.add(first, below);
            let row = e.min(row, last);
            call.entry(e, Port::Input, row, window.left)
        };
        let starts: Vec<Address> = (0..count).map(start).collect();
        take(e, &starts);
    });
}

/// Tiles of one column: each lane keeps its own key, so nothing crosses lanes.
fn columns(e: &mut Emitter, call: &Call, reducer: Reducer, window: Window, results: Address) {
    let key_bits = 8 * reducer.key_bytes();
    e.repeat(0, window.width, reducer.lanes(), |e, column| {
        let (neutral, to) = (reducer.neutral(e), e.entry(results, column, key_bits));
        e.store(neutral, to);
    });
    by_several_rows(e, call, window, |e, starts| {
        overlapping_chunks(e, window.width, CHUNK, &[], |e, column, count, _| {
            let so_far = e.entry(results, column, key_bits);
            let keys = |&start: &Address| reducer.keys(count, e.entry(start, column, reducer.input_bits()));
            let mut rows: Vec<_> = starts.iter().map(keys).collect();
            for part in 0..rows[0].part_count(reducer.key) {
                let at = so_far.plus(part * VECTOR);
                let mut folded = e.load(reducer.ty, at);
                for keys in &mut rows {
                    let key = keys.part(e, reducer.key, part);
                    folded = reducer.fold(e, folded, key);
                }
                if count == 1 { e.store_first(folded, at) } else { e.store(folded, at) }
            }
            Vec::new()
        });
    });
}

/// Groups of small one-row tiles, each in registers. The last may overlap the one before. Returns how many tiles that
/// covers.
fn small_tiles(
    e: &mut Emitter,
    call: &Call,
    reducer: Reducer,
    window: Window,
    width: usize,
    results: Address,
) -> ir::Value {
    let full_tiles = e.shr(window.width, width.ilog2() as usize);
    let (is_short, last, zero) =
        (e.less(full_tiles, reducer.lanes()), e.sub(full_tiles, reducer.lanes()), 0.value(e));
    let covered = e.ins().select(is_short, zero, full_tiles);
    let (start, tile_bits) =
        (call.entry(e, Port::Input, window.top, window.left), width * reducer.input_bits());
    e.repeat(0, covered, reducer.lanes(), |e, first| {
        let first = e.min(first, last);
        let from = e.entry(start, first, tile_bits);
        let keys =
            reducer.transposed(e, |e, tile| reducer.partial(e, width, from.plus(tile * tile_bits / 8)));
        let to = e.entry(results, first, 8 * reducer.key_bytes());
        e.store(keys, to);
    });
    covered
}

/// The tiles that are not `done`, of any shape. It walks the panel by rows, with each tile's partial in memory.
fn any_tiles(
    e: &mut Emitter,
    call: &Call,
    reducer: Reducer,
    window: Window,
    done: Option<ir::Value>,
    results: Address,
) {
    let (panel, first) = (call.schedule.panel, done.unwrap_or_else(|| 0.value(e)));
    let partials = e.allocate((panel.tiles + reducer.lanes()) * VECTOR);
    let chunk = match panel.tile_width {
        Extent::Fixed(width) if width * reducer.input_bits() < 8 * VECTOR => 1,
        // What small tiles leave is mostly a part of one.
        Extent::Fixed(_) if done.is_some() => 8,
        Extent::Fixed(width) => CHUNK.min(1 << width.ilog2()),
        _ => CHUNK,
    };
    e.repeat(first, window.tiles, 1, |e, tile| {
        let (neutral, to) = (reducer.neutral(e), e.entry(partials, tile, 8 * VECTOR));
        e.store(neutral, to);
    });
    let mut ragged = first;
    if let (None, Extent::Fixed(width @ 8..=UNROLLED_ROW)) = (done, panel.tile_width)
        && width.is_power_of_two()
    {
        ragged = e.shr(window.width, width.ilog2() as usize);
        by_several_rows(e, call, window, |e, starts| {
            e.repeat(0, ragged, 1, |e, tile| {
                let at = e.entry(partials, tile, 8 * VECTOR);
                let mut partial = e.load(reducer.ty, at);
                for &start in starts {
                    let from = e.entry(start, tile, width * reducer.input_bits());
                    let next = reducer.partial(e, width, from);
                    partial = reducer.fold(e, partial, next);
                }
                e.store(partial, at);
            });
        });
    }
    e.repeat(window.top, window.bottom, 1, |e, row| {
        let start = call.entry(e, Port::Input, row, window.left);
        e.repeat(ragged, window.tiles, 1, |e, tile| {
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
