//! Computes a unit's values in registers, undoes their rotation there, and stores them.

use narrowcast_ir::internal::{Axis, Level, Port};

use super::thread::Place;
use super::tiles::Tiles;
use super::unit::Unit;
use super::work::evaluate;
use crate::backend::mlir::lanes::Lanes;
use crate::backend::mlir::text::{Builder, I32, Value};
use crate::schedule::gpu::{Unrotation, Work, loads};

/// The whole block must take part.
pub(super) fn elements(
    b: &mut Builder,
    unit: &Unit,
    work: &Unrotation,
    tiles: &mut Tiles,
    chunks: &mut [(Lanes, Place)],
) {
    let thread = &unit.thread;
    let element_loads = || thread.tiled.element_loads.iter().map(|&(_, load)| load);
    let lists: Vec<Vec<Value>> = element_loads()
        .map(|load| chunks.iter_mut().map(|(lanes, _)| lanes.get(b, load)).collect())
        .collect();
    let rotated =
        thread.map_chunks(b, (work.cast.operations, I32.by(thread.chunk)), &lists, |b, number, codes| {
            let mut lanes = tiles.roots_of(b, number);
            let place = thread.place(b, unit.start, number);
            element_loads().zip(codes).for_each(|(load, codes)| lanes.set(load, codes));
            thread.supply_coordinates(b, &mut lanes, place);
            evaluate(b, &work.cast, lanes, place.exists)[0]
        });

    let values = if thread.tiled.axis == Axis::Rows {
        thread.rotate(b, &work.unrotate, unit.start, rotated)
    } else {
        let turned = Unit { x: rotated, ..unit.clone() }.turned_over(b, thread.mirrored());
        let x = turned.thread.rotate(b, &work.unrotate, turned.start, turned.x);
        Unit { x, ..turned }.turned_over(b, *thread).x
    };

    let Work { program, tiers } = &work.narrow;
    for (value, &(_, place)) in values.into_iter().zip(&*chunks) {
        let mut lanes = Lanes::new(program, thread.chip, thread.chunk);
        loads(program, Level::Element).for_each(|(_, load)| lanes.set(load, value));
        let codes = evaluate(b, tiers, lanes, place.exists)[0];
        let address = thread.chunk_address(b, Port::Output, place);
        b.when(place.exists, |b| thread.store_chunk(b, Port::Output, (place, address), codes));
    }
}
