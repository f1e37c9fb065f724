//! The `narrowcast` command, run as a user runs it.

mod bad_files;
mod compare;
mod compile;
mod output;
mod recipes;
mod round_trip;
mod support;
mod tensors;
