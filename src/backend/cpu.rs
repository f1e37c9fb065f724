//! The functions that a kernel has on a CPU, whichever back end compiles them.

use narrowcast_ir::Tile;
use narrowcast_ir::internal::{Port, Step, Target};

use super::Spec;
use super::blocks::{Blocks, work_symbol};
use super::frames::{Frames, StackUse};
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
        PhaseKind::of_kernel(match self {
            Self::Plain(schedule) => !schedule.tensor.reductions.is_empty(),
            Self::Fused(blocks) => blocks.surveys(),
        })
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

    /// The scratch memory that a phase's [work](work_symbol) takes. A plain kernel has none.
    pub fn scratch_bytes(&self) -> usize {
        if let Self::Fused(blocks) = self { blocks.scratch_bytes() } else { 0 }
    }

    /// Each with its symbol, after those that it calls.
    pub fn functions(&self, name: &str) -> Vec<(String, Function<'_>)> {
        match self {
            Self::Plain(schedule) => self
                .phases()
                .iter()
                .map(|&kind| (kind.symbol(name), Function::Loops(schedule, kind)))
                .collect(),
            Self::Fused(blocks) => {
                let routines = self.phases().iter().flat_map(|&kind| blocks.routines(name, kind));
                let routines = routines.map(|routine| (routine.name.clone(), Function::Routine(routine)));
                blocks.steps(name).into_iter().chain(routines).collect()
            }
        }
    }

    /// For any of the phases, if its caller has a frame of so many bytes.
    pub fn stack_use(&self, name: &str, frames: &Frames, caller: usize) -> StackUse {
        let phase = frames.largest(self.phases().iter().map(|kind| kind.symbol(name)));
        let Self::Fused(blocks) = self else { return StackUse::new(caller + phase, 0) };
        let work = frames.largest(self.phases().iter().map(|&kind| work_symbol(name, kind)));
        let step = frames.largest(blocks.steps(name).into_iter().map(|(symbol, _)| symbol));
        StackUse::new(caller + work + step, phase)
    }
}
