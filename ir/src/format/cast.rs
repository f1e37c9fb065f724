//! The choices that a cast makes for values that a format cannot hold.

use crate::named_enum;

named_enum! {
    /// Which neighbour an inexact value becomes.
    #[derive(Default)]
    #[non_exhaustive]
    pub enum Rounding as "rounding mode" {
        /// The nearest; a tie goes to the even code.
        #[default]
        NearestEven = "nearest_even",
        /// The nearest; a tie goes away from zero.
        NearestAway = "nearest_away",
        /// The nearest; a tie goes toward zero.
        NearestTowardZero = "nearest_toward_zero",
        /// The one of smaller magnitude.
        TowardZero = "toward_zero",
        /// The greater.
        Up = "up",
        /// The lesser.
        Down = "down",
        /// Away from zero when the dropped fraction plus `random / 2^32` reaches 1.
        Stochastic = "stochastic",
    }
}

impl Rounding {
    /// Whether a magnitude that lies `fraction` of a step above a code goes on to the next code.
    pub(crate) const fn steps_away(
        self,
        fraction: f64,
        odd: bool,
        negative: bool,
        random: u32,
    ) -> bool {
        match self {
            Self::NearestEven => fraction > 0.5 || (fraction == 0.5 && odd),
            Self::NearestAway => fraction >= 0.5,
            Self::NearestTowardZero => fraction > 0.5,
            Self::TowardZero | Self::Up | Self::Down => fraction > 0.0 && !self.truncates(negative),
            Self::Stochastic => fraction >= 1.0 - random as f64 / 4_294_967_296.0,
        }
    }

    /// Whether values of this sign never grow in magnitude.
    pub(crate) const fn truncates(self, negative: bool) -> bool {
        matches!(
            (self, negative),
            (Self::TowardZero, _) | (Self::Up, true) | (Self::Down, false)
        )
    }
}

named_enum! {
    /// What becomes of a value beyond a float format's range. Integers and codebooks always
    /// saturate.
    #[derive(Default)]
    #[non_exhaustive]
    pub enum Overflow as "overflow mode" {
        /// The largest value of that sign, for infinities too.
        #[default]
        Saturate = "saturate",
        /// Infinity, or NaN in a format without it; a format with neither saturates. A finite value
        /// that is rounded toward zero stops at the largest.
        Ieee = "ieee",
    }
}

/// How a value becomes a code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Cast {
    /// Which neighbour an inexact value becomes.
    pub rounding: Rounding,
    /// What becomes of a value beyond the format's range.
    pub overflow: Overflow,
    /// Whether a zero result keeps a negative sign, in formats that have -0.
    pub negative_zero: bool,
}

impl Cast {
    /// Nearest even, saturating: the default for elements.
    pub const SATURATING: Self = Self::new(Rounding::NearestEven, Overflow::Saturate);
    /// Nearest even, overflowing to infinity.
    pub const IEEE: Self = Self::new(Rounding::NearestEven, Overflow::Ieee);

    /// A cast that keeps the sign of zero.
    pub const fn new(rounding: Rounding, overflow: Overflow) -> Self {
        Self {
            rounding,
            overflow,
            negative_zero: true,
        }
    }
}

impl Default for Cast {
    fn default() -> Self {
        Self::SATURATING
    }
}
