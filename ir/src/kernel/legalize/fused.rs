//! The work around a cast: `exp` and rotations.

use super::builder::{EXPONENT, SIGN};
use super::rounding::INTEGER_MAGIC;
use crate::exp::{COEFFICIENTS, LN_2, RANGE};
use crate::kernel::Value;
use crate::kernel::lane::{FloatOp, Op, Program, Type};
use crate::rotation::Rotation;

/// [`crate::exp::exp`], in lanes.
pub(super) fn exp(p: &mut Program, a: Value) -> Value {
    // Both give their second operand for a NaN.
    let [least, greatest] = [RANGE.0, RANGE.1].map(|limit| p.constant(Type::I32, limit));
    let a = p.float(FloatOp::Greater, least, a);
    let a = p.float(FloatOp::Lesser, greatest, a);
    let scaled = p.fmul(a, std::f32::consts::LOG2_E);
    let rounded = p.fadd(scaled, INTEGER_MAGIC);
    let exponent = p.fsub(rounded, INTEGER_MAGIC);
    let r = LN_2.iter().fold(a, |r, &piece| {
        let product = p.fmul(exponent, piece);
        p.fsub(r, product)
    });
    let first = p.constant(Type::I32, COEFFICIENTS[0]);
    let polynomial = COEFFICIENTS[1..].iter().fold(first, |sum, &coefficient| {
        let product = p.fmul(sum, r);
        p.fadd(product, coefficient)
    });
    let square = p.fmul(r, r);
    let tail = p.fmul(polynomial, square);
    let tail = p.fadd(tail, r);
    let mantissa = p.fadd(tail, 1.0);

    // Two halves of the exponent are both normal, and only the second product rounds. Shifts drop
    // the magic number.
    let both_fields = p.add(rounded, 2 * 127);
    let first_field = p.ushr(both_fields, 1);
    let second_field = p.sub(both_fields, first_field);
    [first_field, second_field]
        .into_iter()
        .fold(mantissa, |value, field| {
            let factor = p.shl(field, 23);
            p.fmul(value, factor)
        })
}

pub(super) fn rotate(p: &mut Program, rotation: Rotation, a: Value) -> Value {
    let signed = negate(p, rotation, a);
    let sums = butterflies(p, rotation, signed);
    p.fmul(sums, rotation.factor())
}

pub(super) fn unrotate(p: &mut Program, rotation: Rotation, a: Value) -> Value {
    let shares = p.fmul(a, 1.0 / rotation.size as f32);
    let sums = butterflies(p, rotation, shares);
    let product = p.fmul(sums, rotation.inverse_factor());

    // The mask is -1 where a finite sum has overflowed, and the code before an infinity's is the
    // largest number's.
    let [was_infinite, is_infinite] = [sums, product].map(|value| {
        let magnitude = p.abs(value);
        p.eq(magnitude, EXPONENT)
    });
    let has_overflowed = p.and_not(is_infinite, was_infinite);
    let saturated = p.add(product, has_overflowed);
    negate(p, rotation, saturated)
}

fn negate(p: &mut Program, rotation: Rotation, a: Value) -> Value {
    if rotation.negated == 0 {
        return a;
    }
    let signs = p.push(
        Op::Pattern {
            run: rotation.size,
            places: rotation.negated,
            bits: SIGN,
        },
        &[],
    );
    p.xor(a, signs)
}

fn butterflies(p: &mut Program, rotation: Rotation, a: Value) -> Value {
    rotation
        .distances()
        .fold(a, |a, distance| p.push(Op::Butterfly(distance), &[a]))
}
