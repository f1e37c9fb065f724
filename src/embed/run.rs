//! What goes into a quantizer inside the caller's function, and what comes out.

use std::cmp::Reverse;

use narrowcast_ir::Part;
use narrowcast_ir::internal::{self, Port};

use crate::Parts;
use crate::schedule::cpu::inline::{Inline, MAX_LENGTH, Role, RunOperands};

/// The elements that a *summary* covers. A summary is a few values that hold the recipe's
/// reductions, such as amax, of the runs seen so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scope {
    /// One tile.
    Tile,
    /// The whole tensor, also where that is the recipe's tile.
    Tensor,
    /// A tile of the recipe's first [outer tiling](crate::Recipe::outer_tiles).
    Outer0,
    /// A tile of its second.
    Outer1,
    /// A tile of its third.
    Outer2,
}

impl Scope {
    pub(super) fn inner(self) -> internal::Scope {
        match self {
            Self::Tile => internal::Scope::Tile,
            Self::Tensor => internal::Scope::Tensor,
            outer => internal::Scope::Outer(Reverse(outer as usize - Self::Outer0 as usize)),
        }
    }
}

/// Neighbouring elements of one row. `V` is a code generator's SSA value.
///
/// A run lies in one tile, or else is several whole tiles of one row each. The same holds for outer
/// tiles. If a search, a sum or a loop runs over a tile, a run must hold such tiles completely.
///
/// | Operand | In Cranelift | In MLIR |
/// |---|---|---|
/// | Values | As many `f32x4` as they fill, or `i16x8` with the bits of bf16 or f16. Spare lanes are ignored. | One `vector<Nxf32>`, `vector<Nxbf16>` or `vector<Nxf16>` |
/// | Inputs and outputs | As values, with a lane for each of the run's elements or tiles, or one for the tensor | As values, but a scalar for one tile or the tensor |
/// | Codes, residuals, fields per element | The `i64` address of the run's first | Their packed bytes, as a `vector<Nxi8>` |
/// | Scales, zero points, global scale, other fields | The `i64` address of the run's first | Its bits as an `i8`, `i16` or `i32`, or a vector of those for several tiles |
/// | Seed, row, column | `i64` | `i64` |
#[derive(Clone, Debug)]
#[must_use]
pub struct Run<V>(pub(super) RunOperands<V>);

impl<V: Copy> Run<V> {
    /// The most elements in a run. Its code has no loop over them, and so grows with its length.
    pub const MAX_LENGTH: usize = MAX_LENGTH;

    /// A run of `length` elements, with no operands yet.
    pub fn new(length: usize) -> Self {
        Self(RunOperands {
            length,
            values: Vec::new(),
            parts: [None; Part::COUNT],
            inputs: Vec::new(),
            summaries: Vec::new(),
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

    /// The run's share of the recipe's `input` of this name, such as a given scale.
    pub fn input(mut self, name: &str, values: &[V]) -> Self {
        self.0.inputs.push((name.to_owned(), values.to_vec()));
        self
    }

    /// The summary of the whole tile or tensor that the run lies in. A run of whole tiles needs none
    /// for those.
    pub fn summary(mut self, scope: Scope, summary: &[V]) -> Self {
        let summaries = &mut self.0.summaries;
        summaries.retain(|own| own.0 != scope.inner());
        summaries.extend((!summary.is_empty()).then(|| (scope.inner(), summary.to_vec())));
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
    outputs: Vec<(String, Vec<V>)>,
}

impl<V: Copy> Emitted<V> {
    /// The recipe's `output` of this name. Those per tensor come from `tensor_outputs`, and the
    /// others from `emit`.
    pub fn output(&self, name: &str) -> Option<&[V]> {
        let found = self.outputs.iter().find(|own| own.0 == name);
        found.map(|own| &own.1[..])
    }

    /// Sorts a fragment's results by their roles.
    pub(super) fn new(inline: &Inline, results: impl IntoIterator<Item = (Role, Vec<V>)>) -> Self {
        let mut emitted = Self {
            values: Vec::new(),
            parts: Parts::new(),
            outputs: Vec::new(),
        };
        for (role, values) in results {
            match role {
                Role::Port(Port::Part(part)) => emitted.parts = emitted.parts.with(part, values[0]),
                Role::Port(Port::Extra(number)) => {
                    let name = &inline.spec().signature.extras()[number].name;
                    emitted.outputs.push((name.clone(), values));
                }
                _ => emitted.values.extend(values),
            }
        }
        emitted
    }
}
