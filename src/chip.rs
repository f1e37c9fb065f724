//! The GPUs that kernels are compiled for, and what each can do.

use std::fmt;
use std::str::FromStr;

use narrowcast_ir::internal::{Conversion, Excess, Registers, Target};
use narrowcast_ir::{FloatFormat, UnknownName};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Vendor {
    Nvidia,
    Amd,
}

/// The devices that run code for one of NVIDIA's compute capabilities.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    AllLater,
    /// The later ones with the same major number.
    Family,
    Exact,
}

/// A chip's instructions between f32 and one format.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Converter {
    pub format: FloatFormat,
    pub family: Family,
}

/// Instructions that are called alike. The names are those of LLVM's intrinsics.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Family {
    /// LLVM's own `fptrunc` and `fpext`.
    Ieee,
    /// Two f32s to two codes, saturating, and two codes to two f16s.
    NvidiaPair {
        narrow: &'static str,
        widen: &'static str,
    },
    /// Two f32s to half of a word, and back.
    AmdPair {
        narrow: &'static str,
        widen: &'static str,
    },
    /// Two f32s to a byte of a word, and back, under a scale.
    AmdScaledPair {
        narrow: &'static str,
        widen: &'static str,
    },
}

macro_rules! converters {
    ($($name:ident: $format:ident, $family:ident $(, $narrow:literal, $widen:literal)?;)*) => {$(
        const $name: Converter = Converter {
            format: FloatFormat::$format,
            family: Family::$family $({ narrow: $narrow, widen: $widen })?,
        };
    )*};
}

converters! {
    F16: F16, Ieee;
    BF16: BF16, Ieee;
    NV_E4M3: E4M3, NvidiaPair, "llvm.nvvm.ff.to.e4m3x2.rn", "llvm.nvvm.e4m3x2.to.f16x2.rn";
    NV_E5M2: E5M2, NvidiaPair, "llvm.nvvm.ff.to.e5m2x2.rn", "llvm.nvvm.e5m2x2.to.f16x2.rn";
    NV_E2M3: E2M3, NvidiaPair, "llvm.nvvm.ff.to.e2m3x2.rn.satfinite", "llvm.nvvm.e2m3x2.to.f16x2.rn";
    NV_E3M2: E3M2, NvidiaPair, "llvm.nvvm.ff.to.e3m2x2.rn.satfinite", "llvm.nvvm.e3m2x2.to.f16x2.rn";
    NV_E2M1: E2M1, NvidiaPair, "llvm.nvvm.ff.to.e2m1x2.rn.satfinite", "llvm.nvvm.e2m1x2.to.f16x2.rn";
    AMD_E4M3FNUZ: E4M3FNUZ, AmdPair, "llvm.amdgcn.cvt.pk.fp8.f32", "llvm.amdgcn.cvt.pk.f32.fp8";
    AMD_E5M2FNUZ: E5M2FNUZ, AmdPair, "llvm.amdgcn.cvt.pk.bf8.f32", "llvm.amdgcn.cvt.pk.f32.bf8";
    AMD_E4M3: E4M3, AmdPair, "llvm.amdgcn.cvt.pk.fp8.f32", "llvm.amdgcn.cvt.pk.f32.fp8";
    AMD_E5M2: E5M2, AmdPair, "llvm.amdgcn.cvt.pk.bf8.f32", "llvm.amdgcn.cvt.pk.f32.bf8";
    AMD_E2M1: E2M1, AmdScaledPair, "llvm.amdgcn.cvt.scalef32.pk.fp4.f32", "llvm.amdgcn.cvt.scalef32.pk.f32.fp4";
}

const HOPPER: &[Converter] = &[F16, BF16, NV_E4M3, NV_E5M2];
const BLACKWELL: &[Converter] = &[F16, BF16, NV_E4M3, NV_E5M2, NV_E2M3, NV_E3M2, NV_E2M1];

/// LLVM would turn a product that is rounded to f16 into `v_fma_mixlo_f16 a, b, +0`, which makes +0
/// of -0.
const NO_MIXED_FMA: &str = "-fma-mix-insts";

pub(crate) struct Capabilities {
    pub name: &'static str,
    pub emulated_name: &'static str,
    pub vendor: Vendor,
    /// The threads that run in step, and can shuffle values among themselves.
    pub warp: u64,
    /// LLVM's name for the processor, and the features that it needs.
    pub processor: &'static str,
    pub features: &'static str,
    /// A conversion that the chip lacks would abort the process inside LLVM.
    pub converters: &'static [Converter],
}

macro_rules! chips {
    ($(
        $(#[$doc:meta])*
        $chip:ident = $name:literal, $vendor:ident, $warp:literal, $processor:literal, $features:expr, $converters:expr;
    )*) => {
        /// A GPU architecture. It prints and parses as its vendor names it: `sm_90`, `gfx942`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Chip {
            $($(#[$doc])* $chip,)*
        }

        impl Chip {
            /// Every chip.
            pub const ALL: &'static [Self] = &[$(Self::$chip),*];

            pub(crate) const fn capabilities(self) -> &'static Capabilities {
                match self {
                    $(Self::$chip => &Capabilities {
                        name: $name,
                        emulated_name: concat!("emulated-", $name),
                        vendor: Vendor::$vendor,
                        warp: $warp,
                        processor: $processor,
                        features: $features,
                        converters: $converters,
                    },)*
                }
            }
        }
    };
}

chips! {
    /// NVIDIA Turing, such as the T4.
    Sm75 = "sm_75", Nvidia, 32, "sm_75", "+ptx78", &[F16];
    /// NVIDIA Ampere, such as the A100.
    Sm80 = "sm_80", Nvidia, 32, "sm_80", "+ptx78", &[F16, BF16];
    /// NVIDIA Ada, such as the L40S and RTX 4090.
    Sm89 = "sm_89", Nvidia, 32, "sm_89", "+ptx81", HOPPER;
    /// NVIDIA Hopper: H100 and H200.
    Sm90 = "sm_90", Nvidia, 32, "sm_90", "+ptx80", HOPPER;
    /// NVIDIA Blackwell's family 10, from the B100 to the B300.
    Sm100f = "sm_100f", Nvidia, 32, "sm_100f", "+ptx88", BLACKWELL;
    /// NVIDIA Blackwell: B100 and B200. It runs with older drivers than `sm_100f`.
    Sm100a = "sm_100a", Nvidia, 32, "sm_100a", "+ptx87", BLACKWELL;
    /// NVIDIA Blackwell's family 12, such as the RTX 5090 and DGX Spark.
    Sm120f = "sm_120f", Nvidia, 32, "sm_120f", "+ptx88", BLACKWELL;
    /// NVIDIA Blackwell, such as the RTX 5090. Its PTX is for `sm_120a`, which has the FP4 and FP6
    /// conversions.
    Sm120 = "sm_120", Nvidia, 32, "sm_120a", "+ptx87", BLACKWELL;
    /// AMD CDNA 2: MI210 and MI250.
    Gfx90a = "gfx90a", Amd, 64, "gfx90a", NO_MIXED_FMA, &[F16];
    /// AMD CDNA 3: MI300 and MI325.
    Gfx942 = "gfx942", Amd, 64, "gfx942", NO_MIXED_FMA, &[F16, AMD_E4M3FNUZ, AMD_E5M2FNUZ];
    /// AMD CDNA 4: MI350 and MI355.
    Gfx950 = "gfx950", Amd, 64, "gfx950", NO_MIXED_FMA, &[F16, BF16, AMD_E4M3, AMD_E5M2, AMD_E2M1];
}

impl Chip {
    /// The name that `Display` prints and `FromStr` reads.
    pub const fn name(self) -> &'static str {
        self.capabilities().name
    }

    pub(crate) fn vendor(self) -> Vendor {
        self.capabilities().vendor
    }

    /// For an NVIDIA chip, its compute capability, such as 90, and which devices run its code.
    pub(crate) fn ptx_target(self) -> Option<(i32, Reach)> {
        let target = self.capabilities().processor.strip_prefix("sm_")?;
        let number = target.trim_end_matches(char::is_alphabetic);
        let reach = match &target[number.len()..] {
            "a" => Reach::Exact,
            "f" => Reach::Family,
            _ => Reach::AllLater,
        };
        Some((number.parse().ok()?, reach))
    }

    /// How the chip converts to a format that its [`target`](Self::target) lists.
    pub(crate) fn family(self, format: FloatFormat) -> Family {
        let mut converters = self.capabilities().converters.iter();
        let converter = converters.find(|converter| converter.format == format);
        converter
            .expect("the legalizer uses only the chip's conversions")
            .family
    }

    pub(crate) fn target(self) -> Target {
        let conversion = |&Converter { format, family }: &Converter| {
            let excess = match family {
                Family::Ieee => Excess::Overflows,
                Family::NvidiaPair { .. } => Excess::Saturates,
                Family::AmdPair { .. } | Family::AmdScaledPair { .. } => Excess::Unspecified,
            };
            Conversion { format, excess }
        };
        let conversions = self
            .capabilities()
            .converters
            .iter()
            .map(conversion)
            .collect();
        Target {
            registers: Registers::Words,
            conversions,
            ..Target::default()
        }
    }
}

impl fmt::Display for Chip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Chip {
    type Err = UnknownName;

    fn from_str(name: &str) -> Result<Self, UnknownName> {
        let found = Self::ALL
            .iter()
            .copied()
            .find(|chip| chip.name().eq_ignore_ascii_case(name));
        // A chip with a similar name is another chip, and no typing mistake.
        found.ok_or_else(|| {
            UnknownName::listing("chip", name, Self::ALL.iter().map(|chip| chip.name()))
        })
    }
}
