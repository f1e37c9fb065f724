//! Refuses layers that look like `Linear` ones, but store their weights transposed.

use super::names::leaf;
use super::plan::ModelPlan;
use super::select::{Fate, Layer};
use crate::file::{FileError, Result};

/// GPT-2's `Conv1D` has a column for each output, which shows in a bias or in a layer that widens.
pub(super) fn expect_linear(plan: &ModelPlan) -> Result<()> {
    let is_turned = |layer: &&Layer| {
        let bias = plan.folder.tensor(&format!("{}.bias", layer.name));
        let &[rows, columns] = layer.shape else {
            return false;
        };
        match bias.map(|bias| &bias.entry.declared.shape[..]) {
            Some(&[outputs]) => outputs != rows && outputs == columns,
            _ => ["c_attn", "c_fc"].contains(&leaf(layer.name)) && rows < columns,
        }
    };
    let Some(turned) = plan.layers.iter().find(is_turned) else {
        return Ok(());
    };
    // A square one shows nothing, but has such neighbours.
    let is_quantized = |layer: &&Layer| matches!(layer.fate, Fate::Quantized(_));
    let is_conv1d = |layer: &&Layer| {
        is_turned(layer)
            || leaf(turned.name).starts_with("c_") && leaf(layer.name).starts_with("c_")
    };
    match plan.layers.iter().filter(is_quantized).find(is_conv1d) {
        None => Ok(()),
        Some(Layer { name, .. }) => Err(FileError::Unloadable(format!(
            "`{name}` is a Conv1D, which stores its weight as [inputs, outputs]. Loaders apply scales only to Linear layers, \
             so the model would run on garbage. To try a recipe on it, `narrowcast quantize` and `dequantize` its \
             safetensors file"
        ))),
    }
}
