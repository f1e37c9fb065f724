//! The library's errors as Python's exceptions.

use std::str::FromStr;

use narrowcast::{Error, FileError, UnknownName};
use pyo3::exceptions::{PyMemoryError, PyOSError, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;

pyo3::create_exception!(
    narrowcast,
    RecipeError,
    PyValueError,
    "A recipe, or the name of a preset or parameter, is not valid. The message underlines the place."
);

/// Why a call failed. Unlike an exception, it can be read without the GIL.
pub enum Refusal {
    Type(String),
    Value(String),
    Runtime(String),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::NeedsMlir(what) => Self::Runtime(format!(
                "{what} needs MLIR, which this build of narrowcast leaves out: install MLIR 22 as docs/gpu.md shows, and \
                 build the package with `pip install ./python -C build-args='--features mlir'`"
            )),
            Error::Unavailable { .. } | Error::Compile(_) | Error::Device(_) | Error::Launch(_) => {
                Self::Runtime(error.to_string())
            }
            _ => Self::Value(error.to_string()),
        }
    }
}

impl From<Refusal> for PyErr {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Type(message) => PyTypeError::new_err(message),
            Refusal::Value(message) => PyValueError::new_err(message),
            Refusal::Runtime(message) => PyRuntimeError::new_err(message),
        }
    }
}

pub fn recipe_exception(error: narrowcast::RecipeError) -> PyErr {
    match error {
        narrowcast::RecipeError::Read {
            ref path,
            ref source,
            ..
        } => match source.raw_os_error() {
            // The number selects the subclass, such as FileNotFoundError.
            Some(number) => {
                let cause = format!("cannot read the recipe file: {}", source.kind());
                PyOSError::new_err((number, cause, path.clone().into_os_string()))
            }
            None => RecipeError::new_err(format!("{error}: {source}")),
        },
        other => RecipeError::new_err(other.to_string()),
    }
}

pub fn exception(error: Error) -> PyErr {
    match error {
        Error::Recipe(error) => recipe_exception(error),
        Error::TooLarge(_) => PyMemoryError::new_err(error.to_string()),
        other => Refusal::from(other).into(),
    }
}

pub fn file_exception(error: FileError) -> PyErr {
    let message = match std::error::Error::source(&error) {
        Some(source) => format!("{error}: {source}"),
        None => error.to_string(),
    };
    match error {
        FileError::Read { path, source, .. } | FileError::Write { path, source, .. } => {
            match source.raw_os_error() {
                Some(number) => {
                    PyOSError::new_err((number, source.kind().to_string(), path.into_os_string()))
                }
                None => PyOSError::new_err(message),
            }
        }
        FileError::Recipe(error) => recipe_exception(error),
        FileError::Kernel(error) => exception(error),
        FileError::OutOfMemory(_) => PyMemoryError::new_err(message),
        FileError::Threads(_) => PyRuntimeError::new_err(message),
        _ => PyValueError::new_err(message),
    }
}

/// The choice of that name.
pub fn named<T: FromStr<Err = UnknownName>>(name: &str) -> Result<T, Refusal> {
    name.parse()
        .map_err(|error: UnknownName| Refusal::Value(error.to_string()))
}
