//! The back ends, as a caller names them.

use std::fmt;
use std::str::FromStr;

use narrowcast_ir::UnknownName;

use crate::Chip;

/// What runs a kernel. All give the same bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// Cranelift at first, which compiles quickly. Once a kernel has run for a few hundredths of a
    /// second, a thread compiles it with LLVM too, if that is built in, and the kernel moves to that
    /// code. No call waits for it.
    #[default]
    Auto,
    /// The reference evaluator: slow and plain, and the definition of every result.
    Reference,
    /// Vector code from Cranelift's JIT.
    Cranelift,
    /// Code for the CPU's widest vectors, from LLVM's JIT. It needs the feature `mlir`.
    Llvm,
    /// An NVIDIA GPU: that of the context which is current when the kernel is compiled, or else the
    /// first. The context must outlive the kernel, also in the [cache](crate::clear_cache). A call
    /// on the host's buffers copies them to the GPU and back. Compiling needs the feature `mlir`.
    Cuda,
    /// An AMD GPU, chosen and used as for [`Cuda`](Self::Cuda).
    Hip,
    /// A chip's GPU kernel, run on the CPU one thread at a time, with every access checked. It
    /// needs the feature `mlir`.
    Emulated(Chip),
}

const NAMED: &[Backend] = &[
    Backend::Auto,
    Backend::Reference,
    Backend::Cranelift,
    Backend::Llvm,
    Backend::Cuda,
    Backend::Hip,
];

impl Backend {
    /// Every back end, whether or not it can run here.
    pub const ALL: &'static [Self] = &{
        let mut all = [Self::Auto; NAMED.len() + Chip::ALL.len()];
        let mut index = 0;
        while index < all.len() {
            all[index] = if index < NAMED.len() {
                NAMED[index]
            } else {
                Self::Emulated(Chip::ALL[index - NAMED.len()])
            };
            index += 1;
        }
        all
    };

    /// The name that `Display` prints and `FromStr` reads.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Reference => "reference",
            Self::Cranelift => "cranelift",
            Self::Llvm => "llvm",
            Self::Cuda => "cuda",
            Self::Hip => "hip",
            Self::Emulated(chip) => chip.capabilities().emulated_name,
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Backend {
    type Err = UnknownName;

    fn from_str(name: &str) -> Result<Self, UnknownName> {
        let found = Self::ALL
            .iter()
            .copied()
            .find(|backend| backend.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| {
            UnknownName::listing(
                "back end",
                name,
                Self::ALL.iter().map(|backend| backend.name()),
            )
        })
    }
}
