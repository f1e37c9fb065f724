//! What a recipe means for one input type: a graph of f32 operations, with every default filled in.

use crate::math::{Binary, Comparison, Level, Reduction, Unary};
use crate::{Cast, Dtype, Format, Part, Tile};

/// An index into [`Definition::nodes`].
pub type NodeId = usize;

/// One step of an expression. Its operands come before it.
#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    Number(f32),
    Truth(bool),
    /// The element.
    X,
    Reduce(Reduction, Level),
    /// The value of a part, as it is stored.
    Stored(Part),
    Unary(Unary, NodeId),
    Binary(Binary, NodeId, NodeId),
    Compare(Comparison, NodeId, NodeId),
    Not(NodeId),
    And(NodeId, NodeId),
    Or(NodeId, NodeId),
    Select(NodeId, NodeId, NodeId),
    Round(Format, Cast, NodeId),
}

impl Node {
    pub fn operands(&self) -> Vec<NodeId> {
        match *self {
            Self::Number(_) | Self::Truth(_) | Self::X | Self::Reduce(..) | Self::Stored(_) => vec![],
            Self::Unary(_, a) | Self::Not(a) | Self::Round(_, _, a) => vec![a],
            Self::Binary(_, a, b) | Self::Compare(_, a, b) | Self::And(a, b) | Self::Or(a, b) => vec![a, b],
            Self::Select(condition, a, b) => vec![condition, a, b],
        }
    }
}

/// An expression's result, and the nodes that lead to it in the order that they are evaluated.
#[derive(Clone, Debug)]
pub struct Formula {
    pub steps: Vec<NodeId>,
    pub result: NodeId,
}

impl Formula {
    pub(crate) fn new(nodes: &[Node], result: NodeId) -> Self {
        let mut needed = vec![false; result + 1];
        needed[result] = true;
        for id in (0..=result).rev() {
            if needed[id] {
                nodes[id].operands().into_iter().for_each(|operand| needed[operand] = true);
            }
        }
        Self { steps: (0..=result).filter(|&id| needed[id]).collect(), result }
    }
}

/// How one part is computed and stored.
#[derive(Clone, Debug)]
pub struct Stored {
    pub part: Part,
    pub format: Format,
    pub cast: Cast,
    pub formula: Formula,
}

/// A `let` or a `param`.
#[derive(Clone, Debug)]
pub struct Binding {
    pub name: String,
    pub node: NodeId,
    pub level: Level,
    pub is_condition: bool,
}

#[derive(Clone, Debug)]
pub struct Definition {
    pub input: Dtype,
    pub tile: Tile,
    pub nodes: Vec<Node>,
    pub bindings: Vec<Binding>,
    /// In the order of [`Part::ALL`]; each uses only those before it.
    pub parts: Vec<Stored>,
    /// The way back, which uses only stored parts.
    pub value: Formula,
}

impl Definition {
    pub fn part(&self, part: Part) -> Option<&Stored> {
        self.parts.iter().find(|stored| stored.part == part)
    }

    /// The level at which something of `level` changes: a tile that is the whole tensor never does.
    pub fn effective(&self, level: Level) -> Level {
        if level == Level::Tile && self.tile == Tile::TENSOR { Level::Tensor } else { level }
    }

    /// Whether quantizing reduces the elements of each tile, or of the tensor.
    pub fn reduces(&self, level: Level) -> bool {
        let mut steps = self.parts.iter().flat_map(|stored| &stored.formula.steps);
        steps.any(|&id| matches!(self.nodes[id], Node::Reduce(_, over) if self.effective(over) == level))
    }
}
