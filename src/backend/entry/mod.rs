//! The C functions of a kernel that runs without this crate: in an object, or in another compiler's module.
//!
//! They do what the runtime does for a JIT kernel: check the arguments, count the units and call the phases.
//! They are written once, as [`Routine`]s.

mod calls;
mod check;
mod groups;
mod shape;
mod workspace;

pub(crate) use check::Check;
#[cfg(feature = "aot")]
pub(crate) use check::CpuidBit;

use self::shape::Shape;
#[cfg(feature = "aot")]
pub(crate) use self::workspace::MAX_PLACES;
use self::workspace::Workspace;
use super::Spec;
use super::cpu::{CpuKernel, Vectors};
#[cfg(feature = "aot")]
use super::frames::{Frames, StackUse};
use super::phase::{Function, PhaseKind};
#[cfg(feature = "aot")]
pub(crate) use super::routine::Register;
use super::routine::{Kind, Routine};
use crate::Result;
use crate::abi::{Buffer, Status};
use crate::name::Name;

/// The most threads that can share a survey.
pub(crate) const MAX_SURVEY_UNITS: usize = 1024;

/// Operations of one recipe, with the same types and options, under one name.
pub(crate) struct Exports<'a> {
    pub name: &'a Name,
    pub operations: Vec<Scheduled<'a>>,
    /// `None` if whoever asked for the code answers for the CPU.
    pub check: Option<Check>,
}

pub(crate) struct Scheduled<'a> {
    pub spec: &'a Spec,
    pub kernel: CpuKernel,
    /// As [`CpuKernel::scratch_bytes`].
    pub scratch_bytes: usize,
    /// The name of the function that does it whole.
    pub function: String,
}

impl<'a> Exports<'a> {
    pub fn new(name: &'a Name, specs: &'a [Spec], check: Option<Check>, vectors: &Vectors) -> Result<Self> {
        let scheduled = |spec: &'a Spec| {
            spec.check()?;
            let kernel = CpuKernel::new(spec, vectors)?;
            Ok(Scheduled {
                spec,
                scratch_bytes: kernel.scratch_bytes(),
                kernel,
                function: name.function(spec.signature.operation),
            })
        };
        Ok(Self { name, operations: specs.iter().map(scheduled).collect::<Result<_>>()?, check })
    }

    /// What the routines call, each with its local symbol.
    pub fn functions(&self) -> Vec<(String, Function<'_>)> {
        self.operations.iter().flat_map(|operation| operation.kernel.functions(&operation.function)).collect()
    }

    pub fn routines(&self) -> Vec<Routine> {
        let check = self.check.iter().map(|check| check::routine(self.check_function(), check));
        let calls = self.operations.iter().flat_map(|operation| calls::routines(self, operation));
        check.chain([self.bytes()]).chain(calls).collect()
    }

    fn check_function(&self) -> String {
        format!("{}_check_cpu", self.name)
    }

    fn bytes(&self) -> Routine {
        let signature = (&[Kind::Pointer, Kind::Int], Kind::Word);
        Routine::new(format!("{}_bytes", self.name), signature, |w, [args, buffer]| {
            let specs: Vec<&Spec> = self.operations.iter().map(|operation| operation.spec).collect();
            let shape = Shape::checked(args, specs[0]);
            for (port, spec) in Spec::ports_of(&specs) {
                w.when(buffer.is(Buffer::of(port) as usize), || {
                    shape.check_stride(spec, port);
                    w.leave(shape.bytes(spec, port));
                });
            }
            w.leave_if(buffer.is(Buffer::Workspace as usize), Workspace::of(&self.operations).bytes(shape));
            buffer.is_below(Buffer::ALL.len()).select(0, Status::UnknownBuffer)
        })
    }
}

impl Scheduled<'_> {
    /// How many phases a caller sees. A grouped kernel has one, whose units are the groups.
    pub fn phase_count(&self) -> usize {
        if self.spec.is_grouped { 1 } else { self.kernel.phases().len() }
    }

    /// For a call of the whole operation, or of a range.
    #[cfg(feature = "aot")]
    pub fn stack_use(&self, frames: &Frames) -> StackUse {
        let function = &self.function;
        let caller = frames.largest([function.clone(), format!("{function}_range")]);
        self.kernel.stack_use(function, frames, caller)
    }

    /// Whether its ranges cannot do without one.
    fn needs_workspace(&self) -> bool {
        !self.spec.is_grouped && self.kernel.phases().contains(&PhaseKind::Reduce)
    }
}
