//! What transformers and vLLM ask of particular models.

use serde_json::json;

use super::model::{DOWN, Model, command};

/// A model whose layers are `[64, 64]`, under one parent.
fn with_layers(kind: &str, parent: &str, names: &[&str]) -> Model {
    names.iter().fold(Model::empty(kind), |model, name| {
        model.layer(&format!("{parent}.{name}"), [64, 64])
    })
}

#[test]
fn flags_that_split_a_fused_layer_are_refused() {
    let model = Model::llama();
    for flags in [
        ["--ignore", "k_proj"],
        ["--ignore", "layers.1.mlp.up_proj"],
        ["--layer", "v_proj=mxfp8"],
    ] {
        model.is_refused(
            1,
            &[&["fp8"], &flags[..]].concat(),
            "vLLM would not load this correctly: it fuses",
        );
    }
    let printed = model.in_sandbox().exits(
        0,
        &command(&["fp8", "--ignore", "k_proj", "--skip-load-checks"]),
    );
    assert!(
        printed.stderr.starts_with("warning: vLLM"),
        "{}",
        printed.stderr
    );
    assert_eq!(
        model
            .convert(&[
                "fp8", "--ignore", "q_proj", "--ignore", "k_proj", "--ignore", "v_proj"
            ])
            .quantized()
            .len(),
        8
    );
}

#[test]
fn defaults_take_a_fused_layer_whole() {
    let parent = "model.layers.0.linear_attn";
    let names = ["q_proj", "k_proj", "v_proj", "g_proj"];
    let by_type = with_layers("olmo_hybrid", parent, &names);
    let mut by_architecture = with_layers("custom", parent, &names);
    by_architecture.config["architectures"] = json!(["OlmoHybridForCausalLM"]);
    for model in [by_type, by_architecture] {
        let result = model.convert(&["nvfp4"]);
        let scales =
            names.map(|name| result.get(&format!("{parent}.{name}"), "weight_global_scale"));
        assert!(scales.iter().all(|scale| scale == &scales[0]));
        assert!(model.convert(&["nvfp4", "--include", "g_proj"]) == result);
        model.is_refused(1, &["fp8", "--ignore", "g_proj"], "it fuses");
    }
    assert_eq!(
        with_layers("llama", parent, &names)
            .convert(&["fp8"])
            .quantized()
            .len(),
        3
    );
}

#[test]
fn defaults_keep_what_is_fused_with_a_narrow_gate() {
    let parent = "model.layers.0.self_attn";
    let mut model = with_layers("custom", parent, &["q_proj", "k_proj", "v_proj", "o_proj"]);
    model = model.layer(&format!("{parent}.b_proj"), [4, 64]);
    model.config["architectures"] = json!(["BailingMoeV3ForCausalLM"]);
    assert_eq!(
        Vec::from_iter(model.convert(&["fp8"]).quantized()),
        [format!("{parent}.o_proj")]
    );
    assert_eq!(
        model
            .convert(&["fp8", "--include", "b_proj"])
            .quantized()
            .len(),
        5
    );
    model.is_refused(1, &["fp8", "--include", "q_proj"], "it fuses");
}

#[test]
fn what_vllm_takes_only_unquantized_is_kept() {
    let mut model = with_layers(
        "custom",
        "model.layers.0.self_attn",
        &["kv_b_proj", "o_proj"],
    );
    model.config["architectures"] = json!(["MistralLarge4ForCausalLM"]);
    assert_eq!(
        Vec::from_iter(model.convert(&["fp8"]).quantized()),
        ["model.layers.0.self_attn.o_proj"]
    );
    model.is_refused(1, &["fp8", "--include", "kv_b_proj"], "only unquantized");

    let mut model = Model::llama();
    model.is_refused(
        1,
        &["fp8", "--container=transformers", "--include", "lm_head"],
        "only unquantized in this container",
    );
    model.config["model_type"] = "qwen3_next".into();
    model.is_refused(
        1,
        &["fp8", "--include", "lm_head"],
        "it takes `lm_head` only unquantized",
    );
}

#[test]
fn the_config_names_a_quantized_head() {
    let result = Model::llama().convert(&["w4a16", "--include", "lm_head"]);
    for name in ["lm_head", "language_model.lm_head", DOWN] {
        assert_eq!(result.format_of(name), Some("pack-quantized"), "{name}");
    }
    let result =
        Model::llama().convert(&["w4a16", "--include", "lm_head", "--layer", "lm_head=fp8"]);
    assert_eq!(result.format_of("lm_head"), Some("float-quantized"));
}

#[test]
fn the_config_has_the_names_that_transformers_gives_layers() {
    let model = with_layers(
        "hy_v4",
        "model.layers.0",
        &["self_attn.linear_gate", "mlp.gate_proj"],
    );
    let result = model.convert(&["mxfp4"]);
    let formats = [
        "self_attn.linear_gate",
        "self_attn.gate_proj",
        "mlp.gate_proj",
    ]
    .map(|name| result.format_of(&format!("model.layers.0.{name}")));
    assert_eq!(formats, [None, None, Some("mxfp4-pack-quantized")]);

    let model = with_layers(
        "vit",
        "encoder.layer.0",
        &["intermediate.dense", "output.dense"],
    );
    let result = model.convert(&["fp8", "--layer", "intermediate=mxfp8"]);
    let formats = ["fc1", "fc2"].map(|name| result.format_of(&format!("layers.0.mlp.{name}")));
    assert_eq!(formats, [Some("mxfp8-quantized"), Some("float-quantized")]);
}

#[test]
fn what_transformers_mishandles_is_refused_by_its_cause() {
    let t5 = with_layers(
        "t5",
        "encoder.block.0.layer.1.DenseReluDense",
        &["wi", "wo"],
    );
    t5.is_refused(1, &["mxfp4"], "with packed 4-bit weights");
    assert_eq!(t5.convert(&["fp8"]).quantized().len(), 1);

    with_layers("dinov2", "h.0", &["query"]).is_refused(1, &["fp8"], "rearranges some weights");
    let nomic = with_layers("nomic_bert", "encoder.layers.0.attn", &["Wqkv", "out_proj"]);
    nomic.is_refused(1, &["fp8", "--ignore", "Wqkv"], "rearranges some weights");

    let dory = with_layers("dory", "backbone.layers.0.mixer", &["o_proj", "down_proj"]);
    dory.is_refused(
        1,
        &["fp8", "--ignore", "o_proj"],
        "cannot tell `backbone.layers.0.mixer.o_proj` from the others",
    );

    let falcon = with_layers("falcon", "transformer.h.0.self_attention", &["dense"]);
    falcon.is_refused(
        1,
        &["fp8-block", "--container=transformers"],
        "drops the scales",
    );
    with_layers("ibert", "ibert.encoder.layer.0.output", &["dense"]).is_refused(
        1,
        &["fp8"],
        "no Linear",
    );

    let mut ctrl = with_layers("ctrl", "transformer.h.0.multi_head_attention", &["Wq"]);
    ctrl.is_refused(1, &["fp8"], "converts a buffer");
    ctrl.config["dtype"] = "float32".into();
    ctrl.is_refused(1, &["mxfp4"], "converts a buffer");
    assert_eq!(ctrl.convert(&["fp8"]).quantized().len(), 1);
}
