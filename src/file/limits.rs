//! The most that files may hold. `docs/files.md` states these.

/// The size of one header, read or written. The list of its tensors takes many times this in
/// memory.
pub(super) const HEADER_BYTES: u64 = 32 << 20;
pub(super) const RANK: usize = 64;
pub(crate) const METADATA_KEYS: usize = 1 << 16;
pub(super) const SCHEMES: usize = 256;
/// What is stored for all of a file's empty tensors. They can claim any number of matrices, each
/// with a scale.
pub(super) const BYTES_FOR_EMPTY_TENSORS: u64 = 16 << 20;

/// The size of `config.json` and of `hf_quant_config.json`.
pub(crate) const CONFIG_BYTES: u64 = 8 << 20;
/// The size of the text that `calibrate` reads.
pub(crate) const TEXT_BYTES: u64 = 1 << 30;
pub(crate) const INDEX_BYTES: u64 = 128 << 20;
/// The size of all shards' headers together.
pub(crate) const MODEL_HEADER_BYTES: u64 = 128 << 20;
pub(crate) const MODEL_TENSORS: usize = 1 << 20;
/// The length of a tensor's name. A config tells layers apart by their names' endings, which grow
/// with bytes times parts.
pub(crate) const NAME_BYTES: usize = 512;
pub(crate) const NAME_PARTS: usize = 32;

/// The size of a GGUF file's header. The largest vocabularies take about a quarter of this.
pub(crate) const GGUF_HEADER_BYTES: u64 = 64 << 20;
/// The tensors of all a model's files.
pub(crate) const GGUF_TENSORS: usize = 1 << 16;
pub(crate) const GGUF_ALIGNMENT: u64 = 1 << 20;
