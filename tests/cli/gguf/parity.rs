//! Our files against those that llama-quantize wrote, whose checksums are in
//! `tests/golden/gguf/checksums.txt`.
//!
//! With `NARROWCAST_LLAMA_QUANTIZE` set to that program, it runs too, and the list of its checksums is
//! left in Cargo's folder for tests' files.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use narrowcast::Backend;
use narrowcast::gguf::Conversion;
use rayon::prelude::*;

use super::model::{BF16, F16, F32, Gguf, encode, string, values};
use crate::support::Sandbox;

const MIXES: &str = "TQ2_0 Q2_K_S Q2_K Q3_K_S Q3_K_M Q3_K_L IQ4_XS IQ4_NL Q4_0 Q4_1 Q4_K_S Q4_K_M Q5_0 Q5_1 Q5_K_S \
                     Q5_K_M Q6_K Q8_0 F16 BF16 F32";

/// Models that reach every rule of the mixes between them.
const FOR_EVERY_MIX: [&str; 7] = [
    "grouped", "narrow", "mixtral", "shared", "falcon", "70b", "65b",
];

/// Each is a model, a mix, and llama-quantize's flags.
const OTHER_CASES: &[&str] = &[
    "grouped Q4_K_M --imatrix dat",
    "mixtral IQ4_XS --imatrix dat",
    "grouped Q4_K_M --imatrix partial",
    "grouped Q4_K --pure",
    "grouped 12 --pure --imatrix gguf --tensor-type ffn_down=q8_0",
    "grouped q5_k_s --leave-output-tensor",
    "grouped Q4_K_M --output-tensor-type q5_1 --token-embedding-type bf16",
    "grouped F16 --output-tensor-type Q8_0 --token-embedding-type F32",
    r"grouped Q4_K_M --tensor-type BLK\.[0-3]\.attn_v=iq4_nl --tensor-type attn_v|blk\.1\.ffn=q2_k",
    r"grouped Q3_K_M --tensor-type \.(0|5)\.(attn_v|ffn_down)=f16 --tensor-type ^output=q4_0",
    "narrow Q4_K_M --output-tensor-type q4_k",
    "narrow Q4_K_M --leave-output-tensor --tensor-type embd=q3_k",
    "narrow Q5_0 --pure --output-tensor-type q8_0",
    "odd Q4_K_M",
    "odd Q6_K --imatrix gguf",
    // Q4_0's importance would sum the longest rows in runs, which ggml does not.
    "large Q4_0 --imatrix gguf --tensor-type attn_k=iq4_nl",
    "large Q4_K_M --imatrix gguf",
    "large BF16",
    // With few columns that count, some tiles get a negative scale, whose bits run into their neighbours'.
    "negative Q2_K --pure --imatrix sparse",
    "negative Q4_K --pure --imatrix sparse",
    "negative Q5_K --pure --imatrix sparse",
    "split Q5_K_M --imatrix gguf",
];

fn with_ends(model: Gguf, kind: u32) -> Gguf {
    let model = model.tensor("token_embd.weight", &[256, 3], kind);
    model.tensor("output.weight", &[256, 3], kind)
}

fn with_experts(count: u32) -> Gguf {
    let model = Gguf::of("llama", 9, [8, 4]).number("llama.expert_count", count);
    with_ends(model.number("llama.expert_used_count", 2), F16)
        .layers(
            9,
            &["attn_k", "attn_v", "attn_output", "ffn_gate_inp"],
            &[256, 2],
            F16,
        )
        .layers(9, &["ffn_down_exps"], &[256, 2, count.into()], F16)
}

fn model(name: &str) -> Gguf {
    let attention = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_down"];
    match name {
        "grouped" | "split" => with_ends(Gguf::of("llama", 17, [8, 2]), F16)
            .layers(17, &attention, &[256, 2], F16)
            .layers(17, &["attn_norm"], &[256], F32),
        "narrow" => Gguf::of("llama", 8, [8, 4])
            .tensor("token_embd.weight", &[96, 3], BF16)
            .layers(8, &attention, &[288, 2], BF16),
        "mixtral" => with_experts(8),
        "shared" => with_experts(3).layers(9, &["ffn_down_shexp"], &[256, 2], F16),
        "falcon" => with_ends(Gguf::of("falcon", 32, [8, 1]), F32).layers(
            32,
            &["attn_qkv", "attn_output", "ffn_down"],
            &[256, 2],
            F32,
        ),
        "70b" => Gguf::of("llama", 80, [8, 4]).layers(6, &["attn_v"], &[256, 2], F16),
        "65b" => Gguf::of("llama", 80, [8, 8]).layers(6, &["attn_v"], &[256, 2], F16),
        "odd" => odd(),
        // Several windows: of rows, and within a row.
        "large" => Gguf::of("llama", 1, [8, 8])
            .tensor("blk.0.attn_q.weight", &[768, 180, 2], F16)
            .tensor("blk.0.attn_k.weight", &[(1 << 17) + 256, 2], F16)
            .tensor("blk.0.ffn_up.weight", &[14336, 10], F16)
            .tensor("blk.0.attn_q.bias", &[140_000], F32),
        "negative" => {
            let negative = values("negative", 2048 * 64).map(|value| -value.abs());
            Gguf::of("llama", 1, [8, 8])
                .tensor("blk.0.attn_q.weight", &[2048, 64], F16)
                .raw(
                    "blk.0.attn_k.weight",
                    &[2048, 64],
                    F16,
                    encode(F16, negative),
                )
        }
        other => panic!("there is no model {other}"),
    }
}

/// Keys of every type, and tensors that no mix converts or that fit no block.
fn odd() -> Gguf {
    let mut model = Gguf::of("llama", 1, [8, 8])
        .number("general.quantization_version", 1)
        .number("general.alignment", 32)
        .number("quantize.imatrix.entries_count", 9)
        .key("split.count", 2, [0, 0])
        .array(
            "words",
            8,
            &[string("é"), string(""), string("a\0b"), string(b"\xff")],
        )
        .array("flags", 7, &[vec![0], vec![1], vec![2]])
        .array("empty", 5, &[]);
    for (kind, size) in (0..)
        .zip([1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8])
        .filter(|pair| pair.1 > 0)
    {
        model = model.key(&format!("one.{kind}"), kind, vec![1; size]);
        model = model.array(
            &format!("two.{kind}"),
            kind,
            &[vec![0; size], vec![1; size]],
        );
    }
    let kept = "position_embd token_types a.altup_router a.laurel_l per_layer_model_proj a.ssm_conv1d_q \
                a.shortconv.conv a.attn_rel_b a.time_mix_w1 a.time_mix_decay_w2 a.time_mix_lerp_fused a.q_norm \
                v.position_embd v.sam.pos_embd v.sam.neck.0 v.sam.net_2 v.rel_pos_h v.patch_embd mm.patch_merger";
    for name in kept
        .split_whitespace()
        .chain(["a.time_mix_key", "per_layer_token_embd"])
    {
        model = model.tensor(&format!("{name}.weight"), &[256, 2], F32);
    }
    let small = [-0.0, 3e-8, -6e-8, 1e-40, 65519.0, 1.0004883];
    model
        .raw("blk.0.small.weight", &[3, 2], F32, encode(F32, small))
        .tensor("blk.0.ffn_up.weight", &[48, 2], BF16)
        .tensor("blk.0.ffn_up.bias", &[256, 2], F16)
        .tensor("blk.0.one_row.weight", &[256, 1, 1], F16)
        .tensor("blk.0.one_row_each.weight", &[256, 1, 2], F16)
        .raw("numbers", &[5], 26, vec![7; 20])
        .raw("blocks", &[32, 2], 8, vec![1; 68])
}

/// Sets nine in ten of an imatrix's sums to zero.
fn sparse(mut imatrix: Gguf) -> Gguf {
    for tensor in &mut imatrix.tensors {
        let sums = tensor.data.chunks_mut(4);
        sums.filter(|sum| tensor.name.ends_with("in_sum2") && sum[1] % 10 != 0)
            .for_each(|sum| sum.fill(0));
    }
    imatrix
}

/// Writes a model and its imatrices, and gives the model's path.
fn write_model(sandbox: &Sandbox, name: &str) -> PathBuf {
    let model = model(name);
    let mut imatrix = model.imatrix();
    sandbox.write(&format!("{name}.imatrix.gguf"), imatrix.bytes());
    sandbox.write(&format!("{name}.imatrix.dat"), model.imatrix_dat());
    sandbox.write(
        &format!("{name}.imatrix.sparse"),
        sparse(model.imatrix()).bytes(),
    );
    imatrix.tensors.retain(|own| !own.name.contains("attn_v"));
    sandbox.write(&format!("{name}.imatrix.partial"), imatrix.bytes());
    let files = match name {
        "split" => model.split(name, 3),
        _ => vec![(format!("{name}.gguf"), model)],
    };
    files
        .iter()
        .for_each(|(name, file)| sandbox.write(name, file.bytes()));
    sandbox.path(&files[0].0)
}

fn cases() -> Vec<String> {
    let mut cases = Vec::new();
    for model in FOR_EVERY_MIX {
        for mix in MIXES.split_whitespace() {
            cases.extend((mix != "Q2_K_S").then(|| format!("{model} {mix}")));
            cases.push(format!("{model} {mix} --imatrix gguf"));
        }
    }
    cases.extend(OTHER_CASES.iter().map(|case| case.to_string()));
    cases
}

/// The output records the first 127 bytes of an imatrix's path, so those are only slashes here.
fn imatrix_path(sandbox: &Sandbox, model: &str, ending: &str) -> String {
    let path = sandbox.path(&format!("{model}.imatrix.{ending}"));
    format!("{}{}", "/".repeat(127), path.display())
}

fn ours(input: &Path, output: &Path, mix: &str, flags: &[String]) {
    let mut conversion = Conversion::new(input, mix)
        .backend(Backend::Cranelift)
        .threads(2);
    let mut flags = flags.iter().map(String::as_str);
    while let Some(flag) = flags.next() {
        let mut value = || flags.next().unwrap();
        conversion = match flag {
            "--pure" => conversion.pure(true),
            "--leave-output-tensor" => conversion.leave_output_tensor(true),
            "--imatrix" => conversion.imatrix(value()),
            "--output-tensor-type" => conversion.output_tensor_type(value()),
            "--token-embedding-type" => conversion.token_embedding_type(value()),
            "--tensor-type" => {
                let (pattern, name) = value().split_once('=').unwrap();
                conversion.tensor_type(pattern, name)
            }
            other => panic!("{other}"),
        };
    }
    let summary = conversion.run(output).unwrap();
    assert_eq!(summary.output_bytes, fs::metadata(output).unwrap().len());
}

/// A line of the list of checksums. It removes the file.
fn line(file: &Path, case: &str) -> String {
    let bytes = fs::read(file).unwrap();
    fs::remove_file(file).unwrap();
    format!("{:08x} {:7} {case}\n", crc32fast::hash(&bytes), bytes.len())
}

#[test]
fn files_are_those_of_llama_quantize() {
    let sandbox = Sandbox::new();
    let cases = cases();
    let mut inputs = BTreeMap::new();
    for name in cases.iter().filter_map(|case| case.split(' ').next()) {
        inputs
            .entry(name)
            .or_insert_with(|| write_model(&sandbox, name));
    }
    let peer = std::env::var_os("NARROWCAST_LLAMA_QUANTIZE");
    let run = |(number, case): (usize, &String)| {
        let mut words = Vec::from_iter(case.split(' ').map(str::to_owned));
        if let Some(flag) = words.iter().position(|word| word == "--imatrix") {
            words[flag + 1] = imatrix_path(&sandbox, &words[0], &words[flag + 1]);
        }
        let [model, mix, flags @ ..] = &words[..] else {
            panic!("{case}");
        };
        let input = &inputs[model.as_str()];
        let output = sandbox.path(&format!("{number}.gguf"));
        let theirs = peer.as_ref().map(|peer| {
            let run = Command::new(peer)
                .args(flags)
                .args([input, &output])
                .args([mix, "1"])
                .output()
                .unwrap();
            assert!(
                run.status.success(),
                "{case}: {}",
                String::from_utf8_lossy(&run.stderr)
            );
            line(&output, case)
        });
        ours(input, &output, mix, flags);
        (line(&output, case), theirs.unwrap_or_default())
    };
    let (ours, theirs): (Vec<String>, String) = cases.par_iter().enumerate().map(run).unzip();

    let stored = include_str!("../../golden/gguf/checksums.txt");
    if peer.is_some() {
        let fresh = Path::new(env!("CARGO_TARGET_TMPDIR")).join("checksums.txt");
        fs::write(&fresh, &theirs).unwrap();
        assert!(
            theirs == stored,
            "llama-quantize has given {}",
            fresh.display()
        );
    }
    assert_eq!(ours.len(), stored.lines().count());
    let wrong = ours
        .iter()
        .zip(stored.lines())
        .filter(|(own, stored)| own.trim_end() != *stored);
    let wrong = String::from_iter(wrong.map(|(own, _)| own.as_str()));
    assert!(wrong.is_empty(), "these files differ:\n{wrong}");
}
