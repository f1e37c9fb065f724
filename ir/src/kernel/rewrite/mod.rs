//! Rewrites of tile programs. Each states its conditions, and none changes a result.

mod chain;
mod fast_decode;
mod fast_encode;
mod simplify;

use super::Value;
use super::tile::{Op, Program};
use crate::format::exp2;
use crate::math::{Binary, Comparison};
use simplify::simplified;

pub fn rewrite(program: &Program) -> Program {
    let simple = program.translate(|simple, value, args| simplified(simple, program[value].op.clone(), args));
    let guarded = simple.translate(|guarded, value, args| {
        let general = guarded.push(simple[value].op.clone(), args);
        let fast = fast_decode::apply(guarded, general).or_else(|| fast_encode::apply(guarded, general));
        fast.map_or(general, |fast| guarded.push(Op::Guard, &[fast.condition, fast.value, general]))
    });
    guarded.pruned()
}

/// A cheaper way to a value, and the condition under which it is right.
struct FastPath {
    condition: Value,
    value: Value,
}

/// Shorthands for the instructions that rewrites add.
impl Program {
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

    fn is_zero(&mut self, value: Value) -> Value {
        let zero = self.number(0.0);
        self.compare(Comparison::Eq, value, zero)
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
