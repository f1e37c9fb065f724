//! From a Hugging Face model folder to a quantized one. `docs/checkpoints.md` describes the result.
//!
//! A [`Plan`] is made from headers alone, and every refusal comes from making it. Writing only follows it.

mod companions;
mod config;
mod describe;
mod experts;
mod folder;
mod fused;
mod index;
mod loaders;
mod model_types;
mod plan;
mod reader;
mod roles;
mod scheme;
mod select;
mod weight;
mod write;

pub(crate) use super::Pattern;
pub(crate) use folder::Folder;
pub(crate) use plan::{Choices, Plan};
pub(crate) use scheme::{Container, short_name};
pub(crate) use select::Fate;

/// A name with `*` for the number of each block or expert.
pub(crate) fn unnumbered(name: &str) -> String {
    name.split('.').map(|part| if is_number(part) { "*" } else { part }).collect::<Vec<_>>().join(".")
}

fn is_number(part: &str) -> bool {
    !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit())
}

/// The last part of a dotted name.
fn leaf(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}
