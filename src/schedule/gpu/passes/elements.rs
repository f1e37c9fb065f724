//! The pass that does a kernel's operation, and the one that stages `x` for its fits.
//!
//! All of a thread's loads come before its first store, so they are in flight together. A chunk is
//! stored once, by whichever tier is right for it.

use narrowcast_ir::internal::lane::Tier;
use narrowcast_ir::internal::{Level, Port, Value as Lane};

use super::chunks::any_bit;
use super::reduce::Observation;
use super::thread::{ChunkPlace, Thread, argument};
use super::tiles::ThreadTiles;
use super::unit::Unit;
use super::unrotate;
use crate::loops::{BOOL, Value};
use crate::schedule::gpu::footprint::Takes;
use crate::schedule::gpu::plan::Pass;
use crate::schedule::lanes::Lanes;

pub(super) fn pass(thread: &Thread) {
    let thread = thread.with_sums();
    if thread
        .kernel
        .plan
        .sweep(thread.pass)
        .is_some_and(|sweep| sweep.takes[1] == Takes::One)
    {
        return unit(&thread);
    }
    let columns = thread.b.range(
        thread.corner[1],
        thread.shape()[1],
        argument!(thread.words, grid.column_leap),
    );
    columns.rolled().each(|left| {
        unit(&thread.at([thread.corner[0], left]));
        thread.shared.release();
    });
}

fn unit(thread: &Thread) {
    let read = Unit::read(thread, thread.start());
    let mut observation = None;
    for (number, tiled) in thread.kernel.outputs.iter().enumerate() {
        let unit = read.for_output(tiled);
        if thread.pass == Pass::Stage {
            stage(&unit);
            continue;
        }
        if let (0, Some(observed)) = (number, &thread.kernel.observed) {
            observation = Some(Observation::new(&unit, observed));
        }
        output(&unit);
    }
    observation.into_iter().for_each(Observation::record);
}

/// Writes the unit's `x` to the workspace.
fn stage(unit: &Unit) {
    let thread = &unit.thread;
    for (place, &x) in thread.places(unit.start).into_iter().zip(&unit.x) {
        let address = thread.chunk_address(Port::Output, place);
        thread.b.when(place.exists, || {
            thread.store_chunk(Port::Output, (place, address), x)
        });
    }
}

/// The hot tier's guard masks that belong to elements, and those that belong to tiles or the
/// tensor.
fn guard_masks(thread: &Thread) -> (Vec<Lane>, Vec<Lane>) {
    let masks = thread.tiled.hot.iter().flat_map(|hot| &hot.guard_masks);
    masks.partition(|&&mask| thread.tiled.program[mask].level == Level::Element)
}

fn output(unit: &Unit) {
    let thread = &unit.thread;
    let mut chunks = unit.chunks();
    let mut tiles = ThreadTiles::new(thread, &mut chunks);
    if let Some(work) = &thread.tiled.unrotation {
        return unrotate::elements(unit, work, &mut tiles, &mut chunks);
    }

    // One bit for each chunk that is still to do.
    let everything = thread.int(-1);
    let left = thread.tiled.hot.as_ref().map_or(everything, |tier| {
        match tiles.any(&guard_masks(thread).1) {
            None => hot(thread, tier, &mut tiles, &mut chunks),
            Some(fails) => thread.b.branch(
                fails,
                || vec![everything],
                || vec![hot(thread, tier, &mut tiles, &mut chunks)],
            )[0],
        }
    });
    if let Some(tier) = &thread.tiled.cold {
        cold(unit, tier, &mut tiles, left);
    }
}

/// Runs the hot tier, and returns a bit for each chunk whose guards failed.
fn hot<'a>(
    thread: &Thread<'a>,
    tier: &Tier,
    tiles: &mut ThreadTiles<'a>,
    chunks: &mut [(Lanes<'a>, ChunkPlace<'a>)],
) -> Value<'a> {
    let mut left = thread.int(0);
    for (number, &mut (ref mut loads, place)) in chunks.iter_mut().enumerate() {
        let mut lanes = tiles.handed_down(number);
        thread
            .tiled
            .element_loads
            .iter()
            .for_each(|&(_, load)| lanes.set(load, loads.get(load)));
        thread.supply_position(&mut lanes, place);
        let codes = lanes.results(tier);

        let mut is_stored = place.exists;
        for mask in guard_masks(thread).0 {
            let fails = place.exists.select(any_bit(lanes.get(mask)), 0);
            is_stored = is_stored & !fails;
            left = fails.select(left | 1 << number, left);
        }
        // Outside the branch, the chunks share most of this.
        let addresses: Vec<Value> = tier
            .stores
            .iter()
            .map(|store| thread.chunk_address(store.port, place))
            .collect();
        thread.b.when(is_stored, || {
            for ((store, address), codes) in tier.stores.iter().zip(addresses).zip(codes) {
                thread.store_chunk(store.port, (place, address), codes);
            }
        });
    }
    left
}

fn cold<'a>(unit: &Unit<'a>, tier: &Tier, tiles: &mut ThreadTiles<'a>, left: Value<'a>) {
    let thread = &unit.thread;
    let b = thread.b;
    // The guards that tiles share have been voted on.
    let has_work = if guard_masks(thread).0.is_empty() {
        left.is_set()
    } else {
        tiles.agree(left.is_set())
    };
    b.when(has_work, || {
        b.range(thread.int(0), thread.footprint.chunks, 1)
            .rolled()
            .each(|number| {
                let mut lanes = tiles.roots_of(number);
                let place = thread.place(unit.start, number);
                b.when((left >> number).unsigned(BOOL) & place.exists, || {
                    unit.supply_again(&mut lanes, number, place);
                    thread.supply_position(&mut lanes, place);
                    for store in &tier.stores {
                        let codes = lanes.vector(store.value);
                        thread.store_chunk(
                            store.port,
                            (place, thread.chunk_address(store.port, place)),
                            codes,
                        );
                    }
                });
            });
    });
}
