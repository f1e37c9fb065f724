//! What would not load, or would load as garbage.
//!
//! Some of that is so for any loader, and is refused. The rest is what transformers 5.27 does, which a user who has
//! another loader in mind can overrule.

use std::collections::HashMap;

use super::model_types::{CHECKED, NEVER_PACKED, NOT_LINEAR, REARRANGED, RENAMED, SUBCLASSED};
use super::plan::Plan;
use super::reader::Matrix;
use super::roles::Role;
use super::scheme::{Container, Form, Scheme};
use super::select::{Fate, Layer};
use super::{experts, leaf, unnumbered};
use crate::Dtype;
use crate::file::{FileError, Result};

/// Checks a plan. Returns what transformers alone would fail at.
pub(super) fn check(plan: &Plan) -> Result<Vec<String>> {
    expect_linear(plan)?;
    let mut faults = Vec::from_iter(check_tiles(plan)?);
    faults.extend(check_experts(plan)?);
    let config = &plan.folder.config;
    if let Some(kind) = config.type_among(REARRANGED) {
        faults.push(format!("it rearranges some weights of `{kind}` as it loads them, but not their scales"));
    }
    if let Some(kind) = config.type_among(NOT_LINEAR) {
        faults.push(format!("the layers of `{kind}` are no Linear, so it drops their scales"));
    }
    if let Some(kind) = config.type_among(SUBCLASSED).filter(|_| plan.container == Container::Transformers) {
        faults.push(format!(
            "on a GPU it drops the scales of the layers of `{kind}`; use --container compressed-tensors"
        ));
    }
    let is_packed = |scheme: &Scheme| matches!(scheme.form, Form::Mxfp4 | Form::Nvfp4 | Form::Int4(_));
    if let Some(kind) = config.type_among(NEVER_PACKED)
        && plan.quantized().any(|(_, scheme)| is_packed(scheme))
    {
        faults.push(format!("it cannot load `{kind}` with packed 4-bit weights; use `fp8` or `mxfp8`"));
    }
    let is_singled_out = |layer: &&Layer| {
        matches!(
            layer.fate,
            Fate::Quantized(1..) | Fate::Kept(Role::Ignored | Role::Unknown | Role::OtherType)
        )
    };
    if let Some(kind) = config.type_among(RENAMED)
        && plan.container == Container::CompressedTensors
        && let Some(Layer { name, .. }) = plan.layers.iter().find(is_singled_out)
    {
        faults.push(format!(
            "it renames the layers of `{kind}`, and so cannot tell `{name}` from the others; do without --ignore and \
             --layer, and --include the layers that are not known to be Linear"
        ));
    }
    Ok(faults)
}

/// GPT-2's `Conv1D` has a column for each output, which shows in a bias or in a layer that widens.
fn expect_linear(plan: &Plan) -> Result<()> {
    let is_turned = |layer: &&Layer| {
        let bias = plan.folder.tensor(&format!("{}.bias", layer.name));
        let &[rows, columns] = layer.shape else { return false };
        match bias.map(|bias| &bias.entry.declared.shape[..]) {
            Some(&[outputs]) => outputs != rows && outputs == columns,
            _ => ["c_attn", "c_fc"].contains(&leaf(layer.name)) && rows < columns,
        }
    };
    let Some(turned) = plan.layers.iter().find(is_turned) else { return Ok(()) };
    // A square one shows nothing, but has such neighbours.
    let is_quantized = |layer: &&Layer| matches!(layer.fate, Fate::Quantized(_));
    let is_conv1d = |layer: &&Layer| {
        is_turned(layer) || leaf(turned.name).starts_with("c_") && leaf(layer.name).starts_with("c_")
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

fn check_tiles(plan: &Plan) -> Result<Option<String>> {
    let misfit = |(matrix, scheme): &(&Matrix, &Scheme)| !divides(scheme.form, plan.container, matrix.shape);
    let is_block =
        |(_, scheme): &(&Matrix, &Scheme)| matches!(scheme.form, Form::Fp8Block(_) | Form::Fp8Powers(_));
    let misfits: Vec<_> = plan.quantized().filter(misfit).collect();
    let Some(first @ (matrix, scheme)) = misfits.iter().min_by_key(|misfit| is_block(misfit)) else {
        return Ok(None);
    };
    let resized = |size| match scheme.form {
        Form::Fp8Block(_) | Form::Fp8Powers(_) => Some(Form::Fp8Block([size, size])),
        Form::Int4(Some(_)) => Some(Form::Int4(Some(size))),
        _ => None,
    };
    let fits = |size: &usize| {
        let fits = |(matrix, own): (&Matrix, &Scheme)| {
            own.form != scheme.form
                || resized(*size).is_some_and(|form| divides(form, plan.container, matrix.shape))
        };
        plan.quantized().all(fits)
    };
    let advice = match [128, 64, 32, 16].into_iter().find(fits) {
        Some(size) => format!("use --{}-size {size}", if is_block(first) { "block" } else { "group" }),
        None => format!(
            "leave such layers out, as with --ignore '{}', or use `fp8`",
            unnumbered(matrix.weight.name())
        ),
    };
    let tile = if scheme.form == Form::Int4(None) {
        "a word of 8 codes".to_owned()
    } else {
        format!("the tile {}", scheme.recipe.tile())
    };
    let more =
        if misfits.len() > 1 { format!(", nor {} more layers", misfits.len() - 1) } else { String::new() };
    let problem = format!(
        "{tile} of `{}` does not divide `{}`, of shape {:?}{more}; {advice}",
        scheme.label, matrix.name, matrix.shape
    );
    // Ragged blocks are well defined, and DeepSeek's own checkpoints have some.
    if is_block(first) { Ok(Some(problem)) } else { Err(FileError::Unloadable(problem)) }
}

fn divides(form: Form, container: Container, [rows, columns]: [usize; 2]) -> bool {
    match form {
        Form::Fp8Tensor | Form::Fp8Channel => true,
        // compressed-tensors pads the weights, but not the activations.
        Form::Fp8Block([_, width]) if container == Container::CompressedTensors => {
            columns.is_multiple_of(width)
        }
        // transformers takes the block's size from the shapes.
        Form::Fp8Block([height, width]) | Form::Fp8Powers([height, width]) => {
            (rows < height || rows.is_multiple_of(height))
                && (columns < width || columns.is_multiple_of(width))
        }
        Form::Mxfp8 | Form::Mxfp4 => columns.is_multiple_of(32),
        Form::Nvfp4 => columns.is_multiple_of(16),
        Form::Int4(group) => columns.is_multiple_of(8) && columns.is_multiple_of(group.unwrap_or(1)),
    }
}

fn check_experts(plan: &Plan) -> Result<Option<String>> {
    let form = |layer: &Layer| {
        if let Fate::Quantized(scheme) = layer.fate { Some(plan.schemes[scheme].form) } else { None }
    };
    let of_experts = || plan.layers.iter().filter(|layer| layer.module() != layer.name);
    let mut firsts = HashMap::new();
    for layer in of_experts() {
        let first: &Layer = firsts.entry(layer.module()).or_insert(layer);
        if form(first) != form(layer) {
            return Err(FileError::Choice(format!(
                "`{}` and `{}` would differ in format, but loaders hold a block's experts as one; match all of them, as \
                 `{}` does",
                first.name,
                layer.name,
                layer.module()
            )));
        }
    }

    let Some((layer, own)) = of_experts().find_map(|layer| Some((layer, form(layer)?))) else {
        return Ok(None);
    };
    let (name, is_compressed_tensors) = (own.name(), plan.container == Container::CompressedTensors);
    let is_plain_fp8 = matches!(own, Form::Fp8Tensor | Form::Fp8Channel);
    let is_unmerged_stack = layer.shape.len() == 3 && !experts::are_merged(plan.folder);
    Ok(Some(match own {
        _ if experts::are_sequential(plan.folder) && is_compressed_tensors => return Ok(None),
        _ if is_unmerged_stack || experts::are_sequential(plan.folder) => {
            "it takes this model's experts only as stacks, without scales; leave them out with --ignore experts".to_owned()
        }
        _ if !is_compressed_tensors => return Ok(None),
        Form::Nvfp4 | Form::Mxfp8 | Form::Fp8Block(_) => format!(
            "it misreads the scales of experts in {name}; give them another recipe, as with --layer experts={}",
            match own {
                Form::Nvfp4 => "mxfp4",
                Form::Mxfp8 => "fp8",
                _ => "fp8, or use --container transformers",
            }
        ),
        _ if of_experts().any(|other| form(other).map_or(!is_plain_fp8 && other.shape.len() == 2, |form| form != own)) => {
            format!("it reads all experts in one format, but only some would be {name}; treat them alike")
        }
        _ => return Ok(None),
    }))
}

/// Whether the model would mix types, and so fail, unless all of it is loaded as bf16.
pub(super) fn needs_bf16(plan: &Plan) -> bool {
    plan.quantized().any(|(matrix, scheme)| {
        matches!(scheme.form, Form::Mxfp8 | Form::Mxfp4 | Form::Nvfp4)
            && plan.folder.config.dtype().unwrap_or(matrix.dtype) != Dtype::Bf16
    })
}

/// What loads, but not quite as the user may think.
pub(super) fn notes(plan: &Plan) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(kind) =
        plan.folder.config.model_type().filter(|&own| CHECKED.split_whitespace().all(|kind| kind != own))
    {
        notes.push(format!("the model type `{kind}` has not been checked in transformers, so try the result before you rely on it"));
    }
    if needs_bf16(plan) {
        notes.push(
            "transformers expands MX and NVFP4 weights only to bfloat16, so that is the config's `dtype` now"
                .into(),
        );
    }
    let is_rounded = |(matrix, scheme): &(&Matrix, &Scheme)| {
        matrix.dtype != Dtype::F32 && scheme.scale_type(matrix.dtype).is_some_and(|own| own != matrix.dtype)
    };
    if let Some((matrix, scheme)) =
        plan.quantized().find(is_rounded).filter(|_| plan.container == Container::CompressedTensors)
    {
        notes.push(format!(
            "transformers rounds the scales of `{}` to {} as it loads them",
            scheme.label, matrix.dtype
        ));
    }
    for Scheme { label, inverted, .. } in &plan.schemes {
        notes.extend(inverted.map(|part| {
            format!(
                "loaders apply the `{}` of `{label}` the other way round, so its reciprocal is stored",
                part.field()
            )
        }));
    }
    let mut forms = HashMap::new();
    let is_apart = |(matrix, scheme): &(&Matrix, &Scheme)| {
        super::fused::key(&matrix.name)
            .is_some_and(|key| *forms.entry(key).or_insert(scheme.form) != scheme.form)
    };
    if let Some((matrix, _)) = plan.quantized().find(is_apart) {
        notes.push(format!(
            "servers such as vLLM fuse `{}` with its neighbours, and need one format for them",
            matrix.name
        ));
    }
    notes
}
