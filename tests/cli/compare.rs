use narrowcast::Preset;
use safetensors::Dtype;
use serde_json::{Value, json};

use crate::support::Sandbox;
use crate::tensors::TensorFile;

const INT4: &str = "recipe whole { format: int4 }";

fn file_of(values: &[f32]) -> Sandbox {
    TensorFile::default()
        .with("w", &[values.len()], values)
        .in_sandbox()
}

fn report(sandbox: &Sandbox, args: &[&str]) -> Value {
    serde_json::from_str(&sandbox.succeeds(&[&["compare", "--json"], args].concat())).unwrap()
}

/// The first row's cells, without its speed.
fn first_row(table: &str) -> Vec<&str> {
    table
        .lines()
        .nth(3)
        .unwrap()
        .split_whitespace()
        .take(6)
        .collect()
}

#[test]
fn each_figure_follows_its_definition() {
    // These come back as 7, -8, 0 and 0, then 7, -8, 1 and 2.
    let file = TensorFile::default()
        .with("a", &[4], &[9.0_f32, -8.0, 0.25, 0.0])
        .with(
            "b",
            &[2, 2],
            &[7.0, -8.25, 1.0, 2.0].map(narrowcast::f16::from_f32),
        )
        .with_bytes("ids", Dtype::U8, &[1], &[1]);
    let sandbox = file.in_sandbox();
    let mut report = report(
        &sandbox,
        &["in", "--recipe", INT4, "--backend=reference", "--threads=1"],
    );
    let row = &mut report["recipes"][0];
    assert!(row["gb_per_s"].take().as_f64().unwrap() > 0.0);
    assert!(
        (row["sqnr_db"].take().as_f64().unwrap() - 10.0 * (267.125_f64 / 4.125).log10()).abs()
            < 1e-9
    );
    let expected = json!({
        "file": "in", "tensors": 2, "values": 8, "non_finite_values": 0, "backend": "reference", "threads": 1,
        "recipes": [{
            "recipe": "whole", "bits_per_value": 4.0, "sqnr_db": null, "max_error": 2.0, "clipped_share": 0.25,
            "flushed_share": 0.125, "lost_values": 0, "gb_per_s": null,
        }],
    });
    assert_eq!(report, expected);
    let table = sandbox.succeeds(&["compare", "in", "--recipe", INT4]);
    assert_eq!(
        first_row(&table),
        ["whole", "4.00", "18.11", "2.00e0", "25.00%", "12.50%"]
    );
}

#[test]
fn values_that_are_not_finite_are_counted_apart() {
    let mut values = [1.0; 64];
    (values[0], values[63]) = (f32::NAN, 0.999);
    let table = file_of(&values).succeeds(&["compare", "in", "--recipe", "mxfp8"]);
    assert_eq!(first_row(&table)[2..4], ["75.05*", "1.00e-3"]);
    assert!(
        table.contains("leave out 1 value that the input has as NaN or infinity"),
        "{table}"
    );
    assert!(
        table.contains("* mxfp8 turned 31 finite values into NaN or infinity"),
        "{table}"
    );
}

#[test]
fn a_recipes_outputs_count_among_the_bits() {
    let recipe = "recipe r { tile: [1, 32], format: int4, output low per tile = tile.min }";
    let sandbox = TensorFile::small().in_sandbox();
    assert_eq!(
        report(&sandbox, &["in", "-r", recipe])["recipes"][0]["bits_per_value"],
        5.0
    );
    assert!(
        sandbox
            .succeeds(&["quantize", "in", "-o", "out", "-r", recipe])
            .contains("5.00 bits per value")
    );
}

#[test]
fn no_error_and_no_signal_have_no_decibels() {
    for (value, shown) in [(1.0, "exact"), (0.0, "-")] {
        assert_eq!(
            first_row(&file_of(&[value]).succeeds(&["compare", "in", "--recipe", INT4]))[2],
            shown
        );
    }
    file_of(&[]).fails(1, &["compare", "in"], "in has no f32, bf16 or f16 values");
}

#[test]
fn without_a_recipe_it_compares_common_presets() {
    let report = report(&TensorFile::small().in_sandbox(), &["in"]);
    let rows = report["recipes"].as_array().unwrap();
    assert_eq!(rows.len(), 10);
    for name in ["mxfp8", "mxfp6", "mxfp4", "nvfp4"] {
        assert!(rows.iter().any(|row| row["recipe"] == name), "{name}");
    }
}

#[test]
fn every_preset_can_be_compared() {
    let args: Vec<_> = Preset::all()
        .iter()
        .flat_map(|preset| ["--recipe", preset.name()])
        .chain(["--with", "importance=1", "in"])
        .collect();
    let report = report(&TensorFile::small().in_sandbox(), &args);
    for (index, preset) in Preset::all().iter().enumerate() {
        let row = &report["recipes"][index];
        // Three levels cannot come closer.
        let is_ternary = ["bitnet/absmean", "ggml/tq2-0"].contains(&preset.name());
        let most = if is_ternary { 1.7 } else { 1.3 };
        assert!(
            row["recipe"] == preset.name() && row["max_error"].as_f64().unwrap() < most,
            "{row}"
        );
    }
}

#[test]
fn without_a_file_it_uses_the_sample() {
    let table = Sandbox::new().succeeds(&["compare", "--recipe", "mxfp4"]);
    assert!(table.starts_with("built-in sample: "), "{table}");
    assert_eq!(
        first_row(&table),
        ["mxfp4", "4.25", "16.69", "1.23e-1", "1.73%", "12.68%"]
    );
}
