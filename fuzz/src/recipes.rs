//! The recipe parser. Any text gives a recipe or a message, and a recipe's own text gives the same
//! recipe again.

use narrowcast::{Preset, Recipe};
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::generate::{self, Piece};
use crate::{plain, split};

/// A preset, a plain recipe or a fused one.
pub fn fresh(seed: u64) -> Vec<u8> {
    let rng = &mut Pcg64::seed_from_u64(seed);
    let text = match rng.random_range(0..5) {
        0 => Preset::all().choose(rng).unwrap().text().to_owned(),
        1 | 2 => {
            let pieces: Vec<Piece> = Piece::ALL
                .into_iter()
                .chain([Piece::Nests])
                .filter(|_| rng.random_bool(0.3))
                .collect();
            format!("recipe fused {{ {} }}", generate::fields(&pieces, rng))
        }
        _ => {
            let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &rng.random::<[u8; 32]>());
            let mut runner = TestRunner::new_with_rng(Config::default(), rng);
            plain::any_recipe()
                .new_tree(&mut runner)
                .unwrap()
                .current()
                .to_string()
        }
    };
    text.into_bytes()
}

/// Whether the text is a recipe.
pub fn check(case: &[u8]) -> bool {
    let recipe = match Recipe::parse(&split(case).0) {
        Ok(recipe) => recipe,
        Err(error) => {
            assert!(!error.to_string().is_empty());
            return false;
        }
    };
    let again = Recipe::parse(&recipe.to_string()).unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(again, recipe);
    assert_eq!(
        (again.tile(), again.format(), again.cast()),
        (recipe.tile(), recipe.format(), recipe.cast())
    );
    let warnings = |recipe: &Recipe| {
        recipe
            .warnings()
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
    };
    assert_eq!(warnings(&again).len(), warnings(&recipe).len());
    true
}
