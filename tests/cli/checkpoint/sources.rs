//! Inputs that are quantized already.

use narrowcast::{Recipe, bf16, fake_quantize};
use safetensors::Dtype;
use serde_json::json;

use super::model::{DOWN, GATE, Model, command, convert, is_refused};

#[test]
fn an_fp8_checkpoint_gives_what_its_values_would() {
    // The ragged blocks of this layer could pass for blocks of 96.
    let model = Model::llama().layer(DOWN, [192, 192]);
    for recipe in [
        "compressed-tensors/fp8-channel",
        "compressed-tensors/mxfp8",
        "transformers/fp8-128x128",
        "transformer-engine/fp8-current",
    ] {
        let mut fp8 = model.convert(&[recipe, "--skip-load-checks"]);
        let restored = fp8
            .quantized()
            .into_iter()
            .fold(model.clone(), |restored, layer| {
                let shape = &model.get(layer, "weight").shape;
                let values =
                    fake_quantize(&model.weight(layer), shape, &Recipe::load(recipe).unwrap())
                        .unwrap();
                restored.tensor(&format!("{layer}.weight"), shape, &values)
            });
        fp8 = fp8.tensor(&format!("{GATE}.input_scale"), &[1], &[bf16::ONE]);
        // Each weight is in another shard than its scales, and the ignored ones become bf16.
        let options = ["nvfp4", "--ignore", "layers.1.mlp"];
        assert!(
            convert(&fp8.in_shards(2), &options) == restored.convert(&options),
            "{recipe}"
        );
    }
}

#[test]
fn other_quantized_inputs_are_refused() {
    let mut nvfp4 = Model::llama().convert(&["nvfp4"]);
    nvfp4.is_refused(1, &["fp8"], "is already quantized, and not only to FP8");
    nvfp4.config["quantization_config"] = json!({ "quant_method": "awq" });
    nvfp4.is_refused(1, &["fp8"], "is already quantized, by awq");
    nvfp4.config["quantization_config"] = json!(null);
    nvfp4.is_refused(1, &["fp8"], "weight_packed\" is U8");
}

#[test]
fn fp8_codes_need_the_scales_that_the_config_describes() {
    let mut fp8 = Model::llama().convert(&["transformers/fp8-128x128"]);
    let mut misdescribed = fp8.clone();
    misdescribed.config["quantization_config"]["weight_block_size"] = json!([64, 64]);
    misdescribed.is_refused(1, &["nvfp4"], "which its config does not explain");
    fp8.file.tensors.remove(&format!("{DOWN}.weight_scale_inv"));
    fp8.is_refused(1, &["nvfp4"], "has no scales for the FP8 tensor");
}

const ATTENTION: &str = "model.layers.0.self_attn";

fn with_scalar(mut model: Model, name: &str, shape: &[usize], value: f32) -> Model {
    model.file = model
        .file
        .with(&format!("{ATTENTION}.{name}"), shape, &[value]);
    model
}

#[test]
fn the_scales_of_the_cache_are_carried_over_and_those_of_inputs_are_not() {
    let fp8 = Model::llama().convert(&["fp8"]);
    let with_cache = |model| {
        with_scalar(
            with_scalar(model, "k_scale", &[1], 0.5),
            "v_scale",
            &[1],
            0.25,
        )
    };
    let scheme = json!({ "num_bits": 8, "type": "float", "strategy": "tensor", "symmetric": true, "dynamic": false });
    let mut source = with_scalar(with_cache(fp8.clone()), "k_proj.input_scale", &[1], 3.0);
    assert!(
        source.convert(&["w4a16"]) == fp8.convert(&["w4a16"]),
        "without a scheme the scales are stale"
    );

    source.config["quantization_config"]["kv_cache_scheme"] = scheme.clone();
    for options in [&["w4a16"][..], &["fp8", "--container=transformers"]] {
        let mut expected = with_cache(fp8.convert(options));
        expected.config["quantization_config"]["kv_cache_scheme"] = scheme.clone();
        assert!(
            convert(&source.in_shards(3), options) == expected,
            "{options:?}"
        );
    }
    source.config["quantization_config"]["kv_cache_scheme"]["strategy"] = "attn_head".into();
    source.is_refused(2, &["fp8", "--container=transformers"], "cannot describe");
}

#[test]
fn quantized_queries_are_carried_over() {
    let mut source = Model::llama().convert(&["fp8"]);
    for name in ["q_scale", "k_scale", "v_scale"] {
        source = with_scalar(source, name, &[1], 0.5);
    }
    let scheme = json!({ "num_bits": 8, "type": "float", "strategy": "tensor" });
    let group =
        json!({ "targets": ["LlamaAttention"], "weights": null, "input_activations": scheme });
    source.config["quantization_config"]["kv_cache_scheme"] = scheme;
    source.config["quantization_config"]["config_groups"]["attention"] = group.clone();
    let result = source.convert(&["mxfp4"]);
    assert_eq!(result.quantization()["config_groups"]["group_1"], group);
    assert_eq!(
        result.get(ATTENTION, "q_scale"),
        source.get(ATTENTION, "q_scale")
    );
}

#[test]
fn a_weight_with_the_name_of_a_scale_is_copied() {
    let names = [
        format!("{ATTENTION}.q_scale"),
        "model.layers.0.output_scale".to_owned(),
    ];
    let fp8 = Model::llama().convert(&["fp8"]);
    let source = names
        .iter()
        .fold(fp8, |model, name| model.tensor(name, &[8], &[bf16::ONE; 8]));
    let result = source.convert(&["mxfp4"]);
    assert!(
        names
            .iter()
            .all(|name| result.file.tensors.get(name) == source.file.tensors.get(name))
    );
}

#[test]
fn modelopt_fp8_converts() {
    let fp8 = Model::llama().convert(&["transformer-engine/fp8-current"]);
    let expected = with_scalar(
        with_scalar(fp8.convert(&["nvfp4"]), "k_scale", &[1], 0.5),
        "v_scale",
        &[1],
        0.25,
    );
    let mut source = with_scalar(
        with_scalar(fp8.clone(), "k_proj.k_scale", &[], 0.5),
        "v_proj.v_scale",
        &[],
        0.25,
    );
    for layer in fp8.quantized() {
        source
            .file
            .tensors
            .get_mut(&format!("{layer}.weight_scale"))
            .unwrap()
            .shape
            .clear();
        source.file = source
            .file
            .with(&format!("{layer}.input_scale"), &[], &[2.0_f32]);
    }
    let cache = json!({ "dynamic": false, "num_bits": 8, "type": "float" });
    let inline =
        json!({ "quant_method": "modelopt", "quant_algo": "FP8", "kv_cache_scheme": cache });
    let beside = |algorithm| json!({ "quantization": { "quant_algo": algorithm, "kv_cache_quant_algo": "FP8" } });
    for described in [
        inline,
        json!({ "quant_method": "modelopt", "quant_algo": "FP8" }),
        json!(null),
    ] {
        source.config["quantization_config"] = described;
        let sandbox = source.in_shards(2);
        sandbox.write("in/hf_quant_config.json", beside("FP8").to_string());
        assert!(
            sandbox
                .succeeds(&command(&["nvfp4"]))
                .contains("left out the old settings: hf_quant_config.json")
        );
        let result = Model::load(&sandbox, "out");
        assert!(result.file == expected.file);
        assert_eq!(
            result.quantization()["kv_cache_scheme"]["strategy"],
            "tensor"
        );
        assert!(!sandbox.path("out/hf_quant_config.json").exists());
    }

    let sandbox = source.in_sandbox();
    is_refused(
        &sandbox,
        1,
        &["nvfp4"],
        "is F8_E4M3, and no config says what its codes mean",
    );
    sandbox.write("in/hf_quant_config.json", beside("NVFP4").to_string());
    is_refused(&sandbox, 1, &["nvfp4"], "by ModelOpt, to NVFP4");
}

#[test]
fn other_descriptions_of_fp8_give_the_same() {
    let quark =
        json!({ "weight": { "dtype": "fp8_e4m3", "qscheme": "per_channel", "ch_axis": 0 } });
    let modelopt = |algorithm| json!({ "quant_method": "modelopt", "quant_algo": algorithm });
    for (recipe, described) in [
        ("fp8", json!({ "quant_method": "fbgemm_fp8" })),
        (
            "fp8",
            json!({ "quant_method": "quark", "global_quant_config": quark }),
        ),
        ("fp8", modelopt("FP8_PER_CHANNEL_PER_TOKEN")),
        ("fp8-block", modelopt("fp8_pb_wo")),
        ("mxfp8", modelopt("MXFP8")),
    ] {
        let mut source = Model::llama().convert(&[recipe]);
        let expected = source.convert(&["mxfp4"]);
        source.config["quantization_config"] = described.clone();
        for (_, scales) in source
            .file
            .tensors
            .iter_mut()
            .filter(|(name, _)| name.ends_with("_scale"))
        {
            if recipe == "fp8-block" {
                scales.shape = vec![scales.shape[0], 1, scales.shape[1], 1];
            }
        }
        assert!(source.convert(&["mxfp4"]) == expected, "{described}");
    }
}

#[test]
fn one_scale_may_serve_a_stack() {
    let stack = "model.layers.0.mlp.experts.down_proj";
    let mut source = Model::empty("llama").layer(DOWN, [32, 32]);
    source.config["quantization_config"] =
        json!({ "quant_method": "modelopt", "quant_algo": "FP8" });
    // In E4M3, 0x38 is 1.
    source.file = source
        .file
        .with_bytes(stack, Dtype::F8_E4M3, &[3, 2, 2], &[0x38; 12]);
    for state in ["weight_scale", "input_scale"] {
        source.file = source
            .file
            .with(&format!("{stack}_{state}"), &[], &[0.5_f32]);
    }
    let mut result = source.convert(&["fp8", "--ignore", "experts"]).file;
    result.tensors.retain(|name, _| name.starts_with(stack));
    assert_eq!(
        result,
        Model::empty("")
            .tensor(stack, &[3, 2, 2], &[bf16::from_f32(0.5); 12])
            .file
    );
}
