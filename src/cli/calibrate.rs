//! `narrowcast calibrate`. Running a model takes PyTorch, so the Python package supplies that part.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, anyhow, bail, ensure};
use narrowcast_ir::internal::{Escaped, decode_text};

use super::args::one_of;
use super::console::{Stdout, tell};
use super::progress::count_bar;
use super::signals;
use crate::Dtype;
use crate::analysis::counted;
use crate::checkpoint::expect_room_for_calibration;
use crate::file::{FileError, limits};

/// With fewer tokens, a mean square is mostly noise.
const LEAST_TOKENS: u64 = 32;
/// With fewer, a larger input than any that was seen is likely.
const ENOUGH_TOKENS: u64 = 4096;

#[derive(clap::Args)]
pub(super) struct CalibrateArgs {
    /// A Hugging Face model folder, with its tokenizer
    #[arg(value_name = "DIR")]
    input: PathBuf,

    /// Text like that which the model will see
    #[arg(long, value_name = "FILE")]
    text: PathBuf,

    /// The safetensors file of statistics to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// The most windows to run; they are spread evenly through the text
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u32).range(1..))]
    windows: u32,

    /// The number of tokens in a window, unless the model takes fewer
    #[arg(long, value_name = "N", default_value_t = 512, value_parser = clap::value_parser!(u32).range(2..))]
    window_tokens: u32,

    /// Where the model runs, such as cpu or cuda:1; auto spreads it over the GPUs, if there are any
    #[arg(long, value_name = "D", default_value = "auto")]
    device: String,

    /// The type that the model runs in; on many CPUs f32 is the fastest [default: its own]
    #[arg(long, value_name = "T", ignore_case = true)]
    #[arg(value_parser = one_of(Dtype::ALL, Dtype::name))]
    dtype: Option<Dtype>,

    /// Run the Python code in the model's folder, which some models need
    #[arg(long)]
    trust_remote_code: bool,
}

/// What the command asks of a [`Calibrator`].
#[allow(missing_docs, reason = "the fields are the command's flags")]
pub struct CalibrationJob<'a> {
    pub folder: &'a Path,
    pub text: &'a str,
    pub output: &'a Path,
    pub windows: u32,
    pub window_tokens: u32,
    /// A text with fewer is refused.
    pub least_tokens: u64,
    pub device: &'a str,
    pub dtype: Option<Dtype>,
    pub trusts_remote_code: bool,
    /// Hears how many windows are done of how many.
    pub progress: Box<dyn Fn(u64, u64) + Send + Sync>,
}

/// Runs a model and writes its statistics. Gives the number of tokens, or why it failed.
pub type Calibrator<'a> = dyn Fn(CalibrationJob) -> Result<u64, String> + 'a;

impl CalibrateArgs {
    pub fn run(self, calibrator: Option<&Calibrator>) -> Result<()> {
        let start = Instant::now();
        let Some(calibrator) = calibrator else {
            bail!(
                "calibrating runs the model in PyTorch, so it needs the command of narrowcast's Python package: install \
                 that as docs/python.md shows, with torch and transformers, and run `python -m narrowcast calibrate`"
            );
        };
        ensure!(
            self.input.join("config.json").is_file(),
            "{} is not a folder with config.json; `hf download NAME --local-dir DIR` fetches a model",
            Escaped(self.input.display())
        );
        let text = read_text(&self.text)?;
        signals::deferred(|_| expect_room_for_calibration(&self.output))?;
        let bar = count_bar()?;
        let job = CalibrationJob {
            folder: &self.input,
            text: &text,
            output: &self.output,
            windows: self.windows,
            window_tokens: self.window_tokens,
            least_tokens: LEAST_TOKENS,
            device: &self.device,
            dtype: self.dtype,
            trusts_remote_code: self.trust_remote_code,
            progress: Box::new(move |done, total| {
                bar.set_length(total);
                bar.set_position(done);
            }),
        };
        let tokens = calibrator(job).map_err(|cause| anyhow!(cause))?;
        if tokens < ENOUGH_TOKENS {
            tell(format_args!(
                "note: {} give rough statistics; {ENOUGH_TOKENS} or more are better",
                counted(tokens, "token")
            ));
        }
        Ok(writeln!(
            Stdout,
            "wrote {} from {} ({:.1} s)",
            Escaped(self.output.display()),
            counted(tokens, "token"),
            start.elapsed().as_secs_f64()
        )?)
    }
}

/// The text with `\n` for each line end, since a tokenizer takes `\r` for another token.
fn read_text(path: &Path) -> Result<String, FileError> {
    let unreadable = |source| FileError::unreadable(path, source);
    let file = File::open(path).map_err(unreadable)?;
    let mut bytes = Vec::new();
    // A pipe has no length to check first.
    let length = file.metadata().map_err(unreadable)?.len();
    if length <= limits::TEXT_BYTES {
        let mut limited = file.take(limits::TEXT_BYTES + 1);
        limited.read_to_end(&mut bytes).map_err(unreadable)?;
    }
    if length.max(bytes.len() as u64) > limits::TEXT_BYTES {
        let problem = format!(
            "passes the limit of {} bytes; a megabyte of text is plenty",
            limits::TEXT_BYTES
        );
        return Err(FileError::unusable(path, problem));
    }
    let text = decode_text(&bytes).map_err(unreadable)?;
    if text.trim().is_empty() {
        return Err(FileError::unusable(path, "has no text"));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
