//! Recognizes element expressions that only scale and round the input.
//!
//! With factors that are not negative, such a chain is odd and monotone. So it can run on magnitudes while the
//! sign travels apart, and its result for a tile's amax bounds its result for every element of the tile.

use super::{short_division, simplified};
use crate::kernel::Value;
use crate::kernel::tile::{Op, Program};
use crate::math::{Binary, Comparison, Level, Unary};
use crate::{Cast, Format};

/// Fast paths run a chain several times over.
pub(super) const MAX_STEPS: usize = 8;

#[derive(Clone, Debug)]
pub(super) enum Step {
    /// `Mul`, `Div` or `Quotient`, by a value that the whole tile shares.
    Scale(Binary, Value),
    /// A `Div` or `Quotient` that [`short_division`] has taken over.
    ShortDivision(Binary, Value),
    /// To a format that keeps infinity, NaN and signs.
    Round(Format),
    /// Turns -0 into +0.
    AddZero,
}

pub(super) struct Chain {
    /// The decoded input that the chain starts from.
    pub x: Value,
    pub steps: Vec<Step>,
}

/// A chain's result in two halves.
pub(super) struct Split {
    pub magnitude: Value,
    pub negative: Value,
}

impl Chain {
    pub fn ending_in(program: &Program, mut value: Value) -> Option<Self> {
        let varies = |value: Value| program[value].level == Level::Element;
        let is_zero = |value: Value| program[value].op == Op::Number(0);
        let mut steps = Vec::new();
        loop {
            let (step, source) = match (&program[value].op, &program[value].args[..]) {
                (Op::Decode(_), &[code]) if matches!(program[code].op, Op::Load(_, Level::Element, _)) => {
                    break;
                }
                _ if let Some((format, exact)) = as_rounding(program, value) => (Step::Round(format), exact),
                (&Op::Binary(op @ (Binary::Mul | Binary::Div | Binary::Quotient)), &[a, b]) if !varies(b) => {
                    (Step::Scale(op, b), a)
                }
                (Op::Binary(Binary::Mul), &[a, b]) if !varies(a) => (Step::Scale(Binary::Mul, a), b),
                (Op::Binary(Binary::Add), &[a, zero] | &[zero, a]) if is_zero(zero) => (Step::AddZero, a),
                _ => return None,
            };
            if steps.len() == MAX_STEPS {
                return None;
            }
            steps.push(step);
            value = source;
        }
        steps.reverse();
        Some(Self { x: value, steps })
    }

    /// Leaves out each factor that is 1 unless some value is zero or infinite. Returns where that changes nothing.
    pub fn drop_rescues(&mut self, program: &mut Program, amax: Option<Value>) -> Value {
        let mut holds = program.push(Op::Truth(true), &[]);
        self.steps.retain(|step| {
            let &Step::Scale(Binary::Mul, factor) = step else { return true };
            let Some((mut is_idle, rescue)) = as_rescue(program, factor) else { return true };
            if let Some(amax) = amax.filter(|_| rescue > 0.0 && rescue.is_finite()) {
                let all_zeros = program.is_zero(amax);
                is_idle = program.either(is_idle, all_zeros);
            }
            holds = program.both(holds, is_idle);
            false
        });
        holds
    }

    /// The factor, if the chain is one multiplication or division by a power of two, or nothing at all. It is
    /// not finite, or zero, wherever the reciprocal of a divisor is inexact.
    pub fn power_of_two_factor(&self, program: &mut Program) -> Option<Value> {
        let one = program.number(1.0);
        match self.steps[..] {
            [] => Some(one),
            [Step::Scale(Binary::Mul, factor)] if program.is_power_of_two(factor) => Some(factor),
            [Step::Scale(_, divisor)] if program.is_power_of_two(divisor) => {
                Some(program.binary(Binary::Div, one, divisor))
            }
            _ => None,
        }
    }

    /// The factors and divisors, unless the chain also rounds.
    pub fn factors_without_rounding(&self) -> Option<Vec<Value>> {
        let factors = self
            .steps
            .iter()
            .filter_map(|step| if let Step::Scale(_, factor) = *step { Some(factor) } else { None });
        self.steps.iter().all(|step| !matches!(step, Step::Round(_))).then(|| factors.collect())
    }

    pub fn adds_zero(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::AddZero))
    }

    /// Whether no factor has its sign bit set.
    pub fn keeps_signs(&self, program: &mut Program) -> Value {
        let mut holds = program.push(Op::Truth(true), &[]);
        for step in &self.steps {
            if let Step::Scale(_, factor) | Step::ShortDivision(_, factor) = *step {
                let negative = simplified(program, Op::SignBit, &[factor]);
                let positive = simplified(program, Op::Not, &[negative]);
                holds = program.both(holds, positive);
            }
        }
        holds
    }

    /// The chain's result for a magnitude. It is right under the same conditions as [`split`](Self::split).
    pub fn magnitude(&self, program: &mut Program, magnitude: Value) -> Value {
        let negative = program.push(Op::Truth(false), &[]);
        self.apply(program, Split { magnitude, negative }, Program::rounded).magnitude
    }

    /// The chain's result for the element. It is right where the chain [keeps signs](Self::keeps_signs) and the
    /// element is finite, and the magnitude is not NaN.
    pub fn split(&self, program: &mut Program) -> Split {
        let is_f16 = program[self.x].op == Op::Decode(Format::F16);
        let abs = if is_f16 { Op::FiniteAbs } else { Op::Unary(Unary::Abs) };
        let [magnitude, negative] = [abs, Op::SignBit].map(|op| program.push(op, &[self.x]));
        self.apply(program, Split { magnitude, negative }, Program::rounded_number)
    }

    fn apply(
        &self,
        program: &mut Program,
        Split { mut magnitude, mut negative }: Split,
        round: fn(&mut Program, &Format, Value) -> Value,
    ) -> Split {
        for step in &self.steps {
            let mut positive_if_zero = None;
            let divide =
                if matches!(step, Step::ShortDivision(..)) { short_division::divide } else { divide };
            match *step {
                Step::Scale(Binary::Mul, factor) => {
                    magnitude = program.binary(Binary::Mul, magnitude, factor)
                }
                Step::Scale(Binary::Quotient, divisor) | Step::ShortDivision(Binary::Quotient, divisor) => {
                    let (is_zero, infinity) = (program.is_zero(divisor), program.number(f32::INFINITY));
                    let nonzero_divisor = simplified(program, Op::Select, &[is_zero, infinity, divisor]);
                    magnitude = divide(program, magnitude, nonzero_divisor);
                    positive_if_zero = Some(divisor);
                }
                Step::Scale(_, divisor) | Step::ShortDivision(_, divisor) => {
                    magnitude = divide(program, magnitude, divisor)
                }
                Step::Round(ref format) => magnitude = round(program, format, magnitude),
                Step::AddZero => positive_if_zero = Some(magnitude),
            }
            if let Some(value) = positive_if_zero {
                let is_nonzero = program.push(Op::Positive, &[value]);
                negative = program.both(negative, is_nonzero);
            }
        }
        Split { magnitude, negative }
    }
}

/// The format and the exact value, if this one is rounded to a format that keeps infinity, NaN and signs.
pub(super) fn as_rounding(program: &Program, value: Value) -> Option<(Format, Value)> {
    let Op::Decode(format @ Format::Float(float)) = &program[value].op else { return None };
    let code = &program[program[value].args[0]];
    (code.op == Op::Encode(format.clone(), Cast::IEEE)
        && float.is_signed()
        && float.infinity_code().is_some())
    .then(|| (format.clone(), code.args[0]))
}

/// For a choice between 1 and another number, which only a value that is zero or infinite gets: where it is 1, and the
/// other number.
fn as_rescue(program: &mut Program, factor: Value) -> Option<(Value, f32)> {
    let (Op::Select, &[condition, if_true, if_false]) = (&program[factor].op, &program[factor].args[..])
    else {
        return None;
    };
    let (&Op::Compare(comparison), &[a, b]) = (&program[condition].op, &program[condition].args[..]) else {
        return None;
    };
    let [a, b, if_true, if_false] = [a, b, if_true, if_false].map(|value| program.as_number(value));
    let is_extreme = |number| matches!(number, Some(0.0 | f32::INFINITY));
    let is_rare = match comparison {
        Comparison::Eq | Comparison::Ne if is_extreme(a) || is_extreme(b) => comparison == Comparison::Eq,
        Comparison::Le if b == Some(0.0) => true,
        Comparison::Lt if a == Some(0.0) || b == Some(f32::INFINITY) => false,
        _ => return None,
    };
    match (is_rare, if_true?, if_false?) {
        (true, rescue, 1.0) => Some((simplified(program, Op::Not, &[condition]), rescue)),
        (false, 1.0, rescue) => Some((condition, rescue)),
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
