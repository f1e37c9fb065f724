//! Checks the types in an expression, and adds its nodes to the graph.

use super::{Checker, Meaning};
use crate::definition::{Node, NodeId, X};
use crate::math::{Binary, Comparison, Extreme, Reduction, Unary};
use crate::recipe::ast::{Expr, ExprKind, FormatRef, Limit, Operator, Reducer};
use crate::recipe::diagnostic::{Fault, Span};
use crate::scope::Scope;
use crate::sum::SumOrder;
use crate::{FloatFormat, Format};

const MAX_OPERATIONS: usize = 2048;
/// Bounds the time that functions take to expand, even if they add no operation.
const MAX_EXPANSIONS: usize = 1 << 16;

impl Checker {
    pub(super) fn number(&mut self, expr: &Expr) -> Result<NodeId, Fault> {
        self.typed(expr, false)
    }

    pub(super) fn condition(&mut self, expr: &Expr) -> Result<NodeId, Fault> {
        self.typed(expr, true)
    }

    pub(super) fn typed(&mut self, expr: &Expr, wants_condition: bool) -> Result<NodeId, Fault> {
        let id = self.expression(expr)?;
        match (wants_condition, self.graph.is_condition[id]) {
            (true, false) => Err(
                Fault::new(&expr.span, "expected a condition, found a number")
                    .help("compare it, as in `a != 0`"),
            ),
            (false, true) => Err(
                Fault::new(&expr.span, "expected a number, found a condition")
                    .help("`select(condition, a, b)` chooses a number"),
            ),
            _ => Ok(id),
        }
    }

    pub(super) fn expression(&mut self, expr: &Expr) -> Result<NodeId, Fault> {
        let outer = std::mem::replace(&mut self.graph.span, expr.span.clone());
        let node = match &expr.kind {
            ExprKind::Defined(name) => {
                let id = self.value_of(name, &expr.span)?;
                // Not every field can read these, so each use has a place of its own for the
                // message.
                let is_searched = self.search.as_ref().is_some_and(|search| search.node == id);
                let is_field = matches!(self.graph.nodes[id], Node::Stored(part) if part.field_number().is_some());
                if !(is_searched || is_field || matches!(self.graph.nodes[id], Node::Given(..))) {
                    self.graph.span = outer;
                    return Ok(id);
                }
                self.graph.nodes[id].clone()
            }
            ExprKind::Number(number) => Node::Number(*number),
            ExprKind::Bool(truth) => Node::Truth(*truth),
            ExprKind::X => Node::X,
            ExprKind::Input => Node::Input,
            ExprKind::Stored(part) => Node::Stored(*part),
            ExprKind::Reduce(reducer, scope, term) => {
                self.reduction(*reducer, self.scope(scope)?, term.as_deref())?
            }
            ExprKind::Scope(scope) => return Err(not_a_number(&scope.to_string(), &expr.span)),
            ExprKind::Apply(name, arguments) => {
                let results = self.apply(name, arguments, &expr.span)?;
                self.graph.span = outer;
                return match results[..] {
                    [only] => Ok(only),
                    _ => Err(Fault::new(
                        &expr.span,
                        format!("`{name}` has {} results", results.len()),
                    )
                    .help(format!("name them first, as in `let (a, b) = {name}(...)`"))),
                };
            }
            ExprKind::Limit(format, limit) => Node::Number(self.limit(format, *limit)?),
            ExprKind::Neg(operand) => Node::Unary(Unary::Neg, self.number(operand)?),
            ExprKind::Not(operand) => Node::Not(self.condition(operand)?),
            ExprKind::Infix(operator, left, right) => self.infix(*operator, left, right)?,
            ExprKind::Call(call) => self.call(call)?,
        };
        let id = self.graph.push(node);
        if let ExprKind::Infix(Operator::Div, _, divisor) = &expr.kind {
            self.graph.origins[id].divisor =
                self.graph.import.is_none().then(|| divisor.span.clone());
        }
        self.check_size(&expr.span)?;
        self.graph.span = outer;
        Ok(id)
    }

    pub(super) fn check_size(&self, span: &Span) -> Result<(), Fault> {
        // The first node is there before any operation is written.
        if self.graph.nodes.len() > MAX_OPERATIONS + 1 {
            return Err(Fault::new(
                span,
                format!("a recipe has at most {MAX_OPERATIONS} operations"),
            ));
        }
        Ok(())
    }

    /// Counts a step of expanding a function.
    pub(super) fn expand(&mut self, span: &Span) -> Result<(), Fault> {
        self.expansions += usize::from(self.nesting.is_in_function());
        if self.expansions > MAX_EXPANSIONS {
            return Err(Fault::new(
                span,
                format!("a recipe's functions expand to at most {MAX_EXPANSIONS} names and calls"),
            ));
        }
        Ok(())
    }

    pub(super) fn meaning(&self, name: &str, span: &Span) -> Result<Meaning, Fault> {
        let undefined = || Fault::new(span, format!("`{name}` is not defined yet"));
        self.defined.get(name).copied().ok_or_else(undefined)
    }

    pub(super) fn value_of(&mut self, name: &str, span: &Span) -> Result<NodeId, Fault> {
        self.expand(span)?;
        match self.meaning(name, span)? {
            Meaning::Value(id) => Ok(id),
            Meaning::Scope(_) => Err(not_a_number(name, span)),
        }
    }

    fn reduction(
        &mut self,
        reducer: Reducer,
        scope: Scope,
        term: Option<&Expr>,
    ) -> Result<Node, Fault> {
        let term = term.map_or(Ok(X), |term| self.number(term))?;
        let term = if self.graph.nodes[term] == Node::X {
            X
        } else {
            term
        };
        let reduce = |reduction| Node::Reduce(reduction, scope, term);
        let extreme = |extreme| reduce(Reduction::Extreme(extreme));
        let sum = reduce(Reduction::Sum(SumOrder::Index));
        Ok(match reducer {
            Reducer::Amax => extreme(Extreme::Amax),
            Reducer::Min => extreme(Extreme::Min),
            Reducer::Max => extreme(Extreme::Max),
            Reducer::Peak => extreme(Extreme::Peak),
            Reducer::Sum => sum,
            Reducer::Count => reduce(Reduction::Count),
            Reducer::Mean => Node::Binary(
                Binary::Div,
                self.graph.push(sum),
                self.graph.push(reduce(Reduction::Count)),
            ),
        })
    }

    pub(super) fn float_format(
        &self,
        format: &FormatRef,
        property: &str,
    ) -> Result<FloatFormat, Fault> {
        match self.resolve(format) {
            Format::Float(float) => Ok(float),
            _ => Err(Fault::new(
                &self.graph.span,
                format!("only float formats have `{property}`"),
            )),
        }
    }

    fn limit(&self, format: &FormatRef, limit: Limit) -> Result<f32, Fault> {
        Ok(match limit {
            Limit::Max => self.resolve(format).max(),
            Limit::Min => self.resolve(format).min(),
            Limit::Emax => Unary::LogB.apply(self.resolve(format).max()),
            Limit::Tiny => self.float_format(format, "tiny")?.min_normal(),
            Limit::Eps => self.float_format(format, "eps")?.epsilon(),
        })
    }

    fn infix(&mut self, operator: Operator, left: &Expr, right: &Expr) -> Result<Node, Fault> {
        let joins_conditions = matches!(operator, Operator::And | Operator::Or);
        let a = self.typed(left, joins_conditions)?;
        let b = self.typed(right, joins_conditions)?;
        Ok(match operator {
            Operator::Or => Node::Or(a, b),
            Operator::And => Node::And(a, b),
            Operator::Eq => Node::Compare(Comparison::Eq, a, b),
            Operator::Ne => Node::Compare(Comparison::Ne, a, b),
            Operator::Lt => Node::Compare(Comparison::Lt, a, b),
            Operator::Le => Node::Compare(Comparison::Le, a, b),
            Operator::Gt => Node::Compare(Comparison::Lt, b, a),
            Operator::Ge => Node::Compare(Comparison::Le, b, a),
            Operator::Add => Node::Binary(Binary::Add, a, b),
            Operator::Sub => Node::Binary(Binary::Sub, a, b),
            Operator::Mul => Node::Binary(Binary::Mul, a, b),
            Operator::Div => Node::Binary(Binary::Div, a, b),
        })
    }
}

fn not_a_number(scope: &str, span: &Span) -> Fault {
    Fault::new(span, format!("`{scope}` is a scope, not a number")).help(format!(
        "reduce it, as in `{scope}.amax` or `{scope}.sum(x * x)`"
    ))
}
