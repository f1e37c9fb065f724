//! The experts of a mixture, which a file has one by one or as stacks.
//!
//! Loaders take quantized experts only one by one, so a stack is cut into the layers that it stands
//! for.

use super::folder::Folder;
use super::names::is_number;
use super::reader::Matrix;
use super::weight::Weight;

/// Whether a tensor is the weights of several experts.
pub(super) fn is_stack(weight: &Weight) -> bool {
    let is_named = weight.name().contains("expert") || weight.name().contains("moe.");
    is_named && matches!(weight.shape(), [(1..), (2..), (2..)])
}

/// The module that holds a layer, if that is an expert's or a stack.
pub(super) fn holder(layer: &str) -> Option<&str> {
    let end = layer.find(".experts.")? + ".experts".len();
    let rest = &layer[end + 1..];
    rest.split_once('.')
        .is_none_or(|(first, _)| is_number(first))
        .then_some(&layer[..end])
}

/// The layers in a stack, if it is one of a pair `gate_up_proj` and `down_proj`. A pair with
/// biases, as in gpt-oss, interleaves the gate's rows with the others.
pub(super) fn unstack<'a>(folder: &Folder, weight: &Weight<'a>) -> Option<Vec<Matrix<'a>>> {
    let (holder, own) = weight
        .name()
        .rsplit_once('.')
        .filter(|(holder, _)| holder.ends_with(".experts"))?;
    let shape = |name| {
        folder
            .tensor(&format!("{holder}.{name}"))
            .map(|stored| &stored.entry.declared.shape[..])
    };
    let is_transposed = match (
        shape("gate_up_proj")?,
        shape("down_proj")?,
        shape("gate_up_proj_bias"),
    ) {
        (&[_, both, inputs], &[_, outputs, inner], None)
            if both == 2 * inner && inputs == outputs =>
        {
            false
        }
        (&[_, inputs, both], &[_, inner, outputs], None)
            if both == 2 * inner && inputs == outputs =>
        {
            true
        }
        _ => return None,
    };
    let projections = folder
        .traits
        .projections()
        .unwrap_or(["gate_proj", "up_proj", "down_proj"]);
    let names = match own {
        "gate_up_proj" => &projections[..2],
        "down_proj" => &projections[2..],
        _ => return None,
    };
    let (count, [height, width]) = weight.matrices();
    let dtype = weight.dtype?;
    let shape = if is_transposed {
        [width / names.len(), height]
    } else {
        [height / names.len(), width]
    };
    let cut = |number| {
        names.iter().enumerate().map(move |(place, name)| Matrix {
            shape,
            top: place * shape[0],
            is_transposed,
            ..Matrix::whole(&format!("{holder}.{number}.{name}"), weight, dtype, number)
        })
    };
    Some((0..count).flat_map(cut).collect())
}
