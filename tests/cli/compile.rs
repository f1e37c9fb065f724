use std::fs;

use serde_json::{Value, json};

use crate::support::Sandbox;

fn compile<'a>(flags: &[&'a str]) -> Vec<&'a str> {
    [
        &[
            "compile",
            "--recipe",
            "mxfp4",
            "--input",
            "bf16",
            "-o",
            "new/folder",
        ],
        flags,
    ]
    .concat()
}

#[test]
fn choices_that_make_no_sense_are_wrong_usage() {
    let sandbox = Sandbox::new();
    sandbox.fails(
        2,
        &compile(&["--emit", "ptx"]),
        "ir, loops, clif, mlir, asm",
    );
    sandbox.fails(
        2,
        &compile(&["--emit", "clif", "--target", "sm_90"]),
        "only for CPUs",
    );
    sandbox.fails(
        2,
        &compile(&["--op", "quantize", "--dtype", "f32"]),
        "writes no wide tensor",
    );
    sandbox.fails(
        2,
        &compile(&["--target", "sm_90", "--dtype", "f32"]),
        "writes no wide tensor",
    );
    sandbox.fails(
        2,
        &compile(&["--outputs", "transposed", "--dtype", "f32"]),
        "writes no wide tensor",
    );
    sandbox.fails(2, &compile(&["--linker", "cc"]), "--library shared");
    sandbox.fails(
        2,
        &compile(&["--emit", "mlir", "--backend", "cranelift"]),
        "only the llvm back end",
    );
    sandbox.fails(
        2,
        &compile(&["--target", "aarch64-linux-gnu", "--cpu", "x86-64-v3"]),
        "is no level of",
    );
    sandbox.fails(2, &compile(&["--cpu", "all,x86-64-v3"]), "but not both");
    let known = "host, sm_75, sm_80, sm_89, sm_90, sm_100f, sm_100a, sm_120f, sm_120, gfx90a, gfx942, gfx950";
    sandbox.fails(2, &compile(&["--target", "sm_70"]), known);
    for name in ["../up", "4bit", ""] {
        sandbox.fails(
            2,
            &compile(&["--emit", "ir", "--name", name]),
            "a C identifier has",
        );
    }
    assert_eq!(fs::read_dir(sandbox.path("")).unwrap().count(), 0);
}

#[test]
fn a_cpu_gets_an_object_a_header_and_a_manifest() {
    let sandbox = Sandbox::new();
    let printed = sandbox.succeeds(&compile(&["--name=k"]));
    assert_eq!(
        printed,
        "wrote new/folder/k.o\nwrote new/folder/k.h\nwrote new/folder/k.json\n"
    );
    let header = || fs::read_to_string(sandbox.path("new/folder/k.h")).unwrap();
    let declared =
        || ["k_quantize(", "k_dequantize(", "k_fake_quantize("].map(|name| header().contains(name));
    assert_eq!(declared(), [true, true, false]);

    sandbox.succeeds(&compile(&[
        "--name=k",
        "--op=fake-quantize,dequantize",
        "--op=dequantize",
        "--dtype=f32",
    ]));
    assert_eq!(declared(), [false, true, true]);
    assert!(
        header()
            .lines()
            .any(|line| line.split_whitespace().take(3).eq(["//", "output", "f32"]))
    );
}

#[test]
fn a_layout_outputs_and_groups_reach_the_kernel() {
    let sandbox = Sandbox::new();
    let flags = [
        "--name=k",
        "--backend=cranelift",
        "--scale-layout=amd",
        "--outputs=rows+columns",
        "--grouped",
    ];
    sandbox.succeeds(&compile(&flags));
    let manifest: Value =
        serde_json::from_slice(&fs::read(sandbox.path("new/folder/k.json")).unwrap()).unwrap();
    assert_eq!(
        json!(["scale_layout", "outputs", "grouped"].map(|key| &manifest[key])),
        json!(["amd", "rows+columns", true])
    );
}

#[test]
fn only_files_that_narrowcast_wrote_are_replaced() {
    let mut cases = vec![
        (
            "--backend=cranelift --library=static --target=x86_64-linux-gnu",
            "k.o k.h k.json libk.a",
        ),
        (
            "--backend=cranelift --library=static --target=x86_64-pc-windows-msvc",
            "k.o k.lib",
        ),
        (
            "--backend=cranelift --emit=asm --op=dequantize --grouped",
            "k.asm",
        ),
        ("--emit=clif --op=fake-quantize", "k.clif"),
        ("--emit=ir --target=sm_90", "k.ir"),
        ("--emit=loops --op=dequantize", "k.loops"),
        ("--emit=loops --target=sm_90", "k.loops"),
    ];
    if cfg!(feature = "mlir") {
        cases.extend([
            ("--target=sm_90", "k.ptx k.h k.json k.c"),
            ("--target=gfx942", "k.hsaco"),
            ("--backend=llvm --op=dequantize", "k.o"),
            ("--emit=asm --op=dequantize", "k.asm"),
            ("--emit=asm --target=sm_90", "k.asm"),
            ("--emit=asm --target=gfx942", "k.asm"),
            ("--emit=mlir --op=dequantize", "k.mlir"),
            ("--emit=mlir --target=sm_90", "k.mlir"),
        ]);
    }
    for (flags, names) in cases {
        let sandbox = Sandbox::new();
        let command = compile(&Vec::from_iter(flags.split(' ').chain(["--name=k"])));
        let own = "// Calls k_quantize, from narrowcast.\n";
        fs::create_dir_all(sandbox.path("new/folder")).unwrap();
        for name in names.split(' ') {
            let path = sandbox.path("new/folder").join(name);
            fs::write(&path, own).unwrap();
            sandbox.fails(1, &command, &format!("{name}: narrowcast did not write it"));
            assert_eq!(sandbox.listing("new/folder"), [name]);
            assert_eq!(fs::read_to_string(&path).unwrap(), own);
            fs::remove_file(path).unwrap();
        }
        sandbox.succeeds(&command);
        sandbox.succeeds(&command);
    }
}

#[test]
fn a_failed_link_leaves_the_old_files() {
    let sandbox = Sandbox::new();
    fs::create_dir_all(sandbox.path("new/folder")).unwrap();
    sandbox.write("new/folder/k.o", "old");
    sandbox.fails(
        1,
        &compile(&["--name=k", "--library=shared", "--linker=false"]),
        "cannot link",
    );
    assert_eq!(fs::read(sandbox.path("new/folder/k.o")).unwrap(), b"old");
}

#[test]
fn each_listing_is_written_under_the_kernels_name() {
    let sandbox = Sandbox::new();
    let listing = |file: &str, flags: &[&str]| {
        assert!(sandbox.succeeds(&compile(flags)).trim_end().ends_with(file));
        fs::read_to_string(sandbox.path("new/folder").join(file)).unwrap()
    };
    assert!(listing("ocp_mxfp4.ir", &["--emit", "ir"]).contains("e2m1"));
    assert!(
        listing(
            "k.asm",
            &["--emit", "asm", "--name", "k", "--target", "host"]
        )
        .contains("ret")
    );

    let clif = |flag| listing("ocp_mxfp4.clif", &["--emit", "clif", flag]);
    let quantize = clif("--op=quantize");
    assert!(quantize.contains("block0"));
    assert_ne!(clif("--op=dequantize"), quantize);
    assert_ne!(clif("--unpacked"), quantize);
}

#[test]
#[cfg(not(feature = "mlir"))]
fn a_build_without_mlir_says_how_to_get_it() {
    let sandbox = Sandbox::new();
    for flags in [
        &["--target=sm_90"][..],
        &["--target=gfx942", "--emit=asm"],
        &["--emit=mlir"],
        &["--target=x86_64-linux-gnu", "--cpu=x86-64-v4"],
    ] {
        sandbox.fails(1, &compile(flags), "build with `--features mlir`");
    }
    assert_eq!(fs::read_dir(sandbox.path("")).unwrap().count(), 0);
    sandbox.succeeds(&compile(&["--target=sm_90", "--emit=ir"]));
}

#[test]
#[cfg(feature = "mlir")]
fn a_chip_gets_its_code_and_a_manifest_or_a_listing() {
    let sandbox = Sandbox::new();
    let read = |file: &str| fs::read(sandbox.path("new/folder").join(file)).unwrap();
    let text = |file: &str| String::from_utf8(read(file)).unwrap();

    let printed = sandbox.succeeds(&compile(&[
        "--target=SM_90",
        "--name=k",
        "--op=dequantize",
        "--dtype=f32",
    ]));
    assert_eq!(
        printed,
        ["ptx", "h", "json", "c"]
            .map(|kind| format!("wrote new/folder/k.{kind}\n"))
            .concat()
    );
    let manifest: serde_json::Value = serde_json::from_slice(&read("k.json")).unwrap();
    let fields =
        ["target", "operation", "input", "output"].map(|key| manifest[key].as_str().unwrap());
    assert_eq!(fields, ["sm_90", "dequantize", "bf16", "f32"]);
    for entry in manifest["gpu"]["entries"].as_array().unwrap() {
        assert!(
            text("k.ptx").contains(&format!(".entry {}(", entry.as_str().unwrap())),
            "{entry}"
        );
    }

    sandbox.succeeds(&compile(&["--target=gfx942", "--name=amd"]));
    assert!(read("amd.hsaco").starts_with(b"\x7fELF") && text("amd.json").contains("gfx942"));

    for (target, kind, word) in [
        ("gfx942", "asm", "s_endpgm"),
        ("sm_90", "mlir", "gpu.func"),
        ("host", "mlir", "func @"),
    ] {
        sandbox.succeeds(&compile(&[
            "--target", target, "--emit", kind, "--name", target,
        ]));
        assert!(
            text(&format!("{target}.{kind}")).contains(word),
            "{target} {kind}"
        );
    }
}

#[test]
#[cfg(feature = "mlir")]
fn the_old_code_stays_if_the_manifest_cannot_be_written() {
    let sandbox = Sandbox::new();
    fs::create_dir_all(sandbox.path("new/folder/k.json")).unwrap();
    sandbox.write("new/folder/k.ptx", "");
    sandbox.fails(
        1,
        &compile(&["--target=sm_90", "--name=k"]),
        "it is a folder",
    );
    assert_eq!(fs::read(sandbox.path("new/folder/k.ptx")).unwrap(), b"");
}

#[test]
fn cranelift_uses_avx_from_the_level_that_has_it() {
    let sandbox = Sandbox::new();
    let listing = |level| {
        let target = "--target=x86_64-unknown-linux-gnu";
        sandbox.succeeds(&compile(&[
            target,
            "--cpu",
            level,
            "--name=k",
            "--backend=cranelift",
            "--emit=asm",
        ]));
        fs::read_to_string(sandbox.path("new/folder/k.asm")).unwrap()
    };
    let all = listing("all");
    let (lower, higher) = all.split_once("; k_quantize.v3.main").unwrap();
    for (text, expected) in [
        (&listing("x86-64-v2")[..], false),
        (&listing("x86-64-v3"), true),
        (lower, false),
        (higher, true),
    ] {
        assert_eq!(
            ["vpand", "vpbroadcast"].map(|name| text.contains(name)),
            [expected; 2]
        );
    }
}

#[test]
fn source_code_and_a_compiled_kernel_keep_each_others_header() {
    let sandbox = Sandbox::new();
    for (name, first, second, kind) in [
        (
            "a",
            &[][..],
            &["--emit", "c"][..],
            "a.h is a compiled kernel's header",
        ),
        (
            "b",
            &["--emit", "c"],
            &[],
            "b.h is a header of inline functions",
        ),
    ] {
        sandbox.succeeds(&compile(&[first, &["--name", name]].concat()));
        sandbox.fails(1, &compile(&[second, &["--name", name]].concat()), kind);
    }
}
