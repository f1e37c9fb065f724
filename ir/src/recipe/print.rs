//! A recipe's canonical text.

use std::fmt;

use super::ast::{
    Array, Ast, Expr, ExprKind, FormatRef, Header, Item, LoopStatement, Name, Precedence, Reducer,
    Rounds, ScopeRef, Side, Statement, UserFunction,
};
use crate::scope::Scope;

impl fmt::Display for Ast {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "recipe {} {{", self.name)?;
        lines(f, self.items.iter().map(|(item, _)| item))?;
        f.write_str("}")
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tile(None, sides) => write!(f, "tile: [{}]", list(sides)),
            Self::Tile(Some(name), sides) => write!(f, "tile {name}: [{}]", list(sides)),
            Self::Format(format) => write!(f, "format: {format}"),
            Self::Rounding(rounding) => write!(f, "rounding: {rounding}"),
            Self::Overflow(overflow) => write!(f, "overflow: {overflow}"),
            Self::NegativeZero(keep) => write!(f, "negative_zero: {keep}"),
            Self::Param(name, default) => write!(f, "param {name} = {default}"),
            Self::Statement(statement) => statement.fmt(f),
            Self::Function(function) => function.fmt(f),
            Self::Field(name, format, scope, value) => {
                write!(f, "store {name}: {format} per {scope} = {value}")
            }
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
            Self::Search(name, candidates, weight) => {
                write!(f, "search {name} = [{}]", list(candidates))?;
                weight
                    .iter()
                    .try_for_each(|weight| write!(f, " weighted by {weight}"))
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
            ExprKind::Reduce(Reducer::Amax, ScopeRef::BuiltIn(Scope::Tile), None) => {
                f.write_str("amax")
            }
            ExprKind::Reduce(reducer, scope, None) => write!(f, "{scope}.{reducer}"),
            ExprKind::Reduce(reducer, scope, Some(term)) => write!(f, "{scope}.{reducer}({term})"),
            ExprKind::Scope(scope) => scope.fmt(f),
            ExprKind::Apply(function, arguments) => write!(f, "{function}({})", list(arguments)),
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

impl Expr {
    fn grouped(&self, needs_parentheses: bool) -> String {
        if needs_parentheses {
            format!("({self})")
        } else {
            self.to_string()
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Given(extent) => extent.fmt(f),
            Self::Named(name) => name.fmt(f),
        }
    }
}

impl fmt::Display for ScopeRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BuiltIn(scope) => scope.fmt(f),
            Self::Named(name) => name.fmt(f),
        }
    }
}

impl fmt::Display for Statement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Let(names, value) => write!(f, "let {} = {value}", one_or_tuple(names)),
            Self::Assign(name, value) => write!(f, "{name} = {value}"),
            Self::Loop(own) => own.fmt(f),
        }
    }
}

impl fmt::Display for LoopStatement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.header {
            Header::Repeat(counter, rounds) => match &rounds[..] {
                [range @ Rounds::Range { .. }] => write!(f, "repeat {counter} in {range}")?,
                _ => write!(f, "repeat {counter} in [{}]", list(rounds))?,
            },
            Header::Sweep(scope) => write!(f, "sweep {scope}")?,
        }
        if !self.variables.is_empty() {
            let starts = self
                .variables
                .iter()
                .map(|(name, start)| format!("{name} = {start}"));
            write!(f, " with {}", list(starts))?;
        }
        writeln!(f, " {{")?;
        lines(f, &self.body)?;
        f.write_str("}")
    }
}

impl fmt::Display for Rounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::One(value) => value.fmt(f),
            Self::Range {
                first,
                end,
                has_end,
            } => write!(f, "{first}{}{end}", if *has_end { "..=" } else { ".." }),
        }
    }
}

impl fmt::Display for UserFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "fn {}({}) {{", self.name, list(&self.parameters))?;
        lines(f, &self.body)?;
        write!(f, "    {}\n}}", one_or_tuple(&self.results))
    }
}

/// Writes each entry on lines of its own, indented and followed by a comma.
fn lines(
    f: &mut fmt::Formatter<'_>,
    entries: impl IntoIterator<Item: fmt::Display>,
) -> fmt::Result {
    entries
        .into_iter()
        .try_for_each(|entry| writeln!(f, "    {},", entry.to_string().replace('\n', "\n    ")))
}

fn list(entries: impl IntoIterator<Item: fmt::Display>) -> String {
    Vec::from_iter(entries.into_iter().map(|entry| entry.to_string())).join(", ")
}

fn one_or_tuple(entries: &[impl fmt::Display]) -> String {
    match entries {
        [only] => only.to_string(),
        _ => format!("({})", list(entries)),
    }
}
