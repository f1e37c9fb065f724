//! The conversion of GGUF models.

use std::path::PathBuf;

use narrowcast::gguf::{Conversion, Summary};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::convert::supervised;
use crate::errors::named;

/// Gives the fields of `GgufSummary`. Without an output, it only plans.
#[pyfunction]
#[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub fn convert_gguf<'py>(
    py: Python<'py>,
    input: PathBuf,
    output: Option<PathBuf>,
    mix: String,
    imatrix: Option<PathBuf>,
    pure: bool,
    tensor_types: Vec<(String, String)>,
    output_tensor_type: Option<String>,
    token_embedding_type: Option<String>,
    leave_output_tensor: bool,
    backend: &str,
    threads: usize,
    progress: Option<Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyDict>> {
    let mut conversion = Conversion::new(input, mix)
        .pure(pure)
        .leave_output_tensor(leave_output_tensor)
        .backend(named(backend)?)
        .threads(threads);
    conversion = imatrix.into_iter().fold(conversion, Conversion::imatrix);
    conversion = output_tensor_type
        .into_iter()
        .fold(conversion, Conversion::output_tensor_type);
    conversion = token_embedding_type
        .into_iter()
        .fold(conversion, Conversion::token_embedding_type);
    for (pattern, name) in tensor_types {
        conversion = conversion.tensor_type(pattern, name);
    }
    let summary = supervised(py, progress, |status| match output {
        Some(output) => conversion.progress(status.observer()).run(output),
        None => conversion.plan(),
    })?;
    fields(py, summary)
}

fn fields(py: Python, summary: Summary) -> PyResult<Bound<PyDict>> {
    let fields = PyDict::new(py);
    fields.set_item("mix", summary.mix)?;
    fields.set_item("input_bytes", summary.input_bytes)?;
    fields.set_item("output_bytes", summary.output_bytes)?;
    fields.set_item("bits_per_value", summary.bits_per_value())?;
    fields.set_item("warnings", summary.warnings)?;
    let tensors = summary.tensors.into_iter().map(|own| {
        (
            own.name,
            own.shape,
            own.input_type,
            own.output_type,
            own.output_bytes,
            own.has_importance,
        )
    });
    fields.set_item("tensors", Vec::from_iter(tensors))?;
    Ok(fields)
}
