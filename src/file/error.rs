//! What can go wrong with a file.

use std::io;
use std::path::{Path, PathBuf};

use narrowcast_ir::internal::Escaped;

use crate::RecipeError;

pub(crate) type Result<T, E = FileError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum FileError {
    #[error("cannot read {}", Escaped(path.display()))]
    Read { path: PathBuf, source: io::Error },
    #[error("cannot write {}", Escaped(path.display()))]
    Write { path: PathBuf, source: io::Error },
    /// `problem` completes a sentence that starts with the path.
    #[error("{} {}", Escaped(path.display()), Escaped(problem))]
    Unusable { path: PathBuf, problem: String },
    #[error("cannot write {}: {}", Escaped(path.display()), Escaped(reason))]
    Refused { path: PathBuf, reason: String },
    /// A recipe or an option that does not suit the job.
    #[error("{}", Escaped(.0))]
    Choice(String),
    /// A checkpoint would not load, or would load as garbage.
    #[error("{}", Escaped(.0))]
    Unloadable(String),
    #[error("{} holds a recipe that is not valid", Escaped(path.display()))]
    StoredRecipe { path: PathBuf, source: RecipeError },
    #[error("the recipe is too large to be extended for this job")]
    Derived(#[source] RecipeError),
    #[error("`{0}` has both a search and a residual, so what it clips cannot be counted")]
    Unmeasurable(String),
    #[error("the input `{name}` of {tensor:?} {}", Escaped(problem))]
    Given {
        name: String,
        tensor: String,
        problem: String,
    },
    #[error("a NaN or an infinity in {0:?} would ruin finite values that are quantized with it")]
    NonFinite(String),
    #[error(
        "finite values of {0:?} would be lost, since the recipe overflows or divides by zero on them"
    )]
    Overflow(String),
    #[error(
        "a tile or a whole tensor needs a buffer of {0} bytes, which is more than this machine can spare"
    )]
    OutOfMemory(usize),
    #[error(transparent)]
    Kernel(#[from] crate::Error),
    #[error("interrupted")]
    Interrupted,
}

impl FileError {
    pub fn unusable(path: &Path, problem: impl Into<String>) -> Self {
        Self::Unusable {
            path: path.to_owned(),
            problem: problem.into(),
        }
    }

    pub fn refused(path: &Path, reason: impl Into<String>) -> Self {
        Self::Refused {
            path: path.to_owned(),
            reason: reason.into(),
        }
    }

    /// A link that leads nowhere shows in its folder, so "no such file" would not explain it.
    pub fn unreadable(path: &Path, source: io::Error) -> Self {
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
