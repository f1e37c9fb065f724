//! Sums over rows, in the order of [`RUNNING_SUMS`].
//!
//! A row's first threads take neighbouring chunks, so each keeps the running sums of the same lanes throughout.

use narrowcast_ir::internal::RUNNING_SUMS;

use super::thread::{Place, Thread};
use super::vendor;
use crate::backend::mlir::text::{Builder, F32, I32, I64, Value};
use crate::schedule::gpu::{Pass, SUMMING, SUMMING_THREADS};

/// Leaves the sums in the workspace.
pub(super) fn pass(b: &mut Builder, thread: &Thread) {
    let (sums, start) = (of_row(b, thread), thread.start(b, thread.corner, thread.x));
    let (first, is_leader) = (thread.place(b, start, 0), b.compare("eq", thread.x, 0));
    let stores = b.and(first.exists, is_leader);
    b.when(stores, |b| {
        for (number, &sum) in sums.iter().enumerate() {
            let to = thread.sum_address(b, first.row, number);
            b.store(sum, to, 4);
        }
    });
}

impl Thread<'_> {
    /// The same thread with the sums of its row, unless the workspace has them. The whole block must take part.
    pub fn with_sums(mut self, b: &mut Builder) -> Self {
        if self.schedule.terms.is_empty() || self.schedule.plan.row_sums > 0 {
            return self;
        }
        let sums = of_row(b, &self);
        let sums = b.concat(&sums);
        let (rows, bytes) = (self.shared_array(b, sums.ty.bytes()), b.mul(self.y, sums.ty.bytes()));
        let (own, is_leader) = (b.offset(rows, bytes), b.compare("eq", self.x, 0));
        b.when(is_leader, |b| b.store(sums, own, 4));
        b.line("gpu.barrier");
        let sums = b.load(sums.ty, own, 4);
        self.shared.release(b);
        (0..sums.ty.lanes).for_each(|number| self.sums[number] = Some(b.lane(sums, number)));
        self
    }
}

/// The sums, as the row's first [`SUMMING_THREADS`] get them. A row with fewer threads has a chunk at most for each.
fn of_row(b: &mut Builder, own: &Thread) -> Vec<Value> {
    let mut thread =
        Thread { footprint: SUMMING, across: b.number(I32, SUMMING_THREADS), pass: Pass::Sums, ..*own };
    let pitch = SUMMING_THREADS as usize * thread.chunk;
    let (running, takes_part) = (RUNNING_SUMS / pitch, b.compare("ult", thread.x, SUMMING_THREADS));
    let (columns, leap) = (b.select(takes_part, thread.shape()[1], 0), pitch * SUMMING.chunks as usize);
    let range = (b.number(I64, 0), columns, b.number(I64, leap));
    for (number, work) in thread.schedule.terms.iter().enumerate() {
        let zeros = vec![b.number(I32.by(thread.chunk), 0); running];
        let partials = b.fold(range, &zeros, |b, left, partials| {
            let (start, mut partials) =
                (thread.start(b, [thread.corner[0], left], thread.x), partials.to_vec());
            for (chunk, terms) in thread.prepare(b, work, start).into_iter().enumerate() {
                let place = thread.place(b, start, chunk);
                let terms = existing(b, terms, place);
                partials[chunk % running] = add(b, partials[chunk % running], terms);
            }
            partials
        });
        b.keep_rolled();
        let partials = b.concat(&partials);
        let mut partials = b.halve(partials, thread.chunk, add);
        for distance in (0..SUMMING_THREADS.ilog2()).rev().map(|round| 1 << round) {
            let (both, is_in_row) =
                (with_neighbour(b, &thread, partials, distance), b.compare("ugt", own.across, distance));
            partials = b.select(is_in_row, both, partials);
        }
        thread.sums[number] = Some(b.halve(partials, 1, add));
    }
    thread.sums.into_iter().flatten().collect()
}

/// The sum of f32s, as bits.
pub(super) fn add(b: &mut Builder, x: Value, y: Value) -> Value {
    let [x, y] = [x, y].map(|bits| b.cast(bits, F32));
    let sum = b.binary("arith.addf", x, y);
    b.cast(sum, I32)
}

/// Adds the value of the thread whose number differs by this bit. Both get the same sum.
pub(super) fn with_neighbour(b: &mut Builder, thread: &Thread, own: Value, distance: u64) -> Value {
    let distance = b.number(I32, distance);
    let theirs = vendor::shuffle(b, *thread.chip, own, "xor", distance);
    add(b, own, theirs)
}

/// A chunk's terms, with zeros for those that the tensor lacks. Adding +0 changes no sum that started from it.
pub(super) fn existing(b: &mut Builder, terms: Value, place: Place) -> Value {
    let lanes = b.numbers(terms.ty, |lane| lane as i64);
    let is_inside = b.compare("slt", lanes, place.length);
    let terms = b.select(is_inside, terms, 0);
    b.select(place.exists, terms, 0)
}
