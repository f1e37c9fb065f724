//! The functions that are spelled out in `exp`, row sums and plain operations.

use super::Checker;
use crate::definition::{MAX_ROW_SUMS, Node, NodeId};
use crate::math::{Binary, Comparison, Reduction, Unary};
use crate::recipe::diagnostic::Fault;
use crate::scope::Scope;
use crate::sum::SumOrder;

/// `gelu_tanh`'s `2 * sqrt(2 / pi)` times 1 and 0.044715.
const TANH_TERMS: [f32; 2] = [1.595_769_2, 0.071_354_814];
/// With `t = 1 / (1 + TAIL_STRETCH * z)`, the minimax fit of `Phi(-z) * exp(z^2 / 2) / t`, highest
/// power first.
const TAIL_STRETCH: f32 = 0.3125;
const TAIL_COEFFICIENTS: [f32; 8] = [
    0.035_081_837,
    -0.134_729_33,
    0.138_415_95,
    -0.002_639_864,
    0.104_348_53,
    0.110_010_88,
    0.124_845_766,
    0.124_666_33,
];

impl Checker {
    fn with_number(&mut self, a: NodeId, op: Binary, number: f32) -> NodeId {
        let number = self.graph.constant(number);
        self.graph.binary(op, a, number)
    }

    fn reciprocal(&mut self, a: NodeId) -> NodeId {
        let one = self.graph.constant(1.0);
        self.graph.binary(Binary::Div, one, a)
    }

    /// `dividend / (1 + exp(-a))`.
    pub(super) fn times_sigmoid(&mut self, dividend: NodeId, a: NodeId) -> Node {
        let negated = self.graph.push(Node::Unary(Unary::Neg, a));
        let power = self.graph.push(Node::Unary(Unary::Exp, negated));
        Node::Binary(
            Binary::Div,
            dividend,
            self.with_number(power, Binary::Add, 1.0),
        )
    }

    pub(super) fn gelu_tanh(&mut self, a: NodeId) -> Node {
        let square = self.graph.binary(Binary::Mul, a, a);
        let cubic = self.with_number(square, Binary::Mul, TANH_TERMS[1]);
        let factor = self.with_number(cubic, Binary::Add, TANH_TERMS[0]);
        let argument = self.graph.binary(Binary::Mul, a, factor);
        self.times_sigmoid(a, argument)
    }

    pub(super) fn gelu(&mut self, a: NodeId) -> Node {
        let magnitude = self.graph.push(Node::Unary(Unary::Abs, a));
        let stretched = self.with_number(magnitude, Binary::Mul, TAIL_STRETCH);
        let divisor = self.with_number(stretched, Binary::Add, 1.0);
        let t = self.reciprocal(divisor);
        let first = self.graph.constant(TAIL_COEFFICIENTS[0]);
        let polynomial = TAIL_COEFFICIENTS[1..]
            .iter()
            .fold(first, |sum, &coefficient| {
                let product = self.graph.binary(Binary::Mul, sum, t);
                self.with_number(product, Binary::Add, coefficient)
            });
        let square = self.graph.binary(Binary::Mul, a, a);
        let exponent = self.with_number(square, Binary::Mul, -0.5);
        let density = self.graph.push(Node::Unary(Unary::Exp, exponent));
        let ratio = self.graph.binary(Binary::Mul, polynomial, t);
        let tail = self.graph.binary(Binary::Mul, ratio, density);
        let zero = self.graph.constant(0.0);
        let one = self.graph.constant(1.0);
        let rest = self.graph.binary(Binary::Sub, one, tail);
        Node::Binary(
            Binary::Mul,
            a,
            self.graph
                .select(Node::Compare(Comparison::Lt, a, zero), tail, rest),
        )
    }

    pub(super) fn row_sum(&mut self, term: NodeId) -> Result<Node, Fault> {
        let is_row_sum = |node: &&Node| matches!(node, Node::Reduce(_, Scope::Row, _));
        if self.graph.nodes.iter().filter(is_row_sum).count() == MAX_ROW_SUMS {
            return Err(Fault::new(
                &self.graph.span,
                format!("a recipe has at most {MAX_ROW_SUMS} sums over rows"),
            )
            .help("name one with `let` to use it again"));
        }
        Ok(Node::Reduce(
            Reduction::Sum(SumOrder::Interleaved),
            Scope::Row,
            term,
        ))
    }

    pub(super) fn row_mean(&mut self, term: NodeId) -> Result<Node, Fault> {
        let sum = self.row_sum(term)?;
        Ok(Node::Binary(
            Binary::Div,
            self.graph.push(sum),
            self.graph.push(Node::RowLength),
        ))
    }

    pub(super) fn rms_norm(&mut self, a: NodeId, epsilon: NodeId) -> Result<Node, Fault> {
        let square = self.graph.binary(Binary::Mul, a, a);
        let mean = self.row_mean(square)?;
        let mean = self.graph.push(mean);
        let padded = self.graph.binary(Binary::Add, mean, epsilon);
        let root = self.graph.push(Node::Unary(Unary::Sqrt, padded));
        Ok(Node::Binary(Binary::Mul, a, self.reciprocal(root)))
    }
}
