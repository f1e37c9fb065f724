//! A candidate's error for each tile: pairwise along its rows, and then down from the top.

use super::sums::{existing, with_neighbour};
use super::thread::{ChunkPlace, FirstChunk, Thread};
use crate::loops::{I32, Value};
use crate::schedule::gpu::arrangement::Team;
use crate::schedule::gpu::work::HotAndCold;
use crate::schedule::lanes::Lanes;

/// For each chunk, the error of its row of its tile, or of each lane's. `roots_of` gives the values
/// of a chunk's tile.
pub(super) fn row_errors<'a>(
    thread: &Thread<'a>,
    trial: &HotAndCold,
    chunks: (FirstChunk<'a>, &mut [(Lanes<'a>, ChunkPlace<'a>)]),
    roots_of: impl FnMut(Value<'a>) -> Lanes<'a>,
) -> Vec<Value<'a>> {
    let width = thread.tiled.size[1].expect("a searched tile is small") as usize;
    let operations = thread
        .tiled
        .trials
        .iter()
        .map(|(_, trial)| trial.operations)
        .sum();
    thread.map_tiers(
        (trial, operations, I32.by(thread.tile_lanes())),
        chunks,
        roots_of,
        |terms, place| {
            let mut sums: Vec<Value> = existing(terms, place).lanes().collect();
            while sums.len() > (thread.chunk / width).max(1) {
                sums = sums
                    .chunks(2)
                    .map(|pair| pair[0].add_floats(pair[1]))
                    .collect();
            }
            let by_lane = Value::concat((0..thread.tile_lanes()).map(|lane| sums[lane / width]));
            (0..width.div_ceil(thread.chunk).ilog2())
                .fold(by_lane, |own, round| with_neighbour(own, 1 << round))
        },
    )
}

/// Adds a tile's row errors from the top, passing the sum down the team's rows of threads.
pub(super) fn from_the_top<'a>(thread: &Thread<'a>, rows: &[Value<'a>]) -> Value<'a> {
    let b = thread.b;
    let with_own = |above: Value<'a>| rows.iter().fold(above, |sum, &row| sum.add_floats(row));
    let ty = rows[0].ty;
    let zero = b.value(ty, 0);
    let Team::Together {
        down: down @ 2.., ..
    } = thread.team
    else {
        return with_own(zero);
    };

    let alignment = ty.bytes().min(16);
    let y = thread.y % down;
    let sum = thread.shared_array(ty.bytes()) + (thread.number - y * thread.across) * ty.bytes();
    b.range(thread.int(0), down, 1).rolled().each(|turn| {
        b.when(turn.is(y), || {
            let above = b.branch(
                turn.is(0),
                || vec![zero],
                || vec![sum.load_aligned(ty, alignment)],
            )[0];
            sum.store_aligned(with_own(above), alignment);
        });
        b.barrier();
    });
    sum.load_aligned(ty, alignment)
}
