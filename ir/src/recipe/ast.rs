//! A recipe as it was written.

use std::collections::HashSet;
use std::sync::Arc;

use super::diagnostic::Span;
use crate::rotation::Rotation;
use crate::scope::Scope;
use crate::{Extent, Format, Overflow, Part, Per, Rounding, named_enum};

#[derive(Clone, Debug)]
pub(super) struct Ast {
    pub name: String,
    pub name_span: Span,
    /// Each with the span of its name.
    pub items: Vec<(Item, Span)>,
}

#[derive(Clone, Debug)]
pub(super) enum Item {
    /// The recipe's own tile, or with a name an outer one.
    Tile(Option<String>, [Side; 2]),
    Format(Format),
    Rounding(Rounding),
    Overflow(Overflow),
    NegativeZero(bool),
    Param(String, Expr),
    Statement(Statement),
    Function(Arc<UserFunction>),
    /// A `store`.
    Field(String, FormatRef, ScopeRef, Expr),
    /// Codes and zero points have no format of their own.
    Stored(Part, Option<FormatRef>, Expr),
    Value(Expr),
    Input(Array),
    Output(Array, Expr),
    X(Option<FormatRef>, Expr),
    Rotation(Rotation),
    ColumnRotation(Rotation),
    /// The candidates, and the weight of each element's error.
    Search(String, Vec<Expr>, Option<Expr>),
}

#[derive(Clone, Debug)]
pub(super) struct Name {
    pub text: String,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub(super) enum Side {
    Given(Extent),
    /// A parameter or another constant.
    Named(Name),
}

#[derive(Clone, Debug)]
pub(super) enum ScopeRef {
    BuiltIn(Scope),
    /// An outer tile, or a function's parameter.
    Named(Name),
}

/// What recipes, loops and functions consist of.
#[derive(Clone, Debug)]
pub(super) enum Statement {
    /// Several names take the results of a function.
    Let(Vec<Name>, Expr),
    /// Gives a loop's variable a new value.
    Assign(Name, Expr),
    Loop(LoopStatement),
}

#[derive(Clone, Debug)]
pub(super) struct LoopStatement {
    pub header: Header,
    /// The span of the header.
    pub span: Span,
    /// What `with` defines, each with its first value.
    pub variables: Vec<(Name, Expr)>,
    pub body: Vec<Statement>,
}

#[derive(Clone, Debug)]
pub(super) enum Header {
    Repeat(Name, Vec<Rounds>),
    Sweep(ScopeRef),
}

/// An entry of the list that a `repeat` goes through.
#[derive(Clone, Debug)]
pub(super) enum Rounds {
    One(Expr),
    Range {
        first: Expr,
        end: Expr,
        has_end: bool,
    },
}

#[derive(Debug)]
pub(super) struct UserFunction {
    pub name: Name,
    pub parameters: Vec<Name>,
    pub body: Vec<Statement>,
    pub results: Vec<Expr>,
    /// The functions that it calls.
    pub callees: Vec<String>,
    /// Whether it comes from a library, so that its spans are not the recipe's.
    pub is_imported: bool,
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
    /// Without a term, it reduces `x`.
    Reduce(Reducer, ScopeRef, Option<Box<Expr>>),
    /// `tile` or `tensor`, as the argument of a function.
    Scope(Scope),
    Limit(FormatRef, Limit),
    Neg(Box<Expr>),
    Not(Box<Expr>),
    Infix(Operator, Box<Expr>, Box<Expr>),
    Call(Call),
    /// A call of a function that the recipe defines.
    Apply(String, Vec<Expr>),
}

#[derive(Clone, Debug)]
pub(super) struct Call {
    pub function: Function,
    pub arguments: Vec<Expr>,
    pub format: Option<FormatRef>,
    pub rounding: Option<Rounding>,
}

named_enum! {
    pub(super) enum Reducer as "reduction" {
        Amax = "amax",
        Min = "min",
        Max = "max",
        Peak = "peak",
        Sum = "sum",
        Mean = "mean",
        Count = "count",
    }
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
        Mantissa = "mantissa",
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
            ExprKind::Reduce(_, _, Some(term)) => term.depth,
            ExprKind::Call(Call { arguments, .. }) | ExprKind::Apply(_, arguments) => arguments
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
}

impl Statement {
    /// The names that it defines for the statements after it.
    pub fn defined(&self) -> Vec<&str> {
        match self {
            Self::Let(names, _) => names.iter().map(|name| name.text.as_str()).collect(),
            Self::Assign(..) => Vec::new(),
            Self::Loop(own) => own
                .variables
                .iter()
                .map(|(name, _)| name.text.as_str())
                .collect(),
        }
    }
}

impl LoopStatement {
    /// The names that the loop assigns and that outlive it, each once: its variables, and those of
    /// the loops around it.
    pub fn assigned(&self) -> Vec<&Name> {
        let mut assigned: Vec<&Name> = Vec::new();
        let mut seen = HashSet::new();
        for statement in &self.body {
            let names = match statement {
                Statement::Assign(name, _) => vec![name],
                Statement::Loop(inner) => inner.assigned(),
                Statement::Let(..) => Vec::new(),
            };
            seen.extend(statement.defined());
            assigned.extend(names.into_iter().filter(|name| seen.insert(&name.text)));
        }
        assigned
    }
}
