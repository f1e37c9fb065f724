//! What vLLM would not load.

use std::collections::HashMap;

use super::names::{HEAD, leaf, parent, unnumbered};
use super::plan::ModelPlan;
use super::scheme::{Container, WeightForm};
use super::select::Layer;
use super::tables::Mark;

pub(super) fn faults(plan: &ModelPlan) -> Vec<String> {
    [
        split_set(plan),
        quantized_wide_layer(plan),
        static_experts_by_channel(plan),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn split_set(plan: &ModelPlan) -> Option<String> {
    let mut firsts: HashMap<_, &Layer> = HashMap::new();
    plan.layers.iter().filter(|layer| layer.shape.len() == 2).find_map(|layer| {
        let first = *firsts.entry(plan.folder.traits.fused_set(layer.name)?).or_insert(layer);
        (plan.format(first) != plan.format(layer)).then(|| {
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

fn static_experts_by_channel(plan: &ModelPlan) -> Option<String> {
    let mut of_experts = plan.layers.iter().filter(|layer| layer.is_expert());
    let layer =
        of_experts.find(|layer| plan.format(layer) == Some((WeightForm::Fp8Channel, true)))?;
    Some(format!(
        "it takes experts with a stored input scale, such as `{}`, only in FP8 by tensor; use `fp8`, or --layer \
         experts=fp8-dynamic",
        layer.name
    ))
}
