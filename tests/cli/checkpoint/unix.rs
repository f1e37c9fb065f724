//! Links, signals and limits.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output};

use serde_json::json;

use super::model::{DOWN, Model, command, listing};
use crate::support::Sandbox;

/// A folder with one layer of so many f32 zeros, which take no space.
fn sparse(rows: u64, columns: u64) -> Sandbox {
    let (sandbox, bytes) = (Model::empty("llama").in_sandbox(), 4 * rows * columns);
    let tensor = json!({ "dtype": "F32", "shape": [rows, columns], "data_offsets": [0, bytes] });
    let header = json!({ format!("{DOWN}.weight"): tensor }).to_string();
    sandbox.write("in/model.safetensors", [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat());
    let file = fs::File::options().write(true).open(sandbox.path("in/model.safetensors")).unwrap();
    file.set_len(8 + header.len() as u64 + bytes).unwrap();
    sandbox
}

fn run_after(sandbox: &Sandbox, preparation: &str, options: &[&str]) -> Output {
    let script = format!(r#"{preparation} && exec "$0" "$@""#);
    let mut shell = Command::new("sh");
    shell.args(["-c", &script, env!("CARGO_BIN_EXE_narrowcast")]).args(command(options));
    shell.current_dir(sandbox.path("")).output().unwrap()
}

#[test]
fn the_links_of_a_cache_become_files() {
    let (model, sandbox) = (Model::llama(), Model::llama().in_shards(2));
    sandbox.write("in/tokenizer.json", "tokens");
    let snapshot = ".cache/snapshots/1f2e";
    fs::create_dir_all(sandbox.path(snapshot)).unwrap();
    fs::create_dir(sandbox.path(".cache/blobs")).unwrap();
    for (number, name) in listing(&sandbox, "in").iter().enumerate() {
        fs::rename(sandbox.path("in").join(name), sandbox.path(&format!(".cache/blobs/{number}"))).unwrap();
        symlink(format!("../../blobs/{number}"), sandbox.path(snapshot).join(name)).unwrap();
    }
    sandbox.fails(
        1,
        &["checkpoint", ".cache", "-o", "out", "-r", "fp8"],
        "one of the folders in its `snapshots`",
    );
    sandbox.succeeds(&["checkpoint", snapshot, "-o", "out", "-r", "fp8"]);
    fs::remove_dir_all(sandbox.path(".cache")).unwrap();
    assert!(Model::load(&sandbox, "out") == model.convert(&["fp8"]));
    assert_eq!(fs::read(sandbox.path("out/tokenizer.json")).unwrap(), b"tokens");
    let mode = |name| fs::metadata(sandbox.path(name)).unwrap().permissions().mode();
    assert_eq!(mode("out"), mode("in"));
}

#[test]
fn an_interrupted_run_leaves_nothing_that_looks_complete() {
    // The reference evaluator would take minutes.
    let sandbox = sparse(1 << 18, 1 << 12);
    let stop = |signal: i32, folder| {
        let before = listing(&sandbox, folder);
        let mut child = sandbox.command(&command(&["fp8", "--backend=reference"])).spawn().unwrap();
        while listing(&sandbox, folder) == before {
            assert_eq!(child.try_wait().unwrap(), None);
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]).status().unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(signal));
        listing(&sandbox, folder)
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
}

#[test]
fn a_failed_write_leaves_nothing() {
    let sandbox = Model::llama().in_shards(2);
    let output = run_after(&sandbox, "trap '' XFSZ && ulimit -f 64", &["fp8", "--threads=4"]);
    assert!(
        output.status.code() == Some(1) && output.stderr.starts_with(b"error: cannot write"),
        "{output:?}"
    );
    assert_eq!(listing(&sandbox, ""), ["in"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_layer_may_be_larger_than_memory() {
    // 256 MiB of weights, in 128 MiB of data.
    let sandbox = sparse(1 << 14, 1 << 12);
    let output = run_after(&sandbox, "ulimit -d 131072", &["nvfp4", "--threads=2", "--backend=cranelift"]);
    assert!(output.status.success(), "{output:?}");
    assert!(fs::metadata(sandbox.path("out/model.safetensors")).unwrap().len() > 1 << 25);
}
