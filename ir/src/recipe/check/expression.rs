//! Checks the types in an expression, and adds its nodes to the graph.

use super::Checker;
use crate::definition::{Node, NodeId};
use crate::math::{Binary, Comparison, Unary};
use crate::recipe::ast::{Expr, ExprKind, FormatRef, Limit, Operator};
use crate::recipe::diagnostic::Fault;
use crate::{FloatFormat, Format};

const MAX_OPERATIONS: usize = 2048;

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
                let undefined = || Fault::new(&expr.span, format!("`{name}` is not defined yet"));
                let id = self.defined.get(name).copied().ok_or_else(undefined)?;
                // Not every field can read these, so each use has a place of its own for the
                // message.
                if !matches!(self.graph.nodes[id], Node::Given(..) | Node::Searched) {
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
            ExprKind::Reduce(reduction, level) => Node::Reduce(*reduction, *level),
            ExprKind::Limit(format, limit) => Node::Number(self.limit(format, *limit)?),
            ExprKind::Neg(operand) => Node::Unary(Unary::Neg, self.number(operand)?),
            ExprKind::Not(operand) => Node::Not(self.condition(operand)?),
            ExprKind::Infix(operator, left, right) => self.infix(*operator, left, right)?,
            ExprKind::Call(call) => self.call(call)?,
        };
        let id = self.graph.push(node);
        if let ExprKind::Infix(Operator::Div, _, divisor) = &expr.kind {
            self.graph.places[id].divisor = Some(divisor.span.clone());
        }
        if self.graph.nodes.len() > MAX_OPERATIONS {
            return Err(Fault::new(
                &expr.span,
                format!("a recipe has at most {MAX_OPERATIONS} operations"),
            ));
        }
        self.graph.span = outer;
        Ok(id)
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
