//! Turns a recipe's definition into the tile program of one step.

mod loops;

use std::collections::HashMap;

use super::tile::{Op, Program};
use super::{Axis, Operation, Port, Signature, Step, Store, Value};
use crate::definition::fits::{Handed, is_found_by_cast};
use crate::definition::{Definition, Node, NodeId, Stored, reachable};
use crate::math::{Extreme, Level, Reduction};
use crate::scope::Scope;
use crate::sum::SumOrder;
use crate::{Cast, Dtype, Part};

pub fn lower(signature: &Signature, step: Step) -> Program {
    let definition = signature.definition();
    let mut l = Lowering {
        signature,
        axis: match step {
            Step::Fit(axis, _) | Step::Main(axis) | Step::Gather(axis) => axis,
            _ => signature.outputs.axes()[0],
        },
        definition,
        program: Program::default(),
        nodes: HashMap::new(),
        stored: HashMap::new(),
        fit: None,
        own_results: &[],
        is_inline: step == Step::Inline,
        loops: loops::Lowered::default(),
    };
    match step {
        Step::RowTerm(sum) => {
            let term = definition.sources(definition.fits.handed[sum].node)[0];
            l.store(Port::Output, Level::Element, Dtype::F32, term);
        }
        Step::Prepare => {
            let prepared = definition
                .prepared
                .as_ref()
                .expect("only a recipe that prepares has this step");
            l.store(
                Port::Output,
                Level::Element,
                definition.x_type,
                prepared.result,
            );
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
        Step::Fit(_, number) => l.fit(number),
        Step::Main(_) | Step::Gather(_) => l.main(),
        Step::Inline => l.inline(),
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
        Step::Observe => l.outputs(Level::Tensor),
    }
    l.program.pruned()
}

struct Lowering<'a> {
    signature: &'a Signature,
    /// The output that the step works for.
    axis: Axis,
    definition: &'a Definition,
    program: Program,
    nodes: HashMap<NodeId, Value>,
    stored: HashMap<Part, Value>,
    /// The scope of the fit that is lowered, if the step is one.
    fit: Option<Scope>,
    /// The numbers of the arrays that the fit writes.
    own_results: &'a [usize],
    is_inline: bool,
    loops: loops::Lowered,
}

impl Lowering<'_> {
    fn main(&mut self) {
        let (signature, axis) = (self.signature, self.axis);
        self.parts(signature.operation, axis);
        if signature.operation != Operation::Quantize {
            self.way_back(signature.value_type());
        }
        if signature.operation != Operation::Dequantize {
            self.outputs(Level::Tile);
            if axis == signature.outputs.axes()[0] && !signature.observes() {
                self.outputs(Level::Tensor);
            }
        }
        for fit in signature.fits() {
            self.share_extremes(&fit.results);
        }
    }

    fn inline(&mut self) {
        let signature = self.signature;
        self.parts(signature.operation, Axis::Rows);
        if signature.operation != Operation::Quantize {
            self.way_back(signature.value_type());
        }
        // Outputs come last, so that no fast path of the cast waits for a reduction that only they need.
        if signature.operation != Operation::Dequantize {
            self.outputs(Level::Tile);
            self.outputs(Level::Tensor);
        }
        self.finish_loops();
    }

    /// Makes the program find the tensor's extremes that these handed arrays follow from.
    fn share_extremes(&mut self, handed: &[usize]) {
        let definition = self.definition;
        for id in definition.needed(
            handed
                .iter()
                .map(|&number| definition.fits.handed[number].node),
        ) {
            if is_found_by_cast(definition, id) && definition.scopes[id] == Scope::Tensor {
                let extreme = self.value(id);
                self.program.shared.push(extreme);
            }
        }
    }

    fn fit(&mut self, number: usize) {
        let fits = &self.definition.fits;
        self.fit = Some(fits.steps[number].scope);
        self.own_results = &fits.steps[number].results;
        for &result in self.own_results {
            let Handed { node, scope } = fits.handed[result];
            let value = match self.definition.nodes[node] {
                Node::Reduce(reduction, _, term) if scope == Scope::Band => {
                    self.reduce(reduction, scope, term)
                }
                _ => self.value(node),
            };
            self.store_value(Port::Handed(result), scope.level(), Dtype::F32, value);
        }
        self.finish_loops();
    }

    fn parts(&mut self, operation: Operation, axis: Axis) {
        let definition = self.definition;
        for stored in &definition.parts {
            let port = Port::Part(axis.part(stored.part));
            let level = definition.tiling.effective(stored.scope).level();
            let code = if operation == Operation::Dequantize {
                self.program
                    .push(Op::Load(port, level, stored.format.bits()), &[])
            } else {
                self.code(stored)
            };
            if operation == Operation::Quantize {
                self.program.stores.push(Store {
                    port,
                    level,
                    value: code,
                });
            }
            let value = self
                .program
                .push(Op::Decode(stored.format.clone()), &[code]);
            self.stored.insert(stored.part, value);
        }
    }

    fn code(&mut self, stored: &Stored) -> Value {
        let exact = self.value(stored.formula.result);
        self.program
            .push(Op::Encode(stored.format.clone(), stored.cast), &[exact])
    }

    fn way_back(&mut self, output: Dtype) {
        let definition = self.definition;
        let mut args = vec![self.value(definition.value.result)];
        args.extend(definition.parts_of_value().map(|part| self.stored[&part]));
        let saturated = self.program.push(Op::Saturate(output), &args);
        self.store_value(Port::Output, Level::Element, output, saturated);
    }

    fn outputs(&mut self, level: Level) {
        let definition = self.definition;
        for (number, extra, formula) in definition.outputs(level) {
            self.store(
                self.signature.extra_port(self.axis, number),
                definition.effective(level),
                extra.dtype,
                formula.result,
            );
        }
    }

    fn store(&mut self, port: Port, level: Level, dtype: Dtype, result: NodeId) {
        let exact = self.value(result);
        self.store_value(port, level, dtype, exact);
    }

    fn store_value(&mut self, port: Port, level: Level, dtype: Dtype, exact: Value) {
        let value = self
            .program
            .push(Op::Encode(dtype.into(), Cast::IEEE), &[exact]);
        self.program.stores.push(Store { port, level, value });
    }

    fn value(&mut self, result: NodeId) -> Value {
        let nodes = &self.definition.nodes;
        let unknown = |id: NodeId| {
            if self.nodes.contains_key(&id) {
                Vec::new()
            } else {
                nodes[id].operands()
            }
        };
        for id in reachable(nodes.len(), [result], unknown) {
            if !self.nodes.contains_key(&id) {
                let value = self.node(id);
                self.nodes.insert(id, value);
            }
        }
        self.nodes[&result]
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

    /// The result of a reduction or a loop: found by the cast, run by this fit, or handed to it.
    fn result(&mut self, id: NodeId, home: Scope) -> Value {
        let definition = self.definition;
        let scope = definition.scopes[id];
        if let Some(extreme) = definition.extreme_of_x(id)
            && is_found_by_cast(definition, id)
            && (self.fit.is_none() || home == Scope::Tensor)
        {
            let x = self.x();
            return self.program.push(Op::Reduce(extreme, home), &[x]);
        }
        if let Node::Reduce(Reduction::Extreme(extreme), _, term) = definition.nodes[id]
            && self.is_inline
            && definition.rounds[id] == 0
            // Only the peak of `x` takes the tensor row by row, as a reduction does.
            && (extreme, home) != (Extreme::Peak, Scope::Tensor)
        {
            let term = self.value(term);
            return self.program.push(Op::Reduce(extreme, home), &[term]);
        }
        let handed = |scope| definition.fits.find(definition, id, scope);
        let is_own = match self.fit {
            _ if self.is_inline => true,
            // A fit of the tensor finds only its own results, and not those of earlier ones.
            Some(Scope::Tensor) => {
                handed(scope).is_none_or(|number| self.own_results.contains(&number))
            }
            fit => fit.is_some_and(|fit| home >= fit),
        };
        match definition.nodes[id] {
            _ if !is_own => {
                let number = handed(scope).expect("an earlier step hands it on");
                self.load(Port::Handed(number), scope.level(), Dtype::F32)
            }
            Node::Variable(variable) => self.variable(variable),
            Node::Reduce(reduction, _, term) => {
                match handed(Scope::Band).filter(|_| home == Scope::Tensor) {
                    Some(number) => {
                        let share = if self.is_inline {
                            self.reduce(reduction, Scope::Band, term)
                        } else {
                            self.load(Port::Handed(number), Level::Tile, Dtype::F32)
                        };
                        let reduction = if reduction == Reduction::Count {
                            Reduction::Sum(SumOrder::Index)
                        } else {
                            reduction
                        };
                        self.reduce_values(reduction, home, (share, Scope::Band))
                    }
                    None => self.reduce(reduction, home, term),
                }
            }
            _ => unreachable!("no other node has a home"),
        }
    }

    fn node(&mut self, id: NodeId) -> Value {
        let definition = self.definition;
        if let Some(home) = definition.home(id) {
            return self.result(id, home);
        }
        let node = &definition.nodes[id];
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
                let port = self.signature.extra_port(self.axis, number);
                return self.load(port, level, definition.extras[number].dtype);
            }
            Node::RowLength => {
                args.push(
                    self.program
                        .push(Op::Load(Port::RowLength, Level::Tensor, 32), &[]),
                );
                Op::FromInt
            }
            &Node::Variable(variable) => return self.variable(variable),
            Node::Stored(part) if let Some(&known) = self.stored.get(part) => return known,
            &Node::Stored(part) => {
                let stored = definition.stored(part);
                args.push(self.code(stored));
                Op::Decode(stored.format.clone())
            }
            Node::Number(number) => Op::Number(number.to_bits()),
            Node::Truth(truth) => Op::Truth(*truth),
            Node::Reduce(..) => unreachable!("a reduction has a home"),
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
