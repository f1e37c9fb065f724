//! The pass that sums each row, in the order of [`RUNNING_SUMS`].
//!
//! A row's threads take neighbouring chunks, so each keeps the running sums of the same lanes throughout.

use narrowcast_ir::internal::RUNNING_SUMS;

use super::thread::{Place, Thread, argument};
use super::vendor;
use crate::backend::mlir::text::{Builder, F32, I32, I64, Value};
use crate::schedule::gpu::Across;

pub(super) fn pass(b: &mut Builder, thread: &Thread) {
    let Across::Fixed(across) = thread.footprint.across else { unreachable!("a row has so many threads") };
    let running = RUNNING_SUMS / (across as usize * thread.chunk);
    let range = (b.number(I64, 0), thread.shape()[1], argument!(thread.words, grid.column_leap));
    let mut sums = Vec::new();
    for work in &thread.schedule.terms {
        let zeros = vec![b.number(I32.by(thread.chunk), 0); running];
        let partials = b.fold(range, &zeros, |b, left, partials| {
            let (start, mut partials) =
                (thread.start(b, [thread.corner[0], left], thread.x), partials.to_vec());
            for (chunk, terms) in thread.prepare(b, work, start, &sums).into_iter().enumerate() {
                let place = thread.place(b, start, chunk);
                let terms = existing(b, terms, place);
                partials[chunk % running] = add(b, partials[chunk % running], terms);
            }
            partials
        });
        b.keep_rolled();
        let own = b.concat(&partials);
        let own = b.halve(own, thread.chunk, add);
        let of_row =
            (0..across.ilog2()).rev().fold(own, |own, round| with_neighbour(b, thread, own, 1 << round));
        sums.push(b.halve(of_row, 1, add));
    }

    let start = thread.start(b, thread.corner, thread.x);
    let (first, is_leader) = (thread.place(b, start, 0), b.compare("eq", thread.x, 0));
    let stores = b.and(first.exists, is_leader);
    b.when(stores, |b| {
        for (number, &sum) in sums.iter().enumerate() {
            let to = thread.sum_address(b, first.row, number);
            b.store(sum, to, 4);
        }
    });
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
