//! `narrowcast checkpoint`.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use bytesize::ByteSize;
use clap::builder::PossibleValue;
use narrowcast_ir::internal::Escaped;

use super::args::BackendArgs;
use super::console::{Stdout, tell};
use super::progress::observed;
use crate::analysis::counted;
use crate::checkpoint::{Container, Conversion, Summary, unnumbered};
use crate::file::Pattern;

#[derive(clap::Args)]
#[command(
    after_help = "A PATTERN matches whole parts of a layer's dotted name, with * for any text: lm_head, layers.0, \
                        'self_attn.*_proj'. After re: it is a regex that matches from the start."
)]
pub(super) struct CheckpointArgs {
    /// A folder with config.json and safetensors weights, which may be FP8
    #[arg(value_name = "DIR")]
    input: PathBuf,

    /// The folder to write; it must be new or empty
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,

    /// fp8, fp8-block, mxfp8, mxfp4, nvfp4 or w4a16; or a preset's name, a .recipe file or recipe
    /// text that stores the same
    #[arg(short, long, value_name = "R")]
    recipe: String,

    /// The size of W4A16's groups, or the side of FP8's blocks [default: the recipe's]
    #[arg(long, visible_alias = "block-size", value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    group_size: Option<u16>,

    /// How the folder describes its weights [default: transformers for FP8 blocks with f32 or E8M0
    /// scales, else compressed-tensors]
    #[arg(long, value_name = "C", ignore_case = true)]
    container: Option<Container>,

    /// Leave these layers as they are; may be repeated
    #[arg(long, value_name = "PATTERN")]
    ignore: Vec<Pattern>,

    /// Also quantize these Linear layers, such as an untied lm_head; may be repeated
    #[arg(long, value_name = "PATTERN")]
    include: Vec<Pattern>,

    /// Give these layers another recipe; may be repeated, and the first match wins
    #[arg(long, value_name = "PATTERN=R", value_parser = pattern_and_recipe)]
    layer: Vec<(Pattern, String)>,

    /// Search each scale by the error that these statistics weight; `narrowcast calibrate` records them
    #[arg(long, value_name = "FILE")]
    calibration: Option<PathBuf>,

    /// With --calibration, also store the scales of the layers' inputs: nvfp4 becomes W4A4, and fp8 static
    #[arg(long)]
    activations: bool,

    /// With --calibration, also store the scales of an FP8 cache for keys and values
    #[arg(long)]
    kv_cache: bool,

    /// Write a checkpoint that transformers or vLLM would not load correctly, for another loader
    #[arg(long)]
    skip_load_checks: bool,

    /// Make every check and list what would become of each layer, but write nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    backend: BackendArgs,

    /// The seed of stochastic rounding
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

impl clap::ValueEnum for Container {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::CompressedTensors, Self::Transformers]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            Self::CompressedTensors => PossibleValue::new("compressed-tensors")
                .help("`quant_method: compressed-tensors`, for every format"),
            Self::Transformers => PossibleValue::new("transformers")
                .help("`quant_method: fp8`, transformers' fine-grained FP8 in blocks"),
        })
    }
}

fn pattern_and_recipe(text: &str) -> Result<(Pattern, String), String> {
    let (pattern, recipe) = text
        .split_once('=')
        .ok_or("write a pattern, `=` and a recipe, as in down_proj=fp8")?;
    Ok((pattern.parse()?, recipe.to_owned()))
}

impl CheckpointArgs {
    pub fn run(self) -> Result<()> {
        let start = Instant::now();
        let (summary, verb, cost) = if self.dry_run {
            let summary = self.conversion().plan(&self.output)?;
            tell_remarks(&summary);
            (summary, "would write", String::new())
        } else {
            let summary = observed(|observer| {
                let conversion = self.conversion().on_plan(tell_remarks);
                conversion.progress(observer).run(&self.output)
            })?;
            let backend = self.backend.chosen();
            let cost = format!(" ({backend}, {:.2} s)", start.elapsed().as_secs_f64());
            (summary, "wrote", cost)
        };
        let container = match summary.container {
            Container::CompressedTensors => "compressed-tensors",
            Container::Transformers => "transformers' FP8",
        };
        let [before, after] =
            [summary.input_bytes, summary.output_bytes].map(|bytes| ByteSize(bytes).display().si());
        let mut lines = vec![format!(
            "{verb} {} as {container}: {before} -> {after}{cost}",
            Escaped(self.output.display())
        )];
        lines.extend(layer_lines(&summary, self.dry_run));
        lines.extend(file_lines(&summary, self.kv_cache, self.dry_run));
        Ok(writeln!(Stdout, "{}", lines.join("\n"))?)
    }

    fn conversion<'a>(&self) -> Conversion<'a> {
        let mut conversion = Conversion::new(&self.input, &*self.recipe)
            .skip_load_checks(self.skip_load_checks)
            .activations(self.activations)
            .kv_cache(self.kv_cache)
            .seed(self.seed)
            .backend(self.backend.backend)
            .threads(self.backend.threads());
        if let Some(size) = self.group_size {
            conversion = conversion.group_size(size.into());
        }
        if let Some(container) = self.container {
            conversion = conversion.container(container);
        }
        if let Some(file) = &self.calibration {
            conversion = conversion.calibration(file);
        }
        for pattern in &self.ignore {
            conversion = conversion.ignore(pattern.to_string());
        }
        for pattern in &self.include {
            conversion = conversion.include(pattern.to_string());
        }
        for (pattern, recipe) in &self.layer {
            conversion = conversion.layer(pattern.to_string(), &**recipe);
        }
        conversion
    }
}

fn tell_remarks(summary: &Summary) {
    for (kind, remarks) in [("warning", &summary.warnings), ("note", &summary.notes)] {
        for remark in remarks {
            tell(format_args!("{kind}: {remark}"));
        }
    }
}

/// A line for each recipe and each reason to keep layers, with the layers' names.
fn layer_lines(summary: &Summary, lists_all: bool) -> Vec<String> {
    let count = |layers: &[String]| counted(layers.len() as u64, "layer");
    let quantized = summary.quantized.iter().map(|group| {
        format!(
            "  quantized {} to {}: {}\n    with {}{}; {}",
            count(&group.layers),
            group.format,
            kinds_of(&group.layers, lists_all),
            Escaped(&group.recipe),
            if group.is_searched {
                ", searched by weighted error"
            } else {
                ""
            },
            group.activations
        )
    });
    let kept = summary.kept.iter().map(|group| {
        format!(
            "  kept {} ({}): {}",
            count(&group.layers),
            group.reason,
            kinds_of(&group.layers, lists_all)
        )
    });
    quantized.chain(kept).collect()
}

/// Lists layers, with one name for those that differ only in their numbers.
fn kinds_of(layers: &[String], lists_all: bool) -> String {
    let mut kinds = BTreeMap::<String, Vec<&str>>::new();
    for name in layers {
        kinds.entry(unnumbered(name)).or_default().push(name);
    }
    let names = kinds.into_iter().map(|(kind, names)| match names[..] {
        [name] => name.to_owned(),
        _ => kind,
    });
    some_of(&Vec::from_iter(names), lists_all)
}

/// What became of all but the layers.
fn file_lines(summary: &Summary, has_new_cache: bool, lists_all: bool) -> Vec<String> {
    let mut lines = Vec::new();
    if let count @ 1.. = summary.unreached.len() as u64 {
        lines.push(format!(
            "  calibration never reached {}: {}",
            counted(count, "module"),
            some_of(&summary.unreached, lists_all)
        ));
    }
    if let count @ 1.. = summary.cache_scales as u64 {
        lines.push(format!(
            "  {} {} of attention's cache",
            if has_new_cache {
                "calibrated"
            } else {
                "carried over"
            },
            counted(count, "scale")
        ));
    }
    lines.push(format!(
        "  copied {}",
        counted(summary.copied.len() as u64, "other file")
    ));
    for (what, paths) in [
        ("other weights", &summary.other_weights),
        ("the old settings", &summary.old_settings),
    ] {
        if !paths.is_empty() {
            let names = Vec::from_iter(paths.iter().map(|path| path.display().to_string()));
            lines.push(format!("  left out {what}: {}", some_of(&names, lists_all)));
        }
    }
    lines
}

fn some_of(names: &[String], lists_all: bool) -> String {
    let names = Vec::from_iter(names.iter().map(|name| Escaped(name).to_string()));
    match &names[..] {
        [_, _, ..] if lists_all => names.iter().map(|name| format!("\n    {name}")).collect(),
        [first, _, _, ..] => format!("{first}, ..."),
        _ => names.join(", "),
    }
}
