//! What transformers 5.27 does with each `model_type`, apart from its experts. `scripts/model/sweep.py` checks the lists.

/// It splits, joins or reorders some weights as it loads them.
pub(super) const REARRANGED: &str = "
    dinov2 dinov2_with_registers ergo ernie4_5_vl_moe gte hrm_text jina_embeddings_v3 kimi_k25 lara_mini minimax_m3_vl
    mistral_large4 molmo2 molmo3 nemo_speechlm nemotron_h_omni nomic_bert param2moe qianfan_ocr sarvam_moe unlimited_ocr";

/// The layers have the usual names, but are no `Linear`.
pub(super) const NOT_LINEAR: &str = "ibert";

/// The layers are of a subclass of `Linear`, which only compressed-tensors takes.
pub(super) const SUBCLASSED: &str = "falcon";

/// Loading needs each layer's `weight`, which a packed layer lacks.
pub(super) const NEVER_PACKED: &str = "
    falcon falcon_mamba gpt_bigcode longt5 mamba mamba2 modernbert modernbert-decoder mt5 nanochat neomme olmo_hybrid
    recurrent_gemma rwkv siglip switch_transformers t5 umt5 xlstm";

/// It gives layers other names than the file's, so the config cannot single them out.
pub(super) const RENAMED: &str = "beit deit dory vit";

/// In the sweep, each conversion of these was either refused or loaded with sound results.
pub(super) const CHECKED: &str = "
    llama";
