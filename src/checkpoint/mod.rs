//! From a Hugging Face model folder to a quantized one. `docs/checkpoints.md` describes the result.
//!
//! A [`ModelPlan`] is made from headers alone, and [`checked_plan`] refuses one that would not
//! load. Writing only follows it.
//!
//! ```text
//! Folder --> Weight --> Layer --------> WriteStep --> shards, and a config that describes them
//!            a tensor   with its Fate   copy, restore or quantize
//! ```

mod cache;
mod choices;
mod companions;
mod config;
mod copies;
mod describe;
mod experts;
mod folder;
mod index;
mod loaders;
mod names;
mod plan;
mod reader;
mod roles;
mod scheme;
mod select;
mod source;
mod tables;
mod transformers;
mod vllm;
mod weight;
mod write;

pub(crate) use choices::ModelChoices;
pub(crate) use folder::Folder;
pub(crate) use loaders::checked_plan;
pub(crate) use names::unnumbered;
pub(crate) use plan::ModelPlan;
pub(crate) use scheme::{Container, short_name};
pub(crate) use select::Fate;
