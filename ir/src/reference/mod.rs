//! The reference evaluator: a recipe's meaning, one scalar at a time.
//!
//! The evaluator reads the recipe's [`Definition`] and nothing of the kernel IR.

mod loops;
mod memo;
mod source;

use std::rc::Rc;

use self::memo::{Area, Memo};
pub use self::source::{Matrix, Place, Source};
use crate::definition::{Definition, Node, NodeId, Stored, reachable};
use crate::loops::Variable;
use crate::rotation::Rotation;
use crate::scope::{Scope, Tiling};
use crate::{Cast, Dtype, Format, Part, Rounding};

/// Gives the value of any node at any place of a tensor. Conditions are 1 or 0.
///
/// It remembers what the last tile shares, so it is fastest if places come tile by tile, as from
/// [`places`](Self::places).
pub struct Evaluator<'a> {
    definition: &'a Definition,
    tiling: Tiling,
    source: &'a dyn Source,
    /// The steps that compute each node, once it has been asked for.
    plans: Vec<Option<Rc<Plan>>>,
    memos: Vec<Memo>,
    /// The state of each loop that is running.
    running: Vec<loops::Running>,
    /// The results of the plan that is being run.
    values: Vec<f32>,
    /// The leaves of the plans that are waiting for more of theirs.
    leaves: Vec<f32>,
}

/// A node's steps, and the leaves that they start from.
struct Plan {
    leaves: Vec<NodeId>,
    steps: Vec<NodeId>,
}

impl<'a> Evaluator<'a> {
    pub fn new(definition: &'a Definition, source: &'a dyn Source) -> Self {
        Self::with_tiling(definition, definition.tiling.clone(), source)
    }

    /// As [`new`](Self::new), with other shapes for the recipe's tiles.
    pub fn with_tiling(definition: &'a Definition, tiling: Tiling, source: &'a dyn Source) -> Self {
        let count = definition.nodes.len();
        Self {
            definition,
            tiling,
            source,
            plans: vec![None; count],
            memos: vec![Memo::default(); count],
            running: vec![loops::Running::default(); definition.loops.len()],
            values: vec![0.0; count],
            leaves: Vec::new(),
        }
    }

    /// The first place of each instance of a scope, tile by tile.
    pub fn places(&self, scope: Scope) -> impl Iterator<Item = Place> + use<'a> {
        self.members(Scope::Tensor, [0, 0], self.tiling.effective(scope))
    }

    /// What `x` is before any rotation.
    pub fn prepare(&mut self, place: Place) -> f32 {
        match &self.definition.prepared {
            Some(formula) => widened(self.definition.x_type, self.at(formula.result, place)),
            None => self.source.input(place),
        }
    }

    /// A part's code.
    pub fn code(&mut self, stored: &Stored, place: Place) -> u32 {
        self.source.code(stored, place).unwrap_or_else(|| {
            let exact = self.at(stored.formula.result, place);
            self.encode(&stored.format, stored.cast, exact, place)
        })
    }

    /// The value that the stored parts stand for, before it is rounded to `output`. If those that
    /// it reads are finite, it saturates at that type's largest.
    pub fn value(&mut self, output: Dtype, place: Place) -> f32 {
        let definition = self.definition;
        let value = self.at(definition.value.result, place);
        let largest = output.format().max();
        let saturates = value.abs() > largest
            && definition
                .parts_of_value()
                .all(|part| self.stored(part, place).is_finite());
        if saturates {
            largest.copysign(value)
        } else {
            value
        }
    }

    /// A node's value at a place.
    pub fn at(&mut self, id: NodeId, place: Place) -> f32 {
        match self.definition.nodes[id] {
            Node::Number(number) => return number,
            Node::X => return self.source.x(place),
            Node::Variable(variable @ (Variable::Round(_) | Variable::Current(..))) => {
                return self.current(variable, place);
            }
            _ => {}
        }
        if let Some(known) = self.memos[id].get(place) {
            return known;
        }
        let value = match self.definition.nodes[id] {
            Node::Stored(part) => self.stored(part, place),
            Node::Reduce(reduction, _, term) => self.reduce(reduction, id, term, place),
            Node::Variable(Variable::Last(owner, _)) => {
                self.run_loop(owner, place, &mut |_| {});
                return self.memos[id]
                    .get(place)
                    .expect("a loop leaves its results");
            }
            _ => self.compute(id, place),
        };
        if self.definition.scopes[id] != Scope::Element || self.is_leaf(id) {
            self.remember(id, place, value);
        }
        value
    }

    fn stored(&mut self, part: Part, place: Place) -> f32 {
        let stored = self.definition.stored(part);
        stored.format.decode(self.code(stored, place))
    }

    fn is_leaf(&self, id: NodeId) -> bool {
        matches!(
            self.definition.nodes[id],
            Node::Stored(_) | Node::Reduce(..) | Node::Variable(_)
        )
    }

    /// Keeps a value until one is wanted outside the largest held scope around it.
    fn remember(&mut self, id: NodeId, place: Place, value: f32) {
        let scope = self.definition.scopes[id];
        let home = self.definition.home(id);
        let mut kept = if scope == Scope::Row {
            scope
        } else {
            Scope::Band
        };
        while kept < scope
            && !(self.tiling.is_held(kept) && (scope < Scope::Element || home.is_some()))
        {
            kept = self.tiling.inner(kept);
        }
        let area = self.area(kept.min(scope), place);
        let unit = self.sides(scope);
        self.memos[id].set(area, unit, place, value);
    }

    /// The height and width of a scope's full instances.
    fn sides(&self, scope: Scope) -> [usize; 2] {
        let shape = self.source.shape();
        [0, 1].map(|axis| self.tiling.shape(scope).sides()[axis].size(shape[axis]))
    }

    /// The instance of a scope that a place lies in.
    fn area(&self, scope: Scope, place: Place) -> Area {
        Area::around(place, self.sides(scope), self.source.shape())
    }

    fn plan(&mut self, result: NodeId) -> Rc<Plan> {
        let Definition { nodes, scopes, .. } = self.definition;
        if let Some(plan) = &self.plans[result] {
            return plan.clone();
        }
        let is_shared =
            |id: NodeId| scopes[id] < scopes[result] && !matches!(nodes[id], Node::Number(_));
        let is_leaf = |id: NodeId| self.is_leaf(id) || is_shared(id);
        let operands = |id: NodeId| {
            if is_leaf(id) {
                Vec::new()
            } else {
                nodes[id].operands()
            }
        };
        let needed = reachable(nodes.len(), [result], operands);
        let (leaves, steps) = needed.into_iter().partition(|&id| is_leaf(id));
        self.plans[result]
            .insert(Rc::new(Plan { leaves, steps }))
            .clone()
    }

    fn compute(&mut self, result: NodeId, place: Place) -> f32 {
        let plan = self.plan(result);
        // Finding a leaf may run other plans, so `values` is free only after the last.
        for &id in &plan.leaves {
            let value = self.at(id, place);
            self.leaves.push(value);
        }
        let first = self.leaves.len() - plan.leaves.len();
        for (&id, value) in plan.leaves.iter().zip(self.leaves.drain(first..)) {
            self.values[id] = value;
        }
        for &id in &plan.steps {
            self.values[id] = self.step(&self.definition.nodes[id], place);
        }
        self.values[result]
    }

    fn step(&self, node: &Node, place: Place) -> f32 {
        let operand = |id: NodeId| self.values[id];
        match *node {
            Node::X => self.source.x(place),
            Node::Input => self.source.input(place),
            Node::Given(number, _) => self.source.given(number, place),
            Node::RowLength => self.source.row_length(place[0]).min(i32::MAX as usize) as f32,
            Node::Round(ref format, cast, a) => {
                format.decode(self.encode(format, cast, operand(a), place))
            }
            _ => apply(node, operand).expect("any other node is a leaf"),
        }
    }

    fn encode(&self, format: &Format, cast: Cast, exact: f32, place: Place) -> u32 {
        let random = if cast.rounding == Rounding::Stochastic {
            self.source.random(place)
        } else {
            0
        };
        format.encode_with_random(exact.into(), cast, random)
    }
}

/// The value of a node that depends on nothing but its operands.
pub(crate) fn apply(node: &Node, operand: impl Fn(NodeId) -> f32) -> Option<f32> {
    let holds = |id: NodeId| operand(id) != 0.0;
    Some(match *node {
        Node::Number(number) => number,
        Node::Truth(truth) => truth.into(),
        Node::Unary(op, a) => op.apply(operand(a)),
        Node::Binary(op, a, b) => op.apply(operand(a), operand(b)),
        Node::Compare(op, a, b) => op.apply(operand(a), operand(b)).into(),
        Node::Not(a) => (!holds(a)).into(),
        Node::And(a, b) => (holds(a) && holds(b)).into(),
        Node::Or(a, b) => (holds(a) || holds(b)).into(),
        Node::Select(condition, a, b) => operand(if holds(condition) { a } else { b }),
        Node::Round(ref format, cast, a) if cast.rounding != Rounding::Stochastic => {
            round(format, cast, operand(a))
        }
        _ => return None,
    })
}

/// Rotates each whole run of a row or column, and rounds the results to `x`'s type.
pub fn rotate(rotation: Rotation, x_type: Dtype, line: &mut [f32]) {
    for run in line.chunks_exact_mut(rotation.size) {
        rotation.apply(run);
        run.iter_mut().for_each(|x| *x = widened(x_type, *x));
    }
}

fn widened(dtype: Dtype, value: f32) -> f32 {
    round(&dtype.into(), Cast::IEEE, value)
}

/// The value of the code that `value` is cast to.
pub(crate) fn round(format: &Format, cast: Cast, value: f32) -> f32 {
    format.decode(format.encode(value.into(), cast))
}
