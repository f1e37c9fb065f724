//! The C functions of a kernel that runs without this crate: in an object, or in another compiler's
//! module.
//!
//! They do what the runtime does for a JIT kernel: check the arguments, count the units and call
//! the phases.

mod calls;
mod check;
mod groups;
mod shape;
mod workspace;

pub(crate) use check::Check;
#[cfg(feature = "aot")]
pub(crate) use check::CpuidBit;

pub(crate) use self::shape::CheckedShape;
#[cfg(feature = "aot")]
pub(crate) use self::workspace::MAX_PLACES;
use self::workspace::Workspace;
use super::args::PhaseKind;
use super::kernel::CpuKernel;
#[cfg(feature = "aot")]
use super::stack::{Frames, StackUse};
use super::target::CpuTarget;
use crate::Result;
use crate::abi::{Buffer, Status};
use crate::loops::{Builder, Function, I32, I64, POINTER};
use crate::name::Name;
use crate::spec::Spec;

/// The most threads that can share a tensor reduction.
pub(crate) const MAX_REDUCE_UNITS: usize = 1024;

/// Operations of one recipe, with the same types and options, under one name.
pub(crate) struct Exports<'a> {
    pub name: &'a Name,
    pub operations: Vec<Scheduled<'a>>,
    /// The run-time CPU test, or `None` if the embedding compiler vouches for the CPU.
    pub check: Option<Check>,
}

pub(crate) struct Scheduled<'a> {
    pub spec: &'a Spec,
    pub kernel: CpuKernel,
    /// As [`CpuKernel::scratch_bytes`].
    pub scratch_bytes: usize,
    /// The name of the C function that runs the whole operation.
    pub function: String,
}

impl<'a> Exports<'a> {
    pub fn new(
        name: &'a Name,
        specs: &'a [Spec],
        check: Option<Check>,
        target: &CpuTarget,
    ) -> Result<Self> {
        let scheduled = |spec: &'a Spec| {
            spec.check()?;
            let kernel = CpuKernel::new(spec, target)?;
            Ok(Scheduled {
                spec,
                scratch_bytes: kernel.scratch_bytes(),
                kernel,
                function: name.function(spec.signature.operation),
            })
        };
        Ok(Self {
            name,
            operations: specs.iter().map(scheduled).collect::<Result<_>>()?,
            check,
        })
    }

    /// The kernels' local functions, and then the C functions that call them.
    pub fn functions(&self) -> Result<Vec<Function>> {
        let mut functions = Vec::new();
        for operation in &self.operations {
            functions.extend(operation.kernel.functions(&operation.function)?);
        }
        let check = self
            .check
            .iter()
            .map(|check| check::function(self.check_function(), check));
        let calls = self
            .operations
            .iter()
            .flat_map(|operation| calls::functions(self, operation));
        functions
            .into_iter()
            .map(Ok)
            .chain(check)
            .chain([self.bytes()])
            .chain(calls)
            .collect()
    }

    fn check_function(&self) -> String {
        format!("{}_check_cpu", self.name)
    }

    fn bytes(&self) -> Result<Function> {
        let b = &Builder::default();
        b.exported(
            format!("{}_bytes", self.name),
            ([POINTER, I32], I64),
            |[args, buffer]| {
                let specs: Vec<&Spec> = self
                    .operations
                    .iter()
                    .map(|operation| operation.spec)
                    .collect();
                let shape = CheckedShape::new(args, specs[0]);
                for (port, spec) in Spec::ports_of(&specs) {
                    b.when(buffer.is(Buffer::of(port) as usize), || {
                        shape.check_stride(spec, port);
                        b.leave(shape.bytes(spec, port));
                    });
                }
                b.return_if(
                    buffer.is(Buffer::Workspace as usize),
                    Workspace::of(&self.operations).bytes(shape),
                );
                buffer
                    .is_below(Buffer::ALL.len())
                    .select(0, Status::UnknownBuffer)
            },
        )
    }
}

impl Scheduled<'_> {
    /// How many phases a caller sees. A grouped kernel has one, whose units are the groups.
    pub fn phase_count(&self) -> usize {
        if self.spec.is_grouped {
            1
        } else {
            self.kernel.phases().len()
        }
    }

    /// The stack that a call takes, whether of the whole operation or of a range.
    #[cfg(feature = "aot")]
    pub fn stack_use(&self, frames: &Frames) -> StackUse {
        let function = &self.function;
        let caller = frames.largest([function.clone(), format!("{function}_range")]);
        self.kernel.stack_use(function, frames, caller)
    }

    /// Whether calls on ranges of units require a workspace.
    fn needs_workspace(&self) -> bool {
        !self.spec.is_grouped && self.kernel.phases().contains(&PhaseKind::Reduce)
    }
}
