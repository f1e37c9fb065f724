//! What the files hold, and which choices are refused.

use std::fs;

use narrowcast::aot::{Builder, Library, Target, X86Level};
use narrowcast::{Backend, Chip, Dtype, Error, Operation, Outputs, ScaleLayout};
use serde_json::{Value, json};

use crate::aot::support::{BACKENDS, preset, run};

fn target(name: &str) -> Target {
    name.parse().unwrap()
}

#[test]
fn two_runs_in_different_folders_write_the_same_bytes() {
    for backend in BACKENDS {
        for flags in [
            "--library=static,shared",
            "--target=arm64-apple-darwin --library=static",
            "--target=x86_64-pc-windows-msvc --library=static",
            "--target=riscv64gc-linux-gnu",
        ] {
            let [first, second] = [(); 2].map(|()| {
                let folder = tempfile::tempdir().unwrap();
                let args =
                    format!("compile --recipe=nvfp4 --input=bf16 -o . --backend={backend} {flags}");
                let printed = run(
                    folder.path(),
                    env!("CARGO_BIN_EXE_narrowcast"),
                    &args.split(' ').collect::<Vec<_>>(),
                );
                let read = |line: &str| {
                    fs::read(folder.path().join(line.strip_prefix("wrote ").unwrap())).unwrap()
                };
                String::from_utf8(printed)
                    .unwrap()
                    .lines()
                    .map(read)
                    .collect::<Vec<_>>()
            });
            assert!(first.len() >= 3 && first == second, "{backend} {flags}");
        }
    }
}

#[test]
fn the_manifest_describes_the_object() {
    let builder = preset("nvfp4")
        .target(target("x86_64-unknown-linux-gnu"))
        .x86_level(X86Level::V3);
    let files = builder.backend(Backend::Cranelift).compile().unwrap();
    let manifest: Value = serde_json::from_slice(&files[2].bytes).unwrap();
    assert_eq!(manifest["code"]["bytes"], files[0].bytes.len());
    assert_eq!(
        manifest["recipe"],
        narrowcast::Recipe::preset("nvfp4").unwrap().to_string()
    );
    assert_eq!(
        (&manifest["version"], &manifest["target"]),
        (&json!(2), &json!("x86_64-unknown-linux-gnu"))
    );

    let cpu = &manifest["cpu"];
    let has = |feature: &str| {
        cpu["features"]
            .as_array()
            .unwrap()
            .contains(&json!(feature))
    };
    assert!(cpu["level"] == "x86-64-v3" && has("sse4.1") && has("avx2") && !has("avx512f"));
    assert_eq!(
        cpu["buffers"][3],
        json!({"name": "scales", "number": 3, "format": "e4m3", "entry_bits": 8, "covers": [1, 16], "transposed": false, "padding": [1, 1]})
    );
    let quantize = json!({
        "operation": "quantize",
        "function": "nvfp4_quantize",
        "buffers": ["input", "global_scale", "scales", "codes"],
        "phases": [
            {"phase": "reduce", "least_elements": 65536, "most_units": 1024},
            {"phase": "combine"},
            {"phase": "main", "unit": [1, 2048], "joins_rows_at": 16},
        ],
    });
    assert_eq!(cpu["operations"][0], quantize);

    // No release may move these.
    assert_eq!(narrowcast::abi::Args::FIRST_SIZE, 312);
    let fields = "size rows columns input input_stride output output_stride global_scale scales zero_points codes \
        residuals seed row_origin column_origin workspace column_global_scale column_scales column_zero_points \
        column_codes column_residuals extras";
    let later = [("extra_strides", 232), ("groups", 296), ("group_ends", 304)];
    for (position, (name, offset)) in fields
        .split(' ')
        .zip((0..).step_by(8))
        .chain(later)
        .enumerate()
    {
        let argument = &cpu["arguments"][position];
        assert_eq!(
            (&argument["name"], &argument["offset"]),
            (&json!(name), &json!(offset))
        );
    }
}

#[test]
fn the_header_and_the_manifest_describe_options_and_extras() {
    let recipe =
        "recipe k { input smoothing: f32 per column, x: input * smoothing, tile: [1, 32], format: e2m1,
        scale: e8m0 = pow2_ceil(amax), output seen per tensor = tensor.amax }";
    let builder = Builder::new(&recipe.parse().unwrap(), Dtype::Bf16).backend(Backend::Cranelift);
    let builder = builder
        .scale_layout(ScaleLayout::Blocked128x4)
        .outputs(Outputs::RowsAndTransposed);
    let files = builder.grouped(true).compile().unwrap();
    let header = str::from_utf8(&files[1].bytes).unwrap();
    for line in [
        "column_scales        e8m0 in 8 bits for each 32 x 1 tile, transposed, in the layout 128x4\n",
        "extras[0]            the input `smoothing`: f32 in 32 bits for each column\n",
        "extras[1]            the output `seen`: f32 in 32 bits for each group\n",
        "k_extra_smoothing = 0,\n    k_extra_seen = 1\n",
    ] {
        assert!(header.contains(line), "{line}");
    }

    let manifest: Value = serde_json::from_slice(&files[2].bytes).unwrap();
    assert_eq!(
        json!(["scale_layout", "outputs", "grouped"].map(|key| &manifest[key])),
        json!(["128x4", "rows+transposed", true])
    );
    assert_eq!(
        manifest["extras"][1],
        json!({"name": "seen", "type": "f32", "per": "tensor", "direction": "output"})
    );
    let column_scales = json!({
        "name": "column_scales", "number": 8, "format": "e8m0", "entry_bits": 8, "covers": [32, 1], "transposed": true,
        "padding": [128, 4],
    });
    assert_eq!(manifest["cpu"]["buffers"][3], column_scales);
    assert_eq!(manifest["cpu"]["buffers"][5]["covers"], json!([null, 1]));
    // Two outputs leave no other operation.
    let [quantize] = &manifest["cpu"]["operations"].as_array().unwrap()[..] else {
        panic!("{manifest}")
    };
    assert_eq!(quantize["phases"], json!([{"phase": "groups"}]));
}

fn assert_refused(builder: Builder, cause: &str) {
    let error = builder.compile().unwrap_err();
    assert!(
        matches!(error, Error::Choice(_)) && error.to_string().contains(cause),
        "{error}"
    );
}

#[test]
fn a_name_must_be_a_c_identifier() {
    for name in [
        "", "4bit", "a-b", "a b", "../up", "naïve", "a\0", "k\n", "x(){}", "int", "_Bool",
    ] {
        assert_refused(preset("mxfp8").name(name), "C identifier");
    }
    assert_refused(preset("mxfp8").name("k".repeat(201)), "at most 200");
    // Each of these means something to one of the code generators.
    for (name, &backend) in ["llvm", "main", "_", "L"]
        .into_iter()
        .zip(BACKENDS.iter().rev().cycle())
    {
        assert_eq!(
            preset("mxfp8")
                .name(name)
                .backend(backend)
                .compile()
                .unwrap()[0]
                .name,
            format!("{name}.o")
        );
    }
}

#[test]
fn a_name_must_not_collide_with_a_header_or_with_anothers_symbols() {
    for name in [
        "cuda",
        "CUDA",
        "stdint",
        "stddef",
        "String",
        "features",
        "narrowcast",
        "NarrowCast",
    ] {
        assert_refused(preset("mxfp8").name(name), "would hide another");
    }
    for name in ["narrowcast_kernel", "NARROWCAST_k"] {
        assert_refused(preset("mxfp8").name(name), "narrowcast's own");
    }
    assert_refused(preset("mxfp8").name("k_fake"), "ends in `_fake`");
    for name in ["cuda_k", "narrowcaster", "fake", "k_FAKE"] {
        let builder = preset("mxfp8").name(name).backend(Backend::Cranelift);
        assert_eq!(builder.compile().unwrap()[1].name, format!("{name}.h"));
    }
}

#[test]
fn choices_that_do_not_go_together_are_refused() {
    let on = |name| preset("mxfp8").target(target(name));
    assert_refused(on("host").operations([]), "at least one operation");
    for place in ["host", "sm_90"] {
        let turned = on(place).outputs(Outputs::Transposed);
        assert_refused(
            turned.operations([Operation::Dequantize]),
            "not `transposed`",
        );
    }
    assert_refused(on("host").backend(Backend::Reference), "writes no objects");
    assert_refused(
        on("aarch64-linux-gnu").x86_level(X86Level::V3),
        "is no level of aarch64",
    );
    assert_refused(
        on("x86_64-pc-windows-msvc").library(Library::Shared),
        "link the object into your DLL",
    );
    assert_refused(
        on("riscv64-linux-gnu").library(Library::Shared),
        "needs its C compiler",
    );
    assert_refused(
        on("x86_64-linux-gnu").x86_levels([]),
        "at least one x86-64 level",
    );
    assert_refused(on("sm_90").all_x86_levels(), "choices for a CPU");
    assert_refused(on("sm_90").library(Library::Static), "has no library");
    assert_refused(on("sm_90").backend(Backend::Cranelift), "choices for a CPU");
    assert_refused(
        on("gfx942").operations([Operation::Quantize, Operation::Dequantize]),
        "does one operation",
    );
    for builder in [
        on("x86_64-linux-gnu").x86_levels([X86Level::V4, X86Level::V2]),
        on("wasm32"),
    ] {
        let error = builder.backend(Backend::Cranelift).compile().unwrap_err();
        assert!(error.to_string().contains(if cfg!(feature = "mlir") {
            "needs the llvm"
        } else {
            "--features mlir"
        }));
    }
    for (linker, cause) in [
        ("no-such-linker", "no-such-linker: "),
        ("false", "false: exit status: 1"),
    ] {
        let error = on("host")
            .library(Library::Shared)
            .linker(linker)
            .compile()
            .unwrap_err();
        assert!(
            matches!(error, Error::Link(_)) && error.to_string().contains(cause),
            "{error}"
        );
    }
}

#[test]
fn a_target_is_read_as_people_type_it_or_refused_with_the_cause() {
    assert_eq!(target("x86_64-unknown-linux-gnu-elf").chip(), None);
    assert_eq!(target(" SM_90 ").chip(), Some(Chip::Sm90));
    assert_eq!(target("AArch64-Unknown-Linux-musl").chip(), None);
    for (text, cause) in [
        ("sm_70", "the choices are host, sm_75"),
        ("", "unknown target"),
        ("x86_64_v3", "x86-64-v3 is a level"),
        ("x86_64", "name a system too"),
        ("i686-unknown-linux-gnu", "the architectures are"),
        ("aarch64_be-unknown-linux-gnu", "the architectures are"),
        ("x86_64-unknown-linux-gnux32", "64-bit pointers"),
        ("wasm64-unknown-unknown", "the architectures are"),
        ("wasm32-unknown-linux-gnu", "its systems are"),
        ("riscv64imac-unknown-none-elf", "name riscv64gc"),
        ("riscv64gc-unknown-freebsd", "ask Linux"),
        (
            "x86_64-unknown-linux-gnu-coff",
            "that system's objects are elf",
        ),
        (
            "aarch64-unknown-linux-gnu-macho",
            "that system's objects are elf",
        ),
        (
            "aarch64-apple-darwin-elf",
            "that system's objects are macho",
        ),
        (
            "x86_64-pc-windows-msvc-elf",
            "that system's objects are coff",
        ),
    ] {
        let error = text.parse::<Target>().unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}
