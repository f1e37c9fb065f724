//! The fast path from bf16 or f16 to floats of at most 4 bits, under any scale of at most 8 bits.
//!
//! A [`ScalingChain`] is monotone, so a code is the number of thresholds that the input's magnitude
//! exceeds, and no element is ever multiplied or divided. The thresholds depend on the scale's code
//! alone, so a schedule can compute them once for each code.

use super::chain::ScalingChain;
use super::{FastPath, simplified};
use crate::kernel::Value;
use crate::kernel::tile::{Op, Program};
use crate::math::{Binary, Comparison, Level};
use crate::{Cast, FloatFormat, Format, Rounding};

/// With these limits on exponents, nothing overflows or underflows on the way to or from a
/// threshold.
const GAIN_EXPONENTS: i32 = 100;
const FORMAT_EXPONENTS: i32 = 16;

pub(super) fn apply(
    program: &mut Program,
    chain: &ScalingChain,
    bound: Value,
    format: FloatFormat,
    cast: Cast,
) -> Option<FastPath> {
    let Op::Decode(Format::Float(input)) = program[chain.x].op else {
        return None;
    };

    let factors = chain.factors_without_rounding()?;
    let is_symmetric = !matches!(
        cast.rounding,
        Rounding::Up | Rounding::Down | Rounding::Stochastic
    );
    let is_small = format.bits() <= 4 && format.min_exponent() >= -FORMAT_EXPONENTS;
    if !(matches!(input, FloatFormat::BF16 | FloatFormat::F16)
        && is_small
        && is_symmetric
        && follow_from_one_byte(program, &factors))
    {
        return None;
    }

    // The chain must not flush anything to zero if it then adds zero, for that would lose the sign.
    let least_input = program.number(input.decode(1));
    let least_result = chain.magnitude(program, least_input);
    let keeps_nonzero = if chain.adds_zero() {
        program.at_least_power(least_result, -149)
    } else {
        program.push(Op::Truth(true), &[])
    };
    let is_moderate = chain.has_factors_within(program, GAIN_EXPONENTS);
    let factors_are_safe = program.both(keeps_nonzero, is_moderate);

    let one = program.number(1.0);
    // The chain is a multiplication by `gain`, up to rounding, so dividing by that maps a tie back
    // to an input.
    let gain = chain.magnitude(program, one);
    let inverse_gain = program.binary(Binary::Div, one, gain);
    let mut args = vec![program[chain.x].args[0]];
    // Doubling a normal result doubles its bf16 input, so the first normal binade's thresholds give
    // the rest.
    let per_binade = 1 << format.mantissa_bits();
    let repeats =
        input == FloatFormat::BF16 && per_binade > 1 && format.max_code() > 2 * per_binade;
    let (count, repeating) = if repeats {
        (2 * per_binade, per_binade as usize)
    } else {
        (format.max_code(), 0)
    };
    for code in 1..=count {
        // The estimate is off by far less than half a step of the input, so the threshold is the
        // input nearest to it, or the one before.
        let boundary = program.number(last_value_below(format, cast, code));
        let estimate = program.binary(Binary::Mul, boundary, inverse_gain);
        let largest = program.number(input.max());
        let estimate = program.binary(Binary::Min, estimate, largest);
        let nearest = program.push(Op::Encode(input.into(), Cast::IEEE), &[estimate]);
        let candidate = program.push(Op::Decode(input.into()), &[nearest]);
        let result = chain.magnitude(program, candidate);
        let is_beyond = program.compare(Comparison::Lt, boundary, result);
        args.push(program.push(Op::StepBack, &[nearest, is_beyond]));
    }
    let value = program.push(
        Op::EncodeByThresholds {
            format,
            cast,
            adds_zero: chain.adds_zero(),
            repeating,
        },
        &args,
    );
    let is_number = simplified(program, Op::Compare(Comparison::Eq), &[bound, bound]);
    Some(FastPath {
        conditions: vec![factors_are_safe, is_number],
        value,
    })
}

/// The greatest f32 whose code is less than `code`.
fn last_value_below(format: FloatFormat, cast: Cast, code: u32) -> f32 {
    let lower = format.decode(code - 1);
    let upper = format.decode(code);
    let boundary = if cast.rounding == Rounding::TowardZero {
        upper
    } else {
        lower.midpoint(upper)
    };
    if format.encode(boundary.into(), cast) < code {
        boundary
    } else {
        boundary.next_down()
    }
}

/// Whether the values change from tile to tile only with one code of at most 8 bits.
fn follow_from_one_byte(program: &Program, values: &[Value]) -> bool {
    let is_byte =
        |value: Value| matches!(&program[value].op, Op::Decode(format) if format.bits() <= 8);
    let mut inputs = program.reachable(values.iter().copied(), |value, inst| {
        if is_byte(value) { &[] } else { &inst.args[..] }
    });
    inputs.retain(|&value| {
        program[value].level == Level::Tile
            && (is_byte(value) || matches!(program[value].op, Op::Reduce(..) | Op::Load(..)))
    });
    inputs.len() <= 1 && inputs.into_iter().all(is_byte)
}
