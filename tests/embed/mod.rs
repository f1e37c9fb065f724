//! Quantizers inside the caller's own Cranelift and MLIR code, against the reference evaluator.

mod cases;
mod cranelift;
mod driver;
#[cfg(target_arch = "x86_64")]
mod float_mode;
#[cfg(feature = "mlir")]
mod mlir;
mod whole;
