//! A candidate's error for each tile: pairwise along its rows, and then down from the top.

use super::sums::{add, existing, with_neighbour};
use super::thread::{Place, Start, Thread};
use super::work::evaluate;
use crate::backend::mlir::lanes::Lanes;
use crate::backend::mlir::text::{Builder, I32, Value};
use crate::schedule::gpu::{Team, Tiers};

/// For each chunk, the error of its row of its tile, or of each lane's. `roots_of` gives the values of a chunk's tile.
pub(super) fn row_errors<'a>(
    b: &mut Builder,
    thread: &Thread,
    trial: &Tiers,
    (start, chunks): (Start, &mut [(Lanes, Place)]),
    mut roots_of: impl FnMut(&mut Builder, Value) -> Lanes<'a>,
) -> Vec<Value> {
    let tiled = thread.tiled;
    let loads = || tiled.element_loads.iter().map(|&(_, load)| load);
    let lists: Vec<Vec<Value>> =
        loads().map(|load| chunks.iter_mut().map(|(lanes, _)| lanes.get(b, load)).collect()).collect();
    let width = tiled.size[1].expect("a searched tile is small") as usize;
    let operations = tiled.trials.iter().map(|(_, trial)| trial.operations).sum();
    thread.map_chunks(b, (operations, I32.by(thread.tile_lanes())), &lists, |b, number, x| {
        let (mut lanes, place) = (roots_of(b, number), thread.place(b, start, number));
        loads().zip(x).for_each(|(load, x)| lanes.set(load, x));
        thread.supply_coordinates(b, &mut lanes, place);
        let terms = evaluate(b, trial, lanes, place.exists)[0];
        let terms = existing(b, terms, place);
        let mut sums: Vec<Value> = (0..thread.chunk).map(|lane| b.lane(terms, lane)).collect();
        while sums.len() > (thread.chunk / width).max(1) {
            sums = sums.chunks(2).map(|pair| add(b, pair[0], pair[1])).collect();
        }
        let by_lane: Vec<Value> = (0..thread.tile_lanes()).map(|lane| sums[lane / width]).collect();
        let rounds = 0..width.div_ceil(thread.chunk).ilog2();
        rounds.fold(b.concat(&by_lane), |own, round| with_neighbour(b, thread, own, 1 << round))
    })
}

/// The sum of a tile's rows, of which the thread has these. It passes through its team's rows of threads in turn.
pub(super) fn from_the_top(b: &mut Builder, thread: &Thread, rows: &[Value]) -> Value {
    let with_own = |b: &mut Builder, above: Value| rows.iter().fold(above, |sum, &row| add(b, sum, row));
    let (ty, zero) = (rows[0].ty, b.number(rows[0].ty, 0));
    let Team::Together { down: down @ 2.., .. } = thread.team else { return with_own(b, zero) };

    let (array, y, alignment) =
        (thread.shared_array(b, ty.bytes()), b.rem(thread.y, down), ty.bytes().min(16));
    let above = b.mul(y, thread.across);
    let top = b.sub(thread.number, above);
    let offset = b.mul(top, ty.bytes());
    let sum = b.offset(array, offset);
    let range = (b.number(I32, 0), b.number(I32, down), b.number(I32, 1));
    b.repeat(range, |b, turn| {
        let (is_own, is_first) = (b.compare("eq", turn, y), b.compare("eq", turn, 0));
        b.when(is_own, |b| {
            let above = b.branch(is_first, &[ty], |_| vec![zero], |b| vec![b.load(ty, sum, alignment)])[0];
            let so_far = with_own(b, above);
            b.store(so_far, sum, alignment);
        });
        b.line("gpu.barrier");
    });
    b.keep_rolled();
    b.load(ty, sum, alignment)
}
