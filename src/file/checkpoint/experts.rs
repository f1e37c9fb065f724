//! The experts of a mixture, which a file has one by one or as stacks.
//!
//! Loaders take quantized experts only one by one, so a stack is cut into the layers that it stands for.

use super::folder::Folder;
use super::is_number;
use super::reader::Matrix;
use super::weight::Weight;

/// The model types whose experts transformers takes as `gate_proj`, `up_proj` and `down_proj`...
const NAMED_PROJECTIONS: &str = "
    afmoe axk1 axk2 bailing_hybrid beam cohere2_moe deepseek_ocr2 deepseek_v2 deepseek_v3 deepseek_v32 dots1 ernie4_5_moe
    exaone_moe flex_olmo flint glm4_moe glm4_moe_lite glm4v_moe glm5_next glm5_next_text glm_moe_dsa hunyuan_v1_moe hy_v3
    jamba kimi_k25 kolibri1 kolibri1_1 laguna longcat_flash mellum mimo_v2_flash minicpm5_moe olmoe param2moe qwen2_moe
    qwen3_5_moe_text qwen3_moe qwen3_next qwen3_omni_moe qwen3_omni_moe_text qwen3_omni_moe_thinker qwen4_exp_text
    qwen4_moe_text sarvam_mla sarvam_moe solar_open";
/// ...and as `w1`, `w3` and `w2`.
const NUMBERED_PROJECTIONS: &str = "deepseek_v4 kimi_linear lfm2_moe minimax minimax_m2 mixtral phimoe";
/// Those for which it makes a `Linear` of each, but only in compressed-tensors' container, and then always.
const SEQUENTIAL: &str = "llama4 llama4_text";

/// Whether transformers stacks this model's experts as it loads them.
pub(super) fn are_merged(folder: &Folder) -> bool {
    [NAMED_PROJECTIONS, NUMBERED_PROJECTIONS].iter().any(|list| folder.config.type_among(list).is_some())
}

pub(super) fn are_sequential(folder: &Folder) -> bool {
    folder.config.type_among(SEQUENTIAL).is_some()
}

/// Whether a tensor is the weights of several experts.
pub(super) fn is_stack(weight: &Weight) -> bool {
    let is_named = weight.name().contains("expert") || weight.name().contains("moe.");
    is_named && matches!(weight.shape(), [(1..), (2..), (2..)])
}

/// The module that holds a layer, if that is an expert's or a stack.
pub(super) fn holder(layer: &str) -> Option<&str> {
    let end = layer.find(".experts.")? + ".experts".len();
    let rest = &layer[end + 1..];
    rest.split_once('.').is_none_or(|(first, _)| is_number(first)).then_some(&layer[..end])
}

/// The layers in a stack, if it is one of a pair `gate_up_proj` and `down_proj`. A pair with biases, as in gpt-oss,
/// interleaves the gate's rows with the others.
pub(super) fn unstack<'a>(folder: &Folder, weight: &Weight<'a>) -> Option<Vec<Matrix<'a>>> {
    let (holder, own) = weight.name().rsplit_once('.').filter(|(holder, _)| holder.ends_with(".experts"))?;
    let shape =
        |name| folder.tensor(&format!("{holder}.{name}")).map(|stored| &stored.entry.declared.shape[..]);
    let is_transposed = match (shape("gate_up_proj")?, shape("down_proj")?, shape("gate_up_proj_bias")) {
        (&[_, both, inputs], &[_, outputs, inner], None) if both == 2 * inner && inputs == outputs => false,
        (&[_, inputs, both], &[_, inner, outputs], None) if both == 2 * inner && inputs == outputs => true,
        _ => return None,
    };
    let names: &[&str] = match (own, folder.config.type_among(NUMBERED_PROJECTIONS)) {
        ("gate_up_proj", None) => &["gate_proj", "up_proj"],
        ("gate_up_proj", Some(_)) => &["w1", "w3"],
        ("down_proj", None) => &["down_proj"],
        ("down_proj", Some(_)) => &["w2"],
        _ => return None,
    };
    let ((count, [height, width]), dtype) = (weight.matrices(), weight.dtype?);
    let shape = if is_transposed { [width / names.len(), height] } else { [height / names.len(), width] };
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
