use narrowcast_ir::internal::{Evaluator, Matrix, rotate};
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
    let matrix = Matrix {
        elsewhere,
        ..Matrix::row(tile)
    };
    let mut evaluator = Evaluator::new(definition, &matrix);
    let codes = definition
        .parts
        .iter()
        .map(|stored| (stored.part, evaluator.code(stored, [0, 0])))
        .collect();
    Outcome {
        codes,
        value: evaluator.value(Dtype::F32, [0, 0]),
    }
}

/// What the fields make `x` for a row, after any rotation.
pub fn prepared(fields: &str, input: Dtype, row: &[f32]) -> Vec<f32> {
    let recipe = recipe(&format!("format: e4m3, {fields}"));
    let definition = recipe.definition(input);
    let matrix = Matrix::row(row);
    let mut evaluator = Evaluator::new(definition, &matrix);
    let mut x = Vec::from_iter((0..row.len()).map(|column| evaluator.prepare([0, column])));
    if let Some(rotation) = definition.rotations[0] {
        rotate(rotation, definition.x_type, &mut x);
    }
    x
}

/// Zeros of unlike sign differ, and all NaNs are the same.
pub fn same(a: f32, b: f32) -> bool {
    a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())
}

pub fn with_e4m3(fields: &str) -> String {
    text_of(&format!("format: e4m3, {fields}"))
}

/// Checks that `fields(limit)` is the last size that is accepted.
#[track_caller]
pub fn assert_limit(fields: impl Fn(usize) -> String, limit: usize, far: usize, message: &str) {
    let largest = Recipe::parse(&with_e4m3(&fields(limit))).unwrap();
    assert_eq!(Recipe::parse(&largest.to_string()).unwrap(), largest);
    for size in [limit + 1, far] {
        let mistake = mistake(&with_e4m3(&fields(size)));
        assert_eq!(mistake.message(), message);
        assert!(
            mistake.to_string().len() < 1000,
            "the message quotes too much"
        );
    }
}

pub fn assert_prints_faithfully(recipe: &Recipe) {
    let again = Recipe::parse(&recipe.to_string()).unwrap();
    assert_eq!(&again, recipe);
    // Equality compares text, so compare the meanings too. `Debug` tells zeros apart and lets NaN
    // equal NaN.
    for &input in Dtype::ALL {
        assert_eq!(
            format!("{:?}", again.definition(input)),
            format!("{:?}", recipe.definition(input))
        );
    }
}

pub fn rendered(texts: impl IntoIterator<Item = String>) -> String {
    texts
        .into_iter()
        .map(|text| format!("error: {}\n\n", mistake(&text)))
        .collect()
}

/// The message for each of these fields, in a recipe that also has a format.
pub fn messages(fields: &[&str]) -> String {
    rendered(
        fields
            .iter()
            .map(|fields| text_of(&format!("format: e4m3, {fields}"))),
    )
}

/// With the stack that musl gives a thread.
pub fn on_small_stack(work: impl FnOnce() + Send + 'static) {
    let thread = std::thread::Builder::new().stack_size(128 << 10);
    thread.spawn(work).unwrap().join().unwrap();
}

/// The value of the name `seen` at each element of a tensor with these rows.
#[track_caller]
pub fn seen_in(fields: &str, rows: &[&[f32]]) -> Vec<f32> {
    let recipe = recipe(&format!("format: int8, {fields}"));
    assert_prints_faithfully(&recipe);
    let definition = recipe.definition(Dtype::F32);
    let seen = definition
        .bindings
        .iter()
        .find(|own| own.name == "seen")
        .unwrap();
    let x = rows.concat();
    let columns = rows[0].len();
    let matrix = Matrix {
        columns,
        ..Matrix::row(&x)
    };
    let mut evaluator = Evaluator::new(definition, &matrix);
    let places = (0..x.len()).map(|index| [index / columns, index % columns]);
    places.map(|place| evaluator.at(seen.node, place)).collect()
}

/// The same for one row.
#[track_caller]
pub fn seen(fields: &str, row: &[f32]) -> Vec<f32> {
    seen_in(fields, &[row])
}
