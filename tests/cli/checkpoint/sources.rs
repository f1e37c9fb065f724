//! Inputs that are quantized already.

use narrowcast::{Recipe, bf16, fake_quantize};
use serde_json::json;

use super::model::{DOWN, GATE, Model, convert};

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
        let restored = fp8.quantized().into_iter().fold(model.clone(), |restored, layer| {
            let shape = &model.get(layer, "weight").shape;
            let values = fake_quantize(&model.weight(layer), shape, &Recipe::load(recipe).unwrap()).unwrap();
            restored.tensor(&format!("{layer}.weight"), shape, &values)
        });
        fp8 = fp8.tensor(&format!("{GATE}.input_scale"), &[1], &[bf16::ONE]);
        // Each weight is in another shard than its scales, and the ignored ones become bf16.
        let options = ["nvfp4", "--ignore", "layers.1.mlp"];
        assert!(convert(&fp8.in_shards(2), &options) == restored.convert(&options), "{recipe}");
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
