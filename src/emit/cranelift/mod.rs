//! Translates loop programs to CLIF, and compiles that with Cranelift, in 128-bit vectors.

mod isa;
#[cfg(feature = "jit")]
mod jit;
mod linker;
mod module;
#[cfg(feature = "aot")]
pub(super) mod object;
mod translate;

pub(crate) use isa::vectors_of;
#[cfg(feature = "jit")]
pub(crate) use jit::{host_isa, jit};
pub(crate) use linker::{call, define_exchange};
pub(crate) use module::define;
use narrowcast_ir::internal::Target;
pub(crate) use translate::{clif_types, translate};

use crate::loops::BLOCK;
use crate::schedule::cpu::CpuTarget;

/// The schedule's view of Cranelift, which is the same for every CPU.
pub(crate) fn target() -> CpuTarget {
    CpuTarget {
        lanes: Target::default(),
        register_bytes: BLOCK,
        broadcast_bytes: 1,
        // Cranelift spends three instructions on a broadcast from memory whose result is used
        // twice.
        table_entry_bytes: BLOCK,
        prefetches: false,
        streams_from: None,
        has_palettes: true,
    }
}
