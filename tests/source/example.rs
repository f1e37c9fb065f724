//! `examples/epilogue`, and every chip's conversions, under the vendors' compilers.

use std::fs;
use std::path::Path;
use std::process::Command;

use narrowcast::{Backend, Chip, Dtype, Operation, Part, Recipe};
use tempfile::TempDir;

use super::{header, succeed};
use crate::backends::RUNS_ALL;
use crate::sample::Setting;
use crate::support::{Setup, Wide, recipe};
use crate::tools::{in_environment, is_installed};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/epilogue");

fn folder_with_headers(chip: Chip) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for name in ["mxfp8", "nvfp4"] {
        let setting = Setting::new(&Recipe::preset(name).unwrap(), Dtype::F32, Dtype::F32);
        let text = header(name, &setting, Some(chip), Operation::ALL).unwrap();
        fs::write(folder.path().join(format!("{name}.h")), text).unwrap();
    }
    folder
}

#[test]
fn the_example_gives_the_references_bytes_on_threads() {
    if !is_installed("c++") {
        return;
    }
    let folder = folder_with_headers(Chip::Sm100a);
    let object = folder.path().join("example.so");
    succeed(
        Command::new("c++")
            .args([
                "-std=c++20",
                "-O2",
                "-march=native",
                "-shared",
                "-fPIC",
                "-pthread",
                "-I",
                EXAMPLE,
                "-I",
            ])
            .args([folder.path(), Path::new("-o"), &object])
            .arg(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/tests/source/on_threads.cpp"
            )),
    );

    // With so few bits, no product or sum rounds.
    let (m, n, k) = (3, 512, 8);
    let number = |at: usize| (at * at % 61) as f32 / 8.0 - 3.0;
    let a = Vec::from_iter((0..m * k).map(number));
    let b = Vec::from_iter((0..k * n).map(|at| number(at) * (1 << (at % n / 48)) as f32));
    let product =
        |at: usize| (0..k).fold(0.0, |sum, i| sum + a[at / n * k + i] * b[i * n + at % n]);
    let products = Vec::from_iter((0..m * n).map(product));
    let amax = products
        .iter()
        .fold(0.0, |most: f32, value| most.max(value.abs()));
    let [mxfp8, nvfp4] = ["mxfp8", "nvfp4"].map(|name| {
        let reference = Setup::new(&Recipe::preset(name).unwrap(), Backend::Reference);
        reference.quantize(&Wide::from_values(Dtype::F32, &[m, n], &products))
    });
    let parts = [Part::Codes, Part::Scales, Part::GlobalScale];
    let wanted = [
        &parts.map(|part| mxfp8.parts.get(part))[..2],
        &parts.map(|part| nvfp4.parts.get(part)),
    ]
    .concat();
    let wanted = Vec::from_iter(wanted.into_iter().flatten().cloned());

    let mut got = Vec::from_iter(wanted.iter().map(|bytes| vec![0; bytes.len()]));
    let addresses = Vec::from_iter(got.iter_mut().map(|bytes| bytes.as_mut_ptr()));
    type Run = unsafe extern "C" fn(*const f32, *const f32, i32, i32, i32, f32, *const *mut u8);
    // SAFETY: that is the function's signature, and the buffers fit the shape.
    unsafe {
        let library = libloading::Library::new(&object).unwrap();
        let run = library.get::<Run>("run").unwrap();
        run(
            a.as_ptr(),
            b.as_ptr(),
            m as i32,
            n as i32,
            k as i32,
            amax,
            addresses.as_ptr(),
        );
    }
    assert_eq!(got, wanted);
}

/// The example, and a kernel that converts to and from each format that any chip has instructions
/// for. It also takes a square root and a sum.
fn write_kernels(folder: &Path, chip: Chip) {
    let formats = [
        "f16", "bf16", "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz", "e2m3", "e3m2", "e2m1",
    ];
    let mut text = "#include \"matmul.cu\"\n".to_owned();
    let mut calls = String::new();
    for format in formats {
        let recipe = recipe(&format!("format: {format}, element: x * x + sqrt(x)"));
        text += &header(
            format,
            &Setting::new(&recipe, Dtype::F32, Dtype::F32),
            Some(chip),
            &Operation::ALL[..2],
        )
        .unwrap();
        calls += &format!("*x = {format}_decode({format}_encode(*x)); x++;\n");
    }
    text += &format!("extern \"C\" __global__ void convert(float *x) {{\n{calls}}}\n");
    fs::write(folder.join("all.cu"), text).unwrap();
}

/// Checks a chip's assembly for instructions that it must have and must not have.
fn check_assembly(folder: &Path, chip: Chip, has: &[&str], lacks: &[&str]) {
    let text = fs::read_to_string(folder.join("all.s")).unwrap();
    has.iter()
        .for_each(|word| assert!(text.contains(word), "{chip} lacks {word}"));
    lacks
        .iter()
        .for_each(|word| assert!(!text.contains(word), "{chip} has {word}"));
}

#[test]
fn the_example_compiles_as_cuda_with_the_chips_conversions() {
    let [nvcc, ptxas] = ["cuda/bin/nvcc", "cuda/bin/ptxas"].map(in_environment);
    if !is_installed(&nvcc) {
        return;
    }
    let fp8 = ["satfinite.e4m3x2.f32", "f16x2.e5m2x2"];
    let fp4 = [
        "satfinite.e2m1x2.f32",
        "f16x2.e2m1x2",
        "satfinite.e3m2x2.f32",
        "f16x2.e2m3x2",
    ];
    let chips: [(_, _, &[&str]); _] = [
        (Chip::Sm90, "sm_90", &fp8),
        (Chip::Sm100a, "sm_100a", &fp4),
        (Chip::Sm100f, "sm_103f", &fp4),
        (Chip::Sm120, "sm_120a", &fp4),
        (Chip::Sm120f, "sm_120f", &fp4),
        (Chip::Sm80, "sm_80", &["cvt.rn.f16.f32"]),
        (Chip::Sm89, "sm_89", &fp8),
        // A header also serves chips that it does not name.
        (Chip::Sm100a, "sm_80", &["div.rn.f32"]),
    ];
    for &(chip, architecture, conversions) in &chips[..if *RUNS_ALL { chips.len() } else { 3 }] {
        let folder = folder_with_headers(chip);
        write_kernels(folder.path(), chip);
        let architecture = format!("-arch={architecture}");
        let nvcc_args = [
            &architecture,
            "-Werror=all-warnings",
            "-I.",
            "-I",
            EXAMPLE,
            "-ptx",
            "all.cu",
            "-o",
            "all.s",
        ];
        succeed(Command::new(&nvcc).args(nvcc_args).current_dir(&folder));
        succeed(
            Command::new(&ptxas)
                .args([&architecture, "all.s"])
                .current_dir(&folder),
        );
        // The assembler may fuse a sum that names no rounding.
        check_assembly(
            folder.path(),
            chip,
            conversions,
            &[
                "add.f32", "sub.f32", ".approx", ".ftz", "div.full", ".local",
            ],
        );
    }
}

#[test]
fn the_example_compiles_as_hip_with_the_chips_conversions() {
    if !is_installed("clang-22") {
        return;
    }
    let chips: [(_, &[&str]); _] = [
        (
            Chip::Gfx950,
            &[
                "v_cvt_pk_fp8_f32",
                "v_cvt_scalef32_pk_fp4_f32",
                "v_cvt_scalef32_pk_f32_fp4",
            ],
        ),
        (Chip::Gfx942, &["v_cvt_pk_bf8_f32", "v_cvt_pk_f32_fp8"]),
        (Chip::Gfx90a, &["v_cvt_f16_f32"]),
    ];
    for &(chip, conversions) in &chips[..if *RUNS_ALL { chips.len() } else { 2 }] {
        let folder = folder_with_headers(chip);
        write_kernels(folder.path(), chip);
        succeed(
            Command::new("clang-22")
                .args([
                    "-x",
                    "hip",
                    "-O3",
                    "-nogpulib",
                    "--cuda-device-only",
                    "--rocm-path=/usr",
                    "-S",
                    "-I.",
                    "-I",
                    EXAMPLE,
                ])
                // Debian's HIP headers are older than this compiler, which no longer defines it.
                .arg("-D__AMDGCN_WAVEFRONT_SIZE=64")
                .args([&format!("--offload-arch={chip}"), "all.cu", "-o", "all.s"])
                .current_dir(&folder),
        );
        check_assembly(
            folder.path(),
            chip,
            conversions,
            &["v_fma_mix", "scratch_store"],
        );
    }
}
