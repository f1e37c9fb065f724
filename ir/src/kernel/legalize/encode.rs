//! From f32 to the codes of a float format.

use super::builder::{EXPONENT, SIGN};
use super::rounding::{Mode, stochastic_estimate};
use crate::format::exp2;
use crate::kernel::Value;
use crate::kernel::lane::{Op, Program, Type};
use crate::kernel::tile::MAGNITUDE_LIMIT_EXPONENT;
use crate::{Cast, FloatFormat, Rounding, Specials};

/// The cast of any f32. `is_power_of_two` promises that a format without mantissa has nothing to
/// round.
pub(super) fn float(
    p: &mut Program,
    format: FloatFormat,
    cast: Cast,
    value: Value,
    is_power_of_two: bool,
) -> Value {
    let storage = Type::holding(format.bits());
    if only_shortens_f32(format, cast) {
        let rounded = rounded_in_place(p, format, value);
        let code = if storage == Type::I32 {
            rounded
        } else {
            p.high_half(rounded)
        };
        return p.ushr(code, storage.bits() - format.bits());
    }

    // Every magnitude from the end of the last binade on overflows alike, and NaN is set apart
    // below.
    let is_bounded = format.max_exponent() < MAGNITUDE_LIMIT_EXPONENT;
    let magnitude = p.abs(value);
    let clamped = p.smin(
        magnitude,
        if is_bounded {
            exp2(format.max_exponent() + 1) as f32
        } else {
            f32::INFINITY
        },
    );
    let negative = if format.is_signed() {
        p.slt(value, 0)
    } else {
        p.constant(Type::I32, 0)
    };
    let mode = Mode {
        rounding: cast.rounding,
        negative,
    };
    let unbounded = if is_power_of_two && !format.has_zero() {
        let field = p.ushr(clamped, 23);
        p.add(field, format.bias() - 127)
    } else {
        unbounded_code(p, format, mode, clamped, is_bounded)
    };

    let saturates = format.saturates_under(cast);
    let lanes = if saturates {
        storage
    } else {
        Type::holding(format.bits() + u32::from(!format.is_signed()))
    };
    let unbounded = p.unarrow(unbounded, lanes);
    let mut code = p.umin(unbounded, format.max_code());
    let is_nan = p.is_nan(value);
    let mut is_nan = p.mask(is_nan, lanes);
    if !saturates {
        // Rounding toward zero stops at the largest value, and never takes a finite magnitude to
        // infinity.
        let mut stays_finite = p.eq(code, unbounded);
        if let Some(grows) = mode.grows(p, Type::I32) {
            let is_finite = p.slt(magnitude, EXPONENT);
            let is_truncated = p.and_not(is_finite, grows);
            let is_truncated = p.mask(is_truncated, lanes);
            stays_finite = p.or(stays_finite, is_truncated);
        }
        let overflows = p.not(stays_finite);
        match format.infinity_code() {
            Some(infinity) => code = p.select(overflows, infinity, code),
            None => is_nan = p.or(is_nan, overflows),
        }
    }
    if format.is_signed() {
        let negative = p.is_negative(value, lanes);
        code = with_sign(p, format, cast, code, negative);
    }
    let code = p.select(is_nan, format.nan_code().unwrap_or(format.max_code()), code);
    p.unarrow(code, storage)
}

/// The saturating cast of a magnitude to a signed format of at most 8 bits. Under nearest even it
/// must be at most 2^100.
pub(super) fn magnitude(
    p: &mut Program,
    format: FloatFormat,
    cast: Cast,
    magnitude: Value,
    negative: Value,
) -> Value {
    let code = saturated_byte(
        p,
        format,
        Mode {
            rounding: cast.rounding,
            negative,
        },
        magnitude,
    );
    with_sign(p, format, cast, code, negative)
}

/// The saturating code of a magnitude, without a sign. The limits of [`magnitude`] apply.
pub(super) fn saturated_byte(
    p: &mut Program,
    format: FloatFormat,
    mode: Mode,
    magnitude: Value,
) -> Value {
    let unbounded = unbounded_code(p, format, mode, magnitude, true);
    let byte = p.unarrow(unbounded, Type::I8);
    p.umin(byte, format.max_code())
}

pub(super) fn with_sign(
    p: &mut Program,
    format: FloatFormat,
    cast: Cast,
    magnitude: Value,
    negative: Value,
) -> Value {
    let negative = p.mask(negative, p[magnitude].ty);
    let mut sign = p.and(negative, format.sign_mask());
    if !cast.negative_zero || format.specials() == Specials::Fnuz {
        let is_zero = p.eq(magnitude, 0);
        sign = p.and_not(sign, is_zero);
    }
    p.or(magnitude, sign)
}

/// Whether the format is f32 with fewer mantissa bits, or none fewer, and the cast is IEEE's
/// default.
pub(super) fn only_shortens_f32(format: FloatFormat, cast: Cast) -> bool {
    cast == Cast::IEEE
        && FloatFormat::new(8, format.mantissa_bits(), 127, Specials::Ieee) == Ok(format)
}

/// The value of the code, for a cast that [only shortens f32](only_shortens_f32).
pub(super) fn shortened(p: &mut Program, format: FloatFormat, value: Value) -> Value {
    let rounded = rounded_in_place(p, format, value);
    p.and(rounded, u32::MAX << (32 - format.bits()))
}

/// [`shortened`] for a value that is not NaN.
pub(super) fn shortened_number(p: &mut Program, format: FloatFormat, value: Value) -> Value {
    let rounded = number_rounded_in_place(p, format, value);
    p.and(rounded, u32::MAX << (32 - format.bits()))
}

/// The cast of a code's own value, which can change only NaN and infinity. The format fills its
/// lane.
pub(super) fn reencode(p: &mut Program, format: FloatFormat, cast: Cast, mut code: Value) -> Value {
    let magnitude = p.and(code, format.magnitude_mask());
    if format.saturates_under(cast) {
        // The code before infinity's is the largest number's.
        let minus_one_if_infinite = p.eq(magnitude, format.max_code() + 1);
        code = p.add(code, minus_one_if_infinite);
    }
    let is_nan = p.sgt(magnitude, format.max_code() + 1);
    p.select(is_nan, format.nan_code().unwrap_or(format.max_code()), code)
}

/// The code in the top bits, and anything below them.
fn rounded_in_place(p: &mut Program, format: FloatFormat, value: Value) -> Value {
    let sum = number_rounded_in_place(p, format, value);
    let is_nan = p.is_nan(value);
    p.select(is_nan, !SIGN, sum)
}

fn number_rounded_in_place(p: &mut Program, format: FloatFormat, value: Value) -> Value {
    let mode = Mode {
        rounding: Rounding::NearestEven,
        negative: value,
    };
    let increment = mode.increment(p, value, 32 - format.bits());
    let sum = p.add(value, increment.constant);
    increment.add_varying(p, sum)
}

/// The code of a magnitude if the exponent field had no upper end. `is_bounded` promises at most
/// 2^100.
pub(super) fn unbounded_code(
    p: &mut Program,
    format: FloatFormat,
    mode: Mode,
    magnitude: Value,
    is_bounded: bool,
) -> Value {
    let mantissa_bits = format.mantissa_bits();
    if mode.rounding == Rounding::NearestEven && is_bounded && (1..=6).contains(&mantissa_bits) {
        return by_magic_addition(p, format, magnitude);
    }

    // For normal values, the rebiased bits are the code in fixed point. A carry out of the mantissa
    // lands in the exponent, which is the next code.
    //
    //     | exponent + rebias | kept mantissa . dropped mantissa |
    let dropped = 23 - mantissa_bits;
    let rebias = (format.bias() - 127) << 23;
    let mut fixed = p.add(magnitude, rebias);
    if !format.has_zero() {
        if format.bias() == 127 {
            // The first binade lies among f32's subnormals, where it has half as many steps.
            let subnormal = p.smin(magnitude, f32::MIN_POSITIVE);
            let doubled = p.add(fixed, subnormal);
            fixed = p.sub(doubled, f32::MIN_POSITIVE);
        }
        fixed = p.smax(fixed, 0);
    }
    let normal = mode.drop_bits(p, fixed, dropped);
    if !format.has_zero() || format.bias() == 127 {
        return normal;
    }

    // Subnormals are evenly spaced, so their code is a count of steps. The factor may be too large
    // for one f32.
    let mut steps = p.smin(magnitude, format.min_normal());
    let exponent = mantissa_bits as i32 - format.min_exponent();
    for part in [exponent.min(127), exponent - 127]
        .into_iter()
        .filter(|&part| part > 0)
    {
        steps = p.fmul(steps, exp2(part) as f32);
    }
    let subnormal = mode.round_to_integer(p, steps);
    let is_subnormal = p.slt(magnitude, format.min_normal());
    let exact = p.select(is_subnormal, subnormal, normal);
    if mode.rounding != Rounding::Stochastic || dropped < 16 || format.max_exponent() == 127 {
        return exact;
    }

    // This sum doubles a normal value, and moves a subnormal one into the binade below those, so
    // its bits are the code in fixed point for both. The addend falls short of the least normal by
    // as much as the sum can round up.
    let addend = p.smax(magnitude, format.min_normal().next_down());
    let linear = p.fadd(magnitude, addend);
    let estimate = p.ushr(linear, dropped - 16);
    stochastic_estimate(p, estimate, (format.bias() - 128) << mantissa_bits, exact)
}

/// The nearest even code, by [magic-number rounding](super::rounding) to the format's step at that
/// magnitude.
///
/// Let `M` be the format's mantissa bits, `least` the f32 exponent field of its least normal, and
/// `e` the magnitude's, but at least `least`. The magic number lies `lift = 23 - M` binades above
/// `e`, so its last place is one step, and the sum counts the magnitude's steps, implicit bit
/// included:
///
/// ```text
///  31  30      23  22     16  15            0
/// | 0 | e + lift | 000_0000 | start + steps |
/// ```
///
/// The code is `((e - least) << M) + steps`. One [`Op::WeighHalves`] gives it, times `2^(7 - M)`.
/// For 1.3 in E4M3, `e - least` is 6 and there are 10 steps of 1/8, so the code is 0x3a, which is
/// 1.25.
fn by_magic_addition(p: &mut Program, format: FloatFormat, magnitude: Value) -> Value {
    let mantissa_bits = format.mantissa_bits() as i32;
    let lift = 23 - mantissa_bits;
    let binade = p.and(magnitude, EXPONENT);
    let binade = p.smax(binade, format.min_normal());
    // The low half starts out negative by the exponent that the high half will contribute for
    // code 0.
    let start = -((format.min_exponent() + 127 + lift) << mantissa_bits);
    let magic = p.add(binade, (lift << 23) + (start & 0xffff));
    let sum = p.fadd(magnitude, magic);
    let spare = 7 - mantissa_bits as u32;
    let scaled_code = p.push(Op::WeighHalves(1 << spare, 1), &[sum]);
    let narrow = p.snarrow(scaled_code, Type::I16);
    p.ushr(narrow, spare)
}
