//! What the user asks for.

use super::scheme::{Container, NamedRecipe, Scheme, Weighting};
use super::search::searching;
use super::short_names::short_name;
use crate::file::calibration::MAKE_ONE;
use crate::file::{Calibration, FileError, IMPORTANCE, Pattern, Result, derived};
use crate::{Preset, Recipe, Tile};

const MAX_GROUP_SIZE: usize = u16::MAX as usize;

/// A [`Recipe`], or a string as the command's `--recipe` takes it: `fp8`, `fp8-block`, `mxfp8`,
/// `mxfp4`, `nvfp4` or `w4a16`; or a preset's name, a `.recipe` file or recipe text.
#[derive(Clone, Debug)]
pub struct RecipeChoice(Spelling);

#[derive(Clone, Debug)]
enum Spelling {
    Spec(String),
    Recipe(Recipe),
}

impl From<String> for RecipeChoice {
    fn from(spec: String) -> Self {
        Self(Spelling::Spec(spec))
    }
}

impl From<&str> for RecipeChoice {
    fn from(spec: &str) -> Self {
        spec.to_owned().into()
    }
}

impl From<Recipe> for RecipeChoice {
    fn from(recipe: Recipe) -> Self {
        Self(Spelling::Recipe(recipe))
    }
}

impl From<&Recipe> for RecipeChoice {
    fn from(recipe: &Recipe) -> Self {
        recipe.clone().into()
    }
}

impl NamedRecipe {
    pub fn load(
        choice: &RecipeChoice,
        container: Option<Container>,
        activations: bool,
    ) -> Result<Self> {
        let by_own_name = |recipe: Recipe| Self {
            label: recipe.name().to_owned(),
            full_name: recipe.name().to_owned(),
            recipe,
            stores_input_scale: activations,
        };
        let spec = match &choice.0 {
            Spelling::Spec(text) if text.contains('{') => {
                return Ok(by_own_name(Recipe::load(text)?));
            }
            Spelling::Spec(spec) => spec,
            Spelling::Recipe(recipe) => return Ok(by_own_name(recipe.clone())),
        };
        let label = spec.trim().to_owned();
        let Some(short) = short_name(spec, container) else {
            let preset = Preset::find(spec).map(|preset| preset.name().to_owned());
            return Ok(Self {
                full_name: preset.unwrap_or_else(|_| label.clone()),
                label,
                ..by_own_name(Recipe::load(spec)?)
            });
        };
        let mut recipe = Recipe::load(&short.preset)?;
        let mut full_name = short.preset;
        if activations && short.is_static_by_tensor {
            recipe = derived::with_tile(&recipe, Tile::TENSOR)?;
            full_name += &format!(" in the tile {}", Tile::TENSOR);
        }
        Ok(Self {
            label,
            full_name,
            recipe,
            stores_input_scale: activations && short.takes_input_scale,
        })
    }
}

pub(super) struct ModelChoices {
    pub recipe: NamedRecipe,
    pub layers: Vec<(Pattern, NamedRecipe)>,
    pub ignore: Vec<Pattern>,
    pub include: Vec<Pattern>,
    pub group_size: Option<usize>,
    pub container: Option<Container>,
    /// Whether to go on with a result that transformers or vLLM would not load.
    pub skips_load_checks: bool,
    pub calibration: Option<Calibration>,
    pub activations: bool,
    pub kv_cache: bool,
}

impl ModelChoices {
    /// The scheme of each recipe, and their container.
    pub(super) fn schemes(&self) -> Result<(Vec<Scheme>, Container)> {
        let recipes = [&self.recipe]
            .into_iter()
            .chain(self.layers.iter().map(|(_, recipe)| recipe));
        let mut schemes = recipes
            .cloned()
            .map(Scheme::new)
            .collect::<Result<Vec<_>>>()?;
        if let Some(size) = self.group_size {
            if !(1..=MAX_GROUP_SIZE).contains(&size) {
                return Err(FileError::Choice(format!(
                    "a group or block size is from 1 to {MAX_GROUP_SIZE}, not {size}"
                )));
            }
            if schemes.iter().all(|scheme| scheme.resized(size).is_none()) {
                let name = schemes[0].form.name();
                return Err(FileError::Choice(format!(
                    "a group or block size is for `w4a16` and `fp8-block`; {name} has no choice of tile"
                )));
            }
            let resize = |scheme: Scheme| scheme.resized(size).unwrap_or(Ok(scheme));
            schemes = schemes.into_iter().map(resize).collect::<Result<_>>()?;
        }
        let is_uniform = schemes.iter().all(|scheme| scheme.form == schemes[0].form);
        let default = if is_uniform {
            schemes[0].container()
        } else {
            Container::CompressedTensors
        };
        let container = self.container.unwrap_or(default);
        schemes
            .iter()
            .try_for_each(|scheme| scheme.expect_in(container))?;
        if container == Container::Transformers && !is_uniform {
            return Err(FileError::Choice(
                "transformers' container has one block size and one kind of scale for all layers"
                    .into(),
            ));
        }
        Ok((schemes, container))
    }

    /// The scheme with a search by weighted error, if there are statistics for one.
    pub(super) fn weighted(&self, scheme: Scheme) -> Result<Scheme> {
        match (&self.calibration, scheme.weighting) {
            (Some(_), Weighting::None) => searching(scheme),
            (None, Weighting::Own) => Err(FileError::Choice(format!(
                "`{}` has the input `{IMPORTANCE}`, which a checkpoint takes from --calibration FILE; {MAKE_ONE}",
                scheme.label
            ))),
            _ => Ok(scheme),
        }
    }
}
