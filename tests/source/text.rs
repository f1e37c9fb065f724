//! What a header says, and what is refused.

use std::fs;
use std::process::Command;

use narrowcast::aot::{Builder, Language};
use narrowcast::{Backend, Chip, Dtype, Operation, Outputs, Recipe};

use super::{header, succeed};
use crate::sample::Setting;
use crate::support::recipe;
use crate::tools::is_installed;

#[test]
fn the_declarations_of_nvfp4() {
    let setting = Setting::new(&Recipe::preset("nvfp4").unwrap(), Dtype::Bf16, Dtype::F32);
    let text = header("nvfp4", &setting, None, &Operation::ALL[..2]).unwrap();
    let (heading, rest) = text.split_once("#ifndef").unwrap();
    let declarations = rest
        .split_inclusive("\n\n")
        .filter(|paragraph| paragraph.starts_with("//") && paragraph.contains(" nvfp4_"));
    let without_bodies = declarations.map(|paragraph| match paragraph.split_once(") {\n") {
        Some((head, _)) => format!("{head});\n\n"),
        None => paragraph.to_owned(),
    });
    insta::assert_snapshot!(heading.to_owned() + &String::from_iter(without_bodies));
}

#[test]
fn a_recipes_names_may_be_keywords_and_fast_math_is_refused() {
    let keywords = recipe(
        "input int per tensor, input errno per column, tile: [1, 8], tile encode: [1, 16], format: int4, scale: f32 = amax * int,
         store float: f16 per encode = encode.amax, element: x * errno, output class per tile = amax",
    );
    let text = header(
        "k",
        &Setting::new(&keywords, Dtype::F32, Dtype::F32),
        Some(Chip::Sm90),
        Operation::ALL,
    )
    .unwrap();
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("k.h"), text).unwrap();
    fs::write(
        folder.path().join("k.c"),
        "#include <errno.h>\n#include \"k.h\"\n#include \"k.h\"\n",
    )
    .unwrap();
    for compiler in ["gcc", "g++"]
        .into_iter()
        .filter(|compiler| is_installed(compiler))
    {
        let mut command = Command::new(compiler);
        succeed(
            command
                .args(["-fsyntax-only", "-Wall", "-Wextra", "-Werror", "k.c"])
                .current_dir(&folder),
        );
        for flag in ["-ffast-math", "-freciprocal-math", "-fno-signed-zeros"] {
            let refusal = Command::new(compiler)
                .args(["-fsyntax-only", flag, "k.c"])
                .current_dir(&folder)
                .output()
                .unwrap();
            assert!(
                String::from_utf8_lossy(&refusal.stderr).contains("without -ffast-math"),
                "{flag}"
            );
        }
    }
}

#[test]
fn each_refusal_names_its_cause() {
    let preset = |name| Builder::new(&Recipe::preset(name).unwrap(), Dtype::F32);
    let own = |fields| {
        Builder::new(
            &recipe(&format!("tile: [1, 16], format: e4m3, {fields}")),
            Dtype::F32,
        )
    };
    let normed = Builder::new(
        &recipe("x: rms_norm(input, 1e-6), format: e4m3"),
        Dtype::F32,
    );
    for (builder, language, cause) in [
        (preset("ggml/q4-k"), Language::Triton, "has a `sweep`"),
        (preset("search/mxfp4"), Language::Triton, "has a `search`"),
        (
            own("scale: f32 = tile.count(x)"),
            Language::Triton,
            "takes a `count`",
        ),
        (
            own("scale: f32 = tensor.peak(amax)"),
            Language::Triton,
            "takes a `peak`",
        ),
        (
            own("tile in: [2, 16], scale: f32 = in.amax"),
            Language::C,
            "the tile `in` needs another name",
        ),
        (preset("mxfp8").name("Math"), Language::C, "hide `math.h`"),
        (
            preset("mxfp8").name("triton"),
            Language::Triton,
            "hide Triton",
        ),
        (
            preset("mxfp8").name("import"),
            Language::Triton,
            "keyword of Python",
        ),
        (preset("gguf/q4-0"), Language::Triton, "takes a `peak`"),
        (normed, Language::Triton, "has a `row_sum`"),
        (
            preset("mxfp8").outputs(Outputs::Transposed),
            Language::C,
            "has no column output",
        ),
        (
            preset("mxfp8").backend(Backend::Cranelift),
            Language::C,
            "cannot choose a back end",
        ),
        (
            preset("mxfp8").name("../x"),
            Language::Triton,
            "cannot name a kernel",
        ),
    ] {
        let error = builder.source(language).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn the_manuals_program_runs() {
    let page = include_str!("../../docs/source.md").replace('\r', "");
    let program = page
        .split_once("```c\n")
        .unwrap()
        .1
        .split_once("```")
        .unwrap()
        .0;
    let setting = Setting::new(&Recipe::preset("mxfp8").unwrap(), Dtype::F32, Dtype::F32);
    let folder = tempfile::tempdir().unwrap();
    fs::write(
        folder.path().join("mxfp8.h"),
        header("mxfp8", &setting, None, Operation::ALL).unwrap(),
    )
    .unwrap();
    fs::write(folder.path().join("main.c"), program).unwrap();
    if is_installed("cc") {
        // It needs no math library.
        succeed(
            Command::new("cc")
                .args(["main.c", "-o", "main"])
                .current_dir(&folder),
        );
        succeed(&mut Command::new(folder.path().join("main")));
    }
}
