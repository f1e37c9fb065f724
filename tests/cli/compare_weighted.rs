//! `compare --calibration`.

use std::fs;

use narrowcast::{Recipe, bf16, fake_quantize};
use serde_json::Value;

use crate::checkpoint::layers::{EXPERTS, mixture, stacked};
use crate::checkpoint::model::{DOWN, GATE, Model, varied};
use crate::checkpoint::statistics::{FLAGS, Statistics, importance};
use crate::support::Sandbox;

fn command<'a>(args: &[&'a str]) -> Vec<&'a str> {
    [&["compare", "in/model.safetensors"], &FLAGS[..], args].concat()
}

fn report(sandbox: &Sandbox, args: &[&str]) -> Value {
    serde_json::from_str(&sandbox.succeeds(&command(&[args, &["--json"]].concat()))).unwrap()
}

#[test]
fn the_weighted_sqnr_follows_its_definition() {
    let model = Model::empty("llama")
        .layer(GATE, [96, 64])
        .layer(DOWN, [32, 64])
        .layer("unreached", [4, 32]);
    let sandbox = Statistics::of(&model).without("unreached").beside(&model);
    let share = |layer| {
        let values = Vec::from_iter(model.weight(layer).into_iter().map(bf16::to_f32));
        let shape = &model.get(layer, "weight").shape;
        let rounded = fake_quantize(&values, shape, &Recipe::preset("mxfp4").unwrap()).unwrap();
        let weights = importance(layer, 64);
        let term = |at: usize, value: f32| f64::from(weights[at % 64]) * f64::from(value).powi(2);
        let sum =
            |of: &dyn Fn(usize) -> f32| (0..values.len()).map(|at| term(at, of(at))).sum::<f64>();
        sum(&|at| rounded[at] - values[at]) / sum(&|at| values[at])
    };
    let expected = -10.0 * (0.75 * share(GATE) + 0.25 * share(DOWN)).log10();
    let report = report(&sandbox, &["-r", "mxfp4"]);
    assert_eq!(report["weighted_tensors"], 2);
    let found = report["recipes"][0]["weighted_sqnr_db"].as_f64().unwrap();
    assert!((found - expected).abs() < 1e-6, "{found} is not {expected}");
}

#[test]
fn recipes_are_ranked_by_weighted_error_everywhere() {
    // The first column decides. One recipe clips it, and is otherwise the better.
    let mut values = [bf16::from_f32(0.25); 32];
    values[0] = bf16::from_f32(2.0);
    let model = Model::empty("llama").tensor("w.weight", &[1, 32], &values);
    let mut squares = [1e-4; 32];
    squares[0] = 1.0;
    let sandbox = Statistics::of(&model)
        .set("w", "input_mean_square", &squares)
        .beside(&model);
    let fine = "recipe fine { format: int4, scale: f32 = 0.25 }";
    let args = [
        "-r",
        fine,
        "-r",
        "recipe coarse { format: int4, scale: f32 = 1 }",
    ];
    let report = report(&sandbox, &args);
    let rows = report["recipes"].as_array().unwrap();
    assert_eq!([&rows[0]["recipe"], &rows[1]["recipe"]], ["coarse", "fine"]);
    assert!(rows[0]["sqnr_db"].as_f64() < rows[1]["sqnr_db"].as_f64());

    let table = sandbox.succeeds(&command(&[&args[..], &["--html", "page.html"]].concat()));
    let lines = Vec::from_iter(table.lines());
    assert!(
        lines[2].contains("weighted dB") && lines[3].starts_with("coarse"),
        "{table}"
    );
    let page = fs::read_to_string(sandbox.path("page.html")).unwrap();
    let (_, winner) = page.split_once("beaten by ").unwrap();
    assert!(winner.split_once("</bdi>").unwrap().0.ends_with("coarse"));
    assert!(page.contains("Weighted SQNR in dB"));
}

#[test]
fn recipes_get_each_experts_importance_unless_it_is_given() {
    let statistics = Statistics::of(&stacked(false));
    let figure = |model: &Model, args: &[&str]| {
        let args = [
            &["-r", "search/int4-imatrix(group=32)", "--include", EXPERTS],
            args,
        ]
        .concat();
        report(&statistics.beside(model), &args)["recipes"][0]["sqnr_db"]
            .as_f64()
            .unwrap()
    };
    let by_stack = figure(&stacked(false), &[]);
    assert!((by_stack - figure(&mixture(), &[])).abs() < 1e-9);
    assert!(by_stack < figure(&stacked(false), &["--with", "importance=1"]));
}

#[test]
fn the_default_recipes_include_searches() {
    let model =
        Model::empty("llama")
            .layer(DOWN, [8, 64])
            .tensor("norm.weight", &[64], &varied("", 64));
    let table = Statistics::of(&model)
        .beside(&model)
        .succeeds(&command(&[]));
    assert!(
        table.contains("search/nvfp4-imatrix") && table.contains("mxfp8"),
        "{table}"
    );
}

#[test]
fn a_file_from_another_model_is_refused() {
    let model = Model::empty("llama").layer(DOWN, [8, 64]);
    let other =
        Model::empty("llama").tensor(&format!("{DOWN}.weight"), &[8, 64], &varied("other", 512));
    Statistics::of(&other)
        .beside(&model)
        .fails(1, &command(&[]), "had other weights");
    let unrelated = Model::empty("llama").layer("fc", [8, 32]);
    Statistics::of(&unrelated)
        .beside(&model)
        .fails(1, &command(&[]), "none of the tensors");
}

#[test]
fn statistics_for_few_of_the_matrices_get_a_warning() {
    let model = Model::llama();
    let warnings = |statistics: Statistics| {
        statistics
            .beside(&model)
            .exits(0, &command(&["-r", "mxfp8"]))
            .stderr
    };
    assert_eq!(warnings(Statistics::of(&model)), "");
    assert!(
        warnings(Statistics::of(&model).without("model.layers"))
            .contains("the ranking leaves out most")
    );
}
