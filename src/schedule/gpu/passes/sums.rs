//! Sums over rows, in the order of [`RUNNING_SUMS`].
//!
//! A row's first threads take neighbouring chunks, so each keeps the running sums of the same lanes
//! throughout.

use narrowcast_ir::internal::RUNNING_SUMS;

use super::thread::{ChunkPlace, Thread};
use crate::loops::{I32, Value};
use crate::schedule::gpu::arrangement::{SUMMING, SUMMING_THREADS};
use crate::schedule::gpu::plan::Pass;

/// Writes the `Sums` pass, which leaves each row's sums in the workspace.
pub(super) fn pass(thread: &Thread) {
    let sums = of_row(thread);
    let first = thread.place(thread.start(), 0);
    thread.b.when(first.exists & thread.x.is(0), || {
        for (number, &sum) in sums.iter().enumerate() {
            thread.sum_address(first.row, number).store_aligned(sum, 4);
        }
    });
}

impl Thread<'_> {
    /// The same thread with the sums of its row, unless the workspace has them. The whole block
    /// must take part.
    pub fn with_sums(mut self) -> Self {
        if self.kernel.terms.is_empty() || self.kernel.plan.row_sums > 0 {
            return self;
        }
        let sums = Value::concat(of_row(&self));
        let own = self.shared_array(sums.ty.bytes()) + self.y * sums.ty.bytes();
        self.b.when(self.x.is(0), || own.store_aligned(sums, 4));
        self.b.barrier();
        let sums = own.load_aligned(sums.ty, 4);
        self.shared.release();
        sums.lanes()
            .enumerate()
            .for_each(|(number, sum)| self.sums[number] = Some(sum));
        self
    }
}

/// The sums, as the row's first [`SUMMING_THREADS`] get them. A row with fewer threads has a chunk
/// at most for each.
fn of_row<'a>(own: &Thread<'a>) -> Vec<Value<'a>> {
    let b = own.b;
    let mut thread = Thread {
        footprint: SUMMING,
        across: own.int(SUMMING_THREADS),
        pass: Pass::Sums,
        ..*own
    };
    let pitch = SUMMING_THREADS as usize * thread.chunk;
    let running = RUNNING_SUMS / pitch;
    let columns = thread
        .x
        .is_below(SUMMING_THREADS)
        .select(thread.shape()[1], 0);
    let along = b
        .range(0, columns, pitch * SUMMING.chunks as usize)
        .rolled();
    for (number, work) in thread.kernel.terms.iter().enumerate() {
        let partials = along.fold(
            &vec![b.value(I32.by(thread.chunk), 0); running],
            |left, partials| {
                let start = thread.start_of([thread.corner[0], left], thread.x);
                let mut partials = partials.to_vec();
                for (chunk, terms) in thread.prepare(work, start).into_iter().enumerate() {
                    partials[chunk % running] = partials[chunk % running]
                        .add_floats(existing(terms, thread.place(start, chunk)));
                }
                partials
            },
        );
        let mut partials = Value::concat(partials).halve(thread.chunk, Value::add_floats);
        for distance in (0..SUMMING_THREADS.ilog2()).rev().map(|round| 1 << round) {
            let both = with_neighbour(partials, distance);
            partials = own
                .int(distance)
                .is_below(own.across)
                .select(both, partials);
        }
        thread.sums[number] = Some(partials.halve(1, Value::add_floats));
    }
    thread.sums.into_iter().flatten().collect()
}

/// Adds the value of the thread whose number differs by this bit. Both get the same sum.
pub(super) fn with_neighbour(own: Value, distance: u64) -> Value {
    own.add_floats(own.of_partner(distance))
}

/// A chunk's terms, with zeros for those that the tensor lacks. Adding +0 changes no sum that
/// started from it.
pub(super) fn existing<'a>(terms: Value<'a>, place: ChunkPlace<'a>) -> Value<'a> {
    place.exists.select(
        terms
            .b
            .iota(terms.ty)
            .is_less(place.length)
            .select(terms, 0),
        0,
    )
}
