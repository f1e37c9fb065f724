//! Checks kernels against the reference evaluator.

mod case;
mod check;
pub(crate) mod large;
mod launch;
mod tally;
#[cfg(test)]
mod tests;
mod version_1;

use rayon::prelude::*;

pub(crate) use self::case::TestCase;
pub(crate) use self::check::KernelCheck;
pub(crate) use self::tally::Tally;
use crate::spec::Spec;
use crate::{Dtype, KernelBuilder, Operation, Outputs, Packing, Result, RunOptions, ScaleLayout};

/// The kernels to check for one operation: each packing and output type that it has, or only the
/// first for a long run. An operation that the user has named is kept even if it cannot have these
/// outputs, so that its check says why.
pub(crate) fn variants(builder: &KernelBuilder, is_long: bool, is_named: bool) -> Vec<Spec> {
    let signature = &builder.spec().signature;
    let operation = signature.operation;
    let packings = if is_long || operation == Operation::FakeQuantize {
        &[Packing::Dense]
    } else {
        Packing::ALL
    };
    let types = if is_long || operation == Operation::Quantize {
        &[signature.input]
    } else {
        Dtype::ALL
    };
    // Only quantizing has two outputs at once, or a transposed one.
    let directions: &[Outputs] = match signature.outputs {
        _ if operation == Operation::Quantize => &[signature.outputs],
        Outputs::RowsAndColumns => &[Outputs::Rows, Outputs::Columns],
        Outputs::RowsAndTransposed => &[Outputs::Rows],
        Outputs::Transposed if !is_named => &[],
        _ => &[signature.outputs],
    };
    let mut specs = Vec::new();
    let has_blocks = builder
        .clone()
        .packing(Packing::Ggml)
        .spec()
        .block_layout()
        .is_some();
    for &packing in packings
        .iter()
        .filter(|&&own| own != Packing::Ggml || has_blocks)
    {
        for &output in types {
            let builder = builder.clone().packing(packing).output(output);
            specs.extend(
                directions
                    .iter()
                    .map(|&outputs| builder.clone().outputs(outputs).spec().clone()),
            );
        }
    }
    specs
}

/// The cases for checks that share a recipe, an input type and a back end.
pub(crate) fn cases(checks: &[KernelCheck], is_exhaustive: bool, seed: u64) -> Vec<TestCase> {
    let kernel = &checks[0].kernel;
    if is_exhaustive {
        return TestCase::exhaustive(kernel.signature().input, seed);
    }
    let has_tall_blocks = checks.iter().map(|check| check.kernel.spec()).any(|spec| {
        spec.is_grouped
            || spec.scale_layout != ScaleLayout::RowMajor
            || spec.signature.outputs != Outputs::Rows
    });
    let mut cases = TestCase::awkward(kernel.recipe(), has_tall_blocks, seed);
    cases.extend(
        kernel
            .launcher()
            .map_or(Vec::new(), |_| TestCase::launches(seed)),
    );
    cases
}

/// Runs every check on its [`cases`], and returns a tally for each. `progress` hears of each case's
/// bytes.
pub(crate) fn run(
    checks: &[KernelCheck],
    cases: &[TestCase],
    options: &RunOptions,
    progress: impl Fn(u64) + Sync,
) -> Result<Vec<Tally>> {
    let run = |case: &TestCase| -> Result<Vec<_>> {
        let first = &checks[0].kernel;
        let tensor = |case: &TestCase| case.tensor(first.recipe(), first.signature().input);
        let input = tensor(case);
        let run = |check: &KernelCheck| match case.in_whole_blocks(check.kernel.spec()) {
            Some(cut) => check.run(&cut, &tensor(&cut), options),
            None => check.run(case, &input, options),
        };
        let tallies = checks.iter().map(run).collect();
        progress(input.bytes.len() as u64);
        tallies
    };
    let merge =
        |a: Vec<Tally>, b: Vec<Tally>| Ok(a.into_iter().zip(b).map(|(a, b)| a.merge(b)).collect());
    let (on_host, on_device) = cases.split_at(cases.partition_point(|case| case.launch.is_none()));
    let tallies = on_host
        .par_iter()
        .map(run)
        .try_reduce(|| vec![Tally::default(); checks.len()], merge)?;
    // One at a time: a thread that frees memory would spoil another's capture of a graph.
    on_device
        .iter()
        .try_fold(tallies, |tallies, case| merge(tallies, run(case)?))
}

/// A heading, and each check's results in words.
pub(crate) fn section(heading: &str, checks: &[KernelCheck], tallies: &[Tally]) -> String {
    let width = checks
        .iter()
        .map(|check| check.name().len())
        .fold(30, usize::max);
    let lines = checks.iter().zip(tallies).map(|(check, tally)| {
        let differences =
            version_1::differences(check.kernel.spec(), tally.overflows, tally.is_clean());
        format!("  {:width$} {tally}{differences}", check.name())
    });
    format!("{heading}\n{}", String::from_iter(lines))
}
