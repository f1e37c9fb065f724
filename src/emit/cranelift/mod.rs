//! Translates loop programs to CLIF, and compiles that with Cranelift, in 128-bit vectors.

mod isa;
#[cfg(feature = "jit")]
mod jit;
mod linker;
mod module;
#[cfg(feature = "aot")]
pub(super) mod object;
mod prefetch;
mod translate;

use cranelift_codegen::isa::TargetIsa;
pub(crate) use isa::vectors_of;
#[cfg(feature = "jit")]
pub(crate) use jit::{host_isa, jit};
pub(crate) use linker::{call, define_exchange};
pub(crate) use module::define;
use narrowcast_ir::internal::Target;
use target_lexicon::Architecture;
pub(crate) use translate::{clif_types, translate};

use crate::loops::BLOCK;
use crate::schedule::cpu::CpuTarget;

/// The schedule's view of Cranelift, for the target of a kernel's vector code.
pub(crate) fn target(isa: &dyn TargetIsa) -> CpuTarget {
    let architecture = isa.triple().architecture;
    let has_vector_fma = matches!(architecture, Architecture::Aarch64(_))
        || isa::has(isa, "avx") && isa::has(isa, "fma");
    CpuTarget {
        lanes: Target {
            has_vector_fma,
            ..Target::default()
        },
        register_bytes: BLOCK,
        broadcast_bytes: 1,
        // Cranelift spends three instructions on a broadcast from memory whose result is used
        // twice.
        table_entry_bytes: BLOCK,
        prefetches: prefetch::is_supported(architecture),
        streams_from: None,
        has_palettes: true,
    }
}
