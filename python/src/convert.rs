//! Conversions of model files.
//!
//! Python runs signal handlers only on its main thread. So a conversion has a thread of its own,
//! while the caller's waits for it, and calls Python now and then.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;
use std::{panic, thread};

use narrowcast::FileError;
use narrowcast::checkpoint::{Conversion, RecipeChoice, Summary};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::errors::{file_exception, named};
use crate::process::without_forks;
use crate::recipe::Recipe;

/// How long Ctrl-C may go unnoticed.
const POLL: Duration = Duration::from_millis(50);

/// What a conversion's thread and the caller's tell each other.
#[derive(Default)]
pub struct Status {
    done: AtomicU64,
    total: AtomicU64,
    is_stopped: AtomicBool,
    has_ended: AtomicBool,
}

impl Status {
    /// For a conversion's `progress`.
    pub fn observer(&self) -> impl FnMut(u64, u64) -> ControlFlow<()> + Send {
        |done, total| {
            self.total.store(total, Ordering::SeqCst);
            self.done.store(done, Ordering::SeqCst);
            match self.is_stopped.load(Ordering::SeqCst) {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        }
    }
}

/// Runs a conversion without the GIL. An exception from `progress` or from a signal's handler stops
/// it, and is raised once it has removed its files.
pub fn supervised<T: Send>(
    py: Python,
    progress: Option<Bound<PyAny>>,
    job: impl FnOnce(&Status) -> Result<T, FileError> + Send,
) -> PyResult<T> {
    let status = Status::default();
    let caller = thread::current();
    let mut reported = 0;
    let mut poll = || {
        py.check_signals()?;
        let done = status.done.load(Ordering::SeqCst);
        if let Some(progress) = progress.as_ref().filter(|_| done > reported) {
            reported = done;
            progress.call1((done, status.total.load(Ordering::SeqCst)))?;
        }
        PyResult::Ok(())
    };
    thread::scope(|scope| {
        let worker = thread::Builder::new().spawn_scoped(scope, || {
            let result = without_forks(|| job(&status));
            status.has_ended.store(true, Ordering::SeqCst);
            caller.unpark();
            result
        })?;
        let polled = loop {
            py.detach(|| thread::park_timeout(POLL));
            let has_ended = status.has_ended.load(Ordering::SeqCst) || worker.is_finished();
            let polled = poll();
            if has_ended || polled.is_err() {
                break polled;
            }
        };
        status.is_stopped.store(true, Ordering::SeqCst);
        let result = py.detach(|| worker.join());
        let result = result.unwrap_or_else(|cause| panic::resume_unwind(cause));
        polled.and(result.map_err(file_exception))
    })
}

#[derive(FromPyObject)]
pub enum RecipeArgument {
    Spec(String),
    Recipe(Py<Recipe>),
}

impl From<RecipeArgument> for RecipeChoice {
    fn from(argument: RecipeArgument) -> Self {
        match argument {
            RecipeArgument::Spec(spec) => spec.into(),
            RecipeArgument::Recipe(recipe) => (&recipe.get().0).into(),
        }
    }
}

/// Gives the fields of `CheckpointSummary`.
#[pyfunction]
#[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub fn convert_checkpoint<'py>(
    py: Python<'py>,
    input: PathBuf,
    output: PathBuf,
    recipe: RecipeArgument,
    group_size: Option<usize>,
    container: Option<&str>,
    ignore: Vec<String>,
    include: Vec<String>,
    layers: Vec<(String, RecipeArgument)>,
    calibration: Option<PathBuf>,
    activations: bool,
    kv_cache: bool,
    skip_load_checks: bool,
    dry_run: bool,
    backend: &str,
    threads: usize,
    seed: u64,
    progress: Option<Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyDict>> {
    let mut conversion = Conversion::new(input, recipe)
        .skip_load_checks(skip_load_checks)
        .activations(activations)
        .kv_cache(kv_cache)
        .backend(named(backend)?)
        .threads(threads)
        .seed(seed);
    if let Some(size) = group_size {
        conversion = conversion.group_size(size);
    }
    if let Some(container) = container {
        conversion = conversion.container(named(container)?);
    }
    if let Some(file) = calibration {
        conversion = conversion.calibration(file);
    }
    conversion = ignore.into_iter().fold(conversion, Conversion::ignore);
    conversion = include.into_iter().fold(conversion, Conversion::include);
    for (pattern, recipe) in layers {
        conversion = conversion.layer(pattern, recipe);
    }
    let summary = supervised(py, progress, |status| match dry_run {
        true => conversion.plan(output),
        false => conversion.progress(status.observer()).run(output),
    })?;
    checkpoint_fields(py, summary)
}

fn checkpoint_fields(py: Python, summary: Summary) -> PyResult<Bound<PyDict>> {
    let quantized = summary.quantized.into_iter();
    let quantized = quantized.map(|own| {
        (
            own.recipe,
            own.format,
            own.activations,
            own.is_searched,
            own.layers,
        )
    });
    let kept = summary.kept.into_iter().map(|own| (own.reason, own.layers));
    let fields = PyDict::new(py);
    fields.set_item("container", summary.container.name())?;
    fields.set_item("input_bytes", summary.input_bytes)?;
    fields.set_item("output_bytes", summary.output_bytes)?;
    fields.set_item("quantized", Vec::from_iter(quantized))?;
    fields.set_item("kept", Vec::from_iter(kept))?;
    fields.set_item("unreached", summary.unreached)?;
    fields.set_item("cache_scales", summary.cache_scales)?;
    fields.set_item("copied", summary.copied)?;
    fields.set_item("other_weights", summary.other_weights)?;
    fields.set_item("old_settings", summary.old_settings)?;
    fields.set_item("warnings", summary.warnings)?;
    fields.set_item("notes", summary.notes)?;
    Ok(fields)
}
