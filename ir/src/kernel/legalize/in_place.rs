//! Rounds without making a code, and takes magnitudes, so that all lanes stay 32 bits wide.

use super::builder::{EXPONENT, SIGN};
use super::rounding::INTEGER_MAGIC;
use crate::kernel::Value;
use crate::kernel::lane::{IntOp, Op, Program, Type};
use crate::{Cast, FloatFormat, Format, IntFormat, Specials};

/// The cast must be one that [rounds in place](crate::kernel::tile::rounds_in_place).
pub(super) fn round(p: &mut Program, format: &Format, cast: Cast, value: Value) -> Value {
    match *format {
        Format::Int(int) => integer(p, int, value),
        Format::Float(float) => self::float(p, float, cast, value),
        Format::Codebook(_) => unreachable!("a codebook does not round in place"),
    }
}

/// [`Program::abs`] would mask a bf16 before it is widened, but a fit keeps it widened.
pub(super) fn abs(p: &mut Program, value: Value) -> Value {
    let mask = p.constant(Type::I32, !SIGN);
    p.push(Op::Int(IntOp::And), &[value, mask])
}

fn integer(p: &mut Program, format: IntFormat, value: Value) -> Value {
    // `fgreater` gives its second operand for NaN, which is right if that is zero.
    let is_nan = p.is_nan(value);
    let number = if format.min() == 0 {
        value
    } else {
        p.and_not(value, is_nan)
    };
    let clamped = p.fgreater(number, format.min() as f32);
    let clamped = p.flesser(clamped, format.max() as f32);
    let sum = p.fadd(clamped, INTEGER_MAGIC);
    p.fsub(sum, INTEGER_MAGIC)
}

/// Adds a magic number whose last place is the format's step at that magnitude.
fn float(p: &mut Program, format: FloatFormat, cast: Cast, value: Value) -> Value {
    // Each of these gives its second operand for NaN, which stays or becomes the largest value.
    let [least, largest] =
        [-format.max(), format.max()].map(|n| p.constant(Type::I32, n.to_bits()));
    let limited = if format.nan_code().is_some() {
        p.flesser(largest, value)
    } else {
        p.flesser(value, largest)
    };
    let clamped = p.fgreater(least, limited);
    let binade = p.and(clamped, EXPONENT);
    let binade = p.smax(binade, format.min_normal());
    // It is half as large again, so that a negative value leaves it in its binade.
    let magic = p.add(binade, (23 - format.mantissa_bits()) << 23 | 1 << 22);
    let sum = p.fadd(clamped, magic);
    let rounded = p.fsub(sum, magic);
    if !cast.negative_zero || format.specials() == Specials::Fnuz {
        return rounded;
    }
    let sign = p.and(clamped, SIGN);
    p.or(rounded, sign)
}
