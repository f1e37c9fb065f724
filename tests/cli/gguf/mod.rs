//! `narrowcast gguf`.

mod command;
mod compare;
pub mod model;
#[cfg(unix)]
mod parity;
mod refusals;
