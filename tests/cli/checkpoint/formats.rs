//! What each recipe stores, and which recipes have no format.

use narrowcast::{Part, Quantized, Recipe, bf16, f16, fake_quantize, quantize};
use serde_json::json;

use super::model::{DOWN, GATE, Model, UP, command, convert, floats, varied};

fn expected(model: &Model, layer: &str, recipe: &str) -> Quantized {
    quantize(
        &model.weight(layer),
        &model.get(layer, "weight").shape,
        &Recipe::load(recipe).unwrap(),
    )
    .unwrap()
}

/// The suffix, type and shape of each of a layer's tensors.
fn arrays(model: &Model, layer: &str) -> String {
    let listing = model.file.listing();
    Vec::from_iter(
        listing
            .iter()
            .filter_map(|line| line.strip_prefix(layer)?.strip_prefix('.')),
    )
    .join("; ")
}

#[test]
fn short_names_store_what_compressed_tensors_does() {
    let model = Model::llama();
    for (name, preset, format, stored) in [
        (
            "fp8",
            "fp8-channel",
            "float-quantized",
            "weight F8_E4M3 [128, 256]; weight_scale BF16 [128, 1]",
        ),
        (
            "FP8_Block",
            "fp8-block",
            "float-quantized",
            "weight F8_E4M3 [128, 256]; weight_scale BF16 [1, 2]",
        ),
        (
            "mxfp8",
            "mxfp8",
            "mxfp8-quantized",
            "weight F8_E4M3 [128, 256]; weight_scale U8 [128, 8]",
        ),
        (
            "mxfp4",
            "mxfp4",
            "mxfp4-pack-quantized",
            "weight_packed U8 [128, 128]; weight_scale U8 [128, 8]",
        ),
        (
            "nvfp4",
            "nvfp4",
            "nvfp4-pack-quantized",
            "weight_global_scale F32 [1]; weight_packed U8 [128, 128]; weight_scale F8_E4M3 [128, 16]",
        ),
        (
            "w4a16",
            "w4a16",
            "pack-quantized",
            "weight_packed I32 [128, 32]; weight_scale BF16 [128, 2]; weight_shape I64 [2]",
        ),
    ] {
        let result = model.convert(&[name]);
        let parts = expected(&model, DOWN, &format!("compressed-tensors/{preset}"));
        assert_eq!(arrays(&result, DOWN), stored);
        assert_eq!(result.quantization()["format"], format);
        assert_eq!(
            result.get(DOWN, "weight_scale").data,
            parts.scales(),
            "{name}"
        );
        let plus_eight = |byte: &u8| ((byte & 15) + 8) % 16 + ((byte >> 4) + 8) % 16 * 16;
        let codes = if name == "w4a16" {
            parts.codes().iter().map(plus_eight).collect()
        } else {
            parts.codes().to_vec()
        };
        let suffix = if stored.contains("packed") {
            "weight_packed"
        } else {
            "weight"
        };
        assert_eq!(result.get(DOWN, suffix).data, codes, "{name}");
    }
}

#[test]
fn transformers_container_has_its_own_convention() {
    let model = Model::llama();
    for options in [
        &["fp8", "--container", "transformers"][..],
        &["transformers/fp8-128x128"],
    ] {
        let result = model.convert(options);
        let parts = expected(&model, DOWN, "transformers/fp8-128x128");
        assert_eq!(
            arrays(&result, DOWN),
            "weight F8_E4M3 [128, 256]; weight_scale_inv F32 [1, 2]"
        );
        assert_eq!(result.get(DOWN, "weight").data, parts.codes());
        assert_eq!(result.get(DOWN, "weight_scale_inv").data, parts.scales());
        let described = result.quantization();
        assert_eq!(
            (&described["quant_method"], &described["weight_block_size"]),
            (&json!("fp8"), &json!([128, 128]))
        );
    }
    model.is_refused(
        2,
        &["nvfp4", "--container", "transformers"],
        "holds only FP8 in blocks",
    );
}

#[test]
fn other_recipes_go_by_what_they_store() {
    let model = Model::llama();
    let own =
        "recipe mine { tile: [1, 64], format: int4, scale: f16 = amax / 7, value: scale * code }";
    for (recipe, strategy) in [
        ("ocp/mxfp4", "group"),
        ("torchao/float8-per-row", "channel"),
        ("transformer-engine/fp8-current", "tensor"),
        (own, "group"),
    ] {
        let result = model.convert(&[recipe]);
        assert_eq!(
            result.quantization()["config_groups"]["group_0"]["weights"]["strategy"],
            strategy
        );
        assert_eq!(
            result.get(DOWN, "weight_scale").data,
            expected(&model, DOWN, recipe).scales(),
            "{recipe}"
        );
    }
    assert_eq!(
        floats(
            model
                .convert(&["torchao/nvfp4-one-level"])
                .get(DOWN, "weight_global_scale")
        ),
        [1.0]
    );
}

#[test]
fn a_scale_that_applies_the_other_way_round_is_inverted() {
    let model = Model::empty("llama").layer(DOWN, [128, 256]);
    let model = model.tensor(
        &format!("{GATE}.weight"),
        &[256, 128],
        &[bf16::ZERO; 256 * 128],
    );
    let multiplying = "recipe r { tile: [1, 16], format: e2m1, global_scale: f32 = tensor.amax / 2688, \
                       scale: e4m3 = amax / 6 / max(global_scale, f32.tiny) }";
    for (recipe, part, suffix) in [
        (multiplying, Part::GlobalScale, "weight_global_scale"),
        ("torchao/float8-rowwise", Part::Scales, "weight_scale"),
    ] {
        let result = model.convert(&[recipe]);
        let own: Vec<f32> =
            bytemuck::pod_collect_to_vec(expected(&model, DOWN, recipe).part(part).unwrap());
        assert_eq!(
            floats(result.get(DOWN, suffix)),
            Vec::from_iter(own.iter().map(|scale| 1.0 / scale))
        );
        assert!(
            floats(result.get(GATE, suffix))
                .iter()
                .all(|scale| scale.is_finite())
        );
    }
}

#[test]
fn a_recipe_without_a_format_is_refused() {
    let fp8 = |fields| {
        format!("recipe r {{ tile: [1, *], format: e4m3, scale: bf16 = amax / 448, {fields} }}")
    };
    let sandbox = Model::llama().in_sandbox();
    for (recipe, cause) in [
        ("mxfp6", "e2m3 codes with e8m0 scales"),
        ("transformer-engine/nvfp4-16x16", "in tiles of [16, 16]"),
        ("torchao/int4-asymmetric", "it has zero points"),
        (
            "transformer-engine/nvfp4",
            "its `value` is not `code * scale / global_scale`",
        ),
        (
            &fp8("value: code * scale * 2"),
            "its `value` is not `code * scale`",
        ),
        (
            &fp8("value: code / scale"),
            "its `value` is not `code * scale`",
        ),
    ] {
        super::model::is_refused(&sandbox, 2, &[recipe], cause);
    }
}

#[test]
fn a_tile_must_divide_each_layer() {
    let model = Model::empty("llama")
        .layer(GATE, [256, 192])
        .layer(DOWN, [192, 256]);
    model.is_refused(
        1,
        &["w4a16"],
        "does not divide `model.layers.0.mlp.gate_proj`, of shape [256, 192]; use --group-size 64",
    );
    model.is_refused(1, &["w4a16", "--skip-load-checks"], "does not divide");
    model.is_refused(1, &["fp8-block"], "use --block-size 64");
    model.is_refused(
        1,
        &["fp8-block", "--container=transformers", "--ignore", GATE],
        "use --block-size 64",
    );
    model.is_refused(
        2,
        &["mxfp4", "--group-size=64"],
        "MXFP4 has no choice of tile",
    );
    model.clone().layer(UP, [8, 40]).is_refused(
        1,
        &["nvfp4"],
        "--ignore 'model.layers.*.mlp.up_proj.weight'",
    );

    let scales = |options| {
        model
            .convert(options)
            .get(GATE, "weight_scale")
            .shape
            .clone()
    };
    assert_eq!(scales(&["w4a16", "--group-size=64"]), [256, 3]);
    assert_eq!(scales(&["fp8-block", "--block-size=64"]), [4, 3]);
    assert_eq!(scales(&["fp8-block", "--skip-load-checks"]), [2, 2]);
}

#[test]
fn fused_layers_share_a_global_scale_across_shards() {
    let amaxes = [
        (GATE, 1.0, 1344.0),
        (UP, 2.0, 1344.0),
        (DOWN, 4.0, 672.0),
        ("model.layers.1.mlp.gate_proj", 1.0, 2688.0),
        ("model.layers.0.self_attn.q_proj", 1.0, 336.0),
        ("model.layers.0.self_attn.k_proj", 8.0, 336.0),
        ("model.layers.0.self_attn.v_proj", 2.0, 336.0),
        ("model.layers.0.self_attn.o_proj", 2.0, 1344.0),
    ];
    let model = amaxes
        .iter()
        .fold(Model::empty("llama"), |model, &(layer, amax, _)| {
            model.tensor(
                &format!("{layer}.weight"),
                &[2, 16],
                &[bf16::from_f32(-amax); 32],
            )
        });
    for shards in [1, amaxes.len()] {
        let result = convert(&model.in_shards(shards), &["nvfp4"]);
        for (layer, _, global_scale) in amaxes {
            assert_eq!(
                floats(result.get(layer, "weight_global_scale")),
                [global_scale],
                "{layer}"
            );
        }
        // The scales must come from the shared value too: 224 and 448 in E4M3.
        assert_eq!(
            [GATE, UP].map(|layer| result.get(layer, "weight_scale").data[0]),
            [0x76, 0x7e]
        );
    }
    model.is_refused(
        2,
        &["nvfp4", "--layer", "up_proj=modelopt/nvfp4"],
        "must share a global scale",
    );
}

#[test]
fn windows_and_threads_change_nothing() {
    let model = Model::llama().layer(DOWN, [1100, 1024]);
    let result = model.convert(&["nvfp4", "--threads=1"]);
    assert!(result == model.convert(&["nvfp4", "--threads=7"]));
    let parts = expected(&model, DOWN, "compressed-tensors/nvfp4");
    assert!(result.get(DOWN, "weight_packed").data == parts.codes());
    assert!(result.get(DOWN, "weight_scale").data == parts.scales());
}

#[test]
fn short_names_keep_small_f16_weights() {
    let unit = Vec::from_iter(varied(DOWN, 128 * 128).into_iter().map(bf16::to_f32));
    let largest = unit.iter().fold(0.0, |largest, x| x.abs().max(largest));
    for (name, preset, least_db) in [
        ("fp8", "fp8-channel", 28.0),
        ("fp8-block", "fp8-block", 28.0),
        ("mxfp8", "mxfp8", 28.0),
        ("mxfp4", "mxfp4", 16.0),
        ("nvfp4", "nvfp4", 19.0),
        ("w4a16", "w4a16", 16.0),
    ] {
        let own = Recipe::preset(&format!("compressed-tensors/{preset}")).unwrap();
        let recipe: Recipe = format!("compressed-tensors/{preset}(keep_small=true)")
            .parse()
            .unwrap();
        for amax in [1.0, 0.04, 0.005, 1e-5] {
            let values = Vec::from_iter(unit.iter().map(|x| f16::from_f32(x / largest * amax)));
            let mut model = Model::empty("llama");
            model.file = model
                .file
                .with(&format!("{DOWN}.weight"), &[128, 128], &values);
            let result = model.convert(&[name]);
            let parts = quantize(
                &values,
                &[128, 128],
                if amax == 1.0 { &own } else { &recipe },
            )
            .unwrap();
            assert_eq!(
                result.get(DOWN, "weight_scale").data,
                parts.scales(),
                "{name} {amax}"
            );
            if let Some(global_scale) = parts.part(Part::GlobalScale) {
                assert_eq!(
                    result.get(DOWN, "weight_global_scale").data,
                    global_scale,
                    "{amax}"
                );
                assert_eq!(
                    result.get(DOWN, "weight_packed").data,
                    parts.codes(),
                    "{amax}"
                );
            }

            let restored = fake_quantize(&values, &[128, 128], &recipe).unwrap();
            let signal: f64 = values.iter().map(|x| x.to_f64().powi(2)).sum();
            let noise: f64 = values
                .iter()
                .zip(restored)
                .map(|(x, y)| (x.to_f64() - y.to_f64()).powi(2))
                .sum();
            let db = 10.0 * (signal / noise).log10();
            assert!(
                db > least_db,
                "{name} gives {db:.1} dB at an amax of {amax}"
            );
        }
    }
}

#[test]
fn a_nan_or_an_infinity_is_refused_by_the_name_of_its_layer() {
    let name = "model.layers.1.self_attn.q_proj";
    for (value, recipe) in [
        (bf16::NAN, "nvfp4"),
        (bf16::INFINITY, "nvfp4"),
        (bf16::NAN, "fp8"),
        (bf16::NEG_INFINITY, "w4a16"),
    ] {
        let mut values = varied(name, 128 * 128);
        values[300] = value;
        let sandbox = Model::llama()
            .tensor(&format!("{name}.weight"), &[128, 128], &values)
            .in_shards(3);
        sandbox.fails(1, &command(&[recipe]), name);
        assert_eq!(sandbox.listing(""), ["in"]);
        sandbox.succeeds(&command(&[recipe, "--ignore", "layers.1.self_attn"]));
    }
}

#[test]
fn the_summary_names_each_preset_and_what_becomes_of_activations() {
    let options = [
        "nvfp4",
        "--layer",
        "down_proj=fp8",
        "--layer",
        "o_proj=ocp/mxfp4",
        "--dry-run",
    ];
    let summary = Model::llama().in_sandbox().succeeds(&command(&options));
    for line in [
        "quantized 10 layers to NVFP4A16",
        "with compressed-tensors/nvfp4(keep_small=true); activations are not quantized\n",
        "with compressed-tensors/fp8-channel(keep_small=true); activations are quantized to FP8",
        "with ocp/mxfp4; activations are not quantized, except by vLLM",
    ] {
        assert!(summary.contains(line), "{summary}");
    }
}
