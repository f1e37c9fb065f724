//! What kernels do to the whole process, which is why these tests have their own and take turns.

mod allocations;
#[cfg(all(target_os = "linux", feature = "mlir"))]
mod background;
#[cfg(target_os = "linux")]
mod code;
#[cfg(target_os = "linux")]
mod growth;
#[cfg(target_os = "linux")]
mod pages;

use std::sync::{Mutex, MutexGuard, PoisonError};

use narrowcast::Backend;

/// Waits until no other test runs, and empties the cache.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    narrowcast::clear_cache();
    turn
}

/// A GPU's back end stages each call's buffers, and its code is not the process's. Even looking for
/// a driver may make every stack executable, which would count as code.
fn compiled_backends() -> impl Iterator<Item = Backend> {
    [Backend::Cranelift]
        .into_iter()
        .chain(cfg!(feature = "mlir").then_some(Backend::Llvm))
}
