//! Replaces a division by a multiplication, where both operands are *short*: they have at most 8
//! significant bits, as bf16 does.
//!
//! A cast to a format no finer than bf16 depends only on where the quotient `x / d` lies among the
//! format's values and the ties between them. Such a point `t` has at most 9 significant bits, so
//! `t * d` has at most 17, and `x / d` either is `t` or is at least 2^-17 of itself away.
//!
//! A reciprocal that is 2^-21 too large puts the product 1 to 12 ulps above the quotient. Clearing
//! the last four bits then gives `t` back exactly, and moves no other quotient across a `t`.
//!
//! A tie between normal bf16 values has all 9 bits, so `t * d` has too many to be `x`. Rounding a
//! quotient to bf16 thus needs neither of those steps, nor a test for ties.

use crate::kernel::Value;
use crate::kernel::tile::{Op, Program};
use crate::math::{Binary, Unary};
use crate::{Cast, FloatFormat, Format, Rounding};

const EXCESS: f32 = 1.0 + 4.0 * f32::EPSILON;
/// Within this power of two, neither a reciprocal nor a quotient that matters is subnormal.
pub(super) const LIMIT: i32 = 100;

/// The condition under which [`divide`] leaves the cast of a short dividend's quotient the same,
/// unless its result is not finite. `None` if the trick does not apply.
pub(super) fn condition(
    program: &mut Program,
    divisor: Value,
    format: FloatFormat,
    cast: Cast,
) -> Option<Value> {
    (format.min_exponent() >= -LIMIT && applies(program, divisor, cast))
        .then(|| program.at_most_power(divisor, LIMIT))
}

/// Whether the divisor is short, and the cast treats both signs alike and draws no random bits.
pub(super) fn applies(program: &Program, divisor: Value, cast: Cast) -> bool {
    let is_symmetric = !matches!(
        cast.rounding,
        Rounding::Up | Rounding::Down | Rounding::Stochastic
    );
    is_symmetric && is_short(program, divisor) && !program.is_power_of_two(divisor)
}

pub(super) fn divide(program: &mut Program, magnitude: Value, divisor: Value) -> Value {
    let excess = program.number(EXCESS);
    let reciprocal = program.binary(Binary::Div, excess, divisor);
    let product = program.binary(Binary::Mul, magnitude, reciprocal);
    program.push(Op::Shorten, &[product])
}

/// Whether every number that `value` can be has at most 8 significant bits.
fn is_short(program: &Program, value: Value) -> bool {
    let passed_on = |op: &Op| match op {
        Op::Select => Some(1),
        Op::Binary(Binary::Min | Binary::Max) | Op::Unary(Unary::Abs | Unary::Neg) => Some(0),
        _ => None,
    };
    let choices = program.reachable([value], |_, inst| {
        passed_on(&inst.op).map_or(&[][..], |first| &inst.args[first..])
    });
    choices.into_iter().all(|choice| match program[choice].op {
        Op::Decode(Format::Float(format)) => {
            format.mantissa_bits() <= FloatFormat::BF16.mantissa_bits()
        }
        Op::Number(bits) => bits.trailing_zeros() >= 16,
        ref op => passed_on(op).is_some(),
    })
}
