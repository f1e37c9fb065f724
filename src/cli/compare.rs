//! `narrowcast compare`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use comfy_table::CellAlignment;
use serde::Serialize;

use super::args::{BackendArgs, load_recipe};
use super::progress::{byte_bar, counted};
use super::quantize::note_f64;
use super::sample;
use super::table::plain_table;
use super::with::{WithArgs, takes_files};
use crate::file::{self, Given, Input, Measurement, Settings};
use crate::{Backend, Recipe};

/// From the widest codes to the narrowest.
const DEFAULT_RECIPES: &[&str] = &[
    "gguf/q8-0",
    "torchao/int8-per-row",
    "mxfp8",
    "torchao/float8-per-row",
    "transformers/fp8-128x128",
    "mxfp6",
    "nvfp4",
    "bitsandbytes/nf4",
    "gguf/q4-0",
    "mxfp4",
];

#[derive(clap::Args)]
#[command(mut_arg("with", takes_files))]
pub(super) struct Args {
    /// A safetensors file [default: a built-in sample that resembles a layer's weights]
    #[arg(value_name = "IN")]
    input: Option<PathBuf>,

    /// A preset's name, a .recipe file or recipe text; repeat it for each row [default: common presets]
    #[arg(short, long, value_name = "R", default_values = DEFAULT_RECIPES, hide_default_value = true)]
    recipe: Vec<String>,

    #[command(flatten)]
    with: WithArgs,

    /// Print JSON in place of the table
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    backend: BackendArgs,

    /// The seed of stochastic rounding
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

#[derive(Serialize)]
struct Report {
    /// `None` for the built-in sample.
    file: Option<String>,
    tensors: usize,
    values: u64,
    non_finite_values: u64,
    backend: &'static str,
    threads: usize,
    recipes: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    recipe: String,
    bits_per_value: f64,
    /// Infinite without error, and NaN without signal; both are `null` in JSON.
    sqnr_db: f64,
    max_error: f64,
    clipped_share: f64,
    flushed_share: f64,
    lost_values: u64,
    gb_per_s: f64,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let recipes: Vec<Recipe> = self.recipe.iter().map(|spec| load_recipe(spec)).collect::<Result<_>>()?;
        let mut input = match &self.input {
            Some(path) => Input::open(path)?,
            None => sample::weights()?,
        };
        let given = self.with.open(&recipes, &mut input)?;
        let backend = self.backend.for_bytes(input.wide_bytes());
        let measurements = self.measure(&input, &recipes, given, backend)?;
        note_f64(&input, "left out");

        let rows = self.recipe.iter().zip(&recipes).zip(&measurements);
        let rows =
            rows.map(|((spec, recipe), measured)| Row::new(spec, recipe, measured, input.wide_bytes()));
        let report = Report {
            file: self.input.map(|path| path.display().to_string()),
            tensors: measurements[0].tensors,
            values: measurements[0].values,
            non_finite_values: measurements[0].errors.non_finite,
            backend: backend.name(),
            threads: rayon::current_num_threads(),
            recipes: rows.collect(),
        };
        let text = if self.json { serde_json::to_string_pretty(&report)? } else { report.text() };
        Ok(writeln!(io::stdout(), "{text}")?)
    }

    fn measure(
        &self,
        input: &Input,
        recipes: &[Recipe],
        given: Given,
        backend: Backend,
    ) -> Result<Vec<Measurement>> {
        let bar = byte_bar(input.wide_bytes() * recipes.len() as u64)?;
        let progress = |bytes| {
            bar.inc(bytes);
            true
        };
        let settings = Settings::new(backend, self.backend.start()?, &progress).seed(self.seed).given(given);
        recipes.iter().map(|recipe| Ok(file::measure(input, recipe, &settings)?)).collect()
    }
}

impl Row {
    fn new(spec: &str, recipe: &Recipe, measured: &Measurement, wide_bytes: u64) -> Self {
        let Measurement { values, part_bytes, busy, clipped, errors, .. } = *measured;
        let per_value = |count: u64| count as f64 / values as f64;
        Self {
            recipe: if spec.contains('{') { recipe.name() } else { spec.trim() }.to_owned(),
            bits_per_value: per_value(8 * part_bytes),
            sqnr_db: 10.0 * (errors.signal / errors.noise).log10(),
            max_error: errors.largest,
            clipped_share: per_value(clipped),
            flushed_share: per_value(errors.flushed),
            lost_values: errors.lost,
            gb_per_s: wide_bytes as f64 / busy.as_secs_f64() / 1e9,
        }
    }

    fn cells(&self) -> [String; 7] {
        let sqnr = match self.sqnr_db {
            f64::INFINITY => "exact".to_owned(),
            decibels if decibels.is_nan() => "-".to_owned(),
            decibels => format!("{decibels:.2}"),
        };
        [
            self.recipe.clone(),
            format!("{:.2}", self.bits_per_value),
            sqnr + if self.lost_values > 0 { "*" } else { "" },
            format!("{:.2e}", self.max_error),
            percent(self.clipped_share),
            percent(self.flushed_share),
            format!("{:.2}", self.gb_per_s),
        ]
    }
}

/// Only a share of exactly zero looks like it.
fn percent(share: f64) -> String {
    match 100.0 * share {
        0.0 => "0".to_owned(),
        ..0.01 => "<0.01%".to_owned(),
        percent => format!("{percent:.2}%"),
    }
}

impl Report {
    fn text(&self) -> String {
        let source = self.file.as_ref().map_or_else(sample::description, |file| {
            format!("{file}: {} in {}", counted(self.values, "value"), counted(self.tensors as u64, "tensor"))
        });
        let mut table =
            plain_table(["recipe", "bits/value", "SQNR dB", "max error", "clipped", "flushed", "GB/s"]);
        table.add_rows(self.recipes.iter().map(Row::cells));
        table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));

        let mut notes = vec![
            "SQNR: signal over quantization noise; higher is better, and 6 dB is worth about one bit."
                .to_owned(),
            "clipped: beyond the format's range. flushed: not zero, but came back as zero.".to_owned(),
            format!(
                "GB/s: input quantized by {} on {}.",
                self.backend,
                counted(self.threads as u64, "thread")
            ),
        ];
        if self.non_finite_values > 0 {
            let count = counted(self.non_finite_values, "value");
            notes
                .push(format!("SQNR and max error leave out {count} that the input has as NaN or infinity."));
        }
        notes.extend(self.recipes.iter().filter(|row| row.lost_values > 0).map(|row| {
            let count = counted(row.lost_values, "finite value");
            format!("* {} turned {count} into NaN or infinity, which its errors leave out.", row.recipe)
        }));
        format!("{source}\n\n{}\n\n{}", table.trim_fmt(), notes.join("\n"))
    }
}
