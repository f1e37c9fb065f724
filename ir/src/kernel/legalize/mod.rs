//! Expands a tile program into a lane program. All of the kernels' numerics live in these modules.
//!
//! `p` is the lane program being built. A *binade* is the floats from one power of two up to the
//! next, and a *step* is the gap between a format's neighbouring values. These idioms recur:
//!
//! - A true condition is all ones. That is -1, so subtracting it adds one; and a NaN, so `or` with
//!   it makes one.
//! - Floats that are not negative order as their bits do, so integer minima and comparisons work on
//!   magnitudes.
//! - Narrowing saturates, so it also clamps.

mod arithmetic;
mod builder;
mod codebook;
mod decode;
mod encode;
mod fused;
mod halves;
mod in_place;
mod integer;
mod lowered;
mod native;
mod random;
mod reduce;
mod rounding;
mod scalar;
mod shifted;
mod thresholds;
mod words;

use self::lowered::Magnitude;
use super::lane::{self, Type};
use super::tile::{self, Op};
use super::{Registers, Target, Value};
use crate::math::{Binary, Level, Unary};
use crate::{Cast, Dtype, FloatFormat, Format};

/// Bounds compile time and stack use. The largest preset takes a few hundred.
pub const MAX_LANE_OPERATIONS: usize = 8192;

/// `None` if the result would have more than [`MAX_LANE_OPERATIONS`].
pub fn legalize(source: &tile::Program, target: &Target) -> Option<lane::Program> {
    let mut translated = vec![None; source.values().len()];
    let legalized = source.try_translate(|p, value, args| {
        let operand = |of: Value, position: usize| translated[source[of].args[position].index()];
        let result = for_target(p, target, source, value, args, &operand)
            .or_else(|| shortcut(p, source, value, &operand))
            .unwrap_or_else(|| expand(p, source, value, args));
        translated[value.index()] = Some(result);
        (p.values().len() <= MAX_LANE_OPERATIONS)
            .then_some(result)
            .ok_or(())
    });
    legalized.ok().map(|legalized| legalized.pruned())
}

/// A condition is a mask of whatever width computed it; its users convert it to the width that they
/// need.
fn expand(p: &mut lane::Program, source: &tile::Program, value: Value, args: &[Value]) -> Value {
    match source[value].op {
        Op::Load(port, level, bits) => {
            let code = p.push(lane::Op::Load(port, level, Type::holding(bits)), &[]);
            p.and(code, u32::MAX >> (32 - bits))
        }
        Op::Number(bits) => p.constant(Type::I32, bits),
        Op::Truth(truth) => p.constant(Type::I32, -i32::from(truth)),
        Op::Unary(Unary::Abs) if !source.loops.is_empty() => in_place::abs(p, args[0]),
        Op::Unary(op) => arithmetic::unary(p, op, args[0]),
        Op::Binary(op) => arithmetic::binary(p, op, args[0], args[1]),
        Op::Compare(op) => arithmetic::compare(p, op, args[0], args[1]),
        Op::SignBit => p.slt(args[0], 0),
        Op::Positive => {
            let narrow = p.snarrow(args[0], Type::I8);
            p.sgt(narrow, 0)
        }
        Op::Not => p.not(args[0]),
        Op::And | Op::Or => {
            let ty = p[args[0]].ty.min(p[args[1]].ty);
            let a = p.mask(args[0], ty);
            let b = p.mask(args[1], ty);
            if source[value].op == Op::And {
                p.and(a, b)
            } else {
                p.or(a, b)
            }
        }
        Op::Select => {
            let ty = p[args[1]].ty.max(p[args[2]].ty);
            let is_condition = source[value].ty == tile::Type::Bool;
            let [a, b] =
                [args[1], args[2]].map(|arg| if is_condition { p.mask(arg, ty) } else { arg });
            let mask = p.mask(args[0], ty);
            p.select(mask, a, b)
        }
        Op::Guard => {
            let guard_mask = p.not(args[0]);
            p.guard(guard_mask, args[1], args[2])
        }
        Op::Reduce(reduction, scope) => {
            reduce::reduce(p, reduction, scope, FloatFormat::F32, args[0])
        }
        Op::Decode(ref format) => decode::decode(p, format, args[0]),
        Op::Variable(variable, level) => p.push(lane::Op::Variable(variable, level), &[]),
        Op::Round(ref format, cast) => in_place::round(p, format, cast, args[0]),
        Op::GreaterMagnitude => p.smax(args[0], args[1]),
        Op::FromInt => p.float_unary(lane::FloatUnary::FromInt, args[0]),
        Op::Rotate(rotation) => fused::rotate(p, rotation, args[0]),
        Op::Unrotate(rotation) => fused::unrotate(p, rotation, args[0]),
        Op::Saturate(dtype) => {
            let parts = source[value].args.iter().zip(args).skip(1);
            let doubtful = parts
                .filter(|&(&part, _)| !source.is_always_finite(part))
                .map(|(_, &part)| part);
            arithmetic::saturate(p, dtype.format().max(), args[0], doubtful)
        }
        Op::MulAdd => p.push(lane::Op::MulAdd, args),
        Op::Encode(Format::Float(format), cast) | Op::EncodeNumber(Format::Float(format), cast) => {
            let is_power_of_two =
                format.mantissa_bits() == 0 && source.is_power_of_two(source[value].args[0]);
            encode::float(p, format, cast, args[0], is_power_of_two)
        }
        Op::Encode(Format::Int(format), cast) | Op::EncodeNumber(Format::Int(format), cast) => {
            integer::encode(p, format, cast.rounding, args[0])
        }
        Op::Encode(Format::Codebook(ref codebook), cast)
        | Op::EncodeNumber(Format::Codebook(ref codebook), cast) => {
            codebook::encode(p, codebook, cast.rounding, args[0])
        }
        Op::EncodeMagnitude(format, cast) => encode::magnitude(p, format, cast, args[0], args[1]),
        Op::BinadesAbove => lowered::binades_above(p, args[0], args[1]),
        Op::Lowered => lowered::lower(p, args[0], args[1]),
        Op::EncodeLowered(format, cast) => lowered::encode(
            p,
            (format, cast),
            Magnitude::Exact(args[0]),
            [args[1], args[2]],
        ),
        Op::EncodeShifted(format, cast) => shifted::encode(p, format, cast, args[0], args[1]),
        Op::EncodeShiftedF16(format, cast) => {
            shifted::encode_f16(p, format, cast, args[0], args[1])
        }
        Op::EncodeSmall(format, cast) => integer::encode_small(p, format, cast.rounding, args[0]),
        Op::RoundToBf16 => encode::shortened_number(p, FloatFormat::BF16, args[0]),
        Op::RoundUntiedToBf16 => {
            let sum = p.add(args[0], 1 << 15);
            p.and(sum, u32::MAX << 16)
        }
        Op::Shorten => p.and(args[0], -16),
        Op::FiniteAbs => p.abs(args[0]),
        Op::EncodeByThresholds {
            format,
            cast,
            adds_zero,
            repeating,
        } => thresholds::encode(
            p,
            format,
            cast,
            adds_zero,
            args[0],
            args[1..].split_at(args.len() - 1 - repeating),
        ),
        Op::StepBack => {
            let minus_one_if_so = p.mask(args[1], p[args[0]].ty);
            p.add(args[0], minus_one_if_so)
        }
        Op::DecodeShifted(format) => shifted::decode(p, format, args[0], args[1]),
    }
}

/// The expansions that only some targets have.
fn for_target(
    p: &mut lane::Program,
    target: &Target,
    source: &tile::Program,
    value: Value,
    args: &[Value],
    operand: &impl Fn(Value, usize) -> Option<Value>,
) -> Option<Value> {
    let inner = *source[value].args.first()?;
    let has_words = matches!(target.registers, Registers::Words | Registers::Portable);
    if !has_words && let Some(narrow) = halves::expand(p, source, value, operand) {
        return Some(narrow);
    }
    match (&source[value].op, &source[inner].op) {
        (Op::Decode(format @ Format::Float(float)), Op::Encode(same, Cast::IEEE))
            if format == same
                && let Some(rounded) = native::rounded(p, target, *float, operand(inner, 0)?) =>
        {
            Some(rounded)
        }
        (&Op::Decode(Format::Float(format)), _)
            if let Some(value) = native::decode(p, target, format, args[0]) =>
        {
            Some(value)
        }
        (Op::Unary(Unary::Abs) | Op::FiniteAbs, Op::Decode(Format::F16))
            if target.conversion(FloatFormat::F16).is_some() =>
        {
            Some(p.abs(args[0]))
        }
        (Op::Binary(Binary::Div), _) if has_words && source.as_number(inner) == Some(1.0) => {
            let divisor = source[value].args[1];
            let Op::Decode(Format::Float(format)) = source[divisor].op else {
                return None;
            };
            words::reciprocal(p, format, operand(divisor, 0)?)
        }
        (Op::Decode(format), _) if has_words => words::decode(p, target, format, args[0]),
        (&Op::EncodeLowered(format, cast), Op::Shorten) if target.has_vector_fma => {
            let product = source[inner].args[0];
            let factors = (source[product].op == Op::Binary(Binary::Mul))
                .then_some([operand(product, 0)?, operand(product, 1)?])?;
            Some(lowered::encode(
                p,
                (format, cast),
                Magnitude::Short(factors),
                [args[1], args[2]],
            ))
        }
        (Op::RoundToBf16, _) => native::rounded(p, target, FloatFormat::BF16, args[0]),
        (&Op::EncodeSmall(format, _), Op::Binary(Binary::Add))
            if has_words && let Some(own) = integer_beside_zero_point(source, inner) =>
        {
            Some(words::offset_integer(
                p,
                format,
                operand(inner, own)?,
                operand(inner, 1 - own)?,
            ))
        }
        (&Op::EncodeNumber(Format::Int(format), cast) | &Op::EncodeSmall(format, cast), _)
            if has_words =>
        {
            words::finite_to_integer(p, format, cast.rounding, args[0])
        }
        (Op::EncodeNumber(format, cast), _) if has_words => {
            words::encode(p, target, format, *cast, args[0])
        }
        (Op::Encode(format, cast), _) => {
            let number = match *format {
                _ if has_words => words::encode(p, target, format, *cast, args[0])?,
                Format::Float(format) => native::encode(p, target, format, *cast, args[0])?,
                _ => return None,
            };
            if matches!(format, Format::Codebook(_)) {
                // No comparison holds for NaN, which gives it the least value.
                return Some(number);
            }
            let is_nan = p.is_nan(args[0]);
            let mask = p.mask(is_nan, p[number].ty);
            let any = p.select(mask, format.encode(f64::NAN, *cast), number);
            // Codes leave a conversion packed, and choosing among them would take them apart.
            Some(if has_words && p[args[0]].level == Level::Element {
                p.guard(is_nan, number, any)
            } else {
                any
            })
        }
        _ => None,
    }
}

/// Which operand of a sum has been rounded to an integer, if the other is the value of an integer's
/// code.
fn integer_beside_zero_point(source: &tile::Program, sum: Value) -> Option<usize> {
    let op = |position: usize| &source[source[sum].args[position]].op;
    (0..2).find(|&own| {
        matches!(
            op(own),
            Op::Unary(Unary::Rint | Unary::Trunc | Unary::Floor | Unary::Ceil)
        ) && matches!(op(1 - own), Op::Decode(Format::Int(_)))
    })
}

/// Cheaper expansions that look through an operand, mostly to work on a narrow code and not on its
/// f32 value.
fn shortcut(
    p: &mut lane::Program,
    source: &tile::Program,
    value: Value,
    operand: &impl Fn(Value, usize) -> Option<Value>,
) -> Option<Value> {
    let inner = *source[value].args.first()?;
    let is_input_type =
        |format: FloatFormat| Dtype::ALL.iter().any(|dtype| dtype.format() == format);
    Some(match (&source[value].op, &source[inner].op) {
        (&Op::Reduce(reduction, scope), &Op::Decode(Format::Float(format)))
            if is_input_type(format) =>
        {
            reduce::reduce(p, reduction, scope, format, operand(inner, 0)?)
        }
        (Op::SignBit, &Op::Decode(Format::Float(format)))
            if is_input_type(format) && source[inner].level == Level::Element =>
        {
            p.is_negative(operand(inner, 0)?, Type::I8)
        }
        (Op::Binary(Binary::Sub), Op::Unary(Unary::Mantissa)) => {
            let offset = source.as_number(source[value].args[1])?;
            arithmetic::mantissa_less(p, operand(inner, 0)?, offset)?
        }
        (Op::Unary(Unary::Abs), &Op::Decode(Format::F16)) => {
            let magnitude = p.and(operand(inner, 0)?, 0x7fff);
            decode::magnitude(p, FloatFormat::F16, magnitude)
        }
        (Op::FiniteAbs, &Op::Decode(Format::F16)) => {
            let magnitude = p.and(operand(inner, 0)?, 0x7fff);
            decode::finite_magnitude(p, FloatFormat::F16, magnitude)
        }
        (Op::Decode(Format::Float(format)), Op::Encode(Format::Float(same), cast))
            if format == same && encode::only_shortens_f32(*format, *cast) =>
        {
            encode::shortened(p, *format, operand(inner, 0)?)
        }
        (&Op::Encode(Format::Float(format), cast), &Op::Decode(Format::Float(same)))
            if format == same && is_input_type(format) && cast.negative_zero =>
        {
            encode::reencode(p, format, cast, operand(inner, 0)?)
        }
        _ => return None,
    })
}
