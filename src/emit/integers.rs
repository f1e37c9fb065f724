//! The lane program's integer operations, from the plain arithmetic that any target has.

use narrowcast_ir::internal::lane::{IntOp, Op, Shift};

use crate::loops::{I16, I32, Type, Value};

/// The result, which has the type `ty`, or `None` for a lookup and for an operation on floats.
pub(super) fn expanded<'b>(op: &Op, args: &[Value<'b>], ty: Type) -> Option<Value<'b>> {
    let x = args[0];
    Some(match *op {
        Op::Int(op) => integer(op, x, args[1]),
        Op::Shift(Shift::Left, amount) => x << amount,
        Op::Shift(Shift::RightUnsigned, amount) => x >> amount,
        Op::Shift(Shift::RightSigned, amount) => x.signed_shr(amount),
        Op::Select => x.is_less(0).select(args[1], args[2]),
        Op::NarrowSigned | Op::NarrowUnsigned => narrow(x, *op == Op::NarrowSigned),
        Op::Join if args[1].operand().constant() == Some(0) => x.unsigned(ty).splat(ty.lanes),
        Op::Join => x.unsigned(ty) | args[1].unsigned(ty) << (ty.bits() / 2),
        Op::WeighHalves(low, high) => {
            x.unsigned(I16).signed(I32) * i32::from(low) + x.signed_shr(16) * i32::from(high)
        }
        Op::LowHalfExcess(limit) => integer(
            IntOp::SubSaturating,
            x & 0xffff,
            x.b.value(I32, u32::from(limit)),
        ),
        _ => return None,
    })
}

/// Narrows to lanes half as wide, with saturation.
pub(super) fn narrow(x: Value, is_signed: bool) -> Value {
    let to = Type::int(x.ty.bits() / 2);
    let least: i64 = if is_signed { -1 << (to.bits() - 1) } else { 0 };
    x.signed_max(least)
        .signed_min(least + (1 << to.bits()) - 1)
        .unsigned(to)
}

fn integer<'b>(op: IntOp, x: Value<'b>, y: Value<'b>) -> Value<'b> {
    match op {
        IntOp::Add => x + y,
        IntOp::Sub => x - y,
        IntOp::Mul => x * y,
        IntOp::And => x & y,
        IntOp::AndNot => x & !y,
        IntOp::Or => x | y,
        IntOp::Xor => x ^ y,
        IntOp::MinSigned => x.signed_min(y),
        IntOp::MaxSigned => x.signed_max(y),
        IntOp::MinUnsigned => x.min(y),
        IntOp::SubSaturating => x.max(y) - y,
        IntOp::Average => {
            let wide = Type::int(2 * x.ty.bits());
            ((x.unsigned(wide) + y.unsigned(wide) + 1) >> 1).unsigned(x.ty)
        }
        IntOp::Equal => x.is(y).signed(x.ty),
        IntOp::Greater => x.is_greater(y).signed(x.ty),
    }
}
