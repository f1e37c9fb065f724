//! Fast paths from a scaled input to a signed float of at most 8 bits, under a saturating cast.
//!
//! The element expression must be a [`Chain`]. Where the recipe finds an amax, the guards test each tile once;
//! where it does not, they test the elements.

use super::chain::Chain;
use super::{FastPath, simplified};
use crate::kernel::Value;
use crate::kernel::tile::{MAGNITUDE_LIMIT_EXPONENT, Op, Program, encode_shifts};
use crate::math::{Binary, Level, Reduction, Unary};
use crate::{Cast, FloatFormat, Format, Overflow, Rounding};

pub(super) fn apply(program: &mut Program, encode: Value) -> Option<FastPath> {
    let Op::Encode(Format::Float(format), cast) = program[encode].op else { return None };
    let saturates = cast.overflow == Overflow::Saturate || format.nan_code().is_none();
    if !(saturates && format.is_signed() && format.bits() <= 8) {
        return None;
    }
    let chain = Chain::ending_in(program, program[encode].args[0])?;
    let bound = amax(program, chain.x).unwrap_or(chain.x);
    shift_exponents(program, &chain, bound, format, cast)
        .or_else(|| Some(split_signs(program, &chain, bound, format, cast)))
}

/// The tightest amax of `x` that the program already computes.
fn amax(program: &Program, x: Value) -> Option<Value> {
    [Level::Tile, Level::Tensor].into_iter().find_map(|level| {
        program.values().find(|&value| {
            program[value].op == Op::Reduce(Reduction::Amax, level) && program[value].args == [x]
        })
    })
}

/// Works on magnitudes that are known to be finite, so that no element needs a test for NaN or overflow.
fn split_signs(
    program: &mut Program,
    chain: &Chain,
    bound: Value,
    format: FloatFormat,
    cast: Cast,
) -> FastPath {
    let largest = chain.split(program, bound).magnitude;
    let (is_bounded, keeps_signs) =
        (program.at_most_power(largest, MAGNITUDE_LIMIT_EXPONENT), chain.keeps_signs(program));
    let split = chain.split(program, chain.x);
    let value = program.push(Op::EncodeMagnitude(format, cast), &[split.magnitude, split.negative]);
    FastPath { condition: program.both(is_bounded, keeps_signs), value }
}

/// For bf16 input and a power-of-two factor: scaling is an integer addition, in lanes half as wide as f32's.
fn shift_exponents(
    program: &mut Program,
    chain: &Chain,
    bound: Value,
    format: FloatFormat,
    cast: Cast,
) -> Option<FastPath> {
    let (least, greatest) = encode_shifts(format);
    let ignores_signs = !matches!(cast.rounding, Rounding::Up | Rounding::Down);
    if !(program[chain.x].op == Op::Decode(Format::BF16) && ignores_signs && greatest >= 0) {
        return None;
    }
    let factor = chain.power_of_two_factor(program)?;
    let bound = if bound == chain.x { program.push(Op::Unary(Unary::Abs), &[bound]) } else { bound };
    let largest = program.binary(Binary::Mul, bound, factor);
    let (is_bounded, is_large_enough) =
        (program.at_most_power(largest, MAGNITUDE_LIMIT_EXPONENT), program.at_least_power(factor, least));

    // A tile of zeros tends to get the largest factor there is, and any other gives it the same codes.
    let (is_small_enough, all_zeros) = (program.at_most_power(factor, greatest), program.is_zero(bound));
    let may_clamp = simplified(program, Op::Or, &[is_small_enough, all_zeros]);
    let limit = program.power_of_two(greatest);
    let clamped = program.binary(Binary::Min, factor, limit);

    let is_in_range = program.both(is_large_enough, may_clamp);
    let value = program.push(Op::EncodeShifted(format, cast), &[program[chain.x].args[0], clamped]);
    Some(FastPath { condition: program.both(is_bounded, is_in_range), value })
}
