//! The files of `narrowcast quantize`, for `save_file` and `load_file`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use narrowcast::Packing;
use narrowcast::bindings::files::{FileReader, FileWriter, PlainEntry, QuantizedEntry};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyByteArray;

use crate::call::Grouping;
use crate::errors::{file_exception, named};
use crate::recipe::Recipe;
use crate::rules::Form;

/// A quantized tensor's name, recipe, type, shape and form.
type Declared<'py> = (String, PyRef<'py, Recipe>, String, Vec<usize>, Form);

/// `bytes_of` gives a stored tensor's bytes by its name, so that only one is copied at a time.
#[pyfunction]
pub fn write_file(
    py: Python,
    path: PathBuf,
    quantized: Vec<Declared>,
    plain: Vec<PlainEntry>,
    metadata: BTreeMap<String, String>,
    bytes_of: &Bound<PyAny>,
) -> PyResult<()> {
    let mut entries = Vec::new();
    for (name, recipe, dtype, shape, form) in quantized {
        entries.push(QuantizedEntry {
            name,
            dtype: named(&dtype)?,
            shape,
            recipe: recipe.0.clone(),
            packing: form.packing,
            scale_layout: form.scale_layout,
            outputs: form.outputs,
            is_stack: form.grouping == Grouping::Stack,
            is_version_1: false,
        });
    }
    let mut writer = FileWriter::create(&path, entries, plain, metadata).map_err(file_exception)?;
    while let Some(name) = writer.next_name() {
        let bytes: PyBackedBytes = bytes_of.call1((name,))?.extract()?;
        py.detach(|| writer.write_next(&bytes))
            .map_err(file_exception)?;
    }
    py.detach(|| writer.finish()).map_err(file_exception)
}

/// What a file says about a quantized tensor.
#[derive(IntoPyObject)]
pub struct Described {
    name: String,
    recipe: String,
    dtype: &'static str,
    shape: Vec<usize>,
    packed: bool,
    scale_layout: &'static str,
    directions: &'static str,
    stack: bool,
    is_version_1: bool,
}

type Contents<'py> = Vec<(PlainEntry, Bound<'py, PyByteArray>)>;

/// The quantized tensors, and every stored tensor with its bytes.
#[pyfunction]
pub fn read_file(py: Python<'_>, path: PathBuf) -> PyResult<(Vec<Described>, Contents<'_>)> {
    let reader = FileReader::open(&path).map_err(file_exception)?;
    let mut contents = Vec::new();
    for (entry, size) in reader.tensors() {
        py.check_signals()?;
        let fill = |buffer: &mut [u8]| reader.read(&entry.0, buffer).map_err(file_exception);
        let bytes = PyByteArray::new_with(py, size, fill)?;
        contents.push((entry, bytes));
    }
    let describe = |entry: QuantizedEntry| Described {
        name: entry.name,
        recipe: entry.recipe.to_string(),
        dtype: entry.dtype.name(),
        shape: entry.shape,
        packed: entry.packing == Packing::Dense,
        scale_layout: entry.scale_layout.name(),
        directions: entry.outputs.name(),
        stack: entry.is_stack,
        is_version_1: entry.is_version_1,
    };
    Ok((
        reader.quantized.into_iter().map(describe).collect(),
        contents,
    ))
}
