//! Strategies for random recipes.

use narrowcast::{Dtype, Format, Preset, Recipe, Rounding};
use proptest::prelude::*;
use proptest::sample::select;

use crate::support::recipe;

/// Formats that reach the corners of what `float(...)` and `codebook(...)` allow.
pub const CUSTOM_FORMATS: [&str; 21] = [
    "float(exponent = 1, mantissa = 0, bias = 1, specials = none)",
    "float(exponent = 1, mantissa = 2, bias = 0, specials = none)",
    "float(exponent = 1, mantissa = 6, bias = -5, specials = nan)",
    "float(exponent = 2, mantissa = 2, bias = 1, specials = ieee)",
    "float(exponent = 3, mantissa = 0, bias = 3, specials = fnuz)",
    "float(exponent = 3, mantissa = 1, bias = 3, specials = nan)",
    "float(exponent = 4, mantissa = 0, bias = 7, specials = none)",
    "float(exponent = 5, mantissa = 1, bias = 119, specials = ieee)",
    "float(exponent = 6, mantissa = 1, bias = 31, specials = none)",
    "float(exponent = 7, mantissa = 0, bias = 2, specials = nan)",
    "float(exponent = 4, mantissa = 3, bias = 126, specials = ieee)",
    "float(exponent = 5, mantissa = 3, bias = 15, specials = nan, signed = false)",
    "float(exponent = 4, mantissa = 0, bias = 8, specials = none, signed = false, zero = false)",
    "float(exponent = 8, mantissa = 3, bias = 127, specials = ieee)",
    "float(exponent = 3, mantissa = 13, bias = 2, specials = none, signed = false)",
    "float(exponent = 5, mantissa = 11, bias = 15, specials = none, signed = false)",
    "codebook(1.0000001, 1.0000002, 100)",
    "codebook(-1, -0.3, 0, 0.1, 0.5)",
    "codebook(1, -1)",
    "codebook(2, 0, -3, 2, -0.0, 1, ties = up)",
    "codebook(-9, -8, -7, -6, -5, -4, -3, -2, -1, -0.0, 1e-40, 1, 2, 3, 4.1, 5, 6, 7, 1e30)",
];

pub fn element_formats() -> Vec<String> {
    let named = Format::named()
        .filter(|(_, format)| format.bits() <= 16)
        .map(|(name, _)| name);
    named.chain(CUSTOM_FORMATS).map(str::to_owned).collect()
}

fn one_of(choices: &'static [&'static str]) -> impl Strategy<Value = String> + Clone {
    select(choices).prop_map(str::to_owned)
}

pub fn tile() -> impl Strategy<Value = String> {
    let rows = prop_oneof![3 => Just("1".to_owned()), 2 => one_of(&["2", "3", "16", "32", "*"])];
    let usual = one_of(&["16", "32", "64", "128", "*"]);
    let odd = one_of(&[
        "1",
        "1",
        "2",
        "3",
        "4",
        "7",
        "8",
        "12",
        "24",
        "48",
        "96",
        "100",
        "300",
        "1024",
        "1073741824",
    ]);
    (rows, prop_oneof![usual, odd]).prop_map(|(rows, columns)| format!("tile: [{rows}, {columns}]"))
}

fn cast() -> impl Strategy<Value = String> {
    let format = prop_oneof![
        one_of(&["e4m3", "e5m2", "e2m1", "e2m3", "e3m2", "int8", "int4"]),
        select(element_formats())
    ];
    let rounding = prop_oneof![Just(Rounding::NearestEven), select(Rounding::ALL)];
    let extras = one_of(&["", "", "", ", overflow: ieee", ", negative_zero: false"]);
    (format, rounding, extras).prop_map(|(format, rounding, extras)| {
        let is_refused = format.starts_with("codebook") && rounding != Rounding::Stochastic;
        format!(
            "format: {format}, rounding: {}{extras}",
            if is_refused {
                Rounding::NearestEven
            } else {
                rounding
            }
        )
    })
}

fn storage() -> impl Strategy<Value = String> {
    prop_oneof![3 => one_of(&["f32", "e8m0", "e4m3", "input", "f16"]), 1 => select(element_formats())]
}

const CONSTANTS: &[&str] = &[
    "0",
    "-0.0",
    "1",
    "-1",
    "0.5",
    "3",
    "448",
    "-7.25",
    "1e-40",
    "1e30",
    "inf",
    "nan",
    "format.max",
    "input.tiny",
    "pow2(-127)",
    "pow2(20)",
];

/// Any expression over these names.
fn expression(names: &'static [&'static str]) -> BoxedStrategy<String> {
    let leaf = prop_oneof![3 => one_of(names), 1 => one_of(CONSTANTS)];
    let grow = |inner: BoxedStrategy<String>| {
        let unary = one_of(&[
            "-",
            "abs",
            "sqrt",
            "rint",
            "trunc",
            "floor",
            "ceil",
            "pow2_floor",
            "pow2_ceil",
            "logb",
            "ulp",
            "mantissa",
        ]);
        let infix = one_of(&["+", "-", "*", "*", "/", "/"]);
        let binary = one_of(&["min", "max", "copysign"]);
        let comparison = (
            inner.clone(),
            one_of(&["==", "!=", "<", "<=", ">", ">="]),
            inner.clone(),
        );
        let test = prop_oneof![
            comparison.prop_map(|(a, op, b)| format!("{a} {op} {b}")),
            (
                one_of(&["is_nan", "is_finite", "!is_infinite"]),
                inner.clone()
            )
                .prop_map(|(test, a)| format!("{test}({a})")),
        ]
        .boxed();
        let joined = (test.clone(), one_of(&["&&", "||"]), test.clone())
            .prop_map(|(a, op, b)| format!("{a} {op} {b}"));
        let mode = one_of(&["", "", ", up", ", toward_zero", ", nearest_away"]);
        prop_oneof![
            3 => (unary, inner.clone()).prop_map(|(op, a)| format!("{op}({a})")),
            4 => (inner.clone(), infix, inner.clone()).prop_map(|(a, op, b)| format!("({a} {op} {b})")),
            2 => (binary, inner.clone(), inner.clone()).prop_map(|(op, a, b)| format!("{op}({a}, {b})")),
            1 => (inner.clone(), inner.clone()).prop_map(|(a, b)| format!("scaleb({a}, {b} * 1)")),
            1 => (prop_oneof![test, joined], inner.clone(), inner.clone()).prop_map(|(c, a, b)| format!("select({c}, {a}, {b})")),
            2 => (inner, storage(), mode).prop_map(|(a, format, mode)| {
                format!("round({a}, {format}{})", if format.starts_with("codebook") { "" } else { &mode })
            }),
        ]
    };
    leaf.prop_recursive(3, 8, 2, grow).boxed()
}

/// Scales and elements as people write them, which the fast paths recognize.
fn usual_scaling() -> impl Strategy<Value = String> {
    let scale = one_of(&[
        "amax / format.max",
        "pow2_ceil(amax / format.max)",
        "pow2_floor(amax) / pow2(format.emax)",
        "pow2_floor(amax) * 16",
        "format.max / max(amax, 1e-12)",
        "pow2_floor(format.max / amax)",
        "tile.peak / -8",
        "pow2_floor(tile.peak)",
        "(tile.max - tile.min) / 15",
        "tensor.amax / 7",
        "0.25",
    ]);
    let rest = one_of(&[
        "",
        "",
        "",
        "element: x * scale, value: code / scale",
        "element: (1 / scale) * x",
        "element: x / scale + 0",
        "element: round(x / scale, input) + 0",
        "element: x * 2 / scale * 0.5",
        "element: x / select(scale == 0, pow2(-100), scale) * select(scale == 0, pow2(100), 1)",
        "element: x * min(1 / scale, f32.max) * select(1 / scale == inf, -3, 1)",
        "element: x / max(scale, pow2(-100)) * select(scale > 0, 1, 3)",
        "element: max(min(x / scale, f32.max), -scale)",
        "element: trunc(round(x / scale, bf16) + 8.5) - 8",
        "global_scale: f32 = tensor.amax / 2688",
        "global_scale: e8m0 = tensor.peak",
        "zero_point: -tile.min / scale",
        "value: round(code * scale, e2m1)",
        "value: round(code / scale + 0, e4m3, toward_zero)",
        "element: round(x / scale, format)",
        "residual: e4m3 = x - code * scale",
        "residual: int3 = x / scale - code",
    ]);
    (storage(), scale, rest)
        .prop_map(|(storage, scale, rest)| format!("scale: {storage} = {scale}, {rest}"))
}

fn any_scaling() -> impl Strategy<Value = String> {
    let global = expression(&["tensor.amax", "tensor.min", "tensor.max", "tensor.peak"]);
    let scale = expression(&[
        "amax",
        "amax",
        "tile.min",
        "tile.max",
        "tile.peak",
        "global_scale",
    ]);
    let element = expression(&["x", "x", "x", "scale", "amax", "global_scale"]);
    let value = expression(&["code", "code", "scale", "global_scale"]);
    (storage(), global, storage(), scale, element, value).prop_map(|(wide, global, storage, scale, element, value)| {
        format!("global_scale: {wide} = {global}, scale: {storage} = {scale}, element: {element}, value: {value}")
    })
}

pub fn any_recipe() -> impl Strategy<Value = Recipe> {
    let scaling = prop_oneof![6 => usual_scaling(), 5 => any_scaling(), 1 => Just(String::new())];
    (tile(), cast(), scaling)
        .prop_map(|(tile, cast, scaling)| recipe(&format!("{tile}, {cast}, {scaling}")))
}

/// Any preset that reads nothing but the tensor.
pub fn any_preset() -> impl Strategy<Value = Recipe> {
    select(Preset::all())
        .prop_map(|preset| Recipe::parse(preset.text()).unwrap())
        .prop_filter("it has inputs", |recipe| {
            recipe.extras(Dtype::F32).is_empty()
        })
}
