//! The GPU drivers, stored kernels and the bundle. Without a GPU they meet fake drivers, which are
//! compiled from `fake/` against the vendors' own headers.

#![cfg(target_os = "linux")]

mod api;
#[cfg(feature = "mlir")]
mod bundle;
mod command;
#[cfg(feature = "mlir")]
mod emulated;
#[path = "../../examples/launch.rs"]
#[allow(dead_code, reason = "the test calls what `main` does")]
mod example;
#[cfg(feature = "mlir")]
mod launcher;
#[cfg(feature = "mlir")]
mod launcher_rules;
mod real_gpu;
#[cfg(feature = "mlir")]
mod selftest;
mod stored;
mod support;
#[path = "../common/tools.rs"]
mod tools;
#[cfg(feature = "mlir")]
mod traces;
