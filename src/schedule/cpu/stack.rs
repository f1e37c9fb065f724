//! How much stack compiled code takes.

use std::collections::HashMap;

/// Covers the return addresses, the alignment of frames, `memcpy`, and the dynamic linker when it
/// first finds that.
const MARGIN: usize = 4 << 10;

/// The bytes of each function's frame, by symbol, as its code generator reports them.
#[derive(Debug, Default)]
pub(crate) struct Frames(pub HashMap<String, usize>);

impl Frames {
    /// The largest frame among these functions. LLVM reports nothing for one without a frame.
    pub(super) fn largest(&self, symbols: impl IntoIterator<Item = String>) -> usize {
        symbols
            .into_iter()
            .filter_map(|symbol| self.0.get(&symbol).copied())
            .max()
            .unwrap_or(0)
    }
}

/// The most bytes of stack that a call takes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StackUse {
    pub without_workspace: usize,
    /// The stack used when a fused kernel's blocks lie in the call's workspace.
    pub with_workspace: usize,
}

impl StackUse {
    /// The use of nested `frames` bytes, plus `blocks` bytes of scratch without a workspace.
    pub(super) fn new(frames: usize, blocks: usize) -> Self {
        let rounded = |bytes: usize| (bytes + MARGIN).next_multiple_of(1 << 10);
        Self {
            without_workspace: rounded(frames + blocks),
            with_workspace: rounded(frames),
        }
    }

    /// What suffices for either of two calls.
    #[cfg(feature = "aot")]
    pub fn max(self, other: Self) -> Self {
        Self {
            without_workspace: self.without_workspace.max(other.without_workspace),
            with_workspace: self.with_workspace.max(other.with_workspace),
        }
    }
}
