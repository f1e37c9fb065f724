//! How a CPU runs a lane program: which values each loop computes, and how the tensor is cut into units.
//!
//! A unit is a *panel*: a few neighbouring tiles that stay in cache while the kernel reduces them, computes their
//! scales with one tile in each lane, and then encodes their elements. No schedule changes a result.

mod arrays;
#[cfg(feature = "gpu")]
pub(crate) mod gpu;
#[cfg(feature = "mlir")]
mod palette;
mod panel;
mod table;

pub(crate) use arrays::Joinable;
use narrowcast_ir::internal::lane::{Op, Program, Tier, Type};
use narrowcast_ir::internal::{Level, Port, Step, Store, Value};
use narrowcast_ir::{Extent, Tile};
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

/// What a program is scheduled for.
pub(crate) struct Setting<'a> {
    pub step: Step,
    pub tile: Tile,
    /// 16, 32 or 64.
    pub register_bytes: usize,
    /// If a fused kernel calls it for one block after another: their most columns.
    pub block_columns: Option<usize>,
    /// From one entry of a port's array to the next.
    pub bits: &'a dyn Fn(Port) -> usize,
}

#[derive(Debug)]
pub(crate) struct Schedule {
    pub step: Step,
    /// Whether a fused kernel calls it for one block after another.
    pub takes_blocks: bool,
    bits: Vec<(Port, usize)>,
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
    pub fn new(mut program: Program, setting: &Setting) -> Result<Self> {
        let &Setting { step, tile, register_bytes, block_columns, bits } = setting;
        let mut tiers = program.tiers();
        if tile.columns == Extent::Fixed(1) {
            // Each lane has a flag of its own, so narrow ones save loads.
            for trouble in tiers.iter_mut().flat_map(|tier| &mut tier.guard_masks) {
                while program[*trouble].level == Level::Tile && program[*trouble].ty != Type::I8 {
                    *trouble = program.push(Op::NarrowSigned, &[*trouble]);
                }
            }
        }
        let roots = |tiers: &[Tier]| -> Vec<Value> {
            let of_tier = |tier: &Tier| {
                tier.stores.iter().map(|store| store.value).chain(tier.guard_masks.clone()).collect::<Vec<_>>()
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
        // Without coordinates, the rows of a narrow block are joined.
        let most_columns = block_columns.filter(|_| uses_coordinates(&program)).unwrap_or(usize::MAX);
        let mut panel = Panel::new(
            (!tile_results.is_empty()).then_some(tile),
            (register_bytes, most_columns),
            (!tile_stage.reductions.is_empty()).then(|| bits(Port::Input)),
            hot_work.len(),
            tile_results.len(),
        );
        panel.step = panel.step.max(program.run());
        let later_work = [roots(&tiers), tile_results].concat();
        let tensor =
            Stage::new(&program, Level::Tensor, frontier(&program, later_work, Level::Tensor, |_| true));

        let stored: Vec<Value> = tile_stage.stores.iter().map(|store| store.value).collect();
        // A table for each candidate would take too much of the stack.
        let may_tabulate = panel.has_many_small_tiles() && !matches!(step, Step::Trial(..));
        let table = may_tabulate.then(|| Table::best(&program, &hot, &stored)).flatten();
        if let Some(Table { key, values }) = &table {
            tile_stage.handed_down.retain(|value| value != key && !values.contains(value));
            tile_stage.handed_down.push(*key);
        }
        Ok(Self {
            step,
            takes_blocks: block_columns.is_some(),
            bits: arrays::accesses(&program).iter().map(|access| (access.port, bits(access.port))).collect(),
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
        uses_coordinates(&self.program)
    }

    /// Whether it stores anything for an element or a tile.
    pub fn has_units(&self) -> bool {
        self.program.stores.iter().any(|store| store.level >= Level::Tile)
    }

    /// How many elements each of the tensor's reductions takes before the next has its turn. With several, a run is read
    /// again while it is still in the cache.
    pub fn survey_run(&self) -> usize {
        if self.tensor.reductions.len() > 1 { 1 << 16 } else { 1 << 22 }
    }

    /// Which of the tensor's reductions is the same as one in another schedule.
    pub fn find_reduction(&self, other: &Self, reduction: Value) -> Option<usize> {
        self.tensor
            .reductions
            .iter()
            .position(|&own| is_same((&self.program, own), (&other.program, reduction)))
    }

    /// What its calls for blocks keep from one to the next: a word that is not 0 once a table or a palette has been
    /// filled, and from [`KEPT_OFFSET`] on that.
    pub fn kept_bytes(&self) -> usize {
        let columns = self.table.as_ref().map_or(0, |table| table.values.len());
        #[cfg(feature = "mlir")]
        let columns =
            self.palette.map_or(columns, |palette| self.program[palette.output].ty.bytes_per_lane());
        if columns == 0 { 0 } else { KEPT_OFFSET + 256 * 16 * columns }
    }
}

pub(crate) const KEPT_OFFSET: usize = 64;

fn uses_coordinates(program: &Program) -> bool {
    program.values().any(|value| matches!(program[value].op, Op::Coordinate(_)))
}

fn is_same((first, a): (&Program, Value), (second, b): (&Program, Value)) -> bool {
    let mut args = first[a].args.iter().zip(&second[b].args);
    first[a].op == second[b].op && args.all(|(&a, &b)| is_same((first, a), (second, b)))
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

/// The least multiple of a number that a power of two divides.
pub(crate) fn common_multiple(number: usize, power: usize) -> usize {
    number * (power >> number.trailing_zeros().min(power.ilog2()))
}
