//! Schedules turn lane programs into loop programs: every loop, access and thread of a kernel is
//! written here. There is one for CPUs and one for GPUs, and neither changes a result.

pub(crate) mod cpu;
#[cfg(feature = "gpu")]
pub(crate) mod gpu;
mod lanes;
mod order;
mod stage;

use narrowcast_ir::internal::Reduction;

/// The most tensor-wide reductions of one output, and of a kernel.
pub(crate) const KEYS_PER_OUTPUT: usize = Reduction::ALL.len();
pub(crate) const KEYS: usize = 2 * KEYS_PER_OUTPUT;
