//! Recognizes element expressions that only scale and round the input.
//!
//! With factors that are not negative, such a chain is odd and monotone. So it can run on
//! magnitudes while the sign travels apart, and its result for a tile's amax bounds its result for
//! every element of the tile.

use super::{short_division, simplified};
use crate::kernel::Value;
use crate::kernel::tile::{Op, Program};
use crate::math::{Binary, Comparison, Level, Unary};
use crate::{Cast, FloatFormat, Format};

/// Fast paths run a chain several times over.
pub(super) const MAX_LINKS: usize = 8;

#[derive(Clone, Debug)]
pub(super) enum ChainLink {
    /// `Mul`, `Div` or `Quotient`, by a value that the whole tile shares.
    Scale(Binary, Value),
    /// A `Div` or `Quotient` that [`short_division`] has taken over.
    ShortDivision(Binary, Value),
    /// To a format that keeps infinity, NaN and signs.
    Round(Format),
    /// Turns -0 into +0.
    AddZero,
}

/// The operations from the input to the value that is cast, in order: `bf16(x / scale) + 0` has
/// three links.
pub(super) struct ScalingChain {
    /// The decoded input that the chain starts from.
    pub x: Value,
    pub links: Vec<ChainLink>,
}

/// A chain's result, with its sign apart.
pub(super) struct SignMagnitude {
    pub magnitude: Value,
    pub negative: Value,
}

impl ScalingChain {
    pub fn ending_in(program: &Program, mut value: Value) -> Option<Self> {
        let varies = |value: Value| program[value].level == Level::Element;
        let is_zero = |value: Value| program[value].op == Op::Number(0);
        let mut links = Vec::new();
        loop {
            let (link, source) = match (&program[value].op, &program[value].args[..]) {
                (Op::Decode(_), &[code])
                    if matches!(program[code].op, Op::Load(_, Level::Element, _)) =>
                {
                    break;
                }
                _ if let Some((format, exact)) = as_rounding(program, value) => {
                    (ChainLink::Round(format), exact)
                }
                (&Op::Binary(op @ (Binary::Mul | Binary::Div | Binary::Quotient)), &[a, b])
                    if !varies(b) =>
                {
                    (ChainLink::Scale(op, b), a)
                }
                (Op::Binary(Binary::Mul), &[a, b]) if !varies(a) => {
                    (ChainLink::Scale(Binary::Mul, a), b)
                }
                (Op::Binary(Binary::Add), &[a, zero] | &[zero, a]) if is_zero(zero) => {
                    (ChainLink::AddZero, a)
                }
                _ => return None,
            };
            if links.len() == MAX_LINKS {
                return None;
            }
            links.push(link);
            value = source;
        }
        links.reverse();
        Some(Self { x: value, links })
    }

    /// Leaves out each [fallback factor](as_fallback_factor). Returns the condition under which
    /// that changes nothing.
    pub fn drop_fallback_factors(&mut self, program: &mut Program, amax: Option<Value>) -> Value {
        let mut holds = program.push(Op::Truth(true), &[]);
        self.links.retain(|link| {
            let &ChainLink::Scale(Binary::Mul, factor) = link else {
                return true;
            };
            let Some((mut is_harmless, fallback)) = as_fallback_factor(program, factor) else {
                return true;
            };
            if let Some(amax) = amax.filter(|_| fallback > 0.0 && fallback.is_finite()) {
                let all_zeros = program.is_zero(amax);
                is_harmless = program.either(is_harmless, all_zeros);
            }
            holds = program.both(holds, is_harmless);
            false
        });
        holds
    }

    /// Replaces a leading division of bf16 input by a [`short_division`], if nothing finer than
    /// bf16 is made of the quotient. Returns the condition under which that is right.
    pub fn use_short_division(
        &mut self,
        program: &mut Program,
        format: FloatFormat,
        cast: Cast,
    ) -> Option<Value> {
        let [
            ChainLink::Scale(op @ (Binary::Div | Binary::Quotient), divisor),
            ref rest @ ..,
        ] = self.links[..]
        else {
            return None;
        };
        let only_rounds = match rest {
            [] => true,
            [ChainLink::Round(to)] | [ChainLink::Round(to), ChainLink::AddZero] => {
                *to == Format::BF16
            }
            _ => false,
        };
        if program[self.x].op != Op::Decode(Format::BF16) || !only_rounds {
            return None;
        }
        let condition = short_division::condition(program, divisor, format, cast)?;
        self.links[0] = ChainLink::ShortDivision(op, divisor);
        Some(condition)
    }

    /// The factor, if the chain is one multiplication or division by a power of two, or nothing at
    /// all. It is not finite, or zero, wherever the reciprocal of a divisor is inexact.
    pub fn power_of_two_factor(&self, program: &mut Program) -> Option<Value> {
        let one = program.number(1.0);
        match self.links[..] {
            [] => Some(one),
            [ChainLink::Scale(Binary::Mul, factor)] if program.is_power_of_two(factor) => {
                Some(factor)
            }
            [ChainLink::Scale(_, divisor)] if program.is_power_of_two(divisor) => {
                Some(program.binary(Binary::Div, one, divisor))
            }
            _ => None,
        }
    }

    /// The factors and divisors.
    fn factors(&self) -> Vec<Value> {
        let factors = self.links.iter().filter_map(|link| match *link {
            ChainLink::Scale(_, factor) | ChainLink::ShortDivision(_, factor) => Some(factor),
            _ => None,
        });
        factors.collect()
    }

    /// The factors and divisors, unless the chain also rounds.
    pub fn factors_without_rounding(&self) -> Option<Vec<Value>> {
        let rounds = self
            .links
            .iter()
            .any(|link| matches!(link, ChainLink::Round(_)));
        (!rounds).then(|| self.factors())
    }

    /// Whether the factors and divisors are positive, and so moderate that together they move no
    /// value by more than this many binades.
    pub fn has_factors_within(&self, program: &mut Program, binades: i32) -> Value {
        let factors = self.factors();
        let limit = binades / factors.len().max(1) as i32;
        let mut holds = program.push(Op::Truth(true), &[]);
        for factor in factors {
            let is_in_range = program.is_between_powers(factor, (-limit, limit));
            holds = program.both(holds, is_in_range);
        }
        holds
    }

    pub fn adds_zero(&self) -> bool {
        self.links
            .iter()
            .any(|link| matches!(link, ChainLink::AddZero))
    }

    /// Whether no factor has its sign bit set.
    pub fn keeps_signs(&self, program: &mut Program) -> Value {
        let mut holds = program.push(Op::Truth(true), &[]);
        for factor in self.factors() {
            let negative = simplified(program, Op::SignBit, &[factor]);
            let positive = simplified(program, Op::Not, &[negative]);
            holds = program.both(holds, positive);
        }
        holds
    }

    /// The chain's result for a magnitude. It is right under the same conditions as
    /// [`split`](Self::split).
    pub fn magnitude(&self, program: &mut Program, magnitude: Value) -> Value {
        let negative = program.push(Op::Truth(false), &[]);
        self.apply(
            program,
            SignMagnitude {
                magnitude,
                negative,
            },
            Program::rounded,
        )
        .magnitude
    }

    /// The chain's result for the element. It is right where the chain [keeps
    /// signs](Self::keeps_signs) and the element is finite, and the magnitude is not NaN.
    pub fn split(&self, program: &mut Program) -> SignMagnitude {
        let is_f16 = program[self.x].op == Op::Decode(Format::F16);
        let abs = if is_f16 {
            Op::FiniteAbs
        } else {
            Op::Unary(Unary::Abs)
        };
        let magnitude = program.push(abs, &[self.x]);
        self.split_from(program, magnitude)
    }

    /// [`split`](Self::split), with another magnitude for the element.
    pub fn split_from(&self, program: &mut Program, magnitude: Value) -> SignMagnitude {
        let negative = program.push(Op::SignBit, &[self.x]);
        self.apply(
            program,
            SignMagnitude {
                magnitude,
                negative,
            },
            Program::rounded_number,
        )
    }

    fn apply(
        &self,
        program: &mut Program,
        SignMagnitude {
            mut magnitude,
            mut negative,
        }: SignMagnitude,
        round: fn(&mut Program, &Format, Value) -> Value,
    ) -> SignMagnitude {
        for link in &self.links {
            let mut positive_if_zero = None;
            let divide = if matches!(link, ChainLink::ShortDivision(..)) {
                short_division::divide
            } else {
                divide
            };
            match *link {
                ChainLink::Scale(Binary::Mul, factor) => {
                    magnitude = program.binary(Binary::Mul, magnitude, factor)
                }
                ChainLink::Scale(Binary::Quotient, divisor)
                | ChainLink::ShortDivision(Binary::Quotient, divisor) => {
                    // `Quotient` by zero is +0, which dividing by infinity gives without a test of
                    // each element.
                    let is_zero = program.is_zero(divisor);
                    let infinity = program.number(f32::INFINITY);
                    let nonzero_divisor =
                        simplified(program, Op::Select, &[is_zero, infinity, divisor]);
                    magnitude = divide(program, magnitude, nonzero_divisor);
                    positive_if_zero = Some(divisor);
                }
                ChainLink::Scale(_, divisor) | ChainLink::ShortDivision(_, divisor) => {
                    magnitude = divide(program, magnitude, divisor)
                }
                ChainLink::Round(ref format) => magnitude = round(program, format, magnitude),
                ChainLink::AddZero => positive_if_zero = Some(magnitude),
            }
            if let Some(value) = positive_if_zero {
                let is_nonzero = program.push(Op::Positive, &[value]);
                negative = program.both(negative, is_nonzero);
            }
        }
        SignMagnitude {
            magnitude,
            negative,
        }
    }
}

/// The format and the exact value, if this one is rounded to a format that keeps infinity, NaN and
/// signs.
pub(super) fn as_rounding(program: &Program, value: Value) -> Option<(Format, Value)> {
    let Op::Decode(format @ Format::Float(float)) = &program[value].op else {
        return None;
    };
    let code = &program[program[value].args[0]];
    (code.op == Op::Encode(format.clone(), Cast::IEEE)
        && float.is_signed()
        && float.infinity_code().is_some())
    .then(|| (format.clone(), code.args[0]))
}

/// Recognizes a *fallback factor*, such as `select(scale == 0, pow2(100), 1)`: it is 1 unless some
/// value is zero or infinite. Returns the condition under which it is 1, and its other value.
fn as_fallback_factor(program: &mut Program, factor: Value) -> Option<(Value, f32)> {
    let (Op::Select, &[condition, if_true, if_false]) =
        (&program[factor].op, &program[factor].args[..])
    else {
        return None;
    };
    let (&Op::Compare(comparison), &[a, b]) =
        (&program[condition].op, &program[condition].args[..])
    else {
        return None;
    };
    let [a, b, if_true, if_false] = [a, b, if_true, if_false].map(|value| program.as_number(value));
    let is_extreme = |number| matches!(number, Some(0.0 | f32::INFINITY));
    let is_rare = match comparison {
        Comparison::Eq | Comparison::Ne if is_extreme(a) || is_extreme(b) => {
            comparison == Comparison::Eq
        }
        Comparison::Le if b == Some(0.0) => true,
        Comparison::Lt if a == Some(0.0) || b == Some(f32::INFINITY) => false,
        _ => return None,
    };
    match (is_rare, if_true?, if_false?) {
        (true, fallback, 1.0) => Some((simplified(program, Op::Not, &[condition]), fallback)),
        (false, 1.0, fallback) => Some((condition, fallback)),
        _ => None,
    }
}

/// The reciprocal of a power of two is exact, or else infinite, which makes the result not finite.
fn divide(program: &mut Program, magnitude: Value, divisor: Value) -> Value {
    if !program.is_power_of_two(divisor) {
        return program.binary(Binary::Div, magnitude, divisor);
    }
    let one = program.number(1.0);
    let reciprocal = program.binary(Binary::Div, one, divisor);
    program.binary(Binary::Mul, magnitude, reciprocal)
}
