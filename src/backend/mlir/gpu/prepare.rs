//! The work before the cast: from the input and the recipe's other arrays to `x`, or to the terms of a row's sum.

use narrowcast_ir::Per;
use narrowcast_ir::internal::{Level, Port};

use super::thread::{Start, Thread, argument};
use super::vendor::GLOBAL;
use super::work::evaluate;
use crate::backend::mlir::lanes::{Lanes, scalar_type};
use crate::backend::mlir::text::{Builder, I32, Value};
use crate::schedule::gpu::{Access, Pass, Walk, Work, loads};

/// A thread has no more bytes in flight. It loads any further arrays chunk by chunk.
const MOST_PRELOADED_BYTES: usize = 256;

impl Thread<'_> {
    /// The work's result for each chunk. The operation's own pass also stores its other results.
    pub fn prepare(&self, b: &mut Builder, work: &Work, start: Start) -> Vec<Value> {
        let (Work { program, tiers }, places) = (work, self.places(b, start));
        let is_down = self.footprint.walk == Walk::Down;
        let mut shared = self.tensor_inputs(b, work);
        if !is_down {
            self.supply_sums(b, work, &mut shared, start.row);
        }
        let (mut preloaded, mut lists, mut late, mut bytes) = (Vec::new(), Vec::new(), Vec::new(), 0);
        // Accesses in pieces take so many registers that they go in a loop, one chunk at a time.
        let (most_bytes, operations) = match self.access {
            Access::Aligned => (MOST_PRELOADED_BYTES, tiers.operations),
            Access::Any => (0, usize::MAX),
        };
        for (port, load) in loads(program, Level::Element) {
            let is_per_column = self.schedule.placement(port).per == Per::Column;
            let own_bytes = places.len() * self.chunk * self.bits(port) / 8;
            if is_per_column && is_down {
                shared.set(load, self.load_chunk(b, port, places[0]));
            } else if !is_per_column && bytes + own_bytes <= most_bytes {
                bytes += own_bytes;
                preloaded.push(load);
                lists.push(places.iter().map(|&place| self.load_chunk(b, port, place)).collect());
            } else {
                late.push((port, load));
            }
        }

        let ty = scalar_type(program[tiers.hot.stores[0].value].ty).by(self.chunk);
        self.map_chunks(b, (operations, ty), &lists, |b, number, values| {
            let (mut lanes, place) = (shared.clone(), self.place(b, start, number));
            preloaded.iter().zip(values).for_each(|(&load, value)| lanes.set(load, value));
            late.iter().for_each(|&(port, load)| lanes.set(load, self.load_chunk(b, port, place)));
            if is_down {
                self.supply_sums(b, work, &mut lanes, place.row);
            }
            let results = evaluate(b, tiers, lanes, place.exists);
            if matches!(self.pass, Pass::Held | Pass::Streamed) {
                for (store, &codes) in tiers.hot.stores.iter().zip(&results).skip(1) {
                    let address = self.chunk_address(b, store.port, place);
                    b.when(place.exists, |b| self.store_chunk(b, store.port, (place, address), codes));
                }
            }
            results[0]
        })
    }

    /// Where the workspace has a row's sum with this number.
    pub fn sum_address(&self, b: &mut Builder, row: Value, number: usize) -> Value {
        let sums = b.convert("llvm.inttoptr", argument!(self.words, regions.row_sums), GLOBAL);
        let above = b.mul(row, 4 * self.schedule.terms.len());
        let own = b.offset(sums, above);
        b.offset(own, 4 * number)
    }

    fn tensor_inputs<'w>(&'w self, b: &mut Builder, work: &'w Work) -> Lanes<'w> {
        let mut lanes = Lanes::new(&work.program, self.chip, self.chunk);
        for (port, load) in loads(&work.program, Level::Tensor) {
            let value = if port == Port::RowLength {
                let length = b.umin(self.shape()[1], i32::MAX);
                b.unsigned(length, I32)
            } else {
                let (from, _) = self.array(b, port);
                b.load(scalar_type(work.program[load].ty), from, self.entry_alignment(port))
            };
            lanes.set(load, value);
        }
        lanes
    }

    /// A row past the end takes the last one's sums.
    fn supply_sums(&self, b: &mut Builder, work: &Work, lanes: &mut Lanes, row: Value) {
        for (port, load) in loads(&work.program, Level::Tile) {
            let Port::Sum(number) = port else { unreachable!("only sums change with the row") };
            let sum = self.sums[number].unwrap_or_else(|| {
                let last = b.sub(self.shape()[0], 1);
                let row = b.umin(row, last);
                let from = self.sum_address(b, row, number);
                b.load(I32, from, 4)
            });
            lanes.set(load, sum);
        }
    }
}
