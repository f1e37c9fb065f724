//! Questions about the codes of a float format.

use std::num::FpCategory;

use super::E8M0;
use super::spacing::steps_between;
use crate::FloatFormat;

/// Inspecting codes. As in [`decode`](Self::decode), bits beyond the format's width are ignored.
impl FloatFormat {
    /// The exponent as it is stored, with the [`bias`](Self::bias) added.
    pub const fn exponent_field(self, code: u32) -> u32 {
        (code & self.magnitude_mask()) >> self.mantissa_bits()
    }

    /// The mantissa as it is stored, without the implicit bit.
    pub const fn mantissa_field(self, code: u32) -> u32 {
        code & ((1 << self.mantissa_bits()) - 1)
    }

    /// The mantissa with its implicit bit: below 1 for zero and subnormals, and otherwise in [1,
    /// 2).
    pub const fn significand(self, code: u32) -> f32 {
        let implicit = if self.has_zero() && self.exponent_field(code) == 0 {
            0.0
        } else {
            1.0
        };
        implicit + self.mantissa_field(code) as f32 * self.epsilon()
    }

    /// What kind of value a code is in this format.
    pub const fn classify(self, code: u32) -> FpCategory {
        match self.decode(code).classify() {
            FpCategory::Normal | FpCategory::Subnormal if self.significand(code) < 1.0 => {
                FpCategory::Subnormal
            }
            FpCategory::Subnormal => FpCategory::Normal,
            category => category,
        }
    }

    /// The value of a code times its block's scale, rounded once to f32. NaN if the scale is.
    pub const fn decode_scaled(self, code: u32, scale: E8M0) -> f32 {
        self.decode(code) * scale.to_f32()
    }

    /// What kind of value a code is under its block's scale: NaN if the scale is, and else the
    /// code's own [class](Self::classify).
    ///
    /// No other scale changes the answer, even where the product is out of f32's range.
    pub const fn classify_scaled(self, code: u32, scale: E8M0) -> FpCategory {
        if scale.is_nan() {
            FpCategory::Nan
        } else {
            self.classify(code)
        }
    }

    /// How many steps from one value of the format to the next lead from code `a` to code `b`;
    /// `None` if either is NaN.
    ///
    /// The two zeros are one point, and infinity is one step past the largest value.
    ///
    /// ```
    /// use narrowcast_ir::FloatFormat;
    ///
    /// // From -0.5 to 1.0, by way of 0 and 0.5.
    /// assert_eq!(FloatFormat::E2M1.distance(0b1001, 0b0010), Some(3));
    /// assert_eq!(FloatFormat::E4M3.distance(0x7e, 0x7f), None);
    /// ```
    pub const fn distance(self, a: u32, b: u32) -> Option<u64> {
        if self.decode(a).is_nan() || self.decode(b).is_nan() {
            return None;
        }
        let mask = self.sign_mask() | self.magnitude_mask();
        Some(steps_between(
            (a & mask) as u64,
            (b & mask) as u64,
            self.sign_mask() as u64,
        ))
    }
}
