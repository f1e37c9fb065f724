//! The values of a panel's tiles: computed with one tile in each lane, and kept on the stack for the elements.
//!
//! A value that many lanes will share is kept as a *word*, repeated to fill 32 bits, since x86 broadcasts no less from
//! memory without a shuffle.

use std::collections::BTreeMap;

use narrowcast_ir::internal::Value as Lane;

use super::call::{Call, PREFETCH_BYTES};
use super::vectors::{BLOCK, Vectors};
use crate::backend::mlir::text::{Builder, I8, I32, I64, Value};
use crate::schedule::{Panel, Spread};

pub(super) const KEYS: usize = 256;
/// A register of reductions may start before the panel does.
const ROOM_IN_FRONT: usize = 64;
const WORDS_PER_BLOCK: usize = BLOCK / 4;

pub(super) struct Tiles<'a> {
    call: &'a Call<'a>,
    tensor: &'a [(Lane, Value)],
    /// Arrays with an entry for each tile.
    pub arrays: BTreeMap<Lane, Value>,
    /// Arrays with a word for each tile.
    words: BTreeMap<Lane, Value>,
    /// The schedule's table. Each array has a block for each key, with the words of these values.
    table: Vec<(Vec<Lane>, Value)>,
}

impl<'a> Tiles<'a> {
    pub fn new(b: &mut Builder, call: &'a Call, tensor: &'a [(Lane, Value)]) -> Self {
        let (stage, panel) = (&call.schedule.tile, call.schedule.panel);
        // A vector may be read or written at any tile.
        let entries = panel.tiles + panel.step.max(call.cpu.register_bytes);
        let (by_lane, shared) =
            stage.handed_down.iter().partition::<Vec<Lane>, _>(|_| panel.spread == Spread::PerLane);
        let stored = stage.stores.iter().map(|store| &store.value);
        let mut arrays = BTreeMap::new();
        for &lane in stage.reductions.iter().chain(&stage.loads).chain(stored).chain(&by_lane) {
            arrays.entry(lane).or_insert_with(|| {
                let room = b.allocate(ROOM_IN_FRONT + call.lane_type(lane).by(entries).bytes());
                b.offset(room, ROOM_IN_FRONT)
            });
        }
        let words = shared.into_iter().map(|lane| (lane, b.allocate(4 * entries))).collect();
        let table = call.schedule.table.as_ref().map_or_else(Vec::new, |table| {
            // Flags are tested as scalars, so they need no place beside the values that are spread.
            let mut lanes = table.values.clone();
            lanes.sort_by_key(|lane| call.schedule.tiers[0].guard_masks.contains(lane));
            let groups = lanes.chunks(WORDS_PER_BLOCK).enumerate();
            let start = call.kept(b, KEYS * BLOCK * groups.len());
            groups.map(|(number, lanes)| (lanes.to_vec(), b.offset(start, KEYS * BLOCK * number))).collect()
        });
        Self { call, tensor, arrays, words, table }
    }

    pub fn fill_table(&self, b: &mut Builder) {
        let Some(table) = &self.call.schedule.table else { return };
        b.each((0, KEYS, Panel::MIN_STEP), |b, first| {
            let (mut lanes, key) =
                (self.call.lanes(&self.call.in_order, Panel::MIN_STEP, self.tensor), b.unsigned(first, I8));
            lanes.set(table.key, b.count_from(key, Panel::MIN_STEP));
            for (group, array) in &self.table {
                let words = |&lane: &Lane| {
                    let values = lanes.vector(b, lane);
                    self.call.in_order.words(b, values)
                };
                let columns: Vec<Value> = group.iter().cycle().take(WORDS_PER_BLOCK).map(words).collect();
                let (columns, to) = (b.concat(&columns), b.entry(*array, first, 8 * BLOCK));
                let source = |word: usize| word % WORDS_PER_BLOCK * Panel::MIN_STEP + word / WORDS_PER_BLOCK;
                let blocks = b.shuffle(columns, columns, (0..columns.ty.lanes).map(source));
                b.store(blocks, to, BLOCK);
            }
        });
    }

    /// Computes the values of `count` tiles. The first is at `place` in the grid of tiles.
    pub fn emit(&self, b: &mut Builder, place: (Value, Value), count: Value) {
        let (call, stage) = (self.call, &self.call.schedule.tile);
        for &load in &stage.loads {
            let from = call.entry(b, call.schedule.port_of(load), place.0, place.1);
            // A panel takes only a line or two of these, so they are fetched several panels ahead.
            let bytes = call.lane_type(load).by(call.schedule.panel.tiles).bytes();
            let ahead = b.offset(from, 4 * bytes);
            b.prefetch(ahead, bytes.min(PREFETCH_BYTES));
            self.copy(b, load, self.arrays[&load], from, count);
        }
        let (given, panel, cpu) =
            ([&stage.reductions[..], &stage.loads].concat(), call.schedule.panel, call.cpu);
        // A tile's work is one long chain, so more lanes cost little more time.
        let (step, vectors) = if panel.tiles.is_multiple_of(cpu.register_bytes) {
            (cpu.register_bytes, Vectors::by_blocks(cpu.instructions, cpu.register_bytes, 4))
        } else {
            (panel.tile_lanes(), call.in_order)
        };
        b.each((0, count, step), |b, tile| {
            let mut lanes = call.lanes(&vectors, step, self.tensor);
            for &lane in &given {
                let values = b.load_entries(call.lane_type(lane).by(step), self.arrays[&lane], tile);
                lanes.set(lane, vectors.arrange(b, values));
            }
            for (&lane, &array) in self.arrays.iter().filter(|(lane, _)| !given.contains(lane)) {
                let values = lanes.vector(b, lane);
                let values = vectors.to_memory_order(b, values);
                b.store_entries(values, array, tile);
            }
            for (&lane, &array) in &self.words {
                let values = lanes.vector(b, lane);
                let words = vectors.words(b, values);
                b.store_entries(words, array, tile);
            }
        });
        for store in &stage.stores {
            let to = call.entry(b, store.port, place.0, place.1);
            self.copy(b, store.value, to, self.arrays[&store.value], count);
        }
    }

    /// A full panel's size is a constant, which saves it a call.
    fn copy(&self, b: &mut Builder, lane: Lane, to: Value, from: Value, count: Value) {
        let (size, full) = (self.call.lane_type(lane).bytes(), self.call.schedule.panel.tiles);
        let (is_full, bytes) = (b.compare("eq", count, full), b.mul(count, size));
        b.when(is_full, |b| b.copy(to, from, full * size));
        let is_ragged = b.compare("ne", count, full);
        b.when(is_ragged, |b| b.copy(to, from, bytes));
    }

    /// The word of each value that a tile hands to its elements.
    pub fn words(&self, b: &mut Builder, tile: Value) -> Vec<(Lane, Value)> {
        let mut words: Vec<_> =
            self.words.iter().map(|(&lane, &array)| (lane, b.load_entries(I32, array, tile))).collect();
        for (group, array) in &self.table {
            let block = self.block(b, *array, tile);
            for (column, &lane) in group.iter().enumerate() {
                let from = b.offset(block, 4 * column);
                words.push((lane, b.load(I32, from, 4)));
            }
        }
        words
    }

    /// The table's values for tiles that have one block of bytes each. One shuffle within blocks spreads a value.
    pub fn spread_table(&self, b: &mut Builder, vectors: Vectors, tiles: &[Value]) -> Vec<(Lane, Value)> {
        let mut spread = Vec::new();
        for (group, array) in &self.table {
            let load = |&tile: &Value| {
                let from = self.block(b, *array, tile);
                b.load(I32.by(WORDS_PER_BLOCK), from, BLOCK)
            };
            let blocks: Vec<Value> = tiles.iter().map(load).collect();
            let blocks = b.concat(&blocks);
            for (column, &lane) in group.iter().enumerate() {
                let ty = self.call.lane_type(lane);
                let tile_of = |word: usize| vectors.element(4 * word / ty.bytes(), ty.bytes()) / BLOCK;
                let words =
                    (0..blocks.ty.lanes * ty.bytes()).map(|word| tile_of(word) * WORDS_PER_BLOCK + column);
                let words = b.shuffle(blocks, blocks, words);
                spread.push((lane, b.cast(words, ty)));
            }
        }
        spread
    }

    /// The address of a tile's block in one of the table's arrays.
    fn block(&self, b: &mut Builder, array: Value, tile: Value) -> Value {
        let table = self.call.schedule.table.as_ref().expect("only a table has arrays");
        let at = b.entry(self.words[&table.key], tile, 32);
        let key = b.load(I8, at, 1);
        let key = b.unsigned(key, I64);
        b.entry(array, key, 8 * BLOCK)
    }
}
