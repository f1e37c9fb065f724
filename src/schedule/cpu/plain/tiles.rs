//! The values of a panel's tiles: computed with one tile in each lane, and kept on the stack for
//! the elements.

use std::collections::BTreeMap;

use narrowcast_ir::Tile;
use narrowcast_ir::internal::{Level, Port, Value as Lane};

use super::context::{Context, PREFETCH_BYTES};
use super::look_up::TableRows;
use super::panel::Spread;
use crate::loops::{CACHE_LINE, I8, I32, Type, Value};
use crate::schedule::cpu::bytes;
use crate::schedule::order::LaneOrder;
use crate::schedule::stage::loads;

/// Padding before each array, since a register of reductions may start before the panel.
const ROOM_IN_FRONT: usize = 64;
/// The most bytes of a full panel's scales that are copied in straight-line code.
const MAX_UNROLLED_COPY: usize = 256;

pub(super) struct Tiles<'b> {
    cx: Context<'b>,
    tensor: &'b [(Lane, Value<'b>)],
    /// Arrays with an entry for each tile.
    pub arrays: BTreeMap<Lane, Value<'b>>,
    /// Arrays whose entries are repeated to fill 32 bits, for a target that broadcasts no less.
    words: BTreeMap<Lane, Value<'b>>,
    pub table: Option<TableRows<'b>>,
}

impl<'b> Tiles<'b> {
    pub fn new(cx: Context<'b>, tensor: &'b [(Lane, Value<'b>)]) -> Self {
        let schedule = cx.schedule;
        let stage = &schedule.tile;
        // A vector may be read or written at any tile.
        let entries =
            schedule.panel.tiles + schedule.panel.round.max(schedule.target.register_bytes);
        let (widened, plain): (Vec<Lane>, Vec<Lane>) =
            stage.handed_down.iter().partition(|&&lane| {
                let is_key = schedule
                    .table
                    .as_ref()
                    .is_some_and(|table| table.key == lane);
                let is_broadcast = matches!(schedule.panel.spread, Spread::PerRound(_))
                    && schedule.hot_values.contains(&lane)
                    && !is_key;
                is_broadcast && cx.lane_type(lane).bytes() < schedule.target.broadcast_bytes
            });
        let mut arrays = BTreeMap::new();
        for lane in stage
            .roots()
            .into_iter()
            .chain(stage.stores.iter().map(|store| store.value))
            .chain(plain)
        {
            let bytes = ROOM_IN_FRONT + cx.lane_type(lane).by(entries).bytes();
            arrays
                .entry(lane)
                .or_insert_with(|| cx.b.stack(bytes) + ROOM_IN_FRONT);
        }
        let words = widened
            .into_iter()
            .map(|lane| (lane, cx.b.stack(4 * entries)))
            .collect();
        let table = schedule
            .table
            .as_ref()
            .map(|table| TableRows::new(cx, table, tensor));
        Self {
            cx,
            tensor,
            arrays,
            words,
            table,
        }
    }

    /// Computes the values of `count` tiles, and stores their parts. The first tile is at
    /// `[row, column]` in the grid of tiles.
    pub fn compute(&self, [row, column]: [Value<'b>; 2], count: Value<'b>) {
        let cx = self.cx;
        let stage = &cx.schedule.tile;
        let panel = cx.schedule.panel;
        for (port, load) in loads(&cx.schedule.program, Level::Tile) {
            if let Some(span) = self.outer_span(port) {
                self.spread_outer((port, span), load, [row, column], count);
                continue;
            }
            let from = cx.entry(port, row, column);
            self.prefetch(load, from);
            self.copy(load, self.arrays[&load], from, count);
        }
        // A tile's work is one long chain, so more lanes cost little more time.
        let register_bytes = cx.schedule.target.register_bytes;
        let round = register_bytes
            .min(1 << panel.tiles.trailing_zeros())
            .max(panel.tile_lanes());
        let order = if round == register_bytes {
            LaneOrder::by_blocks(register_bytes, 4)
        } else {
            LaneOrder::MEMORY
        };
        let given = stage.roots();
        if self.arrays.len() + self.words.len() > given.len() {
            cx.b.range(0, count, round).each(|tile| {
                let mut lanes = cx.lanes(order, round, self.tensor);
                for &lane in &given {
                    lanes.set(
                        lane,
                        order.arrange(
                            self.arrays[&lane].load_entries(cx.lane_type(lane).by(round), tile),
                        ),
                    );
                }
                for (&lane, array) in self.arrays.iter().filter(|(lane, _)| !given.contains(lane)) {
                    array.store_entries(tile, order.to_memory_order(lanes.vector(lane)));
                }
                for (&lane, array) in &self.words {
                    array.store_entries(tile, order.words(lanes.vector(lane)));
                }
            });
        }
        for store in &stage.stores {
            if let Some(span) = self.outer_span(store.port) {
                self.store_outer((store.port, span), store.value, [row, column], count);
                continue;
            }
            let to = cx.entry(store.port, row, column);
            self.prefetch(store.value, to);
            self.copy(store.value, to, self.arrays[&store.value], count);
        }
    }

    /// A panel takes only a line or two of a tile's array, so it is fetched several panels ahead.
    fn prefetch(&self, lane: Lane, entries: Value<'b>) {
        let bytes = self
            .cx
            .lane_type(lane)
            .by(self.cx.schedule.panel.tiles)
            .bytes();
        self.cx.prefetch(
            entries + (4 * bytes).max(2 * CACHE_LINE),
            bytes.min(PREFETCH_BYTES),
        );
    }

    /// How many tiles share an entry of the port's array, if that is more than one.
    fn outer_span(&self, port: Port) -> Option<Tile> {
        let mut accesses = self.cx.schedule.accesses.iter();
        let access = accesses.find(|access| access.port == port && access.span != Tile::new(1, 1));
        access.map(|access| access.span)
    }

    /// Gives each tile the entry of the outer tile that it lies in.
    fn spread_outer(
        &self,
        (port, span): (Port, Tile),
        lane: Lane,
        [row, column]: [Value<'b>; 2],
        count: Value<'b>,
    ) {
        let cx = self.cx;
        let ty = cx.lane_type(lane);
        let entries = cx.entry(port, row.index(span.rows), cx.b.word(0));
        let mut run = 1 << span.columns.fixed().unwrap_or(0).trailing_zeros().min(4);
        // Tiles of one run lie in the same outer tile, since a panel starts where a run does.
        while !cx.schedule.panel.tiles.is_multiple_of(run) {
            run /= 2;
        }
        cx.b.range(0, count, run).each(|tile| {
            let entry = entries.load_entries(ty, (column + tile).index(span.columns));
            self.arrays[&lane].store_entries(tile, entry.splat(run));
        });
    }

    /// Stores the entry of each outer tile whose first tile is among these.
    fn store_outer(
        &self,
        (port, span): (Port, Tile),
        lane: Lane,
        [row, column]: [Value<'b>; 2],
        count: Value<'b>,
    ) {
        let cx = self.cx;
        let [height, width] = span.sides().map(|side| side.fixed().unwrap_or(0));
        cx.b.when((row - row.index(span.rows) * height).is(0), || {
            cx.b.range(
                column.count(span.columns),
                (column + count).count(span.columns),
                1,
            )
            .each(|outer| {
                let code =
                    self.arrays[&lane].load_entries(cx.lane_type(lane), outer * width - column);
                cx.entry(port, row.index(span.rows), outer).store(code);
            });
        });
    }

    fn copy(&self, lane: Lane, to: Value<'b>, from: Value<'b>, count: Value<'b>) {
        let schedule = self.cx.schedule;
        let ty = self.cx.lane_type(lane);
        let full = ty.by(schedule.panel.tiles);
        let copy_any = || bytes::copy(to, from, count * ty.bytes(), schedule.target.register_bytes);
        let copy_full = || to.store(from.load(full));
        match full.bytes() {
            _ if full.lanes == 1 => copy_full(),
            ..=MAX_UNROLLED_COPY => self.cx.b.either(count.is(full.lanes), copy_full, copy_any),
            _ => copy_any(),
        }
    }

    /// Each value that a tile hands to its elements, with the address and the type of an entry that
    /// holds it once or more.
    pub fn entries(&self, tile: Value<'b>) -> Vec<(Lane, Value<'b>, Type)> {
        let entry = |&lane: &Lane| {
            let own = || (self.arrays[&lane], self.cx.lane_type(lane));
            let (array, ty) = self
                .words
                .get(&lane)
                .map_or_else(own, |&words| (words, I32));
            (lane, array.entry(tile, ty.bits()), ty)
        };
        let tabulated = self
            .table
            .into_iter()
            .flat_map(|rows| rows.entries(self.table_row(rows, tile)));
        self.cx
            .schedule
            .tile
            .handed_down
            .iter()
            .map(entry)
            .chain(tabulated)
            .collect()
    }

    pub fn table_row(&self, rows: TableRows<'b>, tile: Value<'b>) -> Value<'b> {
        rows.row(self.arrays[&rows.table.key].load_entries(I8, tile))
    }
}
