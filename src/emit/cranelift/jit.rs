//! Executable memory that is freed when it is dropped.

use std::sync::{LazyLock, Mutex, PoisonError};

use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::default_libcall_names;

use super::isa::with_vectors;
use super::linker::failed;
use super::module::define;
use crate::emit::Compiled;
use crate::loops::Function;
use crate::{Backend, Error, Result};

/// The mutex is never contended; it makes the module `Sync`.
struct OwnedCode(Mutex<Option<JITModule>>);

/// Compiles functions for this machine, and finds the `wanted` ones.
pub(crate) fn jit(functions: &[Function], wanted: &[String]) -> Result<Compiled> {
    let isa = host_isa()?;
    let mut code = OwnedCode(Mutex::new(None));
    let module = code.module().insert(JITModule::new(JITBuilder::with_isa(
        isa.clone(),
        default_libcall_names(),
    )));
    let (ids, frames) = define(module, functions, &**isa)?;
    module.finalize_definitions().map_err(failed)?;
    let addresses = wanted
        .iter()
        .map(|name| module.get_finalized_function(ids[name]).expose_provenance())
        .collect();
    Ok(Compiled {
        addresses,
        frames,
        code: Box::new(code),
    })
}

impl OwnedCode {
    fn module(&mut self) -> &mut Option<JITModule> {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for OwnedCode {
    fn drop(&mut self) {
        if let Some(module) = self.module().take() {
            // SAFETY: the addresses are kept beside this value and called only through a borrow of
            // it.
            unsafe { module.free_memory() }
        }
    }
}

pub(crate) fn host_isa() -> Result<&'static OwnedTargetIsa> {
    static HOST: LazyLock<Result<OwnedTargetIsa, String>> = LazyLock::new(|| {
        cranelift_native::builder()
            .map_err(str::to_owned)
            .and_then(with_vectors)
    });
    HOST.as_ref().map_err(|reason| Error::Unavailable {
        backend: Backend::Cranelift,
        reason: reason.clone(),
    })
}
