//! Safetensors files, streamed through kernels a window at a time. `docs/files.md` describes the format.

mod buffer;
pub(crate) mod checkpoint;
mod convert;
mod derived;
mod encoded;
mod error;
mod feeder;
mod given;
mod histogram;
mod input;
mod limits;
mod manifest;
mod measure;
mod non_finite;
mod original;
mod output;
mod pattern;
mod restore;
mod selection;
mod staged;
mod stream;
#[cfg(test)]
mod tests;
mod window;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use convert::{Totals, quantize};
pub(crate) use encoded::Method;
pub(crate) use error::FileError;
use error::Result;
pub(crate) use given::{Given, Supply};
pub(crate) use histogram::{Bins, Fate, Histogram};
pub(crate) use input::Input;
pub(crate) use measure::{Measurement, Profile, Score, measure, measured_tensors, profile};
pub(crate) use pattern::Pattern;
pub(crate) use restore::{Wanted, dequantize};
pub(crate) use selection::select;
pub(crate) use staged::{Access, Kind, expect_writable, write_whole};
pub(crate) use stream::{Progress, Settings};

/// The one key of a header that is no tensor's name.
const METADATA_KEY: &str = "__metadata__";
/// The key of the manifest in a file's metadata.
const MANIFEST_KEY: &str = "narrowcast";

/// A panic that poisoned the lock ends the job anyway.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
