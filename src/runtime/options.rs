//! The settings of one call.

use std::hash::{BuildHasher, RandomState};

use super::engine::TensorReduction;

/// The settings of one call of a kernel.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RunOptions {
    pub(super) threads: Option<usize>,
    seed: Option<u64>,
    pub(super) origin: (u64, u64),
    pub(super) reduction: Option<TensorReduction>,
}

impl RunOptions {
    /// All threads, a new seed for each call, and origin (0, 0).
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses at most this many threads of rayon's current pool; 0 means all, and 1 stays on the
    /// calling thread. The count never changes a result.
    pub fn threads(self, threads: usize) -> Self {
        Self {
            threads: (threads > 0).then_some(threads),
            ..self
        }
    }

    /// The seed of stochastic rounding. Calls with the same one draw the same bits.
    pub fn seed(self, seed: u64) -> Self {
        Self {
            seed: Some(seed),
            ..self
        }
    }

    /// Where this tensor's first element lies in a larger one, so that a shard draws the random
    /// bits that it would there. Tiles and tensor-wide scales still come from the shard alone.
    pub fn origin(self, row: u64, column: u64) -> Self {
        Self {
            origin: (row, column),
            ..self
        }
    }

    /// Uses the tensor-wide reductions of a larger tensor, of which this is a piece. They must come
    /// from the same kernel.
    pub(crate) fn with_reduction(self, reduction: TensorReduction) -> Self {
        Self {
            reduction: Some(reduction),
            ..self
        }
    }

    /// The seed of one call.
    #[inline]
    pub(crate) fn seed_for(&self, is_stochastic: bool) -> u64 {
        self.seed
            .unwrap_or_else(|| if is_stochastic { new_seed() } else { 0 })
    }
}

/// A fresh seed. Each `RandomState` has other keys, which start from the system's entropy. A child
/// of `fork` inherits them, so the process's number tells it from its parent.
fn new_seed() -> u64 {
    RandomState::new().hash_one(std::process::id())
}
