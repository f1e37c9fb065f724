//! Choosing and storing a tile's scale.

use super::convert;
use super::spacing::exponent_of;
use crate::format::exp2;
use crate::{Cast, Dtype, FloatFormat, Overflow, Rounding};

/// The multiplier that takes `amax` to `max`, by Transformer Engine's rules. Recipes have the same
/// function.
///
/// 1. An `amax` below `epsilon` is raised to it.
/// 2. If `amax` is then zero, infinite or NaN, the result is 1.
/// 3. Otherwise it is `max / amax`, or `value_for_inf` if that is infinite.
/// 4. With `pow2`, its magnitude is rounded down to a power of two.
///
/// ```
/// use narrowcast_ir::scalar::scale_from_amax;
///
/// assert_eq!(scale_from_amax(4.0, 448.0, false, 0.0, f32::MAX), 112.0);
/// assert_eq!(scale_from_amax(4.0, 448.0, true, 0.0, f32::MAX), 64.0);
/// assert_eq!(scale_from_amax(0.0, 448.0, false, 0.5, f32::MAX), 896.0);
/// ```
pub const fn scale_from_amax(
    amax: f32,
    max: f32,
    pow2: bool,
    epsilon: f32,
    value_for_inf: f32,
) -> f32 {
    let amax = if amax < epsilon { epsilon } else { amax };
    if amax == 0.0 || !amax.is_finite() {
        return 1.0;
    }
    let scale = if (max / amax).is_infinite() {
        value_for_inf
    } else {
        max / amax
    };
    let floors = pow2 && scale != 0.0 && scale.is_finite();
    convert(if floors {
        exp2(exponent_of(scale as f64)).copysign(scale as f64)
    } else {
        scale as f64
    })
}

/// [`scale_from_amax`] for quantizing `input` to `format`: their largest values are `value_for_inf`
/// and `max`.
pub const fn scale_from_formats(
    amax: f32,
    input: Dtype,
    format: FloatFormat,
    pow2: bool,
    epsilon: f32,
) -> f32 {
    scale_from_amax(amax, format.max(), pow2, epsilon, input.format().max())
}

/// The scale of an MX block: a power of two from 2^-127 to 2^127, or NaN.
///
/// NaN equals nothing, as with other floats. The default is code 0, which is 2^-127.
///
/// ```
/// use narrowcast_ir::FloatFormat;
/// use narrowcast_ir::scalar::E8M0;
///
/// let scale = E8M0::from_f32_floor(0.3);
/// assert_eq!((scale.to_bits(), scale.to_f32()), (125, 0.25));
/// assert_eq!(FloatFormat::E2M1.decode_scaled(0b0111, scale), 1.5);
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct E8M0(u8);

impl E8M0 {
    /// The one code that is no number.
    pub const NAN: Self = Self(0xff);

    /// The scale with this code, which is the exponent plus 127.
    pub const fn from_bits(bits: u8) -> Self {
        Self(bits)
    }

    /// The code, which is the exponent plus 127.
    pub const fn to_bits(self) -> u8 {
        self.0
    }

    /// The magnitude rounded down to a power of two, but to no less than 2^-127. Infinity becomes
    /// NaN.
    ///
    /// [`FloatFormat::E8M0`] encodes with any other rounding.
    pub const fn from_f32_floor(value: f32) -> Self {
        Self(FloatFormat::E8M0.encode(
            value as f64,
            Cast::new(Rounding::TowardZero, Overflow::Ieee),
        ) as u8)
    }

    /// The value, exactly.
    pub const fn to_f32(self) -> f32 {
        FloatFormat::E8M0.decode(self.0 as u32)
    }

    /// Whether this is [`NAN`](Self::NAN).
    pub const fn is_nan(self) -> bool {
        self.0 == Self::NAN.0
    }
}

impl PartialEq for E8M0 {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 && !self.is_nan()
    }
}

impl From<E8M0> for f32 {
    fn from(scale: E8M0) -> Self {
        scale.to_f32()
    }
}
