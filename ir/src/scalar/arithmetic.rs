//! Operations that the `half` crate lacks.

use super::convert;
use super::float::{Float, from_bits, to_bits};

/// The value with its sign bit cleared. A NaN keeps its payload.
pub const fn abs<T: Float>(value: T) -> T {
    from_bits(to_bits(value) & !T::SIGN_MASK)
}

/// The square root, correctly rounded.
pub fn sqrt<T: Float>(value: T) -> T {
    // f64 has more than twice the precision of the other types, so its own rounding cannot move
    // theirs.
    convert(convert::<f64>(value).sqrt())
}
