//! Rounds magnitudes to integers, in every mode.
//!
//! *Magic-number rounding* rounds to nearest even without a conversion. From 2^23 to 2^24 the f32s
//! are 1 apart, so adding 2^23 rounds the fraction away and leaves the integer in the mantissa:
//!
//! ```text
//! 2^23 + 5.5    0x4b00_0006
//! 2^23          0x4b00_0000    subtracting the bits gives 6
//! ```
//!
//! A fixed-point number is rounded in any mode by adding an [`Increment`] and shifting its fraction
//! out.

use super::random::{self, Half};
use crate::Rounding;
use crate::kernel::Value;
use crate::kernel::lane::{FloatUnary, Op, Program, Type};

/// The magic number that rounds a magnitude of at most 2^23 to an integer.
pub(super) const UNIT_MAGIC: f32 = (1 << 23) as f32;
/// The middle of [`UNIT_MAGIC`]'s binade, which also rounds negative values. Magnitudes must be at
/// most 2^22.
pub(super) const INTEGER_MAGIC: f32 = 1.5 * UNIT_MAGIC;

/// A rounding mode for magnitudes.
#[derive(Clone, Copy)]
pub(super) struct Mode {
    pub rounding: Rounding,
    /// The sign of the value, as a mask. Only `Up` and `Down` read it.
    pub negative: Value,
}

impl Mode {
    /// For `TowardZero`, `Up` and `Down`: where an inexact magnitude grows.
    pub fn grows(self, p: &mut Program, ty: Type) -> Option<Value> {
        match self.rounding {
            Rounding::TowardZero => Some(p.constant(ty, 0)),
            Rounding::Down => Some(p.mask(self.negative, ty)),
            Rounding::Up => {
                let negative = p.mask(self.negative, ty);
                Some(p.not(negative))
            }
            _ => None,
        }
    }

    /// What to add to a fixed-point number so that dropping its `fraction_bits` rounds it. Under
    /// `NearestEven` it reads the lowest kept bit of `parity_source`.
    pub fn increment(self, p: &mut Program, parity_source: Value, fraction_bits: u32) -> Increment {
        let ty = p[parity_source].ty;
        let half = 1 << fraction_bits >> 1;
        let (constant, varying) = match self.rounding {
            _ if fraction_bits == 0 => (0, None),
            Rounding::NearestEven => {
                // `half - 1` carries only above a tie. An odd kept bit adds the 1 that makes a tie
                // carry too.
                let kept = p.ushr(parity_source, fraction_bits);
                (half - 1, Some(p.and(kept, 1)))
            }
            Rounding::NearestAway => (half, None),
            Rounding::NearestTowardZero => (half - 1, None),
            Rounding::TowardZero => (0, None),
            Rounding::Up | Rounding::Down => {
                (0, self.grows(p, ty).map(|grows| p.and(grows, 2 * half - 1)))
            }
            Rounding::Stochastic => (0, Some(random::top_bits(p, fraction_bits, ty))),
        };
        Increment { constant, varying }
    }

    /// `fixed` plus what varies of its own increment, and the constant that is left to add. There
    /// must be at least two `fraction_bits`, and whatever else is added must be even.
    pub fn nudge(self, p: &mut Program, fixed: Value, fraction_bits: u32) -> (Value, i32) {
        let increment = self.increment(p, fixed, fraction_bits);
        let nudged = match increment.varying {
            // A tie is even, so setting the last bit serves as well, and x86 does it in one
            // instruction with the mask before it.
            Some(parity) if self.rounding == Rounding::NearestEven => p.or(fixed, parity),
            _ => increment.add_varying(p, fixed),
        };
        (nudged, increment.constant)
    }

    /// Rounds a fixed-point number that is not negative.
    pub fn drop_bits(self, p: &mut Program, fixed: Value, fraction_bits: u32) -> Value {
        let increment = self.increment(p, fixed, fraction_bits);
        let sum = p.add(fixed, increment.constant);
        let sum = increment.add_varying(p, sum);
        p.ushr(sum, fraction_bits)
    }

    /// Rounds an f32 between 0 and 2^23 to an integer.
    pub fn round_to_integer(self, p: &mut Program, magnitude: Value) -> Value {
        if self.rounding == Rounding::NearestEven {
            return unsigned_integer(p, magnitude);
        }
        let whole = p.float_unary(FloatUnary::Trunc, magnitude);
        let below = unsigned_integer(p, whole);
        let fraction = p.fsub(magnitude, whole);
        let [half, zero] = [0.5, 0.0].map(|number: f32| p.constant(Type::I32, number));
        let steps_away = match (self.rounding, self.grows(p, Type::I32)) {
            (Rounding::TowardZero, _) => return below,
            (_, Some(grows)) => {
                let is_inexact = p.flt(zero, fraction);
                p.and(is_inexact, grows)
            }
            (Rounding::NearestAway, _) => p.fle(half, fraction),
            (Rounding::NearestTowardZero, _) => p.flt(half, fraction),
            _ => reaches_one(p, fraction),
        };
        p.sub(below, steps_away)
    }
}

/// A constant, which callers may fold into one of their own, plus perhaps a value.
#[derive(Clone, Copy)]
pub(super) struct Increment {
    pub constant: i32,
    varying: Option<Value>,
}

impl Increment {
    pub fn add_varying(self, p: &mut Program, sum: Value) -> Value {
        self.varying.map_or(sum, |varying| p.add(sum, varying))
    }
}

fn unsigned_integer(p: &mut Program, magnitude: Value) -> Value {
    let sum = p.fadd(magnitude, UNIT_MAGIC);
    p.sub(sum, UNIT_MAGIC)
}

/// The integer nearest to an f32 of magnitude at most 2^22; a tie goes to the even one.
pub(super) fn small_integer(p: &mut Program, value: Value) -> Value {
    let sum = p.fadd(value, INTEGER_MAGIC);
    p.sub(sum, INTEGER_MAGIC)
}

/// Whether a fraction below 1 plus `random / 2^32` reaches 1, added exactly in two halves.
fn reaches_one(p: &mut Program, mut fraction: Value) -> Value {
    let [high, low] = [Half::High, Half::Low].map(|half| {
        let scaled = p.fmul(fraction, 65536.0);
        let whole = p.float_unary(FloatUnary::Trunc, scaled);
        fraction = p.fsub(scaled, whole);
        let digits = unsigned_integer(p, whole);
        let random = random::half(p, half);
        let random = p.zero_extend(random, Type::I32);
        p.add(digits, random)
    });
    let carry = p.ushr(low, 16);
    let sum = p.add(high, carry);
    p.sgt(sum, 0xffff)
}

/// Stochastic rounding from an estimate and the high half of the random bits, or else `exact`; as
/// an `I16`.
///
/// The estimate has 16 fraction bits and falls short of the magnitude by at most 3 units of its
/// last place. The low half would add less than one more, so the result is in doubt only just below
/// an integer. `offset` is added to it.
///
/// ```text
///             high half   low half
/// estimate    integer   . fraction
/// addend      offset    . random
/// sum         result    . in doubt above 0xfffc, where the missing units could carry
/// ```
pub(super) fn stochastic_estimate(
    p: &mut Program,
    estimate: Value,
    offset: i32,
    exact: Value,
) -> Value {
    let random = random::half(p, Half::High);
    let offset = p.constant(Type::I16, offset);
    let addend = p.join(random, offset);
    let sum = p.add(estimate, addend);
    let is_in_doubt = p.push(Op::LowHalfExcess(u16::MAX - 3), &[sum]);
    let rounded = p.high_half(sum);
    let exact = p.snarrow(exact, Type::I16);
    p.guard(is_in_doubt, rounded, exact)
}
