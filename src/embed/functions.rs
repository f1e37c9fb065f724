//! The functions of a whole kernel in the caller's module.

use narrowcast_ir::Operation;

use crate::name::Name;

/// A kernel's C functions: their ids in Cranelift, or their symbols in MLIR.
///
/// They take [`Args`](crate::abi::Args), and return a [`Status`](crate::abi::Status), or a count
/// that is negative where it is a status. Below, `NAME_OP` stands for a name such as
/// `mxfp8_quantize` or `mxfp8_fake_quantize`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Functions<F> {
    /// `int NAME_OP(const narrowcast_args *)` does the whole operation on the calling thread.
    pub run: F,
    /// `int64_t NAME_OP_units(const narrowcast_args *, int phase)` counts a phase's units.
    pub units: F,
    /// `int NAME_OP_range(const narrowcast_args *, int phase, int64_t begin, int64_t end)` runs
    /// some of them.
    pub range: F,
    /// `int64_t NAME_bytes(const narrowcast_args *, int buffer)` gives the size of a
    /// [`Buffer`](crate::abi::Buffer).
    pub bytes: F,
    /// The number of phases, which `units` and `range` number from 0.
    pub phases: usize,
}

impl<F> Functions<F> {
    /// Looks up each function by passing its symbol to `find`.
    pub(super) fn new(
        name: &Name,
        operation: Operation,
        phases: usize,
        find: impl Fn(String) -> F,
    ) -> Self {
        let run = name.function(operation);
        Self {
            units: find(format!("{run}_units")),
            range: find(format!("{run}_range")),
            bytes: find(format!("{name}_bytes")),
            run: find(run),
            phases,
        }
    }
}
