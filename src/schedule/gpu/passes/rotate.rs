//! Rotates runs along a row, whose chunks neighbouring threads of a warp hold.

use narrowcast_ir::internal::Level;

use super::chunks::{evaluate, select_words};
use super::thread::{ChunkPlace, FirstChunk, Thread};
use crate::loops::Value;
use crate::schedule::gpu::work::ElementWork;
use crate::schedule::stage::loads;

impl<'a> Thread<'a> {
    /// Rotates the chunks, except a ragged last run. The whole warp must take part.
    pub fn rotate(
        &self,
        work: &'a ElementWork,
        start: FirstChunk<'a>,
        x: Vec<Value<'a>>,
    ) -> Vec<Value<'a>> {
        self.map_chunks((work.tiers.operations, x[0].ty), &[x], |number, x| {
            let place = self.place(start, number);
            let rotated = self.apply(work, x[0], place);
            let is_whole = (place.column | (work.program.run() - 1)).is_below(self.shape()[1]);
            select_words(is_whole, rotated, x[0])
        })
    }

    /// What work with one input and one result makes of a chunk.
    pub fn apply(&self, work: &'a ElementWork, x: Value<'a>, place: ChunkPlace<'a>) -> Value<'a> {
        let mut lanes = self.lanes(&work.program);
        loads(&work.program, Level::Element).for_each(|(_, load)| lanes.set(load, x));
        evaluate(&work.tiers, lanes, place.exists)[0]
    }
}
