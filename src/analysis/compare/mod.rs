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
