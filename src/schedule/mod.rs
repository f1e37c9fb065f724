//! Schedules turn lane programs into loop programs: every loop, access and thread of a kernel is
//! written here. There is one for CPUs, one for GPUs and one for source code, and none changes a
//! result.

mod blocks;
pub(crate) mod cpu;
#[cfg(feature = "gpu")]
pub(crate) mod gpu;
pub(crate) mod inlined;
mod lanes;
mod nest;
mod order;
#[cfg(feature = "aot")]
pub(crate) mod source;
mod stage;

use narrowcast_ir::internal::{Extreme, MAX_HANDED_FOR_TENSOR};

/// The most tensor-wide reductions of one output, and of a kernel.
pub(crate) const KEYS_PER_OUTPUT: usize = Extreme::ALL.len();
pub(crate) const KEYS: usize = 2 * KEYS_PER_OUTPUT;
/// The words that a kernel finds for the tensor: its keys, and then what fits hand on.
pub(crate) const TENSOR_WORDS: usize = KEYS + MAX_HANDED_FOR_TENSOR;
