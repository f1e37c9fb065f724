//! Which layers are quantized, and how experts are cut.

use std::collections::BTreeSet;

use narrowcast::{Recipe, bf16, quantize};
use serde_json::json;

use super::model::{DOWN, GATE, Model, command, varied};

pub const EXPERTS: &str = "model.layers.0.mlp.experts";

#[test]
fn only_the_linear_layers_of_blocks_are_taken() {
    let llama = Model::llama();
    let others = [
        "model.layers.0.mlp.gate",
        "model.layers.0.mlp.shared_expert_gate",
        "model.layers.0.attention.relative_attention_bias",
        "model.layers.0.novelty",
        "vision_tower.encoder.layers.0.self_attn.q_proj",
        "multi_modal_projector.0.fc1",
        "pooler.dense",
    ];
    let mut model = others
        .iter()
        .fold(llama.clone(), |model, name| model.layer(name, [32, 128]));
    model.file = model.file.with_bytes(
        "model.position_ids",
        safetensors::Dtype::I64,
        &[1, 2],
        &[7; 16],
    );
    let result = model.convert(&["mxfp4"]);
    let linear = BTreeSet::from_iter(
        llama
            .file
            .tensors
            .keys()
            .filter_map(|name| name.strip_suffix(".weight"))
            .filter(|name| name.ends_with("_proj")),
    );
    assert_eq!((result.quantized(), linear.len()), (linear.clone(), 14));
    for (name, tensor) in &model.file.tensors {
        let is_kept = !linear.contains(name.trim_end_matches(".weight"));
        assert_eq!(
            result.file.tensors.get(name),
            is_kept.then_some(tensor),
            "{name}"
        );
    }
}

#[test]
fn patterns_match_whole_parts() {
    let model = Model::llama().layer("model.layers.10.mlp.up_proj", [32, 128]);
    for (pattern, kept) in [
        ("layers.1", 7),
        ("down_proj", 2),
        ("self_attn.*_proj", 8),
        (r"re:.*\.[qkv]_proj$", 6),
        ("lm_head", 0),
    ] {
        assert_eq!(
            model
                .convert(&["fp8", "--ignore", pattern])
                .quantized()
                .len(),
            15 - kept,
            "{pattern}"
        );
    }
    model.is_refused(
        2,
        &["fp8", "--ignore", "dwon_proj"],
        "matches nothing; layers have names such as",
    );
    model.is_refused(2, &["fp8", "--ignore", "re:("], "re:(");
    model.is_refused(
        1,
        &["fp8", "--ignore", "layers"],
        "has no layer to quantize",
    );
}

#[test]
fn the_first_matching_pattern_gives_a_layer_its_recipe() {
    let model = Model::llama();
    let result = model.convert(&[
        "mxfp4",
        "--layer",
        "layers.0.mlp.down_proj=fp8",
        "--layer",
        "down_proj=w4a16",
    ]);
    let scales = [GATE, DOWN, "model.layers.1.mlp.down_proj"]
        .map(|layer| &result.get(layer, "weight_scale").shape[..]);
    assert_eq!(scales, [[256, 4], [128, 1], [128, 2]]);
    assert_eq!(result.quantization()["format"], "mixed-precision");
    model.is_refused(
        2,
        &["fp8", "--layer", "embed_tokens=mxfp4"],
        "changes no layer",
    );
    model.is_refused(2, &["fp8", "--layer", "mxfp4"], "as in down_proj=fp8");
}

#[test]
fn a_head_is_quantized_only_if_it_is_untied_and_included() {
    let is_ignored = |model: &Model| {
        model.quantization()["ignore"]
            .as_array()
            .unwrap()
            .contains(&json!("lm_head"))
    };
    let mut model = Model::llama();
    let result = model.convert(&["fp8", "--include", "lm_head"]);
    assert!(result.quantized().contains("lm_head") && !is_ignored(&result));
    model.config["tie_word_embeddings"] = true.into();
    model.is_refused(
        2,
        &["fp8", "--include", "lm_head"],
        "tied to the embeddings",
    );
    model.file.tensors.remove("lm_head.weight");
    assert!(is_ignored(&model.convert(&["fp8"])));
}

#[test]
fn conv1d_is_refused() {
    let model = Model::empty("gpt2")
        .layer("h.0.attn.c_attn", [64, 192])
        .layer("h.0.attn.c_proj", [64, 64]);
    model.is_refused(1, &["fp8"], "is a Conv1D");
    model.is_refused(
        1,
        &["fp8", "--ignore", "c_attn", "--skip-load-checks"],
        "`h.0.attn.c_proj` is a Conv1D",
    );
    let linear = Model::empty("gpt_bigcode").layer("h.0.attn.c_attn", [192, 64]);
    assert_eq!(linear.convert(&["fp8"]).quantized().len(), 1);
}

#[test]
fn draft_layers_are_kept_unless_they_are_included() {
    let drafts = [
        "mtp.layers.0.mlp.down_proj",
        "model.mtp_layers.0.self_attn.o_proj",
        "model.layers.2.mlp.down_proj",
    ];
    let mut model = drafts
        .iter()
        .fold(Model::llama(), |model, name| model.layer(name, [128, 128]));
    model.config["num_hidden_layers"] = 2.into();
    model.config["num_nextn_predict_layers"] = 1.into();
    let result = model.convert(&["w4a16"]);
    assert_eq!(result.quantized().len(), 14);
    for name in drafts {
        assert_eq!(result.get(name, "weight"), model.get(name, "weight"));
        assert_eq!(result.format_of(name), None, "{name}");
    }
    // vLLM puts a part of its own into these names.
    assert_eq!(
        result.format_of("model.layers.2.mtp_block.mlp.down_proj"),
        None
    );
    assert_eq!(result.format_of(DOWN), Some("pack-quantized"));
    assert_eq!(
        model
            .convert(&["w4a16", "--include", "mtp", "--include", "layers.2"])
            .quantized()
            .len(),
        16
    );
}

#[test]
fn a_name_cannot_add_a_line_to_the_summary() {
    let model =
        Model::empty("llama\x1b[2J").layer("model.layers.0.\x1b[2J\n  copied 9.q_proj", [32, 32]);
    let printed = model.in_sandbox().exits(0, &command(&["fp8"]));
    assert!(
        !printed.stdout.contains('\x1b') && !printed.stdout.contains("\n  copied 9"),
        "{}",
        printed.stdout
    );
    assert_eq!(printed.stderr, "");
}

#[test]
fn a_dry_run_lists_the_layers_and_writes_nothing() {
    let sandbox = Model::llama().in_sandbox();
    let printed = sandbox.succeeds(&command(&["nvfp4", "--ignore", "down_proj", "--dry-run"]));
    for line in [
        "quantized 12 layers to NVFP4",
        "    model.layers.*.mlp.up_proj\n",
        "kept 2 layers (--ignore)",
    ] {
        assert!(printed.contains(line), "{printed}");
    }
    assert_eq!(sandbox.listing(""), ["in"]);
}

/// Three experts, one by one.
pub fn mixture() -> Model {
    (0..3).fold(
        Model::empty("qwen3_moe").layer("model.layers.0.self_attn.q_proj", [32, 32]),
        |model, expert| {
            let name = |own| format!("{EXPERTS}.{expert}.{own}_proj");
            model
                .layer(&name("gate"), [96, 32])
                .layer(&name("up"), [96, 32])
                .layer(&name("down"), [32, 96])
        },
    )
}

pub fn stacked(is_transposed: bool) -> Model {
    let mut model = mixture();
    for (stack, parts, [rows, columns]) in [
        ("gate_up", &["gate", "up"][..], [192, 32]),
        ("down", &["down"], [32, 96]),
    ] {
        let mut values = Vec::new();
        for expert in 0..3 {
            let mut take = |own| {
                model
                    .file
                    .tensors
                    .remove(&format!("{EXPERTS}.{expert}.{own}_proj.weight"))
                    .unwrap()
                    .data
            };
            let matrix: Vec<bf16> =
                bytemuck::pod_collect_to_vec(&Vec::from_iter(parts.iter().flat_map(&mut take)));
            let place = |index| {
                if is_transposed {
                    index % rows * columns + index / rows
                } else {
                    index
                }
            };
            values.extend((0..matrix.len()).map(|index| matrix[place(index)]));
        }
        let shape = if is_transposed {
            [3, columns, rows]
        } else {
            [3, rows, columns]
        };
        model = model.tensor(&format!("{EXPERTS}.{stack}_proj"), &shape, &values);
    }
    model
}

#[test]
fn stacked_experts_give_what_separate_ones_do() {
    let options = ["nvfp4", "--skip-load-checks"];
    let separate = mixture().convert(&options);
    assert_eq!(separate.quantized().len(), 10);
    assert!(stacked(false).convert(&options) == separate);
    assert!(stacked(true).convert(&options) == separate);
    let global_scale = |layer| {
        &separate
            .get(&format!("{EXPERTS}.{layer}_proj"), "weight_global_scale")
            .data
    };
    assert_eq!(global_scale("1.gate"), global_scale("1.up"));
    assert_ne!(global_scale("1.gate"), global_scale("2.gate"));
}

#[test]
fn experts_that_would_not_load_are_refused() {
    mixture().is_refused(1, &["nvfp4"], "--layer experts=mxfp4");
    mixture().is_refused(
        2,
        &["fp8", "--ignore", "experts.1"],
        "loaders hold a block's experts as one",
    );
    let interleaved = stacked(true).tensor(
        &format!("{EXPERTS}.gate_up_proj_bias"),
        &[3, 192],
        &varied("", 576),
    );
    interleaved.is_refused(1, &["fp8"], "--ignore 'model.layers.*.mlp.experts'");
    let result = interleaved.convert(&["fp8", "--ignore", "model.layers.*.mlp.experts"]);
    assert_eq!(
        result.get(EXPERTS, "gate_up_proj"),
        interleaved.get(EXPERTS, "gate_up_proj")
    );
}

#[test]
fn the_experts_of_a_draft_do_not_count_as_left_out() {
    let model = mixture().layer("mtp.layers.0.mlp.experts.0.down_proj", [32, 96]);
    let result = model.convert(&["mxfp4"]);
    assert_eq!(result.quantized().len(), 10);
    assert_eq!(
        result.format_of("mtp.layers.0.mlp.experts.0.down_proj"),
        None
    );
}

#[test]
fn with_experts_a_scale_for_the_tensor_is_repeated_for_each_channel() {
    let preset = "transformer-engine/fp8-current";
    let tall = "model.layers.0.self_attn.o_proj";
    // This layer takes several windows.
    let model = mixture().layer(tall, [1100, 1024]);
    let result = model.convert(&[preset]);
    assert_eq!(
        result.quantization()["config_groups"]["group_0"]["weights"]["strategy"],
        "channel"
    );
    for layer in [tall, &format!("{EXPERTS}.1.up_proj")] {
        let shape = &model.get(layer, "weight").shape;
        let parts = quantize(
            &model.weight(layer),
            shape,
            &Recipe::preset(preset).unwrap(),
        )
        .unwrap();
        assert_eq!(result.get(layer, "weight_scale").shape, [shape[0], 1]);
        assert!(result.get(layer, "weight_scale").data == parts.scales().repeat(shape[0]));
        assert!(result.get(layer, "weight").data == parts.codes());
    }
}
