//! The pass that does a kernel's operation.
//!
//! All of a thread's loads come before its first store, so they are in flight together. A chunk is stored once, by
//! whichever tier is right for it.

use narrowcast_ir::internal::Level;
use narrowcast_ir::internal::lane::{Coordinate, Op, Tier};

use super::reduce::Observation;
use super::thread::{Place, Thread, argument};
use super::tiles::Tiles;
use super::unit::Unit;
use super::unrotate;
use crate::backend::mlir::lanes::Lanes;
use crate::backend::mlir::text::{Builder, I32, Value};
use crate::schedule::gpu::Takes;

pub(super) fn pass(b: &mut Builder, thread: &Thread) {
    let thread = thread.with_sums(b);
    if thread.schedule.plan.sweep(thread.pass).is_some_and(|sweep| sweep.takes[1] == Takes::One) {
        return unit(b, &thread);
    }
    let columns = (thread.corner[1], thread.shape()[1], argument!(thread.words, grid.column_leap));
    b.repeat(columns, |b, left| {
        unit(b, &thread.at([thread.corner[0], left]));
        thread.shared.release(b);
    });
    b.keep_rolled();
}

fn unit(b: &mut Builder, thread: &Thread) {
    let start = thread.start(b, thread.corner, thread.x);
    let (read, mut observation) = (Unit::read(b, thread, start), None);
    for (number, tiled) in thread.schedule.outputs.iter().enumerate() {
        let unit = read.for_output(b, tiled);
        if let (0, Some(observed)) = (number, &thread.schedule.observed) {
            observation = Some(Observation::new(b, &unit, observed));
        }
        output(b, &unit);
    }
    observation.into_iter().for_each(|observation| observation.record(b));
}

fn output(b: &mut Builder, unit: &Unit) {
    let (thread, tiled) = (&unit.thread, unit.thread.tiled);
    let mut chunks = unit.chunks(b);
    let tensor = thread.tensor_values(b);
    let mut tiles = Tiles::new(b, thread, tensor, unit.start, &mut chunks);
    if let Some(work) = &tiled.unrotation {
        return unrotate::elements(b, unit, work, &mut tiles, &mut chunks);
    }

    // One bit for each chunk that is still to do.
    let everything = b.number(I32, -1);
    let left = tiled.hot.as_ref().map_or(everything, |tier| {
        let shared: Vec<_> = tier
            .guard_masks
            .iter()
            .copied()
            .filter(|&trouble| tiled.program[trouble].level < Level::Element)
            .collect();
        match tiles.any(b, &shared) {
            None => hot(b, thread, tier, &mut tiles, &mut chunks),
            Some(is_troubled) => {
                let otherwise = |b: &mut Builder| vec![hot(b, thread, tier, &mut tiles, &mut chunks)];
                b.branch(is_troubled, &[I32], |_| vec![everything], otherwise)[0]
            }
        }
    });
    if let Some(tier) = &tiled.cold {
        cold(b, unit, tier, &mut tiles, left);
    }
}

impl Thread<'_> {
    pub fn supply_coordinates(&self, b: &mut Builder, lanes: &mut Lanes, place: Place) {
        let program = &self.tiled.program;
        for lane in program.values().filter(|&lane| program[lane].level == Level::Element) {
            let Op::Coordinate(coordinate) = program[lane].op else { continue };
            let value = if coordinate == Coordinate::Column {
                let column = b.add(place.column, argument!(self.words, call.column_origin));
                let column = b.unsigned(column, I32);
                b.count_from(column, self.chunk)
            } else {
                let row = b.add(place.row, argument!(self.words, call.row_origin));
                let half = b.ushr(row, if coordinate == Coordinate::RowHigh { 32 } else { 0 });
                b.unsigned(half, I32)
            };
            lanes.set(lane, value);
        }
    }
}

/// Returns a bit for each chunk whose guards failed.
fn hot(
    b: &mut Builder,
    thread: &Thread,
    tier: &Tier,
    tiles: &mut Tiles,
    chunks: &mut [(Lanes, Place)],
) -> Value {
    let program = &thread.tiled.program;
    let mut left = b.number(I32, 0);
    for (number, (loads, place)) in chunks.iter_mut().enumerate() {
        let mut lanes = tiles.handed_down(b, number);
        thread.tiled.element_loads.iter().for_each(|&(_, load)| lanes.set(load, loads.get(b, load)));
        thread.supply_coordinates(b, &mut lanes, *place);
        let codes: Vec<Value> = tier.stores.iter().map(|store| lanes.vector(b, store.value)).collect();

        let mut is_stored = place.exists;
        for &trouble in tier.guard_masks.iter().filter(|&&trouble| program[trouble].level == Level::Element) {
            let trouble = lanes.get(b, trouble);
            let is_set = b.any(trouble);
            let is_troubled = b.select(place.exists, is_set, 0);
            let (is_right, marked) = (b.xor(is_troubled, 1), b.or(left, 1 << number));
            (is_stored, left) = (b.and(is_stored, is_right), b.select(is_troubled, marked, left));
        }
        // Outside the branch, the chunks share most of this.
        let addresses: Vec<Value> =
            tier.stores.iter().map(|store| thread.chunk_address(b, store.port, *place)).collect();
        b.when(is_stored, |b| {
            for ((store, address), codes) in tier.stores.iter().zip(addresses).zip(codes) {
                thread.store_chunk(b, store.port, (*place, address), codes);
            }
        });
    }
    left
}

fn cold(b: &mut Builder, unit: &Unit, tier: &Tier, tiles: &mut Tiles, left: Value) {
    let Unit { thread, start, .. } = unit;
    let has_work = b.compare("ne", left, 0);
    // Troubles that tiles share have been voted on.
    let is_own = |&trouble: &_| thread.tiled.program[trouble].level == Level::Element;
    let may_differ = thread.tiled.hot.iter().flat_map(|hot| &hot.guard_masks).any(is_own);
    let has_work = if may_differ { tiles.agree(b, has_work) } else { has_work };
    let range = (b.number(I32, 0), b.number(I32, thread.footprint.chunks), b.number(I32, 1));
    b.when(has_work, |b| {
        b.repeat(range, |b, number| {
            let (mut lanes, place) = (tiles.roots_of(b, number), thread.place(b, *start, number));
            let moved = b.ushr(left, number);
            let is_left = b.unsigned(moved, place.exists.ty);
            let is_wanted = b.and(is_left, place.exists);
            b.when(is_wanted, |b| {
                unit.supply_again(b, &mut lanes, number, place);
                thread.supply_coordinates(b, &mut lanes, place);
                for store in &tier.stores {
                    let (codes, address) =
                        (lanes.vector(b, store.value), thread.chunk_address(b, store.port, place));
                    thread.store_chunk(b, store.port, (place, address), codes);
                }
            });
        });
        b.keep_rolled();
    });
}
