//! The calls that every back end answers.

use std::any::Any;

use narrowcast_ir::internal::Port;

use super::borrowed::{Borrowed, BorrowedMut};
use crate::Result;
use crate::layout::{Grouping, Layout};
use crate::schedule::TENSOR_WORDS;

/// The tensor-wide reductions of the pieces of a tensor seen so far, in the encoding of the engine
/// that made them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TensorReduction(pub [Option<u32>; TENSOR_WORDS]);

/// The groups of one call.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Groups<'a> {
    /// This many groups of equal size.
    Stack(usize),
    /// The row after each group's last. Ends never decrease, and the last is the tensor's rows.
    Ends(&'a [u32]),
}

impl Groups<'_> {
    pub fn grouping(self) -> Grouping {
        match self {
            Self::Stack(count) => Grouping {
                count,
                is_stack: true,
            },
            Self::Ends(ends) => Grouping {
                count: ends.len(),
                is_stack: false,
            },
        }
    }

    /// The first row of the group with this number, which may be one past the last.
    pub fn start(self, group: usize, rows: usize) -> usize {
        match self {
            Self::Stack(count) => rows / count * group,
            Self::Ends(ends) => group
                .checked_sub(1)
                .map_or(0, |previous| ends[previous] as usize),
        }
    }
}

/// One call's arguments, checked against the kernel: each port of the operation has a buffer that
/// holds all its rows, and the tensor is not empty.
pub(crate) struct Job<'a> {
    pub layout: &'a Layout,
    pub reads: [Borrowed<'a>; Port::COUNT],
    pub writes: [BorrowedMut<'a>; Port::COUNT],
    /// Bytes from one row to the next: 0 for an extra per column or tensor. It does not hold for
    /// scales in a layout of their own, nor with groups for a transposed array.
    pub strides: [usize; Port::COUNT],
    pub seed: u64,
    pub origin: (u64, u64),
    /// The most threads to use; `None` for all of rayon's current pool.
    pub threads: Option<usize>,
    pub groups: Option<Groups<'a>>,
}

pub(crate) trait Engine: Any + Send + Sync {
    /// Folds the job's input, which is its only buffer, into `reduction`.
    fn reduce_tensor(&self, job: Job, reduction: &mut TensorReduction) -> Result<()>;

    /// Runs the operation. Tensor-wide reductions come from `reduction` if there is one, and else
    /// from the input.
    fn run(&self, job: Job, reduction: Option<&TensorReduction>) -> Result<()>;

    /// Whether an engine for [`Auto`](crate::Backend::Auto) now has any of LLVM's code.
    fn has_moved_to_llvm(&self) -> bool {
        false
    }
}
