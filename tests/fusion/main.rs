//! Kernels that do more than a cast: their pieces alone and combined, against the reference.

#[path = "../common/backends.rs"]
mod backends;
mod call;
mod combinations;
#[path = "../common/fenced.rs"]
mod fenced;
mod generate;
#[cfg(feature = "mlir")]
mod gpu;
mod meaning;
#[path = "../kernels/patterns.rs"]
mod patterns;
mod pitfalls;
mod refusals;
mod stack;
#[allow(dead_code, reason = "this crate uses a part")]
#[path = "../kernels/support.rs"]
mod support;
#[path = "../common/tools.rs"]
mod tools;
mod unrotation;
