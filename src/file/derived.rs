//! Recipes that are derived from the user's. A *probe* stores the answer to a question about each
//! element as its residual.

use narrowcast_ir::internal::edit;

use super::{FileError, Result};
use crate::{Dtype, Expr, Format, Part, Recipe, RecipeBuilder, Tile};

pub(crate) fn with_tile(recipe: &Recipe, tile: Tile) -> Result<Recipe> {
    edit::without_tile(recipe)
        .tile(tile)
        .build()
        .map_err(FileError::Derived)
}

/// A probe whose values are NaN where the prepared and rotated `x` is not finite, and else 0.
pub(super) fn overflow_probe(recipe: &Recipe) -> Result<Recipe> {
    let residual = Expr::call("is_finite", [Expr::x()]).select(0.0, 1.0);
    let value = Expr::name("residual").equals(0.0).select(0.0, f32::NAN);
    let builder = edit::without_residual_and_value(recipe).residual(Format::UINT8, residual);
    builder.value(value).build().map_err(FileError::Derived)
}

/// A probe that has the recipe's codes, and the residual that `ask` adds.
pub(crate) fn probe(
    recipe: &Recipe,
    ask: impl FnOnce(RecipeBuilder) -> RecipeBuilder,
) -> Result<Recipe> {
    let definition = recipe.definition(Dtype::F32);
    let mut builder = ask(edit::without_residual_and_value(recipe));
    // A search goes by the values that come back, so those must stay as they are.
    if definition.has_search() {
        if definition.part(Part::Residuals).is_some() {
            return Err(FileError::Unmeasurable(recipe.name().to_owned()));
        }
        builder = builder.value(edit::value_of_code(recipe));
    }
    builder.build().map_err(FileError::Derived)
}
