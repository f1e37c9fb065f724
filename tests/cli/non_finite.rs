//! NaN and infinity in the commands that write files.

use narrowcast::{bf16, f16};

use crate::checkpoint::model::{Model, command};
use crate::tensors::{TensorFile, ramp};

fn quantize(recipe: &str) -> Vec<&str> {
    vec!["quantize", "in", "-o", "out", "-r", recipe]
}

/// A sound tensor, and `bad` with this value in its last place.
fn file_with(value: f32) -> TensorFile {
    let mut values = ramp(256);
    values[255] = value;
    TensorFile::small().with(
        "bad",
        &[4, 64],
        &Vec::from_iter(values.into_iter().map(bf16::from_f32)),
    )
}

#[test]
fn a_tensor_that_would_lose_finite_values_is_named() {
    for value in [f32::NAN, f32::NEG_INFINITY] {
        let sandbox = file_with(value).in_sandbox();
        for recipe in [
            "nvfp4",
            "mxfp8",
            "gguf/q4-0",
            "transformer-engine/fp8-current",
            "recipe r { format: e4m3, rotation: hadamard(16) }",
            "recipe r { format: e4m3, x: rms_norm(input, 0.1) }",
        ] {
            sandbox.fails(1, &quantize(recipe), "a NaN or an infinity in \"bad\"");
            assert_eq!(sandbox.listing(""), ["in"]);
        }
        sandbox.fails(
            1,
            &[&quantize("nvfp4")[..], &["--outputs=transposed"]].concat(),
            "\"bad\"",
        );
        for flag in ["--allow-non-finite", "--ignore=bad"] {
            sandbox.succeeds(&[&quantize("nvfp4")[..], &[flag]].concat());
        }
    }
}

#[test]
fn what_costs_no_finite_value_is_quantized() {
    let sandbox = file_with(f32::NAN).in_sandbox();
    sandbox.succeeds(&quantize("recipe r { format: e4m3 }"));
    sandbox.succeeds(&quantize("recipe r { format: int8, scale: f32 = 0.5 }"));

    let mut values = ramp(64);
    values[32..].fill(f32::NAN);
    let sandbox = TensorFile::default()
        .with("w", &[2, 32], &values)
        .in_sandbox();
    sandbox.succeeds(&quantize("mxfp8"));
    sandbox.fails(
        1,
        &[&quantize("mxfp8")[..], &["--outputs=rows+columns"]].concat(),
        "\"w\"",
    );
    sandbox.fails(1, &quantize("nvfp4"), "\"w\"");
}

#[test]
fn an_input_of_the_recipe_counts_too() {
    let sandbox = TensorFile::small().in_sandbox();
    sandbox.write(
        "more",
        TensorFile::default().with("gain", &[], &[f32::NAN]).bytes(),
    );
    let recipe = "recipe r { format: e4m3, input gain per tensor, scale: f32 = gain }";
    sandbox.fails(
        1,
        &[&quantize(recipe)[..], &["--with=gain=more"]].concat(),
        "\"w\"",
    );
}

#[test]
fn each_output_is_checked_with_its_own_input_per_tile() {
    let with_arrays = |values: &[f32], g: &[f32], twin: &[f32]| {
        let sandbox = TensorFile::default()
            .with("w", &[40, 70], values)
            .in_sandbox();
        let arrays = TensorFile::default().with("g", &[g.len()], g);
        sandbox.write("more", arrays.with("column_g", &[twin.len()], twin).bytes());
        sandbox
    };
    let with_nan = |mut values: Vec<f32>, at: usize| {
        values[at] = f32::NAN;
        values
    };
    let (values, g, twin) = (ramp(2800), vec![1.0; 120], vec![1.0; 140]);

    let given =
        quantize("recipe r { input g per tile, tile: [1, 32], format: e4m3, scale: f32 = g }");
    let both = [
        "--outputs=rows+transposed",
        "--with=g=more",
        "--with=column_g=more",
    ];
    let both = [&given[..], &both].concat();
    with_arrays(&with_nan(values.clone(), 1), &g, &twin).succeeds(&both);
    with_arrays(&values, &g, &with_nan(twin.clone(), 5)).fails(1, &both, "a NaN");

    // The NaN spreads only where `g` picks the amax: in the first tile of the second column.
    let picked = quantize(
        "recipe r { input g per tile, tile: [1, 32], format: e4m3, scale: f32 = select(g > 1, amax, 1) }",
    );
    let alone = [&picked[..], &["--outputs=transposed", "--with=g=more"]].concat();
    let picks = |tile| Vec::from_iter((0..140).map(|own| f32::from(1 + u8::from(own == tile))));
    let values = with_nan(values, 1);
    with_arrays(&values, &picks(2), &twin).fails(1, &alone, "a NaN");
    with_arrays(&values, &picks(1), &twin).succeeds(&alone);
}

#[test]
fn finite_values_that_overflow_a_scale_are_refused() {
    // Attention masks are often filled with the type's least value.
    file_with(bf16::MIN.to_f32()).in_sandbox().fails(
        1,
        &quantize("recipe r { tile: [1, 32], format: int8, scale: f16 = amax / 127 }"),
        "values of \"bad\" would be lost",
    );
}

#[test]
fn finite_values_that_overflow_in_a_rotation_or_before_it_are_refused() {
    let with_all = |value| {
        TensorFile::default()
            .with("w", &[32, 32], &[f16::from_f32(value); 1024])
            .in_sandbox()
    };
    let scales = [
        "",
        "scale: f32 = amax / 448",
        "scale: e8m0 = pow2_ceil(amax / 448)",
        "scale: f32 = 448 / max(amax, 1e-6), element: x * scale, value: code / scale",
    ];
    for scale in scales {
        for (work, outputs) in [("rotation", "rows"), ("column_rotation", "rows+transposed")] {
            let recipe = format!(
                "recipe r {{ tile: [1, 32], format: e4m3, {work}: hadamard(32), {scale} }}"
            );
            let command = [&quantize(&recipe)[..], &["--outputs", outputs]].concat();
            with_all(12000.0).fails(1, &command, "the recipe overflows");
            with_all(11000.0).succeeds(&command);
        }
    }
    let squared = format!(
        "recipe r {{ tile: [1, 32], format: e4m3, x: input * input, {} }}",
        scales[2]
    );
    with_all(300.0).fails(1, &quantize(&squared), "the recipe overflows");
    with_all(200.0).succeeds(&quantize(&squared));
}

#[test]
fn finite_values_that_a_scale_of_zero_turns_into_nan_are_refused() {
    let recipe =
        "recipe r { tile: [1, 32], format: e4m3, scale: f32 = amax / 448, element: x / scale }";
    let with_all = |value: f32| {
        TensorFile::default()
            .with("w", &[32], &[value; 32])
            .in_sandbox()
    };
    with_all(0.0).fails(1, &quantize(recipe), "divides by zero");
    with_all(1.0).succeeds(&quantize(recipe));
}

#[test]
fn a_checkpoint_names_the_layer_and_not_those_fused_with_it() {
    let layer = |name| format!("model.layers.0.self_attn.{name}_proj");
    for (bad, recipe) in [("q", "nvfp4"), ("v", "nvfp4"), ("k", "fp8")] {
        let mut model = Model::llama();
        let weight = model
            .file
            .tensors
            .get_mut(&format!("{}.weight", layer(bad)))
            .unwrap();
        weight.data[..4].fill(0xff);
        let sandbox = model.in_sandbox();
        sandbox.fails(
            1,
            &command(&[recipe]),
            &format!("an infinity in \"{}", layer(bad)),
        );
        assert_eq!(sandbox.listing(""), ["in"]);
    }
}
