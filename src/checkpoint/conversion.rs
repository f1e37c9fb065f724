//! The public way to convert a model folder.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use super::choices::{ModelChoices, RecipeChoice};
use super::folder::Folder;
use super::loaders::checked_plan;
use super::scheme::{Container, NamedRecipe};
use super::summary::Summary;
use crate::Backend;
use crate::file::calibration::MAKE_ONE;
use crate::file::{Calibration, Execution, FileError, Pattern, Settings};

/// The job of `narrowcast checkpoint`. Each method is the flag of the same name.
///
/// A *pattern* matches whole parts of a layer's dotted name, with `*` for any text, as in
/// `layers.0` or `self_attn.*_proj`. After `re:` it is a regex that matches from the start.
///
/// ```no_run
/// use narrowcast::checkpoint::Conversion;
///
/// let summary = Conversion::new("model", "nvfp4").layer("down_proj", "fp8").run("model-nvfp4")?;
/// println!("{} bytes became {}", summary.input_bytes, summary.output_bytes);
/// # Ok::<(), narrowcast::FileError>(())
/// ```
#[must_use]
pub struct Conversion<'a> {
    input: PathBuf,
    recipe: RecipeChoice,
    layers: Vec<(String, RecipeChoice)>,
    ignore: Vec<String>,
    include: Vec<String>,
    group_size: Option<usize>,
    container: Option<Container>,
    skips_load_checks: bool,
    calibration: Option<PathBuf>,
    activations: bool,
    kv_cache: bool,
    seed: u64,
    execution: Execution<'a>,
    on_plan: Option<Box<PlanObserver<'a>>>,
}

type PlanObserver<'a> = dyn FnOnce(&Summary) + Send + 'a;

impl<'a> Conversion<'a> {
    /// Quantizes the folder `input`, which has `config.json` and safetensors weights. Nothing is
    /// read or checked before [`plan`](Self::plan) or [`run`](Self::run).
    pub fn new(input: impl Into<PathBuf>, recipe: impl Into<RecipeChoice>) -> Self {
        Self {
            input: input.into(),
            recipe: recipe.into(),
            layers: Vec::new(),
            ignore: Vec::new(),
            include: Vec::new(),
            group_size: None,
            container: None,
            skips_load_checks: false,
            calibration: None,
            activations: false,
            kv_cache: false,
            seed: 0,
            execution: Execution::default(),
            on_plan: None,
        }
    }

    /// The size of W4A16's groups, or the side of FP8's blocks, in place of the recipe's.
    pub fn group_size(mut self, size: usize) -> Self {
        self.group_size = Some(size);
        self
    }

    /// How the folder describes its weights. The default is the one that holds the recipe exactly.
    pub fn container(mut self, container: Container) -> Self {
        self.container = Some(container);
        self
    }

    /// Leaves the layers that match as they are.
    pub fn ignore(mut self, pattern: impl Into<String>) -> Self {
        self.ignore.push(pattern.into());
        self
    }

    /// Also quantizes the `Linear` layers that match, such as an untied `lm_head`.
    pub fn include(mut self, pattern: impl Into<String>) -> Self {
        self.include.push(pattern.into());
        self
    }

    /// Gives the layers that match another recipe. Among several calls, the first match wins.
    pub fn layer(mut self, pattern: impl Into<String>, recipe: impl Into<RecipeChoice>) -> Self {
        self.layers.push((pattern.into(), recipe.into()));
        self
    }

    /// Whether to write a checkpoint that transformers or vLLM would not load correctly. The
    /// reasons are then among [`Summary::warnings`].
    pub fn skip_load_checks(mut self, skips: bool) -> Self {
        self.skips_load_checks = skips;
        self
    }

    /// Searches each tile's scale by the error that these statistics weight. They come from
    /// `narrowcast calibrate`, or `narrowcast.torch.calibrate` in Python.
    pub fn calibration(mut self, file: impl Into<PathBuf>) -> Self {
        self.calibration = Some(file.into());
        self
    }

    /// Whether to store a scale for each layer's input, which makes NVFP4 W4A4 and FP8 static. It
    /// needs [`calibration`](Self::calibration).
    pub fn activations(mut self, stores: bool) -> Self {
        self.activations = stores;
        self
    }

    /// Whether to store the scales of an FP8 cache for keys and values. It needs
    /// [`calibration`](Self::calibration).
    pub fn kv_cache(mut self, stores: bool) -> Self {
        self.kv_cache = stores;
        self
    }

    /// The seed of stochastic rounding; 0 by default.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// What runs the kernels. It never changes a result.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.execution.backend = backend;
        self
    }

    /// How many threads the job starts; 0, the default, means one for each core.
    pub fn threads(mut self, threads: usize) -> Self {
        self.execution.threads = threads;
        self
    }

    /// Calls `observer` with the bytes that are done and their total, from one of the job's threads
    /// at a time. If it breaks, the job removes what it wrote and ends in
    /// [`FileError::Interrupted`].
    pub fn progress(
        mut self,
        observer: impl FnMut(u64, u64) -> ControlFlow<()> + Send + 'a,
    ) -> Self {
        self.execution.observer = Some(Box::new(observer));
        self
    }

    /// Has [`run`](Self::run) call `observer` once the plan has passed its checks, before anything
    /// is written.
    pub fn on_plan(mut self, observer: impl FnOnce(&Summary) + Send + 'a) -> Self {
        self.on_plan = Some(Box::new(observer));
        self
    }

    /// Makes every check that needs no pass over the weights, and says what [`run`](Self::run) would write.
    pub fn plan(&self, output: impl AsRef<Path>) -> Result<Summary, FileError> {
        let choices = self.choices()?;
        let folder = Folder::open(&self.input)?;
        let plan = checked_plan(&folder, output.as_ref(), &choices)?;
        Ok(Summary::of(&plan))
    }

    /// Writes the folder `output`, which must be new or empty. A run that fails leaves nothing.
    pub fn run(self, output: impl AsRef<Path>) -> Result<Summary, FileError> {
        let output = output.as_ref();
        let choices = self.choices()?;
        let folder = Folder::open(&self.input)?;
        let plan = checked_plan(&folder, output, &choices)?;
        let summary = Summary::of(&plan);
        if let Some(observer) = self.on_plan {
            observer(&summary);
        }
        let seed = self.seed;
        self.execution.run(plan.work_bytes(), |settings, workers| {
            plan.write(output, &Settings { seed, ..settings }, workers)
        })?;
        Ok(summary)
    }

    fn choices(&self) -> Result<ModelChoices, FileError> {
        if self.calibration.is_none() && (self.activations || self.kv_cache) {
            let flag = if self.activations {
                "--activations"
            } else {
                "--kv-cache"
            };
            return Err(FileError::Choice(format!(
                "{flag} takes its scales from --calibration FILE; {MAKE_ONE}"
            )));
        }
        let load = |recipe| NamedRecipe::load(recipe, self.container, self.activations);
        let patterns = |texts: &[String]| {
            let patterns = texts.iter().map(|text| Pattern::new(text));
            patterns.collect::<Result<_, _>>()
        };
        let layers = self
            .layers
            .iter()
            .map(|(pattern, recipe)| Ok((Pattern::new(pattern)?, load(recipe)?)));
        Ok(ModelChoices {
            recipe: load(&self.recipe)?,
            layers: layers.collect::<Result<_, FileError>>()?,
            ignore: patterns(&self.ignore)?,
            include: patterns(&self.include)?,
            group_size: self.group_size,
            container: self.container,
            skips_load_checks: self.skips_load_checks,
            calibration: self
                .calibration
                .as_deref()
                .map(Calibration::open)
                .transpose()?,
            activations: self.activations,
            kv_cache: self.kv_cache,
        })
    }
}
