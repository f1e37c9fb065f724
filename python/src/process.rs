//! What `fork` would break: locks that another thread holds, and threads that the child lacks.
//!
//! Python forks with the GIL, so a lock that is only taken with the GIL is free in the child.
//! Compiling takes locks without it, in the kernel cache and in LLVM, and so do XLA's threads. Such
//! work goes through [`without_forks`], and `fork` waits for it to end.

use std::cell::Cell;
use std::sync::{Mutex, PoisonError, RwLock, RwLockWriteGuard};

use pyo3::prelude::*;
use pyo3::types::PyDict;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::errors::Refusal;

/// A thread that forks is the writer. No thread waits for it with the GIL, which that one needs.
static FORKS: RwLock<()> = RwLock::new(());
/// Rayon's global pool cannot be replaced in a child.
static POOL: Mutex<Option<&'static ThreadPool>> = Mutex::new(None);

thread_local! {
    static FORKING: Cell<Option<RwLockWriteGuard<'static, ()>>> = const { Cell::new(None) };
}

pub fn prepare_for_forks(module: &Bound<PyModule>) -> PyResult<()> {
    let py = module.py();
    let os = py.import("os")?;
    let hooks = PyDict::new(py);
    if cfg!(unix) {
        hooks.set_item("before", wrap_pyfunction!(begin_fork, module)?)?;
        hooks.set_item("after_in_parent", wrap_pyfunction!(end_fork, module)?)?;
        hooks.set_item("after_in_child", wrap_pyfunction!(start_child, module)?)?;
        os.call_method("register_at_fork", (), Some(&hooks))?;
    }
    Ok(())
}

#[pyfunction]
fn begin_fork(py: Python) {
    py.detach(|| FORKING.set(Some(FORKS.write().unwrap_or_else(PoisonError::into_inner))));
}

#[pyfunction]
fn end_fork() {
    FORKING.set(None);
}

#[pyfunction]
fn start_child() {
    *POOL.lock().unwrap_or_else(PoisonError::into_inner) = None;
    end_fork();
}

/// Holds off `fork` during the work. The thread must not have the GIL.
pub fn without_forks<T>(work: impl FnOnce() -> T) -> T {
    let _reader = FORKS.read().unwrap_or_else(PoisonError::into_inner);
    work()
}

/// Runs a compilation without the GIL, and holds off `fork` meanwhile.
pub fn compile<T: Send>(py: Python, work: impl FnOnce() -> T + Send) -> T {
    py.detach(|| without_forks(work))
}

/// This process's threads, which start when they are first needed. The caller has the GIL, or is
/// within [`without_forks`].
pub fn pool() -> Result<&'static ThreadPool, Refusal> {
    let mut pool = POOL.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(started) = *pool {
        return Ok(started);
    }
    let started = ThreadPoolBuilder::new()
        .thread_name(|number| format!("narrowcast-{number}"))
        .build()
        .map_err(|error| Refusal::Runtime(format!("cannot start threads: {error}")))?;
    Ok(pool.insert(Box::leak(Box::new(started))))
}
