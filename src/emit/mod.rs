//! Emitters translate loop programs for a code generator. They choose instructions for each
//! operation, and hold no loop nest and no format's numerics.

pub(crate) mod cranelift;
pub(crate) mod float_mode;
#[cfg(feature = "aot")]
mod integers;
#[cfg(feature = "aot")]
pub(crate) mod machine;
#[cfg(feature = "embed-mlir")]
#[cfg_attr(
    not(feature = "mlir"),
    allow(dead_code, reason = "embedding prints only a part")
)]
pub(crate) mod mlir;
#[cfg(feature = "aot")]
mod program;
#[cfg(feature = "aot")]
pub(crate) mod source;
#[cfg(feature = "aot")]
pub(crate) mod standalone;

use crate::schedule::cpu::Frames;

/// Machine code in this process's memory.
pub(crate) struct Compiled {
    /// The entry address of each requested function.
    pub addresses: Vec<usize>,
    pub frames: Frames,
    /// Frees the code when it is dropped.
    pub code: Box<dyn Send + Sync>,
}
