//! Casts between 16-bit floats and small floats under a power-of-two factor, in 16-bit lanes.
//!
//! A bf16 magnitude is a fixed-point logarithm with 7 fraction bits, so the factor is an addition:
//!
//! ```text
//! magnitude  2^e * 1.m    | 0 |   127 + e   | mmmmmmm |
//! factor     2^k          | 0 |   127 + k   | 0000000 |
//! sum                     |   254 + e + k   | mmmmmmm |
//! ```
//!
//! Changing the bias to the format's then leaves a normal code in fixed point. Subnormal codes are
//! linear in the value and not logarithmic, and the three ways to encode differ in how they deal
//! with that.

use super::rounding::Mode;
use super::{decode, encode};
use crate::kernel::Value;
use crate::kernel::lane::{Program, Type};
use crate::math::Level;
use crate::{Cast, FloatFormat, Rounding};

/// What doubling adds to the bits of a bf16.
pub(super) const BINADE: i32 = 1 << 7;

/// A bf16 magnitude, its factor, and how to round their product.
#[derive(Clone, Copy)]
struct ScaledBf16 {
    format: FloatFormat,
    mode: Mode,
    magnitude: Value,
    factor: Value,
    /// The factor's bf16 bits, plus `excess`.
    logarithm: Value,
    excess: i32,
}

pub(super) fn encode(
    p: &mut Program,
    format: FloatFormat,
    cast: Cast,
    code: Value,
    factor: Value,
) -> Value {
    let negative = p.is_negative(code, Type::I8);
    let magnitude = p.and(code, 0x7fff);
    let mode = Mode {
        rounding: cast.rounding,
        negative,
    };
    let logarithm = p.high_half(factor);
    let scaled = ScaledBf16 {
        format,
        mode,
        magnitude,
        factor,
        logarithm,
        excess: 0,
    };

    let is_nearest = !matches!(cast.rounding, Rounding::TowardZero | Rounding::Stochastic);
    // With a factor that follows the data, few values fall 14 binades short of the format's
    // largest.
    let subnormals_are_rare = format.exponent_bits() >= 4 && p[factor].level > Level::Constant;
    let byte = if is_nearest && format.mantissa_bits() == 1 && format.exponent_bits() <= 5 {
        scaled.by_quarter_binades(p)
    } else if subnormals_are_rare {
        scaled.as_normal(p)
    } else {
        scaled.by_multiplication(p)
    };
    encode::with_sign(p, format, cast, byte, negative)
}

impl ScaledBf16 {
    /// What to add to the magnitude so that the product `2^exponent` becomes `position`.
    fn offset(self, p: &mut Program, exponent: i32, position: i32) -> Value {
        p.add(
            self.logarithm,
            position - (254 + exponent) * BINADE - self.excess,
        )
    }

    /// The magnitude of which the product is `2^exponent`.
    fn threshold(self, p: &mut Program, exponent: i32) -> Value {
        let product = p.constant(Type::I16, (254 + exponent) * BINADE + self.excess);
        p.sub(product, self.logarithm)
    }

    /// Treats every product as normal, under a guard for those that are not and may not round to
    /// zero.
    fn as_normal(self, p: &mut Program) -> Value {
        let format = self.format;
        let mantissa_bits = self.format.mantissa_bits();
        let increment_bits = 7 - mantissa_bits;
        // Without a mantissa, a code's parity is that of its exponent, which the factor changes.
        let unrounded = self.offset(p, format.min_exponent(), BINADE);
        let (nudged, constant) = if mantissa_bits > 0 && increment_bits >= 2 {
            self.mode.nudge(p, self.magnitude, increment_bits)
        } else {
            let product = p.add(self.magnitude, unrounded);
            let increment = self.mode.increment(p, product, increment_bits);
            (increment.add_varying(p, self.magnitude), increment.constant)
        };
        let offset = p.add(unrounded, constant);
        let sum = p.add(nudged, offset);
        let unbounded = p.sshr(sum, increment_bits);
        let signed_byte = p.snarrow(unbounded, Type::I8);
        let byte = p.smax(signed_byte, 0);
        let fast = p.umin(byte, format.max_code());

        let guard_mask = if self.mode.rounding == Rounding::Stochastic {
            // Nonzero for a magnitude that is not zero, but whose product is below the least
            // normal.
            let least_normal = self.threshold(p, format.min_exponent());
            let shortfall = p.usub_sat(least_normal, self.magnitude);
            p.umin(shortfall, self.magnitude)
        } else {
            // The codes from half the least subnormal up to the least normal, moved to the bottom
            // of the byte.
            let first = -((mantissa_bits << mantissa_bits) as i32);
            let count = (mantissa_bits + 1) << mantissa_bits;
            let moved = p.sub(signed_byte, first);
            let end = p.constant(Type::I8, count);
            p.usub_sat(end, moved)
        };
        // A schedule keeps what the fast side reads, so the slow one starts from that.
        let excess = (1 - 254 - format.min_exponent()) * BINADE + constant;
        let slow = Self {
            logarithm: offset,
            excess,
            ..self
        }
        .by_multiplication(p);
        p.guard(guard_mask, fast, slow)
    }

    /// For one mantissa bit and a nearest mode: every tie lies on a quarter of a binade, and
    /// whether it rounds up under nearest even is the input's first mantissa bit, among the
    /// subnormals too. So a tie that rounds down is moved one unit into the quarter before, and the
    /// quarter decides the code. For E2M1:
    ///
    /// ```text
    /// product from   0   0.25   0.75   1.25   1.75   2.5   3.5    5
    /// quarter        0      4     10     13     15    17    19   21
    /// code           0      1      2      3      4     5     6    7
    /// ```
    fn by_quarter_binades(self, p: &mut Program) -> Value {
        let (nudged, constant) = self.mode.nudge(p, self.magnitude, 6);
        let offset = self.offset(p, self.format.min_exponent() - 3, constant - BINADE / 4);
        let sum = p.add(nudged, offset);
        let quarters = p.sshr(sum, 5);
        let quarters = p.unarrow(quarters, Type::I8);
        // Quarter 4 starts at half the least subnormal, and quarter 12 at the least normal.
        let subnormal_boost = p.lookup(
            std::array::from_fn(|quarter| u8::from((4..12).contains(&quarter))),
            quarters,
        );
        let half_steps = p.usub_sat(quarters, 8);
        let code = p.uavg(half_steps, subnormal_boost);
        p.umin(code, self.format.max_code())
    }

    /// Shifts each significand into a fixed-point code, by multiplying with a power of two from a
    /// table. That stands in for a shift by a different amount in each lane, which vectors may
    /// lack.
    ///
    /// ```text
    /// product           binade          significand                multiplier
    /// normal            depth + 1       the code, in fixed point   2^depth
    /// n binades below   depth + 1 - n   1.mmmmmmm                  2^(depth - n)
    /// ```
    fn by_multiplication(self, p: &mut Program) -> Value {
        let format = self.format;
        let mantissa_bits = self.format.mantissa_bits();
        let is_stochastic = self.mode.rounding == Rounding::Stochastic;
        // How many binades below the least normal are kept; anything smaller rounds to zero under
        // the deterministic modes.
        let depth = if is_stochastic {
            (9 - format.exponent_bits()).min(7)
        } else {
            mantissa_bits + 1
        };
        let origin = self.threshold(p, format.min_exponent() - depth as i32 - 1);
        let position = p.usub_sat(self.magnitude, origin);
        let position = p.umin(
            position,
            (format.max_code() << (7 - mantissa_bits)) + depth * BINADE as u32,
        );
        let binade = p.and(position, -BINADE);
        let binade = p.umin(binade, (depth + 1) * BINADE as u32);
        let significand = p.sub(position, binade);
        let significand = p.add(significand, BINADE);
        let index = p.ushr(binade, 7);
        let index = p.unarrow(index, Type::I8);
        let multiplier = p.lookup(
            std::array::from_fn(|binade| (1_u32 << binade >> 1).max(is_stochastic.into()) as u8),
            index,
        );
        let multiplier = p.zero_extend(multiplier, Type::I16);
        let fixed = p.mul(significand, multiplier);
        let code = self.mode.drop_bits(p, fixed, 7 - mantissa_bits + depth);
        let fast = p.unarrow(code, Type::I8);
        if !is_stochastic {
            return fast;
        }

        // Anything smaller was overestimated, so it is right if it stayed zero. Zero itself must.
        let zero_if_zero = p.unarrow(self.magnitude, Type::I8);
        let is_too_small = p.eq(index, 0);
        let fast = p.umin(fast, zero_if_zero);
        let guard_mask = p.and(fast, is_too_small);
        let wide = p.left_align(self.magnitude);
        let product = p.fmul(wide, self.factor);
        let slow = encode::saturated_byte(p, format, self.mode, product);
        p.guard(guard_mask, fast, slow)
    }
}

/// Rounds an f16's mantissa in place, and adds the factor's exponent to the result. That is right
/// for zero, and while the input and the code are both normal; a guard covers the rest.
pub(super) fn encode_f16(
    p: &mut Program,
    format: FloatFormat,
    cast: Cast,
    code: Value,
    factor: Value,
) -> Value {
    let input = FloatFormat::F16;
    let mantissa_bits = format.mantissa_bits();
    let negative = p.is_negative(code, Type::I8);
    let magnitude = p.and(code, 0x7fff);
    let mode = Mode {
        rounding: cast.rounding,
        negative,
    };
    let rounded = mode.drop_bits(p, magnitude, input.mantissa_bits() - mantissa_bits);

    let field = p.high_half(factor);
    let field = p.ushr(field, 7);
    let rebias = p.add(field, format.bias() - input.bias() - 127);
    let offset = p.shl(rebias, mantissa_bits);
    let unbounded = p.add(rounded, offset);
    let byte = p.unarrow(unbounded, Type::I8);
    let zero_if_zero = p.unarrow(magnitude, Type::I8);
    let byte = p.umin(byte, format.max_code());
    // Zero must stay zero, whatever was added to its exponent.
    let fast = p.umin(byte, zero_if_zero);

    // The least exponent field at which the input and the result are both normal. Rounding may have
    // reached it.
    let one = p.constant(Type::I16, 1);
    let least = p.sub(one, rebias);
    let least = p.smax(least, 1);
    let least = p.shl(least, mantissa_bits);
    let first_safe = p.add(least, 1);
    let [first_safe, rounded] = [first_safe, rounded].map(|wide| p.unarrow(wide, Type::I8));
    let shortfall = p.usub_sat(first_safe, rounded);
    let guard_mask = p.umin(shortfall, zero_if_zero);

    let wide = decode::finite_magnitude(p, input, magnitude);
    let product = p.fmul(wide, factor);
    let slow = encode::saturated_byte(p, format, mode, product);
    let byte = p.guard(guard_mask, fast, slow);
    encode::with_sign(p, format, cast, byte, negative)
}

/// The bf16 bits of a code's value times the factor, by adding the factor's exponent to every value
/// but zero.
pub(super) fn decode(p: &mut Program, format: FloatFormat, code: Value, factor: Value) -> Value {
    let magnitude = p.and(code, format.magnitude_mask());
    let shift = p.high_half(factor);
    let is_zero = p.eq(magnitude, 0);
    let fast = if format.bits() <= decode::TABLE_BITS {
        let unscaled = decode::finite_to_bf16(p, format, code);
        let is_zero = p.mask(is_zero, Type::I16);
        let shift = p.add(shift, -127 * BINADE);
        let shift = p.and_not(shift, is_zero);
        p.add(unscaled, shift)
    } else {
        // Zeros and signs are dealt with in the bytes of the addend, which take half as many
        // registers.
        let rebias = p.add(shift, -format.bias() * BINADE);
        let [low, high] = [p.and(rebias, 0xff), p.ushr(rebias, 8)].map(|byte| {
            let byte = p.unarrow(byte, Type::I8);
            p.and_not(byte, is_zero)
        });
        let sign = decode::sign_byte(p, format, code);
        let high = p.xor(high, sign);
        let addend = p.join(low, high);
        let unbiased = normalized(p, format, magnitude);
        p.add(unbiased, addend)
    };
    let Some(is_special) = decode::is_special(p, format, code) else {
        return fast;
    };

    let value = decode::decode(p, &format.into(), code);
    let product = p.fmul(value, factor);
    let slow = encode::float(p, FloatFormat::BF16, Cast::IEEE, product, false);
    p.guard(is_special, fast, slow)
}

/// A magnitude's fields where bf16 has them, with the exponent going on below 1 for subnormals; 0
/// for zero.
fn normalized(p: &mut Program, format: FloatFormat, magnitude: Value) -> Value {
    let gap = 7 - format.mantissa_bits();
    let fields = |code: u32| {
        ((format.decode(code).to_bits() >> 16) as i32 - (127 - format.bias()) * BINADE) >> gap
    };
    let is_subnormal = |code: usize| (1..1 << format.mantissa_bits()).contains(&code);
    let excess = |code: usize| {
        if is_subnormal(code) {
            (code as i32 - fields(code as u32)) as u8
        } else {
            0
        }
    };
    // A subnormal becomes the code that it would have with an exponent field of 0 or less, as a
    // signed byte.
    let excess = p.lookup(std::array::from_fn(excess), magnitude);
    let signed = p.sub(magnitude, excess);
    let zero = p.constant(Type::I8, 0);
    let at_top = p.join(zero, signed);
    p.sshr(at_top, 8 - gap)
}
