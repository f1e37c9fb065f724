//! `narrowcast._native`, the private half of the Python package. The Python half knows the frameworks, checks types
//! and allocates. This half keeps every access inside the arrays that it is given.

mod call;
mod errors;
mod kernel;
mod lending;
mod memory;
mod process;
mod recipe;
mod rules;

use std::ffi::OsString;
use std::io::Write;

use pyo3::prelude::*;

/// The status with which Rust ends a program that panics.
const PANICKED: u8 = 101;

/// Runs the `narrowcast` command, and gives its exit status.
#[pyfunction]
fn run_command(py: Python, arguments: Vec<OsString>) -> u8 {
    let status = py.detach(|| std::panic::catch_unwind(|| narrowcast::cli::main(arguments)));
    // Only a Rust program does this when it ends, and it ignores a failure too.
    let _ = std::io::stdout().flush();
    status.unwrap_or(PANICKED)
}

/// [`process`] relies on the GIL.
#[pymodule(gil_used = true)]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        errors::RecipeError,
        kernel::Kernel,
        recipe::{Recipe, presets},
        rules::describe,
        run_command,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    const HAS_MLIR: bool = cfg!(feature = "mlir");

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        crate::process::prepare_for_forks(module)
    }
}
