//! One step of the element loop. If its guards fail, it gets its results from a slower tier, in code that is marked
//! as cold.

use narrowcast_ir::internal::lane::{Coordinate, Op, Tier};
use narrowcast_ir::internal::{Port, Value as Lane};

use super::elements::Elements;
use super::packing;
use super::stream::{Stream, store_past_caches};
use super::vectors::{BLOCK, Vectors};
use crate::backend::mlir::lanes::Lanes;
use crate::backend::mlir::text::{Builder, I8, I32, I64, Value, list, types};
use crate::schedule::{Panel, Spread};

/// What the steps along a row share.
pub(super) struct Row {
    /// The address of each stream's entry 0.
    pub starts: Vec<Value>,
    /// The row's number and that of entry 0's column, origins included.
    pub number: Value,
    pub first_column: Value,
    /// Whether to store past the caches, and whether that can be done in whole registers.
    pub streams: Value,
    pub streams_whole: Value,
}

impl Elements<'_> {
    pub fn step(&self, b: &mut Builder, row: &Row, index: Value) {
        let (call, step) = (self.call, self.call.schedule.panel.step);
        // A palette needs each block of codes to lie in one tile. So does a table, to serve all registers at once.
        let sorts_bytes = self.palette.is_some() || self.has_block_tiles();
        let is_wide = |stream: &&Stream| matches!(stream.port, Port::Input | Port::Output) && !sorts_bytes;
        let natural_bytes = self.streams.iter().find(is_wide).map_or(1, |stream| stream.bits / 8);
        let vectors =
            Vectors::by_blocks(call.cpu.instructions, call.cpu.register_bytes.min(step), natural_bytes);
        let results = match self.palette {
            Some(rows) => {
                let (mut lanes, keys) =
                    (call.lanes(&vectors, step, self.tensor), self.tiles.arrays[&rows.palette.key]);
                self.supply_elements(b, &mut lanes, vectors, row, index);
                let (codes, tiles) = (lanes.vector(b, rows.palette.code), self.tiles_of(b, index, step));
                let keys: Vec<Value> = tiles.into_iter().map(|tile| b.load_entries(I8, keys, tile)).collect();
                vec![rows.look_up(b, vectors, codes, &keys)]
            }
            None => self.tier(b, &call.schedule.tiers, (vectors, step), row, index),
        };
        let written = self.streams.iter().zip(&row.starts).filter(|(stream, _)| stream.load.is_none());
        for ((stream, &start), codes) in written.zip(results) {
            let (bytes, to) =
                (packing::pack(b, vectors, codes, stream.bits), b.entry(start, index, stream.bits));
            let in_blocks = |b: &mut Builder| {
                b.region(format_args!("scf.if {}", row.streams), |b| store_past_caches(b, bytes, to, BLOCK));
                b.region("else", |b| b.store(bytes, to, 1));
            };
            if !stream.can_stream {
                b.store(bytes, to, 1);
            } else if stream.widest_store == BLOCK {
                in_blocks(b);
            } else {
                let whole = |b: &mut Builder| store_past_caches(b, bytes, to, stream.widest_store);
                b.region(format_args!("scf.if {}", row.streams_whole), whole);
                b.region("else", in_blocks);
            }
        }
    }

    fn has_block_tiles(&self) -> bool {
        self.call.schedule.table.is_some() && self.call.schedule.panel.spread == Spread::PerStep(BLOCK)
    }

    /// The codes of `count` elements, from the first of the tiers whose guards hold for all of them.
    fn tier(
        &self,
        b: &mut Builder,
        tiers: &[Tier],
        (vectors, count): (Vectors, usize),
        row: &Row,
        index: Value,
    ) -> Vec<Value> {
        let tier = &tiers[0];
        let mut lanes = self.call.lanes(&vectors, count, self.tensor);
        self.supply_elements(b, &mut lanes, vectors, row, index);
        let words = self.supply_tiles(b, &mut lanes, vectors, index);

        let codes: Vec<Value> = tier.stores.iter().map(|store| lanes.vector(b, store.value)).collect();
        let mut troubles = Vec::new();
        for &trouble in &tier.guard_masks {
            let flags: Vec<Value> =
                words.iter().filter(|(lane, _)| *lane == trouble).map(|&(_, word)| word).collect();
            troubles.extend(if flags.is_empty() { vec![lanes.get(b, trouble)] } else { flags });
        }
        if troubles.is_empty() {
            return codes;
        }
        let tests = tests_for_bits(b, vectors, &troubles);
        unless_rarely(b, &tests, &codes, |b| {
            if count == Panel::MIN_STEP {
                return self.tier(b, &tiers[1..], (vectors, count), row, index);
            }
            // Short steps keep the cold code small, and so quick to compile.
            b.each((0, count, Panel::MIN_STEP), |b, lane| {
                let index = b.add(index, lane);
                let codes = self.tier(b, &tiers[1..], (self.call.in_order, Panel::MIN_STEP), row, index);
                codes.into_iter().zip(&self.redone).for_each(|(codes, &to)| b.store_entries(codes, to, lane));
            });
            let reload = |(codes, &from): (&Value, &Value)| {
                let codes = b.load(codes.ty, from, 1);
                vectors.arrange(b, codes)
            };
            codes.iter().zip(&self.redone).map(reload).collect()
        })
    }

    fn supply_elements(&self, b: &mut Builder, lanes: &mut Lanes, vectors: Vectors, row: &Row, index: Value) {
        for (stream, &start) in self.streams.iter().zip(&row.starts) {
            if let Some(load) = stream.load {
                let from = b.entry(start, index, stream.bits);
                let codes = stream.read(b, from, lanes.count);
                lanes.set(load, vectors.arrange(b, codes));
            }
        }
        let program = &self.call.schedule.program;
        for lane in program.values() {
            let number = match program[lane].op {
                Op::Coordinate(Coordinate::RowLow) => row.number,
                Op::Coordinate(Coordinate::RowHigh) => b.ushr(row.number, 32),
                Op::Coordinate(Coordinate::Column) => b.add(row.first_column, index),
                _ => continue,
            };
            let mut value = b.unsigned(number, I32);
            if program[lane].op == Op::Coordinate(Coordinate::Column) {
                let steps = b.numbers(I32.by(lanes.count), |position| vectors.element(position, 4) as i64);
                value = b.add(value, steps);
            }
            lanes.set(lane, value);
        }
    }

    /// The tiles that `count` elements lie in, unless their values are kept by the column.
    fn tiles_of(&self, b: &mut Builder, index: Value, count: usize) -> Vec<Value> {
        match self.call.schedule.panel.spread {
            Spread::Single => vec![b.number(I64, 0)],
            Spread::PerStep(width) => {
                let first = b.div(index, width);
                (0..count.div_ceil(width)).map(|tile| b.add(first, tile)).collect()
            }
            Spread::PerLane | Spread::Repeated(_) => Vec::new(),
        }
    }

    /// Returns the words of the tiles that the lanes lie in.
    fn supply_tiles(
        &self,
        b: &mut Builder,
        lanes: &mut Lanes,
        vectors: Vectors,
        index: Value,
    ) -> Vec<(Lane, Value)> {
        let count = lanes.count;
        for &(lane, array) in &self.by_column {
            let values = b.load_entries(self.call.lane_type(lane).by(count), array, index);
            lanes.set(lane, vectors.arrange(b, values));
        }
        let tiles = self.tiles_of(b, index, count);
        let words: Vec<_> = tiles.iter().map(|&tile| self.tiles.words(b, tile)).collect();
        let from_table = if self.has_block_tiles() && tiles.len() > 1 {
            self.tiles.spread_table(b, vectors, &tiles)
        } else {
            Vec::new()
        };
        for (position, &(lane, _)) in words.first().into_iter().flatten().enumerate() {
            if let Some(&(_, values)) = from_table.iter().find(|(own, _)| *own == lane) {
                lanes.set(lane, values);
                continue;
            }
            let repeat = |words: &Vec<(Lane, Value)>| {
                self.repeat_word(b, lane, words[position].1, count / tiles.len())
            };
            let pieces: Vec<Value> = words.iter().map(repeat).collect();
            let values = b.concat(&pieces);
            lanes.set(lane, if pieces.len() == 1 { values } else { vectors.arrange(b, values) });
        }
        words.concat()
    }
}

/// Whether any bit is set in the scalars among the values, and whether in the vectors.
pub(super) fn tests_for_bits(b: &mut Builder, vectors: Vectors, values: &[Value]) -> Vec<Value> {
    let (mut scalars, mut pieces) = (Vec::new(), Vec::new());
    let least = values.iter().filter(|value| value.ty.lanes > 1).map(|value| value.ty.bytes()).min();
    for &value in values {
        match least.filter(|_| value.ty.lanes > 1) {
            Some(bytes) => {
                let words = b.cast(value, I64);
                pieces.extend(b.pieces(words, bytes / 8));
            }
            None => scalars.push(b.unsigned(value, I32)),
        }
    }
    let in_scalars = scalars.into_iter().reduce(|x, y| b.or(x, y)).map(|bits| b.compare("ne", bits, 0));
    let in_vectors = pieces.into_iter().reduce(|x, y| b.or(x, y)).map(|bits| vectors.any(b, bits));
    in_scalars.into_iter().chain(in_vectors).collect()
}

/// `usual`, or what `rare` gives if any condition holds. `scf.if` has no way to say which side is cold.
fn unless_rarely(
    b: &mut Builder,
    conditions: &[Value],
    usual: &[Value],
    rare: impl FnOnce(&mut Builder) -> Vec<Value>,
) -> Vec<Value> {
    let results: Vec<Value> = usual.iter().map(|value| b.fresh(value.ty)).collect();
    b.region(format_args!("{} = scf.execute_region -> ({})", list(&results), types(usual)), |b| {
        for (position, condition) in conditions.iter().enumerate() {
            b.line(format_args!("cf.cond_br {condition} weights([1, 10000]), ^rare, ^passed{position}"));
            b.line(format_args!("^passed{position}:"));
        }
        b.line(format_args!("scf.yield {} : {}", list(usual), types(usual)));
        b.line("^rare:");
        let values = rare(b);
        b.line(format_args!("scf.yield {} : {}", list(&values), types(&values)));
    });
    results
}
