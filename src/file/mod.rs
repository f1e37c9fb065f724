//! Safetensors files, streamed through kernels a window at a time. `docs/files.md` describes the
//! format.
//!
//! ```text
//! TensorFile --> Feeder --> kernel --> TensorStream's visitor --> OutputFile
//!                reads a window        gets the window's parts    writes them in place, in a staged file
//! ```
//!
//! A recipe that reduces the whole tensor, as for a global scale, takes a first pass over the
//! windows for that.

mod buffer;
pub(crate) mod calibration;
mod convert;
pub(crate) mod derived;
mod encoded;
mod error;
mod execution;
mod feeder;
mod given;
mod importance;
mod input;
pub(crate) mod limits;
pub(crate) mod manifest;
mod non_finite;
mod output;
mod pattern;
mod privacy;
mod restore;
mod selection;
mod settings;
mod staged;
mod stream;
#[cfg(test)]
pub(crate) mod tests;
mod window;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use buffer::{ByteBuffer, PortBuffers, transpose};
pub(crate) use calibration::{CacheAmax, Calibration, LayerInputs, Match, WeightSample};
pub(crate) use convert::{Totals, copy, quantize};
pub(crate) use encoded::{Encoded, Method, wide_type};
pub use error::FileError;
pub(crate) use error::Result;
pub(crate) use execution::{Execution, MAX_THREADS, Observer, Workers};
pub(crate) use feeder::{PieceReader, Weighted};
pub(crate) use given::{Given, Supply};
pub(crate) use importance::{IMPORTANCE, Importance, ImportanceSource, is_importance};
pub(crate) use input::{
    Declaration, StoredTensor, TensorEntry, TensorFile, lookalike, open_regular, stored_type,
};
pub(crate) use non_finite::any as has_non_finite;
pub(crate) use output::{Declarations, OutputFile};
pub(crate) use pattern::Pattern;
pub(crate) use privacy::Privacy;
pub(crate) use restore::{Wanted, claim_parts, dequantize};
pub(crate) use selection::{CODE_NAMES, is_named_after_weight, select};
pub(crate) use settings::{Progress, Settings};
pub(crate) use staged::{
    OutputKind, SCRATCH_PREFIX, StagedFile, StagedFolder, expect_writable, write_whole,
};
pub(crate) use stream::TensorStream;
pub(crate) use window::{FileWindow, Rectangle, TensorPiece, windows};

/// The one key of a header that is no tensor's name.
const METADATA_KEY: &str = "__metadata__";
/// The key of the manifest in a file's metadata.
pub(crate) const MANIFEST_KEY: &str = "narrowcast";
/// The key of the format's version in a calibration file's metadata.
const CALIBRATION_KEY: &str = "narrowcast.calibration";

/// A panic that poisoned the lock ends the job anyway.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
