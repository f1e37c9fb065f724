//! The Cranelift back end: a loop nest around the lane program, in 128-bit vectors.

mod elements;
mod emitter;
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
pub(super) use isa::host_isa;
pub(crate) use isa::vectors_of;
use narrowcast_ir::internal::Target;

use super::entry::Exports;
use super::native::Native;
use super::{Engine, Spec};
use crate::Result;
use crate::name::Name;
use crate::schedule::Schedule;

pub(super) fn schedule(spec: &Spec) -> Result<Schedule> {
    Schedule::new(
        spec.stages(spec.plain_step("cranelift")?, &Target::default())?.legalized,
        spec.signature.recipe.tile(),
        emitter::VECTOR,
    )
}

pub(super) fn compile(spec: &Spec) -> Result<Box<dyn Engine>> {
    let (isa, schedule) = (host_isa()?, schedule(spec)?);
    let (code, phases) = jit::Code::new(isa, phases::build(spec, &schedule, isa.default_call_conv()))?;
    // SAFETY: the phases were compiled from this spec and schedule, and point into `code`.
    Ok(Box::new(unsafe { Native::new(spec, &schedule, &phases, code) }))
}

/// Defines a kernel's C functions in another compiler's module, and returns their names and ids, and the number of
/// phases. A refusal leaves the module as it was.
pub(crate) fn define(
    module: &mut dyn Module,
    name: &Name,
    spec: &Spec,
) -> Result<(Vec<(String, FuncId)>, usize)> {
    let vectors = vectors_of(module.isa())?;
    let exports = Exports::new(name, std::slice::from_ref(spec), None, schedule)?;
    Ok((module::define(module, &exports, &*vectors)?, exports.operations[0].phases().len()))
}
