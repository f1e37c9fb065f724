//! What can go wrong with a file.

use std::io;
use std::path::{Path, PathBuf};

use narrowcast_ir::internal::Escaped;

use crate::RecipeError;

pub(crate) type Result<T, E = FileError> = std::result::Result<T, E>;

/// Why a file or a model folder was not converted. A job that fails leaves no output. Messages show
/// the control characters of names and paths as escapes.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum FileError {
    /// The system did not let an input be read.
    #[error("cannot read {}", Escaped(path.display()))]
    #[non_exhaustive]
    Read { path: PathBuf, source: io::Error },
    /// The system did not let the output be written.
    #[error("cannot write {}", Escaped(path.display()))]
    #[non_exhaustive]
    Write { path: PathBuf, source: io::Error },
    /// An input is not what the job takes. `problem` completes a sentence that starts with the path.
    #[error("{} {}", Escaped(path.display()), Escaped(problem))]
    #[non_exhaustive]
    Unusable { path: PathBuf, problem: String },
    /// The output would replace something, or pass a limit.
    #[error("cannot write {}: {}", Escaped(path.display()), Escaped(reason))]
    #[non_exhaustive]
    Refused { path: PathBuf, reason: String },
    /// A recipe or an option does not suit the job.
    #[error("{}", Escaped(.0))]
    Choice(String),
    /// A checkpoint would not load, or would load as garbage.
    #[error("{}", Escaped(.0))]
    Unloadable(String),
    /// The caller's recipe is not valid.
    #[error(transparent)]
    Recipe(#[from] RecipeError),
    /// An input holds a recipe that is not valid.
    #[error("{} holds a recipe that is not valid", Escaped(path.display()))]
    #[non_exhaustive]
    StoredRecipe { path: PathBuf, source: RecipeError },
    /// The recipe is too near a limit for what the job adds to it.
    #[error("the recipe is too large to be extended for this job")]
    Derived(#[source] RecipeError),
    /// What the recipe of this name clips cannot be counted.
    #[error("`{0}` has both a search and a residual, so what it clips cannot be counted")]
    Unmeasurable(String),
    /// One of the recipe's inputs is missing, or does not suit a tensor.
    #[error("the input `{name}` of {tensor:?} {}", Escaped(problem))]
    #[non_exhaustive]
    Given {
        name: String,
        tensor: String,
        problem: String,
    },
    /// The tensor of this name has a NaN or an infinity.
    #[error("a NaN or an infinity in {0:?} would ruin finite values that are quantized with it")]
    NonFinite(String),
    /// The recipe loses finite values of the tensor of this name.
    #[error(
        "finite values of {0:?} would be lost, since the recipe overflows or divides by zero on them"
    )]
    Overflow(String),
    /// A buffer of so many bytes could not be had.
    #[error(
        "a tile or a whole tensor needs a buffer of {0} bytes, which is more than this machine can spare"
    )]
    OutOfMemory(usize),
    /// The system did not start a thread.
    #[error("cannot start threads: {0}")]
    Threads(String),
    /// A kernel was not compiled or did not run.
    #[error(transparent)]
    Kernel(#[from] crate::Error),
    /// The caller stopped the job.
    #[error("interrupted")]
    Interrupted,
}

impl FileError {
    pub(crate) fn unusable(path: &Path, problem: impl Into<String>) -> Self {
        Self::Unusable {
            path: path.to_owned(),
            problem: problem.into(),
        }
    }

    pub(crate) fn refused(path: &Path, reason: impl Into<String>) -> Self {
        Self::Refused {
            path: path.to_owned(),
            reason: reason.into(),
        }
    }

    /// A link that leads nowhere shows in its folder, so "no such file" would not explain it.
    pub(crate) fn unreadable(path: &Path, source: io::Error) -> Self {
        match path.read_link() {
            Ok(target) if source.kind() == io::ErrorKind::NotFound => Self::unusable(
                path,
                format!("is a link to {}, which is missing", target.display()),
            ),
            _ => Self::Read {
                path: path.to_owned(),
                source,
            },
        }
    }
}
