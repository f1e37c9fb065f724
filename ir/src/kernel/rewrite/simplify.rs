//! Rewrites that hold for every input, NaN and signed zeros included. So `x + 0` and `a / 6 / g`
//! stay.

use crate::kernel::Value;
use crate::kernel::tile::{Op, Program};
use crate::math::{Binary, Extreme, Unary};
use crate::{Format, Overflow, Rounding, reference};

/// The result of `op` on `args`, from as few instructions as these rules find.
pub(super) fn simplified(program: &mut Program, op: Op, args: &[Value]) -> Value {
    if let Some(constant) = folded(program, &op, args) {
        return program.push(constant, &[]);
    }
    let number = |position: usize| args.get(position).and_then(|&arg| program.as_number(arg));
    let truth = |position: usize| args.get(position).and_then(|&arg| as_truth(program, arg));
    match op {
        Op::Select if args[1] == args[2] => args[1],
        Op::Select | Op::Guard if let Some(holds) = truth(0) => args[if holds { 1 } else { 2 }],
        Op::And | Op::Or
            if let Some(position) = (0..2).find(|&position| truth(position).is_some()) =>
        {
            let is_neutral = truth(position) == Some(op == Op::And);
            args[if is_neutral { 1 - position } else { position }]
        }
        // All terms are the same.
        Op::Reduce(extreme, scope) if program[args[0]].level < scope.level() => match extreme {
            Extreme::Amax => simplified(program, Op::Unary(Unary::Abs), args),
            _ => args[0],
        },
        Op::Binary(Binary::Mul) if number(0) == Some(1.0) => args[1],
        Op::Binary(Binary::Mul) if number(1) == Some(1.0) => args[0],
        Op::Binary(Binary::Quotient) if number(1).is_some_and(|divisor| divisor != 0.0) => {
            simplified(program, Op::Binary(Binary::Div), args)
        }
        Op::Binary(Binary::Div | Binary::ScaleB)
            if let Some(factor) = exact_factor(&op, number(1)) =>
        {
            let factor = program.number(factor);
            simplified(program, Op::Binary(Binary::Mul), &[args[0], factor])
        }
        Op::Decode(ref format) if let Some(unrounded) = survives_cast(program, format, args[0]) => {
            unrounded
        }
        _ => program.push(op, args),
    }
}

fn as_truth(program: &Program, value: Value) -> Option<bool> {
    if let Op::Truth(truth) = program[value].op {
        Some(truth)
    } else {
        None
    }
}

fn folded(program: &Program, op: &Op, args: &[Value]) -> Option<Op> {
    let number = |position: usize| program.as_number(args[position]);
    let result = match op {
        Op::Not => return Some(Op::Truth(!as_truth(program, args[0])?)),
        Op::SignBit => return Some(Op::Truth(number(0)?.is_sign_negative())),
        Op::Compare(op) => return Some(Op::Truth(op.apply(number(0)?, number(1)?))),
        Op::Unary(op) => op.apply(number(0)?),
        Op::Binary(op) => op.apply(number(0)?, number(1)?),
        Op::Decode(format) => match &program[args[0]].op {
            Op::Encode(same, cast) if same == format && cast.rounding != Rounding::Stochastic => {
                reference::round(format, *cast, program.as_number(program[args[0]].args[0])?)
            }
            _ => return None,
        },
        _ => return None,
    };
    // Hosts differ in the NaN that they compute.
    Some(Op::Number(
        if result.is_nan() { f32::NAN } else { result }.to_bits(),
    ))
}

/// The power of two that dividing or scaling by a constant multiplies by, if f32 holds it as a
/// normal number.
fn exact_factor(op: &Op, constant: Option<f32>) -> Option<f32> {
    let constant = constant?;
    let factor = match op {
        Op::Binary(Binary::Div) if Unary::Pow2Floor.apply(constant) == constant => 1.0 / constant,
        Op::Binary(Binary::ScaleB) => Binary::ScaleB.apply(1.0, constant),
        _ => return None,
    };
    factor.is_normal().then_some(factor)
}

/// The value that `code` was encoded from, if the format holds it exactly: any value for f32, or
/// else a value that was decoded from the same float format. (A codebook's entry may round to its
/// neighbour.)
fn survives_cast(program: &Program, format: &Format, code: Value) -> Option<Value> {
    let Op::Encode(same, cast) = &program[code].op else {
        return None;
    };
    let source = program[code].args[0];
    let is_float = matches!(format, Format::Float(_));
    let is_held =
        *format == Format::F32 || (is_float && program[source].op == Op::Decode(format.clone()));
    (same == format && is_held && cast.overflow == Overflow::Ieee && cast.negative_zero)
        .then_some(source)
}
