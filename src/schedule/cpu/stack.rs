//! How much stack compiled code takes.

use std::collections::HashMap;

/// Covers the return addresses, the alignment of frames, `memcpy`, and the dynamic linker when it first finds that.
const MARGIN: usize = 4 << 10;

/// The bytes of each function's frame, by symbol, as its code generator reports them.
#[derive(Debug, Default)]
pub(crate) struct Frames(pub HashMap<String, usize>);

impl Frames {
    /// LLVM reports nothing for a function without a frame.
    pub(super) fn largest(&self, symbols: impl IntoIterator<Item = String>) -> usize {
        symbols.into_iter().filter_map(|symbol| self.0.get(&symbol).copied()).max().unwrap_or(0)
    }
}

/// The most bytes of stack that a call takes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StackUse {
    pub without_workspace: usize,
    /// A fused kernel's blocks then lie there.
    pub with_workspace: usize,
}

impl StackUse {
    /// For calls that nest frames of these sizes, and without a workspace also one for `blocks`.
    pub(super) fn new(frames: usize, blocks: usize) -> Self {
        let rounded = |bytes: usize| (bytes + MARGIN).next_multiple_of(1 << 10);
        Self { without_workspace: rounded(frames + blocks), with_workspace: rounded(frames) }
    }
}
