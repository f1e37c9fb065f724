//! The fast path for dequantizing, where a tile's scales leave no value to saturate.
//!
//! Rounding is monotone, so `value`'s own operations on magnitudes, with each code at its format's
//! largest, give a bound on each result. A part that is not finite may break the bound, but then
//! nothing saturates either.

use rustc_hash::FxHashMap;

use super::FastPath;
use super::chain::as_rounding;
use crate::format::exp2;
use crate::kernel::Value;
use crate::kernel::tile::{Op, Program};
use crate::math::{Binary, Comparison, Level, Unary};
use crate::{Cast, Dtype};

/// Wider codes seldom reach their format's largest value, so a bound from it would fail for
/// ordinary tiles.
const MAX_CODE_BITS: u32 = 8;

/// A rounded reciprocal times this is at least the exact one, even if it is subnormal.
const RECIPROCAL_MARGIN: f32 = 1.0 + 8.0 * f32::EPSILON;

pub(super) fn apply(program: &mut Program, encode: Value) -> Option<FastPath> {
    let saturated = program[program[encode].args[0]].clone();
    let Op::Saturate(dtype) = saturated.op else {
        return None;
    };
    let (&exact, parts) = saturated.args.split_first()?;
    let fits = |program: &mut Program, known: Level| {
        let bound = bound(program, exact, parts, known)?;
        let limit = program.number(least_overflowing(dtype));
        Some(program.compare(Comparison::Lt, bound, limit))
    };

    let is_narrow = |&part: &Value| match &program[part].op {
        Op::Decode(format) if program[part].level == Level::Element => {
            format.bits() <= MAX_CODE_BITS
        }
        _ => true,
    };
    let has_narrow_codes = parts.iter().all(is_narrow);
    // The formats alone may settle it, as for int8 with f16 scales into f32.
    let condition = match fits(program, Level::Constant) {
        Some(always) if program[always].op == Op::Truth(true) => always,
        _ if has_narrow_codes => fits(program, Level::Tile)?,
        _ => return None,
    };
    let value = program.push(Op::Encode(dtype.into(), Cast::IEEE), &[exact]);
    Some(FastPath {
        conditions: vec![condition],
        value,
    })
}

/// The least magnitude that rounds to infinity.
fn least_overflowing(dtype: Dtype) -> f32 {
    let format = dtype.format();
    let half_step = exp2(format.max_exponent() - format.mantissa_bits() as i32 - 1);
    (f64::from(format.max()) + half_step) as f32
}

/// A bound on the magnitude of `result` while `parts` are finite, which reads only values of levels
/// up to `known`. It may be NaN.
fn bound(program: &mut Program, result: Value, parts: &[Value], known: Level) -> Option<Value> {
    let steps = program.reachable([result], |value, inst| match inst.op {
        _ if inst.level <= known || parts.contains(&value) => &[],
        Op::Decode(_) => &program[inst.args[0]].args[..],
        Op::Select => &inst.args[1..],
        _ => &inst.args[..],
    });
    let mut bounds: FxHashMap<Value, Value> = FxHashMap::default();
    for value in steps {
        let inst = program[value].clone();
        let operand = |position: usize| bounds[&inst.args[position]];
        let bound = match inst.op {
            _ if inst.level <= known => program.unary(Unary::Abs, value),
            Op::Decode(ref format) if parts.contains(&value) => {
                program.number(format.max().abs().max(format.min().abs()))
            }
            _ if parts.contains(&value) => return None,
            Op::Decode(_) => {
                let (format, exact) = as_rounding(program, value)?;
                program.rounded(&format, bounds[&exact])
            }
            Op::Unary(Unary::Neg | Unary::Abs) | Op::Binary(Binary::CopySign) => operand(0),
            Op::Binary(Binary::Add | Binary::Sub) => {
                program.binary(Binary::Add, operand(0), operand(1))
            }
            Op::Binary(Binary::Mul) => program.binary(Binary::Mul, operand(0), operand(1)),
            Op::Binary(Binary::Min | Binary::Max) => {
                program.binary(Binary::Max, operand(0), operand(1))
            }
            Op::Select => program.binary(Binary::Max, operand(1), operand(2)),
            // Many tiles may share one reciprocal, and on a GPU the elements need it anyway.
            Op::Binary(op @ (Binary::Div | Binary::Quotient))
                if program[inst.args[1]].level <= known =>
            {
                let one = program.number(1.0);
                let margin = program.number(RECIPROCAL_MARGIN);
                let reciprocal = program.binary(op, one, inst.args[1]);
                let magnitude = program.unary(Unary::Abs, reciprocal);
                let factor = program.binary(Binary::Mul, magnitude, margin);
                program.binary(Binary::Mul, operand(0), factor)
            }
            _ => return None,
        };
        bounds.insert(value, bound);
    }
    Some(bounds[&result])
}
