//! The f32 operations of recipes, from lane operations that treat NaN and signed zeros more
//! loosely.

use super::builder::{EXPONENT, MANTISSA, SIGN};
use super::rounding::{UNIT_MAGIC, small_integer};
use crate::kernel::Value;
use crate::kernel::lane::{FloatOp, FloatUnary, Program, Type};
use crate::math::{Binary, Comparison, Unary};

/// Multiplying by this makes any subnormal normal.
const NORMALIZER: f32 = (1 << 24) as f32;

pub(super) fn unary(p: &mut Program, op: Unary, a: Value) -> Value {
    match op {
        Unary::Neg => p.xor(a, SIGN),
        Unary::Abs => p.abs(a),
        Unary::Sqrt => p.float_unary(FloatUnary::Sqrt, a),
        Unary::Rint => p.float_unary(FloatUnary::Rint, a),
        Unary::Trunc => p.float_unary(FloatUnary::Trunc, a),
        Unary::Floor => p.float_unary(FloatUnary::Floor, a),
        Unary::Ceil => p.float_unary(FloatUnary::Ceil, a),
        Unary::Pow2Floor => to_power_of_two(p, a, 0),
        Unary::Pow2Ceil => to_power_of_two(p, a, MANTISSA),
        Unary::Exp => super::fused::exp(p, a),
        Unary::LogB => log_b(p, a),
        Unary::Mantissa => mantissa_less(p, a, 0.0).expect("zero is a whole number"),
    }
}

pub(super) fn binary(p: &mut Program, op: Binary, a: Value, b: Value) -> Value {
    match op {
        Binary::Add => p.fadd(a, b),
        Binary::Sub => p.fsub(a, b),
        Binary::Mul => p.fmul(a, b),
        Binary::Div => p.fdiv(a, b),
        Binary::Quotient => {
            let quotient = p.fdiv(a, b);
            let by_zero = p.feq(b, 0.0);
            p.and_not(quotient, by_zero)
        }
        Binary::Min => extremum(p, FloatOp::Lesser, a, b),
        Binary::Max => extremum(p, FloatOp::Greater, a, b),
        Binary::CopySign => {
            let magnitude = p.abs(a);
            let sign = p.and(b, SIGN);
            let is_nan = p.is_nan(b);
            let sign = p.and_not(sign, is_nan);
            p.or(magnitude, sign)
        }
        Binary::ScaleB => scale_b(p, a, b),
    }
}

pub(super) fn compare(p: &mut Program, op: Comparison, a: Value, b: Value) -> Value {
    match op {
        Comparison::Eq => p.feq(a, b),
        Comparison::Ne => p.fne(a, b),
        Comparison::Lt => p.flt(a, b),
        Comparison::Le => p.fle(a, b),
    }
}

/// Limits the value's magnitude to `largest` wherever all the `parts` are finite. NaN stays.
pub(super) fn saturate(
    p: &mut Program,
    largest: f32,
    value: Value,
    parts: impl Iterator<Item = Value>,
) -> Value {
    let mut limit = p.constant(Type::I32, largest);
    for part in parts {
        let magnitude = p.abs(part);
        let is_finite = p.slt(magnitude, EXPONENT);
        limit = p.select(is_finite, limit, EXPONENT);
    }
    let negative_limit = p.or(limit, SIGN);
    let at_most = p.flesser(limit, value);
    p.fgreater(negative_limit, at_most)
}

/// A minimum or maximum that keeps NaN and puts -0 below +0.
///
/// `Lesser` and `Greater` give their second operand for a NaN and for two zeros. So a constant goes
/// first; and without one, both orders are computed, which differ only in those cases.
fn extremum(p: &mut Program, op: FloatOp, a: Value, b: Value) -> Value {
    for (constant, other) in [(a, b), (b, a)] {
        if let Some(bits) = p
            .as_constant(constant)
            .filter(|&bits| !f32::from_bits(bits).is_nan())
        {
            let chosen = p.float(op, constant, other);
            return match (op, bits) {
                (FloatOp::Greater, 0) => p.abs(chosen),
                (FloatOp::Lesser, SIGN) => p.or(chosen, SIGN),
                _ => chosen,
            };
        }
    }
    let one_way = p.float(op, a, b);
    let other_way = p.float(op, b, a);
    let any_bits = p.or(one_way, other_way);
    if op == FloatOp::Lesser {
        return any_bits;
    }
    // A NaN survives the `or`; the sign must be set in both.
    let difference = p.xor(one_way, other_way);
    let sign_differs = p.and(difference, SIGN);
    p.xor(any_bits, sign_differs)
}

/// Adds `carry` to the mantissa and then clears it. A carry of 0 rounds down to a power of two. One
/// of all ones rounds up, since it reaches the exponent exactly when the mantissa is not zero.
fn to_power_of_two(p: &mut Program, a: Value, carry: u32) -> Value {
    let snap = |p: &mut Program, value: Value| {
        let carried = p.add(value, carry);
        p.and(carried, !MANTISSA)
    };
    let normalized = p.fmul(a, NORMALIZER);
    let snapped = snap(p, normalized);
    let if_subnormal = p.fmul(snapped, NORMALIZER.recip());
    let if_normal = snap(p, a);
    let binade = p.and(a, !MANTISSA);
    let is_subnormal = p.feq(binade, 0.0);
    let power = p.select(is_subnormal, if_subnormal, if_normal);
    let is_nan = p.is_nan(a);
    p.or(power, is_nan)
}

/// `mantissa(a) - offset`, if the offset is a whole number that a mantissa could be.
pub(super) fn mantissa_less(p: &mut Program, a: Value, offset: f32) -> Option<Value> {
    (offset.fract() == 0.0 && (0.0..UNIT_MAGIC).contains(&offset)).then(|| {
        let number = p.fgreater(a, f32::NEG_INFINITY);
        let bits = p.and(number, MANTISSA);
        let lifted = p.or(bits, UNIT_MAGIC);
        p.fsub(lifted, UNIT_MAGIC + offset)
    })
}

fn log_b(p: &mut Program, a: Value) -> Value {
    let magnitude = p.abs(a);
    let is_subnormal = p.slt(magnitude, f32::MIN_POSITIVE);
    let scaled = p.fmul(magnitude, NORMALIZER);
    let normal = p.select(is_subnormal, scaled, magnitude);
    let bias = p.select(is_subnormal, 127 + 24, 127);
    let field = p.ushr(normal, 23);
    let exponent = p.sub(field, bias);
    let exponent = p.float_unary(FloatUnary::FromInt, exponent);
    let is_zero = p.eq(magnitude, 0);
    let finite = p.select(is_zero, f32::NEG_INFINITY, exponent);
    let is_finite = p.slt(magnitude, EXPONENT);
    p.select(is_finite, finite, magnitude)
}

/// Three multiplications by powers of two. A step down stops 24 binades short, so that only the
/// last can round.
fn scale_b(p: &mut Program, a: Value, exponent: Value) -> Value {
    let bounded = p.flesser(exponent, 400.0);
    let bounded = p.fgreater(bounded, -400.0);
    let whole = p.float_unary(FloatUnary::Trunc, bounded);
    let mut result = a;
    let mut remaining = small_integer(p, whole);
    let multiply = |p: &mut Program, value: Value, step: Value| {
        let field = p.add(step, 127);
        let factor = p.shl(field, 23);
        p.fmul(value, factor)
    };
    for _ in 0..2 {
        let too_high = p.sgt(remaining, 127);
        let too_low = p.slt(remaining, -126);
        let up = p.and(too_high, 127);
        let down = p.and(too_low, -102);
        let step = p.or(up, down);
        (result, remaining) = (multiply(p, result, step), p.sub(remaining, step));
    }
    let last = p.smin(remaining, 127);
    let last = p.smax(last, -126);
    let result = multiply(p, result, last);
    let is_nan = p.is_nan(exponent);
    p.or(result, is_nan)
}
