//! `narrowcast._native`, the private half of the Python package. The Python half knows the
//! frameworks, checks types and allocates. This half keeps every access inside the arrays that it
//! is given.

mod calibrate;
mod call;
mod convert;
mod errors;
mod files;
mod gguf;
#[cfg(all(feature = "mlir", target_env = "gnu"))]
mod glibc;
mod kernel;
mod lending;
mod memory;
mod powers;
mod process;
mod recipe;
mod reports;
mod rules;
mod xla;

use std::ffi::OsString;
use std::io::Write;
use std::panic::AssertUnwindSafe;

use narrowcast_ir::internal::DefaultFloatMode;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

/// The status with which Rust ends a program that panics.
const PANICKED: u8 = 101;

/// Runs the `narrowcast` command, and gives its exit status. `calibrator` runs a model for it.
#[pyfunction]
#[pyo3(signature = (arguments, calibrator = None))]
fn run_command(py: Python, arguments: Vec<OsString>, calibrator: Option<Py<PyAny>>) -> u8 {
    let run = || match &calibrator {
        Some(own) => {
            narrowcast::cli::main_with(arguments, Some(&|job| calibrate::run_job(own, job)))
        }
        None => narrowcast::cli::main(arguments),
    };
    let status = py.detach(|| std::panic::catch_unwind(AssertUnwindSafe(run)));
    // Only a Rust program does this when it ends, and it ignores a failure too.
    let _ = std::io::stdout().flush();
    status.unwrap_or(PANICKED)
}

/// Calls a function that converts numbers, so that it keeps subnormals whatever the thread's
/// floating-point mode is.
#[pyfunction]
#[pyo3(signature = (function, *arguments))]
fn in_default_float_mode<'py>(
    function: &Bound<'py, PyAny>,
    arguments: &Bound<'py, PyTuple>,
) -> PyResult<Bound<'py, PyAny>> {
    let _mode = DefaultFloatMode::enter();
    function.call1(arguments)
}

/// [`process`] relies on the GIL.
#[pymodule(gil_used = true)]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        calibrate::{expect_room_for_calibration, write_calibration},
        convert::convert_checkpoint,
        errors::RecipeError,
        files::{read_file, write_file},
        gguf::convert_gguf,
        in_default_float_mode,
        kernel::Kernel,
        recipe::{Recipe, presets},
        reports::{compare, default_recipes, diff, explain},
        rules::{describe, scale_positions},
        run_command,
        xla::xla_handler,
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
