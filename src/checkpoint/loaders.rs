//! Refuses what would not load, or would load as garbage.
//!
//! Some of that is so for any loader. The rest is so for transformers or for vLLM, which a user who
//! has another loader in mind can overrule.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::choices::ModelChoices;
use super::folder::Folder;
use super::names::{leaf, unnumbered};
use super::plan::ModelPlan;
use super::reader::Matrix;
use super::scheme::{Container, Scheme, WeightForm};
use super::select::{Fate, Layer};
use super::{transformers, vllm};
use crate::Dtype;
use crate::file::{FileError, Result, StagedFolder};

/// A plan whose result can be written to `output`, and loads.
pub(super) fn checked_plan<'a>(
    folder: &'a Folder,
    output: &Path,
    choices: &'a ModelChoices,
) -> Result<ModelPlan<'a>> {
    let mut plan = ModelPlan::new(folder, choices)?;
    expect_linear(&plan)?;
    plan.calibrate(choices)?;
    plan.finish(output)?;
    let ragged_blocks = check_tiles(&plan)?;
    expect_experts_alike(&plan)?;
    let of_transformers = ragged_blocks.into_iter().chain(transformers::faults(&plan));
    let of_vllm = vllm::faults(&plan).into_iter().map(|fault| ("vLLM", fault));
    for (loader, fault) in of_transformers
        .map(|fault| ("transformers", fault))
        .chain(of_vllm)
    {
        let fault = format!("{loader} would not load this correctly: {fault}");
        if !choices.skips_load_checks {
            return Err(FileError::Unloadable(format!(
                "{fault}. For another loader, --skip-load-checks writes it anyway"
            )));
        }
        plan.warnings.push(fault);
    }
    plan.notes.extend(notes(&plan));

    if folder
        .path
        .canonicalize()
        .is_ok_and(|own| output.canonicalize().is_ok_and(|output| output == own))
    {
        let reason = "it is the input, which would be lost; choose another output".to_owned();
        return Err(FileError::refused(output, reason));
    }
    StagedFolder::check(output)?;
    Ok(plan)
}

/// GPT-2's `Conv1D` has a column for each output, which shows in a bias or in a layer that widens.
fn expect_linear(plan: &ModelPlan) -> Result<()> {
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

/// Refuses a group that does not divide a layer. Returns the problem if only a block does not.
fn check_tiles(plan: &ModelPlan) -> Result<Option<String>> {
    let misfit =
        |(matrix, scheme): &(&Matrix, &Scheme)| !divides(scheme.form, plan.container, matrix.shape);
    let is_block = |(_, scheme): &(&Matrix, &Scheme)| {
        matches!(
            scheme.form,
            WeightForm::Fp8Block(_) | WeightForm::Fp8Powers(_)
        )
    };
    let misfits: Vec<_> = plan.quantized().filter(misfit).collect();
    let Some(first @ (matrix, scheme)) = misfits.iter().min_by_key(|misfit| is_block(misfit))
    else {
        return Ok(None);
    };
    let resized = |size| match scheme.form {
        WeightForm::Fp8Block(_) | WeightForm::Fp8Powers(_) => {
            Some(WeightForm::Fp8Block([size, size]))
        }
        WeightForm::Int4(Some(_)) => Some(WeightForm::Int4(Some(size))),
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
        Some(size) => format!(
            "use --{}-size {size}",
            if is_block(first) { "block" } else { "group" }
        ),
        None => format!(
            "leave such layers out, as with --ignore '{}', or use `fp8`",
            unnumbered(matrix.weight.name())
        ),
    };
    let tile = if scheme.form == WeightForm::Int4(None) {
        "a word of 8 codes".to_owned()
    } else {
        format!("the tile {}", scheme.recipe.tile())
    };
    let more = if misfits.len() > 1 {
        format!(", nor {} more layers", misfits.len() - 1)
    } else {
        String::new()
    };
    let problem = format!(
        "{tile} of `{}` does not divide `{}`, of shape {:?}{more}; {advice}",
        scheme.label, matrix.name, matrix.shape
    );
    // Ragged blocks are well defined, and DeepSeek's own checkpoints have some.
    if is_block(first) {
        Ok(Some(problem))
    } else {
        Err(FileError::Unloadable(problem))
    }
}

fn divides(form: WeightForm, container: Container, [rows, columns]: [usize; 2]) -> bool {
    match form {
        WeightForm::Fp8Tensor | WeightForm::Fp8Channel => true,
        // compressed-tensors pads the weights, but not the activations.
        WeightForm::Fp8Block([_, width]) if container == Container::CompressedTensors => {
            columns.is_multiple_of(width)
        }
        // transformers takes the block's size from the shapes.
        WeightForm::Fp8Block([height, width]) | WeightForm::Fp8Powers([height, width]) => {
            (rows < height || rows.is_multiple_of(height))
                && (columns < width || columns.is_multiple_of(width))
        }
        WeightForm::Mxfp8 | WeightForm::Mxfp4 => columns.is_multiple_of(32),
        WeightForm::Nvfp4 => columns.is_multiple_of(16),
        WeightForm::Int4(group) => {
            columns.is_multiple_of(8) && columns.is_multiple_of(group.unwrap_or(1))
        }
    }
}

fn expect_experts_alike(plan: &ModelPlan) -> Result<()> {
    let mut firsts = HashMap::new();
    for layer in plan.layers.iter().filter(|layer| layer.is_expert()) {
        let first: &Layer = firsts.entry(layer.module()).or_insert(layer);
        if plan.format(first) != plan.format(layer) {
            return Err(FileError::Choice(format!(
                "`{}` and `{}` would differ in format, but loaders hold a block's experts as one; match all of them, as \
                 `{}` does",
                first.name,
                layer.name,
                layer.module()
            )));
        }
    }
    Ok(())
}

/// What loads, but not quite as the user may think.
fn notes(plan: &ModelPlan) -> Vec<String> {
    let mut notes = Vec::new();
    if transformers::needs_bf16(plan) {
        notes.push(
            "transformers expands MX and NVFP4 weights only to bfloat16, so that is the config's `dtype` now"
                .into(),
        );
    }
    let is_rounded = |(matrix, scheme): &(&Matrix, &Scheme)| {
        matrix.dtype != Dtype::F32
            && scheme
                .scale_type(matrix.dtype)
                .is_some_and(|own| own != matrix.dtype)
    };
    if let Some((matrix, scheme)) = plan
        .quantized()
        .find(is_rounded)
        .filter(|_| plan.container == Container::CompressedTensors)
    {
        notes.push(format!(
            "transformers rounds the scales of `{}` to {} as it loads them",
            scheme.label, matrix.dtype
        ));
    }
    for Scheme {
        label, inverted, ..
    } in &plan.schemes
    {
        notes.extend(inverted.map(|part| {
            format!(
                "loaders apply the `{}` of `{label}` the other way round, so its reciprocal is stored",
                part.field()
            )
        }));
    }
    let mut seen = HashSet::new();
    notes.retain(|note| seen.insert(note.clone()));
    notes
}
