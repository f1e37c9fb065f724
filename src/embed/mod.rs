//! Puts a quantizer into your own code generator: the work on one [`Run`] of elements into a
//! function that you are building, or a whole kernel into your module.
//!
//! Either gives the bytes of a [`Kernel`](crate::Kernel), and starts from a
//! [`KernelBuilder`](crate::KernelBuilder), whose back end is ignored. `docs/embedding.md` is the
//! guide.

mod check;
pub mod cranelift;
mod functions;
#[cfg(feature = "embed-mlir")]
pub mod mlir;
mod run;

pub use functions::Functions;
pub use run::{Emitted, Run, Scope};
