//! The recipes that both code generators get. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a
//! longer or another run.

use narrowcast::Dtype::{Bf16, F16, F32};
use narrowcast::{Dtype, Kernel, KernelBuilder, Operation, Recipe};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, contextualize_config};

use crate::recipes::any_recipe;
use crate::support::recipe;

#[derive(Clone, Debug)]
pub struct Case {
    pub recipe: Recipe,
    pub input: Dtype,
    pub output: Dtype,
    /// Runs have this length, unless their tile ends first and they cannot take several.
    pub run: usize,
    pub columns: usize,
    pub seed: u64,
}

pub fn kernel(preset: &str, operation: Operation, input: Dtype) -> KernelBuilder {
    Kernel::builder(&Recipe::preset(preset).unwrap(), operation, input)
}

/// One of each kind of recipe, with a ragged edge. The seed's lowest bit is that of the first
/// column's number.
pub fn kinds() -> Vec<Case> {
    let preset = |name| Recipe::preset(name).unwrap();
    let stochastic = |fields| recipe(&format!("tile: [1, 32], rounding: stochastic, {fields}"));
    let kinds = [
        (preset("mxfp8"), Bf16, Bf16, 32, 321),
        (preset("mxfp8"), F32, Bf16, 128, 352),
        (preset("nvfp4"), F16, F16, 80, 176),
        (preset("mxfp6"), F32, F16, 32, 323),
        (preset("nvfp4"), Bf16, F32, 16, 165),
        (preset("torchao/int4-asymmetric"), F16, F16, 16, 257),
        (preset("bitsandbytes/nf4"), F32, Bf16, 32, 146),
        (preset("gguf/q4-0"), F16, F32, 8, 163),
        (preset("torchao/int8-per-row"), F32, F32, 48, 247),
        (preset("transformers/fp8-128x128"), Bf16, Bf16, 32, 288),
        (
            preset("onnxruntime/dynamic-quantize-linear"),
            F32,
            F32,
            16,
            97,
        ),
        (preset("xla/split-bf16"), F32, F32, 16, 73),
        (
            stochastic("format: e2m1, scale: e8m0 = pow2_ceil(amax / 6)"),
            Bf16,
            Bf16,
            64,
            160,
        ),
        (
            stochastic("format: int3, scale: f16 = tensor.peak"),
            F32,
            F32,
            16,
            165,
        ),
    ];
    let case = |(seed, (recipe, input, output, run, columns))| Case {
        recipe,
        input,
        output,
        run,
        columns,
        seed,
    };
    (0..).zip(kinds).map(case).collect()
}

pub fn any_case() -> impl Strategy<Value = Case> {
    let dtype = || select(Dtype::ALL);
    let run = select(&[1, 5, 8, 16, 24, 32, 32, 64, 96, 256][..]);
    (
        any_recipe(),
        dtype(),
        dtype(),
        run,
        1..400_usize,
        any::<u64>().no_shrink(),
    )
        .prop_map(|(recipe, input, output, run, columns, seed)| Case {
            recipe,
            input,
            output,
            run,
            columns,
            seed,
        })
}

pub fn config(cases: u32) -> ProptestConfig {
    contextualize_config(ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 100,
        ..Default::default()
    })
}
