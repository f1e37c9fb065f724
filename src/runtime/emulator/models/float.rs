//! The hardware's narrow floats.

/// What any NaN widens to: negative, and with a payload that no code has.
const AWKWARD_NAN: f32 = f32::from_bits(0xffc5_a5a5);

/// What the codes above the greatest number are.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Top {
    /// Infinity, and then NaNs.
    Ieee,
    /// One NaN of each sign.
    Nan,
    /// No special code lies above, and the code of -0 is the only NaN.
    UnsignedZero,
    /// No special code lies above, and there is no NaN.
    Finite,
}

#[derive(Clone, Copy)]
pub(super) struct Float {
    pub bits: u32,
    mantissa: u32,
    bias: i32,
    top: Top,
}

pub(super) const F16: Float = Float {
    bits: 16,
    mantissa: 10,
    bias: 15,
    top: Top::Ieee,
};
pub(super) const BF16: Float = Float {
    bits: 16,
    mantissa: 7,
    bias: 127,
    top: Top::Ieee,
};
pub(super) const E5M2: Float = Float {
    bits: 8,
    mantissa: 2,
    bias: 15,
    top: Top::Ieee,
};
pub(super) const E4M3: Float = Float {
    bits: 8,
    mantissa: 3,
    bias: 7,
    top: Top::Nan,
};
pub(super) const E5M2_FNUZ: Float = Float {
    bits: 8,
    mantissa: 2,
    bias: 16,
    top: Top::UnsignedZero,
};
pub(super) const E4M3_FNUZ: Float = Float {
    bits: 8,
    mantissa: 3,
    bias: 8,
    top: Top::UnsignedZero,
};
pub(super) const E3M2: Float = Float {
    bits: 6,
    mantissa: 2,
    bias: 3,
    top: Top::Finite,
};
pub(super) const E2M3: Float = Float {
    bits: 6,
    mantissa: 3,
    bias: 1,
    top: Top::Finite,
};
pub(super) const E2M1: Float = Float {
    bits: 4,
    mantissa: 1,
    bias: 1,
    top: Top::Finite,
};

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(u64::from((exponent + 1023).cast_unsigned()) << 52)
}

impl Float {
    fn sign(self) -> u32 {
        1 << (self.bits - 1)
    }

    /// The code of the greatest number.
    pub fn greatest(self) -> u32 {
        match self.top {
            Top::Ieee => self.sign() - 1 - (1 << self.mantissa),
            Top::Nan => self.sign() - 2,
            Top::UnsignedZero | Top::Finite => self.sign() - 1,
        }
    }

    /// A negative NaN, and not the usual one where there is a choice.
    pub fn awkward_nan(self) -> Option<u32> {
        match self.top {
            Top::Ieee => Some(self.sign() | (self.greatest() + 2)),
            Top::Nan => Some(self.sign() | (self.greatest() + 1)),
            Top::UnsignedZero => Some(self.sign()),
            Top::Finite => None,
        }
    }

    /// The nearest code, the even one of two, but with a magnitude of at most the code `limit`. `x`
    /// is not NaN.
    pub fn nearest(self, x: f32, limit: u32) -> u32 {
        let least = 1 - self.bias;
        let exponent = ((x.abs().to_bits() >> 23).cast_signed() - 127).max(least);
        let steps = f64::from(x.abs()) / power_of_two(exponent - self.mantissa.cast_signed());
        let binades = (exponent - least).cast_unsigned() << self.mantissa;
        let magnitude = binades
            .saturating_add(steps.round_ties_even() as u32)
            .min(limit);
        let is_negative = x.is_sign_negative() && (magnitude > 0 || self.top != Top::UnsignedZero);
        if is_negative {
            self.sign() | magnitude
        } else {
            magnitude
        }
    }

    /// As IEEE 754 narrows, for a format that has infinities.
    pub fn overflowing(self, x: f32) -> u32 {
        self.awkward_nan()
            .filter(|_| x.is_nan())
            .unwrap_or_else(|| self.nearest(x, self.greatest() + 1))
    }

    /// The value of the code in the low bits.
    pub fn widen(self, code: u32) -> f32 {
        let is_negative = code & self.sign() != 0;
        let magnitude = code % self.sign();
        let value = match self.top {
            Top::UnsignedZero if is_negative && magnitude == 0 => return AWKWARD_NAN,
            Top::Ieee if magnitude == self.greatest() + 1 => f32::INFINITY,
            _ if magnitude > self.greatest() => return AWKWARD_NAN,
            _ => {
                let binades = (magnitude >> self.mantissa).saturating_sub(1);
                let step = power_of_two(
                    binades.cast_signed() + 1 - self.bias - self.mantissa.cast_signed(),
                );
                (f64::from(magnitude - (binades << self.mantissa)) * step) as f32
            }
        };
        if is_negative { -value } else { value }
    }
}
