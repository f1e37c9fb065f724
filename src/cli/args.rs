//! The flags that several commands share.

use std::num::NonZeroUsize;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::Usage;
use super::console::tell;
use crate::analysis::probe::KernelSource;
use crate::file::{self, MAX_THREADS, Pattern, TensorFile};
use crate::gguf::GgufFile;
use crate::runtime::driver::backend_of;
use crate::spec::Spec;
use crate::{
    Backend, Dtype, Error, GpuBinary, KernelBuilder, Outputs, Recipe, RunOptions, ScaleLayout,
    UnknownName,
};

/// Parses one of a named enum's variants, and lists them in `--help`. Use it with
/// `ignore_case = true`.
pub(super) fn one_of<T>(
    variants: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T>
where
    T: FromStr<Err = UnknownName> + Copy + Send + Sync,
{
    PossibleValuesParser::new(variants.iter().copied().map(name)).try_map(|name| name.parse())
}

/// Loads a recipe, and prints its warnings.
pub(super) fn load_recipe(spec: &str) -> Result<Recipe> {
    let recipe = Recipe::load(spec)?;
    recipe
        .warnings()
        .iter()
        .for_each(|warning| tell(format_args!("warning: {warning}")));
    Ok(recipe)
}

/// What reports call the recipe that the user gave as `spec`.
pub(super) fn recipe_label(spec: &str, recipe: &Recipe) -> String {
    if spec.contains('{') {
        recipe.name()
    } else {
        spec.trim()
    }
    .to_owned()
}

/// Reads the manifest that `--kernel` names. Only a driver runs stored code: any other back end
/// compiles what the manifest describes.
pub(super) fn load_kernel(manifest: &Path, backend: Backend) -> Result<KernelSource> {
    // SAFETY: the user has named this kernel to run.
    let binary = match unsafe { GpuBinary::read(manifest) } {
        Err(error @ Error::Stored(_)) => bail!("{}: {error}", manifest.display()),
        read => read?,
    };
    let name = manifest.display();
    let chip = binary.chip();
    match backend {
        _ if [Backend::Auto, backend_of(chip.vendor())].contains(&backend) => {
            Ok(KernelSource::Stored(binary.into()))
        }
        Backend::Cuda | Backend::Hip => {
            bail!(Usage(format!(
                "{name} is for {chip}, which the {backend} back end does not run"
            )))
        }
        _ => {
            tell(format_args!(
                "note: the code of {name} does not run: {backend} compiles its recipe anew"
            ));
            Ok(KernelSource::Compiler(
                Spec {
                    is_version_1: false,
                    ..binary.spec().clone()
                },
                backend,
            ))
        }
    }
}

#[derive(clap::Args)]
pub(super) struct RecipeArg {
    /// A preset's name, a .recipe file or recipe text. NAME(epsilon=1e-6) sets a parameter
    #[arg(short, long, value_name = "R")]
    pub recipe: String,
}

impl RecipeArg {
    pub fn load(&self) -> Result<Recipe> {
        load_recipe(&self.recipe)
    }
}

/// Goes below the help of a command with [`SelectionArgs`].
pub(super) const PATTERN_HELP: &str = "A PATTERN matches whole parts of a tensor's dotted name, with * for any text: bias, \
    layers.0, 'self_attn.*_proj'. After re: it is a regex that matches from the start.";

#[derive(clap::Args)]
pub(super) struct SelectionArgs {
    /// Quantize only these tensors; may be repeated
    #[arg(long, value_name = "PATTERN")]
    include: Vec<Pattern>,

    /// Do not quantize these tensors, even if they are included; may be repeated
    #[arg(long, value_name = "PATTERN")]
    ignore: Vec<Pattern>,
}

impl SelectionArgs {
    pub fn of_gguf(&self, path: &Path) -> Result<TensorFile> {
        Ok(GgufFile::open(path)?.select(&self.include, &self.ignore)?)
    }

    pub fn apply(&self, input: &mut TensorFile) -> Result<()> {
        Ok(file::select(input, &self.include, &self.ignore)?)
    }
}

#[derive(clap::Args)]
pub(super) struct InputArg {
    /// The type of the wide tensor
    #[arg(long, value_name = "T", default_value = "bf16", ignore_case = true)]
    #[arg(value_parser = one_of(Dtype::ALL, Dtype::name))]
    pub input: Dtype,
}

#[derive(clap::Args)]
pub(super) struct LayoutArgs {
    /// The order of the scales in memory
    #[arg(long, value_name = "L", default_value_t, ignore_case = true)]
    #[arg(value_parser = one_of(ScaleLayout::ALL, ScaleLayout::name))]
    pub scale_layout: ScaleLayout,

    /// The directions to quantize in; `transposed` is `columns` with its codes transposed
    #[arg(long, value_name = "D", default_value_t, ignore_case = true)]
    #[arg(value_parser = one_of(Outputs::ALL, Outputs::name))]
    pub outputs: Outputs,
}

impl LayoutArgs {
    pub fn apply(&self, builder: KernelBuilder) -> KernelBuilder {
        builder
            .scale_layout(self.scale_layout)
            .outputs(self.outputs)
    }
}

#[derive(clap::Args)]
pub(super) struct BackendArgs {
    /// What runs the kernel
    #[arg(long, value_name = "B", default_value_t, ignore_case = true)]
    #[arg(value_parser = one_of(Backend::ALL, Backend::name))]
    pub backend: Backend,

    /// How many threads to use [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=MAX_THREADS as u64))]
    threads: Option<u64>,
}

impl BackendArgs {
    pub fn threads(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        self.threads.map_or_else(cores, |threads| threads as usize)
    }

    /// The back end to use, and to report. It is `auto` only if that may move to LLVM.
    pub fn chosen(&self) -> Backend {
        self.backend.settled()
    }

    /// Starts the threads, and returns the options that use them. Their seed is fixed, so that a
    /// command repeats its results. Call it once.
    pub fn start(&self) -> Result<RunOptions> {
        let threads = self.threads();
        rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .build_global()
            .context("cannot start threads")?;
        Ok(RunOptions::new().threads(threads).seed(0))
    }
}
