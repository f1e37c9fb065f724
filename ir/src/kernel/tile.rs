//! The tile program: f32 arithmetic, with casts and reductions kept whole.

use std::fmt;

use super::{Dialect, Port, Value};
use crate::loops::Variable;
use crate::math::{Binary, Comparison, Extreme, Level, Unary};
use crate::rotation::Rotation;
use crate::scope::Scope;
use crate::{Cast, Dtype, FloatFormat, Format, IntFormat, Rounding, Specials};

pub type Program = super::Program<Op>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    F32,
    Bool,
    /// A code of that many bits.
    Code(u32),
}

/// The largest magnitude that rounding by a magic addition takes, as a power of two.
pub const MAGNITUDE_LIMIT_EXPONENT: i32 = 100;

/// The largest magnitude that [`Op::EncodeSmall`] takes, as a power of two.
pub const SMALL_LIMIT_EXPONENT: i32 = 21;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// A code of that many bits, from a port that has one at that level.
    Load(Port, Level, u32),
    /// The bits of an f32.
    Number(u32),
    Truth(bool),
    Unary(Unary),
    Binary(Binary),
    Compare(Comparison),
    Not,
    And,
    Or,
    /// `(condition, if_true, if_false)`.
    Select,
    Reduce(Extreme, Scope),
    /// A leaf of one of the program's loops.
    Variable(Variable, Level),
    Decode(Format),
    /// A stochastic cast draws the element's random bits.
    Encode(Format, Cast),
    /// The greater of two values whose sign bits are clear, or NaN if either is.
    GreaterMagnitude,
    /// From a signed 32-bit integer.
    FromInt,
    /// [`Rotation::apply`] on the whole run that the element lies in.
    Rotate(Rotation),
    /// [`Rotation::undo`] on the whole run that the element lies in.
    Unrotate(Rotation),
    /// `(value, parts...)`: the value, limited to the type's finite range wherever all the parts
    /// are finite. NaN stays.
    Saturate(Dtype),

    // The operations below come from rewrites alone.
    /// `(condition, fast, slow)`: `slow`, which `fast` equals wherever `condition` holds.
    Guard,
    /// Whether the sign bit is set. It may be for a NaN.
    SignBit,
    /// Whether the value is above zero. It may be for a NaN.
    Positive,
    /// `(magnitude, negative)`: a saturating `Encode` of a value given as a magnitude and a sign.
    ///
    /// The magnitude must be +0 or more, and under nearest even at most
    /// 2^[`MAGNITUDE_LIMIT_EXPONENT`].
    EncodeMagnitude(FloatFormat, Cast),
    /// `(bf16 code, factor)`: a saturating `Encode` of their product, which only moves the
    /// exponent.
    ///
    /// The code must be finite, and the factor a power of two within [`encode_shifts`].
    EncodeShifted(FloatFormat, Cast),
    /// `EncodeShifted` for an f16 code, a factor within [`F16_SHIFTS`], and a format with a
    /// mantissa and four or more exponent bits.
    EncodeShiftedF16(FloatFormat, Cast),
    /// `(bf16 code, start)`: how many whole binades the code's magnitude lies above the bf16 code
    /// `start`, or 0, in the place of an exponent field.
    BinadesAbove,
    /// `(bf16 code, binades)`: the code's magnitude, halved that many times.
    Lowered,
    /// `(magnitude, negative, binades)`: `EncodeMagnitude` under nearest even, of the magnitude
    /// doubled that many times.
    ///
    /// The magnitude must round to at most twice the format's least normal, and unless `binades` is
    /// 0, not fall short of the least normal by a quarter of a step.
    EncodeLowered(FloatFormat, Cast),
    /// `(16-bit code, thresholds...)`: the code whose magnitude is the number of thresholds that
    /// the input's magnitude exceeds, with the input's sign. With `adds_zero`, -0 counts as
    /// positive. NaN is not allowed.
    ///
    /// The last `repeating` thresholds also stand for themselves plus each multiple of a bf16
    /// binade.
    EncodeByThresholds {
        format: FloatFormat,
        cast: Cast,
        adds_zero: bool,
        repeating: usize,
    },
    /// `(code, condition)`: the code before it if the condition holds, and else the same.
    StepBack,
    /// `(code, factor)`: the bf16 code of the code's value times the factor.
    ///
    /// The factor must be a power of two within [`decode_shifts`].
    DecodeShifted(FloatFormat),
    /// An `Encode` of a finite value. IEEE's cast to bf16 or f16 takes the others too, and gives
    /// any NaN for NaN.
    EncodeNumber(Format, Cast),
    /// An `Encode` of a value whose magnitude is at most 2^[`SMALL_LIMIT_EXPONENT`].
    EncodeSmall(IntFormat, Cast),
    /// The nearest even bf16 to a value that is not NaN.
    RoundToBf16,
    /// `RoundToBf16` for a value that is no tie either.
    RoundUntiedToBf16,
    /// The value with the last four bits of its mantissa cleared.
    Shorten,
    /// The magnitude of a finite value.
    FiniteAbs,
    /// The value of the code that a value is cast to, for a cast that [`rounds_in_place`].
    Round(Format, Cast),
    /// `a * b + c`, rounded once.
    MulAdd,
}

/// The exponents of the factors that `EncodeShifted` takes. They leave bf16's subnormals at least
/// eight binades below the format's normal values, where their missing implicit bit cannot matter.
pub fn encode_shifts(format: FloatFormat) -> (i32, i32) {
    (-126, 118 + format.min_exponent())
}

/// The exponents of the factors that `EncodeShiftedF16` takes.
pub const F16_SHIFTS: (i32, i32) = (-126, MAGNITUDE_LIMIT_EXPONENT - 16);

/// The exponents of the factors that `DecodeShifted` takes. They keep every nonzero product normal
/// in bf16.
pub fn decode_shifts(format: FloatFormat) -> (i32, i32) {
    let least = format.min_exponent() - format.mantissa_bits() as i32;
    (
        (-126 - least).max(-126),
        (127 - format.max_exponent()).min(127),
    )
}

/// Whether the format is signed, fits a byte, and has at most 16 subnormals, all of them normal in
/// bf16.
pub fn widens_to_bf16(format: FloatFormat) -> bool {
    let least = format.min_exponent() - format.mantissa_bits() as i32;
    format.is_signed() && format.bits() <= 8 && format.mantissa_bits() <= 4 && least >= -126
}

/// Whether adding and subtracting a magic number rounds to the format, with no code in between.
pub fn rounds_in_place(format: &Format, cast: Cast) -> bool {
    cast.rounding == Rounding::NearestEven
        && match *format {
            Format::Int(_) => true,
            Format::Float(float) => {
                let is_moderate = float.max_exponent() < MAGNITUDE_LIMIT_EXPONENT
                    && float.min_exponent() > -MAGNITUDE_LIMIT_EXPONENT;
                is_moderate
                    && float.saturates_under(cast)
                    && float.is_signed()
                    && float.has_zero()
                    && float.mantissa_bits() > 0
                    && float.bits() <= 16
            }
            Format::Codebook(_) => false,
        }
}

impl Dialect for Op {
    type Type = Type;

    fn result_type(&self, operands: &[Type]) -> Option<Type> {
        use Type::{Bool, Code, F32};
        Some(match (self, operands) {
            (Self::Load(_, _, bits), []) => Code(*bits),
            (Self::Number(_) | Self::Variable(..), [])
            | (Self::FromInt, [Code(32)])
            | (
                Self::Unary(_)
                | Self::Reduce(..)
                | Self::Rotate(_)
                | Self::Unrotate(_)
                | Self::RoundToBf16
                | Self::RoundUntiedToBf16
                | Self::Round(..)
                | Self::Shorten
                | Self::FiniteAbs,
                [F32],
            )
            | (Self::Binary(_) | Self::GreaterMagnitude, [F32, F32])
            | (Self::MulAdd, [F32, F32, F32]) => F32,
            (Self::Saturate(_), [F32, parts @ ..]) if parts.iter().all(|&ty| ty == F32) => F32,
            (Self::Truth(_), [])
            | (Self::Compare(_), [F32, F32])
            | (Self::SignBit | Self::Positive, [F32]) => Bool,
            (Self::Not, [Bool]) | (Self::And | Self::Or, [Bool, Bool]) => Bool,
            (Self::Select | Self::Guard, [Bool, a, b]) if a == b => *a,
            (Self::Decode(format), [Code(bits)]) if *bits == format.bits() => F32,
            (Self::Encode(format, _) | Self::EncodeNumber(format, _), [F32]) => Code(format.bits()),
            (Self::EncodeMagnitude(format, _), [F32, Bool]) => Code(format.bits()),
            (Self::BinadesAbove, [Code(16), Code(16)]) => Code(16),
            (Self::Lowered, [Code(16), Code(16)]) => F32,
            (Self::EncodeLowered(format, _), [F32, Bool, Code(16)]) => Code(format.bits()),
            (Self::EncodeSmall(format, _), [F32]) => Code(format.bits()),
            (
                Self::EncodeShifted(format, _) | Self::EncodeShiftedF16(format, _),
                [Code(16), F32],
            ) => Code(format.bits()),
            (
                Self::EncodeByThresholds {
                    format, repeating, ..
                },
                codes,
            ) if codes.len() > *repeating && codes.iter().all(|&ty| ty == Code(16)) => {
                Code(format.bits())
            }
            (Self::StepBack, [code @ Code(_), Bool]) => *code,
            (Self::DecodeShifted(format), [Code(bits), F32]) if *bits == format.bits() => Code(16),
            _ => return None,
        })
    }

    fn own_level(&self) -> Option<Level> {
        match self {
            Self::Load(_, level, _) | Self::Variable(_, level) => Some(*level),
            Self::Reduce(_, scope) => Some(scope.level()),
            Self::Encode(_, cast) | Self::EncodeNumber(_, cast) | Self::EncodeSmall(_, cast)
                if cast.rounding == Rounding::Stochastic =>
            {
                Some(Level::Element)
            }
            _ => None,
        }
    }

    fn is_storable(ty: Type) -> bool {
        matches!(ty, Type::Code(_))
    }

    fn is_reduction(&self) -> bool {
        matches!(self, Self::Reduce(..))
    }

    fn is_guard(&self) -> bool {
        *self == Self::Guard
    }
}

impl Program {
    pub(super) fn number(&mut self, number: f32) -> Value {
        self.push(Op::Number(number.to_bits()), &[])
    }

    pub(super) fn as_number(&self, value: Value) -> Option<f32> {
        if let Op::Number(bits) = self[value].op {
            Some(f32::from_bits(bits))
        } else {
            None
        }
    }

    /// Whether the value comes from a format that has neither infinity nor NaN.
    pub(super) fn is_always_finite(&self, value: Value) -> bool {
        match self[value].op {
            Op::Decode(Format::Float(format)) => format.specials() == Specials::None,
            // Codes beyond the last entry are NaN.
            Op::Decode(Format::Codebook(ref codebook)) => codebook.values().len().is_power_of_two(),
            Op::Decode(Format::Int(_)) => true,
            _ => false,
        }
    }

    /// Whether every magnitude that the value can take is a power of two, zero, infinite or NaN.
    pub(super) fn is_power_of_two(&self, value: Value) -> bool {
        let unproven = |value: Value| {
            let inst = &self[value];
            let keeps_powers = |format: &Format| matches!(format, Format::Float(float) if float.infinity_code().is_some());
            match &inst.op {
                Op::Number(bits) => {
                    let number = f32::from_bits(*bits);
                    (number.is_nan() || Unary::Pow2Floor.apply(number) == number).then_some(&[][..])
                }
                Op::Unary(Unary::Pow2Floor | Unary::Pow2Ceil) => Some(&[][..]),
                Op::Decode(Format::Float(float)) if float.mantissa_bits() == 0 => Some(&[][..]),
                Op::Unary(Unary::Neg | Unary::Abs) => Some(&inst.args[..]),
                Op::Binary(
                    Binary::Mul | Binary::Div | Binary::Quotient | Binary::Min | Binary::Max,
                ) => Some(&inst.args[..]),
                Op::Binary(Binary::ScaleB | Binary::CopySign) => Some(&inst.args[..1]),
                Op::Select => Some(&inst.args[1..]),
                Op::Decode(format) if matches!(&self[inst.args[0]].op, Op::Encode(same, _) if same == format) => {
                    Some(&inst.args[..])
                }
                Op::Encode(format, Cast::IEEE) if keeps_powers(format) => Some(&inst.args[..]),
                _ => None,
            }
        };
        let premises = self.reachable([value], |value, _| unproven(value).unwrap_or_default());
        premises.into_iter().all(|value| unproven(value).is_some())
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::F32 => f.write_str("f32"),
            Self::Bool => f.write_str("bool"),
            Self::Code(bits) => write!(f, "code{bits}"),
        }
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut encode = |name: &str, format: Format, cast: &Cast| {
            let zero = if cast.negative_zero { "" } else { ", no -0" };
            write!(
                f,
                "{name}[{format}, {}, {}{zero}]",
                cast.rounding, cast.overflow
            )
        };
        match self {
            Self::Encode(format, cast) => encode("encode", format.clone(), cast),
            Self::EncodeNumber(format, cast) => encode("encode_number", format.clone(), cast),
            Self::EncodeMagnitude(format, cast) => {
                encode("encode_magnitude", (*format).into(), cast)
            }
            Self::EncodeShifted(format, cast) => encode("encode_shifted", (*format).into(), cast),
            Self::EncodeShiftedF16(format, cast) => {
                encode("encode_shifted_f16", (*format).into(), cast)
            }
            Self::EncodeSmall(format, cast) => encode("encode_small", Format::Int(*format), cast),
            Self::Round(format, cast) => encode("round", format.clone(), cast),
            Self::EncodeLowered(format, cast) => encode("encode_lowered", (*format).into(), cast),
            Self::BinadesAbove => f.write_str("binades_above"),
            Self::Lowered => f.write_str("lowered"),
            Self::Variable(variable, _) => variable.fmt(f),
            Self::RoundToBf16 => f.write_str("round_to_bf16"),
            Self::RoundUntiedToBf16 => f.write_str("round_untied_to_bf16"),
            Self::Shorten => f.write_str("shorten"),
            Self::FiniteAbs => f.write_str("finite_abs"),
            Self::EncodeByThresholds {
                format,
                cast,
                adds_zero,
                repeating,
            } => {
                encode("encode_by_thresholds", (*format).into(), cast)?;
                write!(
                    f,
                    "[{repeating} repeating{}]",
                    if *adds_zero { ", adds zero" } else { "" }
                )
            }
            Self::GreaterMagnitude => f.write_str("greater_magnitude"),
            Self::FromInt => f.write_str("from_int"),
            Self::Rotate(rotation) => write!(f, "rotate[{rotation}]"),
            Self::Unrotate(rotation) => write!(f, "unrotate[{rotation}]"),
            Self::Saturate(dtype) => write!(f, "saturate[{dtype}]"),
            Self::MulAdd => f.write_str("mul_add"),
            Self::StepBack => f.write_str("step_back"),
            Self::Load(port, ..) => write!(f, "load[{port}]"),
            Self::Number(bits) => write!(f, "{:?}", f32::from_bits(*bits)),
            Self::Truth(truth) => write!(f, "{truth}"),
            Self::Unary(op) => write!(f, "{op}"),
            Self::Binary(op) => write!(f, "{op}"),
            Self::Compare(op) => write!(f, "{op}"),
            Self::Not => f.write_str("not"),
            Self::And => f.write_str("and"),
            Self::Or => f.write_str("or"),
            Self::Select => f.write_str("select"),
            Self::Reduce(reduction, _) => write!(f, "reduce[{reduction}]"),
            Self::Decode(format) => write!(f, "decode[{format}]"),
            Self::Guard => f.write_str("guard"),
            Self::SignBit => f.write_str("sign_bit"),
            Self::Positive => f.write_str("positive"),
            Self::DecodeShifted(format) => write!(f, "decode_shifted[{}]", Format::from(*format)),
        }
    }
}
