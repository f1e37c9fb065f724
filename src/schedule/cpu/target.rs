//! What the CPU schedule knows of a machine and its code generator. It decides speed, and never a
//! result.

use narrowcast_ir::internal::Target;

#[derive(Clone, Debug)]
pub(crate) struct CpuTarget {
    /// What lane programs are rewritten and legalized for.
    pub lanes: Target,
    /// The register size that loops are laid out for: 16, 32 or 64.
    pub register_bytes: usize,
    /// The size, 1 or 4 bytes, to which a tile's value is repeated before it is kept for
    /// broadcasts.
    pub broadcast_bytes: usize,
    /// The size, 4 or 16 bytes, to which a table's values are repeated.
    pub table_entry_bytes: usize,
    /// Whether the target has a prefetch instruction.
    pub prefetches: bool,
    /// The output size in bytes from which stores are streaming (non-temporal), if ever.
    pub streams_from: Option<usize>,
    /// Whether the target can look bytes up in a register.
    pub has_palettes: bool,
}

impl CpuTarget {
    /// The most elements that one round of a reducing loop takes.
    pub(super) fn reduction_chunk(&self) -> usize {
        (2 * self.register_bytes).min(64)
    }
}
