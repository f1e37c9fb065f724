//! The machine that code is generated for.

use narrowcast_ir::FloatFormat;
use narrowcast_ir::internal::{Conversion, Excess, Registers, Target};

use crate::backend::cpu::Vectors;

/// The instructions that kernels ask for by name. LLVM chooses all others, for the CPU that it runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::backend) enum Instructions {
    Portable,
    Sse41,
    Avx2,
    /// With byte and word operations.
    Avx512,
    Neon,
}

impl Instructions {
    /// The size of their widest register.
    pub fn bytes(self) -> usize {
        match self {
            Self::Portable | Self::Sse41 | Self::Neon => 16,
            Self::Avx2 => 32,
            Self::Avx512 => 64,
        }
    }

    pub fn are_x86(self) -> bool {
        matches!(self, Self::Sse41 | Self::Avx2 | Self::Avx512)
    }
}

#[derive(Clone, Copy, Debug)]
pub(in crate::backend) struct Cpu {
    pub instructions: Instructions,
    /// The register size that loops are laid out for. LLVM splits vectors that are wider than the real ones.
    pub register_bytes: usize,
    pub converts_f16: bool,
    /// An output of this many bytes is written past the caches.
    pub streams_from: usize,
}

impl Cpu {
    pub fn with(instructions: Instructions) -> Self {
        Self {
            instructions,
            register_bytes: instructions.bytes(),
            converts_f16: !matches!(instructions, Instructions::Portable | Instructions::Sse41),
            streams_from: 16 << 20,
        }
    }

    pub fn host() -> Self {
        if cfg!(all(target_arch = "aarch64", target_feature = "neon")) {
            return Self::with(Instructions::Neon);
        }
        Self::with(cfg_select! {
            target_arch = "x86_64" => {
                if is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vl") {
                    Instructions::Avx512
                } else if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c") {
                    Instructions::Avx2
                } else if is_x86_feature_detected!("sse4.1") && is_x86_feature_detected!("ssse3") {
                    Instructions::Sse41
                } else {
                    Instructions::Portable
                }
            }
            _ => Instructions::Portable,
        })
    }

    pub fn vectors(self) -> Vectors {
        let has_palettes = self.instructions != Instructions::Portable;
        Vectors { target: self.target(), register_bytes: self.register_bytes, has_palettes }
    }

    /// bf16 is never offered: x86's conversion flushes subnormals.
    pub fn target(self) -> Target {
        let f16 = Conversion { format: FloatFormat::F16, excess: Excess::Overflows };
        Target {
            registers: Registers::Vectors,
            conversions: Vec::from_iter(self.converts_f16.then_some(f16)),
        }
    }
}
