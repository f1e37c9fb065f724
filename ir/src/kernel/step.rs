//! The programs that a kernel is made of.
//!
//! A plain kernel is one `Main` step. A fused one runs its steps on each block of the tensor while
//! that is in the cache or in registers, so every rewrite of a cast also serves it.

use std::fmt;

use super::{Axis, Operation, Signature};
use crate::math::Level;
use crate::{Extent, Tile};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Step {
    /// From the input to the f32 terms of the row sum with this number, at `Output`. Its tiles are
    /// rows, and it reads earlier sums at `Sum`, and the i32 `RowLength`.
    RowTerm(usize),
    /// Reads what `RowTerm` does, and stores `x` at `Output`, and the outputs for each element.
    Prepare,
    /// From `x` at `Input` to rotated `x` at `Output`, for whole runs along a row. It has no
    /// guards.
    Rotate(Axis),
    /// From `x` at `Input` to each element's f32 squared error under one candidate, at `Output`.
    Trial(Axis, usize),
    /// The operation itself, with `x` at `Input`, and each candidate's error for the tile at `Sum`.
    Main(Axis),
    /// Undoes the rotation of the f32 values that `Main` leaves, for whole runs along a row. It has
    /// no guards.
    Unrotate,
    /// From the f32 values that `Unrotate` leaves to the output type.
    Narrow,
    /// Reduces `x` at `Input` for the tensor's outputs alone, so it can share the pass of `Main`.
    Observe,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RowTerm(sum) => write!(f, "row_term_{sum}"),
            Self::Prepare => f.write_str("prepare"),
            Self::Rotate(axis) => write!(f, "rotate_{axis}"),
            Self::Trial(axis, candidate) => write!(f, "trial_{candidate}_{axis}"),
            Self::Main(axis) => write!(f, "{axis}"),
            Self::Unrotate => f.write_str("unrotate"),
            Self::Narrow => f.write_str("narrow"),
            Self::Observe => f.write_str("observe"),
        }
    }
}

impl Signature {
    /// The kernel's steps, in the order in which they run.
    pub fn steps(&self) -> Vec<Step> {
        let definition = self.definition();
        let mut steps = Vec::new();
        if self.prepares() {
            steps.extend(
                (0..definition.row_sums.len())
                    .map(Step::RowTerm)
                    .chain([Step::Prepare]),
            );
        }
        for &axis in self.outputs.axes() {
            steps.extend(self.rotation(axis).map(|_| Step::Rotate(axis)));
            steps.extend((0..self.candidates()).map(|candidate| Step::Trial(axis, candidate)));
            steps.push(Step::Main(axis));
        }
        if self.undone_rotation().is_some() {
            steps.extend([Step::Unrotate, Step::Narrow]);
        }
        steps.extend(self.observes().then_some(Step::Observe));
        steps
    }

    pub fn prepares(&self) -> bool {
        self.operation != Operation::Dequantize && self.definition().prepared.is_some()
    }

    /// How many candidates the kernel tries.
    pub fn candidates(&self) -> usize {
        if self.operation == Operation::Dequantize {
            0
        } else {
            self.definition().candidates.len()
        }
    }

    /// Whether the tensor's reductions are wanted only as outputs, and so take no pass of their
    /// own. Steps on blocks keep no order among elements, and a GPU's blocks for whole rows have no
    /// fixed size to reduce in.
    pub fn observes(&self) -> bool {
        let definition = self.definition();
        self.reduces_tensor()
            && !self.takes_pieces
            && !definition.stores_reduce(Level::Tensor)
            && !definition.has_tensor_peak()
            && (definition.tile == Tile::TENSOR || definition.tile.columns != Extent::Whole)
    }

    /// The tile of a step's own array at `Input`.
    pub fn tile_of(&self, step: Step) -> Tile {
        match step {
            Step::RowTerm(_) | Step::Prepare => Tile::new(1, Extent::Whole),
            Step::Rotate(_) | Step::Unrotate | Step::Narrow | Step::Observe => Tile::TENSOR,
            Step::Trial(axis, _) | Step::Main(axis) => self.tile(axis),
        }
    }
}
