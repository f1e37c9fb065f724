//! Executable memory that is freed when it is dropped.

use std::sync::{Mutex, PoisonError};

use cranelift_codegen::Context;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, default_libcall_names};

use super::module::failed;
use crate::Result;
use crate::backend::native::Phase;

/// The mutex is never contended; it makes the module `Sync`.
pub(super) struct Code(Mutex<Option<JITModule>>);

impl Code {
    /// Compiles functions that have the signature of a [`Phase`]. They can be called while the result lives.
    pub fn new(isa: &OwnedTargetIsa, functions: Vec<Function>) -> Result<(Self, Vec<Phase>)> {
        let mut code = Self(Mutex::new(None));
        let module =
            code.module().insert(JITModule::new(JITBuilder::with_isa(isa.clone(), default_libcall_names())));
        let mut ids = Vec::new();
        for function in functions {
            let id = module.declare_anonymous_function(&function.signature).map_err(failed)?;
            module.define_function(id, &mut Context::for_function(function)).map_err(failed)?;
            ids.push(id);
        }
        module.finalize_definitions().map_err(failed)?;
        // SAFETY: each address is the start of finished code with a phase's signature and the host's convention.
        let entry =
            |id| unsafe { std::mem::transmute::<*const u8, Phase>(module.get_finalized_function(id)) };
        let entries = ids.into_iter().map(entry).collect();
        Ok((code, entries))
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
