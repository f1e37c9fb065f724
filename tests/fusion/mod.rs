//! Kernels that do more than a cast: their pieces alone and combined, against the reference.

mod call;
mod combinations;
pub mod generate;
#[cfg(feature = "mlir")]
mod gpu;
mod meaning;
mod nests;
mod pitfalls;
mod refusals;
mod stack;
mod unrotation;
