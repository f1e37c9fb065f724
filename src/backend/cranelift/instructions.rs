//! The table from lane operations to vector instructions.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32X4, I8X16, I16X8, I32, I32X4};
use cranelift_codegen::ir::{self, InstBuilder};
use narrowcast_ir::internal::lane::{FloatOp, FloatUnary, IntOp, Op, Shift, Type};

use super::emitter::Emitter;

pub(super) fn vector_type(ty: Type) -> ir::Type {
    match ty {
        Type::I8 => I8X16,
        Type::I16 => I16X8,
        Type::I32 | Type::Pair => I32X4,
    }
}

/// The vector type that an operation takes its operands in, given their lanes' type.
pub(super) fn operand_type(op: &Op, lanes: Type) -> ir::Type {
    match op {
        Op::FloatUnary(FloatUnary::FromInt) => I32X4,
        Op::Float(_) | Op::FloatUnary(_) | Op::Butterfly(_) => F32X4,
        Op::Join => I8X16,
        Op::WeighHalves(..) | Op::LowHalfExcess(_) => I16X8,
        _ => vector_type(lanes),
    }
}

/// One part of the result of an operation.
pub(super) fn instruction(e: &mut Emitter, op: &Op, ty: Type, args: &[ir::Value], part: usize) -> ir::Value {
    let a = args[0];
    match *op {
        Op::Int(op) => integer(e, op, a, args[1]),
        Op::Float(op) => float(e, op, a, args[1]),
        Op::Shift(shift, amount) => {
            let amount = e.ins().iconst(I32, i64::from(amount));
            match shift {
                Shift::Left => e.ins().ishl(a, amount),
                Shift::RightUnsigned => e.ins().ushr(a, amount),
                Shift::RightSigned => e.ins().sshr(a, amount),
            }
        }
        Op::FloatUnary(FloatUnary::Sqrt) => e.ins().sqrt(a),
        Op::FloatUnary(FloatUnary::Rint) => e.ins().nearest(a),
        Op::FloatUnary(FloatUnary::Trunc) => e.ins().trunc(a),
        Op::FloatUnary(FloatUnary::Floor) => e.ins().floor(a),
        Op::FloatUnary(FloatUnary::Ceil) => e.ins().ceil(a),
        Op::FloatUnary(FloatUnary::FromInt) => e.ins().fcvt_from_sint(F32X4, a),
        Op::Butterfly(distance @ 4..) if part & (distance / 4) == 0 => e.ins().fadd(a, args[1]),
        Op::Butterfly(4..) => e.ins().fsub(a, args[1]),
        Op::Butterfly(distance) => {
            // Adding the negation is subtracting, in every bit.
            let partners = e.shuffle(a, a, |byte| byte ^ (4 * distance));
            let signs = e.constant_lanes(I32X4, |lane| u64::from(lane & distance != 0) << 31);
            let [partners, signs] = [partners, signs].map(|bits| e.cast(bits, F32X4));
            let signed = e.ins().bxor(a, signs);
            e.ins().fadd(partners, signed)
        }
        Op::Select => e.ins().bitselect(a, args[1], args[2]),
        Op::NarrowSigned => e.ins().snarrow(a, args[1]),
        Op::NarrowUnsigned => e.ins().unarrow(a, args[1]),
        Op::Join => e.zip(a, args[1], ty.bytes_per_lane() / 2, part % 2 == 1),
        Op::Share | Op::Split => a,
        Op::WeighHalves(low, high) => weigh_halves(e, a, low, high),
        Op::LowHalfExcess(limit) => low_half_excess(e, a, limit),
        Op::Lookup(table) => {
            let table = e.constant(I8X16, table);
            e.ins().swizzle(table, a)
        }
        Op::Const(..)
        | Op::Pattern { .. }
        | Op::Load(..)
        | Op::Coordinate(_)
        | Op::Ramp(_)
        | Op::Reduce(..)
        | Op::Guard => {
            unreachable!("the schedule supplies or resolves `{op}`")
        }
        Op::MulAdd | Op::Truncate(_) | Op::ToFormat(_) | Op::FromFormat(_) => {
            unreachable!("this back end's target does not ask for `{op}`")
        }
    }
}

fn integer(e: &mut Emitter, op: IntOp, a: ir::Value, b: ir::Value) -> ir::Value {
    match op {
        IntOp::Add => e.ins().iadd(a, b),
        IntOp::Sub => e.ins().isub(a, b),
        IntOp::Mul => e.ins().imul(a, b),
        IntOp::And => e.ins().band(a, b),
        IntOp::AndNot => e.ins().band_not(a, b),
        IntOp::Or => e.ins().bor(a, b),
        IntOp::Xor => e.ins().bxor(a, b),
        IntOp::MinSigned => e.ins().smin(a, b),
        IntOp::MaxSigned => e.ins().smax(a, b),
        IntOp::MinUnsigned => e.ins().umin(a, b),
        IntOp::SubSaturating => e.ins().usub_sat(a, b),
        IntOp::Average => e.ins().avg_round(a, b),
        IntOp::Equal => e.ins().icmp(IntCC::Equal, a, b),
        IntOp::Greater => e.ins().icmp(IntCC::SignedGreaterThan, a, b),
    }
}

fn float(e: &mut Emitter, op: FloatOp, a: ir::Value, b: ir::Value) -> ir::Value {
    match op {
        FloatOp::Add => e.ins().fadd(a, b),
        FloatOp::Sub => e.ins().fsub(a, b),
        FloatOp::Mul => e.ins().fmul(a, b),
        FloatOp::Div => e.ins().fdiv(a, b),
        FloatOp::Eq => e.ins().fcmp(FloatCC::Equal, a, b),
        FloatOp::Ne => e.ins().fcmp(FloatCC::NotEqual, a, b),
        FloatOp::Lt => e.ins().fcmp(FloatCC::LessThan, a, b),
        FloatOp::Le => e.ins().fcmp(FloatCC::LessThanOrEqual, a, b),
        // In this shape, one `minps` or `maxps`.
        FloatOp::Lesser | FloatOp::Greater => {
            let (left, right) = if op == FloatOp::Lesser { (a, b) } else { (b, a) };
            let takes_a = e.ins().fcmp(FloatCC::LessThan, left, right);
            let takes_a = e.cast(takes_a, F32X4);
            e.ins().bitselect(takes_a, a, b)
        }
    }
}

pub(super) fn low_half_excess(e: &mut Emitter, halves: ir::Value, limit: u16) -> ir::Value {
    let limits = e.constant_lanes(I16X8, |lane| [limit, u16::MAX][lane % 2].into());
    e.ins().usub_sat(halves, limits)
}

/// In this shape, one `pmaddwd`.
pub(super) fn weigh_halves(e: &mut Emitter, halves: ir::Value, low: i16, high: i16) -> ir::Value {
    let weights = e.constant_lanes(I16X8, |lane| [low, high][lane % 2] as u64);
    let [low_halves, low_weights] = [halves, weights].map(|vector| e.ins().swiden_low(vector));
    let [high_halves, high_weights] = [halves, weights].map(|vector| e.ins().swiden_high(vector));
    let (first, second) = (e.ins().imul(low_halves, low_weights), e.ins().imul(high_halves, high_weights));
    e.ins().iadd_pairwise(first, second)
}
