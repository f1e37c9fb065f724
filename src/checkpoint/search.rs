//! Extends a recipe so that each tile takes the scale with the least weighted error.

use std::ops::RangeInclusive;

use narrowcast_ir::internal::edit;

use super::scheme::{Scheme, WeightForm, Weighting};
use crate::file::{FileError, IMPORTANCE, Result};
use crate::{Dtype, Part, RecipeBuilder};

/// The scheme with a weighted search, unless its format has nothing to gain.
pub(super) fn searching(scheme: Scheme) -> Result<Scheme> {
    let input = format!("input {IMPORTANCE}: f32 per column");
    let (builder, weighting) = if scheme.recipe.definition(Dtype::F32).has_search() {
        (
            edit::with_weighted_search(&scheme.recipe, &input, IMPORTANCE),
            Weighting::Own,
        )
    } else if let Some(factors) = factors(scheme.form) {
        (with_search(&scheme, &input, &factors), Weighting::Added)
    } else {
        return Ok(scheme);
    };
    Ok(Scheme {
        recipe: builder.build().map_err(FileError::Derived)?,
        weighting,
        ..scheme
    })
}

/// The recipe's own scale is the first candidate, and wins a tie. So an importance of zero gives the
/// recipe's own bytes.
fn with_search(scheme: &Scheme, input: &str, factors: &[f32]) -> RecipeBuilder {
    // A recipe's `value` is a product, so a scale gives the step between codes in one of these ways.
    let step_of = |scale: &str| match (scheme.inverted, scheme.has_global_scale()) {
        (Some(Part::Scales), _) => format!("1 / {scale}"),
        (Some(_), _) => format!("{scale} * global_scale"),
        (None, true) => format!("{scale} / global_scale"),
        (None, false) => scale.to_owned(),
    };
    let apply = if scheme.inverted == Some(Part::Scales) {
        '/'
    } else {
        '*'
    };
    let step = step_of("tried_scale");
    let factors = Vec::from_iter(factors.iter().map(f32::to_string)).join(", ");
    let with_loop = |storage: &str, formula: &str| {
        format!(
            "{input},
            let plain_scale = {formula},
            repeat tried_factor in [1, {factors}] with best_factor = 1, least_error = inf {{
                let tried_scale = round(plain_scale {apply} tried_factor, {storage}),
                let tried_step = {step},
                let tried_element = x * (1 / tried_step),
                let tried_miss = round(tried_element, format) - tried_element,
                // In units of amax, squares stay in range.
                let tried_unit = tried_step / max(amax, f32.tiny),
                let tried_error = tile.sum({IMPORTANCE} * tried_miss * tried_miss) * tried_unit * tried_unit,
                best_factor = select(tried_error < least_error, tried_factor, best_factor),
                least_error = select(tried_error < least_error, tried_error, least_error),
            }},
            scale: {storage} = plain_scale {apply} best_factor"
        )
    };
    // The recipe's own `element` need not read the stored scale.
    let with_element = |own: &str| {
        format!(
            "select(best_factor == 1, {own}, x / ({}))",
            step_of("scale")
        )
    };
    edit::with_scale_and_element(&scheme.recipe, with_loop, with_element)
}

/// What else than 1 a tile's step is multiplied by. Below 1, its largest values are clipped.
fn factors(form: WeightForm) -> Option<Vec<f32>> {
    let powers = |exponents: RangeInclusive<i16>, per_octave: f32| {
        let exponents = exponents.filter(|&exponent| exponent != 0);
        // Three digits are the same with every platform's `exp2`.
        let power = |exponent| ((f32::from(exponent) / per_octave).exp2() * 1e3).round() / 1e3;
        Some(exponents.map(power).collect())
    };
    match form {
        // Every E4M3 scale that takes amax to between 3.4 and 7.1.
        WeightForm::Nvfp4 => powers(-3..=10, 12.0),
        WeightForm::Mxfp4 => powers(-1..=1, 1.0),
        WeightForm::Int4(_) => powers(-18..=5, 24.0),
        // Within an octave, a larger scale only moves a float's codes among the values.
        WeightForm::Fp8Channel | WeightForm::Fp8Block(_) => powers(0..=7, 8.0),
        // No loop runs over a tensor, and a power of two changes only what FP8 clips.
        WeightForm::Fp8Tensor | WeightForm::Fp8Powers(_) | WeightForm::Mxfp8 => None,
    }
}
