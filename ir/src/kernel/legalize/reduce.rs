//! Reductions, as the greatest of integer keys that are made from the elements' codes.

use super::builder::{EXPONENT, SIGN};
use super::decode::decode;
use crate::FloatFormat;
use crate::kernel::Value;
use crate::kernel::lane::{Fold, Op, Program, Type};
use crate::math::Extreme;
use crate::scope::Scope;

/// The reduction of the values of `code`, whose IEEE format fills its lane.
pub(super) fn reduce(
    p: &mut Program,
    reduction: Extreme,
    scope: Scope,
    format: FloatFormat,
    code: Value,
) -> Value {
    let winner = match reduction {
        // NaN has the greatest magnitude bits, so it wins.
        Extreme::Amax => {
            let key = p.and(code, format.magnitude_mask());
            p.push(Op::Reduce(Fold::Max, scope), &[key])
        }
        Extreme::Max => greatest(p, scope, format, code, 0),
        Extreme::Min => greatest(p, scope, format, code, -1),
        Extreme::Peak => peak(p, scope, code),
    };
    decode(p, &format.into(), winner)
}

/// The greatest code by value, or with `flip` all ones the least; a NaN if there is one.
fn greatest(p: &mut Program, scope: Scope, format: FloatFormat, code: Value, flip: i32) -> Value {
    // Reverses the order of the negative codes, so that codes order as their values do. It is its
    // own inverse.
    let reorder = |p: &mut Program, bits: Value| {
        let negative = p.sshr(bits, format.bits() - 1);
        let reversal = p.and(negative, format.magnitude_mask());
        p.xor(bits, reversal)
    };
    // NaNs lie at both ends of that order. Those at the low end wrap around to the high one:
    //
    //     ordered   -NaN  -inf ... -0  +0 ... +inf  +NaN
    //     key             -inf ... -0  +0 ... +inf  +NaN  -NaN
    let nans_of_one_sign = format.magnitude_mask() - (format.max_code() + 1);
    let ordered = reorder(p, code);
    let key = if flip == 0 {
        p.sub(ordered, nans_of_one_sign)
    } else {
        // `!ordered - nans_of_one_sign` in one operation: the complement reverses the order.
        let top = p.constant(p[code].ty, !nans_of_one_sign);
        p.sub(top, ordered)
    };
    let best = p.push(Op::Reduce(Fold::Max, scope), &[key]);
    let flipped = p.add(best, nans_of_one_sign);
    let ordered = p.xor(flipped, flip);
    reorder(p, ordered)
}

/// The first value of the greatest magnitude, with its sign.
///
/// The key is `(magnitude + 1) << 1 | sign`, with the top bit flipped so that it orders as a signed
/// integer. The 1 makes zero beat the fold's neutral key, and the fold ignores the sign in the
/// lowest bit.
fn peak(p: &mut Program, scope: Scope, code: Value) -> Value {
    const OFFSET: u32 = SIGN + 2;
    let bits = p.left_align(code);
    let mut magnitude = p.abs(bits);
    if p[code].ty == Type::I32 {
        // The largest NaN's key would wrap around.
        magnitude = p.smin(magnitude, EXPONENT + 1);
    }
    let doubled = p.shl(magnitude, 1);
    let sign = p.ushr(bits, 31);
    let key = p.add(doubled, OFFSET);
    let key = p.or(key, sign);
    let best = p.push(Op::Reduce(Fold::FirstMax, scope), &[key]);

    let doubled = p.sub(best, OFFSET);
    let magnitude = p.ushr(doubled, 1);
    let sign = p.shl(best, 31);
    let bits = p.or(magnitude, sign);
    if p[code].ty == Type::I32 {
        bits
    } else {
        p.high_half(bits)
    }
}
