//! `narrowcast quantize`.

use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, anyhow};
use narrowcast_ir::internal::Axis;

use super::args::{BackendArgs, LayoutArgs, PATTERN_HELP, RecipeArg, SelectionArgs};
use super::console::{Stdout, tell};
use super::progress::{interruptible, summary};
use super::with::{WithArgs, takes_files};
use crate::file::{self, FileError, Method, Settings, TensorFile};
use crate::{Dtype, Outputs, Packing, Part, ScaleLayout};

#[derive(clap::Args)]
#[command(mut_arg("with", takes_files), after_help = PATTERN_HELP)]
pub(super) struct QuantizeArgs {
    /// A safetensors file
    #[arg(value_name = "IN")]
    input: PathBuf,

    /// The safetensors file to write
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,

    #[command(flatten)]
    recipe: RecipeArg,

    #[command(flatten)]
    layout: LayoutArgs,

    /// See a tensor of three or more dimensions as a stack of matrices, such as experts, each
    /// quantized on its own
    #[arg(long)]
    stack: bool,

    #[command(flatten)]
    selection: SelectionArgs,

    #[command(flatten)]
    with: WithArgs,

    #[command(flatten)]
    backend: BackendArgs,

    /// The seed of stochastic rounding
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,

    /// Store one code in each byte, in the input's shape
    #[arg(long)]
    unpacked: bool,

    /// Quantize a tensor although a NaN or an infinity in it costs finite values
    #[arg(long)]
    allow_non_finite: bool,
}

impl QuantizeArgs {
    pub fn run(mut self) -> Result<()> {
        let start = Instant::now();
        let recipe = self.recipe.load()?;
        let mut input = TensorFile::open(&self.input)?;
        self.selection.apply(&mut input)?;
        self.with.set_outputs(self.layout.outputs);
        let given = self.with.open(std::slice::from_ref(&recipe), &mut input)?;
        let backend = self.backend.chosen();
        let options = self.backend.start()?;
        let packing = if self.unpacked {
            Packing::Unpacked
        } else {
            Packing::Dense
        };
        let LayoutArgs {
            scale_layout,
            outputs,
        } = self.layout;
        let method = Method {
            scale_layout,
            outputs,
            stacks: self.stack,
            ..Method::new(recipe, packing)
        };
        note_idle_choices(&method, &input);
        let totals = interruptible(input.data_bytes(), |progress| {
            let settings = Settings {
                seed: self.seed,
                given,
                allows_non_finite: self.allow_non_finite,
                ..Settings::new(backend, options, progress)
            };
            file::quantize(&input, &self.output, &method, &settings)
        })
        .map_err(|error| match error.downcast_ref() {
            Some(FileError::NonFinite(_) | FileError::Overflow(_)) => {
                anyhow!(
                    "{error}; --ignore copies a tensor as it is, and --allow-non-finite quantizes it anyway"
                )
            }
            _ => error,
        })?;
        note_f64(&input, "copied unchanged");
        Ok(writeln!(
            Stdout,
            "{}",
            summary("quantized", &totals, backend, start.elapsed())
        )?)
    }
}

/// Says what became of f64 tensors, which a user may expect to be quantized.
pub(super) fn note_f64(input: &TensorFile, fate: &str) {
    let mut names = input.f64_tensors();
    if let Some(first) = names.next() {
        let rest = match names.count() {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        tell(format_args!(
            "note: f64 tensors are {fate}, since recipes work in f32: {first:?}{rest}"
        ));
    }
}

/// Says which choices will change less than their user may think.
fn note_idle_choices(
    Method {
        recipe,
        scale_layout,
        outputs,
        ..
    }: &Method,
    input: &TensorFile,
) {
    let definition = recipe.definition(Dtype::F32);
    let [along_rows, down_columns] = definition.rotations;
    if *scale_layout != ScaleLayout::RowMajor && definition.part(Part::Scales).is_none() {
        tell(format_args!(
            "note: the recipe has no scales for `--scale-layout {scale_layout}`"
        ));
    }
    if *outputs == Outputs::Rows && down_columns != along_rows {
        tell(
            "note: `column_rotation` rotates only a column output, such as `--outputs rows+transposed` gives",
        );
    }
    if let Some(run) = along_rows
        .filter(|_| outputs.axes()[0] == Axis::Rows)
        .map(|rotation| rotation.size)
    {
        let columns = input
            .wide_entries()
            .filter_map(|(entry, _)| entry.declared.shape.last());
        if let ragged @ 1.. = columns
            .filter(|columns| !columns.is_multiple_of(run))
            .count()
        {
            tell(format_args!(
                "note: rows end in a run of fewer than {run} values, which is not rotated, in {ragged} of the tensors"
            ));
        }
    }
}
