//! Code objects, through LLVM's object tools.

use std::path::Path;
use std::process::Command;

use narrowcast::{Chip, Dtype, GpuBinary, Operation};
use tempfile::NamedTempFile;

use crate::chips::{check_fused, check_kernels, chips, compile};

/// These come with the MLIR that the test was built against.
fn inspect(tool: &str, flags: &[&str], binary: &GpuBinary) -> String {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, binary.code()).unwrap();
    let tool = Path::new(env!("MLIR_SYS_220_PREFIX"))
        .join("bin")
        .join(tool);
    let output = Command::new(tool)
        .args(flags)
        .arg(file.path())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn check_object(binary: &GpuBinary) -> Result<(), String> {
    let report = inspect(
        "llvm-readelf",
        &["--file-header", "--dyn-syms", "--notes"],
        binary,
    );
    let values = |key: &'static str| {
        report
            .lines()
            .filter_map(move |line| Some(line.split_once(key)?.1.trim()))
    };
    let manifest = binary.manifest();
    let faults = [
        (
            !values("Type:").any(|kind| kind.starts_with("DYN")),
            "it is not linked",
        ),
        (
            !values("amdhsa.target:").any(|target| target.ends_with(binary.chip().name())),
            "it is for another chip",
        ),
        (
            values(" UND").any(|symbol| !symbol.is_empty()),
            "it needs a symbol from elsewhere",
        ),
        (
            !values(".name:").all(|entry| manifest.contains(entry)),
            "the manifest lacks an entry",
        ),
        (
            values(".wavefront_size:").next() != Some("64"),
            "its waves are not of 64 threads",
        ),
        (
            values(".private_segment_fixed_size:").any(|bytes| bytes != "0"),
            "it spills to memory",
        ),
    ];
    faults
        .iter()
        .find(|(is_so, _)| *is_so)
        .map_or(Ok(()), |(_, fault)| Err(format!("{fault}\n{report}")))
}

#[test]
fn every_preset_links_to_a_code_object_without_spills() {
    check_kernels("gfx", check_object);
}

#[test]
fn fused_kernels_link_without_spills() {
    check_fused("gfx", check_object);
}

#[test]
fn chips_have_wide_loads_and_use_the_conversions_that_they_have() {
    let fnuz = "recipe r { tile: [1, 32], format: e4m3fnuz, scale: f32 = amax / format.max }";
    let cases = [
        ("mxfp8", Chip::Gfx90a, None),
        (fnuz, Chip::Gfx942, Some("v_cvt_pk_fp8_f32")),
        ("mxfp8", Chip::Gfx942, Some("v_cvt_pk_fp8_f32")),
        ("mxfp4", Chip::Gfx942, None),
        ("ocp/mxfp8-e5m2", Chip::Gfx950, Some("v_cvt_pk_bf8_f32")),
        ("mxfp4", Chip::Gfx950, Some("v_cvt_scalef32_pk_fp4_f32")),
        // Its largest code is NaN to the instruction.
        (fnuz, Chip::Gfx950, None),
    ];
    for (recipe, chip, wanted) in cases {
        let binary = compile(recipe, Operation::Quantize, Dtype::Bf16, chip);
        let code = inspect(
            "llvm-objdump",
            &["--disassemble-symbols=narrowcast_held_aligned"],
            &binary,
        );
        let is_conversion = |word: &&str| word.starts_with("v_cvt_") && word.contains("_pk_");
        assert_eq!(
            code.split_whitespace().find(is_conversion),
            wanted,
            "{recipe} for {chip}"
        );
        assert!(
            code.matches("global_load_dwordx4").count() >= 4,
            "{recipe} for {chip}"
        );
    }
}

#[test]
fn kernels_keep_subnormals() {
    for chip in [Chip::Gfx90a, Chip::Gfx942, Chip::Gfx950] {
        let binary = compile("mxfp8", Operation::Quantize, Dtype::F32, chip);
        let descriptor = inspect(
            "llvm-objdump",
            &["--section=.rodata", "--disassemble"],
            &binary,
        );
        assert!(
            descriptor.contains(".amdhsa_float_denorm_mode_32 3"),
            "{descriptor}"
        );
        assert!(
            descriptor.contains(".amdhsa_float_denorm_mode_16_64 3"),
            "{descriptor}"
        );
    }
}

#[test]
fn a_product_that_is_rounded_to_f16_keeps_the_sign_of_zero() {
    let recipe = "recipe r { tile: [1, 32], format: int4, scale: f16 = tile.peak / -8 }";
    for chip in chips("gfx") {
        for operation in [Operation::Quantize, Operation::Dequantize] {
            let code = inspect(
                "llvm-objdump",
                &["--disassemble"],
                &compile(recipe, operation, Dtype::F16, chip),
            );
            // The mixed instructions add +0 to the product.
            assert!(
                code.contains("_f16_f32") && !code.contains("_mix"),
                "{operation} for {chip}"
            );
        }
    }
}
