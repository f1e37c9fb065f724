//! `narrowcast bench`: a kernel's speed, beside the speed of only moving its bytes.

mod data;
mod device;
mod limit;
mod workload;

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use narrowcast_ir::internal::Signature;
use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;

use self::data::{Contents, Data};
use self::limit::Loop;
use self::workload::Workload;
use super::Usage;
use super::args::{BackendArgs, InputArg, LayoutArgs, RecipeArg, one_of};
use super::console::Stdout;
use super::probe::{Frame, RowGroups};
use super::progress::counted;
use super::source::Source;
use super::with::WithArgs;
use crate::layout::Grouping;
use crate::{Dtype, Kernel, Operation, Outputs, RunOptions, ScaleLayout};

/// Far beyond any cache, so a larger tensor would show nothing new.
const MAX_SIZE: ByteSize = ByteSize::gib(16);
/// A timing covers at least this long, so that the clock's own cost does not show.
const MIN_SAMPLE: Duration = Duration::from_millis(2);
const MIN_ROUNDS: usize = 3;
const MAX_ROUNDS: usize = 25;
/// After this long, no round beyond [`MIN_ROUNDS`] starts.
const BUDGET: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(mut_arg("recipe", |recipe| recipe.required(false).required_unless_present("kernel")))]
pub(super) struct Args {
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
    #[arg(long, default_value = "256MiB")]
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
    data: Data,

    #[command(flatten)]
    backend: BackendArgs,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize)]
struct Report {
    recipe: String,
    op: &'static str,
    input: &'static str,
    scale_layout: &'static str,
    outputs: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    groups: Option<u64>,
    data: Data,
    backend: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    device: Option<String>,
    threads: usize,
    rows: usize,
    columns: usize,
    bytes: usize,
    bytes_read: usize,
    bytes_written: usize,
    rounds: usize,
    gb_per_s: f64,
    limit_gb_per_s: f64,
    limit_loop: String,
    ratio: f64,
    compile_ms: f64,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let source = self.source()?;
        let frame = self.frame(source.spec().signature.input)?;
        let [rows, columns] = frame.shape;
        let Signature { recipe, input, .. } = &source.spec().signature;
        let numbers = self.with.numbers(std::slice::from_ref(recipe))?;
        self.with.expect_finite(recipe, *input)?;
        let contents = Contents { data: self.data, numbers };
        let options = self.backend.start()?;
        let threads = rayon::current_num_threads();

        // Starting a driver is no part of compiling.
        let device = source.backend().device()?;
        let start = Instant::now();
        let kernel = source.kernel()?;
        let compile_ms = start.elapsed().as_secs_f64() * 1e3;

        let Signature { recipe, operation, input, outputs, .. } = kernel.signature();
        let (bytes, (bytes_read, bytes_written)) = (rows * columns * input.size(), traffic(&kernel, &frame)?);
        let race = match device {
            Some(device) => {
                device::race(&kernel, device, &frame, &contents, bytes_read + bytes_written, &options)?
            }
            None => Race::run(
                &mut Workload::new(&kernel, &frame, &contents, &options)?,
                &Loop::all(threads),
                &options,
            )?,
        };
        let report = Report {
            recipe: recipe.name().to_owned(),
            op: operation.name(),
            input: input.name(),
            scale_layout: kernel.spec().scale_layout.name(),
            outputs: outputs.name(),
            groups: self.groups.or(self.stack),
            data: self.data,
            backend: kernel.backend().name(),
            device: device.map(|device| device.describe()).transpose()?.map(|device| device.name),
            threads,
            rows,
            columns,
            bytes,
            bytes_read,
            bytes_written,
            rounds: race.rounds,
            gb_per_s: bytes as f64 / race.kernel_seconds / 1e9,
            limit_gb_per_s: bytes as f64 / race.limit_seconds / 1e9,
            limit_loop: race.limit_loop,
            ratio: race.limit_seconds / race.kernel_seconds,
            compile_ms,
        };
        let out = &mut Stdout;
        if self.json {
            writeln!(out, "{}", serde_json::to_string(&report)?)?;
        } else {
            report.write(out)?;
        }
        Ok(())
    }

    fn source(&self) -> Result<Source> {
        let backend = self.backend.backend;
        match (&self.recipe, &self.kernel) {
            (_, Some(manifest)) => Source::read(manifest, backend),
            (Some(recipe), None) => {
                let builder = self.layout.apply(Kernel::builder(&recipe.load()?, self.op, self.input.input));
                let builder = builder.grouped(self.groups.or(self.stack).is_some());
                // The speed leaves out compiling, so `auto` is what a long job gets.
                Ok(Source::Compiler(builder.spec().clone(), backend.for_bytes(u64::MAX)))
            }
            (None, None) => unreachable!("clap requires one of them"),
        }
    }

    fn frame(&self, input: Dtype) -> Result<Frame> {
        let Self { size, columns, .. } = *self;
        ensure!(size <= MAX_SIZE, Usage(format!("--size is at most {MAX_SIZE}, but {size} was given")));
        let rows = usize::try_from(size.as_u64())? / input.size() / columns;
        ensure!(
            rows > 0,
            Usage(format!(
                "{size} is less than one row of {columns} {input} values: raise --size or lower --columns"
            ))
        );
        let (rows, groups) = match (self.groups, self.stack) {
            (Some(count), _) => {
                let end = u32::try_from(rows)
                    .context(Usage("groups end before row 2^32: raise --columns".into()))?;
                (rows, Some(RowGroups::uneven(end, count as usize, &mut Pcg64Mcg::seed_from_u64(0))))
            }
            (_, Some(count)) => {
                let count = count as usize;
                ensure!(
                    rows >= count,
                    Usage(format!("{size} is less than {count} rows: raise --size or lower --stack"))
                );
                (rows - rows % count, Some(RowGroups::Stack(count)))
            }
            _ => (rows, None),
        };
        Ok(Frame { shape: [rows, columns.get()], groups })
    }
}

/// The bytes of the kernel's inputs, and of its outputs.
fn traffic(kernel: &Kernel, frame: &Frame) -> Result<(usize, usize)> {
    let outlines = frame.outlines(kernel)?;
    let bytes = |is_written| {
        outlines.iter().filter(|own| own.is_written == is_written).map(|own| own.byte_count()).sum()
    };
    Ok((bytes(false), bytes(true)))
}

/// The time of the kernel, and of the fastest way to move its bytes.
struct Race {
    rounds: usize,
    kernel_seconds: f64,
    limit_seconds: f64,
    limit_loop: String,
}

impl Race {
    /// The kernel and the loops take turns, because the speed of memory drifts.
    fn run(workload: &mut Workload, loops: &[Loop], options: &RunOptions) -> Result<Self> {
        let start = Instant::now();
        let never = f64::INFINITY;
        let mut race =
            Self { rounds: 0, kernel_seconds: never, limit_seconds: never, limit_loop: String::new() };
        while race.rounds < MIN_ROUNDS || (race.rounds < MAX_ROUNDS && start.elapsed() < BUDGET) {
            race.kernel_seconds = race.kernel_seconds.min(seconds_per_call(|| workload.run(options))?);
            let (source, target) = workload.lines();
            for &plain in loops {
                let seconds = seconds_per_call(|| {
                    plain.run(source, target);
                    Ok(())
                })?;
                if seconds < race.limit_seconds {
                    (race.limit_seconds, race.limit_loop) = (seconds, plain.to_string());
                }
            }
            race.rounds += 1;
        }
        Ok(race)
    }
}

/// Times ever longer batches of calls until one is long enough. The shorter ones warm the caches.
fn seconds_per_call(mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut calls = 1_u32;
    loop {
        let start = Instant::now();
        (0..calls).try_for_each(|_| call())?;
        let elapsed = start.elapsed();
        if elapsed >= MIN_SAMPLE {
            return Ok(elapsed.as_secs_f64() / f64::from(calls));
        }
        calls *= 2;
    }
}

impl Report {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { recipe, op, input, backend, threads, rows, columns, rounds, .. } = self;
        let (size, threads) = (ByteSize(self.bytes as u64), counted(*threads as u64, "thread"));
        let (pick, on) = self.device.as_ref().map_or(("best", &threads), |device| ("median", device));
        let choices = [
            (self.outputs != Outputs::Rows.name()).then(|| format!(", {}", self.outputs)),
            (self.scale_layout != ScaleLayout::RowMajor.name())
                .then(|| format!(", {} scales", self.scale_layout)),
            self.groups.map(|count| format!(", {}", counted(count, "group"))),
        ];
        let choices = String::from_iter(choices.into_iter().flatten());
        writeln!(out, "{op} {recipe}{choices}, {rows} x {columns} {input} ({size}), {pick} of {rounds}")?;
        writeln!(out, "kernel  {:8.2} GB/s  {backend}, {on}", self.gb_per_s)?;
        writeln!(out, "limit   {:8.2} GB/s  {}", self.limit_gb_per_s, self.limit_loop)?;
        if self.device.is_some() {
            let share = (self.bytes_read + self.bytes_written) as f64 / self.bytes as f64;
            writeln!(out, "moved   {:8.2} GB/s  by the kernel, read and written", self.gb_per_s * share)?;
        }
        writeln!(out, "ratio   {:8.3}", self.ratio)?;
        writeln!(out, "compile {:8.2} ms", self.compile_ms)
    }
}
