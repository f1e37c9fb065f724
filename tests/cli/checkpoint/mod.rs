//! `narrowcast checkpoint` on synthetic folders. `python/tests/test_checkpoint.py` loads its
//! results in transformers.

mod folders;
mod formats;
mod layers;
mod library;
mod loaders;
pub mod model;
mod sources;
#[cfg(unix)]
mod unix;
