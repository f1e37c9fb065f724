//! The fast path from bf16 to a small float under any factor, for nearest even.
//!
//! Halving a normal result halves its input, and takes one from its exponent field. So each input is
//! first *lowered*, in 16-bit lanes, until its result lies in the format's first normal binade or
//! below. There all values are evenly spaced, and rounding is one addition.

use super::FastPath;
use super::chain::{ChainLink, ScalingChain, SignMagnitude};
use crate::kernel::Value;
use crate::kernel::tile::{Op, Program};
use crate::math::Binary;
use crate::{Cast, FloatFormat, Format, Rounding};

/// With these limits on exponents, no lowered input or result underflows unless it rounds to zero.
const GAIN_EXPONENTS: i32 = 100;
const FORMAT_EXPONENTS: i32 = 16;
/// A result at the first binade's start is off by 2^-8 of itself, and by twice that for each rounding.
/// Together that must stay below a quarter of a step.
const MAX_MANTISSA_BITS: u32 = 3;
const MAX_ROUNDINGS: usize = 2;

/// A faster value for `path`, which casts the chain's magnitudes, with the condition that it adds.
pub(super) fn apply(
    program: &mut Program,
    path: &mut FastPath,
    (chain, amax): (&ScalingChain, Value),
    format: FloatFormat,
    cast: Cast,
) {
    let roundings = Vec::from_iter(chain.links.iter().filter_map(|link| match link {
        ChainLink::Round(format) => Some(format),
        _ => None,
    }));
    let applies = program[chain.x].op == Op::Decode(Format::BF16)
        && cast.rounding == Rounding::NearestEven
        && (1..=MAX_MANTISSA_BITS).contains(&format.mantissa_bits())
        && format.min_exponent().abs() <= FORMAT_EXPONENTS
        && roundings.len() <= MAX_ROUNDINGS
        && roundings.iter().all(|&to| *to == Format::BF16);
    if !applies {
        return;
    }
    let is_moderate = chain.has_factors_within(program, GAIN_EXPONENTS);
    let all_zeros = program.is_zero(amax);
    let is_safe = program.either(is_moderate, all_zeros);
    path.require(program, is_safe);

    let one = program.number(1.0);
    let gain = chain.magnitude(program, one);
    let least_normal = program.number(format.min_normal());
    let start = program.binary(Binary::Div, least_normal, gain);
    let start = program.push(Op::Encode(Format::BF16, Cast::IEEE), &[start]);

    let code = program[chain.x].args[0];
    let binades = program.push(Op::BinadesAbove, &[code, start]);
    let magnitude = program.push(Op::Lowered, &[code, binades]);
    let SignMagnitude {
        magnitude,
        negative,
    } = chain.split_from(program, magnitude);
    path.value = program.push(
        Op::EncodeLowered(format, cast),
        &[magnitude, negative, binades],
    );
}
