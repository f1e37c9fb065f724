//! The table from lane operations to portable MLIR, for a CPU's vectors and a GPU thread's chunk
//! alike.

use narrowcast_ir::FloatFormat;
use narrowcast_ir::internal::lane::{FloatOp, FloatUnary, IntOp, Op};

use super::lanewise;
use crate::emit::integers;
use crate::loops::{BOOL, F32, I32, Scalar, Type, Value};

/// The bits of the result, which has the type `ty`. `as_float` gives the f32s whose bits an operand
/// holds.
pub(super) fn portable<'b>(
    op: &Op,
    args: &[Value<'b>],
    ty: Type,
    as_float: impl Fn(Value<'b>) -> Value<'b>,
) -> Value<'b> {
    let x = args[0];
    let excess = |x: Value<'b>, y| lanewise("llvm.intr.usub.sat", &[x, y], x.ty);
    match *op {
        Op::Int(IntOp::SubSaturating) => excess(x, args[1]),
        Op::LowHalfExcess(limit) => excess(x & 0xffff, x.b.value(I32, u32::from(limit))),
        Op::Lookup(table) => {
            let entries = (0_u32..).zip(table).filter(|&(_, entry)| entry != 0);
            entries.fold(x.b.value(ty, 0), |found, (index, entry)| {
                x.is(index).select(u32::from(entry), found)
            })
        }
        Op::FloatUnary(op) => float_unary(op, x),
        Op::Float(op) => float(op, as_float(x), as_float(args[1])),
        Op::MulAdd => lanewise(
            "llvm.intr.fma",
            &[as_float(x), as_float(args[1]), as_float(args[2])],
            F32,
        ),
        Op::ToFormat(format) => lanewise("arith.truncf", &[as_float(x)], ieee_type(format)),
        Op::FromFormat(format) => lanewise("arith.extf", &[x.cast(ieee_type(format))], F32),
        _ => integers::expanded(op, args, ty)
            .unwrap_or_else(|| unreachable!("a schedule expands `{op}`")),
    }
}

fn ieee_type(format: FloatFormat) -> Type {
    Type::of(if format == FloatFormat::BF16 {
        Scalar::Bf16
    } else {
        Scalar::F16
    })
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
