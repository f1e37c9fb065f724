//! The CPUs that LLVM generates code for.

use narrowcast_ir::FloatFormat;
use narrowcast_ir::internal::{Conversion, Excess, Registers, Target};

use crate::emit::machine::{Machine, Processor, X86Level};
use crate::schedule::cpu::CpuTarget;

/// The instructions that kernels ask for by name. LLVM chooses all others, for the CPU that it runs
/// on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Instructions {
    Portable,
    Sse41,
    Avx2,
    /// AVX-512 with byte and word operations.
    Avx512,
    Neon,
    /// WebAssembly's.
    Simd128,
}

impl Instructions {
    /// The size of the widest register.
    pub fn bytes(self) -> usize {
        match self {
            Self::Portable | Self::Sse41 | Self::Neon | Self::Simd128 => 16,
            Self::Avx2 => 32,
            Self::Avx512 => 64,
        }
    }

    pub fn are_x86(self) -> bool {
        matches!(self, Self::Sse41 | Self::Avx2 | Self::Avx512)
    }

    pub fn of(machine: &Machine) -> Self {
        match machine.processor {
            Processor::X86(X86Level::V2) => Self::Sse41,
            Processor::X86(X86Level::V3) => Self::Avx2,
            Processor::X86(X86Level::V4) => Self::Avx512,
            Processor::Aarch64 => Self::Neon,
            Processor::Riscv64 => Self::Portable,
            Processor::Wasm32 => Self::Simd128,
        }
    }

    pub fn of_host() -> Self {
        cfg_select! {
            target_arch = "x86_64" => {
                if is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vl") {
                    Self::Avx512
                } else if is_x86_feature_detected!("avx2")
                    && is_x86_feature_detected!("f16c")
                    && is_x86_feature_detected!("fma")
                {
                    Self::Avx2
                } else if is_x86_feature_detected!("sse4.1") && is_x86_feature_detected!("ssse3") {
                    Self::Sse41
                } else {
                    Self::Portable
                }
            }
            all(target_arch = "aarch64", target_feature = "neon") => Self::Neon,
            _ => Self::Portable,
        }
    }

    pub fn target(self) -> CpuTarget {
        // bf16 is never offered: x86's conversion flushes subnormals.
        let f16 = Conversion {
            format: FloatFormat::F16,
            excess: Excess::Overflows,
        };
        let is_recent = !matches!(self, Self::Portable | Self::Sse41 | Self::Simd128);
        let controls_caches = self != Self::Simd128;
        CpuTarget {
            lanes: Target {
                registers: Registers::Vectors,
                conversions: Vec::from_iter(is_recent.then_some(f16)),
                has_vector_fma: is_recent,
            },
            register_bytes: self.bytes(),
            // x86 broadcasts no less than 32 bits from memory without a shuffle.
            broadcast_bytes: 4,
            table_entry_bytes: 4,
            prefetches: controls_caches,
            streams_from: controls_caches.then_some(16 << 20),
            has_palettes: self != Self::Portable,
        }
    }
}
