//! What recipes do to the tensors of a file: their error, size and speed.

mod histogram;
mod measure;
mod original;
pub(crate) mod sample;
#[cfg(test)]
mod tests;
mod weighted;

pub(crate) use histogram::{Bins, ElementFate, Histogram};
pub(crate) use measure::{Measurement, Profile, Score, measure, measured_tensors, profile};

/// What is compared unless the user names recipes, from the widest codes to the narrowest.
pub const DEFAULT_RECIPES: &[&str] = &[
    "gguf/q8-0",
    "torchao/int8-per-row",
    "mxfp8",
    "torchao/float8-per-row",
    "transformers/fp8-128x128",
    "mxfp6",
    "nvfp4",
    "bitsandbytes/nf4",
    "gguf/q4-0",
    "mxfp4",
];
