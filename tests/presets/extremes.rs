//! Inputs that the golden files leave out: zeros, subnormals and huge values.

use narrowcast::{Cast, Dtype, Format, Part, Preset, Quantized, Recipe, Tensor, bf16, f16};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::presets::support::{Sweep, backends, quantize, quantize_row, values};

/// The codes of a row of finite values of like size, among zeros of both signs.
fn row(input: Dtype, limit: f64, columns: usize) -> impl Strategy<Value = Vec<u32>> {
    let format = input.format();
    let max = format.encode(limit, Cast::default());
    let binade = 1_u32 << format.mantissa_bits();
    let largest = prop_oneof![
        Just(0),
        0..8_u32,
        0..binade,
        0..16 * binade,
        0..=max,
        max - 2 * binade..=max,
        Just(max)
    ];
    largest.prop_flat_map(move |largest| {
        let magnitude = prop_oneof![
            Just(0),
            Just(largest),
            largest.saturating_sub(4 * binade)..=largest
        ];
        vec(
            (0..2_u32, magnitude)
                .prop_map(move |(sign, magnitude)| sign << (format.bits() - 1) | magnitude),
            columns,
        )
    })
}

fn tensor(input: Dtype, limit: f64) -> impl Strategy<Value = Vec<Vec<u32>>> {
    prop_oneof![1..4_usize, 33..40_usize]
        .prop_flat_map(move |columns| vec(row(input, limit, columns), 1..4))
}

/// The values that come back in a type.
fn restored(quantized: &Quantized, output: Dtype) -> Vec<f32> {
    match output {
        Dtype::F16 => quantized
            .dequantize::<f16>()
            .unwrap()
            .into_iter()
            .map(f32::from)
            .collect(),
        Dtype::Bf16 => quantized
            .dequantize::<bf16>()
            .unwrap()
            .into_iter()
            .map(f32::from)
            .collect(),
        _ => quantized.dequantize().unwrap(),
    }
}

/// Whether a zero among other values has no code of its own, for a float offset or a codebook.
fn rounds_zeros(preset: &str) -> bool {
    let kinds = [
        "mlx/", "tinygemm", "/q4-1", "/q5-1", "/q2-k", "/q4-k", "/q5-k", "/iq4-",
    ];
    kinds.iter().any(|kind| preset.contains(kind))
}

#[test]
fn finite_input_stays_finite_and_zeros_stay_zeros() {
    let mut sweep = Sweep::new(11);
    let config = Config {
        cases: 100,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    for (preset, &input) in Preset::all()
        .iter()
        .flat_map(|preset| Dtype::ALL.iter().map(move |input| (preset, input)))
    {
        let recipe = Recipe::preset(preset.name()).unwrap();
        let format = input.format();
        let backends = sweep.deal();
        // Beyond it, ggml's own scales overflow.
        let is_ggml = preset.name().starts_with("ggml/");
        let limit = if is_ggml { 30_000.0 } else { f64::MAX };
        let outcome = TestRunner::new(config.clone()).run(&tensor(input, limit), |rows| {
            let shape = [rows.len(), rows[0].len()];
            let codes = rows.concat();
            let bytes: Vec<u8> = codes
                .iter()
                .flat_map(|code| code.to_le_bytes().into_iter().take(input.size()))
                .collect();
            let keeps_zeros = !rounds_zeros(preset.name())
                || codes.iter().all(|&code| format.decode(code) == 0.0);
            for &backend in &backends {
                let quantized = quantize(
                    &recipe,
                    backend,
                    Tensor::from_bytes(&bytes, input, &shape).unwrap(),
                );
                for (&code, back) in codes.iter().zip(restored(&quantized, input)) {
                    let x = format.decode(code);
                    let is_sensible = if x == 0.0 && keeps_zeros {
                        back == 0.0
                    } else {
                        back.is_finite()
                    };
                    prop_assert!(is_sensible, "{x:e} comes back as {back:e} on {backend}");
                }
            }
            Ok(())
        });
        outcome.unwrap_or_else(|error| panic!("{} for {input}: {error}", preset.name()));
    }
}

#[test]
fn a_scale_that_overflows_in_the_library_stays_finite() {
    let presets = [
        "compressed-tensors/mxfp4",
        "compressed-tensors/mxfp8",
        "gguf/q4-0",
        "gguf/q8-0",
        "onnxruntime/dynamic-quantize-linear",
        "torchao/int4-asymmetric",
        "transformer-engine/nvfp4",
        "xla/split-bf16",
    ];
    for (name, backend) in presets
        .iter()
        .flat_map(|name| backends().map(move |backend| (name, backend)))
    {
        let quantized = quantize_row(&Recipe::preset(name).unwrap(), backend, &[3e38, -3e38]);
        let back = quantized.dequantize::<f32>().unwrap();
        assert!(
            (4e5..f32::MAX).contains(&back[0]) && (4e5..f32::MAX).contains(&-back[1]),
            "{name}: {back:?}"
        );
    }
}

/// The libraries multiply by infinity or divide by zero here, which is NaN only for a zero.
#[test]
fn a_tile_too_small_for_its_scale_saturates_as_in_the_library() {
    let least = f32::from_bits(1);
    for name in [
        "torchao/nvfp4",
        "torchao/float8-per-row",
        "torchao/float8-1x128",
        "transformers/fp8-128x128",
    ] {
        let recipe = Recipe::preset(name).unwrap();
        for backend in backends() {
            let quantized = quantize_row(&recipe, backend, &[100.0 * least, -least, 0.0]);
            let max = recipe.format().max();
            assert_eq!(
                values(recipe.format(), quantized.codes()),
                [max, -max, 0.0],
                "{name}"
            );
        }
    }
}

#[test]
fn transformer_engine_takes_epsilon_and_pow2() {
    let scale = |settings: &str, backend| {
        let recipe: Recipe = format!("transformer-engine/fp8-current{settings}")
            .parse()
            .unwrap();
        values(
            &Format::F32,
            quantize_row(&recipe, backend, &[0.875])
                .part(Part::Scales)
                .unwrap(),
        )[0]
    };
    for backend in backends() {
        assert_eq!(scale("", backend), 1.0 / 512.0);
        assert_eq!(scale("(epsilon = 2)", backend), 1.0 / 224.0);
        assert_eq!(scale("(epsilon = 2, pow2 = true)", backend), 1.0 / 128.0);
    }
}
