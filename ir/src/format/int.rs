//! Integer formats.

use super::{FormatError, Rounding};

/// An integer of 1 to 8 bits. A signed one spans its whole two's-complement range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IntFormat {
    pub(super) bits: u32,
    pub(super) signed: bool,
}

impl IntFormat {
    /// `intN`.
    pub const fn signed(bits: u32) -> Result<Self, FormatError> {
        Self { bits, signed: true }.checked()
    }

    /// `uintN`.
    pub const fn unsigned(bits: u32) -> Result<Self, FormatError> {
        Self {
            bits,
            signed: false,
        }
        .checked()
    }

    const fn checked(self) -> Result<Self, FormatError> {
        if matches!(self.bits, 1..=8) {
            Ok(self)
        } else {
            Err(FormatError("an integer has 1 to 8 bits"))
        }
    }

    /// The width of a code.
    pub const fn bits(self) -> u32 {
        self.bits
    }

    /// The least value.
    pub const fn min(self) -> i32 {
        if self.signed {
            -(1 << (self.bits - 1))
        } else {
            0
        }
    }

    /// The greatest value.
    pub const fn max(self) -> i32 {
        self.min() + (1 << self.bits) - 1
    }

    pub(super) fn decode(self, code: u32) -> f32 {
        let unsigned = (code % (1 << self.bits)) as i32;
        (if unsigned > self.max() {
            unsigned - (1 << self.bits)
        } else {
            unsigned
        }) as f32
    }

    pub(super) fn encode(self, value: f64, rounding: Rounding, random: u32) -> u32 {
        if value.is_nan() {
            return 0;
        }
        let value = value.clamp(self.min().into(), self.max().into());
        let whole = value.abs() as i32;
        let negative = value < 0.0;
        let magnitude = whole
            + i32::from(rounding.steps_away(value.abs().fract(), whole % 2 == 1, negative, random));
        (if negative { -magnitude } else { magnitude }).rem_euclid(1 << self.bits) as u32
    }
}
