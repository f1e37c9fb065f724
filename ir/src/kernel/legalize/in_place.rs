//! Rounds to a format without making a code, so that all lanes stay 32 bits wide.

use super::builder::{EXPONENT, SIGN};
use super::rounding::INTEGER_MAGIC;
use crate::kernel::Value;
use crate::kernel::lane::Program;
use crate::{Cast, FloatFormat, Format, IntFormat, Specials};

/// The cast must be one that [rounds in place](crate::kernel::tile::rounds_in_place).
pub(super) fn round(p: &mut Program, format: &Format, cast: Cast, value: Value) -> Value {
    match *format {
        Format::Int(int) => integer(p, int, value),
        Format::Float(float) => self::float(p, float, cast, value),
        Format::Codebook(_) => unreachable!("a codebook does not round in place"),
    }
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
    let magnitude = p.abs(value);
    let clamped = p.umin(magnitude, format.max());
    let binade = p.and(clamped, EXPONENT);
    let binade = p.smax(binade, format.min_normal());
    let magic = p.add(binade, (23 - format.mantissa_bits()) << 23);
    let sum = p.fadd(clamped, magic);
    let rounded = p.fsub(sum, magic);
    let sign = p.and(value, SIGN);
    let mut signed = p.or(rounded, sign);
    if !cast.negative_zero || format.specials() == Specials::Fnuz {
        signed = p.fadd(signed, 0.0);
    }
    let is_nan = p.is_nan(value);
    match format.decode(format.encode(f64::NAN, cast)) {
        for_nan if for_nan.is_nan() => p.or(signed, is_nan),
        for_nan if for_nan.to_bits() == 0 => p.and_not(signed, is_nan),
        for_nan => p.select(is_nan, for_nan, signed),
    }
}
