use crate::support::Sandbox;

/// The kernels that a successful run lists.
fn kernels(report: &str) -> Vec<&str> {
    report
        .lines()
        .skip(1)
        .map(|line| line.strip_suffix(" ok").unwrap().trim())
        .collect()
}

#[test]
fn every_operation_packing_and_output_type_is_checked() {
    let report = Sandbox::new().succeeds(&["verify", "--recipe", "mxfp6"]);
    assert!(
        report.starts_with("ocp_mxfp6_e2m3 on ") && report.contains(" bf16 values"),
        "{report}"
    );
    let kernels = kernels(&report);
    assert_eq!(kernels.len(), 2 + 2 * 3 + 3);
    for kernel in [
        "quantize to unpacked",
        "dequantize dense to f32",
        "fake-quantize to f16",
    ] {
        assert!(kernels.contains(&kernel), "{report}");
    }
}

#[test]
fn one_operation_can_be_chosen() {
    let recipe =
        "recipe r { tile: [3, 5], format: int3, rounding: stochastic, scale: f16 = amax / 3 }";
    let args = [
        "verify", "-r", recipe, "--input", "f32", "--op", "quantize", "--seed", "7",
    ];
    let report = Sandbox::new().succeeds(&args);
    assert_eq!(
        kernels(&report),
        ["quantize to dense", "quantize to unpacked"]
    );
    assert!(report.contains("seed 7"), "{report}");
}

#[test]
fn an_exhaustive_run_quantizes_unless_told_otherwise() {
    let args = [
        "verify",
        "-r",
        "recipe r { format: e4m3 }",
        "--input",
        "f16",
        "--exhaustive",
    ];
    let report = Sandbox::new().succeeds(&args);
    assert!(report.contains("all 65536 f16 bit patterns"), "{report}");
    assert_eq!(kernels(&report), ["quantize to dense"]);
    let report = Sandbox::new().succeeds(&[&args[..], &["--op", "fake-quantize"]].concat());
    assert_eq!(kernels(&report), ["fake-quantize to f16"]);
}

#[test]
fn checking_the_reference_against_itself_is_pointed_out() {
    let printed = Sandbox::new().exits(
        0,
        &[
            "verify",
            "-r",
            "mxfp4",
            "--backend",
            "reference",
            "--exhaustive",
        ],
    );
    assert!(printed.stderr.contains("against itself"), "{printed:?}");
}

#[test]
fn inputs_are_generated_and_outputs_layouts_and_groups_are_checked() {
    let recipe = "recipe r { tile: [1, 16], format: e2m1, input up per element, input weight per column, input gain per tensor,
        output sum per element = input + up, x: sum * weight, scale: e4m3 = amax * gain, output seen per tensor = tensor.amax }";
    let args = [
        "verify",
        "-r",
        recipe,
        "--outputs",
        "rows+transposed",
        "--scale-layout",
        "128x4",
        "--grouped",
    ];
    let report = Sandbox::new()
        .succeeds(&[&args[..], &["--op", "quantize", "--with", "gain=0.25"]].concat());
    assert_eq!(
        kernels(&report),
        [
            "quantize rows+transposed to dense",
            "quantize rows+transposed to unpacked"
        ]
    );
}

#[test]
fn each_output_that_can_come_back_is_checked_on_its_own() {
    let args = [
        "verify",
        "-r",
        "mxfp8",
        "--exhaustive",
        "--op",
        "dequantize",
        "--outputs",
    ];
    let report = Sandbox::new().succeeds(&[&args[..], &["rows+columns"]].concat());
    assert_eq!(
        kernels(&report),
        [
            "dequantize dense to bf16",
            "dequantize columns dense to bf16"
        ]
    );
    Sandbox::new().fails(
        2,
        &[&args[..], &["transposed"]].concat(),
        "the row output of the transposed matrix",
    );
}
