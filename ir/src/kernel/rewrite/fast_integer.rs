//! The fast path to an integer format, for an element expression that the tile's amax bounds.
//!
//! Rounding is monotone, so the same operations on magnitudes give a bound on each result. An
//! infinity or a NaN among the elements shows in it, and where it is small, no element needs a test
//! for NaN or a clamp before it is rounded.

use super::FastPath;
use super::chain::{MAX_LINKS, as_rounding};
use super::fast_encode::amax;
use crate::Format;
use crate::kernel::Value;
use crate::kernel::tile::{Op, Program, SMALL_LIMIT_EXPONENT};
use crate::math::{Binary, Level, Unary};

struct Bounded {
    /// Right wherever the bound is finite.
    value: Value,
    bound: Value,
}

pub(super) fn apply(program: &mut Program, encode: Value) -> Option<FastPath> {
    let Op::Encode(Format::Int(format), cast) = program[encode].op else {
        return None;
    };
    let Bounded { value, bound } = bounded(program, program[encode].args[0], MAX_LINKS)?;
    Some(FastPath {
        conditions: vec![program.at_most_power(bound, SMALL_LIMIT_EXPONENT)],
        value: program.push(Op::EncodeSmall(format, cast), &[value]),
    })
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
