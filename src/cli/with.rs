//! `--with NAME=VALUE`, which gives a recipe's inputs.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::Usage;
use crate::analysis::probe::Numbers;
use crate::file::{Given, IMPORTANCE, Supply, TensorFile, is_importance};
use crate::{Cast, Dtype, Extra, Outputs, Recipe, UnknownName};

#[derive(clap::Args)]
pub(super) struct WithArgs {
    /// Give every value of one of the recipe's inputs; may be repeated
    #[arg(long, value_name = "NAME=NUMBER", value_parser = name_and_value)]
    with: Vec<(String, String)>,

    /// Whether the input `importance` needs no flag.
    #[arg(skip)]
    has_importance: bool,

    /// With two, an input per tile has a twin.
    #[arg(skip)]
    outputs: Outputs,
}

fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !value.trim().is_empty() => {
            Ok((name.trim().to_owned(), value.trim().to_owned()))
        }
        _ => Err("write the input's name, `=` and its value"),
    }
}

/// The help of `--with` in the commands that work on files.
pub(super) fn takes_files(with: clap::Arg) -> clap::Arg {
    with.value_name("NAME=VALUE").help(
        "Give one of the recipe's inputs: a number, a list such as 1,2,3, a safetensors FILE that has T.NAME for each \
         tensor T or NAME for all, or FILE:TENSOR; may be repeated",
    )
}

fn list(value: &str) -> Option<Vec<f64>> {
    value
        .split(',')
        .map(|number| number.trim().parse().ok())
        .collect()
}

impl WithArgs {
    pub fn set_outputs(&mut self, outputs: Outputs) {
        self.outputs = outputs;
    }

    fn inputs<'a>(
        &self,
        recipe: &'a Recipe,
        tensor: Dtype,
    ) -> impl Iterator<Item = &'a Extra> + use<'a> {
        let extras = recipe.extras_for(tensor, self.outputs).iter();
        extras.filter(|extra| !extra.is_output)
    }

    fn names<'a>(&self, recipe: &'a Recipe) -> impl Iterator<Item = &'a str> + use<'a> {
        self.inputs(recipe, Dtype::F32)
            .map(|extra| extra.name.as_str())
    }

    /// Refuses a name that is given twice, or that none of the recipes has.
    fn parse<T>(
        &self,
        recipes: &[Recipe],
        parse: impl Fn(&str, &str) -> Result<T>,
    ) -> Result<BTreeMap<String, T>> {
        let mut parsed = BTreeMap::new();
        let known = || recipes.iter().flat_map(|recipe| self.names(recipe));
        for (name, value) in &self.with {
            if !known().any(|known| known == name) {
                let owner = recipes
                    .iter()
                    .find(|recipe| recipe.params().any(|param| param == name));
                bail!(Usage(match owner.map(Recipe::name) {
                    Some(recipe) => format!(
                        "`{name}` is a parameter of `{recipe}`: set it after the recipe, as in NAME({name}=1)"
                    ),
                    None => UnknownName::new("input", name, known()).to_string(),
                }));
            }
            let earlier = parsed.insert(name.clone(), parse(name, value)?);
            ensure!(earlier.is_none(), Usage(format!("`{name}` is given twice")));
        }
        Ok(parsed)
    }

    pub fn supply_importance(&mut self) {
        self.has_importance = true;
    }

    /// Refuses a recipe with an input that is not given.
    pub fn expect_all(&self, recipes: &[Recipe]) -> Result<()> {
        for recipe in recipes {
            let has_importance =
                self.has_importance && recipe.extras(Dtype::F32).iter().any(is_importance);
            let is_missing = |name: &&str| {
                self.with.iter().all(|(given, _)| given != name)
                    && !(has_importance && *name == IMPORTANCE)
            };
            if let Some(name) = self.names(recipe).find(is_missing) {
                let recipe = recipe.name();
                bail!(Usage(format!(
                    "`{recipe}` has the input `{name}`: give it, as in `--with {name}=1`"
                )));
            }
        }
        Ok(())
    }

    /// Refuses a number that is not finite in the type which its input has when the tensor is of
    /// type `tensor`.
    pub fn expect_finite(&self, recipe: &Recipe, tensor: Dtype) -> Result<()> {
        for Extra { name, dtype, .. } in self.inputs(recipe, tensor) {
            let format = dtype.format();
            let is_finite = |number| format.decode(format.encode(number, Cast::IEEE)).is_finite();
            for (_, value) in self.with.iter().filter(|(given, _)| given == name) {
                let mut numbers = value
                    .split(',')
                    .map(str::trim)
                    .zip(list(value).unwrap_or_default());
                if let Some((text, _)) = numbers.find(|&(_, number)| !is_finite(number)) {
                    bail!(Usage(format!(
                        "`{name}` takes finite {dtype} values, and {text} is none"
                    )));
                }
            }
        }
        Ok(())
    }

    pub fn numbers(&self, recipes: &[Recipe]) -> Result<Numbers> {
        self.parse(recipes, |name, value| {
            let cause = format!("`{name}` takes one number in this command, not {value:?}");
            Ok(value.parse().or(Err(Usage(cause)))?)
        })
    }

    pub fn lists(&self, recipes: &[Recipe]) -> Result<BTreeMap<String, Vec<f64>>> {
        self.parse(recipes, |name, value| {
            let cause = format!("`{name}` takes a number or a list such as 1,2,3, not {value:?}");
            Ok(list(value).ok_or(Usage(cause))?)
        })
    }

    /// All the recipes' inputs, for the tensors of `input`. Those that it holds itself are set
    /// aside.
    pub fn open(&self, recipes: &[Recipe], input: &mut TensorFile) -> Result<Given> {
        let supplies = self.parse(recipes, |name, value| {
            if let Some(numbers) = list(value) {
                return Ok(Supply::Numbers(numbers));
            }
            // A path and a tensor's name may both hold colons.
            let splits = value
                .match_indices(':')
                .map(|(at, _)| (&value[..at], Some(value[at + 1..].to_owned())));
            let exists = |(path, _): &(&str, _)| Path::new(path).symlink_metadata().is_ok();
            let Some((path, tensor)) = [(value, None)].into_iter().chain(splits).find(exists)
            else {
                bail!(
                    "`{name}` takes numbers or a safetensors file, but there is no file {value:?}"
                );
            };
            Ok(Supply::File(TensorFile::open(Path::new(path))?, tensor))
        })?;
        self.expect_all(recipes)?;
        let given = Given::new(supplies, input);
        for dtype in input.wide_types() {
            recipes
                .iter()
                .try_for_each(|recipe| self.expect_finite(recipe, dtype))?;
        }
        Ok(given)
    }
}
