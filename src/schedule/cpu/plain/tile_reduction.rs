//! The loops that reduce each tile of a panel.

use narrowcast_ir::Extent;
use narrowcast_ir::internal::Port;

use super::context::{Context, PanelBounds};
use super::tiles::Tiles;
use crate::loops::Value;
use crate::schedule::cpu::reducer::{Reducer, overlapping_chunks};

/// A row of a tile up to this wide is reduced in straight-line code.
const UNROLLED_WIDTH: usize = 128;

/// Leaves the keys of the panel's tiles in their arrays.
pub(super) fn reduce<'b>(cx: Context<'b>, bounds: PanelBounds<'b>, tiles: &Tiles<'b>) {
    let panel = cx.schedule.panel;
    let register_bytes = cx.schedule.target.register_bytes;
    for &reduction in &cx.schedule.tile.reductions {
        let reducer = Reducer::new(cx.b, &cx.schedule.program, reduction, register_bytes);
        let pass = TileReduction {
            cx,
            reducer,
            bounds,
            results: tiles.arrays[&reduction],
        };
        match (panel.height, panel.tile_width) {
            (_, Extent::Fixed(1)) => pass.columns(),
            (Extent::Fixed(1), Extent::Fixed(width @ 8..=UNROLLED_WIDTH))
                if width.is_power_of_two()
                    && width <= 4 * register_bytes
                    && panel.tiles >= reducer.per_block() =>
            {
                let done = TileReduction {
                    reducer: reducer.at_most(1 << panel.tiles.ilog2()),
                    ..pass
                }
                .small_tiles(width);
                cx.b.when(done.is_below(bounds.tiles), || pass.any_tiles(Some(done)));
            }
            _ => pass.any_tiles(None),
        }
    }
}

/// One reduction of one panel.
#[derive(Clone, Copy)]
struct TileReduction<'b> {
    cx: Context<'b>,
    reducer: Reducer<'b>,
    bounds: PanelBounds<'b>,
    /// The array with a key for each tile.
    results: Value<'b>,
}

impl<'b> TileReduction<'b> {
    /// Gives `take` the starts of a few rows at a time. Rows past the panel's end repeat its last.
    fn by_several_rows(self, take: impl FnOnce(&[Value<'b>])) {
        let Self { cx, bounds, .. } = self;
        let count = cx.schedule.panel.rows_at_once();
        cx.b.range(bounds.top, bounds.bottom, count)
            .hot(1)
            .each(|first| {
                let row = |below: usize| {
                    if below == 0 {
                        first
                    } else {
                        (first + below).min(bounds.bottom - 1)
                    }
                };
                take(&Vec::from_iter(
                    (0..count).map(|below| cx.entry(Port::Input, row(below), bounds.left)),
                ));
            });
    }

    /// Reduces tiles of one column: each lane keeps its own key, so nothing crosses lanes.
    fn columns(self) {
        let Self {
            cx,
            reducer,
            bounds,
            results,
        } = self;
        let bits = reducer.input_bits();
        cx.b.range(0, bounds.width, reducer.ty.lanes)
            .each(|column| results.store_entries(column, reducer.neutral()));
        self.by_several_rows(|starts| {
            let to_next_rows = cx.stride(Port::Input) * starts.len();
            overlapping_chunks(
                bounds.width,
                cx.schedule.target.reduction_chunk(),
                &[],
                |column, count, _| {
                    let at = results.entry(column, reducer.ty.bits());
                    let folded =
                        starts
                            .iter()
                            .fold(at.load(reducer.ty.by(count)), |so_far, start| {
                                let from = start.entry(column, bits);
                                cx.prefetch(from + to_next_rows, count * bits / 8);
                                reducer.fold(so_far, reducer.load_keys(from, count))
                            });
                    at.store(folded);
                    Vec::new()
                },
            );
        });
    }

    /// Reduces small one-row tiles in groups that fit in registers. The last may overlap the one
    /// before, even in the panel before. Returns how many tiles that covers.
    fn small_tiles(self, width: usize) -> Value<'b> {
        let Self {
            cx,
            reducer,
            bounds,
            results,
        } = self;
        let group = reducer.ty.lanes;
        let bits = reducer.input_bits();
        let full_tiles = bounds.width / width;
        let last = full_tiles - group;
        let covered = (bounds.left + bounds.width)
            .is_at_least(width * group)
            .select(full_tiles, 0);
        let start = cx.entry(Port::Input, bounds.top, bounds.left);
        cx.b.range(0, covered, group).hot(1).each(|first| {
            let first = first.signed_min(last);
            let from = start.entry(first, width * bits);
            let keys = reducer.side_by_side(width, |element, count| {
                reducer.load_keys(from + element * bits / 8, count)
            });
            results.store_entries(first, keys);
        });
        covered
    }

    /// Reduces the tiles that are not `done`, of any shape, row by row with partials in memory.
    fn any_tiles(self, done: Option<Value<'b>>) {
        let Self {
            cx,
            bounds,
            results,
            ..
        } = self;
        let b = cx.b;
        let panel = cx.schedule.panel;
        let chunk = match panel.tile_width {
            // The small-tile pass usually leaves only part of one tile.
            Extent::Fixed(_) if done.is_some() => 8,
            Extent::Fixed(width) => cx.schedule.target.reduction_chunk().min(1 << width.ilog2()),
            _ => cx.schedule.target.reduction_chunk(),
        };
        let reducer = self.reducer.at_most(chunk);
        let bits = reducer.input_bits();
        let group = reducer.ty.lanes;
        let first = done.unwrap_or(b.word(0));
        let partials = b.stack((panel.tiles + group) * reducer.ty.bytes());
        let partial_of = |tile: Value<'b>| partials + tile * reducer.ty.bytes();
        b.range(first, bounds.tiles, 1)
            .each(|tile| partial_of(tile).store(reducer.neutral()));

        let mut ragged = first;
        if let (None, Extent::Fixed(width @ 8..=UNROLLED_WIDTH)) = (done, panel.tile_width)
            && width.is_power_of_two()
        {
            ragged = bounds.width / width;
            self.by_several_rows(|starts| {
                b.range(0, ragged, 1).each(|tile| {
                    let at = partial_of(tile);
                    let take = |so_far, start: &Value<'b>| {
                        reducer.take(so_far, start.entry(tile, width * bits), width)
                    };
                    at.store(starts.iter().fold(at.load(reducer.ty), take));
                });
            });
        }
        b.when(ragged.is_below(bounds.tiles), || {
            b.range(bounds.top, bounds.bottom, 1).hot(1).each(|row| {
                let start = cx.entry(Port::Input, row, bounds.left);
                b.range(ragged, bounds.tiles, 1).each(|tile| {
                    let left = tile * bounds.tile_width;
                    let from = start.entry(left, bits);
                    let length = (bounds.width - left).min(bounds.tile_width);
                    let at = partial_of(tile);
                    let partial = overlapping_chunks(
                        length,
                        chunk,
                        &[at.load(reducer.ty)],
                        |index, count, state| {
                            vec![reducer.take(state[0], from.entry(index, bits), count)]
                        },
                    );
                    at.store(partial[0]);
                });
            });
        });

        if done.is_none() && (reducer.per_block()..=panel.tiles).contains(&group) {
            b.range(0, bounds.tiles, group).each(|tile| {
                let from = partial_of(tile);
                results.store_entries(
                    tile,
                    reducer.results(|own| (from + own * reducer.ty.bytes()).load(reducer.ty)),
                );
            });
        } else {
            b.range(first, bounds.tiles, 1).each(|tile| {
                results.store_entries(tile, reducer.result(partial_of(tile).load(reducer.ty)));
            });
        }
    }
}
