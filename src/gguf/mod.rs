//! From a GGUF model to the quantized file that llama.cpp's `llama-quantize` writes for it.
//! `docs/gguf.md` describes the job, and [`Conversion`] starts it.
//!
//! ```text
//! GgufFile --> Model --> Mix's rules --> Plan --> windows through kernels that write ggml's blocks
//! headers      its keys  a tensor's type           an Imatrix gives each its importance
//! ```

mod conversion;
mod header;
mod imatrix;
mod input;
mod keys;
mod mix;
mod model;
mod plan;
mod scanner;
mod shards;
mod summary;
mod types;
mod write;

pub use conversion::Conversion;
#[cfg(feature = "cli")]
pub(crate) use imatrix::Imatrix;
#[cfg(feature = "cli")]
pub(crate) use input::GgufFile;
pub use summary::{Summary, TensorSummary};
#[cfg(feature = "cli")]
pub(crate) use types::TensorType;
