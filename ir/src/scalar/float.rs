//! The four float types, and `const` access to their bits.
//!
//! A `const fn` cannot call a trait's methods, so the trait holds only constants and values travel
//! as bits.

use half::{bf16, f16};

use crate::FloatFormat;

mod sealed {
    pub trait Sealed: bytemuck::Pod {
        /// `None` for f64, which is wider than any format.
        const FORMAT: Option<crate::FloatFormat>;
        /// The bits of the significand, with the implicit one.
        const PRECISION: u32;
        /// The exponent of the largest finite value.
        const MAX_EXPONENT: i32;
        /// The exponent of the smallest normal value.
        const MIN_EXPONENT: i32 = 1 - Self::MAX_EXPONENT;
        const SIGN_MASK: u64 = 1 << (8 * size_of::<Self>() - 1);
        /// Which of the values that fill a `u64` lies in its low bits.
        const LOW_LANE: usize = if cfg!(target_endian = "little") {
            0
        } else {
            8 / size_of::<Self>() - 1
        };
    }
}

/// `f64`, `f32`, [`bf16`] or [`f16`](struct@f16).
pub trait Float: sealed::Sealed {}

macro_rules! floats {
    ($($type:ty => $format:expr),*) => {$(
        impl sealed::Sealed for $type {
            const FORMAT: Option<FloatFormat> = $format;
            const PRECISION: u32 = <$type>::MANTISSA_DIGITS;
            const MAX_EXPONENT: i32 = <$type>::MAX_EXP - 1;
        }

        impl Float for $type {}
    )*};
}

floats!(f64 => None, f32 => Some(FloatFormat::F32), bf16 => Some(FloatFormat::BF16), f16 => Some(FloatFormat::F16));

pub(super) const fn to_bits<T: Float>(value: T) -> u64 {
    let mut word = [0];
    bytemuck::must_cast_slice_mut::<u64, T>(&mut word)[T::LOW_LANE] = value;
    word[0]
}

pub(super) const fn from_bits<T: Float>(bits: u64) -> T {
    bytemuck::must_cast_slice::<u64, T>(&[bits])[T::LOW_LANE]
}
