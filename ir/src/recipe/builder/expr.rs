//! Expressions built from Rust values.

use std::ops;
use std::sync::Arc;

use super::Storage;
use crate::recipe::ast::{self, Operator, Precedence};
use crate::recipe::lexer::is_word;
use crate::recipe::{MAX_BYTES, MAX_DEPTH, ParamValue};
use crate::{Format, Rounding};

/// An expression of the recipe language. Combine them with methods and Rust's operators, `&` and
/// `|` for conditions.
#[derive(Clone, Debug)]
#[must_use]
pub struct Expr {
    pub(in crate::recipe) text: Arc<str>,
    precedence: Precedence,
    depth: usize,
    /// The first name in it that is no identifier.
    pub(super) bad_name: Option<String>,
}

impl Expr {
    fn operand(text: String, bad_name: Option<String>) -> Self {
        Self {
            text: text.into(),
            precedence: Precedence::Operand,
            depth: 1,
            bad_name,
        }
    }

    /// An expression of a recipe that has been parsed.
    pub(in crate::recipe) fn written(tree: &ast::Expr) -> Self {
        Self {
            text: tree.to_string().into(),
            precedence: tree.precedence(),
            depth: tree.depth,
            bad_name: None,
        }
    }

    /// Whether the parser refuses whatever holds it. It then stands for all that is built on it, so
    /// that a loop takes no more time or memory. The parser folds a number's signs, up to twice its
    /// depth, so those get room.
    fn is_past_limits(&self) -> bool {
        self.text.len() > MAX_BYTES || self.depth > 4 * MAX_DEPTH
    }

    /// A `let`, a `param` or a built-in name, such as `scale`, `tile.min` or `e4m3.max`.
    pub fn name(name: &str) -> Self {
        Self::operand(
            name.to_owned(),
            (!name.split('.').all(is_word)).then(|| name.to_owned()),
        )
    }

    /// `x`, the element.
    pub fn x() -> Self {
        Self::name("x")
    }

    /// `amax`, the tile's largest magnitude.
    pub fn amax() -> Self {
        Self::name("amax")
    }

    /// `scale`, as it is stored.
    pub fn scale() -> Self {
        Self::name("scale")
    }

    /// `code`, the value of the element's code.
    pub fn code() -> Self {
        Self::name("code")
    }

    /// The whole numbers from `first` to `last`, in the list of a [`repeat`](crate::LoopBuilder::repeat).
    pub fn range(first: i32, last: i32) -> Self {
        Self::operand(format!("{first}..={last}"), None)
    }

    /// The same text behind a keyword or a name.
    pub(super) fn after(self, head: &str) -> Self {
        Self {
            text: format!("{head}{}", self.text).into(),
            ..self
        }
    }

    /// A call of any function, or a reduction such as `tile.sum`. A format or a rounding mode
    /// converts into an argument.
    pub fn call(function: &str, arguments: impl IntoIterator<Item = Expr>) -> Self {
        let mut arguments = Vec::from_iter(arguments);
        if let Some(position) = arguments.iter().position(Self::is_past_limits) {
            return arguments.swap_remove(position);
        }
        let call = Self::list(function, ['(', ')'], arguments);
        Self {
            bad_name: Self::name(function).bad_name.or(call.bad_name),
            ..call
        }
    }

    pub(super) fn list(
        head: &str,
        [open, close]: [char; 2],
        entries: impl IntoIterator<Item = Expr>,
    ) -> Self {
        let mut text = format!("{head}{open}");
        let mut deepest = 0;
        let mut bad_name = None;
        for (position, entry) in entries.into_iter().enumerate() {
            if text.len() > MAX_BYTES {
                break;
            }
            text.extend([if position == 0 { "" } else { ", " }, &entry.text]);
            (deepest, bad_name) = (deepest.max(entry.depth), bad_name.or(entry.bad_name));
        }
        text.push(close);
        Self {
            depth: deepest + 1,
            ..Self::operand(text, bad_name)
        }
    }

    /// `select(self, if_true, if_false)`.
    pub fn select(self, if_true: impl Into<Expr>, if_false: impl Into<Expr>) -> Self {
        Self::call("select", [self, if_true.into(), if_false.into()])
    }

    /// `round(self, format)`.
    pub fn round_to(self, format: impl Into<Storage>) -> Self {
        Self::call("round", [self, format.into().into()])
    }

    fn grouped(&self, needs_parentheses: bool) -> String {
        if needs_parentheses {
            format!("({})", self.text)
        } else {
            self.text.to_string()
        }
    }

    fn prefix(self, symbol: char) -> Self {
        if self.is_past_limits() {
            return self;
        }
        let text = format!(
            "{symbol}{}",
            self.grouped(self.precedence < Precedence::Operand)
        );
        Self {
            depth: self.depth + 1,
            ..Self::operand(text, self.bad_name)
        }
    }

    fn infix(self, operator: Operator, right: Expr) -> Self {
        if let Some(refused) = [&self, &right]
            .into_iter()
            .find(|operand| operand.is_past_limits())
        {
            return refused.clone();
        }
        let precedence = operator.precedence();
        let sides = [
            self.grouped(self.precedence < precedence),
            right.grouped(right.precedence <= precedence),
        ];
        Self {
            text: sides.join(&format!(" {operator} ")).into(),
            precedence,
            depth: self.depth.max(right.depth) + 1,
            bad_name: self.bad_name.or(right.bad_name),
        }
    }
}

macro_rules! functions {
    ($($name:ident($($argument:ident),*),)*) => {
        impl Expr {$(
            #[doc = concat!("`", stringify!($name), "(self", $(", ", stringify!($argument),)* ")`.")]
            pub fn $name(self $(, $argument: impl Into<Expr>)*) -> Self {
                Self::call(stringify!($name), [self $(, $argument.into())*])
            }
        )*}
    };
}

functions! { abs(), min(other), max(other), clamp(low, high), rint(), pow2_floor(), pow2_ceil(), }

macro_rules! comparisons {
    ($($name:ident $operator:ident $symbol:literal,)*) => {
        impl Expr {$(
            #[doc = concat!("`self ", $symbol, " other`.")]
            pub fn $name(self, other: impl Into<Expr>) -> Self {
                self.infix(Operator::$operator, other.into())
            }
        )*}
    };
}

comparisons! { equals Eq "==", less_than Lt "<", at_most Le "<=", greater_than Gt ">", at_least Ge ">=", }

macro_rules! operands {
    ($($type:ty => $text:expr,)*) => {$(
        impl From<$type> for Expr {
            fn from(value: $type) -> Self {
                Self::operand($text(value).to_string(), None)
            }
        }
    )*};
}

operands! {
    f32 => |number| ParamValue::Number(number).literal(),
    bool => std::convert::identity,
    Format => std::convert::identity,
    Storage => std::convert::identity,
    Rounding => std::convert::identity,
}

macro_rules! infix_operators {
    ($($trait:ident $method:ident $operator:ident,)*) => {$(
        impl<Right: Into<Expr>> ops::$trait<Right> for Expr {
            type Output = Expr;

            fn $method(self, right: Right) -> Expr {
                self.infix(Operator::$operator, right.into())
            }
        }
    )*};
}

infix_operators! { Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or, }

macro_rules! number_first {
    ($($trait:ident $method:ident,)*) => {$(
        impl ops::$trait<Expr> for f32 {
            type Output = Expr;

            fn $method(self, right: Expr) -> Expr {
                Expr::from(self).$method(right)
            }
        }
    )*};
}

number_first! { Add add, Sub sub, Mul mul, Div div, }

impl ops::Neg for Expr {
    type Output = Expr;

    fn neg(self) -> Expr {
        self.prefix('-')
    }
}

impl ops::Not for Expr {
    type Output = Expr;

    fn not(self) -> Expr {
        self.prefix('!')
    }
}
