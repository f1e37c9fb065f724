//! Links, signals and limits.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use super::model::{DOWN, Model, command, is_refused};
use crate::support::Sandbox;
use crate::tensors::with_header;

/// A folder with one layer of so many f32 zeros, which take no space.
fn sparse(rows: u64, columns: u64) -> Sandbox {
    let sandbox = Model::empty("llama").in_sandbox();
    let bytes = 4 * rows * columns;
    let tensor = json!({ "dtype": "F32", "shape": [rows, columns], "data_offsets": [0, bytes] });
    let header = json!({ format!("{DOWN}.weight"): tensor }).to_string();
    sandbox.write_sparse("in/model.safetensors", &with_header(&header), bytes);
    sandbox
}

#[test]
fn the_links_of_a_cache_become_files() {
    let model = Model::llama();
    let sandbox = Model::llama().in_shards(2);
    sandbox.write("in/tokenizer.json", "tokens");
    let snapshot = ".cache/snapshots/1f2e";
    fs::create_dir_all(sandbox.path(snapshot)).unwrap();
    fs::create_dir(sandbox.path(".cache/blobs")).unwrap();
    for (number, name) in sandbox.listing("in").iter().enumerate() {
        fs::rename(
            sandbox.path("in").join(name),
            sandbox.path(&format!(".cache/blobs/{number}")),
        )
        .unwrap();
        symlink(
            format!("../../blobs/{number}"),
            sandbox.path(snapshot).join(name),
        )
        .unwrap();
    }
    sandbox.fails(
        1,
        &["checkpoint", ".cache", "-o", "out", "-r", "fp8"],
        "one of the folders in its `snapshots`",
    );
    sandbox.succeeds(&["checkpoint", snapshot, "-o", "out", "-r", "fp8"]);
    fs::remove_dir_all(sandbox.path(".cache")).unwrap();
    assert!(Model::load(&sandbox, "out") == model.convert(&["fp8"]));
    assert_eq!(
        fs::read(sandbox.path("out/tokenizer.json")).unwrap(),
        b"tokens"
    );
    let mode = |name| {
        fs::metadata(sandbox.path(name))
            .unwrap()
            .permissions()
            .mode()
    };
    assert_eq!(mode("out"), mode("in"));
}

#[test]
fn a_link_that_leads_nowhere_is_named_if_it_is_needed() {
    let sandbox = Model::llama().in_sandbox();
    fs::create_dir(sandbox.path("in/onnx")).unwrap();
    symlink("../blobs/0", sandbox.path("in/onnx/model.onnx")).unwrap();
    sandbox.succeeds(&command(&["fp8", "--dry-run"]));
    sandbox.write("in/tokenizer.json", "tokens");
    for name in [
        "in/tokenizer.json",
        "in/model.safetensors",
        "in/config.json",
    ] {
        fs::remove_file(sandbox.path(name)).unwrap();
        symlink("../blobs/1", sandbox.path(name)).unwrap();
        is_refused(
            &sandbox,
            1,
            &["fp8"],
            &format!("{name} is a link to ../blobs/1, which is missing"),
        );
    }
    sandbox.fails(
        1,
        &["compare", "in/model.safetensors"],
        "is a link to ../blobs/1, which is missing",
    );
}

#[test]
fn a_linked_folder_is_copied_at_any_depth() {
    let sandbox = Model::llama().in_sandbox();
    ["in/code", "shared"]
        .iter()
        .for_each(|name| fs::create_dir(sandbox.path(name)).unwrap());
    sandbox.write("shared/layers.py", "code");
    symlink("../../shared", sandbox.path("in/code/common")).unwrap();
    sandbox.succeeds(&command(&["fp8"]));
    assert_eq!(
        fs::read(sandbox.path("out/code/common/layers.py")).unwrap(),
        b"code"
    );
}

#[test]
fn an_interrupted_run_leaves_nothing_that_looks_complete() {
    // The reference evaluator would take minutes.
    let sandbox = sparse(1 << 18, 1 << 12);
    let stop = |signal: i32, folder| {
        assert_eq!(
            sandbox.stop(&command(&["fp8", "--backend=reference"]), folder, signal),
            Some(signal)
        );
        sandbox.listing(folder)
    };
    assert_eq!(stop(2, ""), ["in"]);
    assert!(
        matches!(&stop(9, "")[..], [hidden, input] if hidden.starts_with(".narrowcast-") && input == "in")
    );

    fs::create_dir(sandbox.path("out")).unwrap();
    assert_eq!(stop(15, "out"), [""; 0]);
    assert!(matches!(&stop(9, "out")[..], [hidden] if hidden.starts_with(".narrowcast-")));
    sandbox.write("in/model.safetensors", Model::llama().file.bytes());
    sandbox.succeeds(&command(&["fp8"]));
    assert_eq!(sandbox.listing(""), ["in", "out"]);
    assert_eq!(sandbox.listing("out"), ["config.json", "model.safetensors"]);
}

#[test]
fn a_failed_write_leaves_nothing() {
    let sandbox = Model::llama().in_shards(2).after("ulimit -f 64");
    let cause = "cannot write out/model-00001-of-00002.safetensors: File too large";
    sandbox.fails(1, &command(&["fp8", "--threads=4"]), cause);
    assert_eq!(sandbox.listing(""), ["in"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_layer_may_be_larger_than_memory() {
    // 256 MiB of weights, in 128 MiB of data.
    let sandbox = sparse(1 << 14, 1 << 12).after("ulimit -d 131072");
    sandbox.succeeds(&command(&["nvfp4", "--threads=2", "--backend=cranelift"]));
    assert!(
        fs::metadata(sandbox.path("out/model.safetensors"))
            .unwrap()
            .len()
            > 1 << 25
    );
}
