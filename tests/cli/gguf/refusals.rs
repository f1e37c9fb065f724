//! What the command refuses. Each refusal names its cause, and changes no file.

use std::fs;

use narrowcast::FileError;
use narrowcast::gguf::Conversion;

use super::command::{command, holding};
use super::model::{BF16, F16, F32, Gguf, encode, string};
use crate::support::Sandbox;

#[track_caller]
fn refuses(sandbox: &Sandbox, status: i32, args: &[&str], cause: &str) {
    sandbox.write("out.gguf", "old");
    let before = sandbox.listing(".");
    sandbox.fails(status, args, cause);
    assert_eq!(fs::read(sandbox.path("out.gguf")).unwrap(), b"old");
    assert_eq!(sandbox.listing("."), before);
}

#[test]
fn choices_that_cannot_be_written() {
    let sandbox = holding(&Gguf::small().tensor("blk.0.ffn_up.weight", &[96, 2], F16));
    let cases: [(&str, &[&str], &str); 7] = [
        (
            "IQ2_XXS",
            &[],
            "cannot write the type `IQ2_XXS`; the choices are TQ2_0, Q2_K_S",
        ),
        (
            "Q4_K_M",
            &["--tensor-type=ffn=iq3_s"],
            "cannot write the tensor type `iq3_s`",
        ),
        (
            "Q4_K_M",
            &["--output-tensor-type=Q4_K_M"],
            "the choices are F32, F16, Q4_0",
        ),
        (
            "Q4_K_M",
            &["--tensor-type=ffn"],
            "write a regex, `=` and a type",
        ),
        (
            "Q4_K_M",
            &["--tensor-type=ffn(=q8_0"],
            "`ffn(` is not a pattern",
        ),
        (
            "Q4_K_M",
            &["--pure"],
            "\"blk.0.ffn_up.weight\" cannot be Q4_K: its rows of 96",
        ),
        ("Q2_K_S", &[], "Q2_K_S needs an imatrix"),
    ];
    for (mix, flags, cause) in cases {
        refuses(&sandbox, 2, &command(mix, flags), cause);
    }
}

#[test]
fn weights_that_cannot_be_converted() {
    let with = |name: &str, kind, last: f32| {
        let values = (0..512).map(|index| if index == 511 { last } else { 1.0 });
        Gguf::small().raw(name, &[256, 2], kind, encode(kind, values))
    };
    let quantized = Gguf::small().raw("w.weight", &[32, 2], 8, vec![0; 68]);
    let cases = [
        (
            quantized,
            "Q4_0",
            "has \"w.weight\" in Q8_0, which cannot become Q4_0",
        ),
        (
            with("w.weight", F16, f32::NAN),
            "Q4_K_M",
            "a NaN or an infinity in \"w.weight\"",
        ),
        (
            with("w.bias", BF16, f32::INFINITY),
            "Q8_0",
            "a NaN or an infinity in \"w.bias\"",
        ),
        (
            with("w.weight", F32, 1e7),
            "Q8_0",
            "\"w.weight\" that are too large for Q8_0",
        ),
        (with("w.weight", F32, -1e5), "Q4_1", "too large for Q4_1"),
        (with("w.weight", BF16, 1e9), "Q6_K", "too large for Q6_K"),
        (with("w.weight", F32, 65520.0), "F16", "too large for F16"),
        (
            with("w.weight", F32, f32::MAX),
            "BF16",
            "too large for BF16",
        ),
    ];
    for (model, mix, cause) in cases {
        refuses(&holding(&model), 1, &command(mix, &[]), cause);
    }
}

#[test]
fn damaged_and_oversized_headers() {
    let small = Gguf::small;
    let patched = |at: usize, bytes: &[u8]| {
        let mut file = small().bytes();
        file[at..][..bytes.len()].copy_from_slice(bytes);
        file
    };
    let huge = u64::MAX.to_le_bytes();
    let array = |kind: u32| small().key("a", 9, [&kind.to_le_bytes()[..], &huge].concat());
    let tensor =
        |name: &str, sizes: &[u64], kind| small().raw(name, sizes, kind, vec![0; 64]).bytes();
    let mut gapped = small();
    gapped.tensors[0].data.extend([0; 32]);
    let cases = [
        (Vec::new(), "is empty"),
        (
            b"version https://git-lfs.github.com/spec/v1".to_vec(),
            "it is a Git LFS pointer",
        ),
        (b"\x02\0\0\0\0\0\0\0{}".to_vec(), "is not a GGUF file"),
        (patched(4, &[1]), "has GGUF version 1"),
        (patched(4, &[0, 0, 0, 3]), "is big-endian"),
        (patched(8, &huge), "tensors; the limit is 65536"),
        (patched(16, &huge), "keys; the limit is 65536"),
        (patched(24, &huge), "a key's name has"),
        (small().key("a", 8, huge).bytes(), "is cut off, or damaged"),
        (array(8).bytes(), "is cut off, or damaged"),
        (array(10).bytes(), "is cut off, or damaged"),
        (array(9).bytes(), "an array of arrays"),
        (small().key("a", 13, [0]).bytes(), "the unknown type 13"),
        (
            small().number("general.file_type", 1).bytes(),
            "the key \"general.file_type\" twice",
        ),
        (
            small().number("general.alignment", 0).bytes(),
            "must be a power of two",
        ),
        (
            tensor("token_embd.weight", &[1], F32),
            "the tensor \"token_embd.weight\" twice",
        ),
        (tensor(&"w".repeat(64), &[1], F32), "must have 1 to 63"),
        (tensor("w", &[1; 5], F32), "has 5 dimensions"),
        (tensor("w", &[1 << 40, 0, 1 << 40], F32), "is too large"),
        (tensor("w", &[1], 99), "the type 99"),
        (tensor("w", &[48], 8), "not whole blocks of Q8_0"),
        (tensor("w", &[1 << 40], F32), "is cut off: it has"),
        (gapped.bytes(), "does not follow the one before it"),
        (small().imatrix().bytes(), "is no language model"),
        (
            Gguf::default()
                .key("general.architecture", 8, string("llama"))
                .bytes(),
            "`llama.block_count`",
        ),
    ];
    let sandbox = Sandbox::new();
    for (file, cause) in cases {
        sandbox.write("in.gguf", file);
        refuses(&sandbox, 1, &command("Q8_0", &[]), cause);
    }
    refuses(
        &sandbox,
        1,
        &["gguf", ".", "-o", "out.gguf", "-t", "Q8_0"],
        "is a folder, not a GGUF file",
    );
}

#[cfg(target_os = "linux")]
#[test]
fn the_size_of_a_header() {
    let sandbox = Sandbox::new().after("ulimit -d 290000");
    let with_bytes = |count: u64| {
        let array = [&0_u32.to_le_bytes()[..], &count.to_le_bytes()].concat();
        let start = Gguf::of("llama", 1, [8, 8]).key("a", 9, array).bytes();
        sandbox.write_sparse("in.gguf", &start, count);
    };
    with_bytes(64 << 20);
    refuses(
        &sandbox,
        1,
        &command("Q8_0", &[]),
        "more than 67108864 bytes, which is the limit",
    );
    with_bytes((64 << 20) - 1024);
    sandbox.succeeds(&command("Q8_0", &["--threads=2"]));
}

#[test]
fn a_file_that_is_cut_off_anywhere() {
    let model = Gguf::of("llama", 1, [8, 8]).tensor("blk.0.w.weight", &[32, 2], F32);
    let sandbox = holding(&model);
    let plan = || {
        Conversion::new(sandbox.path("in.gguf"), "Q4_0")
            .imatrix(sandbox.path("imatrix.gguf"))
            .plan()
    };
    let imatrix = model.imatrix().bytes();
    // The last count is padded.
    for (name, whole, padding) in [("in.gguf", model.bytes(), 0), ("imatrix.gguf", imatrix, 28)] {
        for length in 0..whole.len() - padding {
            sandbox.write(name, &whole[..length]);
            assert!(
                matches!(plan(), Err(FileError::Unusable { .. })),
                "{length} bytes of {name}"
            );
        }
        sandbox.write(name, whole);
        plan().unwrap();
    }
}

#[test]
fn shards_that_do_not_make_a_model() {
    let shards = Gguf::small().split("m", 3);
    let [first, second, third] = [0, 1, 2].map(|number| &*shards[number].0);
    let sandbox = Sandbox::new();
    let run = |input, output, cause| {
        refuses(
            &sandbox,
            1,
            &["gguf", input, "-o", output, "-t", "Q8_0"],
            cause,
        )
    };
    sandbox.write("renamed.gguf", shards[0].1.bytes());
    run(
        "renamed.gguf",
        "out.gguf",
        "its name must end in -00001-of-00003.gguf",
    );
    shards[..2]
        .iter()
        .for_each(|(name, shard)| sandbox.write(name, shard.bytes()));
    run(first, "out.gguf", "cannot read m-00003-of-00003.gguf");
    sandbox.write(third, shards[1].1.bytes());
    run(first, "out.gguf", "m-00003-of-00003.gguf is not file 3");
    let mut short = shards[2].1.clone();
    short.tensors.pop();
    sandbox.write(third, short.bytes());
    run(
        first,
        "out.gguf",
        "a model of 6 tensors, but its 3 files have 5",
    );
    sandbox.write(third, shards[2].1.bytes());
    run(first, second, "it is an input, which would be lost");
}

#[test]
fn imatrices_that_do_not_suit() {
    let other = |name| Gguf::default().tensor(name, &[512, 2], F16).imatrix();
    let starting = |sum: f32| {
        let mut imatrix = Gguf::small().imatrix();
        imatrix.tensors[0].data[..4].copy_from_slice(&sum.to_le_bytes());
        imatrix.bytes()
    };
    let mut uncounted = Gguf::small().imatrix();
    uncounted.tensors.pop();
    let cases = [
        (
            other("blk.0.attn_v.weight").bytes(),
            "it has 512 values for \"blk.0.attn_v.weight\", which takes 256",
        ),
        (
            other("blk.0.ssm_in.weight").bytes(),
            "names none of this one's tensors",
        ),
        (starting(f32::NAN), "has a NaN or an infinity for"),
        (starting(-1.0), "has a negative sum of squares for"),
        (uncounted.bytes(), "have no counts"),
        (Gguf::small().bytes(), "is a GGUF file, but no imatrix"),
        (
            Gguf::small().imatrix_dat()[..999].to_vec(),
            "is no imatrix, or a damaged one",
        ),
        (b"Some text to calibrate on.".to_vec(), "is no imatrix"),
    ];
    let sandbox = holding(&Gguf::small());
    for (file, cause) in cases {
        sandbox.write("imatrix.gguf", file);
        refuses(
            &sandbox,
            1,
            &command("Q4_K_M", &["--imatrix=imatrix.gguf"]),
            cause,
        );
    }
}

#[test]
fn outputs_that_would_lose_something() {
    let sandbox = holding(&Gguf::small());
    sandbox.write("notes", "mine");
    let cases = [
        ("./in.gguf", "it is an input"),
        ("imatrix.gguf", "it is an input"),
        ("notes", "it is not a GGUF file, and would be lost"),
        ("out.safetensors", "end its name in .gguf"),
    ];
    for (output, cause) in cases {
        let args = [
            "gguf",
            "in.gguf",
            "-o",
            output,
            "-t",
            "Q8_0",
            "--imatrix=imatrix.gguf",
        ];
        refuses(&sandbox, 1, &args, cause);
    }
}
