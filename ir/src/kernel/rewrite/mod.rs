//! Rewrites of tile programs. Each states its conditions, and none changes a result.
//!
//! [`simplify`] holds for every input. The other modules find a [`FastPath`]: a cheaper way to a value that is right
//! only under conditions, such as a finite amax. The general way stays beside it, as
//! `guard(condition, fast, general)`. A condition on a tile's amax or scale costs one test for the
//! whole tile, so rewrites prefer those.

mod chain;
mod division;
mod fast_decode;
mod fast_encode;
mod fast_integer;
mod fast_number;
mod in_loops;
mod in_range;
mod lowering;
mod short_division;
mod simplify;
mod thresholds;

use super::tile::{Op, Program};
use super::{Registers, Target, Value};
use crate::format::exp2;
use crate::math::{Binary, Comparison, Level, Unary};
use crate::{Cast, Format};
use simplify::simplified;

/// Each fast path searches the program, so without a limit the time could grow with the square of
/// its size.
const MAX_FAST_PATHS: usize = 8;

pub fn rewrite(program: &Program, target: &Target) -> Program {
    let simple = program
        .translate(|simple, value, args| simplified(simple, program[value].op.clone(), args))
        .pruned();
    let casts_elements = |program: &Program, value: Value| {
        matches!(program[value].op, Op::Encode(..)) && program[value].level == Level::Element
    };
    match target.registers {
        _ if !simple.loops.is_empty() => in_loops::apply(&simple),
        Registers::Portable => in_loops::apply(&simple),
        Registers::Vectors | Registers::VectorsWithoutTables => {
            guarded(&simple, casts_elements, |program, cast| {
                fast_decode::apply(program, cast)
                    .or_else(|| in_range::apply(program, cast))
                    .or_else(|| fast_encode::apply(program, cast, target))
                    .or_else(|| fast_integer::apply(program, cast, target))
            })
        }
        Registers::Words => {
            let with_casts = guarded(&simple, casts_elements, |program, cast| {
                in_range::apply(program, cast)
                    .or_else(|| fast_number::apply(program, cast))
                    .or_else(|| fast_integer::apply(program, cast, target))
            });
            guarded(
                &with_casts,
                |program, value| division::operands(program, value).is_some(),
                division::apply,
            )
        }
    }
}

/// Lets a program's casts to the input's types give any NaN, which saves a GPU three instructions
/// for each. It is for results that only a later step reads, since inputs have any NaN too.
pub(super) fn with_any_nan(program: &Program) -> Program {
    program.translate(|result, value, args| match program[value].op.clone() {
        Op::Encode(format @ (Format::BF16 | Format::F16), Cast::IEEE) => {
            result.push(Op::EncodeNumber(format, Cast::IEEE), args)
        }
        op => result.push(op, args),
    })
}

/// Gives the last candidates the fast paths that `find` has for them.
fn guarded(
    program: &Program,
    is_candidate: impl Fn(&Program, Value) -> bool,
    find: impl Fn(&mut Program, Value) -> Option<FastPath>,
) -> Program {
    let candidates = program
        .values()
        .rev()
        .filter(|&value| is_candidate(program, value));
    let candidates: Vec<Value> = candidates.take(MAX_FAST_PATHS).collect();
    let guarded = program.translate(|guarded, value, args| {
        let general = guarded.push(program[value].op.clone(), args);
        let fast = candidates
            .contains(&value)
            .then(|| find(guarded, general))
            .flatten();
        let Some(FastPath { conditions, value }) = fast else {
            return general;
        };
        conditions.into_iter().fold(value, |fast, condition| {
            simplified(guarded, Op::Guard, &[condition, fast, general])
        })
    });
    guarded.pruned()
}

/// A cheaper way to a value, and the conditions under which it is right. Each gets a guard of its
/// own.
struct FastPath {
    conditions: Vec<Value>,
    value: Value,
}

impl FastPath {
    /// Adds to the first condition if that is of the same level, since each guard takes a test of
    /// its own.
    fn require(&mut self, program: &mut Program, condition: Value) {
        let first = self.conditions[0];
        if program[first].level == program[condition].level {
            self.conditions[0] = program.both(first, condition);
        } else {
            self.conditions.push(condition);
        }
    }
}

/// Shorthands for the instructions that rewrites add.
impl Program {
    fn unary(&mut self, op: Unary, a: Value) -> Value {
        simplified(self, Op::Unary(op), &[a])
    }

    fn rounded(&mut self, format: &Format, a: Value) -> Value {
        let code = self.push(Op::Encode(format.clone(), Cast::IEEE), &[a]);
        self.push(Op::Decode(format.clone()), &[code])
    }

    /// [`rounded`](Self::rounded) for a value that is not NaN.
    fn rounded_number(&mut self, format: &Format, a: Value) -> Value {
        if *format == Format::BF16 {
            self.push(Op::RoundToBf16, &[a])
        } else {
            self.rounded(format, a)
        }
    }

    fn either(&mut self, a: Value, b: Value) -> Value {
        simplified(self, Op::Or, &[a, b])
    }

    fn binary(&mut self, op: Binary, a: Value, b: Value) -> Value {
        simplified(self, Op::Binary(op), &[a, b])
    }

    fn compare(&mut self, op: Comparison, a: Value, b: Value) -> Value {
        simplified(self, Op::Compare(op), &[a, b])
    }

    fn both(&mut self, a: Value, b: Value) -> Value {
        simplified(self, Op::And, &[a, b])
    }

    fn power_of_two(&mut self, exponent: i32) -> Value {
        self.number(exp2(exponent) as f32)
    }

    fn is_finite(&mut self, magnitude: Value) -> Value {
        let infinity = self.number(f32::INFINITY);
        self.compare(Comparison::Lt, magnitude, infinity)
    }

    fn is_zero(&mut self, value: Value) -> Value {
        let zero = self.number(0.0);
        self.compare(Comparison::Eq, value, zero)
    }

    /// False for NaN.
    fn is_between_powers(&mut self, value: Value, (least, greatest): (i32, i32)) -> Value {
        let is_large_enough = self.at_least_power(value, least);
        let is_small_enough = self.at_most_power(value, greatest);
        self.both(is_large_enough, is_small_enough)
    }

    /// False for NaN.
    fn at_most_power(&mut self, value: Value, exponent: i32) -> Value {
        let limit = self.power_of_two(exponent);
        self.compare(Comparison::Le, value, limit)
    }

    /// False for NaN.
    fn at_least_power(&mut self, value: Value, exponent: i32) -> Value {
        let limit = self.power_of_two(exponent);
        self.compare(Comparison::Le, limit, value)
    }
}
