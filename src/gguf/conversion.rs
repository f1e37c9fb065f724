//! The public way to quantize a GGUF model.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

use super::imatrix::Imatrix;
use super::input::GgufFile;
use super::mix::Mix;
use super::plan::{Choices, Plan, record};
use super::summary::Summary;
use super::types::TensorType;
use super::write::write;
use crate::Backend;
use crate::file::{Execution, FileError, Result};

/// The job of `narrowcast gguf`. Each method is the flag of the same name, and means what it does
/// for `llama-quantize`. Types have llama.cpp's names, in any letter case.
///
/// ```no_run
/// use narrowcast::gguf::Conversion;
///
/// let conversion = Conversion::new("model-f16.gguf", "Q4_K_M").imatrix("imatrix.gguf");
/// let summary = conversion.run("model-Q4_K_M.gguf")?;
/// println!("{:.2} bits per value", summary.bits_per_value());
/// # Ok::<(), narrowcast::FileError>(())
/// ```
#[must_use]
pub struct Conversion<'a> {
    input: PathBuf,
    mix: String,
    imatrix: Option<PathBuf>,
    is_pure: bool,
    leaves_output: bool,
    output_type: Option<String>,
    embedding_type: Option<String>,
    tensor_types: Vec<(String, String)>,
    execution: Execution<'a>,
    on_plan: Option<Box<PlanObserver<'a>>>,
}

type PlanObserver<'a> = dyn FnOnce(&Summary) + Send + 'a;

impl<'a> Conversion<'a> {
    /// Quantizes the model `input` to a mix of types, such as `Q4_K_M`. For a split model, `input`
    /// is any of its files. Nothing is read or checked before [`plan`](Self::plan) or
    /// [`run`](Self::run).
    pub fn new(input: impl Into<PathBuf>, mix: impl Into<String>) -> Self {
        Self {
            input: input.into(),
            mix: mix.into(),
            imatrix: None,
            is_pure: false,
            leaves_output: false,
            output_type: None,
            embedding_type: None,
            tensor_types: Vec::new(),
            execution: Execution::default(),
            on_plan: None,
        }
    }

    /// Weighs each column's error by a file that `llama-imatrix` wrote. The output records the path
    /// as it is given here.
    pub fn imatrix(mut self, path: impl Into<PathBuf>) -> Self {
        self.imatrix = Some(path.into());
        self
    }

    /// Whether all weights get the mix's usual type.
    pub fn pure(mut self, is_pure: bool) -> Self {
        self.is_pure = is_pure;
        self
    }

    /// Whether `output.weight` is copied as it is.
    pub fn leave_output_tensor(mut self, leaves: bool) -> Self {
        self.leaves_output = leaves;
        self
    }

    /// The type of `output.weight`, or of the embedding in a model without one.
    pub fn output_tensor_type(mut self, name: impl Into<String>) -> Self {
        self.output_type = Some(name.into());
        self
    }

    /// The type of the token embedding.
    pub fn token_embedding_type(mut self, name: impl Into<String>) -> Self {
        self.embedding_type = Some(name.into());
        self
    }

    /// The type of the weights in whose names a regex is found. The regex is put in lower case.
    /// Among several calls, the first match wins.
    pub fn tensor_type(mut self, pattern: impl Into<String>, name: impl Into<String>) -> Self {
        self.tensor_types.push((pattern.into(), name.into()));
        self
    }

    /// What runs the kernels. It never changes a result.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.execution.backend = backend;
        self
    }

    /// How many threads work; 0, the default, means one for each core.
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

    /// Makes every check of the inputs that needs no weights, and says what [`run`](Self::run) would
    /// write. A mix that lacks the imatrix that it needs only gets a warning here.
    pub fn plan(&self) -> Result<Summary> {
        let (choices, input, imatrix) = self.open()?;
        let plan = Plan::new(&input, imatrix.as_ref(), &choices)?;
        let mut summary = Summary::of(&plan, &choices, plan.header().len());
        summary.warnings.extend(plan.lack_of_importance());
        Ok(summary)
    }

    /// Writes the file `output`. After a run that fails, that is as it was before.
    pub fn run(self, output: impl AsRef<Path>) -> Result<Summary> {
        let output = output.as_ref();
        let (choices, input, imatrix) = self.open()?;
        let plan = Plan::new(&input, imatrix.as_ref(), &choices)?;
        if let Some(cause) = plan.lack_of_importance() {
            return Err(FileError::Choice(cause));
        }
        plan.expect_apart_from(output)?;
        let header = plan.header();
        let summary = Summary::of(&plan, &choices, header.len());
        if let Some(observer) = self.on_plan {
            observer(&summary);
        }
        self.execution
            .run(input.data.data_bytes(), |settings, workers| {
                write(&plan, header, output, &settings, workers)
            })?;
        Ok(summary)
    }

    /// The input has the output's keys.
    fn open(&self) -> Result<(Choices, GgufFile, Option<Imatrix>)> {
        let choices = self.choices()?;
        let mut input = GgufFile::open(&self.input)?;
        let imatrix = self.imatrix.as_deref().map(Imatrix::open).transpose()?;
        record(&mut input.keys, choices.mix, imatrix.as_ref());
        Ok((choices, input, imatrix))
    }

    fn choices(&self) -> Result<Choices> {
        let target = |name: &Option<String>| name.as_deref().map(TensorType::target).transpose();
        let tensor_type = |(pattern, name): &(String, String)| {
            let regex = Regex::new(&pattern.to_ascii_lowercase()).map_err(|cause| {
                FileError::Choice(format!("`{pattern}` is not a pattern: {cause}"))
            })?;
            Ok((regex, TensorType::target(name)?))
        };
        Ok(Choices {
            mix: Mix::find(&self.mix)?,
            is_pure: self.is_pure,
            leaves_output: self.leaves_output,
            output_type: target(&self.output_type)?,
            embedding_type: target(&self.embedding_type)?,
            tensor_types: self
                .tensor_types
                .iter()
                .map(tensor_type)
                .collect::<Result<_>>()?,
        })
    }
}
