//! Divides elements by a value that they share, without a division, for
//! [`Registers::Words`](crate::kernel::Registers).
//!
//! The reciprocal is computed once. Its product can be off in the last places, which a correction
//! repairs:
//!
//! ```text
//! r = 1 / d
//! q = x * r
//! excess = fma(d, q, -x)      the product is not rounded, so the error of q survives
//! q = fma(-excess, r, q)
//! ```
//!
//! By Markstein's theorem that is the rounded quotient if `q` was one of its two neighbours, which
//! a first correction ensures. For significands of up to 11 bits one correction is enough, as a
//! test of them all shows.

use super::{FastPath, simplified};
use crate::Format;
use crate::kernel::Value;
use crate::kernel::tile::{Op, Program};
use crate::math::{Binary, Level, Unary};

/// With both operands between these powers, no step overflows or underflows.
const MODERATE: (i32, i32) = (-60, 60);

/// The fast path for any such division. It tests the elements, unless their format makes that
/// needless.
pub(super) fn apply(program: &mut Program, quotient: Value) -> Option<FastPath> {
    let (x, divisor) = operands(program, quotient)?;
    if program.is_power_of_two(divisor) {
        let conditions = vec![program.is_between_powers(divisor, (-127, 127))];
        return Some(FastPath {
            conditions,
            value: divide(program, Binary::Div, x, divisor, 0),
        });
    }
    let mut conditions = vec![program.is_between_powers(divisor, MODERATE)];
    let is_always_moderate = match program[x].op {
        Op::Decode(Format::Int(_)) => true,
        Op::Decode(Format::Float(format)) => {
            let least = format.min_exponent() - format.mantissa_bits() as i32;
            format.infinity_code().is_none()
                && least >= MODERATE.0
                && format.max_exponent() < MODERATE.1
        }
        _ => false,
    };
    if !is_always_moderate {
        let magnitude = program.unary(Unary::Abs, x);
        let is_moderate = program.is_between_powers(magnitude, MODERATE);
        let is_zero = program.is_zero(magnitude);
        conditions.push(program.either(is_moderate, is_zero));
    }
    let corrections = corrections_for(program, x);
    Some(FastPath {
        conditions,
        value: divide(program, Binary::Div, x, divisor, corrections),
    })
}

/// The dividend and the divisor, if the value is a quotient of elements by something that they
/// share.
pub(super) fn operands(program: &Program, value: Value) -> Option<(Value, Value)> {
    let (Op::Binary(Binary::Div | Binary::Quotient), &[x, divisor]) =
        (&program[value].op, &program[value].args[..])
    else {
        return None;
    };
    (program[x].level == Level::Element && program[divisor].level < Level::Element)
        .then_some((x, divisor))
}

pub(super) fn corrections_for(program: &Program, dividend: Value) -> usize {
    match program[dividend].op {
        Op::Decode(Format::Int(_)) => 1,
        Op::Decode(Format::Float(format)) if format.mantissa_bits() <= 10 => 1,
        _ => 2,
    }
}

/// `op` is `Div` or `Quotient`. Corrections need a divisor that is not negative.
pub(super) fn divide(
    program: &mut Program,
    op: Binary,
    x: Value,
    divisor: Value,
    corrections: usize,
) -> Value {
    let [zero, negative_zero] = [0.0, -0.0].map(|number| program.number(number));
    let (op, reciprocal) = reciprocal(program, op, divisor);
    let estimate = if op == Binary::Div {
        program.binary(Binary::Mul, x, reciprocal)
    } else {
        // Adding -0 changes nothing, and adding +0 makes a zero positive.
        let is_zero = program.is_zero(divisor);
        let addend = simplified(program, Op::Select, &[is_zero, zero, negative_zero]);
        program.push(Op::MulAdd, &[x, reciprocal, addend])
    };
    corrected(program, estimate, [x, divisor, reciprocal], corrections)
}

/// [`divide`] plus zero, at the same cost. Only the quotient of a zero may be zero.
pub(super) fn divide_and_add_zero(
    program: &mut Program,
    op: Binary,
    x: Value,
    divisor: Value,
    corrections: usize,
) -> Value {
    let zero = program.number(0.0);
    let (_, reciprocal) = reciprocal(program, op, divisor);
    let estimate = program.push(Op::MulAdd, &[x, reciprocal, zero]);
    corrected(program, estimate, [x, divisor, reciprocal], corrections)
}

/// Also gives `op`, which becomes `Div` if the divisor is never zero.
fn reciprocal(program: &mut Program, op: Binary, divisor: Value) -> (Binary, Value) {
    let one = program.number(1.0);
    let is_never_zero =
        matches!(program[divisor].op, Op::Decode(Format::Float(format)) if !format.has_zero());
    let op = if is_never_zero { Binary::Div } else { op };
    (op, program.binary(op, one, divisor))
}

fn corrected(
    program: &mut Program,
    mut quotient: Value,
    [x, divisor, reciprocal]: [Value; 3],
    corrections: usize,
) -> Value {
    for _ in 0..corrections {
        // With these signs, a zero estimate keeps its own.
        let minus_x = program.unary(Unary::Neg, x);
        let excess = program.push(Op::MulAdd, &[divisor, quotient, minus_x]);
        let shortfall = program.unary(Unary::Neg, excess);
        quotient = program.push(Op::MulAdd, &[shortfall, reciprocal, quotient]);
    }
    quotient
}
