//! Turns a recipe's definition into the tile program of one step.

use std::collections::HashMap;

use super::tile::{Op, Program};
use super::{Axis, Operation, Port, Signature, Step, Store, Value};
use crate::definition::{Definition, Formula, Node, NodeId};
use crate::math::{Comparison, Level};
use crate::{Cast, Dtype, Part};

pub fn lower(signature: &Signature, step: Step) -> Program {
    let definition = signature.definition();
    let mut l = Lowering {
        definition,
        program: Program::default(),
        nodes: HashMap::new(),
        stored: HashMap::new(),
        candidate: if let Step::Trial(_, candidate) = step {
            Some(candidate)
        } else {
            None
        },
    };
    match step {
        Step::RowTerm(sum) => l.store(
            Port::Output,
            Level::Element,
            Dtype::F32,
            &definition.row_sums[sum],
        ),
        Step::Prepare => {
            let prepared = definition
                .prepared
                .as_ref()
                .expect("only a recipe that prepares has this step");
            l.store(Port::Output, Level::Element, definition.x_type, prepared);
            l.outputs(Level::Element);
        }
        Step::Rotate(axis) => {
            let x = l.x();
            let rotation = signature
                .rotation(axis)
                .expect("only a rotation has this step");
            let rotated = l.program.push(Op::Rotate(rotation), &[x]);
            l.store_value(Port::Output, Level::Element, definition.x_type, rotated);
        }
        Step::Trial(axis, _) => {
            l.parts(Operation::FakeQuantize, axis);
            let error = definition
                .error
                .as_ref()
                .expect("only a search has this step");
            l.store(Port::Output, Level::Element, Dtype::F32, error);
        }
        Step::Main(axis) => l.main(signature, axis),
        Step::Unrotate => {
            let rotation = signature
                .undone_rotation()
                .expect("only a kernel that undoes one has this step");
            let rotated = l.load(Port::Input, Level::Element, Dtype::F32);
            let value = l.program.push(Op::Unrotate(rotation), &[rotated]);
            l.store_value(Port::Output, Level::Element, Dtype::F32, value);
        }
        Step::Narrow => {
            let value = l.load(Port::Input, Level::Element, Dtype::F32);
            let saturated = l
                .program
                .push(Op::Saturate(signature.output), &[value, value]);
            l.store_value(Port::Output, Level::Element, signature.output, saturated);
        }
        Step::Observe => {
            l.parts(Operation::FakeQuantize, Axis::Rows);
            l.outputs(Level::Tensor);
        }
    }
    l.program.pruned()
}

struct Lowering<'a> {
    definition: &'a Definition,
    program: Program,
    nodes: HashMap<NodeId, Value>,
    stored: HashMap<Part, Value>,
    /// The candidate that is being tried, or `None` for the best.
    candidate: Option<usize>,
}

impl Lowering<'_> {
    fn main(&mut self, signature: &Signature, axis: Axis) {
        self.parts(signature.operation, axis);
        if signature.operation != Operation::Quantize {
            self.way_back(signature.value_type());
        }
        if signature.operation != Operation::Dequantize && axis == signature.outputs.axes()[0] {
            self.outputs(Level::Tile);
            if !signature.observes() {
                self.outputs(Level::Tensor);
            }
        }
    }

    fn parts(&mut self, operation: Operation, axis: Axis) {
        for stored in &self.definition.parts {
            let port = Port::Part(axis.part(stored.part));
            let level = self.definition.effective(stored.part.level());
            let code = if operation == Operation::Dequantize {
                self.program
                    .push(Op::Load(port, level, stored.format.bits()), &[])
            } else {
                let exact = self.formula(&stored.formula);
                self.program
                    .push(Op::Encode(stored.format.clone(), stored.cast), &[exact])
            };
            if operation == Operation::Quantize {
                self.program.stores.push(Store {
                    port,
                    level,
                    value: code,
                });
            }
            self.stored.insert(
                stored.part,
                self.program
                    .push(Op::Decode(stored.format.clone()), &[code]),
            );
        }
    }

    fn way_back(&mut self, output: Dtype) {
        let definition = self.definition;
        let mut args = vec![self.formula(&definition.value)];
        args.extend(definition.parts_of_value().map(|part| self.stored[&part]));
        let saturated = self.program.push(Op::Saturate(output), &args);
        self.store_value(Port::Output, Level::Element, output, saturated);
    }

    fn outputs(&mut self, level: Level) {
        let definition = self.definition;
        for (number, extra, formula) in definition.outputs(level) {
            self.store(
                Port::Extra(number),
                definition.effective(level),
                extra.dtype,
                formula,
            );
        }
    }

    fn store(&mut self, port: Port, level: Level, dtype: Dtype, formula: &Formula) {
        let exact = self.formula(formula);
        self.store_value(port, level, dtype, exact);
    }

    fn store_value(&mut self, port: Port, level: Level, dtype: Dtype, exact: Value) {
        let value = self
            .program
            .push(Op::Encode(dtype.into(), Cast::IEEE), &[exact]);
        self.program.stores.push(Store { port, level, value });
    }

    fn formula(&mut self, formula: &Formula) -> Value {
        for &id in &formula.steps {
            let value = self.node(&self.definition.nodes[id]);
            self.nodes.insert(id, value);
        }
        self.nodes[&formula.result]
    }

    fn load(&mut self, port: Port, level: Level, dtype: Dtype) -> Value {
        let code = self
            .program
            .push(Op::Load(port, level, dtype.format().bits()), &[]);
        self.program.push(Op::Decode(dtype.into()), &[code])
    }

    fn x(&mut self) -> Value {
        self.load(Port::Input, Level::Element, self.definition.x_type)
    }

    /// A later candidate wins only with a smaller error, or with a number where all before it had
    /// NaN.
    fn searched(&mut self) -> Value {
        let candidates = &self.definition.candidates;
        if let Some(candidate) = self.candidate {
            return self.formula(&candidates[candidate]);
        }
        let mut best = (
            self.formula(&candidates[0]),
            self.load(Port::Sum(0), Level::Tile, Dtype::F32),
        );
        for (number, candidate) in candidates.iter().enumerate().skip(1) {
            let value = self.formula(candidate);
            let error = self.load(Port::Sum(number), Level::Tile, Dtype::F32);
            let p = &mut self.program;
            let is_no_better = p.push(Op::Compare(Comparison::Le), &[best.1, error]);
            let is_nan = p.push(Op::Compare(Comparison::Ne), &[error, error]);
            let loses = p.push(Op::Or, &[is_no_better, is_nan]);
            best = (
                p.push(Op::Select, &[loses, best.0, value]),
                p.push(Op::Select, &[loses, best.1, error]),
            );
        }
        best.0
    }

    fn node(&mut self, node: &Node) -> Value {
        let definition = self.definition;
        let mut args: Vec<Value> = node
            .operands()
            .iter()
            .map(|operand| self.nodes[operand])
            .collect();
        let op = match node {
            Node::X => return self.x(),
            Node::Input => return self.load(Port::Input, Level::Element, definition.input),
            &Node::Given(number, per) => {
                let level = definition.effective(per.level());
                return self.load(Port::Extra(number), level, definition.extras[number].dtype);
            }
            &Node::RowSum(number) => return self.load(Port::Sum(number), Level::Tile, Dtype::F32),
            Node::RowLength => {
                args.push(
                    self.program
                        .push(Op::Load(Port::RowLength, Level::Tensor, 32), &[]),
                );
                Op::FromInt
            }
            Node::Searched => return self.searched(),
            Node::Stored(part) => return self.stored[part],
            Node::Number(number) => Op::Number(number.to_bits()),
            Node::Truth(truth) => Op::Truth(*truth),
            Node::Reduce(reduction, level) => {
                args.push(self.x());
                Op::Reduce(*reduction, definition.effective(*level))
            }
            Node::Unary(op, _) => Op::Unary(*op),
            Node::Binary(op, ..) => Op::Binary(*op),
            Node::Compare(op, ..) => Op::Compare(*op),
            Node::Not(_) => Op::Not,
            Node::And(..) => Op::And,
            Node::Or(..) => Op::Or,
            Node::Select(..) => Op::Select,
            Node::Round(format, cast, _) => {
                args[0] = self.program.push(Op::Encode(format.clone(), *cast), &args);
                Op::Decode(format.clone())
            }
        };
        self.program.push(op, &args)
    }
}
