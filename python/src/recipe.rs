//! Recipes and presets.

use std::path::PathBuf;

use narrowcast::{Chip, Dtype, Extent, Operation, Packing, ParamValue, Preset, Rounding, aot};
use narrowcast_ir::internal::{Extreme, Formula, Node, edit};
use pyo3::prelude::*;

use crate::errors::{exception, named, recipe_exception};
use crate::powers::Powers;

#[pyclass(frozen, eq, hash, module = "narrowcast._native")]
#[derive(PartialEq, Hash)]
pub struct Recipe(pub narrowcast::Recipe);

#[derive(FromPyObject)]
enum Setting {
    Switch(bool),
    Number(f32),
}

#[pymethods]
impl Recipe {
    /// A preset or text, or `None` for what may yet be a file.
    #[staticmethod]
    fn parse(spec: &str) -> Option<Self> {
        spec.parse().ok().map(Self)
    }

    /// All that the command's `--recipe` takes.
    #[staticmethod]
    fn load(spec: &str) -> PyResult<Self> {
        narrowcast::Recipe::load(spec)
            .map(Self)
            .map_err(recipe_exception)
    }

    #[staticmethod]
    fn from_file(path: PathBuf) -> PyResult<Self> {
        narrowcast::Recipe::from_file(path)
            .map(Self)
            .map_err(recipe_exception)
    }

    fn with_param(&self, name: &str, value: Setting) -> PyResult<Self> {
        let value = match value {
            Setting::Switch(truth) => ParamValue::Switch(truth),
            Setting::Number(number) => ParamValue::Number(number),
        };
        self.0
            .with_param(name, value)
            .map(Self)
            .map_err(recipe_exception)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn text(&self) -> String {
        self.0.to_string()
    }

    /// Whether the recipe has an `x` that is not its input.
    fn has_x(&self) -> bool {
        let definition = self.0.definition(Dtype::F32);
        let changes = |x: &Formula| !matches!(definition.nodes[x.result], Node::Input);
        definition.prepared.as_ref().is_some_and(changes)
    }

    /// The length and the text of the row output's rotation, and of the column output's.
    fn rotations(&self) -> [Option<(usize, String)>; 2] {
        let rotations = self.0.definition(Dtype::F32).rotations;
        rotations.map(|own| own.map(|own| (own.size, own.to_string())))
    }

    /// A side is `None` for a whole axis.
    fn tile(&self) -> [Option<usize>; 2] {
        self.0.tile().sides().map(Extent::fixed)
    }

    fn outermost_tile(&self) -> [Option<usize>; 2] {
        self.0.outermost_tile().sides().map(Extent::fixed)
    }

    /// The least rows and columns that cut through no tile, other than along a side that is `*`.
    fn grain(&self) -> [usize; 2] {
        self.0.definition(Dtype::F32).tiling.grain()
    }

    /// The text of the recipe for a shard, and for each extreme that it takes of the whole tensor,
    /// the input's name. `None` if a shard needs more than those.
    fn for_shards(&self) -> Option<(String, Vec<(&'static str, String)>)> {
        let (recipe, extremes) = edit::with_given_extremes(&self.0)?;
        let input = |extreme: Extreme| (extreme.name(), format!("{}{extreme}", edit::WHOLE));
        Some((
            recipe.to_string(),
            extremes.into_iter().map(input).collect(),
        ))
    }

    /// If a value is its code times a power of its tile's scale and perhaps a factor that the tensor
    /// shares: that power, and whether there is such a factor.
    fn scaling(&self) -> Option<(i32, bool)> {
        let definition = self.0.definition(Dtype::F32);
        let Powers {
            code,
            scale,
            has_factor,
        } = Powers::of_value(definition)?;
        (code == 1).then_some((scale, has_factor))
    }

    fn is_stochastic(&self) -> bool {
        self.0.cast().rounding == Rounding::Stochastic
    }

    /// The text of `compile --emit LANGUAGE`.
    fn source(
        &self,
        language: &str,
        name: &str,
        operations: Vec<String>,
        types: (String, String),
        packed: bool,
        chip: Option<&str>,
    ) -> PyResult<String> {
        let packing = if packed {
            Packing::Dense
        } else {
            Packing::Unpacked
        };
        let operations = operations
            .iter()
            .map(|name| named::<Operation>(&name.replace('_', "-")));
        let mut builder = aot::Builder::new(&self.0, named(&types.0)?)
            .name(name)
            .output(named(&types.1)?)
            .packing(packing)
            .operations(operations.collect::<Result<Vec<_>, _>>()?);
        if let Some(chip) = chip {
            builder = builder.target(named::<Chip>(chip)?.into());
        }
        let file = builder.source(named(language)?).map_err(exception)?;
        Ok(String::from_utf8_lossy(&file.bytes).into_owned())
    }

    fn warnings(&self) -> Vec<String> {
        self.0.warnings().iter().map(ToString::to_string).collect()
    }
}

/// Each preset's name and summary.
#[pyfunction]
pub fn presets() -> Vec<(&'static str, &'static str)> {
    Preset::all()
        .iter()
        .map(|preset| (preset.name(), preset.summary()))
        .collect()
}
