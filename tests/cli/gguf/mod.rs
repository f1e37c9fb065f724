//! `narrowcast gguf`.

mod command;
mod model;
#[cfg(unix)]
mod parity;
mod refusals;
