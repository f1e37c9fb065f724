//! Float formats as data, and the definition of their casts.
//!
//! The casts work in f64 arithmetic, where every step is exact. Kernels reach the same codes by
//! integer operations on f32 bits, so the two check each other.

use super::{Cast, FormatError, Overflow};
use crate::named_enum;

named_enum! {
    /// Which codes of a float format are not numbers.
    #[non_exhaustive]
    pub enum Specials as "kind of specials" {
        /// Every code is a number, as in E2M1. NaN becomes the largest positive value.
        None = "none",
        /// The largest magnitude code is NaN, as in E4M3.
        Nan = "nan",
        /// The code that would be -0 is NaN, as in E4M3FNUZ.
        Fnuz = "fnuz",
        /// The largest exponent holds infinity and NaN, as in E5M2.
        Ieee = "ieee",
    }
}

/// A binary floating-point format, all of whose values are f32 values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FloatFormat {
    exponent_bits: u32,
    mantissa_bits: u32,
    bias: i32,
    specials: Specials,
    signed: bool,
    has_zero: bool,
}

/// 2^`exponent`, for the normal range of f64.
pub(crate) const fn exp2(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// The floor of log2 of a magnitude; -1023 for anything below the normal range of f64.
pub(crate) const fn floor_log2(magnitude: f64) -> i32 {
    (magnitude.to_bits() >> 52) as i32 - 1023
}

impl FloatFormat {
    /// OCP FP8 E4M3, PyTorch's `float8_e4m3fn`.
    pub const E4M3: Self = Self::row(4, 3, 7, Specials::Nan);
    /// OCP FP8 E5M2.
    pub const E5M2: Self = Self::row(5, 2, 15, Specials::Ieee);
    /// AMD's FP8 E4M3, without -0.
    pub const E4M3FNUZ: Self = Self::row(4, 3, 8, Specials::Fnuz);
    /// AMD's FP8 E5M2, without -0 or infinity.
    pub const E5M2FNUZ: Self = Self::row(5, 2, 16, Specials::Fnuz);
    /// FP8 E3M4.
    pub const E3M4: Self = Self::row(3, 4, 3, Specials::Ieee);
    /// OCP FP6 E2M3.
    pub const E2M3: Self = Self::row(2, 3, 1, Specials::None);
    /// OCP FP6 E3M2.
    pub const E3M2: Self = Self::row(3, 2, 3, Specials::None);
    /// OCP FP4.
    pub const E2M1: Self = Self::row(2, 1, 1, Specials::None);
    /// OCP's power-of-two scale: no sign and no zero.
    pub const E8M0: Self = Self {
        signed: false,
        has_zero: false,
        ..Self::row(8, 0, 127, Specials::Nan)
    };
    /// bfloat16.
    pub const BF16: Self = Self::row(8, 7, 127, Specials::Ieee);
    /// IEEE half precision.
    pub const F16: Self = Self::row(5, 10, 15, Specials::Ieee);
    /// IEEE single precision.
    pub const F32: Self = Self::row(8, 23, 127, Specials::Ieee);

    const fn row(exponent_bits: u32, mantissa_bits: u32, bias: i32, specials: Specials) -> Self {
        Self {
            exponent_bits,
            mantissa_bits,
            bias,
            specials,
            signed: true,
            has_zero: true,
        }
    }

    /// A signed format with zero and subnormals.
    pub const fn new(
        exponent_bits: u32,
        mantissa_bits: u32,
        bias: i32,
        specials: Specials,
    ) -> Result<Self, FormatError> {
        Self::row(exponent_bits, mantissa_bits, bias, specials).checked()
    }

    /// A copy of the format without a sign bit. Its casts drop the sign first.
    pub const fn unsigned(self) -> Result<Self, FormatError> {
        Self {
            signed: false,
            ..self
        }
        .checked()
    }

    /// A copy of the format with code 0 as one more power of two, as in E8M0. Anything smaller
    /// becomes code 0.
    pub const fn without_zero(self) -> Result<Self, FormatError> {
        Self {
            has_zero: false,
            ..self
        }
        .checked()
    }

    /// The format with these fields, which need only be valid together.
    pub(crate) const fn from_fields(
        (exponent_bits, mantissa_bits, bias): (u32, u32, i32),
        specials: Specials,
        signed: bool,
        has_zero: bool,
    ) -> Result<Self, FormatError> {
        Self {
            exponent_bits,
            mantissa_bits,
            bias,
            specials,
            signed,
            has_zero,
        }
        .checked()
    }

    const fn checked(self) -> Result<Self, FormatError> {
        let problem = if self.exponent_bits < 1 || self.exponent_bits > 8 || self.mantissa_bits > 23
        {
            "a float has 1 to 8 exponent bits and at most 23 mantissa bits"
        } else if self.bits() < 2 {
            "a format has at least 2 bits"
        } else if matches!(self.specials, Specials::Ieee) && self.mantissa_bits == 0 {
            "`specials = ieee` needs a mantissa bit to tell NaN from infinity"
        } else if matches!(self.specials, Specials::Fnuz) && !(self.signed && self.has_zero) {
            "`specials = fnuz` needs a sign and a zero"
        } else if !self.has_zero && (self.mantissa_bits > 0 || self.signed) {
            "a float without zero has no mantissa and no sign"
        } else if self.bias > 127 || self.bias < 1 - self.mantissa_bits as i32 {
            "the bias must lie between 1 - mantissa and 127"
        } else if self.max_code() >> self.mantissa_bits == 0 {
            "the specials leave no normal value"
        } else if self.max_exponent() > 127 {
            "the largest value exceeds f32's range: raise the bias"
        } else {
            return Ok(self);
        };
        Err(FormatError(problem))
    }

    /// The width of a code.
    pub const fn bits(self) -> u32 {
        self.signed as u32 + self.exponent_bits + self.mantissa_bits
    }

    /// The width of the exponent field.
    pub const fn exponent_bits(self) -> u32 {
        self.exponent_bits
    }

    /// The width of the mantissa field, without the implicit bit.
    pub const fn mantissa_bits(self) -> u32 {
        self.mantissa_bits
    }

    /// The exponent field of 1.0.
    pub const fn bias(self) -> i32 {
        self.bias
    }

    /// Which codes are not numbers.
    pub const fn specials(self) -> Specials {
        self.specials
    }

    /// Whether there is a sign bit.
    pub const fn is_signed(self) -> bool {
        self.signed
    }

    /// Whether code 0 is zero.
    pub const fn has_zero(self) -> bool {
        self.has_zero
    }

    pub(crate) const fn magnitude_mask(self) -> u32 {
        (1 << (self.exponent_bits + self.mantissa_bits)) - 1
    }

    pub(crate) const fn sign_mask(self) -> u32 {
        if self.signed {
            self.magnitude_mask() + 1
        } else {
            0
        }
    }

    /// The code of the largest finite value.
    pub const fn max_code(self) -> u32 {
        match self.specials {
            Specials::None | Specials::Fnuz => self.magnitude_mask(),
            Specials::Nan => self.magnitude_mask() - 1,
            Specials::Ieee => self.magnitude_mask() - (1 << self.mantissa_bits),
        }
    }

    /// The one code that casts give for NaN, if the format has a NaN.
    pub const fn nan_code(self) -> Option<u32> {
        match self.specials {
            Specials::None => None,
            Specials::Fnuz => Some(self.sign_mask()),
            Specials::Nan | Specials::Ieee => Some(self.magnitude_mask()),
        }
    }

    /// Whether every overflow gives the largest value, because the cast says so or there is nothing
    /// else to give.
    pub(crate) const fn saturates_under(self, cast: Cast) -> bool {
        matches!(cast.overflow, Overflow::Saturate) || self.nan_code().is_none()
    }

    /// The code of positive infinity, if there is one.
    pub const fn infinity_code(self) -> Option<u32> {
        if matches!(self.specials, Specials::Ieee) {
            Some(self.max_code() + 1)
        } else {
            None
        }
    }

    /// The exponent of the smallest normal value.
    pub const fn min_exponent(self) -> i32 {
        self.has_zero as i32 - self.bias
    }

    /// The exponent of the largest finite value.
    pub const fn max_exponent(self) -> i32 {
        (self.max_code() >> self.mantissa_bits) as i32 - self.bias
    }

    /// The largest finite value.
    pub const fn max(self) -> f32 {
        self.decode(self.max_code())
    }

    /// The smallest positive normal value.
    pub const fn min_normal(self) -> f32 {
        exp2(self.min_exponent()) as f32
    }

    /// The gap between neighbouring values of a binade, relative to its first value.
    pub const fn epsilon(self) -> f32 {
        exp2(-(self.mantissa_bits as i32)) as f32
    }

    /// The value of a code. Bits beyond the format's width are ignored.
    pub const fn decode(self, code: u32) -> f32 {
        let magnitude = code & self.magnitude_mask();
        let negative = code & self.sign_mask() != 0;
        let value = if matches!(self.specials, Specials::Fnuz) && negative && magnitude == 0 {
            return f32::NAN;
        } else if matches!(self.infinity_code(), Some(infinity) if magnitude == infinity) {
            f64::INFINITY
        } else if magnitude > self.max_code() {
            return f32::NAN;
        } else {
            let field = magnitude >> self.mantissa_bits;
            let fraction =
                (magnitude - (field << self.mantissa_bits)) as f64 * self.epsilon() as f64;
            if field == 0 && self.has_zero {
                fraction * exp2(self.min_exponent())
            } else {
                (1.0 + fraction) * exp2(field as i32 - self.bias)
            }
        };
        (if negative { -value } else { value }) as f32
    }

    /// The code of a value, rounded once. Stochastic rounding gets one half as its random number.
    pub const fn encode(self, value: f64, cast: Cast) -> u32 {
        self.encode_with_random(value, cast, 1 << 31)
    }

    /// The code of a value, rounded once. Stochastic rounding uses the bits of `random`.
    pub const fn encode_with_random(self, value: f64, cast: Cast, random: u32) -> u32 {
        let nan = match self.nan_code() {
            Some(nan) => nan,
            None => self.max_code(),
        };
        if value.is_nan() {
            return nan;
        }
        let negative = self.signed && value.is_sign_negative();
        let unbounded = self.unbounded_code(value.abs(), cast, negative, random);
        let saturates =
            self.saturates_under(cast) || (value.is_finite() && cast.rounding.truncates(negative));
        let magnitude = match self.infinity_code() {
            _ if unbounded <= self.max_code() as u64 => unbounded as u32,
            _ if saturates => self.max_code(),
            Some(infinity) => infinity,
            None => return nan,
        };
        let keeps_negative_zero = cast.negative_zero && !matches!(self.specials, Specials::Fnuz);
        if negative && (magnitude != 0 || keeps_negative_zero) {
            magnitude | self.sign_mask()
        } else {
            magnitude
        }
    }

    /// The code that a magnitude would have if the exponent field had no upper end.
    const fn unbounded_code(self, magnitude: f64, cast: Cast, negative: bool, random: u32) -> u64 {
        if magnitude.is_infinite() {
            return u64::MAX;
        }
        let below_normal = floor_log2(magnitude) < self.min_exponent();
        if below_normal && !self.has_zero {
            return 0;
        }
        let exponent = if below_normal {
            self.min_exponent()
        } else {
            floor_log2(magnitude)
        };
        let steps = magnitude / exp2(exponent - self.mantissa_bits as i32);
        let codes_per_binade = 1_i64 << self.mantissa_bits;
        let below = ((exponent + self.bias - 1) as i64 * codes_per_binade + steps as i64) as u64;
        below
            + cast
                .rounding
                .steps_away(steps.fract(), below % 2 == 1, negative, random) as u64
    }
}
