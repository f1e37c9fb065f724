//! Computes a unit's values in registers, undoes their rotation there, and stores them.

use narrowcast_ir::internal::{Axis, Port};

use super::thread::ChunkPlace;
use super::tiles::ThreadTiles;
use super::unit::Unit;
use crate::loops::I32;
use crate::schedule::gpu::tiled::Unrotation;
use crate::schedule::lanes::Lanes;

/// Casts, unrotates and stores a unit's elements. The whole block must take part.
pub(super) fn elements<'a>(
    unit: &Unit<'a>,
    work: &'a Unrotation,
    tiles: &mut ThreadTiles<'a>,
    chunks: &mut [(Lanes<'a>, ChunkPlace<'a>)],
) {
    let thread = &unit.thread;
    let cast = (&work.cast, work.cast.operations, I32.by(thread.chunk));
    let rotated = thread.map_tiers(
        cast,
        (unit.start, chunks),
        |number| tiles.roots_of(number),
        |values, _| values,
    );
    let values = if thread.tiled.axis == Axis::Rows {
        thread.rotate(&work.unrotate, unit.start, rotated)
    } else {
        let turned = Unit {
            x: rotated,
            ..unit.clone()
        }
        .turned_over(thread.mirrored());
        let x = turned.thread.rotate(&work.unrotate, turned.start, turned.x);
        Unit { x, ..turned }.turned_over(*thread).x
    };
    for (value, &(_, place)) in values.into_iter().zip(&*chunks) {
        let codes = thread.apply(&work.narrow, value, place);
        let address = thread.chunk_address(Port::Output, place);
        thread.b.when(place.exists, || {
            thread.store_chunk(Port::Output, (place, address), codes)
        });
    }
}
