//! The files that are read, copied and written.

use std::collections::BTreeMap;
use std::fs;

use narrowcast::bf16;
use safetensors::Dtype;
use serde_json::json;

use super::model::{DOWN, GATE, INDEX, Model, UP, command, convert, is_refused, read_json};
use crate::tensors::{Stored, TensorFile};

#[test]
fn shards_give_the_same_tensors_and_an_index_of_them() {
    let model = Model::llama();
    let sandbox = Model::llama().in_shards(3);
    assert!(convert(&sandbox, &["nvfp4"]) == model.convert(&["nvfp4"]));
    let mut weight_map = BTreeMap::new();
    let mut total_size = 0;
    for shard in (1..=3).map(|number| format!("model-0000{number}-of-00003.safetensors")) {
        let file = TensorFile::load(&sandbox, &format!("out/{shard}"));
        assert_eq!(file.metadata["format"], "pt");
        for (name, tensor) in file.tensors {
            total_size += tensor.data.len();
            weight_map.insert(name, shard.clone());
        }
    }
    let index = json!({ "metadata": { "total_size": total_size }, "weight_map": weight_map });
    assert_eq!(read_json(&sandbox, &format!("out/{INDEX}")), index);
    assert_eq!(sandbox.listing("out").len(), 5);
}

#[test]
fn other_files_are_copied_but_not_other_weights() {
    let sandbox = Model::llama().in_sandbox();
    let copied = [
        "README.md",
        "templates/tools.jinja",
        "tokenizer.json",
        "tokenizer.model",
    ];
    for name in copied.iter().chain(&[
        "pytorch_model.bin",
        "onnx/model.onnx",
        "onnx/config.json",
        ".git/HEAD",
    ]) {
        fs::create_dir_all(sandbox.path("in").join(name).parent().unwrap()).unwrap();
        sandbox.write(&format!("in/{name}"), name);
    }
    assert!(
        sandbox
            .succeeds(&command(&["fp8"]))
            .contains("left out other weights: onnx, pytorch_model.bin")
    );
    let names = [
        "README.md",
        "config.json",
        "model.safetensors",
        "templates",
        "tokenizer.json",
        "tokenizer.model",
    ];
    assert_eq!(sandbox.listing("out"), names);
    for name in copied {
        assert_eq!(
            fs::read_to_string(sandbox.path("out").join(name)).unwrap(),
            name
        );
    }
}

#[test]
fn only_copies_of_the_same_weights_are_left_out() {
    let model = Model::llama();
    let sandbox = Model::llama().in_sandbox();
    let tuned = model.clone().tensor(
        &format!("{DOWN}.weight"),
        &[128, 256],
        &[bf16::ONE; 128 * 256],
    );
    let texts = [
        ".gitattributes",
        "campplus.onnx",
        "code/layers.py",
        "code/table.pt",
        "model.pt",
        "onnx/vad_model.onnx",
        "original/tokenizer.model",
        "recipe.yaml",
        "speech/config.json",
        "spk_dict.pt",
        "tokenizer.bin",
    ];
    let mut copied = Vec::from_iter(texts.map(|name| (name, name.as_bytes().to_vec())));
    copied.push(("speech/model.safetensors", TensorFile::small().bytes()));
    copied.push(("model-mtp.safetensors", TensorFile::small().bytes()));
    copied.push(("ema.safetensors", tuned.file.bytes()));
    let head =
        TensorFile::default().with("value_head.weight", &[128, 256], &[bf16::ONE; 128 * 256]);
    copied.push(("model-00002.safetensors", head.bytes()));
    let widened = |tensor: &Stored| {
        Vec::from_iter(
            tensor
                .data
                .as_chunks()
                .0
                .iter()
                .map(|&bytes| bf16::from_le_bytes(bytes).to_f32()),
        )
    };
    let in_f32 = |model: &Model, prefix: &str| {
        let tensors = model.file.tensors.iter();
        tensors.fold(TensorFile::default(), |file, (name, own)| {
            file.with(&format!("{prefix}{name}"), &own.shape, &widened(own))
        })
    };
    // The two share a tensor of one type, and differ in one of another.
    let mut averaged = in_f32(&tuned, "");
    averaged
        .tensors
        .insert(format!("{UP}.weight"), model.get(UP, "weight").clone());
    copied.push(("averaged.safetensors", averaged.bytes()));
    let by_name = [
        "original/consolidated.00.pth",
        "pytorch_model-00001-of-00002.bin",
    ];
    let mut left_out = Vec::from_iter(by_name.map(|name| (name, Vec::new())));
    left_out.extend(
        ["backup.safetensors", "last/weights.safetensors"].map(|name| (name, model.file.bytes())),
    );
    left_out.push((
        "consolidated.safetensors",
        in_f32(&model, "renamed.").bytes(),
    ));
    left_out.push(("wide.safetensors", in_f32(&model, "").bytes()));
    for (name, bytes) in copied.iter().chain(&left_out) {
        fs::create_dir_all(sandbox.path("in").join(name).parent().unwrap()).unwrap();
        sandbox.write(&format!("in/{name}"), bytes);
    }
    #[cfg(unix)]
    std::os::unix::fs::symlink("nowhere", sandbox.path("in/code/latest")).unwrap();
    sandbox.succeeds(&command(&["fp8"]));
    for (name, bytes) in copied {
        assert!(
            fs::read(sandbox.path("out").join(name)).ok() == Some(bytes),
            "{name}"
        );
    }
    for (name, _) in left_out {
        assert!(!sandbox.path("out").join(name).exists(), "{name}");
    }
}

#[test]
fn the_config_keeps_what_python_and_editors_write() {
    let sandbox = Model::llama().in_sandbox();
    let entries = [
        r#""limit": [0.0, Infinity]"#,
        r#""eps": 1e-05"#,
        r#""note": "NaN \" é""#,
        r#""big": 18446744073709551617"#,
    ];
    sandbox.write(
        "in/config.json",
        format!("\u{feff}{{\r\n{}\r\n}}\r\n", entries.join(",\r\n")),
    );
    sandbox.succeeds(&command(&["fp8"]));
    let text = fs::read_to_string(sandbox.path("out/config.json")).unwrap();
    assert!(entries.iter().all(|entry| text.contains(entry)), "{text}");
}

#[test]
fn a_broken_folder_is_refused() {
    let sandbox = Model::llama().in_shards(2);
    let shard = fs::read(sandbox.path("in/part-1.safetensors")).unwrap();
    sandbox.write("in/part-1.safetensors", &shard[..shard.len() - 1]);
    is_refused(&sandbox, 1, &["fp8"], "part-1.safetensors is cut off");
    sandbox.write("in/part-1.safetensors", TensorFile::small().bytes());
    is_refused(
        &sandbox,
        1,
        &["fp8"],
        "which its index expects in part-1.safetensors",
    );
    fs::copy(
        sandbox.path("in/part-0.safetensors"),
        sandbox.path("in/part-1.safetensors"),
    )
    .unwrap();
    is_refused(&sandbox, 1, &["fp8"], "part-0.safetensors has too");
    fs::remove_file(sandbox.path("in/part-1.safetensors")).unwrap();
    is_refused(
        &sandbox,
        1,
        &["fp8"],
        "part-1.safetensors, which is missing",
    );
    fs::remove_file(sandbox.path("in").join(INDEX)).unwrap();
    fs::rename(
        sandbox.path("in/part-0.safetensors"),
        sandbox.path("in/pytorch_model.bin"),
    )
    .unwrap();
    is_refused(&sandbox, 1, &["fp8"], "only in PyTorch's format");
    sandbox.write("in/config.json", "{");
    is_refused(&sandbox, 1, &["fp8"], "is not a valid config");
    fs::remove_file(sandbox.path("in/config.json")).unwrap();
    is_refused(&sandbox, 1, &["fp8"], "has no config.json");
    sandbox.fails(
        1,
        &["checkpoint", "org/name", "-o", "out", "-r", "fp8"],
        "hf download",
    );
}

#[test]
fn an_index_cannot_point_outside_its_folder() {
    let sandbox = Model::llama().in_shards(1);
    fs::rename(sandbox.path("in/part-0.safetensors"), sandbox.path("other")).unwrap();
    for path in [
        "../other".into(),
        "./../other".into(),
        "a/../../other".into(),
        sandbox.path("other"),
    ] {
        sandbox.write(
            &format!("in/{INDEX}"),
            json!({ "weight_map": { "lm_head.weight": path } }).to_string(),
        );
        is_refused(&sandbox, 1, &["fp8"], "which is outside its folder");
    }
}

#[test]
fn an_index_may_spell_a_shard_in_two_ways() {
    let sandbox = Model::llama().in_shards(1);
    let index = fs::read_to_string(sandbox.path("in").join(INDEX)).unwrap();
    sandbox.write(
        &format!("in/{INDEX}"),
        index.replacen("part-0", "./part-0", 1),
    );
    assert!(convert(&sandbox, &["fp8"]) == Model::llama().convert(&["fp8"]));
}

#[test]
fn scalars_integers_empty_tensors_and_f64_are_copied() {
    let mut odd = Model::empty("llama")
        .tensor("model.logit_scale", &[], &[bf16::ONE])
        .layer(GATE, [0, 128]);
    odd.file = odd
        .file
        .with_bytes("model.position_ids", Dtype::I64, &[1, 2], &[7; 16])
        .with_bytes("model.mask", Dtype::BOOL, &[3], &[1, 0, 1])
        .with_bytes(&format!("{UP}.weight"), Dtype::F64, &[2, 2], &[0x3f; 32]);
    odd.is_refused(
        1,
        &["fp8"],
        &format!("`{UP}`, for one, is not f32, bf16 or f16"),
    );

    let sandbox = odd.clone().layer(DOWN, [32, 32]).in_sandbox();
    let summary = sandbox.succeeds(&command(&["nvfp4"]));
    assert!(
        summary.contains(&format!("kept 1 layer (not f32, bf16 or f16): {UP}")),
        "{summary}"
    );
    let mut tensors = Model::load(&sandbox, "out").file.tensors;
    tensors.retain(|name, _| !name.starts_with(DOWN));
    assert_eq!(tensors, odd.file.tensors);
}

#[test]
fn a_name_that_quantizing_needs_is_refused() {
    for suffix in ["weight_packed", "weight_scale", "weight_global_scale"] {
        let name = format!("{DOWN}.{suffix}");
        let model = Model::empty("llama")
            .layer(DOWN, [32, 32])
            .tensor(&name, &[], &[bf16::ONE]);
        model.is_refused(
            1,
            &["nvfp4"],
            &format!("two tensors would be named {name:?}"),
        );
        is_refused(
            &model.in_shards(2),
            1,
            &["nvfp4"],
            &format!("already has a tensor {name:?}"),
        );
    }
}

#[test]
fn a_kept_name_that_would_cover_a_quantized_one_is_not_listed() {
    let kept = ["layers.0.mlp.down_proj", "model.layers.0.mlp"];
    let within = "model.layers.0.mlp.down";
    let model = kept
        .iter()
        .chain([&within, &DOWN])
        .fold(Model::empty("llama"), |model, name| {
            model.layer(name, [2, 2])
        });
    let converted = model.convert(&["transformers/fp8-128x128", "--ignore", "re:layers"]);
    let listed = converted.quantization()["modules_to_not_convert"]
        .as_array()
        .unwrap();
    assert_eq!(
        [kept[0], kept[1], within].map(|name| listed.contains(&json!(name))),
        [false, false, true]
    );
}

#[test]
fn nothing_that_exists_is_replaced() {
    let model = Model::llama();
    let sandbox = Model::llama().in_sandbox();
    sandbox.fails(
        1,
        &["checkpoint", "in", "-o", "./in/", "-r", "fp8"],
        "it is the input",
    );
    sandbox.fails(
        1,
        &["checkpoint", "in", "-o", "in/config.json", "-r", "fp8"],
        "it is a file",
    );
    assert!(Model::load(&sandbox, "in") == model);
    let first = convert(&sandbox, &["fp8"]);
    is_refused(&sandbox, 1, &["mxfp4"], "the folder is not empty");
    assert!(Model::load(&sandbox, "out") == first);
}

#[test]
fn the_output_may_be_empty_or_in_a_new_folder_or_inside_the_input() {
    let sandbox = Model::llama().in_sandbox();
    fs::create_dir(sandbox.path("empty")).unwrap();
    for output in ["empty", "new/deep/", "in/first", "in/second"] {
        sandbox.succeeds(&["checkpoint", "in/.", "-o", output, "-r", "fp8"]);
        assert_eq!(
            sandbox.listing(output),
            ["config.json", "model.safetensors"]
        );
    }
    assert_eq!(
        sandbox.listing("in"),
        ["config.json", "first", "model.safetensors", "second"]
    );
}
