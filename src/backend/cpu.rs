//! The functions that a kernel has on a CPU, whichever back end compiles them.

use narrowcast_ir::Tile;
use narrowcast_ir::internal::{Port, Step, Target};

use super::Spec;
use super::blocks::Blocks;
use super::phase::{Function, PhaseKind};
use crate::Result;
use crate::schedule::{Joinable, Schedule, Setting};

/// What a back end tells the schedule of its machine.
pub(crate) struct Vectors {
    pub target: Target,
    /// 16, 32 or 64.
    pub register_bytes: usize,
    #[cfg(feature = "mlir")]
    pub has_palettes: bool,
}

pub(crate) enum CpuKernel {
    /// One step's loops are the phases.
    Plain(Box<Schedule>),
    Fused(Box<Blocks>),
}

impl CpuKernel {
    pub fn new(spec: &Spec, vectors: &Vectors) -> Result<Self> {
        let schedule = |step: Step, block_columns: Option<usize>| {
            let setting = Setting {
                step,
                tile: spec.signature.tile_of(step),
                register_bytes: vectors.register_bytes,
                block_columns,
                bits: &|port| spec.step_bits(step, port) as usize,
            };
            let schedule = Schedule::new(spec.stages(step, &vectors.target)?.legalized, &setting)?;
            #[cfg(feature = "mlir")]
            let schedule = if vectors.has_palettes { schedule.with_palette() } else { schedule };
            Ok(schedule)
        };
        Ok(match spec.only_step() {
            Some(step) => Self::Plain(schedule(step, None)?.into()),
            None => Self::Fused(Blocks::new(spec, vectors.register_bytes, schedule)?.into()),
        })
    }

    /// In the order in which they run.
    pub fn phases(&self) -> &'static [PhaseKind] {
        let surveys = match self {
            Self::Plain(schedule) => !schedule.tensor.reductions.is_empty(),
            Self::Fused(blocks) => blocks.surveys(),
        };
        if surveys { PhaseKind::ALL } else { &[PhaseKind::Main] }
    }

    /// What a unit of the main phase covers. Units are numbered in row-major order.
    pub fn unit(&self) -> Tile {
        match self {
            Self::Plain(schedule) => schedule.panel.extents(),
            Self::Fused(blocks) => blocks.unit(),
        }
    }

    pub fn joinable(&self) -> Option<Joinable> {
        if let Self::Plain(schedule) = self { schedule.joinable() } else { None }
    }

    /// The bytes of an input value, if the survey sees nothing of the input but their order.
    pub fn surveyed_bytes(&self) -> Option<usize> {
        if let Self::Plain(schedule) = self { Some(schedule.bits(Port::Input) / 8) } else { None }
    }

    /// Each with its symbol. The [phases](Self::phases) come last.
    pub fn functions(&self, name: &str) -> Vec<(String, Function<'_>)> {
        let mut functions = if let Self::Fused(blocks) = self { blocks.steps(name) } else { Vec::new() };
        functions.extend(self.phases().iter().map(|&kind| {
            let function = match self {
                Self::Plain(schedule) => Function::Loops(schedule, kind),
                Self::Fused(blocks) => Function::Routine(blocks.phase(name, kind)),
            };
            (kind.symbol(name), function)
        }));
        functions
    }
}
