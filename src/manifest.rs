//! What the manifests of CPU and GPU kernels share. `docs/manifest.md` describes the format.

use narrowcast_ir::Extra;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) const VERSION: u64 = 2;
const SERIALIZES: &str = "strings and integers always serialize";

/// Tells whether code is the manifest's own.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Fingerprint {
    bytes: usize,
    crc32: u32,
}

impl Fingerprint {
    pub fn of(code: &[u8]) -> Self {
        Self::of_pieces([code])
    }

    /// The fingerprint of the pieces, joined in order.
    pub fn of_pieces<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut bytes = 0;
        let mut hasher = crc32fast::Hasher::new();
        for piece in pieces {
            bytes += piece.len();
            hasher.update(piece);
        }
        Self {
            bytes,
            crc32: hasher.finalize(),
        }
    }
}

/// One of the recipe's inputs and outputs.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ExtraEntry {
    name: String,
    #[serde(rename = "type")]
    dtype: String,
    per: String,
    direction: String,
}

impl ExtraEntry {
    pub fn list(extras: &[Extra]) -> Vec<Self> {
        let entry = |extra: &Extra| Self {
            name: extra.name.clone(),
            dtype: extra.dtype.to_string(),
            per: extra.per.to_string(),
            direction: direction(extra).to_owned(),
        };
        extras.iter().map(entry).collect()
    }
}

pub(crate) fn direction(extra: &Extra) -> &'static str {
    if extra.is_output { "output" } else { "input" }
}

/// The manifest's text, with the checksum of its fields after them.
pub(crate) fn signed(fields: impl Serialize) -> String {
    #[derive(Serialize)]
    struct Signed<T> {
        #[serde(flatten)]
        fields: T,
        crc32: u32,
    }
    let crc32 = checksum(&mut serde_json::to_value(&fields).expect(SERIALIZES));
    serde_json::to_string_pretty(&Signed { fields, crc32 }).expect(SERIALIZES) + "\n"
}

/// Removes a manifest's checksum, and tells whether it is that of the other fields.
#[cfg(feature = "gpu")]
pub(crate) fn take_checksum(manifest: &mut Value) -> bool {
    let stored = manifest
        .as_object_mut()
        .and_then(|fields| fields.remove("crc32"));
    stored == Some(checksum(manifest).into())
}

/// Covers the values and not their spelling, so a manifest may be reformatted.
fn checksum(fields: &mut Value) -> u32 {
    fields.sort_all_objects();
    crc32fast::hash(fields.to_string().as_bytes())
}
