//! What each function of the language stands for.

use super::{Checker, check_rounding};
use crate::definition::{Node, NodeId};
use crate::math::{Binary, Comparison, Unary};
use crate::recipe::ast::{Call, ExprKind, FormatRef, Function};
use crate::recipe::diagnostic::Fault;
use crate::{Cast, Format};

impl Checker {
    fn arguments(&mut self, call: &Call) -> Result<Vec<NodeId>, Fault> {
        let mut ids: Vec<NodeId> = Vec::new();
        for (argument, &parameter) in call.arguments.iter().zip(call.function.parameters()) {
            ids.push(match (parameter, &argument.kind) {
                ("exponent", ExprKind::Number(number))
                    if number.is_finite() && number.fract() != 0.0 =>
                {
                    return Err(Fault::new(
                        &argument.span,
                        "an exponent must be a whole number",
                    ));
                }
                ("condition" | "pow2", _) => self.condition(argument)?,
                ("if_true", _) => self.expression(argument)?,
                ("if_false", _) => self.typed(argument, self.graph.is_condition[ids[1]])?,
                _ => self.number(argument)?,
            });
        }
        Ok(ids)
    }

    pub(super) fn call(&mut self, call: &Call) -> Result<Node, Fault> {
        let ids = self.arguments(call)?;
        let a = ids[0];
        let format = call.format.clone().unwrap_or(FormatRef::Given(Format::F32));
        Ok(match call.function {
            Function::Abs => Node::Unary(Unary::Abs, a),
            Function::Sqrt => Node::Unary(Unary::Sqrt, a),
            Function::Rint => Node::Unary(Unary::Rint, a),
            Function::Trunc => Node::Unary(Unary::Trunc, a),
            Function::Floor => Node::Unary(Unary::Floor, a),
            Function::Ceil => Node::Unary(Unary::Ceil, a),
            Function::Pow2Floor => Node::Unary(Unary::Pow2Floor, a),
            Function::Pow2Ceil => Node::Unary(Unary::Pow2Ceil, a),
            Function::Mantissa => Node::Unary(Unary::Mantissa, a),
            Function::LogB => Node::Unary(Unary::LogB, a),
            Function::Min => Node::Binary(Binary::Min, a, ids[1]),
            Function::Max => Node::Binary(Binary::Max, a, ids[1]),
            Function::CopySign => Node::Binary(Binary::CopySign, a, ids[1]),
            Function::ScaleB => Node::Binary(Binary::ScaleB, a, ids[1]),
            Function::Pow2 => Node::Binary(Binary::ScaleB, self.graph.constant(1.0), a),
            Function::Clamp => Node::Binary(
                Binary::Min,
                self.graph.binary(Binary::Max, a, ids[1]),
                ids[2],
            ),
            Function::Select => Node::Select(a, ids[1], ids[2]),
            Function::IsNan => Node::Compare(Comparison::Ne, a, a),
            Function::IsFinite => self.against_infinity(Comparison::Lt, a),
            Function::IsInfinite => self.against_infinity(Comparison::Eq, a),
            Function::Round => {
                let format = self.resolve(&format);
                let cast = Cast {
                    rounding: call.rounding.unwrap_or_default(),
                    ..format.storage_cast()
                };
                check_rounding(&format, cast.rounding, &self.graph.span)?;
                Node::Round(format, cast, a)
            }
            Function::Ulp => {
                let float = self.float_format(&format, "ulp")?;
                let magnitude = self.graph.push(Node::Unary(Unary::Abs, a));
                let binade = self.graph.push(Node::Unary(Unary::Pow2Floor, magnitude));
                let tiny = self.graph.constant(float.min_normal());
                let epsilon = self.graph.constant(float.epsilon());
                Node::Binary(
                    Binary::Mul,
                    self.graph.binary(Binary::Max, binade, tiny),
                    epsilon,
                )
            }
            Function::Exp => Node::Unary(Unary::Exp, a),
            Function::Sigmoid => {
                let one = self.graph.constant(1.0);
                self.times_sigmoid(one, a)
            }
            Function::Silu => self.times_sigmoid(a, a),
            Function::Gelu => self.gelu(a),
            Function::GeluTanh => self.gelu_tanh(a),
            Function::RowSum => self.row_sum(a)?,
            Function::RowMean => self.row_mean(a)?,
            Function::RmsNorm => self.rms_norm(a, ids[1])?,
            Function::ScaleFromAmax => self.scale_from_amax(a, ids[1], ids[2], ids[3], ids[4]),
        })
    }

    fn against_infinity(&mut self, comparison: Comparison, a: NodeId) -> Node {
        Node::Compare(
            comparison,
            self.graph.push(Node::Unary(Unary::Abs, a)),
            self.graph.constant(f32::INFINITY),
        )
    }

    fn scale_from_amax(
        &mut self,
        amax: NodeId,
        max: NodeId,
        pow2: NodeId,
        epsilon: NodeId,
        for_inf: NodeId,
    ) -> Node {
        let amax = self
            .graph
            .select(Node::Compare(Comparison::Lt, amax, epsilon), epsilon, amax);
        let scale = self.graph.binary(Binary::Div, max, amax);
        let overflowed = self.against_infinity(Comparison::Eq, scale);
        let scale = self.graph.select(overflowed, for_inf, scale);
        let floored = self.graph.push(Node::Unary(Unary::Pow2Floor, scale));
        let scale = self.graph.push(Node::Select(pow2, floored, scale));

        let zero = self.graph.constant(0.0);
        let one = self.graph.constant(1.0);
        let scale = self
            .graph
            .select(Node::Compare(Comparison::Eq, amax, zero), one, scale);
        let is_finite = self.against_infinity(Comparison::Lt, amax);
        Node::Select(self.graph.push(is_finite), scale, one)
    }
}
