//! `narrowcast compare` on GGUF models.

use serde_json::Value;

use super::command::{command, holding};
use super::model::{F32, Gguf, encode};
use crate::support::Sandbox;

fn report(sandbox: &Sandbox, flags: &[&str]) -> Value {
    let printed = sandbox.succeeds(&[&["compare", "in.gguf", "--json"], flags].concat());
    serde_json::from_str(&printed).unwrap()
}

fn recipes(report: &Value) -> Vec<&str> {
    let rows = report["recipes"].as_array().unwrap().iter();
    rows.map(|row| row["recipe"].as_str().unwrap()).collect()
}

#[test]
fn a_model_is_compared_in_ggmls_types() {
    let sandbox = holding(&Gguf::small());
    let plain = report(&sandbox, &["--ignore=output_norm"]);
    assert_eq!(
        (&plain["tensors"], &plain["values"]),
        (&5.into(), &(11 * 256).into())
    );
    assert_eq!(recipes(&plain)[..2], ["ggml/q8-0", "ggml/q6-k"]);
    let weighted = report(&sandbox, &["--imatrix=imatrix.gguf"]);
    assert_eq!(weighted["weighted_tensors"], 4);
    assert_eq!(recipes(&weighted)[..2], ["ggml/q8-0", "ggml/q6-k-imatrix"]);
}

#[test]
fn each_expert_is_weighted_by_its_own_entry() {
    // Rounding to integers costs the first expert's first column, and the second's second.
    let values = encode(F32, [1.25, 2.0, 2.0, 1.5]);
    let sandbox = holding(&Gguf::default().raw("blk.0.w.weight", &[2, 1, 2], F32, values));
    let imatrix = Gguf::default()
        .raw(
            "blk.0.w.weight.in_sum2",
            &[2, 2],
            F32,
            encode(F32, [8.0, 2.0, 4.0, 0.0]),
        )
        .raw(
            "blk.0.w.weight.counts",
            &[1, 2],
            F32,
            encode(F32, [2.0, 4.0]),
        );
    sandbox.write("imatrix.gguf", imatrix.bytes());
    let flags = [
        "-r",
        "recipe r { format: int8 }",
        "--calibration=imatrix.gguf",
    ];
    let found = report(&sandbox, &flags)["recipes"][0]["weighted_sqnr_db"]
        .as_f64()
        .unwrap();
    let signal: f64 = 4.0 * 1.25 * 1.25 + 4.0 + 4.0;
    assert!(
        (found - 10.0 * (signal / 0.25).log10()).abs() < 0.01,
        "{found}"
    );
}

#[test]
fn a_quantized_model_is_refused() {
    let sandbox = holding(&Gguf::small());
    sandbox.succeeds(&command("Q8_0", &[]));
    sandbox.fails(
        1,
        &["compare", "out.gguf"],
        "is already quantized: it has \"token_embd.weight\" in Q8_0",
    );
    sandbox.succeeds(&[
        "compare",
        "out.gguf",
        "--include=output_norm",
        "-r",
        "mxfp8",
    ]);
}
