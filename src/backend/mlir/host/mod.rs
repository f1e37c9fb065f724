//! The LLVM back end: a loop nest around the lane program, in the CPU's widest vectors.

mod call;
mod cpu;
mod elements;
mod exported;
pub(crate) mod float_mode;
pub(crate) mod inline;
mod packing;
mod palette;
mod phases;
mod reduce;
mod reducer;
mod routines;
mod step;
mod stream;
mod survey;
#[cfg(test)]
mod tests;
mod tiles;
mod vectors;

use std::ptr::NonNull;

use melior::ir::Module;

use self::cpu::Cpu;
pub(crate) use self::exported::source;
pub(in crate::backend) use self::exported::{cpu_of, emit, source_for};
pub(in crate::backend) use super::jit::IS_SUPPORTED;
use super::jit::Jit;
use super::pipeline::{Session, on_large_stack};
use super::text::Builder;
use crate::backend::cpu::CpuKernel;
use crate::backend::native::Native;
use crate::backend::phase::Phase;
use crate::backend::{Engine, Spec};
use crate::{Backend, Error, Result};

const PASSES: &str =
    "cse,convert-scf-to-cf,convert-vector-to-llvm,convert-to-llvm,reconcile-unrealized-casts";

const NAME: &str = "narrowcast";

pub(in crate::backend) fn compile(spec: &Spec) -> Result<Box<dyn Engine>> {
    if !IS_SUPPORTED {
        let reason = "it needs x86-64 or aarch64".into();
        return Err(Error::Unavailable { backend: Backend::Llvm, reason });
    }
    compile_for(spec, Cpu::host())
}

/// This machine must have `cpu`'s instructions.
fn compile_for(spec: &Spec, cpu: Cpu) -> Result<Box<dyn Engine>> {
    let (kernel, mut b) = (CpuKernel::new(spec, &cpu.vectors())?, Builder::default());
    for (symbol, function) in kernel.functions(NAME) {
        phases::write(&mut b, cpu, &function, &format!("@{symbol}"), phases::PROBES);
    }
    let (code, phases) = lowered(&b.finish(), |session, module| {
        let code = Jit::new(session, module, None)?;
        // SAFETY: each function of the module has a phase's signature.
        let as_phase = |start| unsafe { std::mem::transmute::<NonNull<()>, Phase>(start) };
        let phases: Result<Vec<Phase>> =
            kernel.phases().iter().map(|kind| code.function(&kind.symbol(NAME)).map(as_phase)).collect();
        Ok((code, phases?))
    })?;
    let stack = kernel.stack_use(NAME, &code.frames()?, 0);
    // SAFETY: the phases were compiled from this kernel, and point into `code`.
    Ok(Box::new(unsafe { Native::new(&kernel, &phases, stack, code) }))
}

/// What `finish` makes of a module, once only the `llvm` dialect is left in it.
fn lowered<T: Send>(text: &str, finish: impl FnOnce(&Session, &Module) -> Result<T> + Send) -> Result<T> {
    on_large_stack(|| {
        let session = Session::new();
        let mut module = session.parse(text)?;
        session.run(&mut module, PASSES)?;
        finish(&session, &module)
    })
}
