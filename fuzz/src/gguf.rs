//! The readers of GGUF models and of imatrices. A pair of files is refused and leaves nothing behind,
//! or two back ends write the same model, which opens again.
//!
//! The text is a mix, a model and an imatrix, with `|` between them. A file is spelled out as pairs of
//! words, such as `w 3` for a u32. The bytes come in threes: a place in a header, and a byte for it.

use std::fs;

use narrowcast::Backend;
use narrowcast::gguf::Conversion;

use crate::{join, split};

const MIXES: [&str; 5] = ["Q4_0", "Q5_1", "Q8_0", "Q4_K_M", "BF16"];
const MODEL: &str = "t GGUF w 3 q 3 q 6 s general.architecture w 8 s llama s llama.block_count w 4 w 8
    s llama.expert_count w 4 w 2 s general.alignment w 4 w 32 s split.count w 4 w 1 s words w 9 w 8 q 2 s a s b
    s token_embd.weight w 2 q 32 q 2 w 0 q 0 s blk.0.ffn_down.weight w 3 q 256 q 1 q 2 w 1 q 256
    s blk.0.attn_v.weight w 2 q 48 q 2 w 30 q 1280 data 4096";
const IMATRICES: [&str; 2] = [
    "t GGUF w 3 q 2 q 2 s imatrix.datasets w 9 w 8 q 1 s text s imatrix.chunk_count w 4 w 2
    s blk.0.ffn_down.weight.in_sum2 w 2 q 256 q 2 w 0 q 0 s blk.0.ffn_down.weight.counts w 2 q 1 q 2 w 0 q 2048
    data 4096",
    "w 1 w 21 t blk.0.ffn_down.weight w 3 w 512 fill 2048 w 2 w 4 t text",
];
const MOST_DATA: usize = 1 << 16;

/// A model with an imatrix of either format.
pub fn fresh(seed: u64) -> Vec<u8> {
    let mix = MIXES[seed as usize % MIXES.len()];
    let imatrix = IMATRICES[seed as usize % IMATRICES.len()];
    // The change is to a value, until a mutation moves it.
    join(&format!("{mix} | {MODEL} | {imatrix}"), &[0xe8, 3, 0x30])
}

fn assemble(text: &str) -> Vec<u8> {
    let mut file = Vec::new();
    let words = Vec::from_iter(text.split_whitespace());
    for &[kind, word] in words.as_chunks().0 {
        let number: u64 = word.parse().unwrap_or_default();
        // These bytes make finite values of every type.
        let values = (0..MOST_DATA.min(number as usize)).map(|index| (0x30 + index % 13) as u8);
        match kind {
            "w" => file.extend((number as u32).to_le_bytes()),
            "q" => file.extend(number.to_le_bytes()),
            "s" => file.extend([&(word.len() as u64).to_le_bytes(), word.as_bytes()].concat()),
            "data" => {
                file.resize(file.len().next_multiple_of(32), 0);
                file.extend(values);
            }
            "fill" => file.extend(values),
            _ => file.extend(word.as_bytes()),
        }
    }
    file
}

/// Whether the model is converted.
pub fn check(case: &[u8]) -> bool {
    let (text, changes) = split(case);
    let [mix, model, imatrix] = Vec::from_iter(text.split('|'))[..] else {
        return false;
    };
    let mut files = [model, imatrix].map(assemble);
    for &[low, high, byte] in changes.as_chunks().0 {
        let place = usize::from(u16::from_le_bytes([low, high % 4]));
        let file = &mut files[usize::from(high >> 7)];
        file.get_mut(place).into_iter().for_each(|old| *old = byte);
    }
    let folder = tempfile::tempdir().unwrap();
    let paths = ["model", "imatrix"].map(|name| folder.path().join(name));
    for (path, file) in paths.iter().zip(files) {
        fs::write(path, file).unwrap();
    }

    let convert = |backend: Backend| {
        let output = folder.path().join(backend.name());
        let conversion = Conversion::new(&paths[0], mix).imatrix(&paths[1]);
        conversion
            .backend(backend)
            .threads(1)
            .run(&output)
            .map(|summary| (summary, output))
    };
    let Ok((summary, output)) = convert(Backend::Cranelift) else {
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
        return false;
    };
    let again = Conversion::new(&output, mix)
        .imatrix(&paths[1])
        .plan()
        .unwrap();
    assert_eq!(again.input_bytes, summary.output_bytes);
    assert_eq!(again.output_bytes, summary.output_bytes);
    let (_, wanted) = convert(Backend::Reference).unwrap();
    assert!(fs::read(output).unwrap() == fs::read(wanted).unwrap());
    true
}
