//! What goes into a quantizer inside the caller's function, and what comes out.

use narrowcast_ir::Part;
use narrowcast_ir::internal::Level;

use crate::Parts;
use crate::schedule::cpu::inline::RunOperands;

/// The elements that a *summary* covers. A summary is a few values that hold the recipe's
/// reductions, such as amax, of the runs seen so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scope {
    /// One tile.
    Tile,
    /// The whole tensor, also where that is the recipe's tile.
    Tensor,
}

impl Scope {
    pub(super) fn level(self) -> Level {
        match self {
            Self::Tile => Level::Tile,
            Self::Tensor => Level::Tensor,
        }
    }
}

/// Neighbouring elements of one row. `V` is a code generator's SSA value.
///
/// A run lies in one tile, or else is several full tiles of one row each, whose width is a multiple
/// of 16.
///
/// | Operand | In Cranelift | In MLIR |
/// |---|---|---|
/// | Values | As many `f32x4` as they fill, or `i16x8` with the bits of bf16 or f16. Spare lanes are ignored. | One `vector<Nxf32>`, `vector<Nxbf16>` or `vector<Nxf16>` |
/// | Codes, residuals | The `i64` address of the run's first | Their packed bytes, as a `vector<Nxi8>` |
/// | Scales, zero points, global scale | The `i64` address of the run's first | Its bits as an `i8`, `i16` or `i32`, or a vector of those for several tiles |
/// | Seed, row, column | `i64` | `i64` |
#[derive(Clone, Debug)]
#[must_use]
pub struct Run<V>(pub(super) RunOperands<V>);

impl<V: Copy> Run<V> {
    /// The most elements in a run. Its code is not a loop, and so grows with its length.
    pub const MAX_LENGTH: usize = 256;

    /// A run of `length` elements, with no operands yet.
    pub fn new(length: usize) -> Self {
        Self(RunOperands {
            length,
            values: Vec::new(),
            parts: [None; Part::COUNT],
            tile_summary: Vec::new(),
            tensor_summary: Vec::new(),
            position: None,
        })
    }

    /// The wide values to summarize, quantize or fake-quantize.
    pub fn values(mut self, values: &[V]) -> Self {
        self.0.values = values.to_vec();
        self
    }

    /// One of the parts that the recipe stores. Dequantizing needs them all, and so does quantizing
    /// in Cranelift.
    pub fn part(mut self, part: Part, value: V) -> Self {
        self.0.parts[part as usize] = Some(value);
        self
    }

    /// The summary of the run's whole tile or tensor. A run of full tiles needs only the tensor's.
    pub fn summary(mut self, scope: Scope, summary: &[V]) -> Self {
        match scope {
            Scope::Tile => self.0.tile_summary = summary.to_vec(),
            Scope::Tensor => self.0.tensor_summary = summary.to_vec(),
        }
        self
    }

    /// The seed, and the row and column of the run's first element. Stochastic rounding needs them,
    /// and other recipes ignore them.
    pub fn position(mut self, seed: V, row: V, column: V) -> Self {
        self.0.position = Some([seed, row, column]);
        self
    }
}

/// The results for a [`Run`], in the types of its operands.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Emitted<V> {
    /// The wide values that dequantizing and fake-quantizing give.
    pub values: Vec<V>,
    /// The parts that quantizing gives in MLIR. In Cranelift they are stored instead.
    pub parts: Parts<V>,
}
