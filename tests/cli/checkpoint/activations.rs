//! The scales of `--activations` and `--kv-cache`.

use narrowcast::bf16;
use serde_json::{Value, json};

use super::layers::{EXPERTS, mixture};
use super::model::{DOWN, GATE, Model, UP, command, floats};
use super::statistics::{FLAGS, Statistics};

const FIRST: &str = "model.layers.0.self_attn";
const SECOND: &str = "model.layers.1.self_attn";

fn fp8_scale(result: &Model, module: &str, field: &str) -> f32 {
    let scale = result.get(module, field);
    assert_eq!(scale.shape, [1]);
    bytemuck::pod_read_unaligned::<bf16>(&scale.data).to_f32()
}

/// The `input_activations` of each group, with its targets.
fn inputs(result: &Model) -> Vec<(&Value, &Value)> {
    let groups = result.quantization()["config_groups"].as_object().unwrap();
    groups
        .values()
        .map(|group| (&group["targets"], &group["input_activations"]))
        .collect()
}

#[test]
fn nvfp4_becomes_w4a4_and_fused_layers_share_their_input_scale() {
    let model = Model::llama();
    let statistics =
        Statistics::of(&model)
            .set(UP, "input_amax", &[8.0])
            .set(DOWN, "input_amax", &[0.5]);
    let result = statistics.convert(&model, &["nvfp4", "--activations"]);
    let scales = [GATE, UP, DOWN].map(|layer| floats(result.get(layer, "input_global_scale")));
    assert_eq!(scales, [[2688.0 / 8.0], [2688.0 / 8.0], [2688.0 / 0.5]]);
    let expected = json!({
        "num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16, "symmetric": true,
        "dynamic": "local", "scale_dtype": "torch.float8_e4m3fn",
    });
    assert_eq!(inputs(&result), [(&json!(["Linear"]), &expected)]);
    let mut weights = result.file;
    weights
        .tensors
        .retain(|name, _| !name.ends_with("input_global_scale"));
    assert!(weights == statistics.convert(&model, &["nvfp4"]).file);
}

#[test]
fn fp8_becomes_static() {
    let model = Model::llama();
    let statistics = Statistics::of(&model).set(DOWN, "input_amax", &[112.0]);
    let expected = json!({ "num_bits": 8, "type": "float", "strategy": "tensor", "symmetric": true, "dynamic": false });
    for (recipe, shape) in [("fp8", &[1][..]), ("fp8-channel", &[128, 1])] {
        let result = statistics.convert(&model, &[recipe, "--activations"]);
        assert_eq!(fp8_scale(&result, DOWN, "input_scale"), 0.25);
        assert_eq!(result.get(DOWN, "weight_scale").shape, shape);
        assert_eq!(inputs(&result), [(&json!(["Linear"]), &expected)]);
    }
}

#[test]
fn only_layers_whose_format_has_an_input_scale_get_one() {
    let model = Model::llama();
    let statistics = Statistics::of(&model);
    for other in ["w4a16", "fp8-dynamic", "nvfp4a16"] {
        let flag = format!("down_proj={other}");
        let result = statistics.convert(&model, &["nvfp4", "--activations", "--layer", &flag]);
        let scaled = result
            .file
            .tensors
            .keys()
            .filter(|name| name.contains("input_") && name.ends_with("scale"));
        assert_eq!(scaled.count(), 12, "{other}");
        assert_eq!(inputs(&result).len(), 2, "{other}");
        statistics.is_refused(&model, 2, &[other, "--activations"], "--activations is for");
    }
    let split = ["nvfp4", "--activations", "--layer", "up_proj=nvfp4a16"];
    statistics.is_refused(&model, 1, &split, "so they need one format");
    for flag in ["--activations", "--kv-cache"] {
        model.is_refused(2, &["nvfp4", flag], "takes its scales from --calibration");
    }
}

#[test]
fn a_layer_that_was_not_reached_stores_no_guess() {
    let model = Model::llama();
    let statistics = Statistics::of(&model).without(DOWN).without(UP);
    for (recipe, field, dynamic) in [
        ("nvfp4", "input_global_scale", Value::Null),
        ("fp8", "input_scale", json!(true)),
    ] {
        let result = statistics.convert(&model, &[recipe, "--activations"]);
        assert_eq!(result.get(UP, field), result.get(GATE, field));
        assert!(!result.file.tensors.contains_key(&format!("{DOWN}.{field}")));
        let [_, (targets, own)] = inputs(&result)[..] else {
            panic!("{:#}", result.config)
        };
        assert_eq!(own["dynamic"], dynamic);
        assert_eq!(targets, &json!([r"re:(.*\.)?layers\.0\.(.*\.)?down_proj$"]));
    }
}

#[test]
fn a_blocks_experts_share_the_scale_of_their_largest_input() {
    let model = mixture();
    let expert = |own: &str| format!("{EXPERTS}.{own}_proj");
    let statistics = Statistics::of(&model)
        .set(&expert("0.gate"), "input_amax", &[7.0])
        .set(&expert("1.down"), "input_amax", &[56.0])
        .without(&format!("{EXPERTS}.2"));
    let result = statistics.convert(&model, &["fp8", "--activations"]);
    let scales = ["2.gate", "1.up", "2.down", "0.down"]
        .map(|own| fp8_scale(&result, &expert(own), "input_scale"));
    assert_eq!(scales, [7.0 / 448.0, 7.0 / 448.0, 0.125, 0.125]);
    assert_eq!(result.get(&expert("0.up"), "weight_scale").shape, [1]);
    statistics.is_refused(
        &model,
        1,
        &["fp8-channel", "--activations"],
        "only in FP8 by tensor",
    );

    let result = statistics
        .without(EXPERTS)
        .convert(&model, &["fp8", "--activations"]);
    assert_eq!(result.get(&expert("0.up"), "weight_scale").shape, [96, 1]);
    assert_eq!(inputs(&result)[0].1["strategy"], "token");
}

#[test]
fn experts_in_w4a4_are_for_vllm_alone() {
    let model = mixture();
    let statistics =
        Statistics::of(&model).set(&format!("{EXPERTS}.1.down_proj"), "input_amax", &[21.0]);
    statistics.is_refused(
        &model,
        1,
        &["nvfp4", "--activations"],
        "experts in NVFP4 (W4A4)",
    );
    let result = statistics.convert(&model, &["nvfp4", "--activations", "--skip-load-checks"]);
    let scale = |own| floats(result.get(&format!("{EXPERTS}.{own}_proj"), "input_global_scale"))[0];
    assert_eq!(
        ["0.down", "2.down", "0.up"].map(scale),
        [128.0, 128.0, 896.0]
    );
}

#[test]
fn a_cache_that_layers_share_is_refused() {
    for (key, value) in [
        ("num_kv_shared_layers", json!(2)),
        ("kv_sharing_modes", json!(["store", "reuse"])),
    ] {
        let mut model = Model::llama();
        model.config["text_config"] = json!({ key: value });
        let options = ["fp8", "--kv-cache", "--skip-load-checks"];
        let statistics = Statistics::of(&model).cache(FIRST, [1.0; 2]);
        statistics.is_refused(&model, 2, &options, "another layer's cache");
    }
}

#[test]
fn a_note_says_where_vllm_needs_a_flag_for_the_cache() {
    let says_so = |model: Model, options: &[&str]| {
        let sandbox = Statistics::of(&model).cache(FIRST, [1.0; 2]).beside(&model);
        let printed = sandbox.exits(0, &command(&[options, &["--kv-cache"], &FLAGS].concat()));
        printed.stderr.contains("--kv-cache-dtype fp8")
    };
    let latent = Model::empty("deepseek_v3").layer(&format!("{FIRST}.kv_b_proj"), [32, 32]);
    assert!(says_so(latent, &["fp8"]));
    assert!(says_so(
        Model::llama(),
        &["fp8-block", "--container", "transformers"]
    ));
    assert!(!says_so(Model::llama(), &["fp8"]));
}

#[test]
fn the_cache_gets_a_scale_for_keys_and_one_for_values() {
    let model = Model::llama();
    let statistics = Statistics::of(&model);
    statistics.is_refused(&model, 1, &["w4a16", "--kv-cache"], "has no keys or values");
    let first = statistics.cache(FIRST, [56.0, 7.0]);
    // A module is found by its layers, also if they are renamed or kept.
    let both = first
        .clone()
        .cache(SECOND, [896.0, 14.0])
        .renamed("self_attn", "attention");
    let result = both.convert(&model, &["w4a16", "--kv-cache", "--ignore", "self_attn"]);
    let scales =
        |result: &Model, module| ["k_scale", "v_scale"].map(|own| fp8_scale(result, module, own));
    assert_eq!(scales(&result, FIRST), [0.125, 1.0 / 64.0]);
    assert_eq!(scales(&result, SECOND), [2.0, 1.0 / 32.0]);
    assert_eq!(
        result.quantization()["kv_cache_scheme"],
        json!({ "num_bits": 8, "type": "float", "strategy": "tensor", "symmetric": true, "dynamic": false })
    );

    for unreached in [first.clone().cache(SECOND, [0.0; 2]), first.without(SECOND)] {
        let sandbox = unreached.beside(&model);
        let printed = sandbox.exits(0, &command(&["w4a16", "--kv-cache", FLAGS[0], FLAGS[1]]));
        assert!(
            printed
                .stderr
                .contains(&format!("their scales are 1: {SECOND}\n"))
        );
        assert_eq!(scales(&Model::load(&sandbox, "out"), SECOND), [1.0; 2]);
    }
}

#[test]
fn the_scale_of_a_latent_caches_keys_covers_all_of_it() {
    let model = Model::empty("deepseek_v3").layer(&format!("{FIRST}.kv_b_proj"), [32, 32]);
    let statistics = Statistics::of(&model).cache(FIRST, [7.0, 56.0]);
    let result = statistics.convert(&model, &["fp8", "--kv-cache"]);
    assert_eq!(fp8_scale(&result, FIRST, "k_scale"), 0.125);
}

#[test]
fn a_cache_that_transformers_cannot_quantize_is_refused() {
    let model = Model::empty("opt").layer(&format!("{FIRST}.k_proj"), [32, 32]);
    let statistics = Statistics::of(&model).cache(FIRST, [1.0; 2]);
    statistics.is_refused(&model, 1, &["fp8", "--kv-cache"], "do without --kv-cache");
}

#[test]
fn new_scales_of_the_cache_replace_those_of_an_fp8_input() {
    let model = Model::llama();
    let with = |amax| {
        Statistics::of(&model)
            .cache(FIRST, [amax; 2])
            .cache(SECOND, [amax; 2])
    };
    let fp8 = with(7.0).convert(&model, &["fp8", "--activations", "--kv-cache"]);
    for (flags, scale) in [
        (&["nvfp4"][..], 1.0 / 64.0),
        (&["nvfp4", "--kv-cache"], 0.125),
    ] {
        assert_eq!(
            fp8_scale(&with(56.0).convert(&fp8, flags), FIRST, "v_scale"),
            scale
        );
    }
}
