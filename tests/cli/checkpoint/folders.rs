//! The files that are read, copied and written.

use std::collections::BTreeMap;
use std::fs;

use serde_json::json;

use super::model::{INDEX, Model, command, convert, is_refused, listing, read_json};
use crate::tensors::TensorFile;

#[test]
fn shards_give_the_same_tensors_and_an_index_of_them() {
    let (model, sandbox) = (Model::llama(), Model::llama().in_shards(3));
    assert!(convert(&sandbox, &["nvfp4"]) == model.convert(&["nvfp4"]));
    let (mut weight_map, mut total_size) = (BTreeMap::new(), 0);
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
    assert_eq!(listing(&sandbox, "out").len(), 5);
}

#[test]
fn other_files_are_copied_but_not_other_weights() {
    let sandbox = Model::llama().in_sandbox();
    let copied = ["README.md", "templates/tools.jinja", "tokenizer.json", "tokenizer.model"];
    for name in
        copied.iter().chain(&["pytorch_model.bin", "onnx/model.onnx", "onnx/config.json", ".git/HEAD"])
    {
        fs::create_dir_all(sandbox.path("in").join(name).parent().unwrap()).unwrap();
        sandbox.write(&format!("in/{name}"), name);
    }
    assert!(sandbox.succeeds(&command(&["fp8"])).contains("left out other weights: onnx, pytorch_model.bin"));
    let names =
        ["README.md", "config.json", "model.safetensors", "templates", "tokenizer.json", "tokenizer.model"];
    assert_eq!(listing(&sandbox, "out"), names);
    for name in copied {
        assert_eq!(fs::read_to_string(sandbox.path("out").join(name)).unwrap(), name);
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
    sandbox.write("in/config.json", format!("\u{feff}{{\r\n{}\r\n}}\r\n", entries.join(",\r\n")));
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
    is_refused(&sandbox, 1, &["fp8"], "which its index expects in part-1.safetensors");
    fs::copy(sandbox.path("in/part-0.safetensors"), sandbox.path("in/part-1.safetensors")).unwrap();
    is_refused(&sandbox, 1, &["fp8"], "part-0.safetensors has too");
    fs::remove_file(sandbox.path("in/part-1.safetensors")).unwrap();
    is_refused(&sandbox, 1, &["fp8"], "part-1.safetensors, which is missing");
    fs::remove_file(sandbox.path("in").join(INDEX)).unwrap();
    fs::rename(sandbox.path("in/part-0.safetensors"), sandbox.path("in/pytorch_model.bin")).unwrap();
    is_refused(&sandbox, 1, &["fp8"], "only in PyTorch's format");
    sandbox.write("in/config.json", "{");
    is_refused(&sandbox, 1, &["fp8"], "is not a valid config");
    fs::remove_file(sandbox.path("in/config.json")).unwrap();
    is_refused(&sandbox, 1, &["fp8"], "has no config.json");
    sandbox.fails(1, &["checkpoint", "org/name", "-o", "out", "-r", "fp8"], "hf download");
}

#[test]
fn an_index_cannot_point_outside_its_folder() {
    let sandbox = Model::llama().in_shards(1);
    fs::rename(sandbox.path("in/part-0.safetensors"), sandbox.path("other")).unwrap();
    for path in ["../other".into(), sandbox.path("other")] {
        sandbox
            .write(&format!("in/{INDEX}"), json!({ "weight_map": { "lm_head.weight": path } }).to_string());
        is_refused(&sandbox, 1, &["fp8"], "which is outside its folder");
    }
}

#[test]
fn nothing_that_exists_is_replaced() {
    let (model, sandbox) = (Model::llama(), Model::llama().in_sandbox());
    sandbox.fails(1, &["checkpoint", "in", "-o", "./in/", "-r", "fp8"], "it is the input");
    sandbox.fails(1, &["checkpoint", "in", "-o", "in/config.json", "-r", "fp8"], "it is a file");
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
        assert_eq!(listing(&sandbox, output), ["config.json", "model.safetensors"]);
    }
    assert_eq!(listing(&sandbox, "in"), ["config.json", "first", "model.safetensors", "second"]);
}
