//! The reader of quantized files. A file is refused and leaves nothing behind, or two back ends
//! restore the same tensors.
//!
//! The text is a safetensors header, and the bytes are repeated to make the data that it asks for.

use std::fs;

use narrowcast::Backend;
use narrowcast::fuzzing::dequantize_file;
use safetensors::SafeTensors;
use serde_json::Value;

use crate::{join, split};

const MOST_DATA: usize = 1 << 16;

const FIXTURES: [&[u8]; 5] = [
    include_bytes!("../../tests/cli/fixtures/v1/mxfp6-unpacked.safetensors"),
    include_bytes!("../../tests/cli/fixtures/v1/nvfp4.safetensors"),
    include_bytes!("../../tests/cli/fixtures/v1/split.safetensors"),
    include_bytes!("../../tests/cli/fixtures/v1/stack-transposed.safetensors"),
    include_bytes!("../../tests/cli/fixtures/v1/uint3-stochastic.safetensors"),
];

/// A stored file.
pub fn fresh(seed: u64) -> Vec<u8> {
    let (length, rest) = FIXTURES[seed as usize % FIXTURES.len()]
        .split_first_chunk()
        .unwrap();
    let (header, data) = rest.split_at(u64::from_le_bytes(*length) as usize);
    join(
        &String::from_utf8_lossy(header),
        &data[..data.len().min(64)],
    )
}

fn data_bytes(header: &str) -> Option<usize> {
    let header: Value = serde_json::from_str(header).ok()?;
    let ends = header
        .as_object()?
        .values()
        .filter_map(|tensor| tensor["data_offsets"][1].as_u64());
    Some((ends.max()? as usize).min(MOST_DATA))
}

/// Whether the file opens.
pub fn check(case: &[u8]) -> bool {
    let (header, bytes) = split(case);
    let folder = tempfile::tempdir().unwrap();
    let data = bytes
        .iter()
        .chain(&[1])
        .cycle()
        .take(data_bytes(&header).unwrap_or(0));
    let input = folder.path().join("input");
    let length = (header.len() as u64).to_le_bytes();
    fs::write(
        &input,
        Vec::from_iter(length.iter().chain(header.as_bytes()).chain(data).copied()),
    )
    .unwrap();

    let from_columns = bytes.first() == Some(&0xff);
    let restore = |backend: Backend| {
        let output = folder.path().join(backend.name());
        dequantize_file(&input, &output, from_columns, backend).map(|()| fs::read(output).unwrap())
    };
    let Ok(wanted) = restore(Backend::Reference) else {
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
        return false;
    };
    SafeTensors::deserialize(&wanted).unwrap();
    assert!(restore(Backend::Cranelift).unwrap() == wanted);
    true
}
