//! The table from lane operations to portable MLIR, for a CPU's vectors and a GPU thread's chunk
//! alike.

use narrowcast_ir::FloatFormat;
use narrowcast_ir::internal::lane::{FloatOp, FloatUnary, IntOp, Op, Shift};

use super::lanewise;
use crate::loops::{BOOL, F32, I16, I32, Scalar, Type, Value};

/// The bits of the result, which has the type `ty`. `as_float` gives the f32s whose bits an operand
/// holds.
pub(super) fn portable<'b>(
    op: &Op,
    args: &[Value<'b>],
    ty: Type,
    as_float: impl Fn(Value<'b>) -> Value<'b>,
) -> Value<'b> {
    let x = args[0];
    match *op {
        Op::Int(op) => integer(op, x, args[1]),
        Op::Shift(Shift::Left, amount) => x << amount,
        Op::Shift(Shift::RightUnsigned, amount) => x >> amount,
        Op::Shift(Shift::RightSigned, amount) => x.signed_shr(amount),
        Op::FloatUnary(op) => float_unary(op, x),
        Op::Float(op) => float(op, as_float(x), as_float(args[1])),
        Op::MulAdd => lanewise(
            "llvm.intr.fma",
            &[as_float(x), as_float(args[1]), as_float(args[2])],
            F32,
        ),
        Op::Select => x.is_less(0).select(args[1], args[2]),
        Op::NarrowSigned | Op::NarrowUnsigned => narrow(x, *op == Op::NarrowSigned),
        Op::Join => x.unsigned(ty) | args[1].unsigned(ty) << (ty.bits() / 2),
        Op::WeighHalves(low, high) => {
            x.unsigned(I16).signed(I32) * i32::from(low) + x.signed_shr(16) * i32::from(high)
        }
        Op::LowHalfExcess(limit) => integer(
            IntOp::SubSaturating,
            x & 0xffff,
            x.b.value(I32, u32::from(limit)),
        ),
        Op::Lookup(table) => {
            let entries = (0_u32..).zip(table).filter(|&(_, entry)| entry != 0);
            entries.fold(x.b.value(ty, 0), |found, (index, entry)| {
                x.is(index).select(u32::from(entry), found)
            })
        }
        Op::ToFormat(format) => lanewise("arith.truncf", &[as_float(x)], ieee_type(format)),
        Op::FromFormat(format) => lanewise("arith.extf", &[x.cast(ieee_type(format))], F32),
        _ => unreachable!("a schedule expands `{op}`"),
    }
}

fn ieee_type(format: FloatFormat) -> Type {
    Type::of(if format == FloatFormat::BF16 {
        Scalar::Bf16
    } else {
        Scalar::F16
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
        IntOp::SubSaturating => lanewise("llvm.intr.usub.sat", &[x, y], x.ty),
        IntOp::Average => {
            let wide = Type::int(2 * x.ty.bits());
            ((x.unsigned(wide) + y.unsigned(wide) + 1) >> 1).unsigned(x.ty)
        }
        IntOp::Equal => x.is(y).signed(x.ty),
        IntOp::Greater => x.is_greater(y).signed(x.ty),
    }
}

/// Selects an LLVM intrinsic, since MLIR's GPU passes would turn its own operations into calls of
/// the vendors' libraries.
fn float_unary(op: FloatUnary, bits: Value) -> Value {
    let name = match op {
        FloatUnary::FromInt => return lanewise("arith.sitofp", &[bits], F32),
        FloatUnary::Sqrt => "llvm.sqrt",
        FloatUnary::Rint => "llvm.roundeven",
        FloatUnary::Trunc => "llvm.trunc",
        FloatUnary::Floor => "llvm.floor",
        FloatUnary::Ceil => "llvm.ceil",
    };
    lanewise(name, &[bits.cast(F32)], F32)
}

fn float<'b>(op: FloatOp, x: Value<'b>, y: Value<'b>) -> Value<'b> {
    let compare = |predicate: &str| lanewise(&format!("arith.cmpf {predicate}"), &[x, y], BOOL);
    match op {
        FloatOp::Add => lanewise("arith.addf", &[x, y], F32),
        FloatOp::Sub => lanewise("arith.subf", &[x, y], F32),
        FloatOp::Mul => lanewise("arith.mulf", &[x, y], F32),
        FloatOp::Div => lanewise("arith.divf", &[x, y], F32),
        FloatOp::Lesser => compare("olt").select(x, y),
        FloatOp::Greater => compare("ogt").select(x, y),
        FloatOp::Eq => compare("oeq").signed(I32),
        FloatOp::Ne => compare("une").signed(I32),
        FloatOp::Lt => compare("olt").signed(I32),
        FloatOp::Le => compare("ole").signed(I32),
    }
}
