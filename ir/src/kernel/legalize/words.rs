//! Casts for [`Registers::Words`](crate::kernel::Registers), where narrow lanes save nothing and
//! saturating to them costs two instructions.

use super::builder::{EXPONENT, SIGN};
use super::random::{self, Half};
use super::rounding::{INTEGER_MAGIC, Mode, UNIT_MAGIC};
use super::{decode, encode, integer, native};
use crate::format::exp2;
use crate::kernel::lane::{Op, Program, Type};
use crate::kernel::tile::MAGNITUDE_LIMIT_EXPONENT;
use crate::kernel::{Registers, Target, Value};
use crate::{Cast, FloatFormat, Format, IntFormat, Rounding, Specials};

/// The cast of a value that is not NaN, if there is a way that is shorter than the general one.
pub(super) fn encode(
    p: &mut Program,
    target: &Target,
    format: &Format,
    cast: Cast,
    value: Value,
) -> Option<Value> {
    match *format {
        Format::Int(format) => {
            let finite = if cast.rounding == Rounding::NearestAway {
                native::clamped(p, value, f32::MAX)
            } else {
                value
            };
            finite_to_integer(p, format, cast.rounding, finite)
        }
        Format::Float(format) => native::encode(p, target, format, cast, value)
            .or_else(|| to_byte(p, target, format, cast, value)),
        Format::Codebook(ref codebook) => (cast.rounding != Rounding::Stochastic).then(|| {
            let rung = by_bisection(p, codebook.thresholds().collect(), value);
            super::codebook::code_of_rung(p, codebook, rung)
        }),
    }
}

fn low_byte(p: &mut Program, a: Value) -> Value {
    if p[a].ty == Type::I8 {
        a
    } else {
        p.push(Op::Truncate(Type::I8), &[a])
    }
}

/// How many of the rising thresholds lie below the value. Each comparison chooses the half that is
/// left.
fn by_bisection(p: &mut Program, mut thresholds: Vec<f32>, value: Value) -> Value {
    thresholds.resize(
        (thresholds.len() + 1).next_power_of_two() - 1,
        f32::INFINITY,
    );
    let mut left: Vec<Value> = thresholds
        .into_iter()
        .map(|threshold| p.constant(Type::I32, threshold))
        .collect();
    let mut count = p.constant(Type::I32, 0);
    while !left.is_empty() {
        let (lower, rest) = left.split_at(left.len() / 2);
        let is_above = p.flt(rest[0], value);
        let passed = p.and(is_above, lower.len() as u32 + 1);
        count = p.or(count, passed);
        left = rest[1..]
            .iter()
            .zip(lower)
            .map(|(&upper, &lower)| p.select(is_above, upper, lower))
            .collect();
    }
    low_byte(p, count)
}

/// Rounds by a magic number. Even far out of range that clamps correctly: the sum's bits grow with
/// the value, and are a negative integer once the sum is negative.
pub(super) fn finite_to_integer(
    p: &mut Program,
    format: IntFormat,
    rounding: Rounding,
    value: Value,
) -> Option<Value> {
    let whole = integer::before_nearest_even(p, rounding, value)?;
    let sum = p.fadd(whole, INTEGER_MAGIC);
    Some(integer_code(p, format, sum))
}

/// The code of a small integer plus a zero point. No sum rounds, so the zero point can take the
/// magic number first.
pub(super) fn offset_integer(
    p: &mut Program,
    format: IntFormat,
    integer: Value,
    zero_point: Value,
) -> Value {
    let offset = p.fadd(zero_point, INTEGER_MAGIC);
    let sum = p.fadd(integer, offset);
    integer_code(p, format, sum)
}

/// The code of an integer plus [`INTEGER_MAGIC`]. That number's low byte is zero, so the sum's is
/// two's complement.
fn integer_code(p: &mut Program, format: IntFormat, sum: Value) -> Value {
    let sum = p.smax(sum, INTEGER_MAGIC + format.min() as f32);
    let sum = p.smin(sum, INTEGER_MAGIC + format.max() as f32);
    let byte = low_byte(p, sum);
    p.and(byte, (1 << format.bits()) - 1)
}

fn to_byte(
    p: &mut Program,
    target: &Target,
    format: FloatFormat,
    cast: Cast,
    value: Value,
) -> Option<Value> {
    let is_moderate = format.max_exponent() < MAGNITUDE_LIMIT_EXPONENT
        && format.min_exponent() > -MAGNITUDE_LIMIT_EXPONENT;
    if !(format.saturates_under(cast) && format.is_signed() && format.bits() <= 8 && is_moderate) {
        return None;
    }
    let magnitude = p.abs(value);
    let clamped = p.umin(magnitude, format.max());
    let is_nearest_even = cast.rounding == Rounding::NearestEven;
    let has_few_lines = format.exponent_bits() <= 2 && target.registers == Registers::Words;
    let code =
        if is_nearest_even && let Some(code) = native::encode_like(p, target, format, clamped) {
            code
        } else if is_nearest_even && has_few_lines {
            least_line(p, format, magnitude, UNIT_MAGIC)
        } else if is_nearest_even && format.mantissa_bits() > 0 {
            by_magic_addition(p, format, clamped)
        } else {
            let mode = Mode {
                rounding: cast.rounding,
                negative: p.slt(value, 0),
            };
            let exact = encode::unbounded_code(p, format, mode, clamped, true);
            if cast.rounding == Rounding::Stochastic && has_few_lines {
                stochastic_by_least_line(p, format, magnitude, exact)
            } else {
                exact
            }
        };

    let mut sign = p.ushr(value, 32 - format.bits());
    if p[code].ty != Type::I32 {
        sign = p.push(Op::Truncate(p[code].ty), &[sign]);
    }
    sign = p.and(sign, format.sign_mask());
    if !cast.negative_zero || format.specials() == Specials::Fnuz {
        let low = p.and(code, 0xff);
        let is_zero = p.eq(low, 0);
        sign = p.and_not(sign, is_zero);
    }
    let signed = p.or(code, sign);
    Some(low_byte(p, signed))
}

/// Within a binade, codes lie on a line. Each line is flatter than the one before, so the least of
/// them is the right one: for E2M1, `min(2x, x + 2, x / 2 + 4, 7)`. The intercepts include a magic
/// number, so each multiply-add also rounds to that number's last place. With [`UNIT_MAGIC`], the
/// result's low byte is the nearest even code.
fn least_line(p: &mut Program, format: FloatFormat, magnitude: Value, magic: f32) -> Value {
    let mantissa_bits = format.mantissa_bits();
    let largest = p.constant(Type::I32, magic + format.max_code() as f32);
    (0..format.max_code() >> mantissa_bits).fold(largest, |least, binade| {
        let slope = exp2(mantissa_bits as i32 - format.min_exponent() - binade as i32) as f32;
        let intercept = magic + (binade << mantissa_bits) as f32;
        let [slope, intercept] = [slope, intercept].map(|own| p.constant(Type::I32, own));
        let line = p.push(Op::MulAdd, &[magnitude, slope, intercept]);
        p.umin(line, least)
    })
}

/// The stochastic code from the high half of the random bits, or else `exact`, in the low byte.
///
/// Above 128, an f32's low half is a fraction. The line is off by at most half of its last place,
/// and the low random bits add less than a whole one. So with one place added, the sum is at most
/// 1.5 places too high and never a whole one too low: only its fractions 0 and 1 leave doubt.
fn stochastic_by_least_line(
    p: &mut Program,
    format: FloatFormat,
    magnitude: Value,
    exact: Value,
) -> Value {
    let least = least_line(p, format, magnitude, 128_f32.next_up());
    let random = random::half(p, Half::High);
    let random = p.zero_extend(random, Type::I32);
    let sum = p.add(least, random);
    let fraction = p.and(sum, 0xfffe);
    let is_in_doubt = p.eq(fraction, 0);
    let code = p.ushr(sum, 16);
    let exact = p.zero_extend(exact, Type::I32);
    p.guard(is_in_doubt, code, exact)
}

/// Adds a magic number whose last place is the format's step at that magnitude, so the sum's low
/// bits count steps. The code is that count plus `2^mantissa_bits` for each binade above the least
/// normal, in the result's low byte.
fn by_magic_addition(p: &mut Program, format: FloatFormat, magnitude: Value) -> Value {
    let lift = 23 - format.mantissa_bits();
    let binade = p.and(magnitude, EXPONENT);
    let binade = p.smax(binade, format.min_normal());
    // Cancels what `codes_below` is for the least normal binade.
    let start = (format.min_normal().to_bits() >> lift).wrapping_neg() & 0xff;
    let magic = p.add(binade, (lift << 23) + start);
    let steps = p.fadd(magnitude, magic);
    let codes_below = p.ushr(binade, lift);
    p.add(steps, codes_below)
}

/// The value of a code, if there is a way that is shorter than the general one.
pub(super) fn decode(
    p: &mut Program,
    target: &Target,
    format: &Format,
    code: Value,
) -> Option<Value> {
    let format = match *format {
        Format::Int(format) => return Some(integer::decode(p, format, code)),
        // Some CPUs take a hundred times as long to multiply a subnormal.
        _ if target.registers != Registers::Words => return None,
        Format::Float(format) if format.is_signed() && format.bits() <= 8 && format.bias() >= 0 => {
            format
        }
        _ => return None,
    };
    // With its fields where f32 has them, the code is its value but for the bias, subnormals
    // included. For E4M3:
    //
    //     aligned   s eeee mmm 0...
    //     spread    s ssss eeee mmm 0...
    //     tiny      s 0000 eeee mmm 0...
    let at_top = p.left_align(code);
    let aligned = p.shl(at_top, 8 - format.bits());
    let spread = p.sshr(aligned, 8 - format.exponent_bits());
    let fields = format.magnitude_mask() << (23 - format.mantissa_bits());
    let tiny = p.and(spread, SIGN | fields);
    let value = p.fmul(tiny, exp2(127 - format.bias()) as f32);

    let magnitude = p.and(spread, fields);
    let is_beyond = p.sgt(
        magnitude,
        format.max_code() << (23 - format.mantissa_bits()),
    );
    let ones = match format.specials() {
        Specials::None => return Some(value),
        Specials::Fnuz => p.eq(tiny, SIGN),
        Specials::Nan => is_beyond,
        Specials::Ieee => p.and(is_beyond, EXPONENT),
    };
    Some(p.or(value, ones))
}

/// The reciprocal of a byte's value, for a format whose values are the powers of two around 1. Code
/// `c` is `2^(c - bias)`, so its reciprocal is code `2 * bias - c`.
pub(super) fn reciprocal(p: &mut Program, format: FloatFormat, code: Value) -> Option<Value> {
    let is_symmetric =
        !format.has_zero() && format.bits() == 8 && format.max_code() == 2 * format.bias() as u32;
    is_symmetric.then(|| {
        // The one code beyond the largest is NaN, and wraps around to itself.
        let largest = p.constant(Type::I8, format.max_code());
        let mirrored = p.sub(largest, code);
        decode::magnitude(p, format, mirrored)
    })
}
