//! The checks that `verify` has for GPUs pass on kernels that do compute.

use crate::support::Run;

#[test]
fn launches_on_awkward_addresses_and_large_tensors_pass() {
    let stochastic =
        "recipe r { tile: [3, 8], format: int3, rounding: stochastic, scale: f16 = amax / 3 }";
    let columns = "recipe r { tile: [*, 1], format: e4m3, scale: f32 = amax / 448 }";
    for (recipe, op, backend, large) in [
        ("nvfp4", "quantize", "emulated-gfx942", None),
        (
            stochastic,
            "quantize",
            "emulated-sm_90",
            Some("--large=200000"),
        ),
        (columns, "quantize", "emulated-sm_90", Some("--large=1")),
        ("nvfp4", "dequantize", "emulated-sm_90", Some("--large=1")),
        (
            "mxfp8",
            "fake-quantize",
            "emulated-sm_90",
            Some("--large=1"),
        ),
    ] {
        let args = ["verify", "-r", recipe, "--op", op, "--backend", backend];
        let report = Run::narrowcast(&[&args, large.as_slice()].concat())
            .exits(0)
            .stdout;
        assert!(report.ends_with(" ok\n"), "{report}");
    }
}
