//! `compare`, `explain` and `diff`.

use std::collections::BTreeMap;

use narrowcast::bindings::reports::{self, Inputs, NumberKind, Tensors, WideTensor};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::convert::supervised;
use crate::errors::{exception, named};
use crate::process;
use crate::recipe::Recipe;

/// A tensor's type, shape and bytes.
#[derive(FromPyObject)]
pub struct Wide(String, Vec<usize>, PyBackedBytes);

impl Wide {
    fn tensor(&self) -> PyResult<WideTensor<'_>> {
        Ok(WideTensor {
            dtype: named(&self.0)?,
            shape: self.1.clone(),
            bytes: &self.2,
        })
    }
}

#[pyfunction]
pub fn default_recipes() -> Vec<&'static str> {
    reports::DEFAULT_RECIPES.to_vec()
}

/// The figures of `narrowcast.Comparison`.
#[derive(IntoPyObject)]
pub struct Comparison {
    bits_per_value: f64,
    sqnr_db: f64,
    max_error: f64,
    clipped_share: f64,
    flushed_share: f64,
    lost_values: u64,
    gb_per_s: f64,
    tensors: Vec<(String, f64)>,
}

/// `tensors` yields names with their tensors.
#[pyfunction]
pub fn compare(
    tensors: &Bound<PyAny>,
    recipes: Vec<PyRef<Recipe>>,
    inputs: Inputs,
    backend: &str,
    threads: usize,
    seed: u64,
) -> PyResult<Vec<Comparison>> {
    let mut gathered = Tensors::default();
    for item in tensors.try_iter()? {
        let (name, wide): (String, Wide) = item?.extract()?;
        gathered.add(name, wide.tensor()?).map_err(exception)?;
    }
    let recipes = Vec::from_iter(recipes.iter().map(|recipe| recipe.0.clone()));
    let execution = (named(backend)?, threads);
    let found = supervised(tensors.py(), None, |status| {
        reports::compare(
            gathered,
            &recipes,
            (inputs, seed),
            execution,
            status.observer(),
        )
    })?;
    let convert = |own: reports::Comparison| Comparison {
        bits_per_value: own.bits_per_value,
        sqnr_db: own.sqnr_db,
        max_error: own.max_error,
        clipped_share: own.clipped_share,
        flushed_share: own.flushed_share,
        lost_values: own.lost_values,
        gb_per_s: own.gb_per_s,
        tensors: own.tensors,
    };
    Ok(found.into_iter().map(convert).collect())
}

/// A step's name, what it has a value for, NumPy's type, and the values.
type Step = (String, &'static str, &'static str, Vec<f64>);

#[pyfunction]
pub fn explain(
    py: Python,
    x: Wide,
    recipe: &Recipe,
    inputs: Inputs,
    seed: u64,
) -> PyResult<Vec<Step>> {
    let x = x.tensor()?;
    let steps = py.detach(|| reports::explain(&x, &recipe.0, &inputs, seed));
    let convert = |step: reports::StepValues| {
        let dtype = match step.kind {
            NumberKind::Float => "float32",
            NumberKind::Truth => "bool",
            NumberKind::Bits => "uint32",
        };
        (step.name, step.per.name(), dtype, step.values)
    };
    Ok(steps.map_err(exception)?.into_iter().map(convert).collect())
}

/// The tensor's shape and values, the element, the array's name, and both results.
type SmallCase = ([usize; 2], Vec<f32>, [usize; 2], String, [f32; 2]);
type Difference = (Vec<String>, Vec<(String, [usize; 2])>, Option<SmallCase>);

#[pyfunction]
pub fn diff(
    py: Python,
    recipes: [PyRef<Recipe>; 2],
    x: Option<Wide>,
    dtype: &str,
    inputs: BTreeMap<String, f64>,
) -> PyResult<Difference> {
    let recipes = recipes.map(|recipe| recipe.0.clone());
    let x = x.as_ref().map(Wide::tensor).transpose()?;
    let (dtype, pool) = (named(dtype)?, process::pool()?);
    let run = || pool.install(|| reports::diff(recipes, x.as_ref(), dtype, inputs));
    let found = process::compile(py, run).map_err(exception)?;
    let example = found
        .example
        .map(|own| (own.shape, own.values, own.element, own.array, own.results));
    Ok((found.unlike, found.counts, example))
}
