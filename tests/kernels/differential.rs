//! Compiled kernels against the reference evaluator, on random recipes, shapes and bit patterns.
//!
//! `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a longer or another run.

use narrowcast::{Backend, Dtype, Packing, Parts, Recipe, RunOptions};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::patterns::patterned;
use crate::recipes::{any_preset, any_recipe};
use crate::support::*;

/// One case in so many goes to a slow back end, and fewer of ggml's, which take long to compile.
const GAP: usize = 2;
const GGML_GAP: usize = 8;

fn shape() -> impl Strategy<Value = Vec<usize>> {
    prop_oneof![
        (1..40_usize, 1..70_usize).prop_map(|(rows, columns)| vec![rows, columns]),
        (1..20_usize, select(&[32_usize, 64, 96, 256, 576][..]))
            .prop_map(|(rows, columns)| vec![rows, columns]),
        (1..4_usize, 200..4500_usize).prop_map(|(rows, columns)| vec![rows, columns]),
        (2..4_usize, 30..50_usize, 120..140_usize)
            .prop_map(|(stack, rows, columns)| vec![stack, rows, columns]),
    ]
}

fn check(recipe: &Recipe, types: (Dtype, Dtype), packing: Packing, shape: &[usize], seed: u64) {
    let mut rng = Pcg64::seed_from_u64(seed);
    let mut origin =
        || [0, 0, 6, 7, u64::from(u32::MAX) - 21, rng.random()][rng.random_range(0..6)];
    let options = RunOptions::new().seed(seed).origin(origin(), origin());
    let is_ggml = recipe.name().starts_with("ggml_");
    let setup = Setup {
        packing,
        options,
        compared: backends_of_case(seed as usize, if is_ggml { GGML_GAP } else { GAP }),
        ..Setup::new(recipe, Backend::Reference)
    };
    let input = patterned(types.0, shape, &mut rng);
    let layout = assert_backends_agree(&setup, &input, types.1).layout;

    let mut noise = |bytes: usize| (0..bytes).map(|_| rng.random()).collect();
    let parts = layout.parts().fold(Parts::new(), |parts, (part, grid)| {
        parts.with(part, noise(grid.bytes()))
    });
    assert_dequantizes_alike(&setup, &Narrow { layout, parts }, &input, types.1);
}

/// It also picks the case's back ends, which must stay the same while a failure shrinks.
fn seed() -> impl Strategy<Value = u64> {
    any::<u64>().no_shrink()
}

fn config(cases: u32) -> ProptestConfig {
    let seeded = ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 300,
        ..Default::default()
    };
    proptest::test_runner::contextualize_config(seeded)
}

fn types() -> impl Strategy<Value = (Dtype, Dtype)> {
    let dtype = || prop_oneof![Just(Dtype::Bf16), select(Dtype::ALL)];
    (dtype(), dtype())
}

proptest! {
    #![proptest_config(config(if *RUNS_ALL { 600 } else { 64 }))]

    #[test]
    fn random_recipes_match_the_reference(
        recipe in any_recipe(), types in types(), packing in select(&[Packing::Dense, Packing::Unpacked][..]), shape in shape(), seed in seed(),
    ) {
        check(&recipe, types, packing, &shape, seed);
    }

    #[test]
    fn presets_match_the_reference(
        recipe in any_preset(), types in types(), packing in select(&[Packing::Dense, Packing::Unpacked][..]), shape in shape(), seed in seed(),
    ) {
        check(&recipe, types, packing, &shape, seed);
    }
}

proptest! {
    #![proptest_config(config(if *RUNS_ALL { 24 } else { 10 }))]

    #[test]
    fn any_number_of_threads_gives_the_same_bytes(
        recipe in any_recipe(), types in types(), rows in 1..600_usize, threads in 2..7_usize, seed in seed(),
    ) {
        let shape = [rows, 400_000 / rows + seed as usize % 3];
        let input = patterned(types.0, &shape, &mut Pcg64::seed_from_u64(seed));
        let options = RunOptions::new().seed(seed).threads(threads);
        let compared = backends_of_case(seed as usize, 1);
        let setup = Setup { options, compared, ..Setup::new(&recipe, Backend::Reference) };
        assert_backends_agree(&setup, &input, types.1);
    }
}
