//! The Cranelift back end: a loop nest around the lane program, in 128-bit vectors.

mod call;
mod elements;
mod emitter;
mod float_mode;
pub(crate) mod inline;
mod instructions;
mod isa;
mod jit;
mod lanes;
mod module;
#[cfg(feature = "aot")]
pub(super) mod object;
mod packing;
mod phases;
mod reduce;
mod reducer;
mod routines;
mod stream;
mod survey;
mod table;
mod trouble;

use cranelift_module::{FuncId, Module};
pub(crate) use float_mode::define_exchange;
pub(super) use isa::host_isa;
pub(crate) use isa::vectors_of;
use narrowcast_ir::internal::{Target, on_spare_stack};
pub(crate) use routines::call;

use super::cpu::{CpuKernel, Vectors};
use super::entry::Exports;
use super::frames::Frames;
use super::native::Native;
use super::{Engine, Spec};
use crate::Result;
use crate::name::Name;

pub(super) fn vectors() -> Vectors {
    Vectors {
        target: Target::default(),
        register_bytes: emitter::VECTOR,
        #[cfg(feature = "mlir")]
        has_palettes: false,
    }
}

pub(super) fn compile(spec: &Spec) -> Result<Box<dyn Engine>> {
    let (isa, kernel) = (host_isa()?, CpuKernel::new(spec, &vectors())?);
    let (code, phases, stack) = jit::Code::new(isa, &kernel)?;
    // SAFETY: the phases were compiled from this kernel, and point into `code`.
    Ok(Box::new(unsafe { Native::new(&kernel, &phases, stack, code) }))
}

/// Defines a kernel's C functions in another compiler's module, and returns their names and ids, and the number of
/// phases. A refusal leaves the module as it was.
pub(crate) fn define(
    module: &mut dyn Module,
    name: &Name,
    spec: &Spec,
) -> Result<(Vec<(String, FuncId)>, usize)> {
    on_spare_stack(|| {
        let isa = vectors_of(module.isa())?;
        let exports = Exports::new(name, std::slice::from_ref(spec), None, &vectors())?;
        let functions = module::define(module, &exports, &*isa, &mut Frames::default())?;
        Ok((functions, exports.operations[0].phase_count()))
    })
}

fn failed(error: cranelift_module::ModuleError) -> crate::Error {
    crate::Error::Compile(format!("{error:?}"))
}
