//! Ahead-of-time kernels for CPUs, as C programs in other folders use them.

mod cases;
mod files;
mod foreign;
mod jobs;
mod linux;
mod support;
mod wasm;
