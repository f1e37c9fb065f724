//! The kernel IR: a recipe as a tile program, its rewrites, and its legalization to a lane program.

mod signature;

pub use signature::{Operation, Port, Signature};
