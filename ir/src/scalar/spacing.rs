//! Exponents, and the gaps between floats.

use super::convert;
use super::float::{Float, to_bits};
use crate::format::{exp2, floor_log2};

/// `value * 2^exponent` in two factors, since one cannot span the range of f64.
pub(super) const fn times_pow2(value: f64, exponent: i32) -> f64 {
    value * exp2(exponent / 2) * exp2(exponent - exponent / 2)
}

/// The floor of log2 of the magnitude of a finite, nonzero value.
pub(super) const fn exponent_of(value: f64) -> i32 {
    if value.is_subnormal() {
        floor_log2(value.abs() * exp2(64)) - 64
    } else {
        floor_log2(value.abs())
    }
}

/// The exponent of the last bit of a finite value in a `T` that has only `precision` bits.
pub(super) const fn last_place<T: Float>(value: f64, precision: u32) -> i32 {
    let is_tiny = value.abs() < exp2(T::MIN_EXPONENT);
    (if is_tiny {
        T::MIN_EXPONENT
    } else {
        exponent_of(value)
    }) + 1
        - precision as i32
}

/// The floor of log2 of the magnitude, for subnormals too: IEEE 754's logB.
///
/// Zero gives `i32::MIN`, infinity `i32::MAX` and NaN `None`.
///
/// ```
/// use narrowcast_ir::scalar::logb;
///
/// assert_eq!(logb(-448.0_f32), Some(8));
/// assert_eq!(logb(f32::from_bits(1)), Some(-149));
/// ```
pub const fn logb(value: impl Float) -> Option<i32> {
    match convert::<f64>(value) {
        value if value.is_nan() => None,
        value if value.is_infinite() => Some(i32::MAX),
        0.0 => Some(i32::MIN),
        value => Some(exponent_of(value)),
    }
}

/// `value * 2^exponent`, rounded once to nearest even: IEEE 754's scaleB.
///
/// ```
/// use narrowcast_ir::scalar::scaleb;
///
/// assert_eq!(scaleb(f32::from_bits(3), 149), 3.0);
/// assert_eq!(scaleb(3.0_f32, -150), f32::from_bits(2));
/// ```
pub const fn scaleb<T: Float>(value: T, exponent: i32) -> T {
    /// An exponent that is out of every type's range, in either sign.
    const FAR: i32 = 1100;

    let value = convert::<f64>(value);
    if value == 0.0 || !value.is_finite() {
        return convert(value);
    }
    // From a significand in [1, 2) the first factor is exact, so only the second can round.
    let significand = times_pow2(value, -exponent_of(value));
    let exponent = match exponent_of(value).saturating_add(exponent) {
        FAR.. => FAR,
        exponent if exponent < -FAR => -FAR,
        exponent => exponent,
    };
    convert(times_pow2(significand, exponent))
}

/// The weight of the value's last bit (Goldberg's ulp). At a power of two that is the gap above it.
///
/// Zero and subnormals give the smallest subnormal, infinities give infinity, and NaN gives NaN.
///
/// ```
/// assert_eq!(narrowcast_ir::scalar::ulp(-1.0_f32), f32::EPSILON);
/// ```
pub const fn ulp<T: Float>(value: T) -> T {
    let value = convert::<f64>(value);
    convert(if value.is_finite() {
        times_pow2(1.0, last_place::<T>(value, T::PRECISION))
    } else {
        value.abs()
    })
}

/// How many steps from one float to the next lead from `a` to `b`; `None` if either is NaN.
///
/// The two zeros are one point, and infinity is one step past the largest value.
/// [`FloatFormat::distance`](crate::FloatFormat::distance) does the same for codes.
///
/// ```
/// use narrowcast_ir::scalar::distance;
///
/// assert_eq!(distance(1.0, 1.0 + f32::EPSILON), Some(1));
/// assert_eq!(distance(-0.0_f32, 0.0), Some(0));
/// ```
pub const fn distance<T: Float>(a: T, b: T) -> Option<u64> {
    if convert::<f64>(a).is_nan() || convert::<f64>(b).is_nan() {
        return None;
    }
    Some(steps_between(to_bits(a), to_bits(b), T::SIGN_MASK))
}

/// The distance between two codes that are a sign and a magnitude.
pub(super) const fn steps_between(a: u64, b: u64, sign_mask: u64) -> u64 {
    if (a ^ b) & sign_mask == 0 {
        a.abs_diff(b)
    } else {
        (a & !sign_mask) + (b & !sign_mask)
    }
}
