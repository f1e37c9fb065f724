//! The recipes that both code generators get. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a
//! longer or another run.

use narrowcast::Dtype::{Bf16, F16, F32};
use narrowcast::{Dtype, Kernel, KernelBuilder, Operation, Recipe, Tile};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, contextualize_config};

use crate::fusion::generate::seeded_recipe;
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

/// One of each kind of plain recipe, with a ragged edge.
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

/// Runs that suit any recipe which has runs: whole tiles of the largest kind that fits, and whole runs
/// of a rotation. `seed` chooses the types too.
pub fn in_whole_tiles(recipe: Recipe, seed: u64) -> Case {
    let tiles = [recipe.tile()]
        .into_iter()
        .chain(recipe.outer_tiles().map(|own| own.1));
    let width = tiles
        .filter_map(|tile| tile.columns.fixed())
        .filter(|&width| width <= 256)
        .max()
        .unwrap_or(1);
    let rotation = recipe.definition(F32).rotations[0].map_or(1, |rotation| rotation.size);
    let least = (width..)
        .step_by(width)
        .find(|run| run.is_multiple_of(rotation))
        .unwrap();
    let run = least * ([32, 96][seed as usize / 2 % 2] / least).max(1);
    let [input, output] = [seed, seed / 3].map(|turn| Dtype::ALL[turn as usize % Dtype::ALL.len()]);
    Case {
        recipe,
        input,
        output,
        run,
        columns: 2 * run,
        seed,
    }
}

/// One of each kind of recipe that does more than a cast.
pub fn fused_kinds() -> Vec<Case> {
    let presets = [
        "search/nvfp4-four-over-six",
        "microsoft/mx9",
        "modelopt/nvfp4-per-row",
        "ggml/q4-1",
        "ggml/iq4-nl-imatrix",
    ];
    let own = [
        "input given per tensor, format: e4m3, scale: f32 = given, output seen: bf16 per tensor = tensor.amax",
        "input up per element, x: silu(input) * up, output kept: f32 per element = input * 2, rotation: hadamard(+--+-+++-+---+-+),
         tile: [1, 16], format: e2m1, rounding: stochastic, scale: e4m3 = amax / 6, output largest: f16 per tile = amax",
        "input given: bf16 per tile, tile: [1, 8], format: int4, scale: f16 = given",
    ];
    let recipes = presets
        .map(|name| Recipe::preset(name).unwrap())
        .into_iter()
        .chain(own.map(recipe));
    recipes
        .zip(0..)
        .map(|(recipe, seed)| in_whole_tiles(recipe, seed))
        .collect()
}

/// Random recipes with fused work and nests, if a run can have the tiles and the rotation's runs whole.
pub fn seeded_case(seed: u64) -> Option<Case> {
    let case = in_whole_tiles(seeded_recipe(seed), seed);
    let rotation = case.recipe.definition(F32).rotations[0].map_or(1, |rotation| rotation.size);
    let tiles = [case.recipe.tile()]
        .into_iter()
        .chain(case.recipe.outer_tiles().map(|own| own.1));
    let cuts_runs =
        |tile: Tile| tile.rows != 1.into() && !tile.columns.size(rotation).is_multiple_of(rotation);
    let is_cut = tiles.into_iter().any(cuts_runs);
    (case.run <= 256 && !is_cut).then_some(case)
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
