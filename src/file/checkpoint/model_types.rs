//! What transformers 5.27 does with each `model_type`, apart from its experts. `scripts/model/sweep.py` checks the lists.

/// It splits, joins or reorders some weights as it loads them.
pub(super) const REARRANGED: &str = "
    cosmos3_omni dinov2 dinov2_with_registers ergo ernie4_5_vl_moe gte hrm_text jina_embeddings_v3 kimi_k25 lara_mini
    minimax_m3_vl mistral_large4 molmo2 molmo3 nemo_speechlm nemotron_h_omni nomic_bert param2moe qianfan_ocr sarvam_moe
    unlimited_ocr";

/// The layers have the usual names, but are no `Linear`.
pub(super) const NOT_LINEAR: &str = "ibert";

/// The layers are of a subclass of `Linear`, which only compressed-tensors takes.
pub(super) const SUBCLASSED: &str = "falcon";

/// Loading needs each layer's `weight`, which a packed layer lacks.
pub(super) const NEVER_PACKED: &str = "
    falcon falcon_mamba gpt_bigcode longt5 mamba mamba2 modernbert modernbert-decoder mt5 nanochat neomme olmo_hybrid
    ovis2_5 recurrent_gemma rwkv siglip switch_transformers t5 umt5 xlstm";

/// It gives layers other names than the file's, so the config cannot single them out.
pub(super) const RENAMED: &str = "axk2 beit deepseek_v4 deit dory exaone minicpm5_moe vit";

/// In the sweep, each conversion of these was either refused or loaded with sound results.
pub(super) const CHECKED: &str = "
    afmoe albert apertus apertus1p5_text arcee audioflamingo3 axk1 aya_vision bart beam bert bert-generation big_bird
    bigbird_pegasus biogpt bitnet blenderbot blenderbot-small bloom camembert codegen cohere cohere2 cohere2_moe
    cohere2_vision convbert cwm data2vec-text deberta deberta-v2 deepseek_v2 deepseek_v3 deepseek_v32 deepseek_v4
    deepseek_vl deepseek_vl_hybrid diffllama distilbert doge dory dots3_note_text electra encoder-decoder ernie ernie4_5
    ernie4_5_moe esm esmc eurobert exaone exaone4 exaone4_5 exaone_moe falcon falcon_h1 falcon_mamba flex_olmo flint
    fsmt fuyu gemma gemma2 gemma3 gemma3_text git glm glm4 glm4_moe glm4_moe_lite glm_moe_dsa glmasr got_ocr2
    gpt_bigcode gpt_neox gpt_neox_japanese gpt_oss gptj granite granite_docling granite_speech granite_speech_plus
    granite_swa granitemoe granitemoehybrid helium hunyuan_v1_dense hunyuan_v1_moe hy_v3 hyperclovax
    hyperclovax_vision_v2 idefics2 idefics3 internlm3 internvl iquestcoder jais2 jamba kolibri1 kosmos-2.5 laguna
    layoutlm led lfm2 lfm2_vl lfm3 lfm3_vl lighton_ocr llama llama4 llama4_text llava llava_next llava_next_video
    llava_onevision llava_onevision1_5 longcat_flash longformer longt5 m2m_100 mamba marian mbart megatron-bert mellum
    minicpm3 minicpm5_moe minimax minimax_m2 ministral ministral3 mistral mistral3 mixtral mobilebert modernbert
    modernbert-decoder modernvbert moshi moss_transcribe_diarize mpnet mpt mt5 muse_glimmer musicflamingo mvp nanochat
    nemotron nemotron_h neomme nllb-moe nystromformer olmo olmo2 olmo3 olmo_hybrid olmoe omniasr opt ovis2 ovis2_5
    paligemma pegasus pegasus_x persimmon phi phi3 phi4_multimodal phimoe plbart pp_chart2table prophetnet qwen2
    qwen2_5_vl qwen2_audio qwen2_moe qwen2_vl qwen3 qwen3_5 qwen3_5_moe qwen3_5_moe_text qwen3_5_text qwen3_asr
    qwen3_moe qwen3_next qwen3_omni_moe_thinker qwen3_vl qwen3_vl_moe recurrent_gemma rembert roberta
    roberta-prelayernorm roc_bert roformer rwkv sarvam_mla seamless_m4t seamless_m4t_v2 seed_oss smollm3 smolvlm
    solar_open stablelm starcoder2 switch_transformers t5 t5gemma t5gemma2 tapas trocr ultrabert ultravbert umt5
    vaultgemma video_llama_3 video_llava vipllava voxtral whisper xglm xlm-roberta xlm-roberta-xl xlstm yoso youtu";
