//! `narrowcast dequantize`.

use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;

use super::args::{BackendArgs, one_of};
use super::console::Stdout;
use super::progress::{interruptible, summary};
use crate::Dtype;
use crate::file::{self, Settings, TensorFile, Wanted};

#[derive(clap::Args)]
pub(super) struct DequantizeArgs {
    /// A file that `narrowcast quantize` wrote
    #[arg(value_name = "IN")]
    input: PathBuf,

    /// The safetensors file to write
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,

    /// The type to write [default: the type that each tensor had]
    #[arg(long, value_name = "T", ignore_case = true, value_parser = one_of(Dtype::ALL, Dtype::name))]
    dtype: Option<Dtype>,

    /// Read the column output of a file that has both
    #[arg(long)]
    from_columns: bool,

    /// Leave a recipe's rotation in the values, as a matrix product needs them
    #[arg(long)]
    rotated: bool,

    #[command(flatten)]
    backend: BackendArgs,
}

impl DequantizeArgs {
    pub fn run(self) -> Result<()> {
        let start = Instant::now();
        let input = TensorFile::open(&self.input)?;
        let backend = self.backend.chosen();
        let options = self.backend.start()?;
        let wanted = Wanted {
            dtype: self.dtype,
            from_columns: self.from_columns,
            is_rotated: self.rotated,
        };
        let totals = interruptible(input.data_bytes(), |progress| {
            file::dequantize(
                &input,
                &self.output,
                wanted,
                &Settings::new(backend, options, progress),
            )
        })?;
        Ok(writeln!(
            Stdout,
            "{}",
            summary("dequantized", &totals, backend, start.elapsed())
        )?)
    }
}
