//! The work before the cast: from the input and the recipe's other arrays to `x`, or to the terms
//! of a row's sum.

use narrowcast_ir::Per;
use narrowcast_ir::internal::{Level, Port};

use super::chunks::evaluate;
use super::thread::{FirstChunk, Thread, argument};
use crate::loops::{GLOBAL, I32, Type, Value};
use crate::schedule::gpu::footprint::Walk;
use crate::schedule::gpu::plan::{Access, Pass};
use crate::schedule::gpu::work::ElementWork;
use crate::schedule::lanes::Lanes;
use crate::schedule::stage::loads;

/// The most bytes that a thread has in flight. Further arrays are loaded chunk by chunk.
const MOST_PRELOADED_BYTES: usize = 256;

impl<'a> Thread<'a> {
    /// The work's result for each chunk. The operation's own pass also stores its other results.
    pub fn prepare(&self, work: &'a ElementWork, start: FirstChunk<'a>) -> Vec<Value<'a>> {
        let ElementWork { program, tiers } = work;
        let places = self.places(start);
        let is_down = self.footprint.walk == Walk::Down;
        let mut shared = self.tensor_inputs(work);
        if !is_down {
            self.supply_sums(work, &mut shared, start.row);
        }
        // Accesses in pieces take so many registers that they go in a loop, one chunk at a time.
        let (mut room, operations) = match self.access {
            Access::Aligned => (MOST_PRELOADED_BYTES, tiers.operations),
            Access::Any => (0, usize::MAX),
        };
        let mut preloaded = Vec::new();
        let mut lists = Vec::new();
        let mut late = Vec::new();
        for (port, load) in loads(program, Level::Element) {
            let is_per_column = self.kernel.placement(port).per == Per::Column;
            let bytes = places.len() * self.chunk * self.bits(port) / 8;
            if is_per_column && is_down {
                shared.set(load, self.load_chunk(port, places[0]));
            } else if !is_per_column && bytes <= room {
                room -= bytes;
                preloaded.push(load);
                lists.push(
                    places
                        .iter()
                        .map(|&place| self.load_chunk(port, place))
                        .collect(),
                );
            } else {
                late.push((port, load));
            }
        }

        let ty = Type::from(program[tiers.hot.stores[0].value].ty).by(self.chunk);
        self.map_chunks((operations, ty), &lists, |number, values| {
            let mut lanes = shared.clone();
            let place = self.place(start, number);
            preloaded
                .iter()
                .zip(values)
                .for_each(|(&load, value)| lanes.set(load, value));
            late.iter()
                .for_each(|&(port, load)| lanes.set(load, self.load_chunk(port, place)));
            if is_down {
                self.supply_sums(work, &mut lanes, place.row);
            }
            let results = evaluate(tiers, lanes, place.exists);
            if matches!(self.pass, Pass::Held | Pass::Streamed) {
                for (store, &codes) in tiers.hot.stores.iter().zip(&results).skip(1) {
                    let address = self.chunk_address(store.port, place);
                    self.b.when(place.exists, || {
                        self.store_chunk(store.port, (place, address), codes)
                    });
                }
            }
            results[0]
        })
    }

    /// Where the workspace has a row's sum with this number.
    pub fn sum_address(&self, row: Value<'a>, number: usize) -> Value<'a> {
        argument!(self.words, regions.row_sums).cast(GLOBAL)
            + row * (4 * self.kernel.terms.len())
            + 4 * number
    }

    fn tensor_inputs(&self, work: &'a ElementWork) -> Lanes<'a> {
        let mut lanes = self.lanes(&work.program);
        for (port, load) in loads(&work.program, Level::Tensor) {
            let value = match port {
                Port::RowLength => self.shape()[1].min(i32::MAX).unsigned(I32),
                _ => self
                    .array(port)
                    .0
                    .load_aligned(work.program[load].ty.into(), self.entry_alignment(port)),
            };
            lanes.set(load, value);
        }
        lanes
    }

    /// Gives `lanes` the sums of a row. A row past the end takes the last row's.
    fn supply_sums(&self, work: &ElementWork, lanes: &mut Lanes<'a>, row: Value<'a>) {
        for (port, load) in loads(&work.program, Level::Tile) {
            let Port::Handed(number) = port else {
                unreachable!("only sums change with the row")
            };
            let from_workspace = || {
                self.sum_address(row.min(self.shape()[0] - 1), number)
                    .load_aligned(I32, 4)
            };
            lanes.set(load, self.sums[number].unwrap_or_else(from_workspace));
        }
    }
}
