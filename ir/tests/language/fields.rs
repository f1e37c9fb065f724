//! What each field does, and the defaults.

use narrowcast_ir::{Cast, Dtype, Extent, Format, Part, Recipe, Tile};

use crate::support::{Outcome, recipe, run};

fn first(fields: &str, tile: &[f32]) -> Outcome {
    run(&recipe(fields), Dtype::F32, tile, &[])
}

#[test]
fn an_mx_recipe_makes_its_codes_with_the_stored_scale() {
    let recipe = Recipe::parse(
        "recipe my_mxfp8 {
            tile: [1, 32],                  // rows, columns; `*` is the whole extent
            format: e4m3,
            rounding: nearest_even,         // nearest_away, toward_zero, up, down, stochastic
            scale: e8m0 = pow2_ceil(amax / format.max),
        }",
    )
    .unwrap();
    assert_eq!(
        (recipe.name(), recipe.tile()),
        ("my_mxfp8", Tile::new(1, 32))
    );
    let outcome = run(&recipe, Dtype::F32, &[500.0, 1.0], &[]);
    assert_eq!(
        (outcome.codes, outcome.value),
        (vec![(Part::Scales, 128), (Part::Codes, 0x78)], 512.0)
    );
}

#[test]
fn an_int8_recipe_has_a_parameter_and_its_own_element() {
    let recipe = Recipe::parse(
        "recipe my_int8 {
            tile: [1, *],
            format: int8,
            param epsilon = 1e-8,
            let m = 127.0 / max(amax, epsilon),
            scale: f32 = 1.0 / m,           // what is stored: value = code * scale
            element: x * m,                 // what is rounded; here `scale` would mean the stored value
        }",
    )
    .unwrap();
    assert_eq!(recipe.tile(), Tile::new(1, Extent::Whole));
    assert!(recipe.params().eq(["epsilon"]));
    let outcome = run(&recipe, Dtype::F32, &[5.0, -254.0], &[1e3]);
    assert_eq!((outcome.code(Part::Codes), outcome.value), (2, 4.0));
}

#[test]
fn a_format_alone_is_a_plain_cast() {
    let text =
        "recipe my_cast { format: float(exponent = 3, mantissa = 2, bias = 3, specials = none) }";
    let recipe = Recipe::parse(text).unwrap();
    assert_eq!(
        (recipe.tile(), recipe.cast()),
        (Tile::TENSOR, Cast::SATURATING)
    );
    assert!(recipe.parts(Dtype::F32).eq([(Part::Codes, &Format::E3M2)]));
}

#[test]
fn the_order_of_operations_is_kept() {
    let code = |element: &str| {
        first(&format!("format: e4m3, element: {element}"), &[4.875, 13.0]).code(Part::Codes)
    };
    assert_eq!(
        [code("x * (448 / amax)"), code("x / (amax / 448)")],
        [0x73, 0x72]
    );
}

#[test]
fn default_formulas_use_the_parts_that_exist() {
    let cases = [
        ("", 24),
        ("scale: f32 = 2", 12),
        ("global_scale: f32 = 3", 8),
        ("zero_point: 5", 29),
        ("global_scale: f32 = 3, scale: f32 = 2, zero_point: 5", 9),
    ];
    for (fields, code) in cases {
        let outcome = first(&format!("format: int8, {fields}"), &[24.0]);
        assert_eq!(
            (outcome.code(Part::Codes), outcome.value),
            (code, 24.0),
            "{fields}"
        );
    }
    assert_eq!(
        first("format: int8, residual: f16 = x - code", &[2.25]).value,
        2.25
    );
}

#[test]
fn the_default_element_is_zero_where_the_scale_is() {
    assert_eq!(
        first("format: e4m3, scale: f32 = 0", &[-3.0]).code(Part::Codes),
        0
    );
    assert_eq!(
        first("format: int8, scale: f32 = 0, zero_point: 7", &[-3.0]).code(Part::Codes),
        7
    );
}

#[test]
fn the_cast_fields_govern_elements_only() {
    let outcome = first(
        "format: int8, rounding: up, scale: int8 = 1.25, zero_point: 0.25",
        &[0.25],
    );
    assert_eq!(
        outcome.codes,
        [(Part::Scales, 1), (Part::ZeroPoints, 0), (Part::Codes, 1)]
    );
    let outcome = first("format: e5m2, overflow: ieee, scale: e4m3 = 500", &[1e9]);
    assert_eq!(outcome.codes, [(Part::Scales, 0x7e), (Part::Codes, 0x7c)]);
    let outcome = first(
        "format: e4m3, negative_zero: false, scale: e4m3 = -0, element: x",
        &[-1e-9],
    );
    assert_eq!(outcome.codes, [(Part::Scales, 0x80), (Part::Codes, 0)]);
}

#[test]
fn wide_scales_overflow_and_nan_has_one_code() {
    assert_eq!(
        first("format: e4m3, scale: f16 = 1e5", &[1.0]).code(Part::Scales),
        0x7c00
    );
    assert_eq!(
        first("format: e4m3, scale: f32 = -nan", &[1.0]).code(Part::Scales),
        0x7fff_ffff
    );
}

#[test]
fn input_follows_the_tensors_type() {
    let recipe = recipe("format: e4m3, scale: input = input.eps");
    let scales = [Dtype::F32, Dtype::Bf16, Dtype::F16]
        .map(|input| run(&recipe, input, &[1.0], &[]).code(Part::Scales));
    assert_eq!(scales, [0x3400_0000, 0x3c00, 0x1400]);
}

#[test]
fn a_definition_may_read_a_field_that_is_written_below_it() {
    let fields = "let y = x / scale, element: y, scale: f32 = format.max, format: int4";
    assert_eq!(first(fields, &[21.0]).code(Part::Codes), 3);
}
