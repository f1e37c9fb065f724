//! `narrowcast verify`: checks kernels against the reference evaluator.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::Usage;
use super::args::{BackendArgs, InputArg, LayoutArgs, RecipeArg, load_kernel, one_of};
use super::console::{Stdout, tell};
use super::progress::byte_bar;
use super::with::WithArgs;
use crate::analysis::probe::KernelSource;
use crate::analysis::verify::{self, KernelCheck, Tally, TestCase, large};
use crate::{Backend, Dtype, Kernel, Operation, Recipe, RunOptions};

#[derive(clap::Args)]
#[command(mut_arg("recipe", |recipe| recipe.required(false).required_unless_present("kernel")))]
pub(super) struct VerifyArgs {
    #[command(flatten)]
    recipe: Option<RecipeArg>,

    /// Check GPU kernels that `compile` wrote, in place of a recipe's
    #[arg(long, value_name = "NAME.json", num_args = 1.., conflicts_with_all = ["recipe", "input", "op", "scale_layout", "outputs", "grouped"])]
    kernel: Vec<PathBuf>,

    #[command(flatten)]
    layout: LayoutArgs,

    /// Check kernels that take groups of rows, on stacks and on uneven groups
    #[arg(long)]
    grouped: bool,

    #[command(flatten)]
    with: WithArgs,

    #[command(flatten)]
    input: InputArg,

    /// Check one operation [default: all three; with --exhaustive or --large, quantize]
    #[arg(long, value_name = "O", ignore_case = true)]
    #[arg(value_parser = one_of(Operation::ALL, Operation::name))]
    op: Option<Operation>,

    #[command(flatten)]
    backend: BackendArgs,

    /// The seed of the test values and of stochastic rounding
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,

    /// Use every bit pattern of the input type in place of the test values. For f32 this takes
    /// minutes
    #[arg(long)]
    exhaustive: bool,

    /// On a GPU, use tensors of more than N elements in place of the test values [default: 2^31]
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "2147483648")]
    #[arg(conflicts_with = "exhaustive", value_parser = clap::value_parser!(u64).range(1..=1 << 40))]
    large: Option<u64>,
}

impl VerifyArgs {
    pub fn run(mut self) -> Result<()> {
        let load = |path: &PathBuf| load_kernel(path, self.backend.backend);
        let sources: Vec<KernelSource> = match &self.recipe {
            Some(recipe) => self.variants(&recipe.load()?),
            None => self.kernel.iter().map(load).collect::<Result<_>>()?,
        };
        let recipes: Vec<_> = sources
            .iter()
            .map(|source| source.spec().signature.recipe.clone())
            .collect();
        let outputs = sources.iter().map(|source| source.spec().signature.outputs);
        self.with.set_outputs(outputs.max().unwrap_or_default());
        let numbers = self.with.numbers(&recipes)?;
        let options = self.backend.start()?;
        for spec in sources.iter().map(KernelSource::spec) {
            spec.check()?;
            self.with
                .expect_finite(&spec.signature.recipe, spec.signature.input)?;
        }
        let compile = |source: &KernelSource| KernelCheck::new(source.kernel()?);
        let mut checks: Vec<_> = sources
            .par_iter()
            .map(compile)
            .collect::<crate::Result<_>>()?;
        checks
            .iter_mut()
            .for_each(|check| check.numbers.clone_from(&numbers));

        let subject = |KernelCheck { kernel, .. }: &KernelCheck| {
            (
                kernel.recipe().clone(),
                kernel.signature().input,
                kernel.backend(),
            )
        };
        let mut report = String::new();
        let mut tallies = Vec::new();
        for checks in checks.chunk_by(|a, b| subject(a) == subject(b)) {
            let (recipe, input, backend) = subject(&checks[0]);
            if backend == Backend::Reference {
                tell(
                    "note: no compiled kernel runs, so this checks the reference evaluator against itself",
                );
            }
            let (inputs, own) = match self.large {
                Some(elements) => self.run_large(checks, input, elements, &options)?,
                None => self.run_cases(checks, input, &options)?,
            };
            report += &verify::section(
                &format!("{} on {backend}: {inputs}", recipe.name()),
                checks,
                &own,
            );
            tallies.extend(own);
        }
        conclude(&mut Stdout, &report, &tallies)
    }

    /// Returns words for the inputs, and each check's results.
    fn run_cases(
        &self,
        checks: &[KernelCheck],
        input: Dtype,
        options: &RunOptions,
    ) -> Result<(String, Vec<Tally>)> {
        let cases = verify::cases(checks, self.exhaustive, self.seed);
        let values: u64 = cases.iter().map(TestCase::elements).sum();
        let bar = byte_bar(values * input.size() as u64)?;
        let tallies = verify::run(checks, &cases, options, |bytes| bar.inc(bytes))?;
        let inputs = if self.exhaustive {
            format!("all {values} {input} bit patterns")
        } else {
            format!(
                "{values} {input} values in {} tensors, seed {}",
                cases.len(),
                self.seed
            )
        };
        Ok((inputs, tallies))
    }

    fn run_large(
        &self,
        checks: &[KernelCheck],
        input: Dtype,
        elements: u64,
        options: &RunOptions,
    ) -> Result<(String, Vec<Tally>)> {
        ensure!(
            checks[0].kernel.launcher().is_ok(),
            Usage("--large is for the GPU back ends".into())
        );
        let count = large::WIDTHS.len();
        let elements = usize::try_from(elements)?;
        let tallies = checks
            .iter()
            .map(|check| large::run(check, elements, self.seed, options));
        let inputs = format!(
            "{count} tensors of more than {elements} {input} values, seed {}",
            self.seed
        );
        Ok((inputs, tallies.collect::<crate::Result<_>>()?))
    }

    fn variants(&self, recipe: &Recipe) -> Vec<KernelSource> {
        let is_long = self.exhaustive || self.large.is_some();
        let only = self.op.or(is_long.then_some(Operation::Quantize));
        let operations = Operation::ALL
            .iter()
            .filter(|&&operation| only.is_none_or(|only| only == operation));
        let specs = operations.flat_map(|&operation| {
            let builder = self
                .layout
                .apply(Kernel::builder(recipe, operation, self.input.input));
            verify::variants(&builder.grouped(self.grouped), is_long, only.is_some())
        });
        // `auto` could change back ends halfway, and the report names one.
        let backend = self.backend.backend.for_bytes(0);
        specs
            .map(|spec| KernelSource::Compiler(spec, backend))
            .collect()
    }
}

/// Prints the results. A mismatch fails the command even if nobody reads them.
fn conclude(out: &mut impl Write, report: &str, tallies: &[Tally]) -> Result<()> {
    let written = out.write_all(report.as_bytes());
    let failed = tallies.iter().filter(|tally| !tally.is_clean()).count();
    ensure!(
        failed == 0,
        "{failed} of {} kernels differ from the reference evaluator",
        tallies.len()
    );
    Ok(written?)
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[test]
    fn a_closed_pipe_does_not_hide_a_failure() {
        let mut tally = Tally::default();
        tally.add_strays(1, &"a case");
        let (_, mut closed) = io::pipe().unwrap();
        let error = conclude(&mut closed, "report", &[tally]).unwrap_err();
        assert_eq!(
            error.to_string(),
            "1 of 1 kernels differ from the reference evaluator"
        );
    }
}
