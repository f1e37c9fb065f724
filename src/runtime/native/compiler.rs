//! The code generators that compile kernels into this process.

#[cfg(feature = "mlir")]
use std::time::Duration;

use narrowcast_ir::internal::on_spare_stack;

use super::code::Code;
use super::runner::Runner;
#[cfg(feature = "mlir")]
use super::successor::Successor;
use crate::Result;
use crate::emit::cranelift;
#[cfg(feature = "mlir")]
use crate::emit::mlir::{self, cpu::Instructions};
use crate::schedule::cpu::{CpuKernel, CpuTarget};
use crate::spec::Spec;

/// One of a kernel's schedules, or `None` if it lacks that.
pub(super) type Schedule = fn(&Spec, &CpuTarget) -> Result<Option<CpuKernel>>;

#[derive(Clone)]
pub(in crate::runtime) enum Compiler {
    Cranelift,
    /// For a CPU that has these instructions.
    #[cfg(feature = "mlir")]
    Llvm(Instructions, CpuTarget),
    /// Cranelift at once, and LLVM in the background for a kernel that is in use.
    #[cfg(feature = "mlir")]
    Both,
}

impl Compiler {
    #[cfg(feature = "mlir")]
    pub fn llvm() -> Self {
        let instructions = Instructions::of_host();
        Self::Llvm(instructions, instructions.target())
    }

    pub(super) fn runner(&self, spec: &Spec, schedule: Schedule) -> Result<Option<Runner>> {
        let Some(first) = self.code(spec, schedule)? else {
            return Ok(None);
        };
        let successor = match self {
            #[cfg(feature = "mlir")]
            Self::Both => Some(llvm_in_background(spec, schedule)),
            _ => None,
        };
        Ok(Some(Runner { first, successor }))
    }

    pub(super) fn code(&self, spec: &Spec, schedule: Schedule) -> Result<Option<Code>> {
        on_spare_stack(|| match self {
            #[cfg(feature = "mlir")]
            Self::Llvm(instructions, target) => {
                let jit = |functions: &[_], wanted: &[_]| {
                    mlir::host::jit(functions, wanted, *instructions)
                };
                schedule(spec, target)?
                    .map(|kernel| Code::new(&kernel, jit))
                    .transpose()
            }
            _ => {
                let target = cranelift::target(&**cranelift::host_isa()?);
                schedule(spec, &target)?
                    .map(|kernel| Code::new(&kernel, cranelift::jit))
                    .transpose()
            }
        })
    }
}

#[cfg(feature = "mlir")]
fn llvm_in_background(spec: &Spec, schedule: Schedule) -> Successor {
    /// A shorter job would be over before LLVM is done with the plainest kernel.
    const EARNED_AFTER: Duration = Duration::from_millis(30);
    let spec = spec.clone();
    Successor::new(
        EARNED_AFTER,
        Box::new(move |cell| {
            let spec = spec.clone();
            mlir::background::spawn(move || {
                // If LLVM fails, the kernel goes on as it is.
                if let Ok(Some(code)) = Compiler::llvm().code(&spec, schedule) {
                    cell.get_or_init(|| code);
                }
            });
        }),
    )
}
