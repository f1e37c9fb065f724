//! A kernel's schedules on a CPU, and the functions that they become.

use narrowcast_ir::Tile;
use narrowcast_ir::internal::Port;

use super::args::PhaseKind;
use super::fused::{Blocks, work_symbol};
#[cfg(feature = "jit")]
use super::narrow::Narrow;
use super::plain::{Joinable, StepSchedule, StepSetting};
use super::stack::{Frames, StackUse};
use super::target::CpuTarget;
use crate::Result;
use crate::loops::Function;
use crate::spec::Spec;

pub(crate) enum CpuKernel {
    /// A single step, whose loops are the phases.
    Plain(Box<StepSchedule>),
    Fused(Box<Blocks>),
    /// A single step that runs down the columns of a narrow tensor.
    #[cfg(feature = "jit")]
    Narrow(Box<Narrow>),
}

impl CpuKernel {
    pub fn new(spec: &Spec, target: &CpuTarget) -> Result<Self> {
        let schedule = |spec: &Spec, (step, program), block_columns: Option<usize>| {
            let bits = &|port| spec.step_bits(step, port) as usize;
            let setting = StepSetting {
                step,
                tile: spec.signature.tile_of(step),
                target,
                block_columns,
                bits,
                span: &|port| spec.signature.span_of(step, port),
            };
            StepSchedule::new(program, &setting)
        };
        Ok(match spec.only_step() {
            Some(step) => {
                let program = spec.stages(step, &target.lanes)?.legalized;
                Self::Plain(schedule(spec, (step, program), None)?.into())
            }
            None => Self::Fused(Blocks::new(spec, target, schedule)?.into()),
        })
    }

    /// Another main phase for narrow tensors, if the kernel has one.
    #[cfg(feature = "jit")]
    pub fn narrow(spec: &Spec, target: &CpuTarget) -> Result<Option<Self>> {
        Ok(Narrow::new(spec, target)?.map(|narrow| Self::Narrow(narrow.into())))
    }

    /// The kernel's phases, in the order in which they run.
    pub fn phases(&self) -> &'static [PhaseKind] {
        PhaseKind::of_kernel(match self {
            Self::Plain(schedule) => !schedule.tensor.reductions.is_empty(),
            Self::Fused(blocks) => blocks.reduces_tensor(),
            #[cfg(feature = "jit")]
            Self::Narrow(_) => false,
        })
    }

    /// What a unit of the main phase covers. Units are numbered in row-major order.
    pub fn unit(&self) -> Tile {
        match self {
            Self::Plain(schedule) => schedule.panel.extents(),
            Self::Fused(blocks) => blocks.unit(),
            #[cfg(feature = "jit")]
            Self::Narrow(narrow) => narrow.unit(),
        }
    }

    pub fn joinable(&self) -> Option<Joinable> {
        if let Self::Plain(schedule) = self {
            schedule.joinable()
        } else {
            None
        }
    }

    /// The size of an input value, if `reduce` depends only on the input's values and their order.
    pub fn reduced_value_bytes(&self) -> Option<usize> {
        if let Self::Plain(schedule) = self {
            Some(schedule.bits(Port::Input) / 8)
        } else {
            None
        }
    }

    /// The scratch memory that a phase's [work](work_symbol) takes. A plain kernel has none.
    pub fn scratch_bytes(&self) -> usize {
        if let Self::Fused(blocks) = self {
            blocks.scratch_bytes()
        } else {
            0
        }
    }

    /// The kernel's functions, each after those that it calls.
    pub fn functions(&self, name: &str) -> Result<Vec<Function>> {
        match self {
            Self::Plain(schedule) => self
                .phases()
                .iter()
                .map(|&kind| schedule.phase(kind.symbol(name), kind))
                .collect(),
            Self::Fused(blocks) => blocks.functions(name),
            #[cfg(feature = "jit")]
            Self::Narrow(narrow) => narrow.functions(name),
        }
    }

    /// The most stack that any phase takes, under a caller whose frame has `caller` bytes.
    pub fn stack_use(&self, name: &str, frames: &Frames, caller: usize) -> StackUse {
        let phase = frames.largest(self.phases().iter().map(|kind| kind.symbol(name)));
        match self {
            Self::Plain(_) => StackUse::new(caller + phase, 0),
            Self::Fused(blocks) => {
                let work =
                    frames.largest(self.phases().iter().map(|&kind| work_symbol(name, kind)));
                let step = frames.largest(blocks.step_symbols(name));
                StackUse::new(caller + work + step, phase)
            }
            #[cfg(feature = "jit")]
            Self::Narrow(_) => StackUse::new(
                caller + phase + frames.largest([Narrow::step_symbol(name)]),
                0,
            ),
        }
    }
}
