//! A file that cannot be used gets a message that names the cause, and the old output stays.

use std::fs;

use safetensors::Dtype;

use crate::support::Sandbox;
use crate::tensors::{TensorFile, with_header};

const QUANTIZE: &[&str] = &["quantize", "in", "-o", "out", "--recipe", "mxfp4"];
const DEQUANTIZE: &[&str] = &["dequantize", "in", "-o", "out"];

#[track_caller]
fn refuses(args: &[&str], contents: &[u8], cause: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("in", contents);
    sandbox.write("out", "old");
    sandbox.fails(1, args, cause);
    assert_eq!(fs::read(sandbox.path("out")).unwrap(), b"old");
    assert_eq!(fs::read_dir(sandbox.path("")).unwrap().count(), 2);
}

fn quantized() -> TensorFile {
    let sandbox = TensorFile::small().in_sandbox();
    sandbox.succeeds(QUANTIZE);
    TensorFile::load(&sandbox, "out")
}

#[test]
fn other_kinds_of_file() {
    refuses(QUANTIZE, b"", "in is empty");
    refuses(QUANTIZE, b"abc", "in is not a safetensors file");
    refuses(
        QUANTIZE,
        b"{\"model\": {\"layers\": 30}}",
        "in is not a safetensors file",
    );
    refuses(
        QUANTIZE,
        b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
        "Git LFS pointer",
    );
    refuses(QUANTIZE, b"PK\x03\x04\0\0\x08\x08\0\0\0\0", "zip archive");
    refuses(QUANTIZE, b"GGUF\x03\0\0\0{\x01\0\0\0\0\0\0", "GGUF");
    refuses(
        QUANTIZE,
        &with_header("{\"w\": 1}"),
        "header that is not valid",
    );
}

#[test]
fn a_missing_file_and_a_folder() {
    let sandbox = Sandbox::new();
    sandbox.fails(1, QUANTIZE, "cannot read in: ");
    fs::create_dir(sandbox.path("in")).unwrap();
    sandbox.fails(1, QUANTIZE, "in is a folder");
}

#[test]
fn a_file_of_the_wrong_length() {
    let whole = TensorFile::small().bytes();
    let with = [
        "compare",
        "-r",
        "recipe r { format: int8, input g per tensor, scale: f32 = g }",
        "--with=g=in",
    ];
    for args in [QUANTIZE, DEQUANTIZE, &["compare", "in", "--html", "out"]] {
        refuses(args, &whole[..whole.len() - 1], "in is cut off: it has");
        refuses(args, &whole[..20], "in is cut off within its header");
        refuses(
            args,
            &[&whole[..], b"\n"].concat(),
            "goes on after its last tensor",
        );
    }
    refuses(&with, &whole[..20], "in is cut off within its header");
}

#[test]
fn a_header_that_does_not_add_up() {
    let file =
        |fields: &str| [with_header(&format!(r#"{{"w":{{{fields}}}}}"#)), vec![0; 4]].concat();
    let unknown = file(r#""dtype":"F7","shape":[1],"data_offsets":[0,4]"#);
    refuses(QUANTIZE, &unknown, "in \"w\", unknown variant `F7`");
    refuses(
        QUANTIZE,
        &file(r#""dtype":"U8","shape":[3],"data_offsets":[1,4]"#),
        "invalid offset for tensor `w`",
    );
    refuses(
        QUANTIZE,
        &file(r#""dtype":"F32","shape":[2],"data_offsets":[0,4]"#),
        "header that is not valid",
    );
}

#[test]
fn a_name_that_a_part_needs() {
    for name in ["w.codes", "w.scales"] {
        let file = TensorFile::small().with_bytes(name, Dtype::U8, &[1], &[1]);
        refuses(
            QUANTIZE,
            &file.bytes(),
            &format!("two tensors would be named {name:?}"),
        );
    }
    let file = quantized().with_bytes("w", Dtype::U8, &[1], &[1]);
    refuses(
        DEQUANTIZE,
        &file.bytes(),
        "two tensors would be named \"w\"",
    );
}

#[test]
fn a_file_for_the_other_direction() {
    refuses(QUANTIZE, &quantized().bytes(), "in is already quantized");
    refuses(
        &["compare", "in"],
        &quantized().bytes(),
        "in is already quantized",
    );
    refuses(
        DEQUANTIZE,
        &TensorFile::small().bytes(),
        "in was not written by `narrowcast quantize`",
    );
}

#[test]
fn metadata_that_is_newer_or_damaged() {
    let original = quantized();
    for (old, new, cause) in [
        (
            "\"version\":2",
            "\"version\":3,\"new\":[]",
            "has format version 3, but this narrowcast reads up to version 2",
        ),
        (
            "\"version\":2",
            "\"version\":",
            "damaged narrowcast metadata",
        ),
        (
            "\"packing\"",
            "\"order\":\"zigzag\",\"packing\"",
            "unknown field `order`",
        ),
        (
            "\"packing\"",
            "\"scale_layout\":\"zigzag\",\"packing\"",
            "unknown scale layout `zigzag`",
        ),
        (
            "\"packing\"",
            "\"outputs\":\"rows+columns\",\"packing\"",
            "has no tensor \"w.column_",
        ),
        ("dense", "sparse", "unknown packing `sparse`"),
        (
            "dense",
            "unpacked",
            "\"w.codes\" is U8 [4, 32], but should be U8 [4, 64]",
        ),
        ("e2m1", "e2m9", "holds a recipe that is not valid"),
        ("\"f32\"", "\"f64\"", "unknown tensor type `f64`"),
        (
            "\"scheme\":0",
            "\"scheme\":1",
            "scheme 1, which does not exist",
        ),
        ("\"w\"", "\"v\"", "it has no tensor \"v.scales\""),
        (
            "[4,64]",
            "[4000000000000,64]",
            "should be U8 [4000000000000, 2]",
        ),
        ("[4,64]", "[18446744073709551615,64]", "too large"),
    ] {
        let mut file = original.clone();
        file.metadata.insert(
            "narrowcast".to_owned(),
            original.metadata["narrowcast"].replace(old, new),
        );
        refuses(DEQUANTIZE, &file.bytes(), cause);
    }
}

#[test]
fn a_bad_recipe_or_flag_is_wrong_usage() {
    let sandbox = TensorFile::small().in_sandbox();
    sandbox.fails(
        2,
        &[
            "quantize",
            "in",
            "-o",
            "out",
            "--recipe",
            "recipe r { format: e4m4 }",
        ],
        "`e4m3`",
    );
    sandbox.fails(
        2,
        &[DEQUANTIZE, &["--dtype", "f64"]].concat(),
        "f32, bf16, f16",
    );
}
