//! The fast path for [`Registers::Words`](crate::kernel::Registers): a [`ScalingChain`] to a code
//! of at most 8 bits, with no division and no test for NaN among the elements.

use super::FastPath;
use super::chain::{ChainLink, ScalingChain};
use super::division::{corrections_for, divide, divide_and_add_zero};
use super::fast_encode::amax;
use crate::kernel::Value;
use crate::kernel::tile::{Op, Program};
use crate::math::{Binary, Comparison, Unary};
use crate::{Cast, FloatFormat, Format, Rounding};

/// With a dividend of at least this power and a divisor within these, no step of a correction
/// underflows.
const LEAST_DIVIDEND: i32 = -100;
const DIVISORS: (i32, i32) = (-126, 24);
/// No random bits round up a value that is this far below the least code.
const NEGLIGIBLE: f32 = 1.0 / (1_u64 << 34) as f32;

pub(super) fn apply(program: &mut Program, encode: Value) -> Option<FastPath> {
    let Op::Encode(format, cast) = program[encode].op.clone() else {
        return None;
    };
    match format {
        Format::Float(float)
            if float.saturates_under(cast) && float.is_signed() && float.bits() <= 8 => {}
        Format::Int(_) => {}
        _ => return None,
    }
    let mut chain = ScalingChain::ending_in(program, program[encode].args[0])?;
    let bound = amax(program, chain.x);
    let needs_no_fallback = chain.drop_fallback_factors(program, bound);
    let corrections = corrections_for(program, chain.x);
    let fused = fused_with_zero(program, &chain);
    let result = fused.map_or_else(
        || evaluate(program, &chain, chain.x, corrections),
        |own| own.0,
    );

    // The chain is monotone, and whatever overflows or is undefined in it shows in the result.
    let largest = bound.map_or(result, |bound| {
        evaluate(program, &chain, bound, corrections)
    });
    let largest = program.unary(Unary::Abs, largest);
    let mut conditions = vec![program.is_finite(largest)];
    if let Some(divisor) = corrected_divisor(program, &chain) {
        conditions.extend(corrections_hold(
            program,
            &chain,
            divisor,
            bound,
            (&format, cast),
        ));
    }
    let mut path = FastPath {
        conditions,
        value: program.push(Op::EncodeNumber(format, cast), &[result]),
    };
    path.require(program, needs_no_fallback);
    if let Some((_, condition)) = fused {
        path.require(program, condition);
    }
    Some(path)
}

/// `x * factor + 0` as one multiply-add, and the condition for that: no product may vanish, since it
/// would keep its sign. Only 16-bit inputs meet that with usual factors.
fn fused_with_zero(program: &mut Program, chain: &ScalingChain) -> Option<(Value, Value)> {
    let [ChainLink::Scale(Binary::Mul, factor), ChainLink::AddZero] = chain.links[..] else {
        return None;
    };
    let Op::Decode(Format::Float(input @ (FloatFormat::BF16 | FloatFormat::F16))) =
        program[chain.x].op
    else {
        return None;
    };
    let least_input = input.min_exponent() - input.mantissa_bits() as i32;
    let stays = program.at_least_power(factor, -149 - least_input);
    let is_zero = program.is_zero(factor);
    let zero = program.number(0.0);
    Some((
        program.push(Op::MulAdd, &[chain.x, factor, zero]),
        program.either(stays, is_zero),
    ))
}

/// The divisor of a first link that needs corrections, and whether zero is allowed for it.
fn corrected_divisor(program: &Program, chain: &ScalingChain) -> Option<(Value, bool)> {
    match *chain.links.first()? {
        ChainLink::Scale(op @ (Binary::Div | Binary::Quotient), divisor)
            if !program.is_power_of_two(divisor) =>
        {
            Some((divisor, op == Binary::Quotient))
        }
        _ => None,
    }
}

fn evaluate(
    program: &mut Program,
    chain: &ScalingChain,
    mut value: Value,
    corrections: usize,
) -> Value {
    // The conditions of corrections keep any quotient from vanishing.
    if let [ChainLink::Scale(op, divisor), ChainLink::AddZero] = chain.links[..]
        && corrected_divisor(program, chain).is_some()
    {
        return divide_and_add_zero(program, op, value, divisor, corrections);
    }
    for (position, link) in chain.links.iter().enumerate() {
        value = match *link {
            ChainLink::Scale(Binary::Mul, factor) => program.binary(Binary::Mul, value, factor),
            ChainLink::Scale(op, divisor) if program.is_power_of_two(divisor) => {
                divide(program, op, value, divisor, 0)
            }
            ChainLink::Scale(op, divisor) if position == 0 => {
                divide(program, op, value, divisor, corrections)
            }
            ChainLink::Scale(op, divisor) | ChainLink::ShortDivision(op, divisor) => {
                program.binary(op, value, divisor)
            }
            ChainLink::Round(ref format) => program.rounded(format, value),
            ChainLink::AddZero => {
                let zero = program.number(0.0);
                program.binary(Binary::Add, value, zero)
            }
        };
    }
    value
}

/// The conditions under which corrections give the code that a division would.
fn corrections_hold(
    program: &mut Program,
    chain: &ScalingChain,
    (divisor, may_be_zero): (Value, bool),
    bound: Option<Value>,
    (format, cast): (&Format, Cast),
) -> Vec<Value> {
    let mut is_in_range = program.is_between_powers(divisor, DIVISORS);
    if may_be_zero {
        let is_zero = program.is_zero(divisor);
        is_in_range = program.either(is_in_range, is_zero);
    }
    let input = program[chain.x].op.clone();
    if input == Op::Decode(Format::F16) {
        return vec![is_in_range];
    }

    // A tiny dividend's quotient may be off in its last places. That is harmless if its code is
    // zero anyway, and if a chain that adds zero keeps it from vanishing, for that would decide the
    // sign.
    let may_be_harmless = chain.factors_without_rounding().is_some()
        && !matches!(cast.rounding, Rounding::Up | Rounding::Down)
        && (!chain.adds_zero() || input == Op::Decode(Format::BF16));
    if !may_be_harmless {
        let magnitude = program.unary(Unary::Abs, chain.x);
        let is_large = program.at_least_power(magnitude, LEAST_DIVIDEND);
        let is_zero = program.is_zero(magnitude);
        return vec![is_in_range, program.either(is_large, is_zero)];
    }
    let estimate = |program: &mut Program, dividend: Value| {
        let result = evaluate(program, chain, dividend, 0);
        program.unary(Unary::Abs, result)
    };
    let tiny = program.power_of_two(LEAST_DIVIDEND + 1);
    let limit = program.number(format.decode(1) * NEGLIGIBLE);
    let result = estimate(program, tiny);
    let mut is_harmless = program.compare(Comparison::Lt, result, limit);
    if chain.adds_zero() {
        let half_least = program.number(Format::BF16.decode(1) / 2.0);
        let result = estimate(program, half_least);
        let stays = program.at_least_power(result, -149);
        is_harmless = program.both(is_harmless, stays);
    }
    if let Some(bound) = bound {
        let all_zeros = program.is_zero(bound);
        is_harmless = program.either(is_harmless, all_zeros);
    }
    vec![program.both(is_in_range, is_harmless)]
}
