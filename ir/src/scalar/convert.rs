//! Conversions between types.

use super::float::{Float, from_bits, to_bits};
use crate::{Cast, FloatFormat};

/// The nearest `T`, rounded once with ties to even. Overflow gives infinity, and every NaN becomes
/// the positive one with all payload bits set.
///
/// Use it in place of `half`'s `from_f64`, which misses low bits that break a tie.
///
/// ```
/// use half::bf16;
/// use narrowcast_ir::scalar::convert;
///
/// const JUST_PAST_A_TIE: bf16 = convert(1.0 + 1.0 / 256.0 + f64::EPSILON);
/// assert_eq!(convert::<f64>(JUST_PAST_A_TIE), 1.0 + 1.0 / 128.0);
/// assert_eq!(convert::<bf16>(-f32::NAN).to_bits(), 0x7fff);
/// ```
pub const fn convert<T: Float>(value: impl Float) -> T {
    let value = widen(value);
    from_bits(match T::FORMAT {
        Some(format) => format.encode(value, Cast::IEEE) as u64,
        None if value.is_nan() => u64::MAX >> 1,
        None => value.to_bits(),
    })
}

const fn widen<T: Float>(value: T) -> f64 {
    match T::FORMAT {
        Some(format) => format.decode(to_bits(value) as u32) as f64,
        None => f64::from_bits(to_bits(value)),
    }
}

/// The `T` nearest to an integer, rounded once with ties to even. Overflow gives infinity.
///
/// ```
/// use half::bf16;
/// use narrowcast_ir::scalar::from_integer;
///
/// assert_eq!(from_integer::<bf16>(259).to_f32(), 260.0);
/// assert_eq!(from_integer::<bf16>(u64::MAX.into()).to_f64(), 2_f64.powi(64));
/// ```
pub const fn from_integer<T: Float>(value: i128) -> T {
    if T::FORMAT.is_none() {
        return convert(value as f64);
    }
    // Bits that f64 cannot hold are folded into the last that it can, so that they still break a
    // tie.
    let magnitude = value.unsigned_abs();
    let excess = (u128::BITS - magnitude.leading_zeros()).saturating_sub(f64::MANTISSA_DIGITS);
    let sticky = (magnitude.trailing_zeros() < excess) as u128;
    let folded = ((magnitude >> excess | sticky) << excess) as f64;
    convert(if value < 0 { -folded } else { folded })
}

/// Truncates two values to bf16, and puts `lower` in the low half of a word and `upper` in the high
/// half.
///
/// A NaN whose whole payload would be cut off becomes `0x7fff`, not infinity.
///
/// ```
/// use narrowcast_ir::scalar::{pack_bf16, unpack_bf16};
///
/// assert_eq!(pack_bf16(1.0, -2.01), 0xc000_3f80);
/// assert_eq!(unpack_bf16(0xc000_3f80), (1.0, -2.0));
/// ```
pub const fn pack_bf16(lower: f32, upper: f32) -> u32 {
    truncate_to_bf16(upper) << 16 | truncate_to_bf16(lower)
}

const fn truncate_to_bf16(value: f32) -> u32 {
    let code = value.to_bits() >> 16;
    match FloatFormat::BF16.nan_code() {
        Some(nan) if value.is_nan() && !FloatFormat::BF16.decode(code).is_nan() => nan,
        _ => code,
    }
}

/// The values in the low and the high half of a word from [`pack_bf16`].
pub const fn unpack_bf16(packed: u32) -> (f32, f32) {
    (
        f32::from_bits(packed << 16),
        f32::from_bits(packed >> 16 << 16),
    )
}
