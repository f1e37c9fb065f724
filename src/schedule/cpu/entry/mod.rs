//! The C functions of a kernel that runs without this crate: in an object, or in another compiler's
//! module.
//!
//! They do what the runtime does for a JIT kernel: check the arguments, count the units and call
//! the phases.

mod calls;
mod check;
mod dispatch;
mod groups;
mod platform;
mod shape;
mod workspace;

pub(crate) use check::Check;
#[cfg(feature = "aot")]
pub(crate) use check::{CpuidBit, X86Check};

pub(crate) use self::dispatch::c_functions;
pub(crate) use self::platform::Platform;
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
use crate::loops::{Function, Value};
use crate::name::Name;
use crate::spec::Spec;

/// The most threads that can share a tensor reduction.
pub(crate) const MAX_REDUCE_UNITS: usize = 1024;

/// Operations of one recipe, with the same types and options, under one name, scheduled for one
/// instruction set.
pub(crate) struct Exports<'a> {
    pub name: &'a Name,
    pub operations: Vec<Scheduled<'a>>,
    /// The run-time CPU test, or `None` if the embedding compiler vouches for the CPU.
    pub check: Option<Check>,
    pub platform: Platform,
}

pub(crate) struct Scheduled<'a> {
    pub spec: &'a Spec,
    pub kernel: CpuKernel,
    /// As [`CpuKernel::scratch_bytes`].
    pub scratch_bytes: usize,
    /// The name of the C function that runs the whole operation.
    pub function: String,
    /// What the symbols of the operation's local functions start with.
    pub symbol: String,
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
            let function = name.function(spec.signature.operation);
            Ok(Scheduled {
                spec,
                scratch_bytes: kernel.scratch_bytes(),
                kernel,
                symbol: function.clone(),
                function,
            })
        };
        Ok(Self {
            name,
            operations: specs.iter().map(scheduled).collect::<Result<_>>()?,
            check,
            platform: Platform::Native,
        })
    }

    /// The kernels' local functions, and then the C functions that call them.
    pub fn functions(&self) -> Result<Vec<Function>> {
        let mut functions = self.local_functions()?;
        functions.extend(c_functions(std::slice::from_ref(self))?);
        Ok(functions)
    }

    pub fn local_functions(&self) -> Result<Vec<Function>> {
        let mut functions = Vec::new();
        for operation in &self.operations {
            functions.extend(operation.kernel.functions(&operation.symbol)?);
        }
        Ok(functions)
    }

    /// Puts the x86-64 level into the local symbols, so that one object can hold several.
    #[cfg(feature = "aot")]
    pub fn name_level(&mut self) {
        if let Some(level) = self.x86_level() {
            for operation in &mut self.operations {
                operation.symbol = format!("{}.v{level}", operation.function);
            }
        }
    }

    fn x86_level(&self) -> Option<usize> {
        Some(self.check.as_ref()?.x86()?.level)
    }

    /// The body of `NAME_bytes`.
    fn bytes<'b>(&self, args: Value<'b>, buffer: Value<'b>) -> Value<'b> {
        let b = args.b;
        let specs = Vec::from_iter(self.operations.iter().map(|operation| operation.spec));
        let shape = CheckedShape::new(args, specs[0]);
        let answer = |bytes| {
            self.platform.check_addressable(bytes);
            b.leave(bytes);
        };
        for (port, spec) in Spec::ports_of(&specs) {
            b.when(buffer.is(Buffer::of(port) as usize), || {
                shape.check_stride(spec, port);
                answer(shape.bytes(spec, port));
            });
        }
        b.when(buffer.is(Buffer::Workspace as usize), || {
            answer(Workspace::of(&self.operations).bytes(shape))
        });
        buffer
            .is_below(Buffer::ALL.len())
            .select(0, Status::UnknownBuffer)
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
        self.kernel.stack_use(&self.symbol, frames, caller)
    }

    /// Whether calls on ranges of units require a workspace.
    fn needs_workspace(&self) -> bool {
        !self.spec.is_grouped && self.kernel.phases().contains(&PhaseKind::Reduce)
    }
}
