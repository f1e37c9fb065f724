//! The functions of a kernel, and the loop over panels.

use std::collections::BTreeMap;
use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self, Function, InstBuilder, Signature, UserFuncName};
use narrowcast_ir::Extent;
use narrowcast_ir::internal::Value;
use narrowcast_ir::internal::lane::{Coordinate, Op};

use super::call::{Call, Scratch, Window};
use super::emitter::{Address, Emitter, Scalar, VECTOR};
use super::lanes::{Lanes, Source};
use super::{elements, reduce, survey, table};
use crate::backend::phase::{Args, PhaseKind};
use crate::schedule::{Panel, Schedule};

pub(super) fn build(schedule: &Schedule, kind: PhaseKind, signature: Signature) -> Function {
    let mut function = Function::with_name_signature(UserFuncName::testcase(kind.name()), signature);
    let (mut e, params) = Emitter::new(&mut function);
    let body = match kind {
        PhaseKind::Reduce => survey::reduce,
        PhaseKind::Combine => survey::combine,
        PhaseKind::Main => main,
    };
    body(&mut e, &Call { schedule, args: params[0].into() }, params[1], params[2]);
    e.ins().return_(&[]);
    function
}

fn main(e: &mut Emitter, call: &Call, begin: ir::Value, end: ir::Value) {
    let Schedule { tile: stage, panel, .. } = call.schedule;
    let mut scratch = Scratch { tensor: tensor_stage(e, call, begin), tiles: BTreeMap::new(), table: None };
    if !call.schedule.has_units() {
        return;
    }
    scratch.table = call.schedule.table.as_ref().map(|table| table::fill(e, call, table, &scratch));
    for &value in stage.reductions.iter().chain(&stage.loads).chain(&stage.results()) {
        // A vector may be read or written at any tile.
        let bytes = (panel.tiles + Panel::MIN_STEP) * call.lane_bytes(value);
        scratch.tiles.entry(value).or_insert_with(|| e.allocate(bytes));
    }

    let (rows, columns) = (call.rows(e), call.columns(e));
    let size =
        |e: &mut Emitter, extent, whole| if let Extent::Fixed(size) = extent { size.value(e) } else { whole };
    let (height, tile_width) = (size(e, panel.height, rows), size(e, panel.tile_width, columns));
    let (panel_width, tiles_per_band) = (e.mul(tile_width, panel.tiles), e.div_ceil(columns, tile_width));
    let panels_per_band = e.div_ceil(tiles_per_band, panel.tiles);
    let first_band = e.div(begin, panels_per_band);
    let skipped = e.mul(first_band, panels_per_band);
    let first_position = e.sub(begin, skipped);

    e.fold((begin, end, 1), &[first_band, first_position], |e, _, state| {
        let (band, position) = (state[0], state[1]);
        let (top, left, first_tile) =
            (e.mul(band, height), e.mul(position, panel_width), e.mul(position, panel.tiles));
        let (bottom, to_edge, tiles_to_edge) =
            (e.add(top, height), e.sub(columns, left), e.sub(tiles_per_band, first_tile));
        let (bottom, width, tiles) =
            (e.min(bottom, rows), e.min(to_edge, panel_width), e.min(tiles_to_edge, panel.tiles));
        let window = Window { top, bottom, left, width, tile_width, tiles };

        reduce::tiles(e, call, window, &scratch);
        tile_stage(e, call, &scratch, (band, first_tile), tiles);
        elements::panel(e, call, window, &scratch);

        let (next, next_band, zero) = (e.add(position, 1), e.add(band, 1), 0.value(e));
        let is_in_band = e.less(next, panels_per_band);
        vec![e.ins().select(is_in_band, band, next_band), e.ins().select(is_in_band, next, zero)]
    });
}

/// Every call computes the tensor's values, and the call with the first unit stores its parts.
fn tensor_stage(e: &mut Emitter, call: &Call, begin: ir::Value) -> Vec<(Value, Address)> {
    let Schedule { program, tensor: stage, .. } = call.schedule;
    let slot = Address::from(call.field(e, offset_of!(Args, slots)));
    let mut sources: Vec<(Value, Address)> =
        stage.reductions.iter().enumerate().map(|(word, &value)| (value, slot.plus(4 * word))).collect();
    sources.extend(stage.loads.iter().map(|&load| (load, call.start(e, call.schedule.port_of(load)))));
    sources.extend(program.values().filter_map(|value| {
        let offset = match program[value].op {
            Op::Coordinate(Coordinate::SeedLow) => offset_of!(Args, seed),
            Op::Coordinate(Coordinate::SeedHigh) => offset_of!(Args, seed) + 4,
            Op::Coordinate(Coordinate::ColumnOrigin) => offset_of!(Args, column_origin),
            _ => return None,
        };
        Some((value, call.args.plus(offset)))
    }));
    let mut lanes = Lanes::new(program, 1, sources.into_iter().map(|(value, at)| (value, Source::Splat(at))));

    let is_first = e.compare(IntCC::Equal, begin, 0);
    for store in &stage.stores {
        let code = lanes.part(e, store.value, 0);
        e.when(is_first, |e| {
            let to = call.start(e, store.port);
            e.store_first(code, to);
        });
    }
    let keep = |&value: &Value| {
        let (register, to) = (lanes.part(e, value, 0), e.allocate(VECTOR));
        e.store(register, to);
        (value, to)
    };
    stage.handed_down.iter().map(keep).collect()
}

/// Computes the values of `count` tiles, one in each lane. The first is at `place` in the grid of tiles.
fn tile_stage(
    e: &mut Emitter,
    call: &Call,
    scratch: &Scratch,
    place: (ir::Value, ir::Value),
    count: ir::Value,
) {
    let Schedule { program, tile: stage, panel, .. } = call.schedule;
    for load in &stage.loads {
        let (from, bytes) = (
            call.entry(e, call.schedule.port_of(*load), place.0, place.1),
            e.mul(count, call.lane_bytes(*load)),
        );
        e.copy(scratch.tiles[load], from, bytes);
    }
    let given: Vec<Value> = [&stage.reductions[..], &stage.loads].concat();
    let computed: Vec<Value> = stage.results().into_iter().filter(|value| !given.contains(value)).collect();
    if !computed.is_empty() {
        e.repeat(0, count, panel.tile_lanes(), |e, tile| {
            let at = |e: &mut Emitter, value: Value| {
                e.entry(scratch.tiles[&value], tile, 8 * call.lane_bytes(value))
            };
            let sources: Vec<_> = given.iter().map(|&value| (value, Source::Array(at(e, value)))).collect();
            let mut lanes = Lanes::new(program, panel.tile_lanes(), scratch.tensor_sources().chain(sources));
            lanes.interleave(e, &computed, |e, root, part, register| {
                let to = at(e, computed[root]);
                e.store(register, to.plus(part * VECTOR));
            });
        });
    }
    for store in &stage.stores {
        let (to, bytes) =
            (call.entry(e, store.port, place.0, place.1), e.mul(count, call.lane_bytes(store.value)));
        e.copy(to, scratch.tiles[&store.value], bytes);
    }
}
