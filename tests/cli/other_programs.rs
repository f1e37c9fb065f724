//! Checks that need more than Rust. `scripts/test` installs what they need.

use std::process::Command;

use crate::tensors::TensorFile;
use crate::tools::{in_environment, is_installed};

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn auto_works_on_a_cpu_without_the_vector_instructions() {
    if !is_installed("qemu-x86_64") {
        return;
    }
    let sandbox = TensorFile::small().in_sandbox();
    let emulated = |args: &[&str]| {
        let mut qemu = Command::new("qemu-x86_64");
        qemu.args(["-cpu", "qemu64", env!("CARGO_BIN_EXE_narrowcast")])
            .args(args);
        qemu.current_dir(sandbox.path(".")).output().unwrap()
    };
    let read = |name| std::fs::read(sandbox.path(name)).unwrap();
    for args in [
        ["quantize", "in", "--recipe=nvfp4"],
        ["dequantize", "native", "--dtype=f16"],
    ] {
        let output = emulated(&[&args[..], &["-o", "emulated"]].concat());
        assert!(output.status.success(), "{output:?}");
        sandbox.succeeds(&[&args[..], &["-o", "new"]].concat());
        assert_eq!(read("emulated"), read("new"), "{args:?}");
        std::fs::rename(sandbox.path("new"), sandbox.path("native")).unwrap();
    }

    let output = emulated(&[
        "quantize",
        "in",
        "-o",
        "refused",
        "--recipe",
        "nvfp4",
        "--backend",
        "cranelift",
    ]);
    let cause =
        "the cranelift back end cannot run here: the CPU lacks the `ssse3` vector instructions";
    assert!(
        String::from_utf8_lossy(&output.stderr).contains(cause),
        "{output:?}"
    );
    assert_eq!(output.status.code(), Some(1));
    assert!(!sandbox.path("refused").exists());
}

#[test]
#[cfg(all(feature = "mlir", target_os = "linux", target_arch = "x86_64"))]
fn llvm_works_on_cpus_with_only_sse() {
    if !is_installed("qemu-x86_64") {
        return;
    }
    // It rounds to integers and decodes f16, for which SSE2 has no instructions.
    let recipe = "--recipe=recipe r { tile: [1, 16], format: e2m1, scale: f16 = rint(amax) + floor(amax) + 1 }";
    let sandbox = TensorFile::small().in_sandbox();
    for (args, expected) in [
        (["quantize", "in", recipe], "narrow"),
        (["dequantize", "narrow", "--dtype=f16"], "wide"),
    ] {
        sandbox.succeeds(&[&args[..], &["--backend=reference", "-o", expected]].concat());
        for cpu in ["qemu64", "Nehalem"] {
            let mut qemu = Command::new("qemu-x86_64");
            qemu.args(["-cpu", cpu, env!("CARGO_BIN_EXE_narrowcast")])
                .args(args)
                .args(["--backend=llvm", "-o", cpu]);
            let output = qemu.current_dir(sandbox.path(".")).output().unwrap();
            assert!(output.status.success(), "{output:?}");
            let [found, expected] =
                [cpu, expected].map(|name| std::fs::read(sandbox.path(name)).unwrap());
            assert_eq!(found, expected, "{args:?} on {cpu}");
        }
    }
}

#[test]
fn pythons_safetensors_opens_the_output() {
    const PRINT_TENSORS: &str = "import sys, safetensors.numpy as st; \
        [print(name, t.dtype, t.shape, t.ravel().tolist()) for name, t in sorted(st.load_file(sys.argv[1]).items())]";
    let python = in_environment("bin/python");
    if !is_installed(&python) {
        return;
    }
    let sandbox = TensorFile::default()
        .with("w", &[2, 2], &[2688.0_f32, -448.0, 6.0, 3.0])
        .in_sandbox();
    let opened = |name| {
        let output = Command::new(&python)
            .args(["-c", PRINT_TENSORS])
            .arg(sandbox.path(name))
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    sandbox.succeeds(&["quantize", "in", "-o", "narrow", "--recipe", "nvfp4"]);
    let parts = [
        "w.codes uint8 (2, 1) [167, 87]",
        "w.global_scale float32 (1,) [1.0]",
        "w.scales uint8 (2, 1) [126, 56]",
    ];
    assert_eq!(Vec::from_iter(opened("narrow").lines()), parts);
    sandbox.succeeds(&["dequantize", "narrow", "-o", "restored"]);
    assert_eq!(
        opened("restored").trim_end(),
        "w float32 (2, 2) [2688.0, -448.0, 6.0, 3.0]"
    );
}
