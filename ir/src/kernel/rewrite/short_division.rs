//! Turns a division of bf16 input by a value that is as short into a product.
//!
//! Such a quotient either is a tie of a format no finer than bf16, or is 2^-17 of itself away from one. A reciprocal that is
//! 2^-21 too large puts the product 1 to 12 last places above the quotient. Clearing four bits then gives a tie back
//! exactly, and leaves any other quotient on its side.

use super::chain::{Chain, Step};
use crate::kernel::Value;
use crate::kernel::tile::{Op, Program};
use crate::math::{Binary, Unary};
use crate::{Cast, FloatFormat, Format, Rounding};

const EXCESS: f32 = 1.0 + 4.0 * f32::EPSILON;
/// Within this power of two, neither a reciprocal nor a quotient that matters is subnormal.
const LIMIT: i32 = 100;

/// Changes the chain if it can. Returns where its casts then stay the same, unless its result is not finite.
pub(super) fn apply(
    program: &mut Program,
    chain: &mut Chain,
    format: FloatFormat,
    cast: Cast,
) -> Option<Value> {
    let [Step::Scale(op @ (Binary::Div | Binary::Quotient), divisor), ref rest @ ..] = chain.steps[..] else {
        return None;
    };
    let only_rounds = match rest {
        [] => true,
        [Step::Round(to)] | [Step::Round(to), Step::AddZero] => *to == Format::BF16,
        _ => false,
    };
    let is_symmetric = !matches!(cast.rounding, Rounding::Up | Rounding::Down | Rounding::Stochastic);
    let applies = program[chain.x].op == Op::Decode(Format::BF16)
        && only_rounds
        && is_symmetric
        && format.min_exponent() >= -LIMIT
        && is_short(program, divisor)
        && !program.is_power_of_two(divisor);
    applies.then(|| {
        chain.steps[0] = Step::ShortDivision(op, divisor);
        program.at_most_power(divisor, LIMIT)
    })
}

pub(super) fn divide(program: &mut Program, magnitude: Value, divisor: Value) -> Value {
    let excess = program.number(EXCESS);
    let reciprocal = program.binary(Binary::Div, excess, divisor);
    let product = program.binary(Binary::Mul, magnitude, reciprocal);
    program.push(Op::Shorten, &[product])
}

/// Whether every value that it can take has at most 8 significant bits.
fn is_short(program: &Program, value: Value) -> bool {
    let passed_on = |op: &Op| match op {
        Op::Select => Some(1),
        Op::Binary(Binary::Min | Binary::Max) | Op::Unary(Unary::Abs | Unary::Neg) => Some(0),
        _ => None,
    };
    let choices = program
        .reachable([value], |_, inst| passed_on(&inst.op).map_or(&[][..], |first| &inst.args[first..]));
    choices.into_iter().all(|choice| match program[choice].op {
        Op::Decode(Format::Float(format)) => format.mantissa_bits() <= FloatFormat::BF16.mantissa_bits(),
        Op::Number(bits) => bits.trailing_zeros() >= 16,
        ref op => passed_on(op).is_some(),
    })
}
