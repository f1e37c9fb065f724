//! Canonical text, and text that is no recipe at all.

use narrowcast_ir::{Dtype, Preset, Recipe};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::support::{assert_prints_faithfully, recipe, run, seeded};

#[test]
fn canonical_text_has_one_field_a_line_and_only_the_parentheses_it_needs() {
    let recipe = recipe(
        "TILE:[1,*],format:Float8_E4M3FN,/**/let a=((1-(2-3))*-(AMAX)),element:(x*2)+(a/1e-8)",
    );
    let expected = "recipe r {
    tile: [1, *],
    format: e4m3,
    let a = (1.0 - (2.0 - 3.0)) * -amax,
    element: x * 2.0 + a / 1e-8,
}";
    assert_eq!(recipe.to_string(), expected);
}

#[test]
fn presets_print_faithfully() {
    Preset::all()
        .iter()
        .for_each(|preset| assert_prints_faithfully(&Recipe::parse(preset.text()).unwrap()));
}

#[test]
fn a_definition_may_share_its_name_with_a_format_or_a_function() {
    let fields = "format: int8, let e4m3 = 1, let max = 2, let float = 3, let X = 4,
        element: max(E4M3.max / 64, max) + e4m3 + float + X + x + FLOAT(exponent = 2, mantissa = 0, specials = none).max";
    assert_prints_faithfully(&recipe(fields));
    assert_eq!(
        run(&recipe(fields), Dtype::F32, &[10.0], &[]).value,
        7.0 + 1.0 + 3.0 + 4.0 + 10.0 + 4.0
    );
}

const FORMATS: &[&str] = &[
    "e4m3",
    "BFloat16",
    "uint3",
    "int1",
    "codebook(2, -0, 0, 2, -1, ties = up)",
    "codebook(-1e-40, -0, 0.1, 3e9)",
    "float(exponent = 2, mantissa = 4, bias = -2, specials = fnuz)",
    "float(exponent = 5, mantissa = 0, specials = nan, signed = false, zero = false)",
];

fn number(names: &'static [&'static str]) -> impl Strategy<Value = String> {
    let leaf = prop_oneof![
        any::<u32>().prop_map(|bits| format!("{:?}", f32::from_bits(bits))),
        select(&["0", "-0", "inf", "-nan", "input.tiny", "format.emax"][..])
            .prop_map(str::to_owned),
        select(FORMATS).prop_map(|format| format!("{format}.min")),
        select(names).prop_map(str::to_owned),
    ];
    const SHAPES: &[&str] = &[
        "$a + $b",
        "$a - $b",
        "$a * $b",
        "$a / $b",
        "($a + $b)",
        "($a - $b)",
        "($a * $b)",
        "($a / $b)",
        "-$a",
        "-($a)",
        "min($a, $b)",
        "ulp($a, f16)",
        "round($a, input, up)",
        "pow2_ceil($a)",
        "mantissa($a)",
        "select($a < $b || $a >= 0 && !is_nan($b), $a, $b)",
        "select(($a == 1 || $b != 2) && !(true && $a > $b), 1, 2)",
    ];
    leaf.prop_recursive(4, 24, 2, |inner| {
        (select(SHAPES), inner.clone(), inner)
            .prop_map(|(shape, a, b)| shape.replace("$a", &a).replace("$b", &b))
    })
}

prop_compose! {
    fn any_recipe()(
        (format, storage) in (select(FORMATS), select(FORMATS)),
        param in number(&["1"]),
        scale in number(&["p", "amax", "tile.peak", "tensor.min", "global_scale"]),
        element in number(&["x", "scale", "s"]),
        value in number(&["code", "scale", "p"]),
        cast in select(&["", "overflow: ieee,", "rounding: stochastic,", "negative_zero: false,"][..]),
    ) -> String {
        format!(
            "tile: [*, 3], format: {format}, {cast} param p = {param}, global_scale: input = p, let s = {scale},
            scale: {storage} = s, zero_point: scale, element: {element}, residual: format = x - code, value: {value}"
        )
    }
}

prop_compose! {
    fn any_fused_recipe()(
        (stored, x_type) in (select(&["", ": input", ": BFloat16"][..]), select(&["", "input =", "f16 ="][..])),
        sum in number(&["input", "input.max", "a", "exp(b)", "row_mean(input)"]).prop_filter("sums", |sum| sum.matches("row_").count() < 3),
        x in number(&["input", "gelu(sum)", "silu(d)"]),
        candidate in number(&["amax", "c", "d"]),
        weight in select(&["", "weighted by b", "weighted by x * c"][..]),
        signs in vec(select(&["+", "-"][..]), 32),
    ) -> String {
        format!(
            "tile: [2, 8], format: e2m1, input a{stored} per element, input b per column, input c per tile, input d per tensor,
            output sum{stored} per element = {sum}, x: {x_type} {x}, column_rotation: hadamard({}), rotation: hadamard(128),
            search s = [{candidate}, -1] {weight}, scale: f32 = s, output seen per tile = s",
            signs.concat()
        )
    }
}

const SPLINTERS: &[&str] = &[
    "",
    "(",
    ")",
    "{",
    "}",
    "[",
    "]",
    ",",
    ":",
    "=",
    ".",
    "-",
    "!",
    "*",
    "/*",
    "*/",
    "//",
    "\n",
    "\r",
    "\t",
    "\0",
    "é",
    "字",
    "\u{feff}",
    "\u{202e}",
    "0",
    "1e",
    "99999999999999999999",
    "x",
    " amax ",
    " scale ",
    "let ",
    "float(",
    "input ",
    "output ",
    " per ",
    "search ",
    "+",
    "true",
    "..",
    "..=",
    "::",
    "_",
    " with ",
    " in ",
    "repeat ",
    "sweep ",
    "fn ",
    "use ",
    "store ",
    " tile ",
    " block",
    ".sum(",
];

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn printed_text_parses_to_the_same_recipe(fields in prop_oneof![any_recipe(), any_fused_recipe()]) {
        assert_prints_faithfully(&recipe(&fields));
    }
}

proptest! {
    #![proptest_config(seeded(5000))]

    #[test]
    fn mangled_text_gives_a_recipe_or_a_message(
        preset in select(Preset::all()),
        keeps_comments: bool,
        edits in vec((any::<Index>(), 0..6_usize, select(SPLINTERS)), 1..4),
    ) {
        let mut text = if keeps_comments { preset.text().to_owned() } else { Recipe::parse(preset.text())?.to_string() };
        for (at, removed, inserted) in edits {
            let start = text.floor_char_boundary(at.index(text.len()));
            text.replace_range(start..text.floor_char_boundary(start + removed), inserted);
        }
        match text.parse::<Recipe>() {
            Ok(recipe) => {
                assert_prints_faithfully(&recipe);
                let is_known = |text: String| text.contains("becomes NaN") || text.contains("nothing uses");
                prop_assert!(recipe.warnings().iter().map(ToString::to_string).all(is_known));
            }
            Err(error) => prop_assert!(!error.to_string().is_empty()),
        }
    }
}
