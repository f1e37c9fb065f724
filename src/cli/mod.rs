//! The command line. Each command has a module that reads its arguments, calls the layers below,
//! and prints.

#![warn(
    clippy::print_stdout,
    clippy::print_stderr,
    reason = "they panic on a closed pipe; see `console`"
)]

mod args;
mod bench;
mod calibrate;
mod checkpoint;
mod compare;
mod compile;
mod completions;
mod console;
mod dequantize;
mod devices;
mod diff;
mod explain;
mod gguf;
mod progress;
mod quantize;
mod recipes;
mod selftest;
mod signals;
mod table;
mod trace;
mod verify;
mod with;

use std::ffi::OsString;
use std::io;

use clap::{CommandFactory, Parser};
use narrowcast_ir::internal::is_control;

pub use self::calibrate::{CalibrationJob, Calibrator};
use crate::analysis::bench::BenchError;
use crate::file::FileError;
use crate::{Error, RecipeError};

/// A compiler for quantization kernels: a short recipe in, one fused and bit-exact kernel out.
#[derive(Parser)]
#[command(name = "narrowcast", version)]
enum Command {
    /// Quantize the float tensors of a safetensors file
    Quantize(quantize::QuantizeArgs),
    /// Turn a quantized file back into float tensors
    Dequantize(dequantize::DequantizeArgs),
    /// Quantize a Hugging Face model folder into one that transformers loads
    Checkpoint(checkpoint::CheckpointArgs),
    /// Quantize a GGUF model into the file that llama-quantize writes
    Gguf(gguf::GgufArgs),
    /// Run a model on a text, and record the statistics that --calibration takes
    Calibrate(calibrate::CalibrateArgs),
    /// Show the error, size and speed of recipes, on a file or on a built-in sample
    Compare(compare::CompareArgs),
    /// List the presets, or print one as recipe text
    Recipes(recipes::RecipesArgs),
    /// Compile a kernel ahead of time for a CPU or a GPU, with its C header
    Compile(compile::CompileArgs),
    /// Show the GPUs that the cuda and hip back ends would use
    Devices(devices::DevicesArgs),
    /// Check and time this machine's GPU, and print a report to paste into a bug
    Selftest(selftest::SelftestArgs),
    /// Time a kernel against the limit that memory sets
    Bench(bench::BenchArgs),
    /// Check a recipe's kernels against the reference evaluator
    Verify(verify::VerifyArgs),
    /// Tell whether two recipes give the same bytes, and show where they do not
    Diff(diff::DiffArgs),
    /// Show each step of a recipe for a few values
    Explain(explain::ExplainArgs),
    /// Print a script with which a shell completes these commands and their flags
    Completions(completions::CompletionsArgs),
}

impl Command {
    fn run(self, calibrator: Option<&Calibrator>) -> anyhow::Result<()> {
        match self {
            Self::Quantize(args) => args.run(),
            Self::Dequantize(args) => args.run(),
            Self::Checkpoint(args) => args.run(),
            Self::Gguf(args) => args.run(),
            Self::Calibrate(args) => args.run(calibrator),
            Self::Compare(args) => args.run(),
            Self::Recipes(args) => args.run(),
            Self::Compile(args) => args.run(),
            Self::Devices(args) => args.run(),
            Self::Selftest(args) => args.run(),
            Self::Bench(args) => args.run(),
            Self::Verify(args) => args.run(),
            Self::Diff(args) => args.run(),
            Self::Explain(args) => args.run(),
            Self::Completions(args) => args.run(Self::command()),
        }
    }
}

/// Arguments that parse, but ask for something that makes no sense.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

/// A check that did not pass, and whose output already says so.
#[derive(Debug, thiserror::Error)]
#[error("the check did not pass")]
struct Reported;

/// Runs the command that the arguments name, of which the first is the program, and gives the exit
/// status: 1 for a failed job or check, and 2 for wrong usage. It takes over the process's signals
/// and threads, and may end it.
pub fn main(arguments: Vec<OsString>) -> u8 {
    main_with(arguments, None)
}

/// As [`main`], in a program that can run a model for `calibrate`.
pub fn main_with(arguments: Vec<OsString>, calibrator: Option<&Calibrator>) -> u8 {
    let status = run(arguments, calibrator);
    // Nothing is left to use the code that LLVM may still be compiling.
    #[cfg(all(feature = "mlir", unix))]
    if crate::emit::mlir::background::is_busy() {
        _ = io::Write::flush(&mut io::stdout());
        signal_hook::low_level::exit(status.into());
    }
    status
}

fn run(arguments: Vec<OsString>, calibrator: Option<&Calibrator>) -> u8 {
    let arguments = explain::shield_negative_numbers(arguments);
    let has_controls = arguments
        .iter()
        .any(|argument| argument.to_string_lossy().contains(is_control));
    let command = match Command::try_parse_from(arguments) {
        Ok(command) => command,
        // clap quotes a wrong argument as it is, and that may be a file's name from a wildcard.
        Err(error) if has_controls && error.use_stderr() => {
            console::tell(error.render().to_string().trim_end());
            return 2;
        }
        Err(error) => error.exit(),
    };
    let Err(error) = command.run(calibrator) else {
        return 0;
    };
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return 0;
    }
    if !error.is::<Reported>() {
        console::tell(format_args!("error: {error:#}"));
    }
    let is_bad_recipe = error
        .downcast_ref()
        .is_some_and(|error| !matches!(error, RecipeError::Read { .. }));
    let is_bad_choice = matches!(
        error.downcast_ref(),
        Some(Error::Choice(_) | Error::Groups(_))
    ) || matches!(
        error.downcast_ref(),
        Some(FileError::Kernel(Error::Choice(_)) | FileError::Choice(_))
    ) || matches!(error.downcast_ref(), Some(FileError::Recipe(error)) if !matches!(error, RecipeError::Read { .. }))
        || matches!(
            error.downcast_ref(),
            Some(BenchError::Kernel(Error::Choice(_) | Error::Groups(_)))
        );
    if is_bad_recipe || is_bad_choice || error.is::<Usage>() {
        2
    } else {
        1
    }
}
