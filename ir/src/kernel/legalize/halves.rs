//! A tile's work in lanes of 16 bits or fewer, for values that are *bf16 magnitudes*: f32s whose sign
//! bit and low half are clear, in a NaN too. Such values order as their high halves do.
//!
//! The amax of bf16 input is one, and so are most powers of two. So an E8M0 scale, and the guards
//! that test it, need no f32 lanes at all.

use super::shifted::BINADE;
use crate::kernel::Value;
use crate::kernel::lane::{Program, Type};
use crate::kernel::tile::{self, Op};
use crate::math::{Binary, Comparison, Extreme, Level, Unary};
use crate::{FloatFormat, Format};

const INFINITY: u32 = 0x7f80;
/// How far [`is_magnitude`] looks back.
const DEPTH: usize = 4;

/// The value's expansion, if it has one in narrow lanes. `operand` gives the lanes of any earlier
/// value's operands.
pub(super) fn expand(
    p: &mut Program,
    source: &tile::Program,
    value: Value,
    operand: &impl Fn(Value, usize) -> Option<Value>,
) -> Option<Value> {
    let inst = &source[value];
    if inst.level != Level::Tile || !source.loops.is_empty() {
        return None;
    }
    let are_magnitudes =
        |values: &[Value]| values.iter().all(|&own| is_magnitude(source, own, DEPTH));
    let half = |p: &mut Program, position: usize| Some(p.high_half(operand(value, position)?));
    let magnitude = match (&inst.op, &inst.args[..]) {
        (&Op::Encode(Format::Float(FloatFormat::E8M0), cast), &[scaled])
            if FloatFormat::E8M0.saturates_under(cast) =>
        {
            let (floor, binades) = as_lowered_floor(source, scaled)?;
            are_magnitudes(&source[floor].args).then_some(())?;
            let magnitude = p.high_half(operand(floor, 0)?);
            return Some(exponent_less(p, magnitude, binades));
        }
        (&Op::Compare(comparison), both @ &[_, second]) if are_magnitudes(both) => {
            let (a, b) = (half(p, 0)?, half(p, 1)?);
            return compare(p, comparison, [a, b], is_constant(source, second));
        }
        _ if !are_magnitudes(&[value]) => return None,
        (Op::Binary(Binary::Div), &[_, divisor]) => reciprocal(p, operand(divisor, 0)?),
        (Op::Binary(Binary::Min), _) => {
            let (a, limit) = (half(p, 0)?, half(p, 1)?);
            let is_nan = p.sgt(a, INFINITY);
            let kept = p.and(a, is_nan);
            let least = p.smin(a, limit);
            p.smax(least, kept)
        }
        (Op::Select, _) => {
            let mask = p.mask(operand(value, 0)?, Type::I16);
            let (a, b) = (half(p, 1)?, half(p, 2)?);
            p.select(mask, a, b)
        }
        _ => return None,
    };
    Some(p.left_align(magnitude))
}

fn is_magnitude(source: &tile::Program, value: Value, depth: usize) -> bool {
    let inst = &source[value];
    let is_own = |&operand: &Value| depth > 0 && is_magnitude(source, operand, depth - 1);
    // Only a tile's values are computed here. Elsewhere a NaN may have any bits.
    match (&inst.op, &inst.args[..]) {
        (&Op::Number(bits), _) => bits & 0x8000_ffff == 0 && bits >> 16 <= INFINITY,
        _ if inst.level != Level::Tile => false,
        (Op::Reduce(Extreme::Amax, _), &[x]) => source[x].op == Op::Decode(Format::BF16),
        (Op::Binary(Binary::Div), &[one, divisor]) => {
            source.as_number(one) == Some(1.0) && source[divisor].op == Op::Decode(Format::E8M0)
        }
        (Op::Binary(Binary::Min), [a, limit]) => {
            is_own(a) && is_own(limit) && is_constant(source, *limit)
        }
        (Op::Select, [_, choices @ ..]) => choices.iter().all(is_own),
        _ => false,
    }
}

/// Whether the value is a constant or a choice between two. As a magnitude it is then no NaN.
fn is_constant(source: &tile::Program, value: Value) -> bool {
    let is_number = |&value: &Value| source.as_number(value).is_some();
    is_number(&value)
        || source[value].op == Op::Select && source[value].args[1..].iter().all(is_number)
}

/// A `pow2_floor` and a count of binades, if the value is the one halved so many times.
fn as_lowered_floor(source: &tile::Program, value: Value) -> Option<(Value, u32)> {
    let (Op::Binary(Binary::Mul), &[floor, factor]) = (&source[value].op, &source[value].args[..])
    else {
        return None;
    };
    let bits = source.as_number(factor)?.to_bits();
    let field = bits >> 23;
    (source[floor].op == Op::Unary(Unary::Pow2Floor)
        && bits == field << 23
        && (1..=127).contains(&field))
    .then(|| (floor, 127 - field))
}

/// The saturating E8M0 code of a magnitude's binade, halved so many times.
fn exponent_less(p: &mut Program, magnitude: Value, binades: u32) -> Value {
    let field = p.ushr(magnitude, BINADE.ilog2());
    let field = p.unarrow(field, Type::I8);
    let code = p.usub_sat(field, binades);
    let is_special = p.eq(field, 0xff);
    let nan_if_special = p.or(code, is_special);
    // The code before NaN's is the largest number's.
    let is_infinite = p.eq(magnitude, INFINITY);
    let minus_one_if_infinite = p.mask(is_infinite, Type::I8);
    p.add(nan_if_special, minus_one_if_infinite)
}

/// The bf16 bits of 1 over an E8M0 code's value.
fn reciprocal(p: &mut Program, code: Value) -> Value {
    let largest = p.constant(Type::I8, 254);
    let field = p.sub(largest, code);
    // The largest code gives the subnormal 2^-127, and the next NaN. Both set the first mantissa bit.
    let at_most_largest = p.umin(code, largest);
    let is_last = p.eq(at_most_largest, largest);
    let mantissa = p.and(is_last, 0x80);
    let doubled = p.join(mantissa, field);
    p.ushr(doubled, 1)
}

fn compare(
    p: &mut Program,
    comparison: Comparison,
    [a, b]: [Value; 2],
    is_number: bool,
) -> Option<Value> {
    let holds = match comparison {
        Comparison::Eq => p.eq(a, b),
        Comparison::Lt => p.sgt(b, a),
        Comparison::Le => {
            let exceeds = p.sgt(a, b);
            p.not(exceeds)
        }
        Comparison::Ne => return None,
    };
    if is_number {
        return Some(holds);
    }
    let is_nan = p.sgt(b, INFINITY);
    Some(p.and_not(holds, is_nan))
}
