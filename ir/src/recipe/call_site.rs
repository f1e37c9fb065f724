//! What a use of `recipe!` keeps at run time.

use std::sync::{Mutex, OnceLock, PoisonError};

use super::{ParamValue, Recipe, RecipeError, check_length};

const CHECKED: &str = "`recipe!` checked this recipe when it was compiled";

/// Parses its text once, and remembers the recipe for the latest values of its parameters.
#[derive(Debug)]
pub struct CallSite {
    text: &'static str,
    bound: &'static [&'static str],
    parsed: OnceLock<Recipe>,
    latest: Mutex<Option<(Vec<ParamValue>, Recipe)>>,
}

impl CallSite {
    /// For valid text, and the names of some of its parameters.
    pub const fn new(text: &'static str, bound: &'static [&'static str]) -> Self {
        Self {
            text,
            bound,
            parsed: OnceLock::new(),
            latest: Mutex::new(None),
        }
    }

    /// Refuses a recipe whose text could pass its limit once so many parameters have their values.
    pub fn check_room(recipe: &Recipe, bound: usize) -> Result<(), RecipeError> {
        const LONGEST_VALUE: &str = "-1000000000000000.0";
        check_length(recipe.0.canonical.len() + bound * LONGEST_VALUE.len())
    }

    /// Whether every value of the parameter gives a valid recipe, so that it can be set at run time.
    pub fn can_bind(recipe: &Recipe, name: &str) -> bool {
        recipe.0.definitions.iter().all(|(definition, origins)| {
            let mut named = definition
                .bindings
                .iter()
                .filter(|binding| binding.name == name);
            named.all(|binding| !origins[binding.node].decides_size)
        })
    }

    /// The recipe with a value of the right type for each bound parameter.
    pub fn recipe(&self, values: &[ParamValue]) -> Recipe {
        let parsed = self
            .parsed
            .get_or_init(|| Recipe::parse(self.text).expect(CHECKED));
        if values.is_empty() {
            return parsed.clone();
        }
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        latest.take_if(|(known, _)| !known.iter().map(bits).eq(values.iter().map(bits)));
        let bind = || {
            let literals = self
                .bound
                .iter()
                .copied()
                .zip(values.iter().map(|value| value.literal()));
            (
                values.to_vec(),
                parsed.with_defaults(literals.collect()).expect(CHECKED),
            )
        };
        latest.get_or_insert_with(bind).1.clone()
    }
}

/// Unlike `==`, this tells -0 from +0.
fn bits(value: &ParamValue) -> u32 {
    match *value {
        ParamValue::Number(number) => number.to_bits(),
        ParamValue::Switch(truth) => truth.into(),
    }
}
