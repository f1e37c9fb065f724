//! `narrowcast gguf`.

mod command;
mod compare;
mod model;
#[cfg(unix)]
mod parity;
mod refusals;
