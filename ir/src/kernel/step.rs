//! The programs that a kernel is made of.
//!
//! A plain kernel is one `Main` step. A fused one runs its steps on each block of the tensor while
//! that is in the cache or in registers, so every rewrite of a cast also serves it.

use std::fmt;

use super::{Axis, Operation, Port, Signature};
use crate::definition::fits::Fit;
use crate::math::Level;
use crate::scope::Scope;
use crate::{Extent, Per, Tile};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Step {
    /// From the input to the f32 terms of the row sum with this number, at `Output`. Its tiles are
    /// rows, and it reads earlier sums at `Handed`, and the i32 `RowLength`.
    RowTerm(usize),
    /// Reads what `RowTerm` does, and stores `x` at `Output`, and the outputs for each element.
    Prepare,
    /// From `x` at `Input` to rotated `x` at `Output`, for whole runs along a row. It has no
    /// guards.
    Rotate(Axis),
    /// The fit with this number, from `x` at `Input` to `Handed`. It has no guards.
    Fit(Axis, usize),
    /// The operation itself, with `x` at `Input`, and the fits' results at `Handed`.
    Main(Axis),
    /// `Main` up to the reductions of its tiles, on `x` as the input has it. A schedule
    /// [splits it off](super::lane::Program::split_at_tiles) if it casts a tile piece by piece.
    Gather(Axis),
    /// `Main` for rows, with the work of its fits and of `Observe` in it. It serves code inside
    /// someone else's kernel, which has no arrays to hand on. Extremes outside loops stay
    /// reductions, whatever their term and scope.
    Inline,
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
            Self::Fit(axis, number) => write!(f, "fit_{number}_{axis}"),
            Self::Main(axis) => write!(f, "{axis}"),
            Self::Gather(axis) => write!(f, "gather_{axis}"),
            Self::Inline => f.write_str("inline"),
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
                (0..definition.fits.row_sums())
                    .map(Step::RowTerm)
                    .chain([Step::Prepare]),
            );
        }
        for &axis in self.outputs.axes() {
            steps.extend(self.rotation(axis).map(|_| Step::Rotate(axis)));
            steps.extend((0..self.fits().len()).map(|number| Step::Fit(axis, number)));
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

    /// The fits that run before each output's cast.
    pub fn fits(&self) -> &[Fit] {
        if self.operation == Operation::Dequantize {
            &[]
        } else {
            &self.definition().fits.steps
        }
    }

    /// Whether a fit belongs to the whole tensor, so that the kernel cannot take pieces of it.
    pub fn fits_tensor(&self) -> bool {
        self.fits()
            .first()
            .is_some_and(|fit| fit.scope <= Scope::Band)
    }

    /// The scope that has one entry of a port's array, for a step at or after the cast's fits.
    pub fn scope_of(&self, port: Port) -> Scope {
        let definition = self.definition();
        definition.tiling.effective(match port {
            Port::Input | Port::Output => Scope::Element,
            Port::Part(part) => definition.stored(part.of_rows()).scope,
            Port::Extra(number) => self.extras()[number].per.level().into(),
            Port::Keys(_) => Scope::Tile,
            Port::Handed(number) => definition.fits.handed[number].scope,
            Port::RowLength => Scope::Tensor,
        })
    }

    /// How many of a step's tiles, or of its elements, share an entry of a port's array.
    pub fn span_of(&self, step: Step, port: Port) -> Tile {
        let is_per_column =
            matches!(port, Port::Extra(number) if self.extras()[number].per == Per::Column);
        match (step, self.scope_of(port)) {
            _ if is_per_column => Tile::new(Extent::Whole, 1),
            (Step::Main(axis), scope @ Scope::Outer(_)) => {
                self.tiling(axis).shape(scope).in_units_of(self.tile(axis))
            }
            _ => Tile::new(1, 1),
        }
    }

    /// Whether the tensor's reductions are wanted only as outputs, and so take no pass of their
    /// own. Steps on blocks keep no order among elements, and a GPU's blocks for whole rows have no
    /// fixed size to reduce in.
    pub fn observes(&self) -> bool {
        let definition = self.definition();
        let tile = definition.tiling.tile;
        self.reduces_tensor()
            && !self.takes_pieces
            && !self.fits_tensor()
            && !definition.stores_reduce(Level::Tensor)
            && !definition.has_tensor_peak()
            && (tile == Tile::TENSOR || tile.columns != Extent::Whole)
    }

    /// The tile of a step's own array at `Input`.
    pub fn tile_of(&self, step: Step) -> Tile {
        match step {
            Step::RowTerm(_) | Step::Prepare => Tile::new(1, Extent::Whole),
            Step::Rotate(_) | Step::Unrotate | Step::Narrow | Step::Observe => Tile::TENSOR,
            Step::Fit(axis, _) | Step::Main(axis) => self.tile(axis),
            Step::Gather(axis) => self.upright_tile(axis),
            Step::Inline => self.tile(Axis::Rows),
        }
    }
}
