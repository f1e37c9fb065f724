//! `narrowcast verify`: checks kernels against the reference evaluator.

mod case;
mod check;
mod tally;

use std::io::{self, Write};

use anyhow::{Result, ensure};
use rayon::prelude::*;

use self::case::Case;
use self::check::Check;
use self::tally::Tally;
use super::args::{BackendArgs, LayoutArgs, RecipeArg, one_of};
use super::progress::byte_bar;
use crate::{Backend, Dtype, Operation, Packing, Recipe};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    recipe: RecipeArg,

    #[command(flatten)]
    layout: LayoutArgs,

    /// The type of the wide tensor
    #[arg(long, value_name = "T", default_value = "bf16", ignore_case = true)]
    #[arg(value_parser = one_of(Dtype::ALL, Dtype::name))]
    input: Dtype,

    /// Check one operation [default: all three; with --exhaustive, quantize]
    #[arg(long, value_name = "O", ignore_case = true)]
    #[arg(value_parser = one_of(Operation::ALL, Operation::name))]
    op: Option<Operation>,

    #[command(flatten)]
    backend: BackendArgs,

    /// The seed of the test values and of stochastic rounding
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,

    /// Use every bit pattern of the input type in place of the test values. For f32 this takes minutes
    #[arg(long)]
    exhaustive: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let recipe = self.recipe.load()?;
        let options = self.backend.start()?;
        let checks = self.checks(&recipe)?;
        let cases = if self.exhaustive {
            Case::exhaustive(self.input, self.seed)
        } else {
            Case::awkward(&recipe, self.seed)
        };

        let values: u64 = cases.iter().map(Case::elements).sum();
        let bar = byte_bar(values * self.input.size() as u64)?;
        let untried = || vec![Tally::default(); checks.len()];
        let tallies = cases
            .par_iter()
            .map(|case| {
                let input = case.tensor(&recipe, self.input);
                let tallies = checks.iter().map(|check| check.run(case, &input, &options)).collect();
                bar.inc(input.bytes.len() as u64);
                tallies
            })
            .try_reduce(untried, |a, b| Ok(a.into_iter().zip(b).map(|(a, b)| a.merge(b)).collect()));
        drop(bar);

        let backend = self.backend.backend.resolve();
        let inputs = if self.exhaustive {
            format!("all {values} {} bit patterns", self.input)
        } else {
            format!("{values} {} values in {} tensors, seed {}", self.input, cases.len(), self.seed)
        };
        if backend == Backend::Reference {
            eprintln!("note: no compiled kernel runs, so this checks the reference evaluator against itself");
        }
        let heading = format!("{} on {backend}: {inputs}", recipe.name());
        conclude(&mut io::stdout().lock(), &heading, &checks, &tallies?)
    }

    fn checks(&self, recipe: &Recipe) -> crate::Result<Vec<Check>> {
        let only = self.op.or(self.exhaustive.then_some(Operation::Quantize));
        let mut checks = Vec::new();
        for &operation in
            Operation::ALL.iter().filter(|&&operation| only.is_none_or(|only| only == operation))
        {
            let one_packing = self.exhaustive || operation == Operation::FakeQuantize;
            let one_output = self.exhaustive || operation == Operation::Quantize;
            for &packing in if one_packing { &[Packing::Dense] } else { Packing::ALL } {
                for &output in if one_output { std::slice::from_ref(&self.input) } else { Dtype::ALL } {
                    checks.push(Check::new(
                        recipe,
                        operation,
                        self.input,
                        output,
                        packing,
                        self.backend.backend,
                    )?);
                }
            }
        }
        Ok(checks)
    }
}

/// Prints the results. A mismatch fails the command even if nobody reads them.
fn conclude(out: &mut impl Write, heading: &str, checks: &[Check], tallies: &[Tally]) -> Result<()> {
    let written = writeln!(out, "{heading}").and_then(|()| {
        checks.iter().zip(tallies).try_for_each(|(check, tally)| write!(out, "  {:30} {tally}", check.name()))
    });
    let failed = tallies.iter().filter(|tally| !tally.is_clean()).count();
    ensure!(failed == 0, "{failed} of {} kernels differ from the reference evaluator", checks.len());
    Ok(written?)
}

#[cfg(test)]
mod tests;
