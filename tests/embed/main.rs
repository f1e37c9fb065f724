//! Quantizers inside the caller's own Cranelift and MLIR code, against the reference evaluator.

#[path = "../common/backends.rs"]
mod backends;
mod cases;
mod cranelift;
mod driver;
#[allow(dead_code, reason = "the kernels' tests use the rest")]
#[path = "../common/fenced.rs"]
mod fenced;
#[cfg(target_arch = "x86_64")]
mod float_mode;
#[cfg(feature = "mlir")]
mod mlir;
#[path = "../kernels/patterns.rs"]
mod patterns;
#[allow(dead_code, reason = "the kernels' tests use the rest")]
#[path = "../kernels/recipes.rs"]
mod recipes;
#[allow(dead_code, reason = "the kernels' tests use the rest")]
#[path = "../kernels/support.rs"]
mod support;
mod whole;
