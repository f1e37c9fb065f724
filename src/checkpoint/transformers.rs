//! What transformers would not load, and what its ways ask of a config.

use std::collections::HashMap;

use super::experts;
use super::plan::ModelPlan;
use super::roles::LayerRole;
use super::scheme::{Container, WeightForm};
use super::select::{Fate, Layer};
use super::tables::{Mark, Quirk};
use crate::Dtype;

pub(super) fn faults(plan: &ModelPlan) -> Vec<String> {
    let checks = [
        misread_experts,
        rearranged,
        subclassed,
        initialized,
        indistinct,
        recast,
        dropped,
        wide_cache,
    ];
    checks.iter().filter_map(|check| check(plan)).collect()
}

/// Whether the model would mix types, and so fail, unless all of it is loaded as bf16.
pub(super) fn needs_bf16(plan: &ModelPlan) -> bool {
    plan.quantized().any(|(matrix, scheme)| {
        matches!(
            scheme.form,
            WeightForm::Mxfp8 | WeightForm::Mxfp4 | WeightForm::Nvfp4
        ) && plan.folder.config.dtype().unwrap_or(matrix.dtype) != Dtype::Bf16
    })
}

/// The name of a kept `weight` that transformers rearranges as it loads it. It expands any such by
/// the format of the experts, or of the first group, and drops it if that format is packed.
pub(super) fn kept_and_rearranged<'a>(plan: &ModelPlan<'a>) -> Option<&'a str> {
    let is_stacked = |layer: &&Layer| {
        layer.is_loaded_expert() && layer.shape.len() == 2 && plan.form(layer).is_none()
    };
    let expert = plan
        .layers
        .iter()
        .find(is_stacked)
        .filter(|_| !plan.folder.traits.has(Quirk::Sequential));
    let mut modules = plan
        .folder
        .tensors()
        .filter_map(|(_, stored)| stored.entry.declared.name.strip_suffix(".weight"));
    let is_rearranged = |name: &&str| {
        experts::holder(name).is_none() && plan.folder.traits.marks(Mark::Expanded, name)
    };
    expert
        .map(|layer| layer.name)
        .or_else(|| modules.find(is_rearranged))
}

/// The first layer that has a mark and meets a condition.
fn marked<'a>(
    plan: &ModelPlan<'a>,
    mark: Mark,
    is_wanted: impl Fn(&Layer) -> bool,
) -> Option<&'a str> {
    let mut matrices = plan
        .layers
        .iter()
        .filter(|layer| layer.shape.len() == 2 && is_wanted(layer));
    matrices
        .find(|layer| plan.folder.traits.marks(mark, layer.name))
        .map(|layer| layer.name)
}

/// Whether only its own name tells a layer from those that have the first recipe.
fn is_singled_out(layer: &Layer) -> bool {
    match layer.fate {
        Fate::Quantized(recipe) => recipe > 0,
        Fate::Kept(LayerRole::Embedding | LayerRole::NotLinear | LayerRole::Draft) => false,
        Fate::Kept(_) => LayerRole::by_name(layer.name).next().is_none(),
    }
}

fn rearranged(plan: &ModelPlan) -> Option<String> {
    let traits = &plan.folder.traits;
    if traits.has(Quirk::Splits) {
        return Some(
            "it rearranges some weights of this model as it loads them, and cannot once any is quantized"
                .into(),
        );
    }
    let is_quantized = |layer: &Layer| plan.form(layer).is_some();
    // Only a role's regex reaches modules whose names are not known.
    let is_unreachable = |name: &&str| {
        traits.marks(Mark::Rearranged, name) && LayerRole::by_name(name).next().is_none()
    };
    let tensors = plan
        .folder
        .tensors()
        .map(|(_, stored)| &stored.entry.declared);
    let mut matrices = tensors
        .filter(|tensor| tensor.shape.len() == 2)
        .map(|tensor| tensor.name.trim_end_matches(".weight"));
    let name = marked(plan, Mark::Rearranged, is_quantized)
        .or_else(|| marked(plan, Mark::Expanded, is_quantized))
        .or_else(|| matrices.find(is_unreachable))?;
    Some(format!(
        "it rearranges some weights as it loads them, such as that of `{name}`, but not their scales or names"
    ))
}

fn subclassed(plan: &ModelPlan) -> Option<String> {
    let is_lost =
        |layer: &Layer| plan.container == Container::Transformers && plan.form(layer).is_some();
    let name = marked(plan, Mark::Subclassed, is_lost)?;
    Some(format!(
        "on a GPU it drops the scales of `{name}`; use --container compressed-tensors"
    ))
}

fn initialized(plan: &ModelPlan) -> Option<String> {
    let name = marked(plan, Mark::Initialized, |layer| {
        plan.form(layer).is_some_and(WeightForm::is_packed)
    })?;
    Some(format!(
        "it cannot load `{name}` with packed 4-bit weights, since it reads its `weight`; use `fp8` or `mxfp8`"
    ))
}

/// The config has transformers' names beside the file's. That fails if one name would need two
/// formats.
fn indistinct(plan: &ModelPlan) -> Option<String> {
    if plan.container != Container::CompressedTensors {
        return None;
    }
    let traits = &plan.folder.traits;
    let mut forms: HashMap<_, _> = plan
        .layers
        .iter()
        .map(|layer| (layer.name.to_owned(), plan.form(layer)))
        .collect();
    let is_lost = |layer: &&Layer| {
        let form = plan.form(layer);
        let conflicts = |name| *forms.entry(name).or_insert(form) != form;
        traits.has(Quirk::Renumbered) && is_singled_out(layer)
            || traits.loaded_names(layer.name).into_iter().any(conflicts)
    };
    let Layer { name, .. } = plan.layers.iter().find(is_lost)?;
    Some(format!(
        "it renames this model's layers, and so cannot tell `{name}` from the others; do without --ignore and --layer, \
         and --include the layers that are not known to be Linear"
    ))
}

/// compressed-tensors writes a buffer's new value into the old buffer, which thus stays f32.
fn recast(plan: &ModelPlan) -> Option<String> {
    let is_f32 = !needs_bf16(plan)
        && plan
            .quantized()
            .all(|(matrix, _)| plan.folder.config.dtype().unwrap_or(matrix.dtype) == Dtype::F32);
    (plan.folder.traits.has(Quirk::Recast) && plan.container == Container::CompressedTensors && !is_f32).then(|| {
        "this model converts a buffer to its own type as it runs, which compressed-tensors prevents; use `fp8` or `w4a16` \
         on a float32 model, or `fp8-block` with --container transformers"
            .to_owned()
    })
}

fn wide_cache(plan: &ModelPlan) -> Option<String> {
    let is_read = plan.cache.is_calibrated && plan.container == Container::CompressedTensors;
    (is_read && plan.folder.traits.has(Quirk::WideCache))
        .then(|| "it cannot quantize this model's cache; do without --kv-cache".to_owned())
}

fn dropped(plan: &ModelPlan) -> Option<String> {
    let mut of_experts = plan.layers.iter().filter(|layer| layer.is_expert());
    let form = of_experts
        .find_map(|layer| plan.form(layer))
        .filter(|form| form.is_packed())?;
    let name = kept_and_rearranged(plan).filter(|name| experts::holder(name).is_none())?;
    Some(format!(
        "it would drop `{name}`, which it rearranges and takes to be {} like the experts; use --layer experts=fp8",
        form.name()
    ))
}

fn misread_experts(plan: &ModelPlan) -> Option<String> {
    let of_experts = || plan.layers.iter().filter(|layer| layer.is_loaded_expert());
    let (layer, own) = of_experts().find_map(|layer| Some((layer, plan.form(layer)?)))?;
    let name = match layer.fate {
        Fate::Quantized(scheme) => plan.schemes[scheme].format(),
        Fate::Kept(_) => own.name(),
    };
    let is_compressed_tensors = plan.container == Container::CompressedTensors;
    let is_sequential = plan.folder.traits.has(Quirk::Sequential);
    let is_plain_fp8 = matches!(own, WeightForm::Fp8Tensor | WeightForm::Fp8Channel);
    let is_unmerged_stack = layer.shape.len() == 3 && plan.folder.traits.projections().is_none();
    Some(match own {
        _ if is_sequential && is_compressed_tensors => return None,
        _ if is_unmerged_stack || is_sequential => {
            "it takes this model's experts only as stacks, without scales; leave them out with --ignore experts".to_owned()
        }
        _ if !is_compressed_tensors => return None,
        WeightForm::Nvfp4 | WeightForm::Mxfp8 | WeightForm::Fp8Block(_) => format!(
            "it misreads the scales of experts in {name}; give them another recipe, as with --layer experts={}",
            match own {
                WeightForm::Nvfp4 => "mxfp4",
                WeightForm::Mxfp8 => "fp8",
                _ => "fp8, or use --container transformers",
            }
        ),
        _ if of_experts().any(|other| plan.form(other).map_or(!is_plain_fp8 && other.shape.len() == 2, |form| form != own)) => {
            format!("it reads all experts in one format, but only some would be {name}; treat them alike")
        }
        _ => return None,
    })
}
