//! The passes that reduce into the workspace: for the tensor, and for tiles that no block can hold.

use super::keys::TeamReducer;
use super::thread::{ChunkPlace, FirstChunk, Thread, argument};
use super::unit::Unit;
use crate::loops::{Op, Value};
use crate::schedule::gpu::arrangement::Team;
use crate::schedule::gpu::plan::Pass;
use crate::schedule::gpu::tiled::Tiled;
use crate::schedule::lanes::Lanes;

pub(super) fn pass(thread: &Thread) {
    let [rows, columns] = thread.shape();
    let has_unit = thread.corner[0].is_less(rows) & thread.corner[1].is_less(columns);
    let at_unit = thread.at(reversed(thread, thread.corner));
    if thread.pass == Pass::Gather && thread.kernel.has_squares {
        return thread.b.when(has_unit, || gather_square(&at_unit));
    }
    let outputs: Vec<Thread> = thread
        .kernel
        .outputs
        .iter()
        .map(|tiled| thread.on(tiled))
        .collect();
    let mut partials = accumulate(thread, &outputs).into_iter();
    let start = at_unit.start();
    let is_leader = is_leader(thread) & has_unit;
    for output in &outputs {
        record(output, (start, is_leader), &mut partials);
    }
}

/// Folds one square into the slots of each output's tiles.
fn gather_square(thread: &Thread) {
    let read = Unit::read(thread, thread.start());
    for tiled in &thread.kernel.outputs {
        let unit = read.for_output(tiled);
        let mut partials = neutral(&unit.thread);
        take_in(&unit.thread, unit.chunks(), &mut partials);
        let leader = (unit.start, is_leader(&unit.thread));
        record(&unit.thread, leader, &mut partials.into_iter());
    }
}

/// Combines the next of the partial results across each team, whose leader writes them.
fn record<'a>(
    output: &Thread<'a>,
    (start, is_leader): (FirstChunk<'a>, Value<'a>),
    partials: &mut impl Iterator<Item = Value<'a>>,
) {
    let b = output.b;
    for (number, reducer) in reducers(output).iter().enumerate() {
        for (chunk, partial) in partials.take(tiles_each(output)).enumerate() {
            let partial = reducer.across_team(partial);
            if output.pass == Pass::Reduce && output.kernel.plan.has_partials {
                super::partials::write(output, number, reducer.to_unsigned(partial));
                continue;
            }
            let place = output.place(start, chunk);
            let slots = reducer.to_slot(partial);
            for lane in 0..slots.ty.lanes {
                let tile = output.tile_at(place, lane);
                let index = (output.pass == Pass::Gather).then_some(tile.index);
                b.when(is_leader & tile.exists, || {
                    b.effect(
                        Op::AtomicMax,
                        &[output.slot_address(number, index), slots.lane(lane)],
                    );
                });
            }
        }
    }
}

/// A thread's share of the reductions that the operation's own pass makes of the tensor.
pub(super) struct Observation<'a> {
    thread: Thread<'a>,
    partials: Vec<Value<'a>>,
}

impl<'a> Observation<'a> {
    pub fn new(unit: &Unit<'a>, observed: &'a Tiled) -> Self {
        let thread = Thread {
            tiled: observed,
            team: Team::Block,
            ..unit.thread
        };
        let mut partials = neutral(&thread);
        take_in(
            &thread,
            Unit {
                thread,
                ..unit.clone()
            }
            .chunks(),
            &mut partials,
        );
        Self { thread, partials }
    }

    pub fn record(self) {
        let thread = &self.thread;
        for (number, (reducer, &partial)) in reducers(thread).iter().zip(&self.partials).enumerate()
        {
            let partial = reducer.across_team(partial);
            thread.b.when(is_leader(thread), || {
                thread.b.effect(
                    Op::AtomicMax,
                    &[thread.slot_address(number, None), reducer.to_slot(partial)],
                );
            });
        }
    }
}

fn reducers<'t, 'a>(thread: &'t Thread<'a>) -> Vec<TeamReducer<'t, 'a>> {
    let stage = if thread.pass == Pass::Gather {
        &thread.tiled.tile
    } else {
        &thread.tiled.tensor
    };
    stage
        .reductions
        .iter()
        .map(|&reduction| TeamReducer::new(thread, reduction))
        .collect()
}

/// How many partial results a thread has for each reduction.
fn tiles_each(thread: &Thread) -> usize {
    if matches!(thread.team, Team::Apart { .. }) {
        thread.footprint.chunks as usize
    } else {
        1
    }
}

fn neutral<'a>(thread: &Thread<'a>) -> Vec<Value<'a>> {
    reducers(thread)
        .iter()
        .flat_map(|reducer| vec![reducer.neutral(); tiles_each(thread)])
        .collect()
}

/// Folds chunks into the first of the partial results, and returns the others.
fn take_in<'p, 'a>(
    thread: &Thread<'a>,
    chunks: Vec<(Lanes<'a>, ChunkPlace<'a>)>,
    partials: &'p mut [Value<'a>],
) -> &'p mut [Value<'a>] {
    let reducers = reducers(thread);
    let tiles = tiles_each(thread);
    for (chunk, (mut lanes, place)) in chunks.into_iter().enumerate() {
        for (reducer, partials) in reducers.iter().zip(partials.chunks_mut(tiles)) {
            partials[chunk % tiles] =
                reducer.combine(partials[chunk % tiles], reducer.of_chunk(&mut lanes, place));
        }
    }
    &mut partials[reducers.len() * tiles..]
}

/// The thread's partial results over all of its block's units, output by output. A block has
/// several units only along an axis on which it stays in the same tiles.
fn accumulate<'a>(thread: &Thread<'a>, outputs: &[Thread<'a>]) -> Vec<Value<'a>> {
    let b = thread.b;
    let leaps = [
        argument!(thread.words, grid.row_leap),
        argument!(thread.words, grid.column_leap),
    ];
    let [rows, columns] =
        [0, 1].map(|axis| b.range(thread.corner[axis], thread.shape()[axis], leaps[axis]));
    let rotates = outputs.iter().any(|output| output.tiled.rotation.is_some());
    rows.fold(
        &Vec::from_iter(outputs.iter().flat_map(neutral)),
        |top, partials| {
            let in_row = thread
                .at(reversed(thread, [top, thread.corner[1]]))
                .with_sums();
            columns.fold(partials, |left, partials| {
                let thread = in_row.at(reversed(thread, [top, left]));
                let start = thread.start();
                let take_in_all = |start: FirstChunk<'a>| {
                    let read = Unit::read(&thread, start);
                    let mut partials = partials.to_vec();
                    outputs.iter().fold(&mut partials[..], |rest, output| {
                        take_in(output, read.for_reductions(output.tiled).chunks(), rest)
                    });
                    partials
                };
                if rotates {
                    // Every thread must take part.
                    let partials = take_in_all(start);
                    thread.shared.release();
                    return partials;
                }
                // Loads that need no test are issued together, and a key may be taken in twice.
                let filled = start.filling_in(tiles_each(&thread) == 1);
                b.branch(
                    thread.place(start, 0).exists,
                    || take_in_all(filled),
                    || partials.to_vec(),
                )
            })
        },
    )
}

/// Units are taken from last to first, so that the next pass starts with what is still in the
/// cache.
fn reversed<'a>(thread: &Thread<'a>, [row, column]: [Value<'a>; 2]) -> [Value<'a>; 2] {
    [
        argument!(thread.words, grid.last_row) - row,
        argument!(thread.words, grid.last_column) - column,
    ]
}

/// Whether the thread is its team's first.
fn is_leader<'a>(thread: &Thread<'a>) -> Value<'a> {
    let rank = match thread.team {
        Team::Block => thread.number,
        Team::Apart { across } => thread.x % across,
        Team::Together { across, down } => {
            across.map_or(thread.x, |across| thread.x % across) | (thread.y % down)
        }
    };
    rank.is(0)
}
