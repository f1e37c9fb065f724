//! What `fork` would break: locks that another thread holds, and threads that the child lacks.
//!
//! Python forks with the GIL, so a lock that is only taken with the GIL is free in the child.
//! Compiling takes locks without it, in the kernel cache and in LLVM, so `fork` waits for a
//! compilation to end.

use std::sync::{Mutex, PoisonError};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// A `threading.Lock`.
static COMPILING: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
/// Rayon's global pool cannot be replaced in a child.
static POOL: Mutex<Option<&'static ThreadPool>> = Mutex::new(None);

fn compiling(py: Python<'_>) -> PyResult<&Bound<'_, PyAny>> {
    let new_lock = || {
        py.import("threading")?
            .call_method0("Lock")
            .map(Bound::unbind)
    };
    Ok(COMPILING.get_or_try_init(py, new_lock)?.bind(py))
}

pub fn prepare_for_forks(module: &Bound<PyModule>) -> PyResult<()> {
    let py = module.py();
    let lock = compiling(py)?;
    let os = py.import("os")?;
    let hooks = PyDict::new(py);
    if cfg!(unix) {
        hooks.set_item("before", lock.getattr("acquire")?)?;
        hooks.set_item("after_in_parent", lock.getattr("release")?)?;
        hooks.set_item("after_in_child", wrap_pyfunction!(start_child, module)?)?;
        os.call_method("register_at_fork", (), Some(&hooks))?;
    }
    Ok(())
}

#[pyfunction]
fn start_child(py: Python) -> PyResult<()> {
    *POOL.lock().unwrap_or_else(PoisonError::into_inner) = None;
    compiling(py)?.call_method0("release").map(drop)
}

/// Runs a compilation without the GIL, and holds off `fork` meanwhile.
pub fn compile<T: Send>(py: Python, work: impl FnOnce() -> T + Send) -> PyResult<T> {
    let lock = compiling(py)?;
    lock.call_method0("acquire")?;
    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| py.detach(work)));
    lock.call_method0("release")?;
    Ok(result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}

/// This process's threads, which start when they are first needed.
pub fn pool(_: Python) -> PyResult<&'static ThreadPool> {
    let mut pool = POOL.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(started) = *pool {
        return Ok(started);
    }
    let started = ThreadPoolBuilder::new()
        .thread_name(|number| format!("narrowcast-{number}"))
        .build();
    let started = started
        .map_err(|error| PyRuntimeError::new_err(format!("cannot start threads: {error}")))?;
    Ok(pool.insert(Box::leak(Box::new(started))))
}
