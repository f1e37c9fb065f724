//! Translates loop programs to MLIR, and compiles that with LLVM: for NVIDIA, for AMD, and for the
//! CPU's widest vectors.

#[cfg(feature = "mlir")]
pub(crate) mod background;
#[cfg(feature = "mlir")]
mod code_object;
pub(crate) mod cpu;
#[cfg(feature = "mlir")]
mod diagnostics;
#[cfg(feature = "mlir")]
pub(crate) mod gpu;
#[cfg(feature = "mlir")]
pub(crate) mod host;
#[cfg(feature = "mlir")]
pub(crate) mod jit;
#[cfg(feature = "mlir")]
mod llvm;
#[cfg(feature = "mlir")]
pub(super) mod object;
#[cfg(feature = "mlir")]
pub(crate) mod pipeline;
mod print;
#[cfg(feature = "mlir")]
mod ptx;
#[cfg(feature = "mlir")]
mod registry;
mod select;
pub(crate) mod splice;

#[cfg(feature = "mlir")]
pub(crate) use llvm::find_linker;
pub(crate) use print::{MlirType, fragment, portable_text};
