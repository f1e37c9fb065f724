//! A cast of bf16 input that has been [lowered](crate::kernel::tile::Op::Lowered) into the format's
//! evenly spaced values.

use super::encode::with_sign;
use super::rounding::UNIT_MAGIC;
use super::shifted::BINADE;
use crate::format::exp2;
use crate::kernel::Value;
use crate::kernel::lane::{Op, Program, Type};
use crate::{Cast, FloatFormat};

/// A short quotient that is no tie lies 2^-10 of a step or more from one, and its product errs by
/// less than 2^-15. So on a grid of this many fraction bits, it is a tie exactly if it should be.
const SHORT_FRACTION_BITS: i32 = 12;

/// The magnitude that is cast.
pub(super) enum Magnitude {
    Exact(Value),
    /// The factors of a short division, on a machine with fused multiply-add.
    Short([Value; 2]),
}

pub(super) fn binades_above(p: &mut Program, code: Value, start: Value) -> Value {
    let magnitude = p.and(code, 0x7fff);
    let excess = p.usub_sat(magnitude, start);
    p.and(excess, -BINADE)
}

pub(super) fn lower(p: &mut Program, code: Value, binades: Value) -> Value {
    let magnitude = p.and(code, 0x7fff);
    let lowered = p.sub(magnitude, binades);
    p.left_align(lowered)
}

pub(super) fn encode(
    p: &mut Program,
    (format, cast): (FloatFormat, Cast),
    magnitude: Magnitude,
    [negative, binades]: [Value; 2],
) -> Value {
    let mantissa_bits = format.mantissa_bits();
    // The last place of this number is one step.
    let magic = UNIT_MAGIC * exp2(format.min_exponent() - mantissa_bits as i32) as f32;
    let sum = match magnitude {
        Magnitude::Exact(magnitude) => p.fadd(magnitude, magic),
        Magnitude::Short([dividend, reciprocal]) => {
            let fine_magic = magic * exp2(-SHORT_FRACTION_BITS) as f32;
            let addend = p.constant(Type::I32, fine_magic);
            let on_grid = p.push(Op::MulAdd, &[dividend, reciprocal, addend]);
            p.fadd(on_grid, magic - fine_magic)
        }
    };
    let steps = p.sub(sum, magic);
    let steps = p.snarrow(steps, Type::I16);
    let exponent = p.ushr(binades, BINADE.ilog2() - mantissa_bits);
    let unbounded = p.add(steps, exponent);
    let byte = p.unarrow(unbounded, Type::I8);
    let code = p.umin(byte, format.max_code());
    with_sign(p, format, cast, code, negative)
}
