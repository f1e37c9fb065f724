//! What `narrowcast.torch.calibrate` and the command `calibrate` need of each other's language.

use std::path::PathBuf;

use narrowcast::checkpoint::{self, Statistic};
use narrowcast::cli::CalibrationJob;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyCFunction, PyDict};

use crate::errors::file_exception;

#[pyfunction]
pub fn expect_room_for_calibration(path: PathBuf) -> PyResult<()> {
    checkpoint::expect_room_for_calibration(&path).map_err(file_exception)
}

/// Takes each tensor's name, whether it is i64 and not f32, its shape and its bytes.
#[pyfunction]
pub fn write_calibration(
    py: Python,
    path: PathBuf,
    tensors: Vec<(String, bool, Vec<usize>, PyBackedBytes)>,
) -> PyResult<()> {
    let statistics = tensors
        .iter()
        .map(|(name, is_count, shape, bytes)| Statistic {
            name: name.clone(),
            is_count: *is_count,
            shape: shape.clone(),
            bytes,
        });
    let statistics = Vec::from_iter(statistics);
    py.detach(|| checkpoint::write_calibration(&path, &statistics))
        .map_err(file_exception)
}

/// Hands the command's job to a Python function, whose exception becomes the command's message.
pub fn run_job(calibrator: &Py<PyAny>, job: CalibrationJob) -> Result<u64, String> {
    Python::attach(|py| {
        let call = || {
            let report = job.progress;
            let progress = PyCFunction::new_closure(py, None, None, move |arguments, _| {
                let (done, total) = arguments.extract()?;
                report(done, total);
                PyResult::Ok(())
            })?;
            let keywords = PyDict::new(py);
            keywords.set_item("folder", job.folder)?;
            keywords.set_item("text", job.text)?;
            keywords.set_item("output", job.output)?;
            keywords.set_item("windows", job.windows)?;
            keywords.set_item("window_tokens", job.window_tokens)?;
            keywords.set_item("least_tokens", job.least_tokens)?;
            keywords.set_item("device", job.device)?;
            keywords.set_item("dtype", job.dtype.map(narrowcast::Dtype::name))?;
            keywords.set_item("trust_remote_code", job.trusts_remote_code)?;
            keywords.set_item("progress", progress)?;
            calibrator.bind(py).call((), Some(&keywords))?.extract()
        };
        call().map_err(|error: PyErr| match error.value(py).to_string() {
            message if message.is_empty() => error.to_string(),
            message => message,
        })
    })
}
