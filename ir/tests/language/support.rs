use narrowcast_ir::internal::{Evaluator, Summary};
use narrowcast_ir::{Diagnostic, Dtype, Part, Recipe, RecipeError};
use proptest::test_runner::{Config, RngSeed};

macro_rules! snapshot {
    ($text:expr) => {
        insta::with_settings!({ omit_expression => true }, { insta::assert_snapshot!($text) })
    };
}
pub(crate) use snapshot;

pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

pub fn text_of(fields: &str) -> String {
    format!("recipe r {{ {fields} }}")
}

#[track_caller]
pub fn recipe(fields: &str) -> Recipe {
    Recipe::parse(&text_of(fields)).unwrap()
}

#[track_caller]
pub fn mistake(text: &str) -> Diagnostic {
    match Recipe::parse(text) {
        Err(RecipeError::Invalid(diagnostic)) => diagnostic,
        other => panic!("expected a mistake, found {other:?}"),
    }
}

/// What a recipe makes of one element.
#[derive(Debug)]
pub struct Outcome {
    pub codes: Vec<(Part, u32)>,
    pub value: f32,
}

impl Outcome {
    pub fn code(&self, part: Part) -> u32 {
        self.codes
            .iter()
            .find(|(stored, _)| *stored == part)
            .unwrap()
            .1
    }
}

/// Quantizes `tile[0]`, in a tensor that also holds `elsewhere`.
pub fn run(recipe: &Recipe, input: Dtype, tile: &[f32], elsewhere: &[f32]) -> Outcome {
    let definition = recipe.definition(input);
    let mut evaluator = Evaluator::new(definition);
    evaluator.tensor = Summary::of(tile.iter().chain(elsewhere).copied());
    (evaluator.tile, evaluator.x) = (Summary::of(tile.iter().copied()), tile[0]);
    let codes = definition
        .parts
        .iter()
        .map(|stored| (stored.part, evaluator.store(stored, 0)))
        .collect();
    Outcome {
        codes,
        value: evaluator.value(Dtype::F32),
    }
}

/// What the fields make `x` for a row, after any rotation.
pub fn prepared(fields: &str, input: Dtype, row: &[f32]) -> Vec<f32> {
    let recipe = recipe(&format!("format: e4m3, {fields}"));
    let mut evaluator = Evaluator::new(recipe.definition(input));
    evaluator.start_row(row.len(), |evaluator, column| evaluator.input = row[column]);
    let prepare = |&value: &f32| {
        evaluator.input = value;
        evaluator.prepare()
    };
    let mut x: Vec<f32> = row.iter().map(prepare).collect();
    evaluator.rotate(0, &mut x);
    x
}

/// Zeros of unlike sign differ, and all NaNs are the same.
pub fn same(a: f32, b: f32) -> bool {
    a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())
}
