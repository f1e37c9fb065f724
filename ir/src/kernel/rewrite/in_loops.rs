//! Rewrites for programs that get no guards: those with loops, and portable source code.

use super::simplified;
use crate::kernel::Value;
use crate::kernel::tile::{Op, Program, rounds_in_place};
use crate::math::Binary;
use crate::{Cast, Format};

/// How many steps lie at most between a search's cast and the square of its error.
const ERROR_DEPTH: usize = 6;

pub(super) fn apply(program: &Program) -> Program {
    let rewritten = program.translate(|result, value, args| {
        let op = &program[value].op;
        cheaper(result, op, args).unwrap_or_else(|| result.push(op.clone(), args))
    });
    rewritten.pruned()
}

fn cheaper(program: &mut Program, op: &Op, args: &[Value]) -> Option<Value> {
    match (op, args) {
        (Op::Decode(format), &[code]) => match program[code].op {
            Op::Encode(ref same, cast) if same == format && rounds_in_place(format, cast) => {
                Some(program.push(Op::Round(format.clone(), cast), &[program[code].args[0]]))
            }
            _ => None,
        },
        (Op::Binary(Binary::Div | Binary::Quotient), &[dividend, divisor])
            if has_exact_reciprocal(program, divisor) =>
        {
            let one = program.number(1.0);
            let reciprocal = simplified(program, Op::Binary(Binary::Div), &[one, divisor]);
            Some(simplified(
                program,
                Op::Binary(Binary::Mul),
                &[dividend, reciprocal],
            ))
        }
        (Op::Binary(Binary::Mul), &[a, b]) if a == b => {
            let root = with_any_zero(program, a, ERROR_DEPTH);
            Some(program.push(op.clone(), &[root, root]))
        }
        _ => None,
    }
}

/// The same value, but for the sign of a zero. Rounding is cheaper if it need not keep that.
fn with_any_zero(program: &mut Program, value: Value, depth: usize) -> Value {
    let (mut op, mut args) = (program[value].op.clone(), program[value].args.clone());
    let passed = match &mut op {
        _ if depth == 0 => 0,
        Op::Round(Format::Float(_), Cast { negative_zero, .. }) => {
            *negative_zero = false;
            0
        }
        Op::Binary(Binary::Add | Binary::Sub | Binary::Mul) => 2,
        // The sign of a zero divisor decides that of an infinity.
        Op::Binary(Binary::Div | Binary::Quotient) => 1,
        _ => 0,
    };
    for arg in &mut args[..passed] {
        *arg = with_any_zero(program, *arg, depth - 1);
    }
    program.push(op, &args)
}

/// Whether the value is NaN, or a power of two whose reciprocal f32 holds.
fn has_exact_reciprocal(program: &Program, value: Value) -> bool {
    matches!(program[value].op, Op::Decode(Format::Float(format))
        if format.mantissa_bits() == 0 && !format.has_zero() && format.infinity_code().is_none() && format.min_exponent() >= -127)
}
