//! Executable memory that is freed when it is dropped.

use std::sync::{Mutex, PoisonError};

use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::default_libcall_names;

use super::failed;
use super::module::define_locals;
use crate::Result;
use crate::backend::cpu::CpuKernel;
use crate::backend::frames::{Frames, StackUse};
use crate::backend::phase::Phase;

const NAME: &str = "narrowcast";

/// The mutex is never contended; it makes the module `Sync`.
pub(super) struct Code(Mutex<Option<JITModule>>);

impl Code {
    /// Returns the kernel's phases too, which can be called while the code lives, and the stack that they take.
    pub fn new(isa: &OwnedTargetIsa, kernel: &CpuKernel) -> Result<(Self, Vec<Phase>, StackUse)> {
        let mut code = Self(Mutex::new(None));
        let module =
            code.module().insert(JITModule::new(JITBuilder::with_isa(isa.clone(), default_libcall_names())));
        let mut frames = Frames::default();
        let ids = define_locals(module, kernel.functions(NAME), &**isa, &mut frames)?;
        module.finalize_definitions().map_err(failed)?;
        // SAFETY: each address is the start of finished code with a phase's signature and the host's convention.
        let entry =
            |id| unsafe { std::mem::transmute::<*const u8, Phase>(module.get_finalized_function(id)) };
        let entries = kernel.phases().iter().map(|phase| entry(ids[&phase.symbol(NAME)])).collect();
        Ok((code, entries, kernel.stack_use(NAME, &frames, 0)))
    }

    fn module(&mut self) -> &mut Option<JITModule> {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        if let Some(module) = self.module().take() {
            // SAFETY: the entries are kept beside this value and called only through a borrow of it.
            unsafe { module.free_memory() }
        }
    }
}
