//! What a recipe means for one input type: a graph of f32 operations, with every default filled in.

use crate::math::{Binary, Comparison, Level, Reduction, Unary};
use crate::rotation::Rotation;
use crate::{Cast, Dtype, Extra, Format, Part, Per, Tile};

pub const MAX_ROW_SUMS: usize = 4;
pub const MAX_CANDIDATES: usize = 8;
pub const MAX_SEARCHED_SIDE: usize = 128;

/// An index into [`Definition::nodes`].
pub type NodeId = usize;

/// One step of an expression. Its operands come before it.
#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    Number(f32),
    Truth(bool),
    /// The element that is quantized.
    X,
    /// The element as it is read, before any work on it.
    Input,
    /// An entry of the input with this number among the [`Definition::extras`].
    Given(usize, Per),
    /// One of the [`Definition::row_sums`].
    RowSum(usize),
    RowLength,
    /// The value of the candidate that is being tried, or that has won.
    Searched,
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
            Self::Number(_) | Self::Truth(_) | Self::X | Self::Reduce(..) | Self::Stored(_) => {
                vec![]
            }
            Self::Input | Self::Given(..) | Self::RowSum(_) | Self::RowLength | Self::Searched => {
                vec![]
            }
            Self::Unary(_, a) | Self::Not(a) | Self::Round(_, _, a) => vec![a],
            Self::Binary(_, a, b) | Self::Compare(_, a, b) | Self::And(a, b) | Self::Or(a, b) => {
                vec![a, b]
            }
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
                nodes[id]
                    .operands()
                    .into_iter()
                    .for_each(|operand| needed[operand] = true);
            }
        }
        Self {
            steps: (0..=result).filter(|&id| needed[id]).collect(),
            result,
        }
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

/// A name that the recipe gives.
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
    pub extras: Vec<Extra>,
    /// The formula of each extra that is an output, with its number.
    pub outputs: Vec<(usize, Formula)>,
    /// The term of each sum over a row; each uses only those before it.
    pub row_sums: Vec<Formula>,
    /// What `x` is before it is rounded and rotated, if there is any work on elements before the
    /// cast.
    pub prepared: Option<Formula>,
    /// The type that `x` is rounded to, before a rotation and again after it.
    pub x_type: Dtype,
    /// For the row output and for the column output.
    pub rotations: [Option<Rotation>; 2],
    pub candidates: Vec<Formula>,
    /// An element's share of a candidate's error.
    pub error: Option<Formula>,
    /// In the order of [`Part::ALL`]; each uses only those before it.
    pub parts: Vec<Stored>,
    /// The dequantized value, which uses only stored parts.
    pub value: Formula,
}

impl Definition {
    pub fn part(&self, part: Part) -> Option<&Stored> {
        self.parts.iter().find(|stored| stored.part == part)
    }

    /// The parts that dequantizing reads, in order.
    pub fn parts_of_value(&self) -> impl Iterator<Item = Part> {
        let reads = |part: &Part| {
            self.value
                .steps
                .iter()
                .any(|&id| self.nodes[id] == Node::Stored(*part))
        };
        self.parts.iter().map(|stored| stored.part).filter(reads)
    }

    /// The level at which something of `level` changes: a tile that is the whole tensor never does.
    pub fn effective(&self, level: Level) -> Level {
        if level == Level::Tile && self.tile == Tile::TENSOR {
            Level::Tensor
        } else {
            level
        }
    }

    /// The outputs of one level, with their numbers.
    pub fn outputs(&self, level: Level) -> impl Iterator<Item = (usize, &Extra, &Formula)> {
        let outputs = self
            .outputs
            .iter()
            .map(|(number, formula)| (*number, &self.extras[*number], formula));
        outputs.filter(move |(_, extra, _)| extra.per.level() == level)
    }

    /// Whether quantizing reduces the elements of each tile, or of the tensor.
    pub fn reduces(&self, level: Level) -> bool {
        self.stores_reduce(level)
            || self.any_reduces(self.outputs(Level::Tensor).map(|output| output.2), level)
    }

    /// Whether anything but the tensor's outputs needs a reduction at this level.
    pub fn stores_reduce(&self, level: Level) -> bool {
        let parts = self.parts.iter().map(|stored| &stored.formula);
        let outputs = self.outputs(Level::Tile).map(|output| output.2);
        self.any_reduces(
            parts
                .chain(&self.candidates)
                .chain(&self.error)
                .chain(outputs),
            level,
        )
    }

    fn any_reduces<'a>(&self, formulas: impl Iterator<Item = &'a Formula>, level: Level) -> bool {
        let mut steps = formulas.flat_map(|formula| &formula.steps);
        steps.any(
            |&id| matches!(self.nodes[id], Node::Reduce(_, over) if self.effective(over) == level),
        )
    }

    /// Whether a result may depend on the order of all the tensor's elements.
    pub fn has_tensor_peak(&self) -> bool {
        let is_it = |node: &Node| matches!(*node, Node::Reduce(Reduction::Peak, over) if self.effective(over) == Level::Tensor);
        self.nodes.iter().any(is_it)
    }
}
