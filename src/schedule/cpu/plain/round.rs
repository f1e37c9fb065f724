//! One round of the element loop. If its guards fail, cold code does it again with a slower tier.

use narrowcast_ir::internal::lane::Tier;
use narrowcast_ir::internal::{Port, Value as Lane};

use super::context::Context;
use super::look_up::PaletteRows;
use super::panel::{Panel, Spread};
use super::staging::ElementArray;
use super::tiles::Tiles;
use crate::loops::{BLOCK, I8, Op, Type, Value};
use crate::schedule::cpu::packing;
use crate::schedule::lanes::Lanes;
use crate::schedule::order::LaneOrder;

/// What all rounds of a phase share.
pub(super) struct Rounds<'b> {
    pub cx: Context<'b>,
    tensor: &'b [(Lane, Value<'b>)],
    pub tiles: &'b Tiles<'b>,
    /// The arrays that are read, then those that are written, in the order of a tier's stores.
    pub arrays: Vec<ElementArray<'b>>,
    /// Arrays of the tiles' values with an entry for each column, unless rounds find them by the
    /// tile.
    pub by_column: Vec<(Lane, Value<'b>)>,
    palette: Option<PaletteRows<'b>>,
}

/// What the rounds along a row share.
pub(super) struct Row<'r, 'b> {
    /// The address of each array's entry 0.
    pub starts: &'r [Value<'b>],
    /// The row's number and that of entry 0's column, origins included.
    pub number: Value<'b>,
    pub first_column: Value<'b>,
    /// The tile's values, if the panel is one tile.
    pub shared: &'r [(Lane, Value<'b>)],
    /// Whether to use streaming stores.
    pub streams: Value<'b>,
}

/// `count` elements of a row, from `index` on.
#[derive(Clone, Copy)]
struct Segment<'r, 'b> {
    row: &'r Row<'r, 'b>,
    index: Value<'b>,
    count: usize,
    order: LaneOrder,
}

impl<'b> Rounds<'b> {
    pub fn new(
        cx: Context<'b>,
        tensor: &'b [(Lane, Value<'b>)],
        tiles: &'b Tiles<'b>,
        arrays: Vec<ElementArray<'b>>,
    ) -> Self {
        let strip = |lane| {
            cx.b.stack(
                cx.lane_type(lane)
                    .by(Panel::STRIP + Panel::MIN_ROUND)
                    .bytes(),
            )
        };
        let by_column = cx.schedule.tile.handed_down.iter().filter_map(|&lane| {
            match cx.schedule.panel.spread {
                Spread::PerLane => Some((lane, tiles.arrays[&lane])),
                Spread::Repeated(_) => Some((lane, strip(lane))),
                Spread::Single | Spread::PerRound(_) => None,
            }
        });
        let palette = cx
            .schedule
            .palette
            .map(|palette| PaletteRows::new(cx, palette));
        Self {
            cx,
            tensor,
            tiles,
            arrays,
            by_column: by_column.collect(),
            palette,
        }
    }

    /// Fills the palette rows, if any, that the panel's first `tiles` tiles need.
    pub fn fill_palette(&self, tiles: Value<'b>) {
        if let Some(rows) = self.palette {
            rows.fill(
                self.cx,
                self.tensor,
                self.tiles.arrays[&rows.palette.key],
                tiles,
            );
        }
    }

    /// See [`Row::shared`].
    pub fn values_of_single_tile(&self) -> Vec<(Lane, Value<'b>)> {
        let schedule = self.cx.schedule;
        let lanes = schedule
            .tile
            .handed_down
            .iter()
            .filter(|_| schedule.panel.spread == Spread::Single);
        lanes
            .map(|&lane| (lane, self.tiles.arrays[&lane].load(self.cx.lane_type(lane))))
            .collect()
    }

    pub fn round(&self, row: &Row<'_, 'b>, index: Value<'b>) {
        let schedule = self.cx.schedule;
        let count = schedule.panel.round;
        // A palette needs each block of codes to lie in one tile. So does a table, to serve all
        // registers at once.
        let sorts_bytes = self.palette.is_some() || self.spreads_table();
        let wide = self
            .arrays
            .iter()
            .find(|array| matches!(array.port, Port::Input | Port::Output) && !sorts_bytes);
        let order = LaneOrder::by_blocks(
            schedule.target.register_bytes.min(count),
            wide.map_or(1, |array| array.bits / 8),
        );
        let run = Segment {
            row,
            index,
            count,
            order,
        };
        let results = match self.palette {
            Some(rows) => {
                let keys = self.tiles.arrays[&rows.palette.key];
                let keys: Vec<Value> = self
                    .tiles_of(run)
                    .into_iter()
                    .map(|tile| keys.load_entries(I8, tile))
                    .collect();
                vec![rows.look_up(order, self.elements(run).vector(rows.palette.code), &keys)]
            }
            None => self.first_right_tier(&schedule.tiers, run),
        };
        self.store(run, &results);
    }

    /// Whether each block of a register is a tile, whose table row has 32-bit entries.
    fn spreads_table(&self) -> bool {
        let schedule = self.cx.schedule;
        schedule.table.is_some()
            && schedule.panel.spread == Spread::PerRound(BLOCK)
            && schedule.target.table_entry_bytes == 4
    }

    /// The run's codes, from the first of the tiers whose guards hold for all of it.
    ///
    /// A target without streaming stores needs no registers for them: each tier stores its own
    /// before it tests its guards, the next overwrites those, and nothing is returned.
    fn first_right_tier(&self, tiers: &[Tier], run: Segment<'_, 'b>) -> Vec<Value<'b>> {
        let b = self.cx.b;
        let (tier, slower) = tiers.split_first().expect("the last tier has no guards");
        let stores_early = self.cx.schedule.target.streams_from.is_none();
        let fast = || {
            let mut lanes = self.elements(run);
            let flags = self.supply_tiles(&mut lanes, run);
            let masks_of =
                |&mask: &Lane| match Vec::from_iter(flags.iter().filter(|flag| flag.0 == mask)) {
                    of_tiles if of_tiles.is_empty() => vec![lanes.get(mask)],
                    of_tiles => of_tiles.into_iter().map(|flag| flag.1).collect(),
                };
            let (scalars, vectors): (Vec<Value>, Vec<Value>) = tier
                .guard_masks
                .iter()
                .flat_map(masks_of)
                .partition(|mask| mask.ty.lanes == 1);
            b.bail(&scalars);
            let mut codes = lanes.results(tier);
            if stores_early {
                self.store(run, &std::mem::take(&mut codes));
            }
            b.bail(&vectors);
            codes
        };
        if slower.is_empty() {
            return fast();
        }
        b.guarded(fast, || {
            if run.count == Panel::MIN_ROUND {
                return self.first_right_tier(slower, run);
            }
            // Short runs keep the cold code small, and so quick to compile.
            let types = tier
                .stores
                .iter()
                .filter(|_| !stores_early)
                .map(|store| self.cx.lane_type(store.value));
            let redone: Vec<_> = types
                .map(|ty| (ty.by(run.count), b.stack(ty.by(run.count).bytes())))
                .collect();
            b.range(0, run.count, Panel::MIN_ROUND).each(|lane| {
                let short = Segment {
                    index: run.index + lane,
                    count: Panel::MIN_ROUND,
                    order: LaneOrder::MEMORY,
                    ..run
                };
                for (codes, (_, array)) in self
                    .first_right_tier(slower, short)
                    .into_iter()
                    .zip(&redone)
                {
                    array.store_entries(lane, codes);
                }
            });
            redone
                .iter()
                .map(|&(ty, array)| run.order.arrange(array.load(ty)))
                .collect()
        })
    }

    fn store(&self, run: Segment<'_, 'b>, results: &[Value<'b>]) {
        let b = self.cx.b;
        let written = self
            .arrays
            .iter()
            .zip(run.row.starts)
            .filter(|(array, _)| array.load.is_none());
        for ((array, start), &codes) in written.zip(results) {
            let bytes = packing::pack(run.order, codes, array.bits);
            let to = start.entry(run.index, array.bits);
            let stream = |size: usize| {
                let pieces = bytes.cast(I8).pieces(size).into_iter().enumerate();
                pieces.for_each(|(position, piece)| {
                    b.effect(Op::Stream, &[to + position * size, piece])
                });
            };
            match array.stream_bytes {
                None => to.store(bytes),
                Some(size) => b.either(run.row.streams, || stream(size), || to.store(bytes)),
            }
        }
    }

    /// The run's lanes, which know its loads and coordinates, and what all of the row shares.
    fn elements(&self, run: Segment<'_, 'b>) -> Lanes<'b> {
        let mut lanes = self.cx.lanes(
            run.order,
            run.count,
            &[self.tensor, run.row.shared].concat(),
        );
        for (array, start) in self.arrays.iter().zip(run.row.starts) {
            if let Some(load) = array.load {
                lanes.set(
                    load,
                    run.order
                        .arrange(array.read(start.entry(run.index, array.bits), run.count)),
                );
            }
        }
        lanes.set_position(run.row.number, run.row.first_column + run.index);
        lanes
    }

    /// The numbers of the tiles that a run lies in, if rounds find values by the tile.
    fn tiles_of(&self, run: Segment<'_, 'b>) -> Vec<Value<'b>> {
        let Spread::PerRound(width) = self.cx.schedule.panel.spread else {
            return Vec::new();
        };
        // Multiplying by the reciprocal is exact, since such a panel is far narrower than 2^16.
        let first = if width.is_power_of_two() {
            run.index / width
        } else {
            (run.index * (1_usize << 32).div_ceil(width)) >> 32
        };
        (0..run.count.div_ceil(width))
            .map(|tile| first + tile)
            .collect()
    }

    /// Gives each lane its tile's values. Returns those of each tile as scalars too, which is how
    /// guards test them.
    fn supply_tiles(&self, lanes: &mut Lanes<'b>, run: Segment<'_, 'b>) -> Vec<(Lane, Value<'b>)> {
        let cx = self.cx;
        for &(lane, array) in &self.by_column {
            lanes.set(
                lane,
                run.order
                    .arrange(array.load_entries(cx.lane_type(lane).by(run.count), run.index)),
            );
        }
        let tiles = self.tiles_of(run);
        let entries: Vec<_> = tiles.iter().map(|&tile| self.tiles.entries(tile)).collect();
        for (position, &(lane, ..)) in entries.first().into_iter().flatten().enumerate() {
            let share = cx.lane_type(lane).by(run.count / tiles.len());
            let values = Value::concat(entries.iter().map(|of_tile| {
                let (_, at, ty) = of_tile[position];
                // Cranelift spreads a vector's lane in fewer instructions than a scalar.
                let lanes = (cx.schedule.target.table_entry_bytes / ty.by(1).bytes()).max(1);
                let entry = at.load(ty.by(lanes));
                let count = 8 * share.bytes() / ty.bits();
                match lanes {
                    1 => entry.splat(count),
                    _ => entry.permute((0..count).map(|lane| lane % ty.lanes)),
                }
                .cast(share)
            }));
            lanes.set(
                lane,
                if tiles.len() == 1 {
                    values
                } else {
                    run.order.arrange(values)
                },
            );
        }
        if let Some(table) = self
            .tiles
            .table
            .filter(|_| self.spreads_table() && tiles.len() > 1)
        {
            let rows: Vec<Value> = tiles
                .iter()
                .map(|&tile| self.tiles.table_row(table, tile))
                .collect();
            table
                .spread(cx, run.order, &rows)
                .into_iter()
                .for_each(|(lane, values)| lanes.set(lane, values));
        }
        let mut scalars = Vec::new();
        for (number, of_tile) in entries.into_iter().enumerate() {
            for (lane, at, _) in of_tile {
                let ty = cx.lane_type(lane);
                // Only hot values are widened, so guard masks lie byte by byte. A round has a power of two of
                // tiles, whose masks one load then tests.
                let is_in_a_row = ty == I8
                    && cx.schedule.tile.handed_down.contains(&lane)
                    && !cx.schedule.hot_values.contains(&lane);
                let together = if is_in_a_row { tiles.len().min(4) } else { 1 };
                if number % together == 0 {
                    scalars.push((lane, at.load(Type::int(together * ty.bits()))));
                }
            }
        }
        scalars
    }
}
