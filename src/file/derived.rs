//! Recipes that are made from the user's, by editing its canonical text, which has one field on each line.

use super::{FileError, Result};
use crate::{Dtype, Part, Recipe, Tile};

/// The same recipe with the tile `[*, *]`. It gives the same bytes for a tensor that fits in one tile, and
/// can take that tensor in windows.
pub(super) fn with_one_tile(recipe: &Recipe) -> Result<Recipe> {
    edit(recipe, &["tile"], "")
}

/// The same recipe with another tile.
pub(super) fn with_tile(recipe: &Recipe, tile: Tile) -> Result<Recipe> {
    edit(recipe, &["tile"], &format!("tile: {tile},"))
}

/// A recipe whose residual is 1 where the element lies beyond the format's range before rounding, and else 0.
pub(super) fn clipping_probe(recipe: &Recipe) -> Result<Recipe> {
    probe(recipe, &format!("residual: uint8 = select({}, 1, 0),", is_clipped(&element(recipe))))
}

/// A recipe whose values are NaN where the prepared and rotated `x` is not finite, and else 0.
pub(super) fn overflow_probe(recipe: &Recipe) -> Result<Recipe> {
    let fields = "residual: uint8 = select(is_finite(x), 0, 1), value: select(residual == 0, 0, nan),";
    edit(recipe, &[Part::Residuals.field(), "value"], fields)
}

/// A scale that maps amax to the end of the range overshoots by a few f32 steps, which does not count.
pub(super) fn is_clipped(element: &str) -> String {
    let [high, low] =
        ["max + abs(format.max)", "min - abs(format.min)"].map(|end| format!("format.{end} * pow2(-20)"));
    format!("({element}) > {high} || ({element}) < {low}")
}

/// The same recipe with `fields`, which give it another residual.
pub(super) fn probe(recipe: &Recipe, fields: &str) -> Result<Recipe> {
    // A search goes by the values that come back, so those must stay as they are.
    match given(recipe, "value") {
        _ if recipe.definition(Dtype::F32).candidates.is_empty() => {
            edit(recipe, &[Part::Residuals.field(), "value"], fields)
        }
        _ if stores(recipe, Part::Residuals) => Err(FileError::Unmeasurable(recipe.name().to_owned())),
        Some(_) => edit(recipe, &[], fields),
        None => edit(recipe, &[], &format!("{fields} value: {},", default_value(recipe))),
    }
}

/// The expression that is rounded to a code.
pub(super) fn element(recipe: &Recipe) -> String {
    given(recipe, Part::Codes.field()).unwrap_or_else(|| default_element(recipe))
}

/// The expression for what a code stands for, without any residual.
pub(super) fn value_of_code(recipe: &Recipe) -> String {
    given(recipe, "value")
        .filter(|_| !stores(recipe, Part::Residuals))
        .unwrap_or_else(|| default_value(recipe))
}

fn given(recipe: &Recipe, name: &str) -> Option<String> {
    recipe.to_string().lines().find_map(|line| field(line, name)).map(str::to_owned)
}

fn stores(recipe: &Recipe, part: Part) -> bool {
    recipe.definition(Dtype::F32).part(part).is_some()
}

fn factors(recipe: &Recipe) -> Vec<&'static str> {
    [Part::Scales, Part::GlobalScale]
        .into_iter()
        .filter(|&part| stores(recipe, part))
        .map(Part::variable)
        .collect()
}

fn default_value(recipe: &Recipe) -> String {
    let code = if stores(recipe, Part::ZeroPoints) { "(code - zero_point)" } else { "code" };
    [vec![code], factors(recipe)].concat().join(" * ")
}

fn default_element(recipe: &Recipe) -> String {
    let quotient = match factors(recipe).join(" * ").as_str() {
        "" => "x".to_owned(),
        divisor => format!("select({divisor} == 0, 0, x / ({divisor}))"),
    };
    if stores(recipe, Part::ZeroPoints) { quotient + " + zero_point" } else { quotient }
}

/// What a line gives for the field `name`, if it is that field.
fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.trim_start().strip_prefix(name)?.strip_prefix(':')?.strip_suffix(',')
}

fn edit(recipe: &Recipe, removed: &[&str], added: &str) -> Result<Recipe> {
    let text = recipe.to_string();
    let is_kept = |line: &&str| *line != "}" && removed.iter().all(|name| field(line, name).is_none());
    let lines: Vec<&str> = text.lines().filter(is_kept).chain([added, "}"]).collect();
    Recipe::parse(&lines.join("\n")).map_err(FileError::Derived)
}
