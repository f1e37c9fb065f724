//! PTX, through NVIDIA's assembler and disassembler.

use std::process::Command;

use narrowcast::{Chip, Dtype, GpuBinary, Kernel, Operation, Outputs, Recipe, ScaleLayout};
use tempfile::TempDir;

use crate::chips::fused::Fused;
use crate::chips::sass::hot_path;
use crate::chips::{check_fused, check_kernels, compile};
use crate::tools::{in_environment, is_installed};

/// How many loads a thread takes for the partial results of a tensor-wide reduction.
const PARTIAL_LOADS: usize = 2;

fn ptx(binary: &GpuBinary) -> &str {
    std::str::from_utf8(binary.code()).unwrap()
}

/// Writes `kernel.cubin`, and fails on a spill or any other use of local memory.
fn assemble(binary: &GpuBinary, flags: &[&str]) -> Result<TempDir, String> {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("kernel.ptx"), binary.code()).unwrap();
    let target = ptx(binary)
        .lines()
        .find_map(|line| line.strip_prefix(".target "))
        .unwrap();
    let mut ptxas = Command::new(in_environment("cuda/bin/ptxas"));
    ptxas.args([
        "--gpu-name",
        target,
        "--warn-on-spills",
        "--warn-on-local-memory-usage",
        "--warning-as-error",
    ]);
    let output = ptxas
        .args(flags)
        .args(["kernel.ptx", "-o", "kernel.cubin"])
        .current_dir(&folder)
        .output()
        .unwrap();
    if output.status.success() {
        Ok(folder)
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into_owned())
    }
}

/// An instruction that flushes subnormals, is approximate, or leaves the assembler free to fuse it
/// with another. Some assemblers fuse a sum of pairs whatever it says.
fn inexact_instruction(ptx: &str) -> Option<&str> {
    ptx.split_whitespace().find(|word| {
        let parts: Vec<&str> = word.split('.').collect();
        let may_fuse = matches!(
            parts[..],
            [
                "add" | "sub" | "mul",
                "f32" | "f32x2" | "f16" | "f16x2" | "bf16" | "bf16x2"
            ] | ["add" | "sub", _, "f32x2"]
        );
        may_fuse
            || parts[1..]
                .iter()
                .any(|part| ["ftz", "approx", "full"].contains(part))
    })
}

fn check_ptx(binary: &GpuBinary) -> Result<(), String> {
    match inexact_instruction(ptx(binary)) {
        Some(instruction) => Err(format!("`{instruction}` is not exact")),
        None => assemble(binary, &[]).map(drop),
    }
}

#[test]
fn every_preset_assembles_without_spills() {
    if is_installed(in_environment("cuda/bin/ptxas")) {
        check_kernels("sm_", check_ptx);
    }
}

#[test]
fn fused_kernels_assemble_without_spills() {
    if is_installed(in_environment("cuda/bin/ptxas")) {
        check_fused("sm_", check_ptx);
    }
}

#[test]
fn the_checks_can_fail() {
    assert_eq!(
        inexact_instruction("mul.rn.f32 a; add.s32 b; add.f32 c;"),
        Some("add.f32")
    );
    assert_eq!(
        inexact_instruction("mul.rn.f32x2 a; add.rn.f32x2 b;"),
        Some("add.rn.f32x2")
    );
    assert_eq!(
        inexact_instruction("div.approx.f32 a;"),
        Some("div.approx.f32")
    );
    if is_installed(in_environment("cuda/bin/ptxas")) {
        let binary = compile("nvfp4", Operation::Quantize, Dtype::Bf16, Chip::Sm90);
        let fault = assemble(
            &binary,
            &["--override-directive-values", "--maxrregcount=24"],
        )
        .unwrap_err();
        assert!(fault.contains("spill"), "{fault}");
    }
}

/// The fused multiply-adds in the machine code that one release's assembler makes of some PTX.
fn fused_products(ptxas: &str, ptx: &str) -> usize {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("kernel.ptx"), ptx).unwrap();
    let run = |program: &str, args: &[&str]| {
        let output = Command::new(in_environment(program))
            .args(args)
            .current_dir(&folder)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let target = ptx
        .lines()
        .find_map(|line| line.strip_prefix(".target "))
        .unwrap();
    run(
        ptxas,
        &["--gpu-name", target, "kernel.ptx", "-o", "kernel.cubin"],
    );
    run("cuda/bin/nvdisasm", &["-c", "kernel.cubin"])
        .matches(" FFMA")
        .count()
}

#[test]
fn no_assembler_fuses_a_product_with_a_sum_for_blackwell() {
    let assemblers = [
        "cuda-12.8/nvidia/cuda_nvcc/bin/ptxas",
        "cuda-13.0/nvidia/cu13/bin/ptxas",
        "cuda/bin/ptxas",
    ];
    if !assemblers
        .iter()
        .all(|ptxas| is_installed(in_environment(ptxas)))
    {
        return;
    }
    // It neither divides nor takes a root, so it has no fused multiply-add of its own.
    let recipe = "recipe r { input a per tensor, format: int8, element: x * a + 0.3 - x * x * 2 }";
    for chip in [Chip::Sm100a, Chip::Sm120] {
        let binary = compile(recipe, Operation::Quantize, Dtype::F32, chip);
        assert!(
            ptx(&binary).contains("mul.rn.f32x2"),
            "{chip} no longer multiplies pairs"
        );
        for ptxas in assemblers {
            assert_eq!(fused_products(ptxas, ptx(&binary)), 0, "{ptxas} for {chip}");
        }
    }
    // The check sees the fault in a kernel that has sums of pairs.
    let faulty = include_str!("sums_of_pairs.ptx");
    assert_ne!(fused_products(assemblers[1], faulty), 0);
}

#[test]
fn chips_use_the_conversions_that_they_have() {
    let cases = [
        ("mxfp8", Chip::Sm75, None),
        ("mxfp8", Chip::Sm80, None),
        ("mxfp8", Chip::Sm89, Some("e4m3x2")),
        ("ocp/mxfp8-e5m2", Chip::Sm90, Some("e5m2x2")),
        ("mxfp6", Chip::Sm90, Some("e4m3x2")),
        ("mxfp4", Chip::Sm90, None),
        ("mxfp6", Chip::Sm100a, Some("e2m3x2")),
        ("mxfp4", Chip::Sm100a, Some("e2m1x2")),
        ("mxfp4", Chip::Sm120, Some("e2m1x2")),
        ("mxfp4", Chip::Sm100f, Some("e2m1x2")),
        ("mxfp4", Chip::Sm120f, Some("e2m1x2")),
        // The instruction rounds otherwise, and saturates.
        ("gguf/mxfp4", Chip::Sm100a, None),
        (
            "recipe r { format: e5m2, overflow: ieee }",
            Chip::Sm90,
            None,
        ),
    ];
    for (recipe, chip, wanted) in cases {
        let binary = compile(recipe, Operation::Quantize, Dtype::F32, chip);
        let found = ptx(&binary)
            .split("cvt.rn.satfinite.")
            .nth(1)
            .and_then(|rest| rest.split('.').next());
        assert_eq!(found, wanted, "{recipe} for {chip}");
    }
}

/// The machine code of a pass's function for aligned tensors.
fn listing(binary: &GpuBinary, pass: &str) -> String {
    let folder = assemble(binary, &["--entry", &format!("narrowcast_{pass}_aligned")]).unwrap();
    let mut nvdisasm = Command::new(in_environment("cuda/bin/nvdisasm"));
    String::from_utf8(
        nvdisasm
            .args(["-c", "kernel.cubin"])
            .current_dir(&folder)
            .output()
            .unwrap()
            .stdout,
    )
    .unwrap()
}

/// With `--nocapture`, this prints the first table of docs/gpu.md.
#[test]
fn hopper_kernels_have_wide_loads_and_few_instructions() {
    if !is_installed(in_environment("cuda/bin/nvdisasm")) {
        return;
    }
    let by_column =
        "recipe by_column { tile: [*, 1], format: e4m3, scale: f32 = amax / format.max }";
    let cases = [
        ("mxfp8", "held", 8.0),
        ("torchao/float8-1x128", "held", 14.0),
        ("torchao/float8-128x128", "held", 14.0),
        ("torchao/float8-rowwise", "held", 8.0),
        ("torchao/float8-tensorwise", "streamed", 8.0),
        (by_column, "streamed", 16.0),
        ("mxfp4", "held", 18.0),
        ("gguf/q8-0", "held", 13.0),
        ("torchao/int4-asymmetric", "held", 26.0),
    ];
    for (recipe, pass, most) in cases {
        let binary = compile(recipe, Operation::Quantize, Dtype::Bf16, Chip::Sm90);
        let listing = listing(&binary, pass);
        let path = hot_path(&listing);
        let count = |opcode: &str| {
            path.iter()
                .filter(|instruction| instruction.contains(opcode))
                .count()
        };

        let has_partials = ptx(&binary).contains("narrowcast_survey");
        let elements = 8 * (count("LDG.E.128") - PARTIAL_LOADS * usize::from(has_partials));
        assert!(
            elements >= 32,
            "{recipe} has fewer than four loads of 16 bytes"
        );
        let is_fp8 = *binary.recipe().format() == narrowcast::Format::E4M3;
        if is_fp8 {
            assert_eq!(
                (2 * count("F2FP.SATFINITE.E4M3"), 8 * count("STG.E.64")),
                (elements, elements),
                "{recipe}"
            );
        }
        let each = path.len() as f64 / elements as f64;
        println!(
            "{:32} {:5} instructions for {elements} elements: {each:.1}",
            binary.recipe().name(),
            path.len()
        );
        assert!(
            each <= most,
            "{recipe} takes {each} instructions for each element"
        );
    }
}

/// With `--nocapture`, this prints the table for NVFP4. By their data sheets, an H100 has 25
/// instructions for each element and a B200 12.
#[test]
fn nvfp4_has_wide_stores_and_few_instructions() {
    if !is_installed(in_environment("cuda/bin/nvdisasm")) {
        return;
    }
    let (plain, blocked) = (ScaleLayout::RowMajor, ScaleLayout::Blocked128x4);
    let cases = [
        ("nvfp4", plain, Outputs::Rows, [20.0, 11.0]),
        ("nvfp4", blocked, Outputs::Rows, [20.5, 12.0]),
        (
            "transformer-engine/nvfp4-gradients",
            blocked,
            Outputs::Rows,
            [28.0, 26.5],
        ),
        (
            "transformer-engine/nvfp4-inputs",
            blocked,
            Outputs::Transposed,
            [33.0, 24.0],
        ),
    ];
    for (recipe, layout, outputs, most) in cases {
        let builder = Kernel::builder(
            &Recipe::preset(recipe).unwrap(),
            Operation::Quantize,
            Dtype::Bf16,
        );
        let builder = builder.scale_layout(layout).outputs(outputs);
        for (chip, most) in [Chip::Sm90, Chip::Sm100a].into_iter().zip(most) {
            let listing = listing(&builder.clone().compile_for(chip).unwrap(), "held");
            let path = hot_path(&listing);
            let count = |opcode| path.iter().filter(|own| own.contains(opcode)).count();
            assert_eq!(
                count("LDG.E.128"),
                64 / 8 + PARTIAL_LOADS,
                "{recipe} for {chip}"
            );
            if outputs == Outputs::Rows {
                assert_eq!(count("STG.E.64"), 64 / 16, "{recipe} for {chip}");
            }
            let each = path.len() as f64 / 64.0;
            println!(
                "{recipe:36} {layout:9} {outputs:10} {chip:7} {:5} instructions: {each:.1}",
                path.len()
            );
            assert!(
                each <= most,
                "{recipe} takes {each} instructions for each element on {chip}"
            );
        }
    }
}

/// With `--nocapture`, this prints the table of fused kernels.
#[test]
fn fused_hopper_kernels_read_once_and_have_few_instructions() {
    if !is_installed(in_environment("cuda/bin/nvdisasm")) {
        return;
    }
    // Each has the elements of a thread, the arrays that it reads for them, and the most
    // instructions for each.
    let cases = [
        ("128x4", "held", 32, 1, 10.0),
        ("grouped", "held", 32, 1, 13.0),
        ("transposed", "held", 64, 1, 18.0),
        ("columns", "held", 64, 1, 19.0),
        ("blockwise", "held", 64, 1, 24.0),
        ("rowwise", "gather", 64, 1, 9.0),
        ("rowwise", "streamed", 64, 1, 13.0),
        ("silu", "held", 32, 2, 64.0),
        ("rotation", "held", 64, 1, 36.0),
        ("delayed", "streamed", 32, 1, 13.0),
        // The cast alone: a fit has chosen the scales.
        ("search", "held", 32, 1, 30.0),
    ];
    for (name, pass, elements, arrays, most) in cases {
        let fused = Fused::all()
            .into_iter()
            .find(|fused| fused.name == name)
            .unwrap();
        let listing = listing(&fused.compile(Dtype::Bf16, Chip::Sm90), pass);
        let path = hot_path(&listing);
        let loads = path
            .iter()
            .filter(|instruction| instruction.contains("LDG.E.128"))
            .count();
        assert_eq!(8 * loads, elements * arrays, "{name}");
        let each = path.len() as f64 / elements as f64;
        println!(
            "{name:32} {:5} instructions for {elements} elements: {each:.1}",
            path.len()
        );
        assert!(
            each <= most,
            "{name} takes {each} instructions for each element"
        );
    }
}
