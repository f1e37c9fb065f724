//! Which matrices are the weights of `Linear` layers that are worth quantizing.
//!
//! A file has only names and shapes. Loaders apply scales to `Linear` modules alone, so quantizing
//! anything else gives garbage, while leaving a `Linear` alone costs only space. Hence a matrix is
//! taken only under a name that is known.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::names::leaf;
use super::tables::{Mark, Traits};

/// The last part of the name of a `Linear` in a numbered block, in lower case.
const LINEAR_NAMES: &str = "
    q_proj k_proj v_proj o_proj out_proj qkv_proj kv_proj gate_proj up_proj down_proj gate_up_proj up_gate_proj proj
    in_proj in_proj_qkv in_proj_qkvz in_proj_z q_a_proj q_b_proj kv_a_proj_with_mqa kv_b_proj att_proj ff_proj
    query key value dense query_key_value dense_h_to_4h dense_4h_to_h query_proj key_proj value_proj
    q k v o qkv wi wi_0 wi_1 wo wq wk wv wqkv w_pack wq_a wq_b wkv wkv_a wkv_b w1 w2 w3 attn_out ff_out
    fc1 fc2 fc_in fc_out c_attn c_fc c_proj q_lin k_lin v_lin out_lin lin1 lin2 linear1 linear2 linear_fc1 linear_fc2
    input_linear output_linear";

/// Why a matrix is left as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LayerRole {
    Embedding,
    /// A layer that drafts tokens for speculative decoding.
    Draft,
    Tower,
    Projector,
    Router,
    Shared,
    Outside,
    NotLinear,
    Precise,
    Wide,
    Unknown,
    /// vLLM fuses it with a layer that is kept.
    Fused,
    /// No kernel takes the weight's type, such as f64.
    OtherType,
    Ignored,
}

impl LayerRole {
    /// The roles that a name shows, each with a regex that matches from the start. The config gets
    /// these regexes too, since a loader may rename a module, or make one that has no tensor in the
    /// file, such as a tied head.
    pub(super) const BY_NAME: [(Self, &str); 6] = [
        (
            Self::Draft,
            r"(.*[._])?(mtp|nextn|draft|eagle_module|medusa|dfly)(_[^.]*)?\.",
        ),
        (
            Self::Tower,
            r"(.*\.)?vit\.|.*(vision|visual|image|video|audio|speech_|acoustic|codec|sam_model|protein)",
        ),
        (
            Self::Projector,
            r".*(projector|connector|merger|resampler|qformer|aligner)",
        ),
        (Self::Router, r".*(\.gate|router|_expert_gate)(\.|$)"),
        (Self::Shared, r".*\.shared_transf"),
        (Self::Outside, r"[^.]*(\.[^.0-9][^.]*)*$"),
    ];

    /// The role of a module whose weight has so many rows; `None` for a `Linear` to quantize.
    pub(super) fn of(
        name: &str,
        rows: usize,
        vocabulary: Option<usize>,
        traits: &Traits,
    ) -> Option<Self> {
        static EMBEDDING: LazyLock<Regex> =
            LazyLock::new(|| anchored(r".*(emb|codebook|pos_)|(wte|wpe|vte|shared|.*_bias)$"));
        let own = leaf(name);
        let by_loaded_name = || {
            traits
                .loaded_names(name)
                .iter()
                .find_map(|other| Self::by_name(other).next())
        };
        let by_name = Self::by_name(name).next().or_else(by_loaded_name);
        let is_table =
            by_name == Some(Self::Outside) && Some(rows) == vocabulary && own != "lm_head";
        if is_table || EMBEDDING.is_match(own) {
            return Some(Self::Embedding);
        }
        let is_known = LINEAR_NAMES
            .split_whitespace()
            .any(|known| known.eq_ignore_ascii_case(own));
        let marks = [
            (Mark::NotLinear, Self::NotLinear),
            (Mark::Precise, Self::Precise),
            (Mark::Wide, Self::Wide),
        ];
        let by_table = marks
            .into_iter()
            .find(|(mark, _)| traits.marks(*mark, name))
            .map(|(_, role)| role);
        by_name
            .or(by_table)
            .or((!is_known).then_some(Self::Unknown))
    }

    /// The roles in [`Self::BY_NAME`] that match.
    pub(super) fn by_name(name: &str) -> impl Iterator<Item = Self> {
        static REGEXES: LazyLock<[(LayerRole, Regex); LayerRole::BY_NAME.len()]> =
            LazyLock::new(|| LayerRole::BY_NAME.map(|(role, regex)| (role, anchored(regex))));
        REGEXES
            .iter()
            .filter(move |(_, regex)| regex.is_match(name))
            .map(|(role, _)| *role)
    }

    /// Whether `--include` can take such a layer. The others are no `Linear`, share their weight,
    /// or suit no kernel.
    pub(super) fn may_be_included(self) -> bool {
        !matches!(
            self,
            Self::Embedding | Self::Router | Self::Shared | Self::NotLinear | Self::OtherType
        )
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Embedding => "embeddings",
            Self::Draft => "drafts of speculative decoding",
            Self::NotLinear => "no Linear in transformers",
            Self::Wide => "never quantized in vLLM",
            Self::Fused => "fused with a kept layer in vLLM",
            Self::Tower => "vision or audio tower",
            Self::Projector => "projector",
            Self::Router => "routers",
            Self::Shared => "shared among blocks",
            Self::Precise => "f32 in transformers",
            Self::Outside => "heads and the like",
            Self::Unknown => "not known to be Linear",
            Self::OtherType => "not f32, bf16 or f16",
            Self::Ignored => "--ignore",
        }
    }
}

fn anchored(regex: &str) -> Regex {
    Regex::new(&format!("^(?:{regex})")).expect("a valid regex")
}
