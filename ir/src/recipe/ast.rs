//! A recipe as it was written, and its canonical text.

use std::fmt;

use super::diagnostic::Span;
use crate::math::{Level, Reduction};
use crate::rotation::Rotation;
use crate::{Format, Overflow, Part, Per, Rounding, Tile, named_enum};

#[derive(Clone, Debug)]
pub(super) struct Ast {
    pub name: String,
    pub name_span: Span,
    /// Each with the span of its name.
    pub items: Vec<(Item, Span)>,
}

#[derive(Clone, Debug)]
pub(super) enum Item {
    Tile(Tile),
    Format(Format),
    Rounding(Rounding),
    Overflow(Overflow),
    NegativeZero(bool),
    Param(String, Expr),
    Let(String, Expr),
    /// Codes and zero points have no format of their own.
    Stored(Part, Option<FormatRef>, Expr),
    Value(Expr),
    Input(Array),
    Output(Array, Expr),
    X(Option<FormatRef>, Expr),
    Rotation(Rotation),
    ColumnRotation(Rotation),
    Search(String, Vec<Expr>),
}

#[derive(Clone, Debug)]
pub(super) struct Array {
    pub name: String,
    pub format: Option<FormatRef>,
    pub per: Per,
}

#[derive(Clone, Debug)]
pub(super) enum FormatRef {
    Given(Format),
    /// `input`: the type of the tensor that is quantized.
    Input,
    /// `format`: the elements' format.
    Elements,
}

#[derive(Clone, Debug)]
pub(super) struct Expr {
    pub kind: ExprKind,
    pub span: Span,
    pub depth: usize,
}

#[derive(Clone, Debug)]
pub(super) enum ExprKind {
    Number(f32),
    Bool(bool),
    /// A name that the recipe gives.
    Defined(String),
    X,
    Input,
    Stored(Part),
    Reduce(Reduction, Level),
    Limit(FormatRef, Limit),
    Neg(Box<Expr>),
    Not(Box<Expr>),
    Infix(Operator, Box<Expr>, Box<Expr>),
    Call(Call),
}

#[derive(Clone, Debug)]
pub(super) struct Call {
    pub function: Function,
    pub arguments: Vec<Expr>,
    pub format: Option<FormatRef>,
    pub rounding: Option<Rounding>,
}

named_enum! {
    pub(super) enum Limit as "property of a format" {
        Max = "max",
        Min = "min",
        Tiny = "tiny",
        Eps = "eps",
        Emax = "emax",
    }
}

named_enum! {
    pub(super) enum Operator as "operator" {
        Or = "||",
        And = "&&",
        Eq = "==",
        Ne = "!=",
        Lt = "<",
        Le = "<=",
        Gt = ">",
        Ge = ">=",
        Add = "+",
        Sub = "-",
        Mul = "*",
        Div = "/",
    }
}

/// How tightly an expression binds; the order is Rust's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Precedence {
    Or,
    And,
    Comparison,
    Sum,
    Product,
    Operand,
}

impl Operator {
    pub fn precedence(self) -> Precedence {
        match self {
            Self::Or => Precedence::Or,
            Self::And => Precedence::And,
            Self::Eq | Self::Ne | Self::Lt | Self::Le | Self::Gt | Self::Ge => {
                Precedence::Comparison
            }
            Self::Add | Self::Sub => Precedence::Sum,
            Self::Mul | Self::Div => Precedence::Product,
        }
    }
}

named_enum! {
    pub(super) enum Function as "function" {
        Abs = "abs",
        Min = "min",
        Max = "max",
        Clamp = "clamp",
        Select = "select",
        Sqrt = "sqrt",
        CopySign = "copysign",
        Round = "round",
        Rint = "rint",
        Trunc = "trunc",
        Floor = "floor",
        Ceil = "ceil",
        Pow2 = "pow2",
        Pow2Floor = "pow2_floor",
        Pow2Ceil = "pow2_ceil",
        LogB = "logb",
        ScaleB = "scaleb",
        Ulp = "ulp",
        IsNan = "is_nan",
        IsFinite = "is_finite",
        IsInfinite = "is_infinite",
        ScaleFromAmax = "scale_from_amax",
        Exp = "exp",
        Sigmoid = "sigmoid",
        Silu = "silu",
        Gelu = "gelu",
        GeluTanh = "gelu_tanh",
        RowSum = "row_sum",
        RowMean = "row_mean",
        RmsNorm = "rms_norm",
    }
}

impl Function {
    /// The names of the arguments that are expressions.
    pub fn parameters(self) -> &'static [&'static str] {
        match self {
            Self::Min | Self::Max => &["a", "b"],
            Self::Clamp => &["value", "low", "high"],
            Self::Select => &["condition", "if_true", "if_false"],
            Self::CopySign => &["magnitude", "sign"],
            Self::RmsNorm => &["value", "epsilon"],
            Self::Pow2 => &["exponent"],
            Self::ScaleB => &["value", "exponent"],
            Self::ScaleFromAmax => &["amax", "max", "pow2", "epsilon", "value_for_inf"],
            _ => &["value"],
        }
    }
}

impl Expr {
    pub fn new(kind: ExprKind, span: Span) -> Self {
        let deepest = match &kind {
            ExprKind::Neg(operand) | ExprKind::Not(operand) => operand.depth,
            ExprKind::Infix(_, left, right) => left.depth.max(right.depth),
            ExprKind::Call(call) => call
                .arguments
                .iter()
                .map(|argument| argument.depth)
                .max()
                .unwrap_or(0),
            _ => 0,
        };
        Self {
            kind,
            span,
            depth: deepest + 1,
        }
    }

    pub fn precedence(&self) -> Precedence {
        match &self.kind {
            ExprKind::Infix(operator, ..) => operator.precedence(),
            _ => Precedence::Operand,
        }
    }

    fn grouped(&self, needs_parentheses: bool) -> String {
        if needs_parentheses {
            format!("({self})")
        } else {
            self.to_string()
        }
    }
}

impl fmt::Display for Ast {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "recipe {} {{", self.name)?;
        self.items
            .iter()
            .try_for_each(|(item, _)| writeln!(f, "    {item},"))?;
        f.write_str("}")
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tile(tile) => write!(f, "tile: {tile}"),
            Self::Format(format) => write!(f, "format: {format}"),
            Self::Rounding(rounding) => write!(f, "rounding: {rounding}"),
            Self::Overflow(overflow) => write!(f, "overflow: {overflow}"),
            Self::NegativeZero(keep) => write!(f, "negative_zero: {keep}"),
            Self::Param(name, default) => write!(f, "param {name} = {default}"),
            Self::Let(name, value) => write!(f, "let {name} = {value}"),
            Self::Stored(part, Some(format), value) => {
                write!(f, "{}: {format} = {value}", part.field())
            }
            Self::Stored(part, None, value) => write!(f, "{}: {value}", part.field()),
            Self::Value(value) => write!(f, "value: {value}"),
            Self::Input(array) => write!(f, "input {array}"),
            Self::Output(array, value) => write!(f, "output {array} = {value}"),
            Self::X(Some(format), value) => write!(f, "x: {format} = {value}"),
            Self::X(None, value) => write!(f, "x: {value}"),
            Self::Rotation(rotation) => write!(f, "rotation: {rotation}"),
            Self::ColumnRotation(rotation) => write!(f, "column_rotation: {rotation}"),
            Self::Search(name, candidates) => {
                let candidates: Vec<String> = candidates.iter().map(Expr::to_string).collect();
                write!(f, "search {name} = [{}]", candidates.join(", "))
            }
        }
    }
}

impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self {
                name,
                format: Some(format),
                per,
            } => write!(f, "{name}: {format} per {per}"),
            Self {
                name,
                format: None,
                per,
            } => write!(f, "{name} per {per}"),
        }
    }
}

impl fmt::Display for FormatRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Given(format) => write!(f, "{format}"),
            Self::Input => f.write_str("input"),
            Self::Elements => f.write_str("format"),
        }
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            ExprKind::Number(number) if number.is_nan() => f.write_str("nan"),
            ExprKind::Number(number) => write!(f, "{number:?}"),
            ExprKind::Bool(truth) => write!(f, "{truth}"),
            ExprKind::Defined(name) => f.write_str(name),
            ExprKind::X => f.write_str("x"),
            ExprKind::Input => f.write_str("input"),
            ExprKind::Stored(part) => f.write_str(part.variable()),
            ExprKind::Reduce(Reduction::Amax, Level::Tile) => f.write_str("amax"),
            ExprKind::Reduce(reduction, level) => write!(f, "{level}.{reduction}"),
            ExprKind::Limit(format, limit) => write!(f, "{format}.{limit}"),
            ExprKind::Neg(operand) => {
                write!(
                    f,
                    "-{}",
                    operand.grouped(operand.precedence() < Precedence::Operand)
                )
            }
            ExprKind::Not(operand) => {
                write!(
                    f,
                    "!{}",
                    operand.grouped(operand.precedence() < Precedence::Operand)
                )
            }
            ExprKind::Infix(operator, left, right) => {
                let left = left.grouped(left.precedence() < operator.precedence());
                write!(
                    f,
                    "{left} {operator} {}",
                    right.grouped(right.precedence() <= operator.precedence())
                )
            }
            ExprKind::Call(call) => {
                let mut arguments: Vec<String> =
                    call.arguments.iter().map(Expr::to_string).collect();
                arguments.extend(call.format.as_ref().map(FormatRef::to_string));
                arguments.extend(call.rounding.map(|rounding| rounding.to_string()));
                write!(f, "{}({})", call.function, arguments.join(", "))
            }
        }
    }
}
