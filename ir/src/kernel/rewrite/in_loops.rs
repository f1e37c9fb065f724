//! Rewrites for fits, whose loops have no guards and store no codes.

use super::simplified;
use crate::Format;
use crate::kernel::Value;
use crate::kernel::tile::{Op, Program, rounds_in_place};
use crate::math::Binary;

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
        _ => None,
    }
}

/// Whether the value is NaN, or a power of two whose reciprocal f32 holds.
fn has_exact_reciprocal(program: &Program, value: Value) -> bool {
    matches!(program[value].op, Op::Decode(Format::Float(format))
        if format.mantissa_bits() == 0 && !format.has_zero() && format.infinity_code().is_none() && format.min_exponent() >= -127)
}
