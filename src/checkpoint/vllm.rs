//! What vLLM would not load.

use std::collections::HashMap;

use super::names::{HEAD, leaf, parent, unnumbered};
use super::plan::ModelPlan;
use super::scheme::Container;
use super::select::Layer;
use super::tables::Mark;

pub(super) fn faults(plan: &ModelPlan) -> Vec<String> {
    [split_set(plan), quantized_wide_layer(plan)]
        .into_iter()
        .flatten()
        .collect()
}

fn split_set(plan: &ModelPlan) -> Option<String> {
    let mut firsts: HashMap<_, &Layer> = HashMap::new();
    plan.layers.iter().filter(|layer| layer.shape.len() == 2).find_map(|layer| {
        let first = *firsts.entry(plan.folder.traits.fused_set(layer.name)?).or_insert(layer);
        (plan.form(first) != plan.form(layer)).then(|| {
            format!(
                "it fuses `{}` and `{}` into one layer, so they need one format; match both, as '{}' does",
                first.name,
                layer.name,
                unnumbered(parent(layer.name))
            )
        })
    })
}

fn quantized_wide_layer(plan: &ModelPlan) -> Option<String> {
    plan.layers.iter().filter(|layer| plan.form(layer).is_some()).find_map(|Layer { name, .. }| {
        if plan.folder.traits.marks(Mark::Wide, name) {
            Some(format!("it takes `{name}` only unquantized; leave that out of --include"))
        } else if leaf(name) == HEAD && plan.container == Container::Transformers {
            Some(format!(
                "it takes `{name}` only unquantized in this container; use --container compressed-tensors"
            ))
        } else {
            None
        }
    })
}
