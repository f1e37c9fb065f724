//! What `quantize` and `dequantize` write.

use std::fs;

use narrowcast::{Kernel, Operation, Recipe, RunOptions, Tensor, bf16, f16, fake_quantize};
use safetensors::{Dtype, SafeTensors};

use crate::support::Sandbox;
use crate::tensors::{TensorFile, ramp};

const STOCHASTIC: &str = "recipe r { format: int3, rounding: stochastic }";

fn halves() -> (Vec<bf16>, Vec<f16>) {
    (
        ramp(210).into_iter().map(bf16::from_f32).collect(),
        ramp(3).into_iter().map(f16::from_f32).collect(),
    )
}

fn mixed() -> TensorFile {
    let (cube, bias) = halves();
    let mut file = TensorFile::default()
        .with("cube", &[2, 3, 35], &cube)
        .with("bias", &[3], &bias)
        .with("scalar", &[], &[1.5_f32])
        .with::<f32>("empty", &[0, 4], &[])
        .with_bytes("mask", Dtype::BOOL, &[3], &[1, 0, 1])
        .with_bytes("step \"é\"", Dtype::I64, &[], &7_i64.to_le_bytes());
    file.metadata
        .extend(["format", "author", "licence", "注"].map(|key| (key.into(), format!("{key}\n"))));
    file
}

fn quantized(file: &TensorFile, flags: &[&str]) -> TensorFile {
    let sandbox = file.in_sandbox();
    sandbox.succeeds(&[&["quantize", "in", "-o", "out"], flags].concat());
    TensorFile::load(&sandbox, "out")
}

#[test]
fn each_float_tensor_becomes_its_parts() {
    let expected = [
        "bias.codes U8 [2]",
        "bias.global_scale F32 [1]",
        "bias.scales U8 [1, 1]",
        "cube.codes U8 [2, 3, 18]",
        "cube.global_scale F32 [1]",
        "cube.scales U8 [6, 3]",
        "empty.codes U8 [0, 2]",
        "empty.global_scale F32 [1]",
        "empty.scales U8 [0, 1]",
        "mask BOOL [3]",
        "scalar.codes U8 [1]",
        "scalar.global_scale F32 [1]",
        "scalar.scales U8 [1, 1]",
        "step \"é\" I64 []",
    ];
    assert_eq!(
        quantized(&mixed(), &["--recipe", "nvfp4"]).listing(),
        expected
    );
}

#[test]
fn unpacked_codes_have_the_shape_of_the_input() {
    let file = quantized(&mixed(), &["--recipe", "mxfp4", "--unpacked"]);
    assert_eq!(file.tensors["cube.codes"].shape, [2, 3, 35]);
    assert_eq!(
        (
            file.tensors["scalar.codes"].shape.len(),
            &file.tensors["scalar.codes"].data[..]
        ),
        (0, &[7][..])
    );
}

#[test]
fn wide_parts_get_a_type_of_their_width() {
    let recipe =
        "recipe r { tile: [2, *], format: bf16, scale: input = 1, residual: f16 = x - code,
        global_scale: float(exponent = 6, mantissa = 12, bias = 31, specials = none) = 1 }";
    let expected = [
        "w.codes BF16 [4, 64]",
        "w.global_scale U32 [1]",
        "w.residuals F16 [4, 64]",
        "w.scales F32 [2, 1]",
    ];
    assert_eq!(
        quantized(&TensorFile::small(), &["--recipe", recipe]).listing(),
        expected
    );
    let unpacked = quantized(
        &TensorFile::small(),
        &[
            "--recipe",
            recipe,
            "--unpacked",
            "--scale-layout",
            "row-major",
        ],
    );
    assert_eq!(
        unpacked.listing(),
        expected.map(|line| line.replace("BF16", "U16").replace("F16", "U16"))
    );
}

#[test]
fn the_way_back_restores_names_shapes_types_and_metadata() {
    let recipe = Recipe::preset("nvfp4").unwrap();
    let (cube, bias) = halves();
    let expected = mixed()
        .with(
            "cube",
            &[2, 3, 35],
            &fake_quantize(&cube, &[2, 3, 35], &recipe).unwrap(),
        )
        .with("bias", &[3], &fake_quantize(&bias, &[3], &recipe).unwrap())
        .with(
            "scalar",
            &[],
            &fake_quantize(&[1.5_f32], &[], &recipe).unwrap(),
        );
    let sandbox = mixed().in_sandbox();
    for flag in ["--threads=3", "--unpacked"] {
        sandbox.succeeds(&["quantize", "in", "-o", "narrow", "--recipe", "nvfp4", flag]);
        sandbox.succeeds(&["dequantize", "narrow", "-o", "wide"]);
        assert_eq!(TensorFile::load(&sandbox, "wide"), expected);
    }

    sandbox.succeeds(&["dequantize", "narrow", "-o", "wide", "--dtype", "F32"]);
    let values: Vec<f32> = narrowcast::quantize(&cube, &[2, 3, 35], &recipe)
        .unwrap()
        .dequantize()
        .unwrap();
    let expected = expected.with("cube", &[2, 3, 35], &values);
    assert_eq!(
        TensorFile::load(&sandbox, "wide").tensors["cube"],
        expected.tensors["cube"]
    );
}

#[test]
fn a_file_may_have_nothing_to_quantize() {
    let integers = TensorFile::default().with_bytes("ids", Dtype::I32, &[2], &[1; 8]);
    for file in [
        TensorFile::default(),
        integers,
        TensorFile::default().with::<f16>("none", &[3, 0], &[]),
    ] {
        let sandbox = file.in_sandbox();
        sandbox.succeeds(&["quantize", "in", "-o", "narrow", "--recipe", "mxfp4"]);
        sandbox.succeeds(&["dequantize", "narrow", "-o", "wide"]);
        assert_eq!(TensorFile::load(&sandbox, "wide"), file);
        sandbox.fails(1, &["compare", "in"], "has no f32, bf16 or f16 values");
    }
}

#[test]
fn comparing_counts_scalars_and_leaves_out_other_types() {
    let sandbox = mixed()
        .with_bytes("wide", Dtype::F64, &[1], &0.1_f64.to_le_bytes())
        .in_sandbox();
    let printed = sandbox.exits(
        0,
        &["compare", "in", "-r", "mxfp8", "--json", "--html", "page"],
    );
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&printed.stdout).unwrap()["values"],
        210 + 3 + 1
    );
    assert!(
        printed.stderr.contains("f64 tensors are left out"),
        "{printed:?}"
    );
}

#[test]
fn a_float_tensor_may_be_named_like_a_part() {
    let file = TensorFile::default()
        .with("w", &[1], &[1.0_f32])
        .with("w.scales", &[1], &[2.0_f32]);
    let sandbox = file.in_sandbox();
    sandbox.succeeds(&["quantize", "in", "-o", "narrow", "--recipe", "mxfp8"]);
    sandbox.succeeds(&["dequantize", "narrow", "-o", "wide"]);
    assert_eq!(TensorFile::load(&sandbox, "wide"), file);
}

#[test]
fn only_the_seed_changes_the_bytes_of_the_output() {
    let sandbox = mixed().in_sandbox();
    let run = |flags: &[&str]| {
        sandbox.succeeds(
            &[
                &["quantize", "in", "-o", "out", "--recipe", STOCHASTIC],
                flags,
            ]
            .concat(),
        );
        (
            fs::read(sandbox.path("out")).unwrap(),
            TensorFile::load(&sandbox, "out"),
        )
    };
    let first = run(&["--seed=1"]);
    let second = run(&["--seed=2"]).1;
    for flag in ["--threads=1", "--threads=4", "--backend=reference"] {
        assert_eq!(run(&["--seed=1", flag]).0, first.0);
    }
    assert_ne!(first.1.tensors["cube.codes"], second.tensors["cube.codes"]);
    assert!(second.metadata["narrowcast"].contains("\"seed\":2"));
}

#[test]
fn each_tensor_has_a_seed_of_its_own_from_its_name() {
    let values = [0.5_f32; 256];
    let file = TensorFile::default()
        .with("a", &[256], &values)
        .with("b", &[256], &values);
    let file = quantized(&file, &["--recipe", STOCHASTIC, "--seed=7"]);
    assert_ne!(file.tensors["a.codes"], file.tensors["b.codes"]);

    let kernel = Kernel::new(
        &STOCHASTIC.parse().unwrap(),
        Operation::Quantize,
        narrowcast::Dtype::F32,
    )
    .unwrap();
    // FNV-1a of 07 00 00 00 00 00 00 00 and "b".
    let options = RunOptions::new().seed(0x2bc5_2021_66be_a100);
    let expected = kernel
        .quantize(Tensor::new(&values, &[256]).unwrap(), &options)
        .unwrap();
    assert_eq!(file.tensors["b.codes"].data, expected.codes());
}

#[test]
fn every_tensor_is_aligned_to_its_type() {
    let sandbox = mixed().in_sandbox();
    sandbox.succeeds(&[
        "quantize",
        "in",
        "-o",
        "out",
        "--recipe",
        "recipe r { format: int3, scale: input = 1 }",
    ]);
    let (header_bytes, header) =
        SafeTensors::read_metadata(&fs::read(sandbox.path("out")).unwrap()).unwrap();
    for (name, info) in header.tensors() {
        assert_eq!(
            (8 + header_bytes + info.data_offsets.0) % (info.dtype.bitsize() / 8),
            0,
            "{name}"
        );
    }
}

#[test]
fn unaligned_data_is_read() {
    let header = br#"{"b":{"dtype":"U8","shape":[1],"data_offsets":[0,1]},"w":{"dtype":"F32","shape":[1],"data_offsets":[1,5]}}"#;
    let sandbox = Sandbox::new();
    sandbox.write(
        "in",
        [
            &(header.len() as u64).to_le_bytes()[..],
            header,
            &[9],
            &5_f32.to_le_bytes(),
        ]
        .concat(),
    );
    sandbox.succeeds(&[
        "quantize",
        "in",
        "-o",
        "out",
        "--recipe",
        "recipe r { format: int8 }",
    ]);
    assert_eq!(
        TensorFile::load(&sandbox, "out").tensors["w.codes"].data,
        [5]
    );
}

#[test]
fn the_summary_counts_every_part_and_a_note_names_f64() {
    let file = TensorFile::small().with_bytes("wide", Dtype::F64, &[1], &0.1_f64.to_le_bytes());
    let sandbox = file.in_sandbox();
    let printed = sandbox.exits(
        0,
        &[
            "quantize",
            "in",
            "-o",
            "out",
            "--recipe",
            "mxfp4",
            "--backend=reference",
        ],
    );
    assert!(
        printed.stdout.starts_with("quantized 1 tensor, copied 1: "),
        "{printed:?}"
    );
    assert!(
        printed
            .stdout
            .contains(", 4.25 bits per value (reference, "),
        "{printed:?}"
    );
    assert_eq!(
        printed.stderr,
        "note: f64 tensors are copied unchanged, since recipes work in f32: \"wide\"\n"
    );
    assert_eq!(
        TensorFile::load(&sandbox, "out").tensors["wide"],
        file.tensors["wide"]
    );
}

#[test]
fn stored_fields_have_their_names_and_shapes() {
    let expected = [
        "w.codes U8 [4, 32]",
        "w.d F16 [4, 1]",
        "w.dmin F16 [4, 1]",
        "w.offset U8 [4, 2]",
        "w.scales U8 [4, 2]",
    ];
    let file = quantized(&TensorFile::small(), &["--recipe", "ggml/q4-k"]);
    assert_eq!(file.listing(), expected);
}

#[test]
fn a_tensor_that_overflows_ggmls_scales_is_refused() {
    let file = TensorFile::default().with("w", &[2], &[1e9_f32, 1.0]);
    let args = ["quantize", "in", "-o", "out", "--recipe", "ggml/q4-k"];
    file.in_sandbox().fails(1, &args, "would be lost");
}
