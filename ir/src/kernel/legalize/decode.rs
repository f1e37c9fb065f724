//! From codes to f32.

use super::builder::{EXPONENT, SIGN};
use super::encode::only_shortens_f32;
use super::integer;
use crate::kernel::Value;
use crate::kernel::lane::{Program, Type};
use crate::kernel::tile::widens_to_bf16;
use crate::{Cast, FloatFormat, Format, Specials};

/// One look-up serves codes of up to this many bits.
pub(super) const TABLE_BITS: u32 = 4;

pub(super) fn decode(p: &mut Program, format: &Format, code: Value) -> Value {
    match *format {
        Format::Int(int) if int.bits() > TABLE_BITS => integer::decode(p, int, code),
        Format::Float(float) if float.bits() > TABLE_BITS => self::float(p, float, code),
        _ => {
            let values: Vec<f32> = (0..1 << format.bits())
                .map(|code| format.decode(code))
                .collect();
            from_table(p, &values, code)
        }
    }
}

/// `values[index]`, one byte at a time.
pub(super) fn from_table(p: &mut Program, values: &[f32], index: Value) -> Value {
    let [low, high] = [0, 16].map(|shift| {
        let halves: Vec<u16> = values
            .iter()
            .map(|value| (value.to_bits() >> shift) as u16)
            .collect();
        let [low, high] = byte_planes(p, &halves, index);
        p.join(low, high)
    });
    p.join(low, high)
}

/// The low and high bytes of `entries[index]`, or zeros past the end.
pub(super) fn byte_planes(p: &mut Program, entries: &[u16], index: Value) -> [Value; 2] {
    [0, 1].map(|plane| {
        let mut byte = p.constant(Type::I8, 0);
        for (page, entries) in entries.chunks(16).enumerate() {
            let table = std::array::from_fn(|at| {
                entries
                    .get(at)
                    .map_or(0, |entry| entry.to_le_bytes()[plane])
            });
            // An index on another page wraps or stays past 15, and so finds 0.
            let index = p.sub(index, 16 * page as u32);
            let found = p.lookup(table, index);
            byte = p.or(byte, found);
        }
        byte
    })
}

fn float(p: &mut Program, format: FloatFormat, code: Value) -> Value {
    if widens_to_bf16(format) {
        let mut bits = finite_to_bf16(p, format, code);
        if let Some(is_special) = is_special(p, format, code) {
            let is_special = p.mask(is_special, Type::I16);
            bits = with_specials(p, format, bits, is_special);
        }
        return p.left_align(bits);
    }
    let at_top = p.left_align(code);
    let aligned = p.shl(at_top, p[code].ty.bits() - format.bits());
    if only_shortens_f32(format, Cast::IEEE) {
        return aligned;
    }
    let magnitude_code = if format.is_signed() {
        p.and(code, format.magnitude_mask())
    } else {
        code
    };
    let mut value = magnitude(p, format, magnitude_code);
    if format.specials() == Specials::Fnuz {
        let is_nan = p.eq(aligned, SIGN);
        value = p.or(value, is_nan);
    }
    let sign = p.and(aligned, SIGN);
    if format.is_signed() {
        p.or(value, sign)
    } else {
        value
    }
}

/// The value of a code without its sign bit.
pub(super) fn magnitude(p: &mut Program, format: FloatFormat, code: Value) -> Value {
    let value = finite_magnitude(p, format, code);
    if format.max_code() == format.magnitude_mask() {
        return value;
    }
    let wide = p.zero_extend(code, Type::I32);
    let is_special = p.sgt(wide, format.max_code());
    with_specials(p, format, value, is_special)
}

pub(super) fn finite_magnitude(p: &mut Program, format: FloatFormat, code: Value) -> Value {
    let wide = p.zero_extend(code, Type::I32);
    let aligned = p.shl(wide, 23 - format.mantissa_bits());
    let mut value = p.add(aligned, (127 - format.bias()) << 23);
    if format.has_zero() && format.bias() < 127 {
        // `value` reads every code as normal. A subnormal's true value is `2 * value - min_normal`,
        // which is the smaller of the two exactly where `value` is below `min_normal`.
        let doubled = p.add(aligned, (128 - format.bias()) << 23);
        let subnormal = p.fsub(doubled, format.min_normal());
        value = p.umin(value, subnormal);
    } else if !format.has_zero() && format.bias() == 127 {
        // Code 0 is 2^-127, an f32 subnormal, where the shift gave 0.
        value = p.smax(value, format.decode(0));
    }
    value
}

/// Sets the exponent of f32 or bf16 bits to all ones where the code is not a number, and for NaN
/// the mantissa too.
fn with_specials(p: &mut Program, format: FloatFormat, bits: Value, is_special: Value) -> Value {
    let exponent = EXPONENT >> (32 - p[bits].ty.bits());
    let ones = if format.infinity_code().is_some() {
        p.and(is_special, exponent)
    } else {
        is_special
    };
    p.or(bits, ones)
}

/// Where a byte's code is infinity or NaN, if any can be.
pub(super) fn is_special(p: &mut Program, format: FloatFormat, code: Value) -> Option<Value> {
    match format.specials() {
        Specials::None => None,
        Specials::Fnuz => Some(p.eq(code, format.sign_mask())),
        Specials::Nan | Specials::Ieee => {
            let magnitude = p.and(code, format.magnitude_mask());
            Some(p.sgt(magnitude, format.max_code()))
        }
    }
}

/// The sign of a byte's code, in the top bit.
pub(super) fn sign_byte(p: &mut Program, format: FloatFormat, code: Value) -> Value {
    let negative = if format.bits() == 8 {
        code
    } else {
        p.sgt(code, format.magnitude_mask())
    };
    p.and(negative, 0x80)
}

/// The bf16 bits of a finite code, for a format that [widens to bf16](widens_to_bf16).
pub(super) fn finite_to_bf16(p: &mut Program, format: FloatFormat, code: Value) -> Value {
    let exact = |code: u32| (format.decode(code).to_bits() >> 16) as u16;
    if format.bits() <= TABLE_BITS {
        let [low, high] = byte_planes(
            p,
            &(0..1 << format.bits()).map(exact).collect::<Vec<_>>(),
            code,
        );
        return p.join(low, high);
    }
    // Treat every code as normal, and correct the first 16, which include the subnormals.
    let shift = 7 - format.mantissa_bits();
    let rebias = (127 - format.bias() as i16) as u16 * 128;
    let correction =
        |code: u32| exact(code).wrapping_sub(rebias.wrapping_add((code << shift) as u16));
    let magnitude = p.and(code, format.magnitude_mask());
    let [low, high] = byte_planes(p, &(0..16).map(correction).collect::<Vec<_>>(), magnitude);
    let sign = sign_byte(p, format, code);
    // Flipping the top bit of the correction flips that of the sum.
    let high = p.xor(high, sign);
    let correction = p.join(low, high);
    let wide = p.zero_extend(magnitude, Type::I16);
    let aligned = p.shl(wide, shift);
    let as_normal = p.add(aligned, u32::from(rebias));
    p.add(as_normal, correction)
}
