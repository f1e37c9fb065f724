//! Turns a recipe's definition into the tile program of one operation.

use std::collections::HashMap;

use super::tile::{Op, Program};
use super::{Operation, Port, Signature, Store, Value};
use crate::definition::{Definition, Formula, Node, NodeId};
use crate::math::Level;
use crate::{Cast, Part};

pub fn lower(signature: &Signature) -> Program {
    let definition = signature.definition();
    let mut lowering =
        Lowering { definition, program: Program::default(), nodes: HashMap::new(), stored: HashMap::new() };
    for stored in &definition.parts {
        let (port, level) = (Port::Part(stored.part), definition.effective(stored.part.level()));
        let code = if signature.operation == Operation::Dequantize {
            lowering.program.push(Op::Load(port, level, stored.format.bits()), &[])
        } else {
            let exact = lowering.formula(&stored.formula);
            lowering.program.push(Op::Encode(stored.format.clone(), stored.cast), &[exact])
        };
        if signature.operation == Operation::Quantize {
            lowering.program.stores.push(Store { port, level, value: code });
        }
        lowering
            .stored
            .insert(stored.part, lowering.program.push(Op::Decode(stored.format.clone()), &[code]));
    }
    if signature.operation != Operation::Quantize {
        let exact = lowering.formula(&definition.value);
        let value = lowering.program.push(Op::Encode(signature.output.into(), Cast::IEEE), &[exact]);
        lowering.program.stores.push(Store { port: Port::Output, level: Level::Element, value });
    }
    lowering.program.pruned()
}

struct Lowering<'a> {
    definition: &'a Definition,
    program: Program,
    nodes: HashMap<NodeId, Value>,
    stored: HashMap<Part, Value>,
}

impl Lowering<'_> {
    fn formula(&mut self, formula: &Formula) -> Value {
        for &id in &formula.steps {
            let value = self.node(&self.definition.nodes[id]);
            self.nodes.insert(id, value);
        }
        self.nodes[&formula.result]
    }

    fn x(&mut self) -> Value {
        let input = self.definition.input;
        let code = self.program.push(Op::Load(Port::Input, Level::Element, input.format().bits()), &[]);
        self.program.push(Op::Decode(input.into()), &[code])
    }

    fn node(&mut self, node: &Node) -> Value {
        let mut args: Vec<Value> = node.operands().iter().map(|operand| self.nodes[operand]).collect();
        let op = match node {
            Node::X => return self.x(),
            Node::Stored(part) => return self.stored[part],
            Node::Number(number) => Op::Number(number.to_bits()),
            Node::Truth(truth) => Op::Truth(*truth),
            Node::Reduce(reduction, level) => {
                args.push(self.x());
                Op::Reduce(*reduction, self.definition.effective(*level))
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
