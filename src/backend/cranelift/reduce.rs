//! The loops that reduce each tile of a panel.

use cranelift_codegen::ir;
use narrowcast_ir::Extent;
use narrowcast_ir::internal::Port;

use super::emitter::{Address, Emitter, Scalar, VECTOR};
use super::phases::{Call, Scratch, Window};
use super::reducer::{CHUNK, Reducer, overlapping_chunks};

/// Tiles up to this wide are reduced in straight-line code.
const UNROLLED_WIDTH: usize = 64;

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
                e.when(has_more, |e| any_tiles(e, call, reducer, window, done, results));
            }
            _ => {
                let first = 0.value(e);
                any_tiles(e, call, reducer, window, first, results);
            }
        }
        e.preheader = None;
    }
}

/// Tiles of one column: each lane keeps its own key, so nothing crosses lanes.
fn columns(e: &mut Emitter, call: &Call, reducer: Reducer, window: Window, results: Address) {
    let key_bits = 8 * reducer.key_bytes();
    e.repeat(0, window.width, reducer.lanes(), |e, column| {
        let (neutral, to) = (reducer.neutral(e), e.entry(results, column, key_bits));
        e.store(neutral, to);
    });
    e.repeat(window.top, window.bottom, 1, |e, row| {
        let start = call.entry(e, Port::Input, row, window.left);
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
    call: &Call,
    reducer: Reducer,
    window: Window,
    width: usize,
    results: Address,
) -> ir::Value {
    let full_tiles = e.shr(window.width, width.ilog2() as usize);
    let covered = e.and(full_tiles, !(reducer.lanes() - 1));
    let (start, tile_bits) =
        (call.entry(e, Port::Input, window.top, window.left), width * reducer.input_bits());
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
fn any_tiles(
    e: &mut Emitter,
    call: &Call,
    reducer: Reducer,
    window: Window,
    first: ir::Value,
    results: Address,
) {
    let panel = call.schedule.panel;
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
        let start = call.entry(e, Port::Input, row, window.left);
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
