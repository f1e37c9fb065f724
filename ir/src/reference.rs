//! The reference evaluator: a recipe's meaning, one scalar at a time.
//!
//! It reads the recipe's [`Definition`] and nothing of the kernel IR.

use crate::definition::{Definition, Formula, Node, NodeId, Stored};
use crate::math::{Level, Reduction};
use crate::{Cast, Part};

/// Each of [`Reduction::ALL`] over the elements seen so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Summary(pub [Option<f32>; Reduction::ALL.len()]);

impl Summary {
    pub fn of(elements: impl IntoIterator<Item = f32>) -> Self {
        let mut summary = Self::default();
        summary.extend(elements);
        summary
    }

    pub fn get(&self, reduction: Reduction) -> f32 {
        self.0[reduction as usize].unwrap_or(0.0)
    }
}

impl Extend<f32> for Summary {
    fn extend<I: IntoIterator<Item = f32>>(&mut self, elements: I) {
        for element in elements {
            for (so_far, reduction) in self.0.iter_mut().zip(Reduction::ALL) {
                *so_far = Some(reduction.fold(*so_far, element));
            }
        }
    }
}

/// Evaluates one element's way to its codes and back.
///
/// Set `tensor`, `tile` and `x`, then [`store`](Self::store) or [`load`](Self::load) the definition's parts in
/// order. A part keeps its value until it is stored or loaded again.
#[derive(Clone, Debug)]
pub struct Evaluator<'a> {
    definition: &'a Definition,
    pub tensor: Summary,
    pub tile: Summary,
    pub x: f32,
    stored: [f32; Part::COUNT],
    /// Conditions are 1 or 0.
    nodes: Vec<f32>,
}

impl<'a> Evaluator<'a> {
    pub fn new(definition: &'a Definition) -> Self {
        let (summary, nodes) = (Summary::default(), vec![0.0; definition.nodes.len()]);
        Self { definition, tensor: summary, tile: summary, x: 0.0, stored: [0.0; Part::COUNT], nodes }
    }

    /// Computes a part and returns its code.
    pub fn store(&mut self, stored: &Stored, random: u32) -> u32 {
        let exact = self.evaluate(&stored.formula);
        let code = stored.format.encode_with_random(exact.into(), stored.cast, random);
        self.load(stored, code);
        code
    }

    pub fn load(&mut self, stored: &Stored, code: u32) {
        self.stored[stored.part as usize] = stored.format.decode(code);
    }

    /// The value that the stored parts stand for.
    pub fn value(&mut self) -> f32 {
        self.evaluate(&self.definition.value)
    }

    /// What a node gave when it was last evaluated.
    pub fn node(&self, id: NodeId) -> f32 {
        self.nodes[id]
    }

    fn evaluate(&mut self, formula: &Formula) -> f32 {
        for &id in &formula.steps {
            self.nodes[id] = self.step(&self.definition.nodes[id]);
        }
        self.nodes[formula.result]
    }

    fn step(&self, node: &Node) -> f32 {
        let holds = |id: NodeId| self.nodes[id] != 0.0;
        match *node {
            Node::Number(number) => number,
            Node::Truth(truth) => truth.into(),
            Node::X => self.x,
            Node::Reduce(reduction, level) if self.definition.effective(level) == Level::Tile => {
                self.tile.get(reduction)
            }
            Node::Reduce(reduction, _) => self.tensor.get(reduction),
            Node::Stored(part) => self.stored[part as usize],
            Node::Unary(op, a) => op.apply(self.nodes[a]),
            Node::Binary(op, a, b) => op.apply(self.nodes[a], self.nodes[b]),
            Node::Compare(op, a, b) => op.apply(self.nodes[a], self.nodes[b]).into(),
            Node::Not(a) => (!holds(a)).into(),
            Node::And(a, b) => (holds(a) && holds(b)).into(),
            Node::Or(a, b) => (holds(a) || holds(b)).into(),
            Node::Select(condition, a, b) => self.nodes[if holds(condition) { a } else { b }],
            Node::Round(ref format, cast, a) => round(format, cast, self.nodes[a]),
        }
    }
}

/// The value of the code that `value` is cast to.
pub(crate) fn round(format: &crate::Format, cast: Cast, value: f32) -> f32 {
    format.decode(format.encode(value.into(), cast))
}
