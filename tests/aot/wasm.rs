//! WebAssembly kernels under Node, called from JavaScript and from C.

#![cfg(feature = "mlir")]

use std::fs;
use std::path::Path;
use std::process::Command;

use narrowcast::aot::Library;

use crate::aot::cases::sample;
use crate::aot::jobs;
use crate::aot::support::{STRICT, llvm_tool, run, succeeded, write};
use crate::tools::is_installed;

fn has_tools() -> bool {
    is_installed("node") && is_installed(llvm_tool("wasm-ld"))
}

fn narrowcast(folder: &Path, args: &str) {
    let args = Vec::from_iter(args.split(' '));
    run(folder, env!("CARGO_BIN_EXE_narrowcast"), &args);
}

#[test]
fn modules_without_imports_match_the_reference() {
    if !has_tools() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path();
    let cases = sample(&["nvfp4", "mxfp8", "stochastic", "rms_norm", "ggml/q3-k"]);
    let mut operations = Vec::new();
    for case in &cases {
        let builder = case.builder().target("wasm32".parse().unwrap());
        write(path, &builder.library(Library::Shared));
        for &(operation, _) in &case.operations {
            operations.push(format!("{}:{}", case.name, case.function(operation)));
        }
    }
    fs::write(path.join("run.mjs"), include_str!("run.mjs")).unwrap();
    for shares in [0, 3] {
        let mut node = Command::new("node");
        node.arg("run.mjs").args(&operations);
        let printed = succeeded(jobs::run(node, path, &cases, shares), "run.mjs");
        jobs::assert_match_the_reference(&cases, &printed, &format!("{shares} shares"));
    }
}

#[test]
fn the_javascript_example_runs() {
    const EXAMPLE: &str = include_str!("../../examples/wasm/quantize.mjs");
    if !has_tools() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path();
    fs::write(path.join("quantize.mjs"), EXAMPLE).unwrap();
    let after = |program: &str| {
        let mut lines = EXAMPLE.lines();
        lines
            .find_map(|line| line.strip_prefix(&format!("//     {program} ")))
            .unwrap()
    };
    // The second run must know the first one's files for its own.
    for _ in 0..2 {
        narrowcast(path, after("narrowcast"));
    }
    let printed = run(path, "node", &Vec::from_iter(after("node").split(' ')));
    assert_eq!(
        String::from_utf8(printed).unwrap(),
        "codes    69 114 125\nscales   122\nrestored 0.1015625 5 13\n"
    );
}

#[test]
fn c_passes_its_own_layout_and_is_refused_what_it_cannot_address() {
    const CHECK: &str = "const module = new WebAssembly.Module(fs.readFileSync('a.wasm'));
        new WebAssembly.Instance(module).exports.check()";
    if !has_tools() || !is_installed("clang") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path();
    for flags in [
        "-r mxfp8 --name=mxfp8 --target=wasm32-wasip1 --library=static",
        "-r ggml/q4-1 --name=q4_1 --target=wasm32-unknown-emscripten",
    ] {
        narrowcast(path, &format!("compile --input=f32 -o . {flags}"));
    }
    fs::write(path.join("wasm.c"), include_str!("wasm.c")).unwrap();
    let flags = [
        "--target=wasm32",
        "-std=c99",
        "-ffreestanding",
        "-mbulk-memory",
        "-c",
        "wasm.c",
    ];
    run(path, "clang", &[&STRICT[..], &flags].concat());
    let objects = ["wasm.o", "libmxfp8.a", "q4_1.o", "-o", "a.wasm"];
    let flags = ["--no-entry", "--fatal-warnings", "-zstack-size=1048576"];
    run(
        path,
        &llvm_tool("wasm-ld"),
        &[&flags[..], &objects].concat(),
    );
    let line = run(path, "node", &["--print", CHECK]);
    assert_eq!(String::from_utf8(line).unwrap(), "0\n", "a line of wasm.c");
}
