//! Unsigned arithmetic that is either done now, or written into a loop program.
//!
//! Sizes and launch rules are written once over a [`Number`]. The runtime calls them with integers. Kernels, their C entry
//! points and the C launcher call them with a loop program's values.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Rem, Sub};

/// `K` is the type of constants. A condition is a number too, which is 0 where it does not hold. Both sides of a
/// [`select`](Self::select) are computed, so neither may overflow or divide by zero.
pub(crate) trait Number<K: Copy + From<u8> + Sub<Output = K>>:
    Copy + Arithmetic<Self> + Arithmetic<K> + BitAnd<Output = Self> + BitOr<Output = Self>
{
    /// A constant of the same kind as this number.
    fn constant(self, number: K) -> Self;

    /// A condition that is known, of the same kind as this number.
    fn known(self, holds: bool) -> Self;

    fn equals(self, other: Self) -> Self;

    fn is_below(self, other: Self) -> Self;

    /// One of two numbers, by whether this one is not 0.
    fn select(self, if_set: Self, if_zero: Self) -> Self;

    /// The exponent of the least power of two that is not below this number, which is not 0.
    fn log2_up(self) -> Self;

    /// Two to the power of this number.
    fn exp2(self) -> Self;

    fn is_zero(self) -> Self {
        self.equals(self.constant(0.into()))
    }

    fn smaller(self, other: Self) -> Self {
        self.is_below(other).select(self, other)
    }

    fn larger(self, other: Self) -> Self {
        self.is_below(other).select(other, self)
    }

    /// The sum of the two must not overflow.
    fn divide_up(self, divisor: Self) -> Self {
        (self + (divisor - K::from(1))) / divisor
    }

    /// How many pieces of this size cover this length.
    fn pieces_of(self, size: K) -> Self {
        self.divide_up(self.constant(size))
    }
}

pub(crate) trait Arithmetic<T>:
    Add<T, Output = Self>
    + Sub<T, Output = Self>
    + Mul<T, Output = Self>
    + Div<T, Output = Self>
    + Rem<T, Output = Self>
{
}

impl<T, N> Arithmetic<T> for N where
    N: Add<T, Output = N> + Sub<T, Output = N> + Mul<T, Output = N> + Div<T, Output = N> + Rem<T, Output = N>
{
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Number<$integer> for $integer {
            fn constant(self, number: Self) -> Self {
                number
            }

            fn known(self, holds: bool) -> Self {
                holds.into()
            }

            fn equals(self, other: Self) -> Self {
                (self == other).into()
            }

            fn is_below(self, other: Self) -> Self {
                (self < other).into()
            }

            fn select(self, if_set: Self, if_zero: Self) -> Self {
                if self != 0 { if_set } else { if_zero }
            }

            fn log2_up(self) -> Self {
                self.next_power_of_two().ilog2() as Self
            }

            fn exp2(self) -> Self {
                1 << self
            }

            fn divide_up(self, divisor: Self) -> Self {
                self.div_ceil(divisor)
            }
        }
    )*};
}

integers!(u64, usize);
