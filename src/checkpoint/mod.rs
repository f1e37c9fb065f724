//! From a Hugging Face model folder to a quantized one, which transformers and vLLM load.
//! [`Conversion`] does that, and `docs/checkpoints.md` describes the result.

// A `ModelPlan` is made from headers alone, and `checked_plan` refuses one that would not load.
// Writing only follows it.
//
// Folder --> Weight --> Layer --------> WriteStep --> shards, and a config that describes them
//            a tensor   with its Fate   copy, restore or quantize

mod cache;
mod calibration;
mod choices;
mod companions;
mod config;
mod conversion;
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
mod search;
mod select;
mod short_names;
mod source;
mod summary;
mod tables;
mod transformers;
mod vllm;
mod weight;
mod write;

#[doc(hidden)]
pub use crate::file::calibration::{Statistic, expect_room_for_calibration, write_calibration};
pub use choices::RecipeChoice;
pub use conversion::Conversion;
#[cfg(feature = "cli")]
pub(crate) use names::unnumbered;
pub use scheme::Container;
pub use summary::{KeptLayers, QuantizedLayers, Summary};
