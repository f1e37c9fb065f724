//! What a conversion tells its caller.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::plan::ModelPlan;
use super::scheme::{Container, Weighting};
use super::select::Fate;

/// What a [`Conversion`](super::Conversion) wrote, or would write. Names and paths are the input's
/// own, so they may hold any character.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// How the folder describes its weights.
    pub container: Container,
    /// The size of the input's files of tensors.
    pub input_bytes: u64,
    /// The size of the output's tensors.
    pub output_bytes: u64,
    /// The quantized layers, by recipe.
    pub quantized: Vec<QuantizedLayers>,
    /// The other layers, by the reason that they are kept.
    pub kept: Vec<KeptLayers>,
    /// The layers, experts and attention modules that calibration never reached.
    pub unreached: Vec<String>,
    /// The number of scales of attention's cache.
    pub cache_scales: usize,
    /// The other files that are copied, relative to the input.
    pub copied: Vec<PathBuf>,
    /// Copies of the model in other formats, and calibration files, which are left out.
    pub other_weights: Vec<PathBuf>,
    /// The settings of the input's own quantization, which are left out.
    pub old_settings: Vec<PathBuf>,
    /// What is probably not meant.
    pub warnings: Vec<String>,
    /// What loads, but not quite as one may think.
    pub notes: Vec<String>,
}

/// The layers that have one recipe.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QuantizedLayers {
    /// The preset's full name, or what the caller called the recipe.
    pub recipe: String,
    /// The format, such as `W4A16 in groups of 64`.
    pub format: String,
    /// A sentence on what loaders do with the layers' inputs.
    pub activations: String,
    /// Whether calibration chooses their scales.
    pub is_searched: bool,
    /// The layers' names. A stack of experts is one layer.
    pub layers: Vec<String>,
}

/// The layers that stay unquantized for one reason.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeptLayers {
    /// The reason, such as `embeddings`.
    pub reason: String,
    /// The layers' names.
    pub layers: Vec<String>,
}

impl Summary {
    pub(super) fn of(plan: &ModelPlan) -> Self {
        let mut fates = BTreeMap::<Fate, Vec<String>>::new();
        for layer in &plan.layers {
            let names = fates.entry(layer.fate).or_default();
            names.push(layer.name.to_owned());
        }
        let mut quantized = Vec::new();
        let mut kept = Vec::new();
        for (fate, layers) in fates {
            match fate {
                Fate::Quantized(number) => {
                    let scheme = &plan.schemes[number];
                    quantized.push(QuantizedLayers {
                        recipe: scheme.full_name.clone(),
                        format: scheme.format(),
                        activations: scheme.activations().to_owned(),
                        is_searched: scheme.weighting != Weighting::None,
                        layers,
                    });
                }
                Fate::Kept(role) => kept.push(KeptLayers {
                    reason: role.label().to_owned(),
                    layers,
                }),
            }
        }
        let files = &plan.folder.companions;
        Self {
            container: plan.container,
            input_bytes: plan.folder.bytes(),
            output_bytes: plan.output_bytes(),
            quantized,
            kept,
            unreached: plan.unreached.clone(),
            cache_scales: plan.cache_scales,
            copied: files.copied.iter().map(|(path, _)| path.clone()).collect(),
            other_weights: files.other_weights.clone(),
            old_settings: files.old_settings.clone(),
            warnings: plan.warnings.clone(),
            notes: plan.notes.clone(),
        }
    }
}
