//! `narrowcast selftest`, on the emulator and on fake drivers, whose kernels compute nothing.

use crate::support::{Fake, Run};

#[test]
fn right_kernels_pass() {
    let args = [
        "selftest",
        "NVFP4",
        "mxfp8-experts",
        "--backend=emulated-sm_100f",
    ];
    let report = Run::narrowcast(&args).exits(0).stdout;
    let lines = Vec::from_iter(report.lines().skip(1));
    assert_eq!(
        lines,
        [
            "emulated-sm_100f: no GPU runs, and nothing is timed",
            "",
            "mxfp8-experts     ok",
            "nvfp4             ok",
            "",
            "All kernels give the reference evaluator's bytes."
        ]
    );
}

#[test]
fn wrong_bytes_fail_and_are_still_timed() {
    let Some(fake) = Fake::cuda() else { return };
    let settings = [("FAKE_ARCHITECTURE", "sm_103")];
    let run = fake
        .narrowcast(
            &settings,
            &["selftest", "fp8-row", "--size=1MiB", "--rows=1,3"],
        )
        .exits(1);
    for words in [
        "cuda: Fake GPU (sm_103), with code for sm_100f",
        "fp8-row           FAILED",
        "codes: ",
        "1 failed.",
    ] {
        assert!(run.stdout.contains(words), "{}", run.stdout);
    }
    let cells = |start: &str| {
        let line = run.stdout.lines().find(|line| line.starts_with(start));
        Vec::from_iter(line.unwrap().split_whitespace())
    };
    assert_eq!(
        cells("kernel").join(" "),
        "kernel bytes GB/s of a copy us at 1 us at 3"
    );
    let figures = cells("fp8-row").into_iter().skip(2).map(str::parse::<f64>);
    assert_eq!(figures.flatten().filter(|own| own.is_finite()).count(), 4);
    assert!(run.named("copy").count() > 0);
}

#[test]
fn a_drivers_error_is_in_the_report() {
    let Some(fake) = Fake::cuda() else { return };
    let run = fake
        .narrowcast(&[("FAKE_FAIL", "load")], &["selftest", "fp8-row", "mxfp6"])
        .exits(1);
    assert_eq!(
        run.stdout.matches("cuModuleLoadDataEx").count(),
        2,
        "{}",
        run.stdout
    );
}

#[test]
fn it_needs_a_gpu() {
    Run::narrowcast(&["selftest", "--backend=cranelift"])
        .exits(2)
        .says("no GPU back end");
    Run::narrowcast(&["selftest", "nvfp5"])
        .exits(2)
        .says("nvfp4-gradients");
}
