//! What llama.cpp's mixes know of a model, and of each tensor's place in it.

use super::header::TensorInfo;
use super::input::GgufFile;
use crate::file::Result;

/// A weight whose name contains one of these is small or sensitive, and is never converted.
#[rustfmt::skip]
const KEPT_PIECES: &[&str] = &[
    // Norms, routers and relative positions.
    "_norm.weight", "ffn_gate_inp.weight", "attn_rel_b.weight",
    // Gemma 3n.
    "altup", "laurel", "per_layer_model_proj",
    // Short convolutions.
    "ssm_conv1d", "shortconv.conv.weight",
    // Vision towers.
    ".position_embd", ".rel_pos", ".patch_embd", ".patch_merger", "sam.pos_embd", "sam.neck.", "sam.net_",
];
/// The same for RWKV's `time_mix_NAME.weight`.
#[rustfmt::skip]
const KEPT_TIME_MIXES: &[&str] = &[
    "first", "w0", "w1", "w2", "v0", "v1", "v2", "a0", "a1", "a2", "g1", "g2", "decay_w1", "decay_w2", "lerp_fused",
];
const KEPT_NAMES: &[&str] = &["position_embd.weight", "token_types.weight"];

/// The kinds of weights that some mix treats specially.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Embedding,
    Output,
    /// A projection that makes attention's values, alone or with others.
    Values,
    Keys,
    AttentionOutput,
    Down,
    Other,
}

impl Role {
    /// The first piece that a name contains decides.
    const PIECES: &[(&str, Self)] = &[
        ("attn_qkv.weight", Self::Values),
        ("attn_kv_b.weight", Self::Values),
        ("attn_v.weight", Self::Values),
        ("attn_k.weight", Self::Keys),
        ("attn_output.weight", Self::AttentionOutput),
        ("ffn_down", Self::Down),
    ];

    pub fn of(name: &str) -> Self {
        match name {
            "output.weight" => Self::Output,
            "token_embd.weight" | "per_layer_token_embd.weight" => Self::Embedding,
            _ => {
                let found = Self::PIECES.iter().find(|(piece, _)| name.contains(piece));
                found.map_or(Self::Other, |&(_, role)| role)
            }
        }
    }
}

/// Whether any mix changes the tensor's type.
pub(super) fn is_convertible(tensor: &TensorInfo) -> bool {
    let name = &*tensor.name;
    let is_time_mix = |own| name.contains(&format!("time_mix_{own}.weight"));
    tensor.rank() >= 2
        && name.ends_with("weight")
        && !KEPT_NAMES.contains(&name)
        && !KEPT_PIECES.iter().any(|piece| name.contains(piece))
        && !KEPT_TIME_MIXES.iter().any(is_time_mix)
}

pub(super) struct Model {
    pub layers: u64,
    pub experts: u64,
    /// How many tensors have [`Role::Values`].
    pub value_tensors: u64,
    /// Whether four or more heads share their keys and values, which are then cheap to keep precise.
    pub has_grouped_heads: bool,
    pub is_70b: bool,
    pub is_falcon: bool,
    /// Whether the embedding is the output's weight too.
    pub is_tied: bool,
}

impl Model {
    pub fn of(file: &GgufFile) -> Result<Self> {
        let lacks = |key: &str| {
            file.data
                .unusable(format!("is no language model: it lacks the key `{key}`"))
        };
        let architecture = file.keys.string("general.architecture");
        let architecture =
            String::from_utf8_lossy(architecture.ok_or_else(|| lacks("general.architecture"))?);
        let number = |key: &str| file.keys.number(&format!("{architecture}.{key}"));
        let layers =
            number("block_count").ok_or_else(|| lacks(&format!("{architecture}.block_count")))?;
        let heads = number("attention.head_count").unwrap_or(0);
        let key_heads = number("attention.head_count_kv").unwrap_or(heads);
        let count = |role| {
            file.tensors
                .iter()
                .filter(|own| Role::of(&own.name) == role)
                .count() as u64
        };
        Ok(Self {
            layers: layers.min(u32::MAX.into()),
            experts: number("expert_count").unwrap_or(0),
            value_tensors: count(Role::Values),
            has_grouped_heads: heads.checked_div(key_heads).is_some_and(|group| group >= 4),
            is_70b: match &*architecture {
                // Without grouped heads, it is the 65B model.
                "llama" | "llama-embed" => layers == 80 && heads != key_heads,
                "qwen2" | "deci" | "olmo" => layers == 80,
                "jais2" => layers == 68,
                _ => false,
            },
            is_falcon: architecture == "falcon",
            is_tied: count(Role::Output) == 0,
        })
    }
}
