//! The kernels of XLA's programs, by their descriptions.
//!
//! A program may come from a cache or from another process, so it can run without having been
//! traced here. Nothing tells when it has run for the last time, so its kernels are all kept.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use crate::errors::Refusal;
use crate::kernel::Kernel;

#[derive(Clone)]
pub struct KeptKernel {
    pub described: Arc<Kernel>,
    pub compiled: narrowcast::Kernel,
}

static KEPT: LazyLock<Mutex<HashMap<String, KeptKernel>>> = LazyLock::new(Mutex::default);

/// Compiles outside the lock, so that one slow recipe does not hold up the others.
pub fn find_or_compile(description: &str) -> Result<KeptKernel, Refusal> {
    let kept = || KEPT.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(found) = kept().get(description) {
        return Ok(found.clone());
    }
    let described = Arc::new(Kernel::from_description(description)?);
    let compiled = described.builder().clone().compile()?;
    let kernel = KeptKernel {
        described,
        compiled,
    };
    kept().insert(description.to_owned(), kernel.clone());
    Ok(kernel)
}
