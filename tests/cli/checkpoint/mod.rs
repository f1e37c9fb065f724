//! `narrowcast checkpoint` on synthetic folders. `python/tests/test_checkpoint.py` loads its
//! results in transformers.

mod activations;
mod calibration;
mod folders;
mod formats;
pub mod layers;
mod library;
mod loaders;
pub mod model;
mod sources;
pub mod statistics;
#[cfg(unix)]
mod unix;
