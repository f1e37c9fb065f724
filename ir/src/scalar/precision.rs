//! Rounding to fewer bits, and keeping the rest in a second float.

use super::spacing::{exponent_of, last_place, times_pow2};
use super::{Float, convert};
use crate::Rounding;
use crate::format::exp2;

/// Rounds a finite value to `precision` bits, as if `T`'s exponent had no upper end.
const fn round_unbounded<T: Float>(value: f64, precision: u32, rounding: Rounding) -> f64 {
    let place = last_place::<T>(value, precision);
    let steps = times_pow2(value.abs(), -place);
    let away = rounding.steps_away(steps.fract(), steps as u64 % 2 == 1, value < 0.0, 1 << 31);
    times_pow2((steps as u64 + away as u64) as f64, place).copysign(value)
}

/// The largest `T` that has only `precision` bits.
const fn largest<T: Float>(precision: u32) -> f64 {
    (2.0 - exp2(1 - precision as i32)) * exp2(T::MAX_EXPONENT)
}

/// Rounds once to a `T` that uses only the first `precision` bits of its significand, the implicit
/// bit included.
///
/// Subnormals end on the same bit as the smallest normal value. Overflow follows
/// [`Overflow::Ieee`](crate::Overflow::Ieee), and stochastic rounding gets one half as its random
/// number. Returns `None` if `T` has fewer than `precision` bits, or if `precision` is 0 and the
/// value is not.
///
/// ```
/// use narrowcast_ir::Rounding;
/// use narrowcast_ir::scalar::round_to_precision;
///
/// assert_eq!(round_to_precision(-1.75_f64, 2, Rounding::NearestEven), Some(-2.0_f32));
/// assert_eq!(round_to_precision(-1.75_f64, 2, Rounding::TowardZero), Some(-1.5_f32));
/// ```
pub const fn round_to_precision<T: Float>(
    value: impl Float,
    precision: u32,
    rounding: Rounding,
) -> Option<T> {
    let value = convert::<f64>(value);
    if precision > T::PRECISION || (precision == 0 && value != 0.0) {
        return None;
    }
    if value == 0.0 || !value.is_finite() {
        return Some(convert(value));
    }
    let limit = if rounding.truncates(value < 0.0) {
        largest::<T>(precision)
    } else {
        f64::INFINITY
    };
    Some(convert(
        round_unbounded::<T>(value, precision, rounding).clamp(-limit, limit),
    ))
}

/// Splits a value into `(high, low)`, whose sum is close to it.
///
/// `high` is the value rounded by `rounding` so that its last `zeros` bits are clear, which makes
/// its product with an integer of `zeros` bits exact. `low` is the `T` nearest to the rest; where
/// there is no rest, it is a zero of the value's sign. Returns `None` if the value is not finite,
/// if `high` is out of `T`'s range, or if the value is not zero and `zeros` leaves no bit of it.
///
/// ```
/// use narrowcast_ir::Rounding;
/// use narrowcast_ir::scalar::split;
///
/// assert_eq!(split(1.0 + f64::EPSILON, 0, Rounding::NearestEven), Some((1.0_f32, f64::EPSILON as f32)));
/// assert_eq!(split::<f32>(f32::MAX, 1, Rounding::NearestEven), None);
/// ```
pub const fn split<T: Float>(value: impl Float, zeros: u32, rounding: Rounding) -> Option<(T, T)> {
    let value = convert::<f64>(value);
    if value == 0.0 {
        return Some((convert(value), convert(value)));
    }
    let precision = T::PRECISION.saturating_sub(zeros);
    if !value.is_finite() || exponent_of(value) < last_place::<T>(value, precision) {
        return None;
    }
    let high = round_unbounded::<T>(value, precision, rounding);
    if high.abs() > largest::<T>(precision) {
        return None;
    }
    let low = if high == value {
        0_f64.copysign(value)
    } else {
        value - high
    };
    Some((convert(high), convert(low)))
}

/// [`split`] of [`f64::consts::LN_2`](std::f64::consts::LN_2) to nearest even, for the range
/// reduction of `exp`.
///
/// A pair of f64 is therefore no closer to ln 2 than that constant is.
///
/// ```
/// const LN_2: (f32, f32) = narrowcast_ir::scalar::split_ln_2(8).unwrap();
/// assert_eq!(LN_2.0.to_bits(), 0x3f31_7200);
/// assert!((f64::from(LN_2.0) + f64::from(LN_2.1) - std::f64::consts::LN_2).abs() < 1e-13);
/// ```
pub const fn split_ln_2<T: Float>(zeros: u32) -> Option<(T, T)> {
    split(std::f64::consts::LN_2, zeros, Rounding::NearestEven)
}
