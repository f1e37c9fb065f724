//! The loops over a panel's elements. One copy of the innermost serves whole rounds and a row's
//! ragged end.

use std::mem::offset_of;

use narrowcast_ir::internal::{Level, Step, Value as Lane};

use super::context::{Context, PanelBounds};
use super::panel::{Panel, Spread};
use super::prefetch::{BURST_BYTES, Prefetcher};
use super::round::{Rounds, Row};
use super::staging::ElementArray;
use super::tiles::Tiles;
use crate::loops::{BOOL, CACHE_LINE, I64, Op, Value};
use crate::schedule::cpu::args::PhaseArgs;
use crate::schedule::stage::loads;

/// How many registers the steps before a cast interleave, to hide their float latency.
const ABREAST: usize = 4;

pub(super) struct Elements<'b> {
    rounds: Rounds<'b>,
    /// One for each array, if the target prefetches.
    prefetchers: Vec<Prefetcher<'b>>,
    /// Whether the output is large enough for streaming stores, if the target has them.
    is_large: Option<Value<'b>>,
}

impl<'b> Elements<'b> {
    pub fn new(cx: Context<'b>, tensor: &'b [(Lane, Value<'b>)], tiles: &'b Tiles<'b>) -> Self {
        let schedule = cx.schedule;
        let stores = &schedule.tiers[0].stores;
        let read = loads(&schedule.program, Level::Element)
            .map(|(port, load)| ElementArray::new(cx, port, Some(load)));
        let arrays: Vec<ElementArray> = read
            .chain(
                stores
                    .iter()
                    .map(|store| ElementArray::new(cx, store.port, None)),
            )
            .collect();

        let streamed = stores
            .iter()
            .filter(|store| schedule.may_stream(store.port));
        let bits: usize = streamed.map(|store| schedule.bits(store.port)).sum();
        let is_large = schedule
            .target
            .streams_from
            .filter(|_| bits > 0)
            .map(|least_bytes| {
                let [rows, columns] = cx.shape();
                let count = if schedule.takes_blocks {
                    cx.field(I64, offset_of!(PhaseArgs, streamed))
                } else {
                    rows * columns
                };
                // A ragged end is stored the usual way, and a line that gets both kinds of store is
                // slow.
                let has_few_tails = (columns % schedule.panel.round).is(0) | rows.is(1);
                count.is_at_least((8 * least_bytes / bits).max(1)) & has_few_tails
            });
        let prefetched = arrays.iter().filter(|_| schedule.target.prefetches);
        Self {
            prefetchers: prefetched
                .map(|array| Prefetcher::new(cx, array.port))
                .collect(),
            rounds: Rounds::new(cx, tensor, tiles, arrays),
            is_large,
        }
    }

    pub fn encode(&self, bounds: PanelBounds<'b>) {
        self.rounds.fill_palette(bounds.tiles);
        let cx = self.rounds.cx;
        let shared = self.rounds.values_of_single_tile();
        let rows = |left, width| {
            cx.b.range(bounds.top, bounds.bottom, 1)
                .each(|row| self.row(bounds, [row, left], width, &shared));
        };
        let Spread::Repeated(tile_width) = cx.schedule.panel.spread else {
            return rows(bounds.left, bounds.width);
        };
        cx.b.range(0, bounds.width, Panel::STRIP).each(|start| {
            let width = (bounds.width - start).min(Panel::STRIP);
            self.repeat_for_columns(tile_width, start, width);
            rows(bounds.left + start, width);
        });
    }

    /// Fences streaming stores, which another thread could otherwise miss after the phase ends.
    pub fn finish(&self) {
        if let Some(is_large) = self.is_large {
            is_large
                .b
                .when(is_large, || is_large.b.effect(Op::Fence, &[]));
        }
    }

    /// What each round of a row does first: every few rounds, it fetches ahead in all arrays but
    /// those that are streamed.
    fn prefetches(
        &self,
        bounds: PanelBounds<'b>,
        first: [Value<'b>; 2],
        streams: Value<'b>,
    ) -> impl Fn(Value<'b>) {
        let Rounds { cx, arrays, .. } = &self.rounds;
        let ahead = arrays
            .iter()
            .zip(&self.prefetchers)
            .map(|(array, prefetcher)| {
                let is_wanted = match array.stream_bytes {
                    Some(_) => prefetcher.is_wanted & streams.is(0),
                    None => prefetcher.is_wanted,
                };
                (is_wanted, prefetcher.row(bounds, first), array.bits)
            });
        let ahead = Vec::from_iter(ahead);
        let widest = ahead
            .iter()
            .map(|&(_, _, bits)| bits.next_power_of_two())
            .max();
        let period = (8 * BURST_BYTES / widest.unwrap_or(8)).max(cx.schedule.panel.round);
        move |index: Value<'b>| {
            let b = index.b;
            if ahead.is_empty() {
                return;
            }
            b.when((index % period).is(0), || {
                for &(is_wanted, ahead, bits) in &ahead {
                    b.when(is_wanted, || ahead.fetch(index, period, bits));
                }
            });
        }
    }

    /// Fills a strip's columns with their tiles' values. Each tile's stores run over into the next,
    /// which comes after.
    fn repeat_for_columns(&self, tile_width: usize, start: Value<'b>, width: Value<'b>) {
        let Rounds {
            cx,
            tiles,
            by_column,
            ..
        } = &self.rounds;
        let end = start + width;
        cx.b.range(start / tile_width, end.div_ceil(tile_width), 1)
            .each(|tile| {
                let left = tile * tile_width;
                let columns = cx.b.range(
                    left.max(start) - start,
                    (left + tile_width).min(end) - start,
                    Panel::MIN_ROUND,
                );
                let value = |&(lane, _): &(Lane, _)| {
                    tiles.arrays[&lane].load_entries(cx.lane_type(lane), tile)
                };
                let values: Vec<Value> = by_column
                    .iter()
                    .map(|own| value(own).splat(Panel::MIN_ROUND))
                    .collect();
                columns.each(|column| {
                    by_column
                        .iter()
                        .zip(values)
                        .for_each(|(&(_, array), values)| array.store_entries(column, values));
                });
            });
    }

    /// Encodes a row: one pass for its whole rounds, and a second for a ragged end.
    fn row(
        &self,
        bounds: PanelBounds<'b>,
        [row, left]: [Value<'b>; 2],
        width: Value<'b>,
        shared: &[(Lane, Value<'b>)],
    ) {
        let Rounds { cx, arrays, .. } = &self.rounds;
        let b = cx.b;
        let round = cx.schedule.panel.round;
        let tail = width % round;
        let whole_rounds = width - tail;
        b.range(0, tail.min(1) + 1, 1).each(|is_tail| {
            let at_tail = |copy: fn(ElementArray<'b>, Value<'b>, Value<'b>)| {
                b.when(is_tail, || {
                    arrays.iter().for_each(|&array| {
                        copy(array, cx.entry(array.port, row, left + whole_rounds), tail)
                    });
                });
            };
            at_tail(ElementArray::stage);
            let direct: Vec<Value> = arrays
                .iter()
                .map(|array| cx.entry(array.port, row, left))
                .collect();
            // Streaming is slow unless it fills one line after the other.
            let streamed = arrays
                .iter()
                .zip(&direct)
                .filter(|(array, _)| array.stream_bytes.is_some());
            let is_wanted = self
                .is_large
                .map_or(b.value(BOOL, 0), |is_large| is_large & is_tail.is(0));
            let streams = streamed.fold(is_wanted, |all, (_, start)| {
                all & (start.cast(I64) % CACHE_LINE).is(0)
            });
            let staged = || {
                let starts = arrays.iter().map(|array| array.staged_start(whole_rounds));
                [whole_rounds, width].into_iter().chain(starts).collect()
            };
            let in_place = || {
                [b.word(0), whole_rounds]
                    .into_iter()
                    .chain(direct.clone())
                    .collect()
            };
            let chosen = b.branch(is_tail, staged, in_place);
            let (range, starts) = chosen.split_at(2);

            let prefetch = self.prefetches(bounds, [row, left], streams);
            let row = Row {
                starts,
                number: row + cx.field(I64, offset_of!(PhaseArgs, row_origin)),
                first_column: left + cx.field(I64, offset_of!(PhaseArgs, column_origin)),
                shared,
                streams,
            };
            let abreast = if matches!(cx.schedule.step, Step::Main(_)) {
                1
            } else {
                ABREAST
            };
            b.range(range[0], range[1], round)
                .hot(abreast)
                .each(|index| {
                    prefetch(index);
                    self.rounds.round(&row, index);
                });
            at_tail(ElementArray::unstage);
        });
    }
}
