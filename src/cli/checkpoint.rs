//! `narrowcast checkpoint`.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use bytesize::ByteSize;
use clap::builder::PossibleValue;
use narrowcast_ir::internal::Escaped;

use super::args::{BackendArgs, load_recipe, recipe_label};
use super::console::{Stdout, tell};
use super::progress::interruptible;
use crate::analysis::counted;
use crate::checkpoint::{
    Container, Fate, Folder, ModelChoices, ModelPlan, checked_plan, short_name, unnumbered,
};
use crate::file::{Pattern, Settings};
use crate::{Preset, Recipe};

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
        let specs = [&self.recipe]
            .into_iter()
            .chain(self.layer.iter().map(|(_, recipe)| recipe));
        let full_names = Vec::from_iter(specs.map(|spec| self.full_name(spec)));
        let layers = self
            .layer
            .iter()
            .map(|(pattern, recipe)| Ok((pattern.clone(), self.load(recipe)?)));
        let choices = ModelChoices {
            recipe: self.load(&self.recipe)?,
            layers: layers.collect::<Result<_>>()?,
            ignore: self.ignore,
            include: self.include,
            group_size: self.group_size.map(usize::from),
            container: self.container,
            skips_load_checks: self.skip_load_checks,
        };
        let folder = Folder::open(&self.input)?;
        let plan = checked_plan(&folder, &self.output, &choices)?;
        plan.remarks.iter().for_each(tell);

        let mut verb = "would write";
        let mut cost = String::new();
        if !self.dry_run {
            let backend = self.backend.chosen();
            let options = self.backend.start()?;
            interruptible(plan.work_bytes(), |progress| {
                plan.write(
                    &self.output,
                    Settings {
                        seed: self.seed,
                        ..Settings::new(backend, options, progress)
                    },
                )
            })?;
            (verb, cost) = (
                "wrote",
                format!(" ({backend}, {:.2} s)", start.elapsed().as_secs_f64()),
            );
        }
        let container = match plan.container {
            Container::CompressedTensors => "compressed-tensors",
            Container::Transformers => "transformers' FP8",
        };
        let [before, after] =
            [folder.bytes(), plan.output_bytes()].map(|bytes| ByteSize(bytes).display().si());
        let mut lines = vec![format!(
            "{verb} {} as {container}: {before} -> {after}{cost}",
            Escaped(self.output.display())
        )];
        let labels = [&choices.recipe]
            .into_iter()
            .chain(choices.layers.iter().map(|(_, recipe)| recipe));
        let recipes = full_names
            .iter()
            .zip(labels)
            .map(|(full, (label, _))| full.as_deref().unwrap_or(label));
        lines.extend(layer_lines(&plan, &Vec::from_iter(recipes), self.dry_run));
        lines.extend(file_lines(&folder, &plan, self.dry_run));
        Ok(writeln!(Stdout, "{}", lines.join("\n"))?)
    }

    /// What other commands call the preset that a name stands for here.
    fn full_name(&self, spec: &str) -> Option<String> {
        short_name(spec, self.container)
            .or_else(|| Some(Preset::find(spec).ok()?.name().to_owned()))
    }

    /// A recipe, and what to call it.
    fn load(&self, spec: &str) -> Result<(String, Recipe)> {
        let recipe = load_recipe(short_name(spec, self.container).as_deref().unwrap_or(spec))?;
        Ok((recipe_label(spec, &recipe), recipe))
    }
}

/// A line for each fate, with the names that have it.
fn layer_lines(plan: &ModelPlan, recipes: &[&str], lists_all: bool) -> Vec<String> {
    let mut fates: BTreeMap<Fate, BTreeMap<String, Vec<&str>>> = BTreeMap::new();
    for (name, fate) in plan.layers() {
        fates
            .entry(fate)
            .or_default()
            .entry(unnumbered(name))
            .or_default()
            .push(name);
    }
    let line = |(fate, kinds): (Fate, BTreeMap<String, Vec<&str>>)| {
        let count = counted(
            kinds.values().map(|names| names.len() as u64).sum(),
            "layer",
        );
        let names = kinds.into_iter().map(|(kind, names)| {
            if let [name] = names[..] {
                name.to_owned()
            } else {
                kind
            }
        });
        let names = some_of(&Vec::from_iter(names), lists_all);
        match fate {
            Fate::Quantized(recipe) => format!(
                "  quantized {count} to {}: {names}\n    with {}; {}",
                plan.format(recipe),
                Escaped(recipes[recipe]),
                plan.activations(recipe)
            ),
            Fate::Kept(role) => format!("  kept {count} ({}): {names}", role.label()),
        }
    };
    fates.into_iter().map(line).collect()
}

/// What became of all but the layers.
fn file_lines(folder: &Folder, plan: &ModelPlan, lists_all: bool) -> Vec<String> {
    let mut lines = Vec::new();
    if let count @ 1.. = plan.cache_scales() as u64 {
        lines.push(format!(
            "  carried over {} of attention's cache",
            counted(count, "scale")
        ));
    }
    let files = &folder.companions;
    lines.push(format!(
        "  copied {}",
        counted(files.copied.len() as u64, "other file")
    ));
    for (what, paths) in [
        ("other weights", &files.other_weights),
        ("the old settings", &files.old_settings),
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
