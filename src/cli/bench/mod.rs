//! `narrowcast bench`: a kernel's speed, beside the speed of only moving its bytes.

mod data;
mod device;
mod limit;
mod race;
mod report;
mod workload;

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use narrowcast_ir::internal::Signature;
use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;

use self::data::{Contents, Data};
use self::limit::Loop;
use self::race::Race;
use self::report::Report;
use self::workload::Workload;
use super::Usage;
use super::args::{BackendArgs, InputArg, LayoutArgs, RecipeArg, one_of};
use super::console::Stdout;
use super::probe::{Frame, RowGroups};
use super::source::Source;
use super::with::WithArgs;
use crate::layout::Grouping;
use crate::{Dtype, Kernel, Operation};

/// Far beyond any cache, so a larger tensor would show nothing new.
const MAX_SIZE: ByteSize = ByteSize::gib(16);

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
