//! How a recipe's arrays follow from a tensor's shape. Python does the arithmetic, since its sizes
//! may be symbols.

use narrowcast::bindings::arrays::{self, ArrayOwner, ArrayRule};
use narrowcast::{Kernel, KernelBuilder, Operation, Outputs, Packing, Part, ScaleLayout};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::call::Grouping;
use crate::errors::{exception, named};
use crate::recipe::Recipe;

/// The fields of `narrowcast._arrays.ArrayRule`.
#[derive(IntoPyObject)]
pub struct Rule {
    name: String,
    role: &'static str,
    per: &'static str,
    format: String,
    bits: u32,
    tile: (Option<usize>, Option<usize>),
    is_transposed: bool,
    padding: Option<(usize, usize)>,
    ratio: Option<(usize, usize)>,
}

impl From<ArrayRule> for Rule {
    fn from(rule: ArrayRule) -> Self {
        Self {
            name: rule.name,
            role: match rule.owner {
                ArrayOwner::Part(part) if Part::FIELDS.contains(&part) => "field",
                ArrayOwner::Part(_) => "part",
                ArrayOwner::Extra(extra) if extra.is_output => "output",
                ArrayOwner::Extra(_) => "input",
            },
            per: if rule.is_blocks {
                "block"
            } else {
                rule.per.name()
            },
            format: rule.format.to_string(),
            bits: rule.bits,
            tile: (rule.tile.rows.fixed(), rule.tile.columns.fixed()),
            is_transposed: rule.is_transposed,
            padding: rule.padding.map(Into::into),
            ratio: rule.ratio,
        }
    }
}

/// The argument `packed`.
#[derive(FromPyObject)]
enum Packed {
    #[pyo3(annotation = "bool")]
    Flag(bool),
    #[pyo3(annotation = "str")]
    Name(String),
}

impl Packed {
    fn packing(&self) -> PyResult<Packing> {
        match self {
            Self::Flag(true) => Ok(Packing::Dense),
            Self::Flag(false) => Ok(Packing::Unpacked),
            Self::Name(name) if name == Packing::Ggml.name() => Ok(Packing::Ggml),
            Self::Name(name) => Err(PyValueError::new_err(format!(
                "`packed` is True, False, None or \"ggml\", not {name:?}"
            ))),
        }
    }
}

/// A `narrowcast._form.Form`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Form {
    pub packing: Packing,
    pub scale_layout: ScaleLayout,
    pub outputs: Outputs,
    pub grouping: Grouping,
}

impl FromPyObject<'_, '_> for Form {
    type Error = PyErr;

    fn extract(form: Borrowed<PyAny>) -> PyResult<Self> {
        let word = |name| form.getattr(name)?.extract::<String>();
        Ok(Self {
            packing: form.getattr("packed")?.extract::<Packed>()?.packing()?,
            scale_layout: named(&word("scale_layout")?)?,
            outputs: named(&word("directions")?)?,
            grouping: named(&word("grouping")?)?,
        })
    }
}

impl Form {
    pub fn apply(self, builder: KernelBuilder) -> KernelBuilder {
        builder
            .packing(self.packing)
            .scale_layout(self.scale_layout)
            .outputs(self.outputs)
            .grouped(self.grouping != Grouping::None)
    }

    fn quantizer(self, recipe: &Recipe, wide: &str) -> PyResult<KernelBuilder> {
        let builder = self.apply(Kernel::builder(
            &recipe.0,
            Operation::Quantize,
            named(wide)?,
        ));
        arrays::check(&builder).map_err(exception)?;
        Ok(builder)
    }
}

/// The parts, the fields, and then the recipe's inputs and outputs, in the order in which a kernel
/// takes them.
#[pyfunction]
pub fn describe(recipe: &Recipe, wide: &str, form: Form) -> PyResult<Vec<Rule>> {
    let rules = arrays::rules(&form.quantizer(recipe, wide)?);
    Ok(rules.into_iter().map(Rule::from).collect())
}

/// Where a scale layout has each entry of a part's grid, as 64-bit integers.
#[pyfunction]
pub fn scale_positions<'py>(
    py: Python<'py>,
    recipe: &Recipe,
    wide: &str,
    form: Form,
    part: &str,
    matrix: [usize; 2],
    in_version_1: bool,
) -> PyResult<Bound<'py, PyBytes>> {
    let builder = form.quantizer(recipe, wide)?;
    let positions =
        arrays::scale_positions(&builder, named(part)?, matrix, in_version_1).map_err(exception)?;
    let words = positions
        .into_iter()
        .flat_map(|at| (at as u64).to_ne_bytes());
    Ok(PyBytes::new(py, &Vec::from_iter(words)))
}
