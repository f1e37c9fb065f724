//! Unsigned arithmetic that is either done now, or written into a loop program.
//!
//! Sizes and launch rules are written once over a [`Number`]. The runtime calls them with integers.
//! Kernels, their C entry points and the C launcher call them with a loop program's values.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Rem, Sub};

/// An unsigned integer, or a loop program's value. `K` is the type of constants. Conditions are
/// numbers too, 1 or 0, so `&` and `|` combine them. Both sides of a [`select`](Self::select) are
/// computed, so neither may overflow or divide by zero.
pub(crate) trait Number<K: Copy + From<u8> + Sub<Output = K>>:
    Copy + Arithmetic<Self> + Arithmetic<K> + BitAnd<Output = Self> + BitOr<Output = Self>
{
    /// A constant. `self` only lends its type and, in a loop program, its builder.
    fn constant(self, number: K) -> Self;

    /// A constant condition. `self` only lends its builder, in a loop program.
    fn known(self, holds: bool) -> Self;

    fn equals(self, other: Self) -> Self;

    fn is_below(self, other: Self) -> Self;

    /// `if_set` if this number is not 0, and else `if_zero`.
    fn select(self, if_set: Self, if_zero: Self) -> Self;

    /// `ceil(log2(self))`. The number must not be 0.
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

    /// Divides, rounding up. `self + divisor` must not overflow.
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
    N: Add<T, Output = N>
        + Sub<T, Output = N>
        + Mul<T, Output = N>
        + Div<T, Output = N>
        + Rem<T, Output = N>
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
