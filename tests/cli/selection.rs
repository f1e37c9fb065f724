//! Which tensors `quantize` and `compare` take.

use safetensors::Dtype;
use serde_json::Value;

use crate::checkpoint::model::Model;
use crate::tensors::{TensorFile, ramp};

const COMMANDS: [&[&str]; 2] = [
    &["quantize", "in", "-o", "out", "-r", "mxfp4"],
    &["compare", "in", "-r", "mxfp4"],
];

fn with_codes(name: &str, dtype: Dtype) -> TensorFile {
    TensorFile::small().with_bytes(name, dtype, &[2, 2], &vec![1; dtype.bitsize() / 2])
}

#[test]
fn patterns_choose_the_tensors_and_the_rest_are_copied() {
    let names = ["a.bias", "a.weight", "b.weight", "norm.weight"];
    let file = names.iter().fold(TensorFile::default(), |file, name| {
        file.with(name, &[32], &ramp(32))
    });
    let sandbox = file.in_sandbox();
    for (flags, chosen) in [
        (
            &["--ignore=bias", "--ignore=re:n"][..],
            &["a.weight", "b.weight"][..],
        ),
        (&["--include=a"], &["a.bias", "a.weight"]),
        (
            &["--include=*.weight", "--ignore=a", "--ignore=norm"],
            &["b.weight"],
        ),
    ] {
        sandbox.succeeds(&[COMMANDS[0], flags].concat());
        let out = TensorFile::load(&sandbox, "out");
        for name in names {
            assert_eq!(
                out.tensors.get(name),
                (!chosen.contains(&name)).then_some(&file.tensors[name]),
                "{name}"
            );
        }
        let report: Value =
            serde_json::from_str(&sandbox.succeeds(&[COMMANDS[1], flags, &["--json"]].concat()))
                .unwrap();
        assert_eq!(report["values"], 32 * chosen.len());
    }
    for command in COMMANDS {
        sandbox.fails(
            2,
            &[command, &["--ignore=bais"]].concat(),
            "--ignore `bais` matches nothing",
        );
        sandbox.fails(
            2,
            &[command, &["--include=a", "--ignore=a"]].concat(),
            "leave no f32, bf16 or f16 tensor",
        );
    }
}

#[test]
fn the_codes_and_scales_of_other_programs_are_refused() {
    for (codes, dtype, scales) in [
        ("fc.weight", Dtype::F8_E4M3, "fc.scale_weight"),
        ("fc.weight", Dtype::F8_E5M2, "fc.weight_scale_inv"),
        ("fc.qweight", Dtype::I32, "fc.scales"),
        ("fc.weight", Dtype::U8, "fc.weight.absmax"),
        ("fc.weight", Dtype::I8, "fc.SCB"),
        ("fc.weight", Dtype::U32, "fc.biases"),
        ("fc._weight_qdata", Dtype::I8, "fc._weight_scale"),
        ("fc.weight._data", Dtype::I8, "fc.weight._scale"),
        ("fc.q_weight", Dtype::U32, "fc.q_scale"),
        ("fc.kernel", Dtype::I8, "fc.kernel_scale"),
        ("fc.gate_up_proj", Dtype::F8_E4M3, "fc.gate_up_proj_scale"),
    ] {
        let sandbox = with_codes(codes, dtype)
            .with(scales, &[1], &[0.3_f32])
            .in_sandbox();
        let cause = format!("is already quantized: {codes:?} holds {dtype} codes, with {scales:?}");
        for command in COMMANDS {
            sandbox.fails(1, command, &cause);
        }
        sandbox.fails(
            1,
            &[COMMANDS[0], &[&format!("--ignore=re:{codes}$")]].concat(),
            "is already quantized",
        );
        sandbox.succeeds(&[COMMANDS[0], &["--ignore=fc"]].concat());
    }
}

#[test]
fn a_checkpoints_own_output_is_refused() {
    for recipe in ["fp8", "mxfp4", "nvfp4", "w4a16"] {
        let sandbox = Model::llama().convert(&[recipe]).file.in_sandbox();
        COMMANDS
            .iter()
            .for_each(|command| sandbox.fails(1, command, "is already quantized"));
    }
}

#[test]
fn indices_and_masks_are_no_codes() {
    for (name, dtype) in [
        ("position_ids", Dtype::I32),
        ("mask", Dtype::U8),
        ("attn.active_blocks", Dtype::I32),
    ] {
        with_codes(name, dtype)
            .with("logit_scale", &[], &[2.0_f32])
            .in_sandbox()
            .succeeds(COMMANDS[0]);
    }
}

#[test]
fn a_scale_whose_codes_are_in_another_shard_is_refused() {
    let file = TensorFile::small().with("fc.weight_scale_inv", &[1], &[0.3_f32]);
    file.in_sandbox()
        .fails(1, COMMANDS[0], "is the scale of a quantized layer");
    file.with("fc.weight", &[32], &ramp(32))
        .in_sandbox()
        .succeeds(COMMANDS[0]);
}
