//! The most that files may hold. `docs/files.md` states these.

/// Of a file that is read or written. Its tensors take many times this in memory.
pub(super) const HEADER_BYTES: u64 = 32 << 20;
pub(super) const RANK: usize = 64;
pub(super) const METADATA_KEYS: usize = 1 << 16;
pub(super) const SCHEMES: usize = 256;
/// What is stored for all of a file's empty tensors. They can claim any number of matrices, each with a scale.
pub(super) const BYTES_FOR_EMPTY_TENSORS: u64 = 16 << 20;

/// Of `config.json` and `hf_quant_config.json`.
pub(crate) const CONFIG_BYTES: u64 = 8 << 20;
pub(crate) const INDEX_BYTES: u64 = 128 << 20;
/// Of all shards together.
pub(crate) const MODEL_HEADER_BYTES: u64 = 128 << 20;
pub(crate) const MODEL_TENSORS: usize = 1 << 20;
/// Of a tensor in a model. A config tells layers apart by the endings of their names, which grow with the product of these.
pub(crate) const NAME_BYTES: usize = 512;
pub(crate) const NAME_PARTS: usize = 32;
