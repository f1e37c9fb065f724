//! The phases of one step on a CPU. A plain kernel is one step, and a fused kernel calls several.
//!
//! A unit of work is a *panel*: a few neighbouring tiles that stay in cache for three passes.
//!
//! ```text
//! for each panel:
//!     reduce each tile                             tile_reduction.rs
//!     compute the scales, one tile in each lane    tiles.rs
//!     encode the elements, a round at a time       elements.rs, round.rs
//! ```

mod arrays;
mod context;
mod elements;
mod look_up;
mod palette;
mod panel;
mod prefetch;
mod round;
mod schedule;
mod staging;
mod table;
mod tensor_reduction;
mod tile_reduction;
mod tiles;

use std::mem::offset_of;

use narrowcast_ir::internal::{Level, Value as Lane};

pub(crate) use self::arrays::Joinable;
#[cfg(feature = "jit")]
pub(super) use self::arrays::PortAccess;
use self::context::{Context, PanelBounds};
use self::elements::Elements;
pub(super) use self::schedule::{LONG_ROW, StepSchedule, StepSetting};
use self::tiles::Tiles;
use super::args::{PHASE_PARAMS, PhaseArgs, PhaseKind};
use crate::Result;
use crate::loops::{Builder, Function, I64, Linkage, POINTER, Value};
use crate::schedule::order::LaneOrder;
use crate::schedule::stage::loads;

impl StepSchedule {
    pub(in crate::schedule::cpu) fn phase(
        &self,
        name: String,
        kind: PhaseKind,
    ) -> Result<Function> {
        let b = &Builder::default();
        b.function(name, Linkage::Local, &PHASE_PARAMS, |params| {
            let cx = Context {
                b,
                schedule: self,
                args: params[0],
            };
            let write = match kind {
                PhaseKind::Reduce => tensor_reduction::reduce,
                PhaseKind::Combine => tensor_reduction::combine,
                PhaseKind::Main => main,
            };
            write(cx, params[1], params[2]);
            Vec::new()
        })
    }
}

fn main<'b>(cx: Context<'b>, begin: Value<'b>, end: Value<'b>) {
    let tensor = tensor_stage(cx, begin);
    if !cx.schedule.has_units() {
        return;
    }
    let tiles = Tiles::new(cx, &tensor);
    let stores_elements = !cx.schedule.tiers[0].stores.is_empty();
    let elements = stores_elements.then(|| Elements::new(cx, &tensor, &tiles));

    let panel = cx.schedule.panel;
    let [rows, columns] = cx.shape();
    let height = rows.side(panel.height);
    let tile_width = columns.side(panel.tile_width);
    let panel_width = tile_width * panel.tiles;
    // A band is one row of panels.
    let tiles_per_band = columns.div_ceil(tile_width);
    let panels_per_band = tiles_per_band.div_ceil(panel.tiles);
    cx.b.range(begin, end, 1).fold(
        &[begin / panels_per_band, begin % panels_per_band],
        |_, state| {
            let &[band, position] = state else {
                unreachable!("the loop carries two values")
            };
            let top = band * height;
            let left = position * panel_width;
            let first_tile = position * panel.tiles;
            let bounds = PanelBounds {
                top,
                bottom: (top + height).min(rows),
                left,
                width: (columns - left).min(panel_width),
                tile_width,
                tiles: (tiles_per_band - first_tile).min(panel.tiles),
            };
            tile_reduction::reduce(cx, bounds, &tiles);
            tiles.compute([band, first_tile], bounds.tiles);
            elements.iter().for_each(|own| own.encode(bounds));

            let next = position + 1;
            let is_in_band = next.is_below(panels_per_band);
            vec![
                is_in_band.select(band, band + 1),
                is_in_band.select(next, 0),
            ]
        },
    );
    elements.iter().for_each(Elements::finish);
}

/// Every call computes the tensor's values, as scalars. The call with the first unit stores the
/// tensor's parts.
fn tensor_stage<'b>(cx: Context<'b>, begin: Value<'b>) -> Vec<(Lane, Value<'b>)> {
    let StepSchedule {
        program,
        tensor: stage,
        ..
    } = cx.schedule;
    let mut lanes = cx.lanes(LaneOrder::MEMORY, 1, &[]);
    let slot = cx.field(POINTER, offset_of!(PhaseArgs, slots));
    for (word, &reduction) in stage.reductions.iter().enumerate() {
        lanes.set(reduction, (slot + 4 * word).load(cx.lane_type(reduction)));
    }
    for (port, load) in loads(program, Level::Tensor) {
        lanes.set(load, cx.start(port).load(cx.lane_type(load)));
    }
    lanes.set_seed(
        cx.field(I64, offset_of!(PhaseArgs, seed)),
        cx.field(I64, offset_of!(PhaseArgs, column_origin)),
    );
    let values = stage
        .results()
        .into_iter()
        .map(|lane| (lane, lanes.get(lane)))
        .collect();
    for store in &stage.stores {
        let code = lanes.get(store.value);
        cx.b.when(begin.is(0), || cx.start(store.port).store(code));
    }
    values
}
