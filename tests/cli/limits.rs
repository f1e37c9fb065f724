//! The limits that `docs/files.md` states, with 1 GB of memory.

use std::fs;
use std::os::unix::fs::symlink;

use safetensors::Dtype;
use serde_json::json;

use crate::checkpoint::model::{DOWN, INDEX, Model, command};
use crate::support::Sandbox;
use crate::tensors::{TensorFile, with_header};

const MIB: usize = 1 << 20;
const QUANTIZE: &[&str] = &[
    "quantize",
    "in",
    "-o",
    "out",
    "--recipe",
    "nvfp4",
    "--threads=2",
];

fn capped(sandbox: Sandbox) -> Sandbox {
    sandbox.after("ulimit -d 976562")
}

fn holding(file: &[u8]) -> Sandbox {
    let sandbox = capped(Sandbox::new());
    sandbox.write("in", file);
    sandbox
}

/// A file whose header has this length, and one empty tensor with this name and shape.
fn padded(name: &str, shape: &[u64], length: usize) -> Vec<u8> {
    let header =
        json!({ name: { "dtype": "F32", "shape": shape, "data_offsets": [0, 0] } }).to_string();
    with_header(&(header.clone() + &" ".repeat(length.saturating_sub(header.len()))))
}

#[test]
fn the_size_of_a_header() {
    holding(&padded("w", &[0], 32 * MIB)).succeeds(QUANTIZE);
    let sandbox = holding(b"\x01\0\0\x02\0\0\0\0{");
    for args in [
        QUANTIZE,
        &["dequantize", "in", "-o", "out"],
        &["compare", "in"],
    ] {
        sandbox.fails(
            1,
            args,
            "has a header of 33554433 bytes; the limit is 33554432",
        );
    }
    // Each part repeats the name, and so does the metadata.
    for name_bytes in [9 * MIB, 12 * MIB] {
        let cause = "cannot write out: its header would be over the limit of 33554432 bytes";
        holding(&padded(&"w".repeat(name_bytes), &[0], 0)).fails(1, QUANTIZE, cause);
    }
}

#[test]
fn a_header_is_not_held_as_a_tree() {
    let nested = format!("{}{},", "[".repeat(100), "]".repeat(100)).repeat(16 * MIB / 200);
    let file = with_header(&format!(r#"{{"w":{{"shape":[{nested}0]}}}}"#));
    holding(&file).fails(1, QUANTIZE, "header that is not valid");
}

#[test]
fn the_rank_of_a_tensor() {
    let of_rank = |rank| TensorFile::default().with("w", &vec![1; rank], &[0.0_f32]);
    let sandbox = holding(&of_rank(64).bytes());
    sandbox.succeeds(QUANTIZE);
    sandbox.succeeds(&["dequantize", "out", "-o", "back"]);
    assert_eq!(TensorFile::load(&sandbox, "back"), of_rank(64));
    holding(&of_rank(65).bytes()).fails(1, QUANTIZE, "gives \"w\" 65 dimensions; the limit is 64");

    let mut claimed = TensorFile::load(&sandbox, "out");
    claimed
        .metadata
        .values_mut()
        .for_each(|text| *text = text.replace("\"shape\":[", "\"shape\":[1,"));
    holding(&claimed.bytes()).fails(1, &["dequantize", "in", "-o", "out"], "65 dimensions");
}

#[test]
fn the_keys_of_the_metadata() {
    let mut file = TensorFile::small();
    file.metadata
        .extend((0..65536).map(|key| (key.to_string(), String::new())));
    let sandbox = holding(&file.bytes());
    sandbox.succeeds(QUANTIZE);
    sandbox.succeeds(&["dequantize", "out", "-o", "back"]);
    file.metadata.insert("more".to_owned(), String::new());
    holding(&file.bytes()).fails(1, QUANTIZE, "has more than 65536 keys");
}

#[test]
fn the_schemes_of_a_file() {
    let with_schemes = |count| {
        let schemes =
            vec![json!({ "recipe": "recipe r { format: int8 }", "packing": "dense" }); count];
        let manifest = json!({ "version": 1, "schemes": schemes, "tensors": {} }).to_string();
        holding(&with_header(
            &json!({ "__metadata__": { "narrowcast": manifest } }).to_string(),
        ))
    };
    with_schemes(256).succeeds(&["dequantize", "in", "-o", "out"]);
    with_schemes(257).fails(
        1,
        &["dequantize", "in", "-o", "out"],
        "has more than 256 recipes",
    );
}

#[test]
fn an_empty_tensor_cannot_fill_the_disk() {
    let sandbox = holding(&padded("w", &[1 << 40, 0, 4], 0)).after("ulimit -f 64");
    sandbox.succeeds(QUANTIZE);
    sandbox.fails(
        1,
        &[QUANTIZE, &["--stack"]].concat(),
        "whose scales would be over the limit of 16777216 bytes",
    );
}

#[test]
fn a_recipe_or_a_manifest_without_end() {
    let sandbox = capped(TensorFile::small().in_sandbox());
    sandbox.fails(
        2,
        &["quantize", "in", "-o", "out", "-r", "/dev/zero"],
        "a recipe has at most 1048576 bytes",
    );
    sandbox.fails(1, &["bench", "--kernel", "/dev/zero"], "it is over 1 MiB");
    let manifest = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/drivers/fixtures/v1/quantize_sm_90.json"
    );
    fs::copy(manifest, sandbox.path("k.json")).unwrap();
    symlink("/dev/zero", sandbox.path("k.ptx")).unwrap();
    sandbox.fails(
        1,
        &["verify", "--kernel", "k.json"],
        "k.ptx: it is over 256 MiB",
    );
    fs::remove_file(sandbox.path("k.ptx")).unwrap();
    sandbox.write_sparse("k.ptx", "\u{feff}".as_bytes(), 256 * MIB as u64 - 3);
    sandbox.fails(1, &["verify", "--kernel", "k.json"], "the code is damaged");
}

#[test]
fn the_json_files_of_a_model() {
    let sandbox = capped(Model::llama().in_shards(1));
    for (name, limit) in [
        ("hf_quant_config.json", 8 * MIB),
        (INDEX, 128 * MIB),
        ("config.json", 8 * MIB),
    ] {
        sandbox.write_sparse(&format!("in/{name}"), b"{", limit as u64);
        sandbox.fails(
            1,
            &command(&["fp8"]),
            &format!("{name} has {} bytes; the limit is {limit}", limit + 1),
        );
    }
    fs::remove_file(sandbox.path("in/config.json")).unwrap();
    symlink("/dev/zero", sandbox.path("in/config.json")).unwrap();
    sandbox.fails(
        1,
        &command(&["fp8"]),
        "config.json is a folder, a pipe or a device",
    );
}

/// A model with one stack of so many experts, in the least space.
fn with_experts(count: u64) -> Sandbox {
    let tensor = |rows, start, end| json!({ "dtype": "BF16", "shape": [count, rows, 2], "data_offsets": [start, end] });
    let header = json!({
        "model.layers.0.mlp.experts.gate_up_proj": tensor(4, 0, 16 * count),
        "model.layers.0.mlp.experts.down_proj": tensor(2, 16 * count, 24 * count),
    });
    let sandbox = capped(Model::empty("qwen3_moe").in_sandbox());
    sandbox.write_sparse(
        "in/model.safetensors",
        &with_header(&header.to_string()),
        24 * count,
    );
    sandbox
}

#[test]
fn the_tensors_of_a_model() {
    let sandbox = capped(Model::llama().in_shards(1));
    let cause = "passes the limit of 1048576 tensors";
    sandbox.write(
        &format!("in/{INDEX}"),
        format!(r#"{{"weight_map":{{{}"":""}}}}"#, r#""":"","#.repeat(MIB)),
    );
    sandbox.fails(1, &command(&["fp8"]), cause);
    with_experts(1 << 30).fails(1, &command(&["fp8"]), cause);
}

#[test]
fn a_dry_run_knows_that_a_header_would_be_too_large() {
    let cause = "cannot write out/model.safetensors: its header would be over the limit";
    with_experts(60_000).fails(1, &command(&["fp8", "--dry-run"]), cause);
}

#[test]
fn the_headers_of_a_model() {
    let sandbox = capped(Model::llama().in_shards(1));
    let mut weight_map = json!({});
    for name in ["a", "b", "c", "d", "e"] {
        sandbox.write(&format!("in/{name}"), padded(name, &[0], 26 * MIB));
        weight_map[name] = name.into();
    }
    sandbox.write(
        &format!("in/{INDEX}"),
        json!({ "weight_map": weight_map }).to_string(),
    );
    sandbox.fails(
        1,
        &command(&["fp8"]),
        "headers pass the limit of 134217728 bytes in all",
    );
}

#[test]
fn the_names_in_a_model() {
    let named = |name: String| {
        let mut model = Model::empty("llama").layer(DOWN, [2, 2]);
        model.file = model.file.with_bytes(&name, Dtype::U8, &[], &[0]);
        capped(model.in_sandbox())
    };
    named(".".repeat(31) + &"w".repeat(481)).succeeds(&command(&["fp8", "--dry-run"]));
    for name in [".".repeat(32), "w".repeat(513)] {
        named(name).fails(
            1,
            &command(&["fp8"]),
            "passes the limit of 512 bytes or 32 parts",
        );
    }
}
