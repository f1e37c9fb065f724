//! Decides how a CPU runs one step's lane program: which values each loop computes, and the shape
//! of a panel.

use narrowcast_ir::Tile;
use narrowcast_ir::internal::lane::{Op, Program, Tier};
use narrowcast_ir::internal::{Level, Port, Step, Value as Lane};

use super::arrays::{Joinable, PortAccess, accesses};
use super::palette::Palette;
use super::panel::Panel;
use super::table::Table;
use crate::loops::BLOCK;
use crate::schedule::cpu::target::CpuTarget;
use crate::schedule::stage::{Stage, element_operations, frontier, uses_coordinates};
use crate::{Error, Result};

/// The most values of a tile. Each takes a stack array for a whole panel.
const MAX_TILE_VALUES: usize = 256;
/// The rows of a table or a palette.
pub(super) const KEY_COUNT: usize = 256;
/// See [`StepSchedule::kept_bytes`].
pub(super) const KEPT_OFFSET: usize = 64;

/// Rows of a block that are shorter than this leave a panel's lanes idle, unless they are joined.
pub(crate) const LONG_ROW: usize = 1024;

/// What a program is scheduled for.
pub(crate) struct StepSetting<'a> {
    pub step: Step,
    pub tile: Tile,
    pub target: &'a CpuTarget,
    /// The most columns in a block, if a fused kernel calls the step block by block.
    pub block_columns: Option<usize>,
    /// The bits from one entry of a port's array to the next.
    pub bits: &'a dyn Fn(Port) -> usize,
    /// As [`PortAccess::span`].
    pub span: &'a dyn Fn(Port) -> Tile,
}

#[derive(Debug)]
pub(crate) struct StepSchedule {
    pub step: Step,
    pub target: CpuTarget,
    /// Whether a fused kernel calls the step for one block after another.
    pub takes_blocks: bool,
    pub accesses: Vec<PortAccess>,
    pub program: Program,
    pub tensor: Stage,
    pub tile: Stage,
    /// The values of `tile` that the hot loop computes with.
    pub hot_values: Vec<Lane>,
    pub table: Option<Table>,
    pub palette: Option<Palette>,
    /// The elements' work. The first tier is the hot loop, and each falls back to the next.
    pub tiers: Vec<Tier>,
    pub panel: Panel,
}

impl StepSchedule {
    pub fn new(mut program: Program, setting: &StepSetting) -> Result<Self> {
        let &StepSetting {
            step,
            tile,
            target,
            block_columns,
            bits,
            span,
        } = setting;
        let mut tiers = program.tiers();
        for mask in tiers.iter_mut().flat_map(|tier| &mut tier.guard_masks) {
            // One load then tests several tiles.
            if program[*mask].level == Level::Tile {
                *mask = program.narrowed_mask(*mask);
            }
        }
        let hot = frontier(&program, roots(&tiers[..1]), Level::Tile, |_| true);
        // Cold tiers compute their own tile values again, so that tiles that never need them pay
        // nothing.
        let is_at_hand = |value: Lane| {
            hot.contains(&value) || matches!(program[value].op, Op::Load(..) | Op::Reduce(..))
        };
        let mut tile_stage = Stage::new(
            &program,
            Level::Tile,
            frontier(&program, roots(&tiers), Level::Tile, is_at_hand),
        );
        let tile_results = tile_stage.results();
        if tile_results.len() > MAX_TILE_VALUES {
            return Err(Error::TooComplex(format!(
                "each tile hands more than {MAX_TILE_VALUES} values to its elements"
            )));
        }
        // Without coordinates, the rows of a narrow block are joined.
        let most_columns = block_columns
            .filter(|&columns| columns >= LONG_ROW || uses_coordinates(&program))
            .unwrap_or(usize::MAX);
        let mut panel = Panel::new(
            (!tile_results.is_empty()).then_some(tile),
            (target.register_bytes, most_columns),
            (!tile_stage.reductions.is_empty()).then(|| bits(Port::Input)),
            element_operations(&program, roots(&tiers[..1])),
            tile_results.len(),
        );
        panel.round = panel.round.max(program.run());
        let later_work = [roots(&tiers), tile_results].concat();
        let tensor = Stage::new(
            &program,
            Level::Tensor,
            frontier(&program, later_work, Level::Tensor, |_| true),
        );

        let palette = target
            .has_palettes
            .then(|| Palette::find(&program, &tile_stage, &tiers, panel.spread))
            .flatten();
        let stored: Vec<Lane> = tile_stage.stores.iter().map(|store| store.value).collect();
        let may_tabulate = palette.is_none() && panel.has_many_small_tiles();
        let mut table = may_tabulate
            .then(|| Table::best(&program, &hot, &stored))
            .flatten();
        if let Some(Table { key, values }) = &mut table {
            // Guard masks are tested as scalars, so they need no place beside the values that are
            // spread.
            values.sort_by_key(|value| tiers[0].guard_masks.contains(value));
            tile_stage
                .handed_down
                .retain(|value| value != key && !values.contains(value));
            tile_stage.handed_down.push(*key);
        } else if palette.is_some() {
            tile_stage.handed_down.clear();
        }
        let mut hot_values = hot;
        hot_values.retain(|value| !tiers[0].guard_masks.contains(value));
        Ok(Self {
            step,
            target: target.clone(),
            takes_blocks: block_columns.is_some(),
            accesses: accesses(&program, bits, span),
            program,
            tensor,
            tile: tile_stage,
            hot_values,
            table,
            palette,
            tiers,
            panel,
        })
    }

    /// The bits from one entry of a port's array to the next; 0 if the program does not use it.
    pub fn bits(&self, port: Port) -> usize {
        self.accesses
            .iter()
            .find(|access| access.port == port)
            .map_or(0, |access| access.bits)
    }

    /// Whether a large array may get streaming stores. One that the next step reads never does.
    pub fn may_stream(&self, port: Port) -> bool {
        port != Port::Output || matches!(self.step, Step::Main(_) | Step::Narrow)
    }

    pub fn joinable(&self) -> Option<Joinable> {
        Joinable::new(&self.accesses, self.panel).filter(|_| !uses_coordinates(&self.program))
    }

    /// Whether the step stores anything for an element or a tile.
    pub fn has_units(&self) -> bool {
        self.program
            .stores
            .iter()
            .any(|store| store.level >= Level::Tile)
    }

    /// The size of a row of the step's table or palette, or 0.
    pub(super) fn row_bytes(&self) -> usize {
        match (&self.table, self.palette) {
            (Some(table), _) => {
                (table.values.len() * self.target.table_entry_bytes).next_multiple_of(BLOCK)
            }
            (_, Some(palette)) => BLOCK * self.program[palette.output].ty.bytes_per_lane(),
            _ => 0,
        }
    }

    /// The bytes that a step keeps from one block to the next: a word that is 0 until rows of its
    /// table or palette are filled, and from [`KEPT_OFFSET`] on those rows.
    pub fn kept_bytes(&self) -> usize {
        if self.row_bytes() == 0 {
            0
        } else {
            KEPT_OFFSET + KEY_COUNT * self.row_bytes()
        }
    }
}

/// What the tiers must compute.
fn roots(tiers: &[Tier]) -> Vec<Lane> {
    let of_tier = |tier: &Tier| {
        [
            Vec::from_iter(tier.stores.iter().map(|store| store.value)),
            tier.guard_masks.clone(),
        ]
        .concat()
    };
    tiers.iter().flat_map(of_tier).collect()
}
