//! Translates loop programs to MLIR, and compiles that with LLVM: for NVIDIA, for AMD, and for the
//! CPU's widest vectors.

pub(crate) mod cpu;
mod diagnostics;
pub(crate) mod gpu;
pub(crate) mod host;
pub(crate) mod jit;
mod llvm;
pub(super) mod object;
pub(crate) mod pipeline;
mod print;
mod ptx;
mod select;
pub(crate) mod splice;

pub(crate) use llvm::find_linker;
pub(crate) use print::{MlirType, fragment};
