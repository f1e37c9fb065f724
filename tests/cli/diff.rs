use crate::support::Sandbox;

/// The report on two recipes that must differ.
fn differing(a: &str, b: &str) -> String {
    let printed = Sandbox::new().exits(1, &["diff", a, b]);
    assert_eq!(printed.stderr, "");
    printed.stdout
}

fn recipe(fields: &str) -> String {
    format!("recipe r {{ {fields} }}")
}

/// What follows `start` on the first line that holds it.
fn after<'a>(report: &'a str, start: &str) -> &'a str {
    report
        .lines()
        .find_map(|line| Some(line.split_once(start)?.1.trim()))
        .unwrap_or_else(|| panic!("{report}"))
}

/// The percentage in the table's first column.
fn share(report: &str, kind: &str) -> f64 {
    let row = report
        .lines()
        .find_map(|line| line.strip_prefix(kind))
        .unwrap();
    row.split_whitespace()
        .next()
        .unwrap()
        .trim_end_matches('%')
        .parse()
        .unwrap()
}

#[test]
fn other_words_for_the_same_arithmetic_give_the_same_bytes() {
    let quarter = recipe("tile: [1, 32], format: e2m1, scale: e8m0 = pow2_floor(amax) * 0.25");
    assert!(
        Sandbox::new()
            .succeeds(&["diff", "mxfp4", &quarter])
            .contains("the same bytes on all")
    );
}

#[test]
fn scale_rules_differ_on_ordinary_data() {
    let report = differing("ocp/mxfp4", "torchao/mxfp4-rceil");
    assert!(report.contains("differ on ordinary data"), "{report}");
    assert!(
        (20.0..30.0).contains(&share(&report, "gaussian")),
        "{report}"
    );
    assert_eq!(
        after(&report, "gaussian input: the row ")
            .split(' ')
            .count(),
        1
    );
}

#[test]
fn differences_in_edge_cases_are_told_apart() {
    let report = differing("ocp/mxfp8-e4m3", "torchao/mxfp8-e4m3-floor");
    assert!(
        report.contains("same bytes on gaussian data, and differ on edge cases"),
        "{report}"
    );
    assert!(
        share(&report, "gaussian") == 0.0 && share(&report, "subnormals") > 0.0,
        "{report}"
    );
}

#[test]
fn the_example_is_two_values_that_explain_repeats() {
    let multiplies = recipe(
        "tile: [1, 128], format: e4m3, scale: f32 = amax / 448, element: x * (448 / max(amax, 1e-12))",
    );
    let divides = recipe("tile: [1, 128], format: e4m3, scale: f32 = amax / 448");
    let report = differing(&multiplies, &divides);
    let values: Vec<_> = after(&report, "input: the row ").split(' ').collect();
    assert_eq!(values.len(), 2, "{report}");
    let [a, b] = [multiplies, divides].map(|recipe| {
        Sandbox::new()
            .succeeds(&[&["explain", "--input", "bf16", "-r", &recipe], &values[..]].concat())
    });
    assert!(
        a != b && report.ends_with(&format!("\nA, {a}\nB, {b}")),
        "{report}"
    );
}

#[test]
fn unlike_tiles_show_as_values_on_each_side_of_an_edge() {
    let tiled = |width| {
        recipe(&format!(
            "tile: [1, {width}], format: int8, scale: f32 = amax / 127"
        ))
    };
    let report = differing(&tiled(32), &tiled(16));
    assert_eq!(
        after(&report, "scales:"),
        "f32 for each [1, 32] in A, f32 for each [1, 16] in B"
    );
    let example = after(&report, "gaussian input:");
    assert!(
        example.starts_with("a 1 x 17 tensor") && example.matches(" at ").count() == 2,
        "{report}"
    );
}

#[test]
fn unlike_formats_are_compared_by_value() {
    let report = differing(&recipe("format: e2m1"), &recipe("format: int8"));
    assert_eq!(after(&report, "codes:"), "e2m1 in A, int8 in B");
    assert_eq!(after(&report, "share that differs"), "values");
    assert!(report.contains("The value of"), "{report}");
}

#[test]
fn an_extra_part_is_a_difference_even_if_the_values_agree() {
    let report = differing(
        &recipe("format: int8"),
        &recipe("format: int8, global_scale: f32 = 1"),
    );
    assert!(report.contains("the same values come back"), "{report}");
    assert_eq!(after(&report, "global_scale:"), "none in A, f32 in B");
}

#[test]
fn another_way_back_is_a_difference() {
    let report = differing(
        &recipe("format: int8"),
        &recipe("format: int8, value: code * 2"),
    );
    assert!(
        report.contains("read them back as different values"),
        "{report}"
    );
}

#[test]
fn a_difference_in_scales_alone_is_shown() {
    let scaled = |zero| {
        recipe(&format!(
            "tile: [1, 8], format: int8, scale: f32 = select(amax == 0, {zero}, amax)"
        ))
    };
    let report = differing(&scaled(1), &scaled(2));
    assert!(
        after(&report, "The scale of").ends_with("= 1.0 in A, and 0x40000000 = 2.0 in B."),
        "{report}"
    );
}

#[test]
fn a_bad_recipe_is_wrong_usage() {
    Sandbox::new().fails(2, &["diff", "mxfp4", "nvfp5"], "did you mean `nvfp4`");
}

#[test]
fn inputs_are_given_and_outputs_are_compared_by_name() {
    let a = recipe(
        "format: int4, input gain per tensor, x: input * gain, output seen per tensor = tensor.amax",
    );
    let b = |seen| {
        recipe(&format!(
            "format: int4, output seen per tensor = {seen}, x: input * 2"
        ))
    };
    let run = |status, b: &str| {
        Sandbox::new()
            .exits(status, &["diff", &a, b, "--with", "gain=2"])
            .stdout
    };
    assert!(run(0, &b("tensor.amax")).contains("the same bytes on all"));
    assert!(run(1, &b("tensor.max")).contains("The output `seen` of "));
    Sandbox::new().fails(2, &["diff", &a, &a], "has the input `gain`");
}

#[test]
fn a_rotation_of_the_column_output_alone_is_a_difference() {
    let report = differing(
        &recipe("format: int4"),
        &recipe("format: int4, column_rotation: hadamard(16)"),
    );
    assert!(
        report.contains("the column output: not rotated in A, hadamard(16) in B"),
        "{report}"
    );
}

#[test]
fn fields_are_compared_by_name() {
    let low = "store low: f32 per tile = tile.min";
    let high = "store high: f32 per tile = tile.max";
    let with = |first, second| recipe(&format!("tile: [1, 8], format: int8, {first}, {second}"));
    let reordered = Sandbox::new().succeeds(&["diff", &with(low, high), &with(high, low)]);
    assert!(reordered.contains("the same bytes on all"), "{reordered}");
    let report = differing(
        &with(low, high),
        &with(low, "store high: f32 per tile = amax"),
    );
    assert!(report.contains("The high of "), "{report}");
}

#[test]
fn recipes_with_long_loops_are_compared() {
    let args = [
        "diff",
        "ggml/q4-k",
        "ggml/q4-k-imatrix",
        "--with",
        "importance=1",
    ];
    let report = Sandbox::new().exits(1, &args).stdout;
    assert!(report.contains("They differ on ordinary data."), "{report}");
}
