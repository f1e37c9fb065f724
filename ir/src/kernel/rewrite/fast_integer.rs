//! The fast path to an integer format, for an element expression that the tile's amax bounds.
//!
//! Rounding is monotone, so the same operations on magnitudes give a bound on each result. An
//! infinity or a NaN among the elements shows in it, and where it is small, no element needs a test
//! for NaN or a clamp before it is rounded.

use super::chain::{MAX_LINKS, as_rounding};
use super::fast_encode::amax;
use super::{FastPath, short_division};
use crate::kernel::tile::{Op, Program, SMALL_LIMIT_EXPONENT};
use crate::kernel::{Registers, Target, Value};
use crate::math::{Binary, Level, Unary};
use crate::{Cast, Format};

struct Bounded {
    /// Right wherever the bound is finite.
    value: Value,
    bound: Value,
}

pub(super) fn apply(program: &mut Program, encode: Value, target: &Target) -> Option<FastPath> {
    let Op::Encode(Format::Int(format), cast) = program[encode].op else {
        return None;
    };
    let exact = program[encode].args[0];
    let Bounded { value, bound } = bounded(program, exact, MAX_LINKS)?;
    let is_small = program.at_most_power(bound, SMALL_LIMIT_EXPONENT);
    // A GPU has a fast path of its own for every division.
    let mut path = if target.registers != Registers::Words
        && let Some(mut path) = without_division(program, exact, cast)
    {
        path.require(program, is_small);
        path
    } else {
        FastPath {
            conditions: vec![is_small],
            value,
        }
    };
    path.value = program.push(Op::EncodeSmall(format, cast), &[path.value]);
    Some(path)
}

/// What to cast to an integer in place of a [`short_division`], which may be rounded to bf16. `None`
/// for any other value.
fn without_division(program: &mut Program, value: Value, cast: Cast) -> Option<FastPath> {
    let (is_rounded, quotient) = match as_rounding(program, value) {
        Some((Format::BF16, exact)) => (true, exact),
        _ => (false, value),
    };
    let (Op::Binary(Binary::Div), &[x, divisor]) =
        (&program[quotient].op, &program[quotient].args[..])
    else {
        return None;
    };
    let is_shared = program[divisor].level < Level::Element;
    if !(program[x].op == Op::Decode(Format::BF16)
        && is_shared
        && short_division::applies(program, divisor, cast))
    {
        return None;
    }
    let value = if is_rounded {
        let one = program.number(1.0);
        let reciprocal = program.binary(Binary::Div, one, divisor);
        let product = program.binary(Binary::Mul, x, reciprocal);
        program.push(Op::RoundUntiedToBf16, &[product])
    } else {
        short_division::divide(program, x, divisor)
    };
    // Unlike a float's, an integer's bound does not show a reciprocal that has overflowed.
    let magnitude = program.unary(Unary::Abs, divisor);
    let conditions =
        vec![program.is_between_powers(magnitude, (f32::MIN_EXP - 1, short_division::LIMIT))];
    Some(FastPath { conditions, value })
}

/// The value with a bound on its magnitude, if at most `depth` operations lead to it from an input
/// with an amax.
fn bounded(program: &mut Program, value: Value, depth: usize) -> Option<Bounded> {
    let inner = |program: &mut Program, value| bounded(program, value, depth.checked_sub(1)?);
    if let Some((format, exact)) = as_rounding(program, value) {
        let Bounded { value, bound } = inner(program, exact)?;
        return Some(Bounded {
            value: program.rounded_number(&format, value),
            bound: program.rounded(&format, bound),
        });
    }
    let mut args = program[value].args.clone();
    let varies: Vec<bool> = args
        .iter()
        .map(|&arg| program[arg].level == Level::Element)
        .collect();
    match (program[value].op.clone(), &varies[..]) {
        (Op::Decode(_), _) => Some(Bounded {
            value,
            bound: amax(program, value)?,
        }),
        (
            Op::Unary(
                op @ (Unary::Neg
                | Unary::Abs
                | Unary::Rint
                | Unary::Trunc
                | Unary::Floor
                | Unary::Ceil),
            ),
            _,
        ) => {
            let Bounded { value, bound } = inner(program, args[0])?;
            Some(Bounded {
                value: program.unary(op, value),
                bound: program.unary(Unary::Ceil, bound),
            })
        }
        (Op::Binary(op), &[is_first, is_second]) if is_first != is_second => {
            let on_magnitudes = match op {
                Binary::Add | Binary::Sub => Binary::Add,
                Binary::Min | Binary::Max => Binary::Max,
                Binary::Mul => op,
                Binary::Div | Binary::Quotient if is_first => op,
                _ => return None,
            };
            let own = usize::from(is_second);
            let shared = usize::from(is_first);
            let Bounded { value, bound } = inner(program, args[own])?;
            // A clamp makes a magnitude larger only from the other side of zero.
            let magnitude = match op {
                Binary::Min => program.unary(Unary::Neg, args[shared]),
                Binary::Max => args[shared],
                _ => program.unary(Unary::Abs, args[shared]),
            };
            args[own] = value;
            Some(Bounded {
                value: program.binary(op, args[0], args[1]),
                bound: program.binary(on_magnitudes, bound, magnitude),
            })
        }
        _ => None,
    }
}
