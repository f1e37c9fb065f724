//! `narrowcast gguf`.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use bytesize::ByteSize;
use narrowcast_ir::internal::Escaped;

use super::args::BackendArgs;
use super::console::{Stdout, tell};
use super::progress::observed;
use crate::analysis::counted;
use crate::gguf::{Conversion, Summary, TensorSummary};

#[derive(clap::Args)]
#[command(override_usage = "narrowcast gguf [OPTIONS] <IN> --output <OUT> --type <MIX>")]
pub(super) struct GgufArgs {
    /// A GGUF model in F32, F16 or BF16; for a split model, any of its files
    #[arg(value_name = "IN")]
    input: PathBuf,

    /// The GGUF file to write
    #[arg(short, long, value_name = "OUT", required_unless_present = "dry_run")]
    output: Option<PathBuf>,

    /// The mix of types: TQ2_0, Q2_K_S, Q2_K, Q3_K_S, Q3_K_M, Q3_K_L, IQ4_XS, IQ4_NL, Q4_0, Q4_1,
    /// Q4_K_S, Q4_K_M, Q5_0, Q5_1, Q5_K_S, Q5_K_M, Q6_K, Q8_0, F16, BF16 or F32
    #[arg(short = 't', long = "type", value_name = "MIX")]
    mix: String,

    /// Weigh each column's error by this file from llama-imatrix
    #[arg(long, value_name = "FILE")]
    imatrix: Option<PathBuf>,

    /// Give all weights the mix's usual type
    #[arg(long)]
    pure: bool,

    /// Give this type to the weights in whose names a regex is found; may be repeated, and the first
    /// match wins
    #[arg(long, value_name = "REGEX=TYPE", value_parser = pattern_and_type)]
    tensor_type: Vec<(String, String)>,

    /// The type of output.weight, or of the embedding in a model without one
    #[arg(long, value_name = "TYPE")]
    output_tensor_type: Option<String>,

    /// The type of the token embedding
    #[arg(long, value_name = "TYPE")]
    token_embedding_type: Option<String>,

    /// Copy output.weight as it is
    #[arg(long)]
    leave_output_tensor: bool,

    /// List each tensor's type and size, but write nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    backend: BackendArgs,
}

fn pattern_and_type(text: &str) -> Result<(String, String), &'static str> {
    let pair = text
        .rsplit_once('=')
        .filter(|(pattern, _)| !pattern.is_empty());
    let (pattern, name) = pair.ok_or("write a regex, `=` and a type, as in ffn_down=q8_0")?;
    Ok((pattern.to_owned(), name.to_owned()))
}

impl GgufArgs {
    pub fn run(self) -> Result<()> {
        let start = Instant::now();
        let Some(output) = self.output.as_ref().filter(|_| !self.dry_run) else {
            let summary = self.conversion().plan()?;
            warn(&summary);
            list(&summary.tensors)?;
            return report("would write", &summary, "");
        };
        let summary = observed(|observer| {
            self.conversion()
                .on_plan(warn)
                .progress(observer)
                .run(output)
        })?;
        let verb = format!("wrote {} as", Escaped(output.display()));
        let cost = format!(
            " ({}, {:.2} s)",
            self.backend.chosen(),
            start.elapsed().as_secs_f64()
        );
        report(&verb, &summary, &cost)
    }

    fn conversion<'a>(&self) -> Conversion<'a> {
        let mut conversion = Conversion::new(&self.input, &self.mix)
            .pure(self.pure)
            .leave_output_tensor(self.leave_output_tensor)
            .backend(self.backend.backend)
            .threads(self.backend.threads());
        conversion = self.imatrix.iter().fold(conversion, Conversion::imatrix);
        conversion = self
            .output_tensor_type
            .iter()
            .fold(conversion, Conversion::output_tensor_type);
        conversion = self
            .token_embedding_type
            .iter()
            .fold(conversion, Conversion::token_embedding_type);
        for (pattern, name) in &self.tensor_type {
            conversion = conversion.tensor_type(pattern, name);
        }
        conversion
    }
}

fn warn(summary: &Summary) {
    for warning in &summary.warnings {
        tell(format_args!("warning: {warning}"));
    }
}

fn size(bytes: u64) -> String {
    ByteSize(bytes).display().si().to_string()
}

fn list(tensors: &[TensorSummary]) -> Result<()> {
    let names = Vec::from_iter(tensors.iter().map(|own| Escaped(&own.name).to_string()));
    let width = names.iter().map(String::len).max().unwrap_or(0);
    for (name, tensor) in names.iter().zip(tensors) {
        let shape = Vec::from_iter(tensor.shape.iter().map(usize::to_string)).join(" x ");
        writeln!(
            Stdout,
            "{name:width$}  {shape:>20}  {:>4} -> {:6}  {:>9}{}",
            tensor.input_type,
            tensor.output_type,
            size(tensor.output_bytes),
            if tensor.has_importance {
                "  imatrix"
            } else {
                ""
            }
        )?;
    }
    Ok(())
}

/// The totals, and a line for each type.
fn report(verb: &str, summary: &Summary, cost: &str) -> Result<()> {
    writeln!(
        Stdout,
        "{verb} {}: {} -> {}, {:.2} bits per value{cost}",
        summary.mix,
        size(summary.input_bytes),
        size(summary.output_bytes),
        summary.bits_per_value()
    )?;
    let mut types: BTreeMap<&str, (u64, u64)> = BTreeMap::new();
    for tensor in &summary.tensors {
        let (count, bytes) = types.entry(tensor.output_type).or_default();
        *count += 1;
        *bytes += tensor.output_bytes;
    }
    for (name, (count, bytes)) in types {
        writeln!(
            Stdout,
            "  {name}: {}, {}",
            counted(count, "tensor"),
            size(bytes)
        )?;
    }
    Ok(())
}
