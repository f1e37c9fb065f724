//! The reader of GPU kernels' manifests. A manifest is refused, or it is written and read back
//! unchanged.
//!
//! The text is a manifest. It gets the right checksum, so that the checks behind that one are
//! reached.

use narrowcast::GpuBinary;
use serde_json::Value;

use crate::split;

macro_rules! stored {
    ($($name:literal $extension:literal),*) => {
        [$((
            include_str!(concat!("../../tests/drivers/fixtures/v1/", $name, ".json")),
            include_bytes!(concat!("../../tests/drivers/fixtures/v1/", $name, $extension)),
        )),*]
    };
}

const FIXTURES: [(&str, &[u8]); 5] = stored!(
    "quantize_sm_90" ".ptx", "dequantize_sm_90" ".ptx", "fake_quantize_sm_90" ".ptx", "fused_sm_90" ".ptx",
    "quantize_gfx942" ".hsaco"
);

/// A stored manifest.
pub fn fresh(seed: u64) -> Vec<u8> {
    FIXTURES[seed as usize % FIXTURES.len()]
        .0
        .parse::<Value>()
        .unwrap()
        .to_string()
        .into_bytes()
}

fn signed(text: &str) -> Option<String> {
    let mut manifest: Value = text.parse().ok()?;
    manifest.as_object_mut()?.remove("crc32");
    manifest.sort_all_objects();
    manifest["crc32"] = crc32fast::hash(manifest.to_string().as_bytes()).into();
    Some(manifest.to_string())
}

fn read(manifest: &str, code: &[u8]) -> narrowcast::Result<GpuBinary> {
    // SAFETY: the code is never loaded.
    unsafe { GpuBinary::from_stored(manifest, code) }
}

/// Whether the manifest opens with one of the stored kernels' code.
pub fn check(case: &[u8]) -> bool {
    let text = split(case).0;
    let text = signed(&text).unwrap_or(text);
    let Some(binary) = FIXTURES.iter().find_map(|(_, code)| read(&text, code).ok()) else {
        return false;
    };
    assert_eq!(
        read(&binary.manifest(), binary.code()).unwrap().manifest(),
        binary.manifest()
    );
    true
}
