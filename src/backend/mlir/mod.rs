//! The back ends that go through MLIR: GPUs, their emulation, and the host's widest vectors.

mod diagnostics;
pub(super) mod emulator;
pub(super) mod gpu;
pub(crate) mod host;
mod jit;
mod lanes;
mod llvm;
mod object;
mod ops;
mod pipeline;
mod splice;
mod text;

pub(super) use object::Form;
pub(crate) use splice::link;
