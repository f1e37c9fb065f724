//! The loop program: typed, structured SSA with loops, vectors, memory and threads.
//!
//! Schedules write it through a [`Builder`], with Rust's own operators, and emitters translate it.
//! A function prints as:
//!
//! ```text
//! local fn double(v0: ptr, v1: i64) {
//!     for v2 in 0..v1 step 64 {
//!         v3: ptr = add v0, v2
//!         v4: i32x16 = load v3
//!         v5: i32x16 = lane.fadd v4, v4
//!         store v3, v5
//!     }
//! }
//! ```
#![cfg_attr(
    not(feature = "embed-mlir"),
    allow(dead_code, reason = "some of it serves only the MLIR emitter")
)]

mod builder;
mod nodes;
mod print;
mod prune;
#[cfg(test)]
mod tests;
mod types;
mod verify;

pub(crate) use builder::{Builder, IntoValue, Loop, Value};
pub(crate) use nodes::*;
#[cfg(feature = "aot")]
pub(crate) use print::list;
pub(crate) use types::*;

/// The bytes within which CPUs shuffle, narrow and look up cheaply. Wider registers are several
/// such *blocks*.
pub(crate) const BLOCK: usize = 16;
pub(crate) const CACHE_LINE: usize = 64;
