//! The functions of a kernel, and the loop over panels.

use std::mem::offset_of;

use narrowcast_ir::Extent;
use narrowcast_ir::internal::Value as Lane;
use narrowcast_ir::internal::lane::{Coordinate, Op};

use super::call::{Call, POINTER, Window};
use super::cpu::Cpu;
use super::elements::Elements;
use super::reduce::Reductions;
use super::tiles::Tiles;
use super::vectors::Vectors;
use super::{routines, survey};
use crate::backend::mlir::text::{Builder, I32, I64, Value};
use crate::backend::phase::{Args, Function, PhaseKind};
use crate::schedule::Schedule;

/// Keeps a large frame from stepping over the stack's guard page. Windows has probes of its own, and no other kind.
pub(super) const PROBES: &str = r#"passthrough = [["probe-stack", "inline-asm"]], "#;

/// `head` is the function's linkage and symbol, and `attributes` each end in a comma.
pub(super) fn write(b: &mut Builder, cpu: Cpu, function: &Function, head: &str, attributes: &str) {
    // In a caller's optimized module, a phase must keep its frame to itself, and its work between the changes of mode.
    let attributes = &format!("{attributes}no_inline, ");
    let (schedule, kind) = match function {
        &Function::Loops(schedule, kind) => (schedule, kind),
        Function::Routine(routine) => return routines::write(b, routine, head, attributes, None),
    };
    let [args, begin, end] = [POINTER, I64, I64].map(|ty| b.fresh(ty));
    let call = Call { schedule, cpu, in_order: Vectors::in_order(cpu.instructions), args };
    let attributes = format!("attributes {{{attributes}no_unwind}}");
    b.region(
        format_args!("llvm.func {head}({args}: {POINTER}, {begin}: i64, {end}: i64) {attributes}"),
        |b| {
            match kind {
                PhaseKind::Reduce => survey::reduce(b, &call, begin, end),
                PhaseKind::Combine => survey::combine(b, &call, begin, end),
                PhaseKind::Main => main(b, &call, begin, end),
            }
            b.line("llvm.return");
        },
    );
}

fn main(b: &mut Builder, call: &Call, begin: Value, end: Value) {
    let panel = call.schedule.panel;
    let tensor = tensor_stage(b, call);
    if !call.schedule.has_units() {
        return store_tensor_parts(b, call, &tensor, begin);
    }
    let (reductions, tiles) = (Reductions::new(b, call), Tiles::new(b, call, &tensor));
    let elements = Elements::new(b, call, &tensor, &tiles);
    store_tensor_parts(b, call, &tensor, begin);
    call.fill_kept(b, |b| {
        tiles.fill_table(b);
        elements.fill_palette(b);
    });

    let (rows, columns) = (call.rows(b), call.columns(b));
    let mut size = |extent, whole| if let Extent::Fixed(size) = extent { b.number(I64, size) } else { whole };
    let (height, tile_width) = (size(panel.height, rows), size(panel.tile_width, columns));
    let (panel_width, tiles_per_band) = (b.mul(tile_width, panel.tiles), b.divide_up(columns, tile_width));
    let panels_per_band = b.divide_up(tiles_per_band, panel.tiles);
    let first = [b.div(begin, panels_per_band), b.rem(begin, panels_per_band)];

    let units = b.range(begin, end, 1);
    b.fold(units, &first, |b, _, state| {
        let (band, position) = (state[0], state[1]);
        let (top, left, first_tile) =
            (b.mul(band, height), b.mul(position, panel_width), b.mul(position, panel.tiles));
        let (bottom, to_edge, tiles_to_edge) =
            (b.add(top, height), b.sub(columns, left), b.sub(tiles_per_band, first_tile));
        let (bottom, width, count) =
            (b.umin(bottom, rows), b.umin(to_edge, panel_width), b.umin(tiles_to_edge, panel.tiles));
        let window = Window { top, bottom, left, width, tile_width, tiles: count };

        reductions.emit(b, window, &tiles);
        tiles.emit(b, (band, first_tile), count);
        elements.emit(b, window);

        let (next, next_band) = (b.add(position, 1), b.add(band, 1));
        let is_in_band = b.compare("ult", next, panels_per_band);
        vec![b.select(is_in_band, band, next_band), b.select(is_in_band, next, 0)]
    });
    elements.finish(b);
}

/// Every call computes the tensor's values, as scalars.
fn tensor_stage(b: &mut Builder, call: &Call) -> Vec<(Lane, Value)> {
    let Schedule { program, tensor: stage, .. } = call.schedule;
    let mut lanes = call.lanes(&call.in_order, 1, &[]);
    for (word, &reduction) in stage.reductions.iter().enumerate() {
        let slot = call.field(b, POINTER, offset_of!(Args, slots));
        let key = b.offset(slot, 4 * word);
        lanes.set(reduction, b.load(call.lane_type(reduction), key, 1));
    }
    for &load in &stage.loads {
        let from = call.start(b, call.schedule.port_of(load));
        lanes.set(load, b.load(call.lane_type(load), from, 1));
    }
    for lane in program.values() {
        let offset = match program[lane].op {
            Op::Coordinate(Coordinate::SeedLow) => offset_of!(Args, seed),
            Op::Coordinate(Coordinate::SeedHigh) => offset_of!(Args, seed) + 4,
            Op::Coordinate(Coordinate::ColumnOrigin) => offset_of!(Args, column_origin),
            _ => continue,
        };
        lanes.set(lane, call.field(b, I32, offset));
    }
    stage.results().into_iter().map(|lane| (lane, lanes.get(b, lane))).collect()
}

/// The call with the first unit stores the parts that belong to the tensor.
fn store_tensor_parts(b: &mut Builder, call: &Call, tensor: &[(Lane, Value)], begin: Value) {
    for store in &call.schedule.tensor.stores {
        let is_first = b.compare("eq", begin, 0);
        b.when(is_first, |b| {
            let (code, to) =
                (call.lanes(&call.in_order, 1, tensor).get(b, store.value), call.start(b, store.port));
            b.store(code, to, 1);
        });
    }
}
