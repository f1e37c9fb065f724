//! `scripts/gpu-bundle`, cut down to one chip and one recipe, and the `run` that it writes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Fake, NARROWCAST, ROOT, Run};

fn make(folder: &Path, recipe: &str) -> Run {
    make_only(folder, ["--recipe", recipe])
}

fn make_only(folder: &Path, [flag, name]: [&str; 2]) -> Run {
    let flags = ["--chip=sm_90", flag, name, "--narrowcast", NARROWCAST];
    Run::of(
        Command::new(format!("{ROOT}/scripts/gpu-bundle"))
            .arg(folder)
            .args(flags),
    )
}

/// Runs the bundle, and reads the JSON that it leaves.
fn run(flags: &[&str], start: impl FnOnce(&mut Command) -> Run) -> (Run, Value) {
    static BUNDLE: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("gpu bundle");
        make(&folder, "torchao/float8-rowwise")
            .exits(0)
            .says("compiling 4 kernels for sm_90");
        folder
    });
    let out = TempDir::new().unwrap();
    let run = start(
        Command::new(BUNDLE.join("run"))
            .env("OUT", out.path())
            .args(["--mib=1", "--rows=2"])
            .args(flags),
    );
    let report = fs::read(out.path().join("narrowcast-gpu.json")).unwrap_or_default();
    (run, serde_json::from_slice(&report).unwrap_or_default())
}

#[test]
fn kernels_that_compute_pass() {
    let (run, report) = run(
        &["--backend=emulated-sm_90", "--large=1", "--seconds=3000"],
        Run::of,
    );
    run.exits(0)
        .says("5 of 5 checks of a kernel gave the reference's bytes");
    assert_eq!(
        json!([report["device"], report["timings"]]),
        json!(["no GPU: emulated-sm_90", {}])
    );
}

#[test]
fn a_fused_case_is_checked_and_is_timed_in_groups_without_a_peer() {
    let Some(fake) = Fake::cuda() else { return };
    let folder = TempDir::new().unwrap();
    make(folder.path(), "experts-both").exits(0);
    let start = || {
        let mut command = Command::new(folder.path().join("run"));
        command
            .current_dir(&folder)
            .args(["--mib=1", "--seconds=3000", "--json=all"]);
        command
    };
    Run::of(start().arg("--backend=emulated-sm_90"))
        .exits(0)
        .says("1 of 1 checks");
    // Each of 64 sets of buffers has room for the padding of 64 groups.
    let run = fake
        .run(start().env("FAKE_FREE", "2000000000"))
        .exits(1)
        .says("\nexperts-both ");
    assert!(!run.stdout.contains("not done"), "{}", run.stdout);
    let report: Value =
        serde_json::from_slice(&fs::read(folder.path().join("all")).unwrap()).unwrap();
    assert_eq!(report["timings"]["experts-both"]["groups"], 64);
}

#[test]
fn kernels_that_compute_nothing_fail_and_are_still_timed() {
    let Some(fake) = Fake::cuda() else { return };
    // A newer device falls back on the bundle's chip.
    let (run, report) = run(&["--seconds=3000"], |command| {
        fake.run(command.env("FAKE_ARCHITECTURE", "sm_100"))
    });
    let run = run
        .exits(1)
        .says("Fake GPU, kernels for sm_90")
        .says("0 of 5 checks")
        .says("\nfp8 row ");
    run.says("skipped: large torchao_float8_rowwise")
        .says("not done: torch.compile of fp8 row, fp8 row x 2 (");
    assert_eq!(
        report["failures"],
        json!(["checking torchao/float8-rowwise"])
    );
    assert_eq!(
        json!([report["device"], report["timings"]["fp8 row"]["bytes"]]),
        json!(["Fake GPU", 1 << 20])
    );
}

#[test]
fn selftest_runs_from_the_bundles_kernels() {
    let Some(fake) = Fake::cuda() else { return };
    let folder = TempDir::new().unwrap();
    make_only(folder.path(), ["--selftest", "fp8-tensor"]).exits(0);
    let run = fake.run(
        Command::new(folder.path().join("run"))
            .current_dir(&folder)
            .env("FAKE_ARCHITECTURE", "sm_100")
            .args(["--mib=1", "--rows=1", "--seconds=3000", "--json=all"]),
    );
    run.exits(1)
        .says("(sm_100), with code for sm_90")
        .says("\nfp8-tensor        FAILED")
        .says("FAILED: selftest");

    // A failure counts even if the deadline ends the program.
    let slow = "#!/bin/sh\n[ $1 = selftest ] && echo mxfp8 FAILED && exec sleep 600\n";
    fs::remove_file(folder.path().join("narrowcast")).unwrap();
    fs::write(folder.path().join("narrowcast"), slow).unwrap();
    Run::of(
        Command::new(folder.path().join("run"))
            .current_dir(&folder)
            .args(["--backend=emulated-sm_90", "--seconds=14", "--json=all"]),
    )
    .exits(1)
    .says("not done: selftest\nFAILED: selftest");
}

#[test]
fn what_the_deadline_cuts_off_is_named_and_is_no_success() {
    let (run, report) = run(&["--backend=emulated-sm_90", "--seconds=0"], Run::of);
    run.exits(3)
        .says("0 of 5 checks")
        .says("not done: checking torchao/float8-rowwise; checking large");
    assert_eq!(report["checks"][0]["result"], "not reached");
}

#[test]
fn a_check_that_does_not_end_fails() {
    let (run, _) = run(&["--backend=emulated-sm_90", "--patience=0.001"], Run::of);
    run.exits(1)
        .says("without an end")
        .says("FAILED: checking torchao/float8-rowwise");
}

#[test]
fn a_machine_that_cannot_run_the_bundle_is_told_why() {
    let Some(fake) = Fake::cuda() else { return };
    for (name, value, cause) in [
        ("FAKE_DEVICES", "0", "finds no GPU"),
        (
            "FAKE_ARCHITECTURE",
            "sm_86",
            "runs none of this bundle's chips",
        ),
    ] {
        run(&[], |command| fake.run(command.env(name, value)))
            .0
            .exits(1)
            .says(cause);
    }
    run(&["--chip=sm_80"], Run::of)
        .0
        .exits(1)
        .says("this bundle's chips are sm_90");
}

#[test]
fn a_wrong_folder_or_recipe_costs_nothing() {
    let folder = TempDir::new().unwrap();
    let listing = || fs::read_dir(folder.path()).unwrap().count();
    make(folder.path(), "mxfp9")
        .exits(1)
        .says("unknown recipe `mxfp9`: the choices are");
    assert_eq!(listing(), 0);
    fs::write(folder.path().join("run"), "mine").unwrap();
    make(folder.path(), "ocp/mxfp4")
        .exits(2)
        .says("holds other files");
    assert_eq!(listing(), 1);
}

#[test]
fn pytorchs_time_joins_the_table() {
    let Some(fake) = Fake::cuda() else { return };
    let folder = TempDir::new().unwrap();
    make(folder.path(), "torchao/float8-1x128").exits(0);
    let peer = r#"
import json, sys
print("a warning")
for label, (name, rows, columns, in_graph) in json.loads(sys.argv[1]).items():
    print(json.dumps({"label": label, "seconds": rows * 1e-6 if in_graph else 1e-6}))"#;
    fs::write(folder.path().join("peers.py"), peer).unwrap();
    let run = fake.run(
        Command::new(folder.path().join("run"))
            .current_dir(&folder)
            .args(["--mib=1", "--rows=16", "--seconds=3000", "--json=all"]),
    );
    let peers_cell = |label: &str| {
        let row = run.stdout.lines().find_map(|line| line.strip_prefix(label));
        row.unwrap().split_whitespace().nth(2)
    };
    // 2^19 values take 3 bytes each, and each 128 of them a scale of 4: 1,589,248 bytes in a
    // microsecond.
    assert_eq!(peers_cell("fp8 1x128  "), Some("1589"));
    assert_eq!(peers_cell("fp8 1x128 x 16"), Some("16.0"));
    assert!(!run.stdout.contains("not done"), "{}", run.stdout);
}
