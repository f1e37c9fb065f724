//! The only test that needs a GPU.

use crate::support::{Run, fixture};
use crate::tools::say_skipped;

#[test]
fn a_real_gpu_gives_the_references_bytes() {
    let devices = Run::narrowcast(&["devices", "--json"]).exits(0).json();
    for (backend, stored_chip, operations) in [
        (
            "cuda",
            "sm_90",
            &["quantize", "dequantize", "fake_quantize", "fused"][..],
        ),
        ("hip", "gfx942", &["quantize"]),
    ] {
        let Some(chips) = devices[backend]["chips"]
            .as_array()
            .filter(|chips| !chips.is_empty())
        else {
            say_skipped(&format!(
                "there is no GPU for {backend}: {}",
                devices[backend]
            ));
            continue;
        };
        if chips.iter().any(|chip| chip == stored_chip) {
            for operation in operations {
                Run::narrowcast(&[
                    "verify",
                    "--kernel",
                    &fixture(&format!("{operation}_{stored_chip}")),
                ])
                .exits(0);
            }
        } else if !cfg!(feature = "mlir") {
            say_skipped(&format!(
                "the GPU runs no kernel for {stored_chip}, and this build compiles none"
            ));
        }
        if cfg!(feature = "mlir") {
            for recipe in [
                "mxfp8",
                "nvfp4",
                "torchao/float8-128x128",
                "torchao/float8-rowwise",
            ] {
                Run::narrowcast(&["verify", "-r", recipe, "--backend", backend]).exits(0);
            }
        }
    }
}
