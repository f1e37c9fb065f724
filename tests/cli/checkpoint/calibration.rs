//! What `--calibration` does to the weights.

use narrowcast::{Dtype, Format, Kernel, Operation, Recipe, RunOptions, Tensor, bf16};
use safetensors::Dtype as StoredType;

use super::layers::{EXPERTS, mixture, stacked};
use super::model::{DOWN, GATE, Model, UP, command, convert, floats, varied};
use super::statistics::{FLAGS, Statistics, importance};
use crate::support::Sandbox;

/// A layer's weights, as a loader computes them.
fn loaded(result: &Model, layer: &str, [rows, columns]: [usize; 2]) -> Vec<f32> {
    let find = |suffix| result.file.tensors.get(&format!("{layer}.{suffix}"));
    let codes = find("weight_packed").or(find("weight")).unwrap();
    let scales = find("weight_scale").or(find("weight_scale_inv")).unwrap();
    let global = find("weight_global_scale").map_or(1.0, |global| floats(global)[0]);
    let value = |index: usize| {
        let nibble = || codes.data[index / 2] >> (index % 2 * 4) & 15;
        let code = match codes.dtype {
            StoredType::I32 => f32::from(nibble()) - 8.0,
            StoredType::U8 => Format::E2M1.decode(nibble().into()),
            _ => Format::E4M3.decode(codes.data[index].into()),
        };
        let [down, across] = scales.shape[..] else {
            panic!("{:?}", scales.shape)
        };
        let tile = index / columns * down / rows * across + index % columns * across / columns;
        let bytes = &scales.data[tile * scales.dtype.bitsize() / 8..];
        let scale = match scales.dtype {
            StoredType::U8 => Format::E8M0.decode(bytes[0].into()),
            StoredType::F8_E4M3 => Format::E4M3.decode(bytes[0].into()),
            StoredType::BF16 => bf16::from_le_bytes([bytes[0], bytes[1]]).to_f32(),
            _ => bytemuck::pod_read_unaligned(&bytes[..4]),
        };
        code * scale / global
    };
    (0..rows * columns).map(value).collect()
}

fn weighted_error(model: &Model, result: &Model, layer: &str) -> f32 {
    let shape = model.get(layer, "weight").shape[..].try_into().unwrap();
    let pairs = model
        .weight(layer)
        .into_iter()
        .zip(loaded(result, layer, shape));
    let weights = importance(layer, shape[1]);
    let terms = pairs.zip(weights.iter().cycle());
    terms
        .map(|((x, value), weight)| weight * (value - x.to_f32()).powi(2))
        .sum()
}

fn tensors_of<'a>(result: &'a Model, layer: &str) -> Vec<&'a Vec<u8>> {
    let own = result
        .file
        .tensors
        .iter()
        .filter(|(name, _)| name.starts_with(layer));
    own.map(|(_, tensor)| &tensor.data).collect()
}

#[test]
fn the_search_lowers_the_weighted_error_in_the_same_format() {
    const MULTIPLIER: &str = "recipe multiplier { tile: [1, *], format: e4m3, scale: f32 = 448 / max(amax, 1e-9), \
                              element: x * scale, value: code / scale }";
    let model = Model::llama();
    let statistics = Statistics::of(&model);
    for options in [
        &["nvfp4"][..],
        &["mxfp4"],
        &["w4a16", "--group-size", "64"],
        &["fp8"],
        &["fp8-block", "--block-size", "32"],
        &[
            "fp8-block",
            "--block-size",
            "32",
            "--container",
            "transformers",
        ],
        &["torchao/nvfp4"],
        &["search/nvfp4-four-over-six"],
        &[MULTIPLIER],
        &["mxfp8", "--layer", "mlp=nvfp4"],
    ] {
        let plain = model.convert(options);
        let searched = statistics.convert(&model, options);
        assert_eq!(searched.config, plain.config, "{options:?}");
        assert_eq!(searched.file.listing(), plain.file.listing(), "{options:?}");
        for layer in [GATE, UP, DOWN] {
            let [before, after] = [&plain, &searched].map(|own| weighted_error(&model, own, layer));
            assert!(
                after < 0.99 * before,
                "{options:?}, {layer}: {before} became {after}"
            );
        }
    }
}

#[test]
fn a_format_with_nothing_to_search_keeps_its_weights_and_says_so() {
    let model = Model::llama();
    let sandbox = Statistics::of(&model).beside(&model);
    let printed = sandbox.exits(0, &command(&["mxfp8", FLAGS[0], FLAGS[1]]));
    assert!(printed.stderr.contains("MXFP8 has no scales to search"));
    assert!(Model::load(&sandbox, "out") == model.convert(&["mxfp8"]));
}

#[test]
fn a_recipe_gets_its_own_input_from_the_file() {
    let model = Model::llama();
    let preset = "search/nvfp4-imatrix";
    model.is_refused(2, &[preset], "takes from --calibration FILE");
    let kernel = Kernel::new(
        &Recipe::preset(preset).unwrap(),
        Operation::Quantize,
        Dtype::Bf16,
    );
    let kernel = kernel.unwrap();
    let all = Statistics::of(&model);
    for (statistics, weights) in [
        (all.clone(), importance(DOWN, 256)),
        (all.without(DOWN), vec![1.0; 256]),
    ] {
        let call = kernel
            .call()
            .input("importance", Tensor::new(&weights, &[256]).unwrap());
        let weight = model.weight(DOWN);
        let expected = call.quantize(
            Tensor::new(&weight, &[128, 256]).unwrap(),
            &RunOptions::new(),
        );
        let result = statistics.convert(&model, &[preset]);
        assert!(result.get(DOWN, "weight_packed").data == expected.unwrap().codes());
    }
}

#[test]
fn a_layer_that_was_not_reached_is_named_and_quantized_as_without_calibration() {
    let model = Model::llama();
    let all = Statistics::of(&model);
    for recipe in ["nvfp4", "w4a16", "search/mxfp4"] {
        let plain = model.convert(&[recipe]);
        let searched = all.convert(&model, &[recipe]);
        for statistics in [
            all.clone().without(UP),
            all.clone().set(UP, "input_amax", &[0.0]),
            all.clone().set(UP, "input_mean_square", &[0.0; 128]),
        ] {
            let sandbox = statistics.beside(&model);
            let printed = sandbox.exits(0, &command(&[recipe, FLAGS[0], FLAGS[1]]));
            assert!(printed.stderr.ends_with(&format!("without it: {UP}\n")));
            let result = Model::load(&sandbox, "out");
            assert!(tensors_of(&result, UP) == tensors_of(&plain, UP));
            assert!(tensors_of(&result, GATE) == tensors_of(&searched, GATE));
        }
    }
}

#[test]
fn a_layer_is_found_under_another_name() {
    // Only their numbers tell these two apart.
    let twin = "model.layers.1.mlp.down_proj";
    let model = Model::llama();
    let model = model
        .clone()
        .tensor(&format!("{twin}.weight"), &[128, 256], &model.weight(DOWN));
    let statistics = Statistics::of(&model);
    let expected = statistics.convert(&model, &["nvfp4"]);
    assert!(tensors_of(&expected, twin) != tensors_of(&expected, DOWN));
    let renamed = statistics
        .renamed("model.layers", "module.decoder.blocks")
        .renamed("mlp", "ffn");
    assert!(renamed.convert(&model, &["nvfp4"]) == expected);
}

#[test]
fn each_expert_has_its_own_statistics_however_it_is_stored() {
    let options = ["nvfp4", "--skip-load-checks"];
    let mut by_expert = Statistics::of(&mixture());
    for expert in ["0", "1", "2"] {
        for (own, columns) in [("gate", 32), ("up", 32), ("down", 96)] {
            let layer = format!("{EXPERTS}.{expert}.{own}_proj");
            by_expert = by_expert.set(&layer, "input_mean_square", &importance(expert, columns));
        }
    }
    let expected = by_expert.convert(&mixture(), &options);
    assert!(expected != mixture().convert(&options));
    let by_stack = Statistics::of(&stacked(false));
    for model in [mixture(), stacked(false), stacked(true)] {
        assert!(by_stack.convert(&model, &options) == expected);
    }
}

#[test]
fn windows_shards_and_back_ends_change_nothing() {
    // Each of these is more than one window, and they share a global scale.
    let model = Model::empty("llama")
        .layer(GATE, [2100, 512])
        .layer(UP, [2100, 512]);
    let statistics = Statistics::of(&model);
    let result = statistics.convert(&model, &["nvfp4", "--threads", "1"]);
    let plain = model.convert(&["nvfp4"]);
    assert_eq!(
        result.get(UP, "weight_global_scale"),
        plain.get(UP, "weight_global_scale")
    );
    let sandbox = model.in_shards(2);
    sandbox.write("stats", statistics.0.bytes());
    assert!(convert(&sandbox, &["nvfp4", "--threads", "5", FLAGS[0], FLAGS[1]]) == result);

    let small = Model::empty("llama").layer(DOWN, [8, 64]);
    let statistics = Statistics::of(&small);
    for options in [&["nvfp4"][..], &["fp8"], &["w4a16", "--group-size", "32"]] {
        let on_reference =
            statistics.convert(&small, &[options, &["--backend", "reference"]].concat());
        assert!(on_reference == statistics.convert(&small, options));
    }
}

#[test]
fn an_fp8_model_takes_the_statistics_of_its_original() {
    let model = Model::llama();
    let sandbox = Statistics::of(&model).beside(&model.convert(&["fp8-block"]));
    let printed = sandbox.exits(0, &command(&["nvfp4", FLAGS[0], FLAGS[1]]));
    assert_eq!(printed.stderr, "");
}

#[test]
fn a_file_from_another_model_is_refused() {
    let model = Model::llama();
    let with_down = |values: &[bf16], shape| {
        model
            .clone()
            .tensor(&format!("{DOWN}.weight"), shape, values)
    };
    let tuned = Vec::from_iter(model.weight(DOWN).iter().map(|&x| x * bf16::from_f32(1.03)));
    for other in [
        with_down(&varied("other", 128 * 256), &[128, 256]),
        with_down(&tuned, &[128, 256]),
        with_down(&model.weight(DOWN), &[256, 128]),
    ] {
        let cause = format!("was recorded on another model: its `{DOWN}` had other weights");
        Statistics::of(&other).is_refused(&model, 1, &["nvfp4"], &cause);
    }
    let unrelated = Model::empty("t5").layer("encoder.block.0.wi", [32, 96]);
    Statistics::of(&unrelated).is_refused(&model, 1, &["nvfp4"], "it has none of the layers");
}

#[test]
fn a_changed_layer_is_noticed_under_another_name_too() {
    let changed = |model: Model, layer: &str| {
        let shape = model.get(layer, "weight").shape.clone();
        model.tensor(
            &format!("{layer}.weight"),
            &shape,
            &varied("other", shape.iter().product()),
        )
    };
    let cause = |layer: &str| format!("its `{layer}` had other weights");
    let renamed = Statistics::of(&Model::llama()).renamed("model.layers", "decoder.blocks");
    renamed.is_refused(&changed(Model::llama(), DOWN), 1, &["fp8"], &cause(DOWN));

    let expert = format!("{EXPERTS}.1.down_proj");
    Statistics::of(&stacked(false)).is_refused(
        &changed(mixture(), &expert),
        1,
        &["fp8"],
        &cause(&expert),
    );
}

#[test]
fn a_model_without_some_of_its_blocks_is_another_model() {
    let second = "model.layers.1.mlp.down_proj";
    let whole = Model::empty("llama")
        .layer(DOWN, [8, 64])
        .layer(second, [8, 64]);
    let pruned =
        Model::empty("llama").tensor(&format!("{DOWN}.weight"), &[8, 64], &whole.weight(second));
    Statistics::of(&whole).is_refused(&pruned, 1, &["fp8"], "had other weights");
}

#[test]
fn a_file_that_is_not_a_sound_calibration_is_refused() {
    let model = Model::llama();
    let sound = || Statistics::of(&model);
    let mut newer = sound();
    newer
        .0
        .metadata
        .insert("narrowcast.calibration".into(), "2".into());
    let misshapen = sound()
        .0
        .with(&format!("{DOWN}.input_amax"), &[2], &[1.0_f32; 2]);
    for (statistics, cause) in [
        (Statistics(model.file.clone()), "is not a calibration file"),
        (newer, "this release reads up to 1"),
        (
            sound().set(DOWN, "input_mean_square", &[f32::NAN]),
            "holds NaN",
        ),
        (sound().set(DOWN, "input_mean_square", &[-1.0]), "holds -1"),
        (
            sound().set(DOWN, "input_amax", &[f32::INFINITY]),
            "holds inf",
        ),
        (
            sound().without(&format!("{DOWN}.weight_sample")),
            "it lacks",
        ),
        (Statistics(misshapen), "not F32 of shape []"),
    ] {
        statistics.is_refused(&model, 1, &["nvfp4"], cause);
    }
}

#[test]
fn a_calibration_in_the_models_folder_is_not_copied() {
    let model = Model::llama();
    let sandbox = model.in_sandbox();
    sandbox.write("in/stats.safetensors", Statistics::of(&model).0.bytes());
    sandbox.succeeds(&command(&["fp8", "--calibration", "in/stats.safetensors"]));
    assert_eq!(sandbox.listing("out"), ["config.json", "model.safetensors"]);
}

#[test]
fn a_file_of_version_1_still_opens() {
    let fixtures = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/cli/fixtures/calibration/v1"
    );
    let sandbox = Sandbox::new();
    let [model, file] =
        ["model", "calibration.safetensors"].map(|name| format!("{fixtures}/{name}"));
    let flags = [
        "-o",
        "out",
        "-r",
        "fp8",
        "--activations",
        "--kv-cache",
        "--calibration",
        &file,
    ];
    let printed = sandbox.succeeds(&[&["checkpoint", &model], &flags[..]].concat());
    assert!(printed.contains("never reached 3 modules"), "{printed}");
    let result = Model::load(&sandbox, "out");
    let recorded = crate::tensors::TensorFile::load(&sandbox, &file);
    let amax = floats(&recorded.tensors["model.layers.0.self_attn.key_amax"])[0];
    let scale = result.get("model.layers.0.self_attn", "k_scale");
    assert_eq!(scale.data, bf16::from_f32(amax / 448.0).to_le_bytes());
}

#[test]
fn the_rust_program_says_which_command_calibrates() {
    let args = ["calibrate", "in", "--text", "text", "-o", "stats"];
    Sandbox::new().fails(1, &args, "python -m narrowcast calibrate");
}
