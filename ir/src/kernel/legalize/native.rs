//! Casts through a target's own conversions, where they give the very same bits.

use super::builder::SIGN;
use crate::format::exp2;
use crate::kernel::lane::{Op, Program};
use crate::kernel::{Excess, Target, Value};
use crate::{Cast, FloatFormat, Rounding, Specials};

pub(super) fn decode(
    p: &mut Program,
    target: &Target,
    format: FloatFormat,
    code: Value,
) -> Option<Value> {
    target.conversion(format)?;
    Some(if format == FloatFormat::BF16 {
        p.left_align(code)
    } else {
        p.push(Op::FromFormat(format), &[code])
    })
}

/// The value of an IEEE cast's code. Which NaN it is does not matter.
pub(super) fn rounded(
    p: &mut Program,
    target: &Target,
    format: FloatFormat,
    value: Value,
) -> Option<Value> {
    target
        .conversion(format)
        .filter(|conversion| conversion.excess == Excess::Overflows)?;
    let code = p.push(Op::ToFormat(format), &[value]);
    decode(p, target, format, code)
}

/// The cast of a value that is not NaN.
pub(super) fn encode(
    p: &mut Program,
    target: &Target,
    format: FloatFormat,
    cast: Cast,
    value: Value,
) -> Option<Value> {
    let conversion = target
        .conversion(format)
        .filter(|_| cast.rounding == Rounding::NearestEven)?;
    let value = match (format.saturates_under(cast), conversion.excess) {
        (true, Excess::Saturates) | (false, Excess::Overflows) => value,
        (true, _) => clamped(p, value, format.max()),
        (false, _) => return None,
    };
    let code = p.push(Op::ToFormat(format), &[value]);
    if cast.negative_zero || format.specials() == Specials::Fnuz {
        return Some(code);
    }
    let is_negative_zero = p.eq(code, format.sign_mask());
    Some(p.and_not(code, is_negative_zero))
}

/// Limits the magnitude of a value that is not NaN.
pub(super) fn clamped(p: &mut Program, value: Value, limit: f32) -> Value {
    // Positive values order as signed integers do, and negative ones' magnitudes as unsigned
    // integers.
    let below_limit = p.smin(value, limit);
    p.umin(below_limit, SIGN | limit.to_bits())
}

/// The nearest even code of a magnitude within the format's range, through the conversion of
/// another byte format. With the same mantissa, and scaled so that their subnormals coincide, the
/// two have the same codes.
pub(super) fn encode_like(
    p: &mut Program,
    target: &Target,
    format: FloatFormat,
    magnitude: Value,
) -> Option<Value> {
    let like = target
        .conversions
        .iter()
        .map(|conversion| conversion.format)
        .find(|like| {
            like.bits() == 8
                && like.mantissa_bits() == format.mantissa_bits()
                && like.max_code() >= format.max_code()
        })?;
    let scaled = p.fmul(magnitude, exp2(format.bias() - like.bias()) as f32);
    Some(p.push(Op::ToFormat(like), &[scaled]))
}
