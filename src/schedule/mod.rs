//! How a CPU runs a lane program: which values each loop computes, and how the tensor is cut into units.
//!
//! A unit is a *panel*: a few neighbouring tiles that stay in cache while the kernel reduces them, computes their
//! scales with one tile in each lane, and then encodes their elements. No schedule changes a result.

#[cfg(feature = "gpu")]
pub(crate) mod gpu;
#[cfg(feature = "mlir")]
mod palette;
mod panel;
mod table;

use narrowcast_ir::Tile;
use narrowcast_ir::internal::lane::{Op, Program, Tier};
use narrowcast_ir::internal::{Level, Port, Store, Value};
#[cfg(feature = "mlir")]
pub(crate) use palette::{Palette, is_nibble};
pub(crate) use panel::{Panel, Spread};
pub(crate) use table::Table;

use crate::{Error, Result};

/// Each takes stack memory for a whole panel.
const MAX_TILE_VALUES: usize = 256;

/// The work that is done once for the tensor, or once for each tile.
#[derive(Debug, Default)]
pub(crate) struct Stage {
    pub reductions: Vec<Value>,
    pub loads: Vec<Value>,
    /// What later stages read. It may include reductions and loads.
    pub handed_down: Vec<Value>,
    pub stores: Vec<Store>,
}

impl Stage {
    fn new(program: &Program, level: Level, handed_down: Vec<Value>) -> Self {
        let of_level = |is_kind: fn(&Op) -> bool| {
            program
                .values()
                .filter(|&value| program[value].level == level && is_kind(&program[value].op))
                .collect()
        };
        Self {
            reductions: of_level(|op| matches!(op, Op::Reduce(..))),
            loads: of_level(|op| matches!(op, Op::Load(..))),
            handed_down,
            stores: program.stores.iter().filter(|store| store.level == level).copied().collect(),
        }
    }

    /// What the stage must produce, each value once.
    pub fn results(&self) -> Vec<Value> {
        let mut results: Vec<Value> = self.stores.iter().map(|store| store.value).collect();
        results.extend(&self.handed_down);
        results.sort();
        results.dedup();
        results
    }
}

#[derive(Debug)]
pub(crate) struct Schedule {
    pub program: Program,
    pub tensor: Stage,
    pub tile: Stage,
    pub table: Option<Table>,
    #[cfg(feature = "mlir")]
    pub palette: Option<Palette>,
    /// The elements' work. The first tier is the hot loop, and each falls back to the next.
    pub tiers: Vec<Tier>,
    pub panel: Panel,
}

impl Schedule {
    /// `register_bytes` is 16, 32 or 64.
    pub fn new(mut program: Program, tile: Tile, register_bytes: usize) -> Result<Self> {
        let tiers = program.tiers();
        let roots = |tiers: &[Tier]| -> Vec<Value> {
            let of_tier = |tier: &Tier| {
                tier.stores.iter().map(|store| store.value).chain(tier.troubles.clone()).collect::<Vec<_>>()
            };
            tiers.iter().flat_map(of_tier).collect()
        };

        let hot = frontier(&program, roots(&tiers[..1]), Level::Tile, |_| true);
        let hot_work = program.reachable(roots(&tiers[..1]), |_, inst| {
            if inst.level == Level::Element { &inst.args[..] } else { &[] }
        });
        // Cold tiers compute their own tile values again, so that tiles that never need them pay nothing.
        let is_at_hand =
            |value: Value| hot.contains(&value) || matches!(program[value].op, Op::Load(..) | Op::Reduce(..));
        let mut tile_stage =
            Stage::new(&program, Level::Tile, frontier(&program, roots(&tiers), Level::Tile, is_at_hand));
        let tile_results = tile_stage.results();
        if tile_results.len() > MAX_TILE_VALUES {
            return Err(Error::TooComplex(format!(
                "each tile hands more than {MAX_TILE_VALUES} values to its elements"
            )));
        }
        let panel = Panel::new(
            (!tile_results.is_empty()).then_some(tile),
            register_bytes,
            hot_work.len(),
            tile_results.len(),
        );
        let later_work = [roots(&tiers), tile_results].concat();
        let tensor =
            Stage::new(&program, Level::Tensor, frontier(&program, later_work, Level::Tensor, |_| true));

        let stored: Vec<Value> = tile_stage.stores.iter().map(|store| store.value).collect();
        let table = panel.has_many_small_tiles().then(|| Table::best(&program, &hot, &stored)).flatten();
        if let Some(Table { key, values }) = &table {
            tile_stage.handed_down.retain(|value| value != key && !values.contains(value));
            tile_stage.handed_down.push(*key);
        }
        Ok(Self {
            program,
            tensor,
            tile: tile_stage,
            table,
            #[cfg(feature = "mlir")]
            palette: None,
            tiers,
            panel,
        })
    }

    pub fn port_of(&self, load: Value) -> Port {
        match self.program[load].op {
            Op::Load(port, ..) => port,
            ref op => unreachable!("`{op}` is no load"),
        }
    }

    /// Whether a result depends on where in the tensor an element is.
    pub fn uses_coordinates(&self) -> bool {
        self.program.values().any(|value| matches!(self.program[value].op, Op::Coordinate(_)))
    }
}

/// The values of `level` that `roots` need, looking no further than those where `stops` holds.
pub(crate) fn frontier(
    program: &Program,
    roots: Vec<Value>,
    level: Level,
    stops: impl Fn(Value) -> bool,
) -> Vec<Value> {
    let is_boundary = |value: Value| program[value].level == level && stops(value);
    let mut needed = program.reachable(roots, |value, inst| {
        if is_boundary(value) || matches!(inst.op, Op::Reduce(..)) { &[] } else { &inst.args[..] }
    });
    needed.retain(|&value| is_boundary(value));
    needed
}
