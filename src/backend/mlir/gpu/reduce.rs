//! The passes that reduce into the workspace: for the tensor, and for tiles that no block can hold.

use super::keys::Reducer;
use super::thread::{Place, Start, Thread, argument};
use super::unit::Unit;
use super::vendor;
use crate::backend::mlir::lanes::Lanes;
use crate::backend::mlir::text::{Builder, Value};
use crate::schedule::gpu::{Pass, Team, Tiled};

pub(super) fn pass(b: &mut Builder, thread: &Thread) {
    let outputs: Vec<Thread> = thread.schedule.outputs.iter().map(|tiled| thread.on(tiled)).collect();
    let mut partials = accumulate(b, thread, &outputs).into_iter();

    let corner = reversed(b, thread, thread.corner);
    let start = thread.start(b, corner, thread.x);
    let is_leader = (0..2).fold(is_leader(b, thread), |is_leader, axis| {
        let has_unit = b.compare("slt", thread.corner[axis], thread.shape()[axis]);
        b.and(is_leader, has_unit)
    });
    for output in &outputs {
        for (number, reducer) in reducers(output).iter().enumerate() {
            for (chunk, partial) in partials.by_ref().take(tiles_each(thread)).enumerate() {
                let (partial, place) = (reducer.across_team(b, partial), thread.place(b, start, chunk));
                let slots = reducer.to_slot(b, partial);
                for lane in 0..slots.ty.lanes {
                    let tile = output.tile_at(b, place, lane);
                    let index = (thread.pass == Pass::Gather).then_some(tile.index);
                    let updates = b.and(is_leader, tile.exists);
                    b.when(updates, |b| {
                        let (slot, to) = (b.lane(slots, lane), output.slot_address(b, number, index));
                        vendor::raise_atomically(b, *thread.chip, to, slot);
                    });
                }
            }
        }
    }
}

/// A thread's share of the reductions that the operation's own pass makes of the tensor.
pub(super) struct Observation<'a> {
    thread: Thread<'a>,
    partials: Vec<Value>,
}

impl<'a> Observation<'a> {
    pub fn new(b: &mut Builder, unit: &Unit<'a>, observed: &'a Tiled) -> Self {
        let thread = Thread { tiled: observed, team: Team::Block, ..unit.thread };
        let (mut partials, chunks) = (neutral(b, &thread), Unit { thread, ..unit.clone() }.chunks(b));
        take_in(b, &thread, chunks, &mut partials);
        Self { thread, partials }
    }

    pub fn record(self, b: &mut Builder) {
        let thread = &self.thread;
        for (number, (reducer, partial)) in reducers(thread).iter().zip(self.partials).enumerate() {
            let (partial, is_leader) = (reducer.across_team(b, partial), is_leader(b, thread));
            b.when(is_leader, |b| {
                let (slot, to) = (reducer.to_slot(b, partial), thread.slot_address(b, number, None));
                vendor::raise_atomically(b, *thread.chip, to, slot);
            });
        }
    }
}

fn reducers<'a>(thread: &'a Thread) -> Vec<Reducer<'a>> {
    let stage = if thread.pass == Pass::Gather { &thread.tiled.tile } else { &thread.tiled.tensor };
    stage.reductions.iter().map(|&reduction| Reducer::new(thread, reduction)).collect()
}

/// How many partial results a thread has for each reduction.
fn tiles_each(thread: &Thread) -> usize {
    if matches!(thread.team, Team::Apart { .. }) { thread.footprint.chunks as usize } else { 1 }
}

fn neutral(b: &mut Builder, thread: &Thread) -> Vec<Value> {
    reducers(thread).iter().flat_map(|reducer| vec![reducer.neutral(b); tiles_each(thread)]).collect()
}

/// Folds chunks into the first of the partial results, and returns the others.
fn take_in<'p>(
    b: &mut Builder,
    thread: &Thread,
    chunks: Vec<(Lanes, Place)>,
    partials: &'p mut [Value],
) -> &'p mut [Value] {
    let (reducers, tiles) = (reducers(thread), tiles_each(thread));
    for (chunk, (mut lanes, place)) in chunks.into_iter().enumerate() {
        for (reducer, partials) in reducers.iter().zip(partials.chunks_mut(tiles)) {
            let partial = reducer.of_chunk(b, &mut lanes, place);
            partials[chunk % tiles] = reducer.combine(b, partials[chunk % tiles], partial);
        }
    }
    &mut partials[reducers.len() * tiles..]
}

/// The thread's partial results over all of its block's units, output by output. A block has several units only along
/// an axis on which it stays in the same tiles.
fn accumulate(b: &mut Builder, thread: &Thread, outputs: &[Thread]) -> Vec<Value> {
    let neutral: Vec<Value> = outputs.iter().flat_map(|output| neutral(b, output)).collect();
    let leaps = [argument!(thread.words, grid.row_leap), argument!(thread.words, grid.column_leap)];
    let [rows, columns] = [0, 1].map(|axis| (thread.corner[axis], thread.shape()[axis], leaps[axis]));
    let rotates = outputs.iter().any(|output| output.tiled.rotation.is_some());
    b.fold(rows, &neutral, |b, top, partials| {
        let in_row = thread.at(reversed(b, thread, [top, thread.corner[1]])).with_sums(b);
        b.fold(columns, partials, |b, left, partials| {
            let thread = in_row.at(reversed(b, thread, [top, left]));
            let start = thread.start(b, thread.corner, thread.x);
            let take_in_all = |b: &mut Builder, start: Start| {
                let (read, mut partials) = (Unit::read(b, &thread, start), partials.to_vec());
                outputs.iter().fold(&mut partials[..], |partials, output| {
                    let chunks = read.for_reductions(b, output.tiled).chunks(b);
                    take_in(b, output, chunks, partials)
                });
                partials
            };
            if rotates {
                // Every thread must take part.
                let partials = take_in_all(b, start);
                thread.shared.release(b);
                return partials;
            }
            // Loads that need no test are issued together, and a key may be taken in twice.
            let (first, filled) = (thread.place(b, start, 0), start.filling_in(tiles_each(&thread) == 1));
            let types: Vec<_> = partials.iter().map(|partial| partial.ty).collect();
            b.branch(first.exists, &types, |b| take_in_all(b, filled), |_| partials.to_vec())
        })
    })
}

/// Units are taken from last to first, so that the next pass starts with what is still in the cache.
fn reversed(b: &mut Builder, thread: &Thread, corner: [Value; 2]) -> [Value; 2] {
    let last = [argument!(thread.words, grid.last_row), argument!(thread.words, grid.last_column)];
    [0, 1].map(|axis| b.sub(last[axis], corner[axis]))
}

/// Whether the thread is its team's first.
fn is_leader(b: &mut Builder, thread: &Thread) -> Value {
    let rank = match thread.team {
        Team::Block => thread.number,
        Team::Apart { across } => b.rem(thread.x, across),
        Team::Together { across, down } => {
            let (x, y) = (across.map_or(thread.x, |across| b.rem(thread.x, across)), b.rem(thread.y, down));
            b.or(x, y)
        }
    };
    b.compare("eq", rank, 0)
}
