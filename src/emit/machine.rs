//! The CPUs and systems that kernels are compiled for ahead of time, and what each kind of CPU must
//! have.

use std::fmt;

use narrowcast_ir::named_enum;
use target_lexicon::{
    Aarch64Architecture, Architecture, BinaryFormat, OperatingSystem, PointerWidth,
    Riscv64Architecture, Triple,
};

use crate::loops::CpuidRegister;
use crate::schedule::cpu::entry::{Check, CpuidBit, Platform, X86Check};
use crate::{Error, Result};

named_enum! {
    /// The instructions that an x86-64 kernel may use, as the x86-64 psABI groups them.
    #[non_exhaustive]
    pub enum X86Level as "x86-64 level" {
        /// Up to SSE4.2: Intel from 2008 on, and AMD from 2011.
        V2 = "x86-64-v2",
        /// Up to AVX2: Intel from 2013 on, and AMD from 2015.
        V3 = "x86-64-v3",
        /// Up to AVX-512. Needs the `llvm` back end.
        V4 = "x86-64-v4",
    }
}

const fn cpuid(leaf: u32, register: CpuidRegister, bit: u32) -> CpuidBit {
    CpuidBit {
        leaf,
        register,
        bit,
    }
}

/// Each feature's name in LLVM and Rust, the first level that has it, and where `cpuid` reports it.
const X86_FEATURES: &[(&str, X86Level, CpuidBit)] = {
    use CpuidRegister::{Ebx, Ecx};
    use X86Level::{V2, V3, V4};
    &[
        ("sse3", V2, cpuid(1, Ecx, 0)),
        ("ssse3", V2, cpuid(1, Ecx, 9)),
        ("cmpxchg16b", V2, cpuid(1, Ecx, 13)),
        ("sse4.1", V2, cpuid(1, Ecx, 19)),
        ("sse4.2", V2, cpuid(1, Ecx, 20)),
        ("popcnt", V2, cpuid(1, Ecx, 23)),
        ("lahfsahf", V2, cpuid(0x8000_0001, Ecx, 0)),
        ("fma", V3, cpuid(1, Ecx, 12)),
        ("movbe", V3, cpuid(1, Ecx, 22)),
        // This bit says that the system has also turned it on.
        ("xsave", V3, cpuid(1, Ecx, 27)),
        ("avx", V3, cpuid(1, Ecx, 28)),
        ("f16c", V3, cpuid(1, Ecx, 29)),
        ("bmi1", V3, cpuid(7, Ebx, 3)),
        ("avx2", V3, cpuid(7, Ebx, 5)),
        ("bmi2", V3, cpuid(7, Ebx, 8)),
        ("lzcnt", V3, cpuid(0x8000_0001, Ecx, 5)),
        ("avx512f", V4, cpuid(7, Ebx, 16)),
        ("avx512dq", V4, cpuid(7, Ebx, 17)),
        ("avx512cd", V4, cpuid(7, Ebx, 28)),
        ("avx512bw", V4, cpuid(7, Ebx, 30)),
        ("avx512vl", V4, cpuid(7, Ebx, 31)),
    ]
};

impl X86Level {
    /// What `NAME_x86_level` returns for it.
    pub(crate) fn number(self) -> usize {
        match self {
            Self::V2 => 2,
            Self::V3 => 3,
            Self::V4 => 4,
        }
    }

    fn features(self) -> impl Iterator<Item = (&'static str, CpuidBit)> {
        X86_FEATURES
            .iter()
            .filter(move |(_, level, _)| *level <= self)
            .map(|&(name, _, bit)| (name, bit))
    }

    /// The highest level of this machine, or the lowest if it has none.
    pub(crate) fn of_host() -> Self {
        macro_rules! has {
            ($($feature:tt)*) => {
                cfg_select! {
                    target_arch = "x86_64" => { $(is_x86_feature_detected!($feature))&&* }
                    _ => false,
                }
            };
        }
        if !has!("avx2" "bmi1" "bmi2" "f16c" "fma" "lzcnt" "movbe") {
            Self::V2
        } else if has!("avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl") {
            Self::V4
        } else {
            Self::V3
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Processor {
    X86(X86Level),
    Aarch64,
    /// RV64GC with the V extension.
    Riscv64,
    /// WebAssembly with 128-bit SIMD.
    Wasm32,
}

impl Processor {
    pub fn x86_level(self) -> Option<X86Level> {
        if let Self::X86(level) = self {
            Some(level)
        } else {
            None
        }
    }
}

/// A processor and a system that objects can be written for.
#[derive(Clone, Debug)]
pub(crate) struct Machine {
    pub triple: Triple,
    pub processor: Processor,
}

impl Machine {
    /// An x86-64 triple stands for the lowest level that it allows.
    pub fn new(mut triple: Triple) -> Result<Self> {
        let refusal = |cause: &str| {
            Err(Error::Choice(format!(
                "cannot compile for {triple}: {cause}"
            )))
        };
        let processor = match triple.architecture {
            Architecture::X86_64 => Processor::X86(X86Level::V2),
            Architecture::X86_64h => Processor::X86(X86Level::V3),
            Architecture::Aarch64(Aarch64Architecture::Aarch64) => Processor::Aarch64,
            Architecture::Riscv64(Riscv64Architecture::Riscv64imac) => {
                return refusal("kernels need floats and vectors, so name riscv64gc");
            }
            Architecture::Riscv64(_) if triple.operating_system != OperatingSystem::Linux => {
                return refusal("riscv64 kernels ask Linux whether the CPU has vectors");
            }
            Architecture::Riscv64(_) => Processor::Riscv64,
            Architecture::Wasm32 => {
                use OperatingSystem::{Emscripten, None_, Unknown, Wasi, WasiP1, WasiP2};
                let systems = [Unknown, None_, Wasi, WasiP1, WasiP2, Emscripten];
                if !systems.contains(&triple.operating_system) {
                    return refusal("its systems are unknown, wasi and emscripten");
                }
                let processor = Processor::Wasm32;
                return Ok(Self { triple, processor });
            }
            _ => return refusal("the architectures are x86_64, aarch64, riscv64gc and wasm32"),
        };
        if triple.pointer_width() != Ok(PointerWidth::U64) {
            return refusal("kernels need 64-bit pointers");
        }
        let formats = [BinaryFormat::Elf, BinaryFormat::Macho, BinaryFormat::Coff];
        if triple.default_calling_convention().is_err() || !formats.contains(&triple.binary_format)
        {
            return refusal(
                "name a system too, as in x86_64-unknown-linux-gnu or aarch64-apple-darwin",
            );
        }
        let own_format = match triple.operating_system {
            OperatingSystem::Aix => BinaryFormat::Xcoff,
            OperatingSystem::Windows => BinaryFormat::Coff,
            system if system.is_like_darwin() => BinaryFormat::Macho,
            _ => BinaryFormat::Elf,
        };
        if triple.binary_format != own_format {
            return refusal(&format!("that system's objects are {own_format}"));
        }
        if triple.architecture == Architecture::X86_64h {
            triple.architecture = Architecture::X86_64;
        }
        Ok(Self { triple, processor })
    }

    /// A triple does not always say so: `wasm32-wasip1` parses with ELF.
    pub fn object_format(&self) -> BinaryFormat {
        if self.processor == Processor::Wasm32 {
            BinaryFormat::Wasm
        } else {
            self.triple.binary_format
        }
    }

    /// The triple as LLVM spells it: without RISC-V's extensions, and with a version of macOS.
    #[cfg(feature = "embed-mlir")]
    pub fn llvm_triple(&self) -> String {
        // A kernel asks nothing of WebAssembly's systems, so one object serves them all.
        if self.processor == Processor::Wasm32 {
            return "wasm32-unknown-unknown".into();
        }
        let mut triple = self.triple.clone();
        if self.processor == Processor::Riscv64 {
            triple.architecture = Architecture::Riscv64(Riscv64Architecture::Riscv64);
        }
        if let OperatingSystem::Darwin(None) | OperatingSystem::MacOSX(None) =
            triple.operating_system
        {
            let first_on_arm = target_lexicon::DeploymentTarget {
                major: 11,
                minor: 0,
                patch: 0,
            };
            triple.operating_system = OperatingSystem::MacOSX(Some(first_on_arm));
        }
        triple.to_string()
    }

    /// The CPU features that a kernel needs beyond its architecture's baseline.
    pub fn features(&self) -> Vec<&'static str> {
        match self.processor {
            Processor::X86(level) => level.features().map(|(name, _)| name).collect(),
            Processor::Aarch64 => Vec::new(),
            Processor::Riscv64 => vec!["v"],
            // Without `atomics`, an object cannot be linked into a program with threads.
            Processor::Wasm32 => vec![
                "atomics",
                "bulk-memory",
                "nontrapping-fptoint",
                "sign-ext",
                "simd128",
            ],
        }
    }

    pub fn platform(&self) -> Platform {
        if self.processor == Processor::Wasm32 {
            Platform::Wasm32
        } else {
            Platform::Native
        }
    }

    /// How a kernel tests at run time that the CPU has its features.
    pub fn check(&self) -> Check {
        match self.processor {
            Processor::X86(level) => Check::X86(X86Check {
                level: level.number(),
                bits: level.features().map(|(_, bit)| bit).collect(),
                saved_state: match level {
                    X86Level::V2 => 0,
                    X86Level::V3 => 0x06,
                    X86Level::V4 => 0xe6,
                },
            }),
            // An engine without SIMD refuses the whole module.
            Processor::Aarch64 | Processor::Wasm32 => Check::Nothing,
            Processor::Riscv64 => Check::Hwcap(1 << (b'V' - b'A')),
        }
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.processor {
            Processor::X86(level) => write!(f, "{} at {level}", self.triple),
            Processor::Aarch64 => self.triple.fmt(f),
            Processor::Riscv64 => write!(f, "{} with the V extension", self.triple),
            Processor::Wasm32 => write!(f, "{} with SIMD", self.triple),
        }
    }
}
