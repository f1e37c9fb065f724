//! Fast paths from a scaled input to a signed float of at most 8 bits, under a saturating cast.
//!
//! The element expression must be a [`ScalingChain`]. Where the recipe finds an amax, the guards
//! test each tile once; where it does not, they test the elements.

use super::chain::ScalingChain;
use super::{FastPath, lowering, simplified, thresholds};
use crate::kernel::tile::{F16_SHIFTS, MAGNITUDE_LIMIT_EXPONENT, Op, Program, encode_shifts};
use crate::kernel::{Registers, Target, Value};
use crate::math::{Binary, Comparison, Extreme, Level, Unary};
use crate::scope::Scope;
use crate::{Cast, FloatFormat, Format, Rounding};

pub(super) fn apply(program: &mut Program, encode: Value, target: &Target) -> Option<FastPath> {
    let Op::Encode(Format::Float(format), cast) = program[encode].op else {
        return None;
    };
    if !(format.saturates_under(cast) && format.is_signed() && format.bits() <= 8) {
        return None;
    }
    let mut chain = ScalingChain::ending_in(program, program[encode].args[0])?;
    let amax = amax(program, chain.x);
    let bound = amax.unwrap_or_else(|| program.push(Op::Unary(Unary::Abs), &[chain.x]));
    // Finding a tile's thresholds takes longer than scaling its elements, so they pay only in a
    // table.
    let has_table = target.registers == Registers::Vectors;
    shift_exponents(program, &chain, bound, format, cast)
        .or_else(|| {
            has_table
                .then(|| thresholds::apply(program, &chain, bound, format, cast))
                .flatten()
        })
        .or_else(|| {
            let needs_no_fallback = chain.drop_fallback_factors(program, amax);
            let is_in_range = chain.use_short_division(program, format, cast);
            let mut path = split_signs(program, &chain, bound, format, cast);
            [needs_no_fallback]
                .into_iter()
                .chain(is_in_range)
                .for_each(|condition| path.require(program, condition));
            // Lowering takes more work for each tile, and a value that each lane would have to load.
            if let Some(amax) = amax.filter(|_| has_table) {
                lowering::apply(program, &mut path, (&chain, amax), format, cast);
            }
            Some(path)
        })
}

/// The tightest amax of `x` that follows from the reductions that the program already has.
pub(super) fn amax(program: &mut Program, x: Value) -> Option<Value> {
    [Scope::Tile, Scope::Tensor].into_iter().find_map(|scope| {
        let find = |reduction| {
            program.values().find(|&value| {
                program[value].op == Op::Reduce(reduction, scope) && program[value].args == [x]
            })
        };
        match [Extreme::Amax, Extreme::Peak, Extreme::Min, Extreme::Max].map(find) {
            [Some(amax), ..] => Some(amax),
            [_, Some(peak), ..] => Some(program.unary(Unary::Abs, peak)),
            [_, _, Some(least), Some(greatest)] => {
                let [low, high] = [least, greatest].map(|end| program.unary(Unary::Abs, end));
                Some(program.binary(Binary::Max, low, high))
            }
            _ => None,
        }
    })
}

/// Works on magnitudes that are known not to be NaN, so that no element needs a test for it.
fn split_signs(
    program: &mut Program,
    chain: &ScalingChain,
    bound: Value,
    format: FloatFormat,
    cast: Cast,
) -> FastPath {
    let keeps_signs = chain.keeps_signs(program);
    let conditions = if cast.rounding == Rounding::NearestEven {
        let largest = chain.magnitude(program, bound);
        let is_bounded = program.at_most_power(largest, MAGNITUDE_LIMIT_EXPONENT);
        vec![program.both(is_bounded, keeps_signs)]
    } else {
        // Only NaN must be ruled out, which takes no test of amax and factors together, so that a
        // schedule can tabulate all that concerns the factors.
        let mut factors_are_safe = keeps_signs;
        for extreme in [0.0, f32::MAX] {
            let extreme = program.number(extreme);
            let result = chain.magnitude(program, extreme);
            let is_number = program.compare(Comparison::Eq, result, result);
            factors_are_safe = program.both(factors_are_safe, is_number);
        }
        vec![factors_are_safe, program.is_finite(bound)]
    };
    let split = chain.split(program);
    FastPath {
        conditions,
        value: program.push(
            Op::EncodeMagnitude(format, cast),
            &[split.magnitude, split.negative],
        ),
    }
}

/// For 16-bit input and a power-of-two factor: scaling is an integer addition, in lanes half as
/// wide as f32's.
fn shift_exponents(
    program: &mut Program,
    chain: &ScalingChain,
    bound: Value,
    format: FloatFormat,
    cast: Cast,
) -> Option<FastPath> {
    let has_wide_range = format.exponent_bits() >= 4 && format.mantissa_bits() > 0;
    let (op, (least, greatest)) = match program[chain.x].op {
        Op::Decode(Format::BF16) => (Op::EncodeShifted(format, cast), encode_shifts(format)),
        // The f16 path is only fast while few results are subnormal. A recipe with an amax tends to
        // see to that.
        Op::Decode(Format::F16) if has_wide_range && program[bound].level < Level::Element => {
            (Op::EncodeShiftedF16(format, cast), F16_SHIFTS)
        }
        _ => return None,
    };
    let ignores_signs = !matches!(cast.rounding, Rounding::Up | Rounding::Down);
    if !(ignores_signs && greatest >= 0) {
        return None;
    }
    let factor = chain.power_of_two_factor(program)?;

    let is_finite = program.is_finite(bound);
    let is_large_enough = program.at_least_power(factor, least);

    // A tile of zeros tends to get the largest factor there is, and any other finite one gives it
    // the same codes.
    let all_zeros = program.is_zero(bound);
    let limit = program.power_of_two(greatest);
    let finite_limit = program.power_of_two(127);
    let greatest_allowed = simplified(program, Op::Select, &[all_zeros, finite_limit, limit]);
    let may_clamp = program.compare(Comparison::Le, factor, greatest_allowed);
    let clamped = program.binary(Binary::Min, factor, limit);

    let is_in_range = program.both(is_large_enough, may_clamp);
    let value = program.push(op, &[program[chain.x].args[0], clamped]);
    Some(FastPath {
        conditions: vec![program.both(is_finite, is_in_range)],
        value,
    })
}
