//! Many kernels linked into one C program, on this CPU or under QEMU.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use std::fs;
use std::process::{Command, Output};

use narrowcast::abi::Status;
use narrowcast::aot::{Builder, Library, X86Level};
use narrowcast::{Backend, Dtype, Kernel, Operation, Recipe};
use object::{Object, ObjectSymbol};
use tempfile::TempDir;

use crate::aot::cases::{CASES, Call, Case, sample};
use crate::aot::jobs;
use crate::aot::support::{BACKENDS, STRICT, preset, run, succeeded, write};
use crate::backends::half;
use crate::tools::{in_environment, is_installed};

const RISCV64_FOR_LLVM: [&str; 3] = ["riscv64-linux-gnu-gcc", "-static", "-DSPILLED_BYTES=32768"];

/// `run.c`, linked with some cases' kernels.
struct Program<'a> {
    folder: TempDir,
    cases: Vec<&'a Case>,
}

impl<'a> Program<'a> {
    fn new(
        cases: impl IntoIterator<Item = &'a Case>,
        choose: impl Fn(Builder) -> Builder,
        compiler: &[&str],
    ) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let cases = Vec::from_iter(cases);
        cases
            .iter()
            .for_each(|case| write(folder.path(), &choose(case.builder())));
        Self::link(folder, cases, compiler)
    }

    fn link(folder: TempDir, cases: Vec<&'a Case>, compiler: &[&str]) -> Self {
        let mut includes = String::new();
        let mut table = String::new();
        for case in &cases {
            includes += &format!("#include \"{}.h\"\n", case.name);
            for &(operation, _) in &case.operations {
                table += &format!(" OPERATION({}, {})", case.name, case.function(operation));
            }
        }
        fs::write(
            folder.path().join("kernels.h"),
            format!("{includes}#define OPERATIONS{table}\n"),
        )
        .unwrap();
        fs::write(folder.path().join("run.c"), include_str!("run.c")).unwrap();
        let objects: Vec<String> = cases
            .iter()
            .map(|case| format!("{}.o", case.name))
            .collect();
        let mut args = [
            &STRICT[..],
            &["-std=c99", "-pthread", "-Wl,--fatal-warnings", "run.c"],
            &compiler[1..],
        ]
        .concat();
        args.extend(objects.iter().map(String::as_str));
        run(folder.path(), compiler[0], &args);
        Self { folder, cases }
    }

    fn output(&self, runner: &[&str], threads: u64) -> Output {
        let mut command = Command::new("env");
        command.args(runner).arg("./a.out");
        jobs::run(command, self.folder.path(), &self.cases, threads)
    }

    fn assert_matches_the_reference(&self, runner: &[&str], what: &str) {
        for threads in [0, 3] {
            let what = format!("{what}, {threads} threads");
            let printed = succeeded(self.output(runner, threads), &what);
            jobs::assert_match_the_reference(&self.cases, &printed, &what);
        }
    }

    /// Each object exports its header's functions, and needs at most `memcpy`.
    fn assert_symbols(&self, backend: Backend) {
        for case in &self.cases {
            let path = self.folder.path().join(&case.name);
            let bytes = fs::read(path.with_extension("o")).unwrap();
            let object = object::File::parse(&bytes[..]).unwrap();
            let header = fs::read_to_string(path.with_extension("h")).unwrap();
            let names = |is_defined: bool| {
                let symbols = object
                    .symbols()
                    .filter(|symbol| symbol.is_global() && symbol.is_definition() == is_defined);
                symbols
                    .map(|symbol| symbol.name().unwrap())
                    .collect::<std::collections::BTreeSet<_>>()
            };
            let declarations = header.lines().filter(|line| line.starts_with("int"));
            assert_eq!(
                names(true),
                declarations
                    .map(|line| line.split([' ', '(']).nth(1).unwrap())
                    .collect()
            );
            assert!(
                names(false)
                    .iter()
                    .all(|&name| name == "memcpy" && backend == Backend::Llvm),
                "{:?}",
                names(false)
            );
        }
    }

    fn assert_refuses(&self, runner: &[&str]) {
        let output = self.output(runner, 0);
        assert_eq!(
            output.status.code(),
            Some(-(Status::UnsupportedCpu as i32)),
            "{runner:?}: {output:?}"
        );
    }
}

fn for_triple(triple: &str, backend: Backend) -> impl Fn(Builder) -> Builder {
    move |builder| builder.target(triple.parse().unwrap()).backend(backend)
}

/// LLVM compiles slowly, so some targets share the cases.
fn share_of(backend: Backend, first: usize) -> Vec<&'static Case> {
    match backend {
        Backend::Llvm => half(&*CASES, first).collect(),
        _ => CASES.iter().collect(),
    }
}

fn x86_program<'a>(
    cases: impl IntoIterator<Item = &'a Case>,
    backend: Backend,
    level: X86Level,
) -> Program<'a> {
    let choose = for_triple("x86_64-unknown-linux-gnu", backend);
    Program::new(
        cases,
        |builder| choose(builder).x86_level(level),
        &["cc", "-pie", "-fPIE"],
    )
}

#[test]
fn x86_64_v2_runs_on_a_nehalem_and_refuses_a_core_2() {
    if !is_installed("qemu-x86_64") {
        return;
    }
    for &backend in BACKENDS {
        let program = x86_program(share_of(backend, 1), backend, X86Level::V2);
        program.assert_symbols(backend);
        program.assert_matches_the_reference(&["qemu-x86_64", "-cpu", "Nehalem"], backend.name());
        for cpu in [
            "Opteron_G1",
            "core2duo",
            "Nehalem,-sse4.1",
            "Nehalem,-popcnt",
            "Nehalem,-lahf-lm",
        ] {
            program.assert_refuses(&["qemu-x86_64", "-cpu", cpu]);
        }
    }
}

#[test]
fn x86_64_v3_runs_and_refuses_a_cpu_that_lacks_any_of_its_features() {
    if !is_installed("qemu-x86_64") {
        return;
    }
    let runner: &[&str] = if is_x86_feature_detected!("avx2") {
        &[]
    } else {
        &["qemu-x86_64", "-cpu", "Haswell"]
    };
    for &backend in BACKENDS {
        let program = x86_program(&*CASES, backend, X86Level::V3);
        program.assert_matches_the_reference(runner, backend.name());
        program.assert_refuses(&["qemu-x86_64", "-cpu", "Opteron_G1"]);
        // Without BMI1, glibc itself cannot start.
        for feature in [
            "avx", "avx2", "bmi2", "f16c", "fma", "abm", "movbe", "xsave",
        ] {
            program.assert_refuses(&["qemu-x86_64", "-cpu", &format!("Haswell,-{feature}")]);
        }
    }
}

/// QEMU has no AVX-512, so these kernels run only on a CPU that has it.
#[test]
#[cfg(feature = "mlir")]
fn x86_64_v4_has_64_byte_instructions_and_refuses_a_haswell() {
    let disassembler = crate::aot::support::llvm_tool("llvm-objdump");
    if !is_installed("qemu-x86_64") || !is_installed(&disassembler) {
        return;
    }
    let program = x86_program(&*CASES, Backend::Llvm, X86Level::V4);
    program.assert_refuses(&["qemu-x86_64", "-cpu", "Haswell"]);
    if is_x86_feature_detected!("avx512vl") {
        program.assert_matches_the_reference(&[], "AVX-512");
    }
    let text = |case: &Case| {
        run(
            program.folder.path(),
            &disassembler,
            &["-d", &format!("{}.o", case.name)],
        )
    };
    let texts: Vec<String> = CASES
        .iter()
        .map(|case| String::from_utf8(text(case)).unwrap())
        .collect();
    for name in [
        "vpacksswb",
        "vpackuswb",
        "vpackssdw",
        "vpackusdw",
        "vpshufb",
        "vpmaddwd",
        "vpmaddubsw",
        "vpmaxsw",
    ] {
        let mut lines = texts.iter().flat_map(|text| text.lines());
        assert!(
            lines.any(|line| line.contains(name) && line.contains("%zmm")),
            "no 64-byte {name}"
        );
    }
    assert!(
        texts
            .iter()
            .all(|text| text.contains("prefetcht0") && text.contains("sfence"))
    );
}

#[test]
fn one_object_runs_the_best_of_its_levels() {
    if !is_installed("qemu-x86_64") {
        return;
    }
    for &backend in BACKENDS {
        let choose = |builder: Builder| builder.backend(backend).all_x86_levels();
        let program = Program::new(sample(&["nvfp4", "rms_norm"]), choose, &["cc"]);
        program.assert_symbols(backend);
        for runner in [
            &[][..],
            &["qemu-x86_64", "-cpu", "Haswell"],
            &["qemu-x86_64", "-cpu", "Nehalem"],
        ] {
            program.assert_matches_the_reference(runner, &format!("{backend} on {runner:?}"));
        }
        program.assert_refuses(&["qemu-x86_64", "-cpu", "core2duo"]);
    }
}

/// LLVM's units differ between levels, so they show whose code answers.
#[test]
fn c_is_told_the_level_and_gets_its_units() {
    const PROGRAM: &str = r#"
        #include <stdio.h>
        #include "k.h"
        int main(void) {
            narrowcast_args args = {.size = sizeof args, .rows = 1, .columns = 1 << 20};
            int first = k_x86_level();
            printf("%d %d %d", k_x86_level(), k_check_cpu(), (int)k_quantize_units(&args, 0));
            return first != k_x86_level();
        }"#;
    if !is_installed("qemu-x86_64") {
        return;
    }
    let models = ["core2duo", "Nehalem", "Haswell,-xsave", "Haswell"];
    for (flags, levels) in [
        ("--backend=cranelift --cpu=all", [-7, 2, 2, 3]),
        #[cfg(feature = "mlir")]
        ("--cpu=x86-64-v3,X86-64-V2,x86-64-v3", [-7, 2, 2, 3]),
        #[cfg(feature = "mlir")]
        ("--cpu=x86-64-v3 --cpu=x86-64-v4", [-7, -7, -7, 3]),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path();
        let args = format!("compile -r mxfp8 --input=bf16 --op=quantize --name=k -o . {flags}");
        run(
            path,
            env!("CARGO_BIN_EXE_narrowcast"),
            &Vec::from_iter(args.split(' ')),
        );
        fs::write(path.join("main.c"), PROGRAM).unwrap();
        run(path, "cc", &["main.c", "k.o"]);
        let manifest = fs::read(path.join("k.json")).unwrap();
        let cpu = &serde_json::from_slice::<serde_json::Value>(&manifest).unwrap()["cpu"];
        for (model, level) in models.into_iter().zip(levels) {
            let mut higher = cpu["higher_levels"].as_array().unwrap().iter();
            let own = higher.find(|own| own["level"] == format!("x86-64-v{level}"));
            let unit = &own.unwrap_or(cpu)["operations"][0]["phases"][0]["unit"][1];
            let units = (1 << 20) / unit.as_u64().unwrap();
            let printed = run(path, "qemu-x86_64", &["-cpu", model, "./a.out"]);
            assert_eq!(
                String::from_utf8(printed).unwrap(),
                format!("{level} {} {units}", level.min(0)),
                "{flags} on {model}"
            );
        }
    }
}

#[test]
fn aarch64_matches_the_reference_under_qemu() {
    if !is_installed("qemu-aarch64") || !is_installed("aarch64-linux-gnu-gcc") {
        return;
    }
    // An output of this size is written past the caches.
    let recipe = Recipe::preset("mxfp8").unwrap();
    let kernel = Kernel::new(&recipe, Operation::Dequantize, Dtype::F32).unwrap();
    let operations = vec![(
        Operation::Dequantize,
        vec![Call::new(
            &kernel,
            Operation::Dequantize,
            Dtype::F32,
            [1024, 4128, 0],
        )],
    )];
    let large = [Case::plain("large", recipe, Dtype::F32, operations)];
    for &backend in BACKENDS {
        for cases in [share_of(backend, 0), Vec::from_iter(&large)] {
            let choose = for_triple("aarch64-unknown-linux-gnu", backend);
            let program = Program::new(cases, choose, &["aarch64-linux-gnu-gcc", "-static-pie"]);
            program.assert_matches_the_reference(
                &["qemu-aarch64", "-cpu", "cortex-a53"],
                backend.name(),
            );
        }
    }
}

#[test]
fn riscv64_matches_the_reference_under_qemu_and_refuses_a_cpu_without_vectors() {
    // The system's may be too old: before 8.1, QEMU does not report vectors, and fails on some of
    // their instructions.
    let qemu = in_environment("bin/qemu-riscv64");
    if !is_installed(&qemu) || !is_installed("riscv64-linux-gnu-gcc") {
        return;
    }
    let qemu = qemu.to_str().unwrap();
    for (turn, &backend) in BACKENDS.iter().enumerate() {
        let choose = for_triple("riscv64gc-unknown-linux-gnu", backend);
        let compiler = if backend == Backend::Llvm {
            &RISCV64_FOR_LLVM
        } else {
            &RISCV64_FOR_LLVM[..2]
        };
        let program = Program::new(half(&*CASES, turn), choose, compiler);
        for length in [128, 256] {
            let cpu = format!("rv64,v=true,vext_spec=v1.0,vlen={length}");
            program.assert_matches_the_reference(&[qemu, "-cpu", &cpu], backend.name());
        }
        program.assert_refuses(&[qemu, "-cpu", "rv64,v=false"]);
    }
}

#[test]
#[cfg(feature = "mlir")]
fn the_stock_tools_compile_emitted_mlir() {
    const PASSES: &str = "--pass-pipeline=builtin.module(convert-scf-to-cf,convert-vector-to-llvm,convert-to-llvm,reconcile-unrealized-casts)";
    assert!(include_str!("../../docs/ahead-of-time.md").contains(&PASSES[16..]));
    let [opt, translate, llc] =
        ["mlir-opt", "mlir-translate", "llc"].map(crate::aot::support::llvm_tool);
    if ![&opt, &translate, &llc].iter().all(is_installed) {
        return;
    }
    let case = &CASES[0];
    let recipe = CASES[0].recipe.to_string();
    let build = |target: &str, compiler: &[&str]| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path();
        let input = case.dtype.name();
        let compile = [
            "compile",
            "-r",
            &recipe,
            "--input",
            input,
            "--name=k0",
            "--target",
            target,
            "-o",
            ".",
        ];
        run(path, env!("CARGO_BIN_EXE_narrowcast"), &compile);
        fs::remove_file(path.join("k0.o")).unwrap();
        run(
            path,
            env!("CARGO_BIN_EXE_narrowcast"),
            &[&compile[..], &["--emit", "mlir"]].concat(),
        );
        run(path, &opt, &["k0.mlir", PASSES, "-o", "low.mlir"]);
        run(
            path,
            &translate,
            &["low.mlir", "--mlir-to-llvmir", "-o", "k0.ll"],
        );
        let flags = [
            "k0.ll",
            "--relocation-model=pic",
            "--filetype=obj",
            "-o",
            "k0.o",
        ];
        let output = Command::new(&llc)
            .args(flags)
            .current_dir(path)
            .output()
            .unwrap();
        // LLVM asks what CPU the declaration of an intrinsic is for, and no module can tell it.
        let is_about_intrinsics =
            |line: &str| target.starts_with("riscv") && line.starts_with("Hard-float 'd' ABI");
        let is_quiet = String::from_utf8_lossy(&output.stderr)
            .lines()
            .all(is_about_intrinsics);
        assert!(output.status.success() && is_quiet, "{target}: {output:?}");
        Program::link(folder, vec![case], compiler)
    };
    build("host", &["cc"]).assert_matches_the_reference(&[], "stock tools");

    // The linker refuses an object of another ABI.
    let qemu = in_environment("bin/qemu-riscv64");
    if is_installed(&qemu) && is_installed("riscv64-linux-gnu-gcc") {
        let program = build("riscv64gc-unknown-linux-gnu", &RISCV64_FOR_LLVM);
        let qemu = qemu.to_str().unwrap();
        program.assert_matches_the_reference(
            &[qemu, "-cpu", "rv64,v=true,vext_spec=v1.0"],
            "stock tools",
        );
        program.assert_refuses(&[qemu, "-cpu", "rv64,v=false"]);
    }
}

/// `run.c` checks each call against these numbers.
#[test]
fn with_a_workspace_the_header_states_a_small_stack() {
    let recipe = "recipe norm { x: rms_norm(input, 1e-6), tile: [1, *], format: e4m3, scale: f32 = amax / 448 }";
    for &backend in BACKENDS {
        let files = Builder::new(&recipe.parse().unwrap(), Dtype::F32)
            .backend(backend)
            .compile()
            .unwrap();
        let header = String::from_utf8(files[1].bytes.clone()).unwrap();
        let stated = |name: &str| -> usize {
            let rest = header
                .split_once(&format!("enum {{ norm_quantize_{name} = "))
                .unwrap()
                .1;
            rest.split_once(' ').unwrap().0.parse().unwrap()
        };
        // It holds a row of up to 65536 values.
        assert!(stated("stack_bytes") > 256 << 10, "{backend}");
        assert!(stated("stack_bytes_with_workspace") < 32 << 10, "{backend}");
    }
}

#[test]
fn a_header_refuses_to_follow_an_older_releases_but_not_a_newer_ones() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), &preset("mxfp8").backend(Backend::Cranelift));
    let after = |version: u32| {
        let flags = ["-E", &format!("-DNARROWCAST_ABI={version}"), "mxfp8.h"];
        Command::new("cc")
            .args(flags)
            .current_dir(&folder)
            .output()
            .unwrap()
    };
    assert!(after(u32::MAX).status.success());
    let older = after(0);
    assert!(
        !older.status.success()
            && String::from_utf8_lossy(&older.stderr).contains("include this header before")
    );
}

/// QEMU takes any address, but a RISC-V CPU may trap unless a vector's entries are aligned.
#[test]
fn cranelift_moves_riscv64_vectors_as_bytes() {
    for preset in ["nvfp4", "torchao/float8-128x128", "xla/split-bf16"] {
        let folder = tempfile::tempdir().unwrap();
        let args = format!(
            "compile -r {preset} --input=f32 --name=k --target=riscv64gc-linux-gnu --backend=cranelift --emit=asm -o ."
        );
        run(
            folder.path(),
            env!("CARGO_BIN_EXE_narrowcast"),
            &args.split(' ').collect::<Vec<_>>(),
        );
        let text = fs::read_to_string(folder.path().join("k.asm")).unwrap();
        assert!(text.contains("vle8.v") && text.contains("vse8.v"));
        let is_wide = |line: &str| {
            ["e16.v", "e32.v", "e64.v"]
                .iter()
                .any(|end| line.contains(end))
        };
        // Constants and spilled registers are the kernel's own, and aligned.
        let is_own = |line: &str| line.contains("[const(") || line.contains("(slot)");
        assert_eq!(
            text.lines().find(|line| is_wide(line) && !is_own(line)),
            None,
            "{preset}"
        );
    }
}

#[test]
fn errors_have_their_numbers_in_c_and_in_cpp_and_through_either_library() {
    const FUSED: &str =
        "recipe fused { input up per element, x: input * up, tile: [1, *], format: int4,
        scale: e8m0 = pow2_ceil(amax), output seen per tensor = tensor.amax }";
    if !is_installed("c++") {
        return;
    }
    for &backend in BACKENDS {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path();
        write(
            path,
            &preset("nvfp4").backend(backend).library(Library::Static),
        );
        write(
            path,
            &preset("mxfp8").backend(backend).library(Library::Shared),
        );
        let fused = Builder::new(&Recipe::parse(FUSED).unwrap(), Dtype::Bf16)
            .backend(backend)
            .grouped(true);
        write(
            path,
            &fused.scale_layout(narrowcast::ScaleLayout::Blocked128x4),
        );
        let blocks = Builder::new(&Recipe::preset("ggml/q8-0").unwrap(), Dtype::Bf16).name("q8_0");
        write(
            path,
            &blocks.backend(backend).packing(narrowcast::Packing::Ggml),
        );
        fs::write(path.join("errors.c"), include_str!("errors.c")).unwrap();
        for [compiler, language, standard] in
            [["cc", "-xc", "-std=c99"], ["c++", "-xc++", "-std=c++11"]]
        {
            let args = [
                language,
                standard,
                "errors.c",
                "-xnone",
                "fused.o",
                "q8_0.o",
                "-L.",
                "-lnvfp4",
                "-lmxfp8",
                "-Wl,-rpath,$ORIGIN",
            ];
            run(path, compiler, &[&STRICT[..], &args].concat());
            run(path, path.join("a.out").to_str().unwrap(), &[]);
        }
    }
}

#[test]
fn a_cross_compiler_links_a_shared_library() {
    for (triple, linker, architecture) in [
        (
            "aarch64-linux-gnu",
            "aarch64-linux-gnu-gcc",
            object::Architecture::Aarch64,
        ),
        (
            "riscv64gc-unknown-linux-gnu",
            "riscv64-linux-gnu-gcc",
            object::Architecture::Riscv64,
        ),
    ] {
        for &backend in BACKENDS.iter().filter(|_| is_installed(linker)) {
            let builder = for_triple(triple, backend)(preset("mxfp8"))
                .library(Library::Shared)
                .linker(linker);
            let library = builder.compile().unwrap().pop().unwrap();
            let parsed = object::File::parse(&library.bytes[..]).unwrap();
            assert_eq!(object::Object::architecture(&parsed), architecture);
            assert!(crate::aot::foreign::export(&parsed, "mxfp8_quantize_range").is_some());
        }
    }
}

#[test]
fn the_cmake_example_gives_the_references_bytes() {
    if !is_installed("cmake") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path();
    run(
        path,
        "cp",
        &[
            "-r",
            concat!(env!("CARGO_MANIFEST_DIR"), "/examples/cmake"),
            "a project",
        ],
    );
    run(
        path,
        "cmake",
        &[
            "-S",
            "a project",
            "-B",
            "build",
            concat!("-DNARROWCAST=", env!("CARGO_BIN_EXE_narrowcast")),
        ],
    );
    run(path, "cmake", &["--build", "build"]);

    let recipe = Recipe::parse(include_str!("../../examples/cmake/weights.recipe")).unwrap();
    let kernel = Kernel::builder(&recipe, Operation::Quantize, Dtype::F32)
        .backend(Backend::Reference)
        .compile()
        .unwrap();
    let call = Call::new(&kernel, Operation::Quantize, Dtype::F32, [96, 4096, 0]);
    fs::write(path.join("in"), &call.reads[0].1).unwrap();
    run(
        path,
        path.join("build/quantize").to_str().unwrap(),
        &["96", "4096", "in", "out"],
    );
    let expected: Vec<u8> = call
        .writes
        .into_iter()
        .flat_map(|(_, bytes)| bytes)
        .collect();
    assert!(fs::read(path.join("out")).unwrap() == expected);
}

#[test]
fn the_manuals_programs_run() {
    for heading in ["## From C\n", "### Fused kernels\n"] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path();
        let page = include_str!("../../docs/ahead-of-time.md")
            .split_once(heading)
            .unwrap()
            .1;
        let block = |language: &str| {
            page.split_once(&format!("```{language}\n"))
                .unwrap()
                .1
                .split_once("```")
                .unwrap()
                .0
        };
        fs::write(path.join("main.c"), block("c")).unwrap();
        let script = format!("narrowcast() {{ \"$0\" \"$@\"; }}\n{}./a.out", block("sh"));
        run(
            path,
            "sh",
            &["-ec", &script, env!("CARGO_BIN_EXE_narrowcast")],
        );
    }
}
