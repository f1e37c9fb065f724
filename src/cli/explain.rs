//! `narrowcast explain`: each step of a recipe for the values given.

use std::ffi::OsString;
use std::io::Write;

use anyhow::{Result, ensure};

use super::Usage;
use super::args::{RecipeArg, one_of};
use super::console::Stdout;
use super::trace::write_trace;
use super::with::WithArgs;
use crate::analysis::explain::{TileOrder, Trace};
use crate::{Dtype, Extra};

#[derive(clap::Args)]
#[command(mut_arg("with", |with| with.value_name("NAME=NUMBERS").help(
    "Give one of the recipe's inputs: one number for all its values, or a list such as 1,2,3; may be repeated"
)))]
pub(super) struct ExplainArgs {
    #[command(flatten)]
    recipe: RecipeArg,

    /// The type that the values are first rounded to
    #[arg(long, value_name = "T", default_value = "f32", ignore_case = true)]
    #[arg(value_parser = one_of(Dtype::ALL, Dtype::name))]
    input: Dtype,

    #[command(flatten)]
    with: WithArgs,

    /// The seed of stochastic rounding
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,

    /// The tensor's values, such as 0.1, -3e-8, inf or nan. They fill one tile after another
    #[arg(required = true, value_name = "VALUE", value_parser = |text: &str| text.trim().parse::<f64>())]
    values: Vec<f64>,
}

impl ExplainArgs {
    pub fn run(self) -> Result<()> {
        let recipe = self.recipe.load()?;
        let order = TileOrder::new(recipe.tile(), self.values.len());
        let points = order.points(&self.values, self.input);

        let lists = self.with.lists(std::slice::from_ref(&recipe))?;
        self.with.expect_all(std::slice::from_ref(&recipe))?;
        self.with.expect_finite(&recipe, self.input)?;
        for Extra { name, per, .. } in recipe
            .extras(self.input)
            .iter()
            .filter(|extra| !extra.is_output)
        {
            let wanted = points
                .iter()
                .map(|point| order.index(*per, point.position) + 1)
                .max()
                .unwrap_or(1);
            let found = lists[name].len();
            let cause = format!(
                "`{name}` has one value per {per}, so here it takes {wanted} or one for all, not {found}"
            );
            ensure!(found == 1 || found == wanted, Usage(cause));
        }
        let given = |extra: &Extra, position| {
            let list = &lists[&extra.name];
            list[order.index(extra.per, position) % list.len()]
        };
        let trace = Trace {
            recipe: &recipe,
            input: self.input,
            points: &points,
            given: &given,
            seed: self.seed,
        };
        let mut text = String::new();
        write_trace(&mut text, &trace)?;
        Ok(Stdout.write_all(text.as_bytes())?)
    }
}

/// Puts a space before each of `explain`'s negative numbers. Otherwise clap takes `-inf` for flags,
/// or, if told to allow hyphens, takes the flags after a value for values.
pub(super) fn shield_negative_numbers(mut arguments: Vec<OsString>) -> Vec<OsString> {
    if arguments.get(1).is_some_and(|command| command == "explain") {
        for argument in &mut arguments {
            if let Some(text) = argument
                .to_str()
                .filter(|text| text.starts_with('-') && text.parse::<f64>().is_ok())
            {
                *argument = format!(" {text}").into();
            }
        }
    }
    arguments
}
