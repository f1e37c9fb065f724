//! `narrowcast bench`: a kernel's speed, beside the speed of only moving its bytes.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::builder::PossibleValue;
use narrowcast_ir::internal::Signature;
use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;

use super::Usage;
use super::args::{BackendArgs, InputArg, LayoutArgs, RecipeArg, load_kernel, one_of};
use super::console::Stdout;
use super::with::WithArgs;
use crate::analysis::bench::{self, BenchInputs, BenchReport, Distribution, MAX_SIZE};
use crate::analysis::counted;
use crate::analysis::probe::{Frame, KernelSource, RowGroups};
use crate::layout::Grouping;
use crate::{Dtype, Kernel, Operation, Outputs, ScaleLayout};

#[derive(clap::Args)]
#[command(mut_arg("recipe", |recipe| recipe.required(false).required_unless_present("kernel")))]
pub(super) struct BenchArgs {
    #[command(flatten)]
    recipe: Option<RecipeArg>,

    /// Time a GPU kernel that `compile` wrote, in place of a recipe's
    #[arg(long, value_name = "NAME.json", conflicts_with_all = ["recipe", "input", "op", "scale_layout", "outputs"])]
    kernel: Option<PathBuf>,

    #[command(flatten)]
    layout: LayoutArgs,

    /// Cut the rows into N groups of random sizes
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=Grouping::MAX_COUNT as u64))]
    groups: Option<u64>,

    /// See the rows as N matrices of one size
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=Grouping::MAX_COUNT as u64))]
    #[arg(conflicts_with = "groups")]
    stack: Option<u64>,

    #[command(flatten)]
    with: WithArgs,

    #[command(flatten)]
    input: InputArg,

    /// The size of the wide tensor, rounded down to whole rows
    #[arg(long, default_value = "256MiB", value_parser = tensor_size)]
    size: ByteSize,

    /// What the kernel does
    #[arg(long, value_name = "O", default_value = "quantize", ignore_case = true)]
    #[arg(value_parser = one_of(Operation::ALL, Operation::name))]
    op: Operation,

    /// The length of a row
    #[arg(long, value_name = "N", default_value = "4096")]
    columns: NonZeroUsize,

    /// What the tensor holds
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    data: Distribution,

    /// On a GPU, launch from a graph, which leaves out the host's share of each call
    #[arg(long)]
    graph: bool,

    #[command(flatten)]
    backend: BackendArgs,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Parses the size of a tensor that is timed.
pub(super) fn tensor_size(text: &str) -> Result<ByteSize, String> {
    match text.parse()? {
        size if size > MAX_SIZE => Err(format!("--size is at most {MAX_SIZE}")),
        size => Ok(size),
    }
}

impl clap::ValueEnum for Distribution {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Gaussian, Self::Outliers, Self::HalfZeros]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            Self::Gaussian => PossibleValue::new("gaussian").help("Standard normal values"),
            Self::Outliers => {
                PossibleValue::new("outliers").help("One value in each 32 is 100 times larger")
            }
            Self::HalfZeros => {
                PossibleValue::new("half-zeros").help("Half of the values, at random, are zero")
            }
        })
    }
}

impl BenchArgs {
    pub fn run(mut self) -> Result<()> {
        let source = self.source()?;
        let frame = self.frame(source.spec().signature.input)?;

        let Signature {
            recipe,
            input,
            outputs,
            ..
        } = &source.spec().signature;
        self.with.set_outputs(*outputs);
        let numbers = self.with.numbers(std::slice::from_ref(recipe))?;
        self.with.expect_finite(recipe, *input)?;
        let contents = BenchInputs {
            data: self.data,
            numbers,
        };
        ensure!(
            !self.graph || source.backend().device()?.is_some(),
            Usage("--graph is for the back ends cuda and hip".into())
        );
        let options = self.backend.start()?;
        let report = bench::run(&source, &frame, &contents, self.graph, &options)?;
        let out = &mut Stdout;
        if self.json {
            writeln!(out, "{}", serde_json::to_string(&report)?)?;
        } else {
            write_report(&report, out)?;
        }
        Ok(())
    }

    fn source(&self) -> Result<KernelSource> {
        let backend = self.backend.backend;
        match (&self.recipe, &self.kernel) {
            (_, Some(manifest)) => load_kernel(manifest, backend),
            (Some(recipe), None) => {
                let builder =
                    self.layout
                        .apply(Kernel::builder(&recipe.load()?, self.op, self.input.input));
                let builder = builder.grouped(self.groups.or(self.stack).is_some());
                // The speed leaves out compiling, so `auto` is what a long job gets.
                Ok(KernelSource::Compiler(
                    builder.spec().clone(),
                    backend.for_bytes(u64::MAX),
                ))
            }
            (None, None) => unreachable!("clap requires one of them"),
        }
    }

    fn frame(&self, input: Dtype) -> Result<Frame> {
        let Self { size, columns, .. } = *self;
        let rows = usize::try_from(size.as_u64())? / input.size() / columns;
        let too_small = format!("{size} is less than one row of {columns} {input} values");
        ensure!(
            rows > 0,
            Usage(format!("{too_small}: raise --size or lower --columns"))
        );
        let (rows, groups) = match (self.groups, self.stack) {
            (Some(count), _) => {
                let end = u32::try_from(rows)
                    .context(Usage("groups end before row 2^32: raise --columns".into()))?;
                (
                    rows,
                    Some(RowGroups::uneven(
                        end,
                        count as usize,
                        &mut Pcg64Mcg::seed_from_u64(0),
                    )),
                )
            }
            (_, Some(count)) => {
                let count = count as usize;
                let too_small = format!("{size} is less than {count} rows");
                ensure!(
                    rows >= count,
                    Usage(format!("{too_small}: raise --size or lower --stack"))
                );
                (rows - rows % count, Some(RowGroups::Stack(count)))
            }
            _ => (rows, None),
        };
        Ok(Frame {
            shape: [rows, columns.get()],
            groups,
        })
    }
}

fn write_report(report: &BenchReport, out: &mut impl Write) -> io::Result<()> {
    let BenchReport {
        recipe,
        op,
        input,
        backend,
        threads,
        rows,
        columns,
        rounds,
        ..
    } = report;
    let size = ByteSize(report.bytes as u64);
    let threads = counted(*threads as u64, "thread");
    let (pick, on) = report
        .device
        .as_ref()
        .map_or(("best", &threads), |device| ("median", device));
    let choices = [
        (report.outputs != Outputs::Rows.name()).then(|| format!(", {}", report.outputs)),
        (report.scale_layout != ScaleLayout::RowMajor.name())
            .then(|| format!(", {} scales", report.scale_layout)),
        report
            .groups
            .map(|count| format!(", {}", counted(count, "group"))),
    ];
    let choices = String::from_iter(choices.into_iter().flatten());
    writeln!(
        out,
        "{op} {recipe}{choices}, {rows} x {columns} {input} ({size}), {pick} of {rounds}"
    )?;
    writeln!(out, "kernel  {:8.2} GB/s  {backend}, {on}", report.gb_per_s)?;
    writeln!(
        out,
        "limit   {:8.2} GB/s  {}",
        report.limit_gb_per_s, report.limit_loop
    )?;
    if report.device.is_some() {
        let share = (report.bytes_read + report.bytes_written) as f64 / report.bytes as f64;
        writeln!(
            out,
            "moved   {:8.2} GB/s  by the kernel, read and written",
            report.gb_per_s * share
        )?;
        writeln!(out, "call    {:8.2} us", report.microseconds)?;
    }
    writeln!(out, "ratio   {:8.3}", report.ratio)?;
    writeln!(out, "compile {:8.2} ms", report.compile_ms)
}
