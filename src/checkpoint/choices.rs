//! What the user asks for.

use super::scheme::{Container, Scheme};
use crate::Recipe;
use crate::file::{FileError, Pattern, Result};

/// Each recipe comes with what messages call it.
pub(crate) struct ModelChoices {
    pub recipe: (String, Recipe),
    pub layers: Vec<(Pattern, (String, Recipe))>,
    pub ignore: Vec<Pattern>,
    pub include: Vec<Pattern>,
    pub group_size: Option<usize>,
    pub container: Option<Container>,
    /// Whether to go on with a result that transformers or vLLM would not load.
    pub skips_load_checks: bool,
}

impl ModelChoices {
    /// The scheme of each recipe, and their container.
    pub(super) fn schemes(&self) -> Result<(Vec<Scheme>, Container)> {
        let recipes = [&self.recipe]
            .into_iter()
            .chain(self.layers.iter().map(|(_, recipe)| recipe));
        let mut schemes = recipes
            .map(|(label, recipe)| Scheme::new(label, recipe))
            .collect::<Result<Vec<_>>>()?;
        if let Some(size) = self.group_size {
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
}
