//! The warnings about zeros that become NaN, and about inputs that nothing uses.

use narrowcast_ir::{Dtype, Recipe};

use crate::support::{recipe, run, snapshot, text_of};

const DIVIDING_BY_ZERO: [&str; 7] = [
    "format: e4m3, scale: f32 = amax / 448, element: x / scale",
    "format: e4m3, let m = 448 / amax, scale: f32 = 1 / m, element: x * m",
    "format: e4m3, scale: f16 = 448 / amax, element: x * scale, value: code / scale",
    "format: e4m3, let d = tile.peak / -8, scale: f32 = d, element: x / d",
    "format: e2m1, scale: e8m0 = amax, element: x / (amax + amax)",
    "format: e2m1, global_scale: f32 = tensor.amax / 2688, scale: e4m3 = amax / 6 / global_scale",
    "format: e4m3, let d = round(max(amax, 1e-20), input), scale: f32 = d, element: x / d",
];

fn tiled(fields: &str) -> String {
    text_of(&format!("tile: [1, 2], {fields}"))
}

#[test]
fn messages() {
    let others = [
        "format: e4m3, scale: f32 = logb(amax)",
        "format: e4m3, element: x * inf",
    ];
    let rendered = DIVIDING_BY_ZERO.iter().chain(&others).map(|fields| {
        let warnings = Recipe::parse(&tiled(fields)).unwrap().warnings();
        format!("warning: {}\n\n", warnings[0])
    });
    snapshot!(rendered.collect::<String>());
}

#[test]
fn the_suggested_fix_mends_zeros_and_changes_nothing_else() {
    for fields in DIVIDING_BY_ZERO {
        let mut text = tiled(fields);
        let faulty = Recipe::parse(&text).unwrap();
        let warning = faulty.warnings().remove(0);
        text.replace_range(
            warning.span(),
            warning.help().unwrap().split('`').nth(1).unwrap(),
        );

        let fixed = Recipe::parse(&text).unwrap();
        assert_eq!(fixed.warnings(), []);
        assert_eq!(
            run(&fixed, Dtype::F16, &[0.0, 0.0], &[]).value,
            0.0,
            "{text}"
        );
        let codes = |recipe| run(recipe, Dtype::F32, &[1e-15, 3e-15], &[]).codes;
        assert_eq!(codes(&fixed), codes(&faulty), "{text}");
    }
}

#[test]
fn recipes_that_bring_zeros_back_get_no_warning() {
    let sound = [
        "format: e4m3, scale: f32 = amax / 448",
        "format: e4m3, scale: e8m0 = amax, element: x / scale",
        "format: int8, scale: f32 = amax / 127, element: x / scale",
    ];
    sound
        .into_iter()
        .for_each(|fields| assert_eq!(recipe(fields).warnings(), []));
}

#[test]
fn a_parameters_value_counts() {
    let guarded = recipe(
        "format: e4m3, param epsilon = 1e-8, scale: f32 = max(amax, epsilon), element: x / scale",
    );
    assert_eq!(
        (
            guarded.warnings().len(),
            guarded.with_param("epsilon", 0.0).unwrap().warnings().len()
        ),
        (0, 1)
    );
}

#[test]
fn an_input_that_nothing_uses_is_pointed_at() {
    let cases: [(&str, &[&str]); 10] = [
        ("input a per element, input b per tensor", &["a", "b"]),
        (
            "input a per column, input b per column, x: input * b",
            &["a"],
        ),
        ("input a per tile, let unused = a + 1", &["a"]),
        (
            "input a per element, let unused = row_sum(a), x: input / 2",
            &["a"],
        ),
        ("input a per element, x: input + row_sum(row_sum(a))", &[]),
        ("input a per tile, scale: f32 = a", &[]),
        ("input a per tensor, element: x + a", &[]),
        ("input a per element, output b per element = a", &[]),
        ("input a per tensor, output b per tensor = a", &[]),
        ("input a per tensor, search s = [1, a], scale: f32 = s", &[]),
    ];
    for (fields, unused) in cases {
        let text = tiled(&format!("format: e4m3, {fields}"));
        let warnings = Recipe::parse(&text).unwrap().warnings();
        let found = warnings
            .iter()
            .map(|warning| (&text[warning.span()], warning.message().to_owned()));
        let wanted = unused
            .iter()
            .map(|&name| (name, format!("nothing uses the input `{name}`")));
        assert_eq!(Vec::from_iter(found), Vec::from_iter(wanted), "{fields}");
    }
}

#[test]
fn both_kinds_come_together() {
    assert_eq!(
        recipe("format: e4m3, input a per tile, element: x / amax")
            .warnings()
            .len(),
        2
    );
}
