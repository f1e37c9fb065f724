//! Number formats as data, with the scalar casts that define them.

mod cast;
mod codebook;
mod dtype;
mod float;
mod int;

use std::fmt;
use std::str::FromStr;

pub use cast::{Cast, Overflow, Rounding};
pub use codebook::Codebook;
pub use dtype::Dtype;
pub use float::{FloatFormat, Specials};
pub(crate) use float::{exp2, floor_log2};
pub use int::IntFormat;

use crate::UnknownName;

/// Fields that describe no usable format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct FormatError(&'static str);

/// A set of codes and their values.
///
/// ```
/// use narrowcast_ir::{Cast, Format};
///
/// assert_eq!(Format::E4M3.encode(1.97, Cast::SATURATING), 0x40);
/// assert_eq!("int4".parse::<Format>()?.decode(0x0f), -1.0);
/// # Ok::<(), narrowcast_ir::UnknownName>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// A binary floating-point format.
    Float(FloatFormat),
    /// An integer.
    Int(IntFormat),
    /// A table of values.
    Codebook(Codebook),
}

macro_rules! named_formats {
    ($($constant:ident $name:literal = $format:expr;)*) => {
        impl Format {
            $(
                #[doc = concat!("`", $name, "`.")]
                pub const $constant: Self = $format;
            )*
        }

        static NAMED: &[(&str, Format)] = &[$(($name, Format::$constant)),*];
    };
}

const fn int(bits: u32, signed: bool) -> Format {
    Format::Int(IntFormat { bits, signed })
}

named_formats! {
    E4M3 "e4m3" = Self::Float(FloatFormat::E4M3);
    E5M2 "e5m2" = Self::Float(FloatFormat::E5M2);
    E4M3FNUZ "e4m3fnuz" = Self::Float(FloatFormat::E4M3FNUZ);
    E5M2FNUZ "e5m2fnuz" = Self::Float(FloatFormat::E5M2FNUZ);
    E3M4 "e3m4" = Self::Float(FloatFormat::E3M4);
    E2M3 "e2m3" = Self::Float(FloatFormat::E2M3);
    E3M2 "e3m2" = Self::Float(FloatFormat::E3M2);
    E2M1 "e2m1" = Self::Float(FloatFormat::E2M1);
    E8M0 "e8m0" = Self::Float(FloatFormat::E8M0);
    BF16 "bf16" = Self::Float(FloatFormat::BF16);
    F16 "f16" = Self::Float(FloatFormat::F16);
    F32 "f32" = Self::Float(FloatFormat::F32);
    INT1 "int1" = int(1, true);
    INT2 "int2" = int(2, true);
    INT3 "int3" = int(3, true);
    INT4 "int4" = int(4, true);
    INT5 "int5" = int(5, true);
    INT6 "int6" = int(6, true);
    INT7 "int7" = int(7, true);
    INT8 "int8" = int(8, true);
    UINT1 "uint1" = int(1, false);
    UINT2 "uint2" = int(2, false);
    UINT3 "uint3" = int(3, false);
    UINT4 "uint4" = int(4, false);
    UINT5 "uint5" = int(5, false);
    UINT6 "uint6" = int(6, false);
    UINT7 "uint7" = int(7, false);
    UINT8 "uint8" = int(8, false);
}

/// What PyTorch and ml_dtypes call the formats. Their `float8_e4m3` is another format, with
/// infinities.
static ALIASES: &[(&str, Format)] = &[
    ("e4m3fn", Format::E4M3),
    ("float8_e4m3fn", Format::E4M3),
    ("float8_e5m2", Format::E5M2),
    ("float8_e4m3fnuz", Format::E4M3FNUZ),
    ("float8_e5m2fnuz", Format::E5M2FNUZ),
    ("float8_e3m4", Format::E3M4),
    ("float6_e2m3fn", Format::E2M3),
    ("float6_e3m2fn", Format::E3M2),
    ("float4_e2m1fn", Format::E2M1),
    ("float8_e8m0fnu", Format::E8M0),
    ("bfloat16", Format::BF16),
    ("float16", Format::F16),
    ("float32", Format::F32),
];

impl Format {
    /// Every format that has a name, with that name.
    pub fn named() -> impl Iterator<Item = (&'static str, Format)> {
        NAMED.iter().cloned()
    }

    /// The width of a code.
    pub fn bits(&self) -> u32 {
        match self {
            Self::Float(float) => float.bits(),
            Self::Int(int) => int.bits(),
            Self::Codebook(codebook) => codebook.bits(),
        }
    }

    /// The greatest finite value.
    pub fn max(&self) -> f32 {
        match self {
            Self::Float(float) => float.max(),
            Self::Int(int) => int.max() as f32,
            Self::Codebook(codebook) => codebook.rungs()[codebook.rungs().len() - 1].value,
        }
    }

    /// The least finite value.
    pub fn min(&self) -> f32 {
        match self {
            Self::Float(float) if float.is_signed() => -float.max(),
            Self::Float(float) => float.decode(0),
            Self::Int(int) => int.min() as f32,
            Self::Codebook(codebook) => codebook.rungs()[0].value,
        }
    }

    /// The value of a code. Bits beyond the format's width are ignored.
    pub fn decode(&self, code: u32) -> f32 {
        match self {
            Self::Float(float) => float.decode(code),
            Self::Int(int) => int.decode(code),
            Self::Codebook(codebook) => codebook.decode(code),
        }
    }

    /// The code of a value, rounded once. Stochastic rounding gets one half as its random number,
    /// and a codebook treats every other rounding mode as nearest.
    pub fn encode(&self, value: f64, cast: Cast) -> u32 {
        self.encode_with_random(value, cast, 1 << 31)
    }

    /// The code of a value, rounded once. Stochastic rounding uses the bits of `random`.
    pub fn encode_with_random(&self, value: f64, cast: Cast, random: u32) -> u32 {
        match self {
            Self::Float(float) => float.encode_with_random(value, cast, random),
            Self::Int(int) => int.encode(value, cast.rounding, random),
            Self::Codebook(codebook) => codebook.encode(value, cast.rounding, random),
        }
    }

    /// The cast for everything but elements: formats of up to 8 bits saturate, and wider ones
    /// overflow.
    pub(crate) fn storage_cast(&self) -> Cast {
        if self.bits() <= 8 {
            Cast::SATURATING
        } else {
            Cast::IEEE
        }
    }
}

impl From<FloatFormat> for Format {
    fn from(float: FloatFormat) -> Self {
        Self::Float(float)
    }
}

impl From<IntFormat> for Format {
    fn from(int: IntFormat) -> Self {
        Self::Int(int)
    }
}

impl From<Codebook> for Format {
    fn from(codebook: Codebook) -> Self {
        Self::Codebook(codebook)
    }
}

/// The format of this name. Unlike `parse`, it spends no time on a suggestion.
pub(crate) fn find_named(name: &str) -> Option<&'static Format> {
    let mut known = NAMED.iter().chain(ALIASES);
    let found = known.find(|(known, _)| known.eq_ignore_ascii_case(name));
    found.map(|(_, format)| format)
}

impl FromStr for Format {
    type Err = UnknownName;

    fn from_str(name: &str) -> Result<Self, UnknownName> {
        let unknown = || UnknownName::new("format", name, NAMED.iter().map(|(known, _)| *known));
        find_named(name).cloned().ok_or_else(unknown)
    }
}

/// Prints the format as recipe text.
impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (NAMED.iter().find(|(_, format)| format == self), self) {
            (Some((name, _)), _) => f.pad(name),
            (None, Self::Float(float)) => {
                let exponent = float.exponent_bits();
                let mantissa = float.mantissa_bits();
                let bias = float.bias();
                let specials = float.specials();
                write!(
                    f,
                    "float(exponent = {exponent}, mantissa = {mantissa}, bias = {bias}, specials = {specials}"
                )?;
                f.write_str(if float.is_signed() {
                    ""
                } else {
                    ", signed = false"
                })?;
                f.write_str(if float.has_zero() {
                    ")"
                } else {
                    ", zero = false)"
                })
            }
            (None, Self::Codebook(codebook)) => {
                let values: Vec<String> = codebook
                    .values()
                    .iter()
                    .map(|value| format!("{value:?}"))
                    .collect();
                let ties = if codebook.has_ties_up() {
                    ", ties = up"
                } else {
                    ""
                };
                write!(f, "codebook({}{ties})", values.join(", "))
            }
            (None, Self::Int(_)) => unreachable!("every integer format has a name"),
        }
    }
}
