//! Between f32 and the codes of an integer format.

use super::rounding::{Mode, small_integer, stochastic_estimate};
use crate::kernel::Value;
use crate::kernel::lane::{FloatUnary, Program, Type};
use crate::{IntFormat, Rounding};

pub(super) fn encode(
    p: &mut Program,
    format: IntFormat,
    rounding: Rounding,
    value: Value,
) -> Value {
    // `fgreater` gives its second operand for NaN, which is right if that is zero.
    let is_nan = p.is_nan(value);
    let number = if format.min() == 0 {
        value
    } else {
        p.and_not(value, is_nan)
    };
    encode_number(p, format, rounding, number)
}

fn encode_number(p: &mut Program, format: IntFormat, rounding: Rounding, number: Value) -> Value {
    let clamped = p.fgreater(number, format.min() as f32);
    let clamped = p.flesser(clamped, format.max() as f32);
    let integer = round(p, format, rounding, clamped);
    let byte = to_byte(p, format, integer);
    to_code(p, format, byte)
}

/// A small value is rounded first, since clamping bytes takes a quarter of the work.
pub(super) fn encode_small(
    p: &mut Program,
    format: IntFormat,
    rounding: Rounding,
    value: Value,
) -> Value {
    let Some(whole) = before_nearest_even(p, rounding, value) else {
        return encode_number(p, format, rounding, value);
    };
    let integer = small_integer(p, whole);
    let mut byte = to_byte(p, format, integer);
    if format.min() == 0 && format.max() < 255 {
        byte = p.umin(byte, format.max());
    } else if format.min() < 0 && format.min() > -128 {
        byte = p.smax(byte, format.min());
        byte = p.smin(byte, format.max());
    }
    to_code(p, format, byte)
}

fn to_byte(p: &mut Program, format: IntFormat, integer: Value) -> Value {
    if format.min() == 0 {
        p.unarrow(integer, Type::I8)
    } else {
        p.snarrow(integer, Type::I8)
    }
}

fn to_code(p: &mut Program, format: IntFormat, byte: Value) -> Value {
    p.and(
        byte,
        if format.min() == 0 {
            0xff
        } else {
            (1 << format.bits()) - 1
        },
    )
}

/// A value whose nearest even integer is the rounded `value`, for the modes that have a short way
/// to one. The value must be finite, and from 2^22 on the result may be a step too large.
pub(super) fn before_nearest_even(
    p: &mut Program,
    rounding: Rounding,
    value: Value,
) -> Option<Value> {
    Some(match rounding {
        Rounding::NearestEven => value,
        Rounding::TowardZero => p.float_unary(FloatUnary::Trunc, value),
        Rounding::Up => p.float_unary(FloatUnary::Ceil, value),
        Rounding::Down => p.float_unary(FloatUnary::Floor, value),
        // A tie's last bit is clear. Setting it moves a tie outward, and takes no other value to
        // one or past one.
        Rounding::NearestAway => p.or(value, 1),
        Rounding::NearestTowardZero | Rounding::Stochastic => return None,
    })
}

/// Rounds a value within the format's range.
fn round(p: &mut Program, format: IntFormat, rounding: Rounding, value: Value) -> Value {
    if let Some(whole) = before_nearest_even(p, rounding, value) {
        return small_integer(p, whole);
    }
    let magnitude = p.abs(value);
    let mut rounded = Mode {
        rounding,
        negative: value,
    }
    .round_to_integer(p, magnitude);
    if rounding == Rounding::Stochastic {
        // The sum has 16 fraction bits, or 15 where magnitudes pass 128, and may have rounded up.
        // Taking one unit more than the magic number off keeps the estimate from exceeding the
        // magnitude.
        let (magic, missing_bits) = if format.max() > 128 {
            (256_f32, 1)
        } else {
            (128.0, 0)
        };
        let sum = p.fadd(magnitude, magic);
        let fixed = p.sub(sum, magic.next_up());
        let estimate = p.shl(fixed, missing_bits);
        rounded = stochastic_estimate(p, estimate, 0, rounded);
    }
    let rounded = p.unarrow(rounded, Type::I8);
    let negative = p.is_negative(value, Type::I8);
    // Negates where the mask is -1, since `-x` is `!x + 1`.
    let flipped = p.xor(rounded, negative);
    p.sub(flipped, negative)
}

pub(super) fn decode(p: &mut Program, format: IntFormat, code: Value) -> Value {
    let integer = if format.min() == 0 {
        p.zero_extend(code, Type::I32)
    } else {
        let at_top = p.left_align(code);
        // With the code's sign at the top, the arithmetic shift extends it.
        let aligned = p.shl(at_top, 8 - format.bits());
        p.sshr(aligned, 32 - format.bits())
    };
    p.float_unary(FloatUnary::FromInt, integer)
}
