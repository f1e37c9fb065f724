//! The operations of recipe expressions, each with its definition on scalars.

use crate::format::{exp2, floor_log2};
use crate::named_enum;
use crate::sum::SumOrder;

named_enum! {
    /// An operation from a number to a number.
    pub enum Unary as "operation" {
        Neg = "neg",
        Abs = "abs",
        Sqrt = "sqrt",
        Rint = "rint",
        Trunc = "trunc",
        Floor = "floor",
        Ceil = "ceil",
        Pow2Floor = "pow2_floor",
        Pow2Ceil = "pow2_ceil",
        LogB = "logb",
        Exp = "exp",
        /// The 23 fraction bits as a whole number, or 0 for NaN.
        Mantissa = "mantissa",
    }
}

impl Unary {
    pub fn apply(self, a: f32) -> f32 {
        let magnitude = f64::from(a).abs();
        let has_exponent = a.is_finite() && a != 0.0;
        match self {
            Self::Neg => -a,
            Self::Abs => a.abs(),
            Self::Sqrt => a.sqrt(),
            Self::Exp => crate::exp::exp(a),
            Self::Mantissa if a.is_nan() => 0.0,
            Self::Mantissa => (a.to_bits() % (1 << 23)) as f32,
            Self::Rint => a.round_ties_even(),
            Self::Trunc => a.trunc(),
            Self::Floor => a.floor(),
            Self::Ceil => a.ceil(),
            Self::Pow2Floor | Self::Pow2Ceil if !has_exponent => a,
            Self::Pow2Floor | Self::Pow2Ceil => {
                let floor = exp2(floor_log2(magnitude));
                let power = if self == Self::Pow2Ceil && floor < magnitude {
                    floor * 2.0
                } else {
                    floor
                };
                (power as f32).copysign(a)
            }
            Self::LogB if has_exponent => floor_log2(magnitude) as f32,
            Self::LogB if a == 0.0 => f32::NEG_INFINITY,
            Self::LogB => a.abs(),
        }
    }
}

named_enum! {
    /// An operation from two numbers to a number.
    pub enum Binary as "operation" {
        Add = "add",
        Sub = "sub",
        Mul = "mul",
        Div = "div",
        /// Division that gives +0 where the divisor is zero.
        Quotient = "quotient",
        Min = "min",
        Max = "max",
        CopySign = "copysign",
        ScaleB = "scaleb",
    }
}

impl Binary {
    pub fn apply(self, a: f32, b: f32) -> f32 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Quotient if b == 0.0 => 0.0,
            Self::Div | Self::Quotient => a / b,
            Self::Min | Self::Max | Self::ScaleB if a.is_nan() || b.is_nan() => f32::NAN,
            Self::Min => std::cmp::min_by(a, b, f32::total_cmp),
            Self::Max => std::cmp::max_by(a, b, f32::total_cmp),
            Self::CopySign if b.is_nan() => a.abs(),
            Self::CopySign => a.copysign(b),
            Self::ScaleB => (f64::from(a) * exp2(b.clamp(-400.0, 400.0) as i32)) as f32,
        }
    }
}

named_enum! {
    /// An IEEE comparison: only `Ne` holds for NaN.
    pub enum Comparison as "comparison" {
        Eq = "eq",
        Ne = "ne",
        Lt = "lt",
        Le = "le",
    }
}

impl Comparison {
    pub fn apply(self, a: f32, b: f32) -> bool {
        match self {
            Self::Eq => a == b,
            Self::Ne => a != b,
            Self::Lt => a < b,
            Self::Le => a <= b,
        }
    }
}

named_enum! {
    /// A reduction that picks one of its terms. It gives NaN if any of them is NaN.
    pub enum Extreme as "extreme" {
        Amax = "amax",
        Min = "min",
        Max = "max",
        /// The first term of largest magnitude, with its sign.
        Peak = "peak",
    }
}

impl Extreme {
    /// The result for these terms, if there are any.
    pub fn of(self, terms: impl IntoIterator<Item = f32>) -> Option<f32> {
        terms
            .into_iter()
            .fold(None, |so_far, next| Some(self.fold(so_far, next)))
    }

    /// The result for the terms so far, if there were any, followed by `next`.
    pub fn fold(self, so_far: Option<f32>, next: f32) -> f32 {
        let so_far = so_far.unwrap_or(next);
        match self {
            Self::Amax => Binary::Max.apply(so_far.abs(), next.abs()),
            Self::Min => Binary::Min.apply(so_far, next),
            Self::Max => Binary::Max.apply(so_far, next),
            Self::Peak if next.is_nan() || next.abs() > so_far.abs() => next,
            Self::Peak => so_far,
        }
    }
}

/// One number from a term for each member of a scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    Extreme(Extreme),
    Sum(SumOrder),
    /// The sum of 1 for each term.
    Count,
}

named_enum! {
    /// How often a value changes, from least to most.
    pub enum Level as "level" {
        Constant = "constant",
        Tensor = "tensor",
        Tile = "tile",
        Element = "element",
    }
}
