//! What a recipe means for one input type: a graph of f32 operations, with every default filled in.

pub(crate) mod fits;

use self::fits::Fits;
use crate::loops::{Loop, LoopSet, Variable};
use crate::math::{Binary, Comparison, Extreme, Level, Reduction, Unary};
use crate::rotation::Rotation;
use crate::scope::{Scope, Tiling};
use crate::{Cast, Dtype, Extra, Format, Part, Per, Tile};

pub const MAX_ROW_SUMS: usize = 4;

/// An index into [`Definition::nodes`].
pub type NodeId = usize;

/// The first node is always `x`, and is the term of every reduction of `x` itself.
pub const X: NodeId = 0;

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
    RowLength,
    /// Reduces a term for each instance of its own scope within the scope that is given. The term
    /// is evaluated elsewhere than the result, so it is no operand.
    Reduce(Reduction, Scope, NodeId),
    Variable(Variable),
    /// The value of a part, as it is stored.
    Stored(Part),
    Unary(Unary, NodeId),
    Binary(Binary, NodeId, NodeId),
    Compare(Comparison, NodeId, NodeId),
    Not(NodeId),
    And(NodeId, NodeId),
    Or(NodeId, NodeId),
    Select(NodeId, NodeId, NodeId),
    /// A stochastic one draws the element's random bits.
    Round(Format, Cast, NodeId),
}

impl Node {
    pub fn operands(&self) -> Vec<NodeId> {
        match *self {
            Self::Number(_) | Self::Truth(_) | Self::X | Self::Reduce(..) | Self::Stored(_) => {
                vec![]
            }
            Self::Input | Self::Given(..) | Self::RowLength | Self::Variable(_) => {
                vec![]
            }
            Self::Unary(_, a) | Self::Not(a) | Self::Round(_, _, a) => vec![a],
            Self::Binary(_, a, b) | Self::Compare(_, a, b) | Self::And(a, b) | Self::Or(a, b) => {
                vec![a, b]
            }
            Self::Select(condition, a, b) => vec![condition, a, b],
        }
    }

    pub(crate) fn operands_mut(&mut self) -> Vec<&mut NodeId> {
        match self {
            Self::Unary(_, a) | Self::Not(a) | Self::Round(_, _, a) => vec![a],
            Self::Binary(_, a, b) | Self::Compare(_, a, b) | Self::And(a, b) | Self::Or(a, b) => {
                vec![a, b]
            }
            Self::Select(condition, a, b) => vec![condition, a, b],
            _ => vec![],
        }
    }

    /// The operands, or what a reduction or a loop's variable follows from.
    pub fn sources(&self, loops: &[Loop<NodeId>]) -> Vec<NodeId> {
        match *self {
            Self::Reduce(_, _, term) => vec![term],
            Self::Variable(Variable::Current(owner, number) | Variable::Last(owner, number)) => {
                let own = loops[owner].variables[number];
                vec![own.start, own.next]
            }
            _ => self.operands(),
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
        let steps = reachable(nodes.len(), [result], |id| nodes[id].operands());
        Self { steps, result }
    }
}

/// The nodes that `roots` lead to by `edges`, themselves included, in order.
pub fn reachable(
    count: usize,
    roots: impl IntoIterator<Item = NodeId>,
    edges: impl Fn(NodeId) -> Vec<NodeId>,
) -> Vec<NodeId> {
    let mut is_reached = vec![false; count];
    let mut left = Vec::from_iter(roots);
    while let Some(id) = left.pop() {
        if !std::mem::replace(&mut is_reached[id], true) {
            left.extend(edges(id));
        }
    }
    (0..count).filter(|&id| is_reached[id]).collect()
}

/// How one part is computed and stored.
#[derive(Clone, Debug)]
pub struct Stored {
    pub part: Part,
    /// What expressions call it.
    pub name: String,
    /// What has one entry. Unlike a node's scope, it is `Tile` even if that is the whole tensor.
    pub scope: Scope,
    pub format: Format,
    pub cast: Cast,
    pub formula: Formula,
}

impl Stored {
    pub fn per(&self) -> Per {
        match self.scope.level() {
            Level::Element => Per::Element,
            Level::Tile => Per::Tile,
            Level::Tensor | Level::Constant => Per::Tensor,
        }
    }
}

/// A name that the recipe gives.
#[derive(Clone, Debug)]
pub struct Binding {
    pub name: String,
    pub node: NodeId,
    pub is_condition: bool,
}

/// What is worth showing of each round of a `repeat` or a `search`.
#[derive(Clone, Debug)]
pub struct Watch {
    pub of_loop: usize,
    pub is_search: bool,
    pub values: Vec<(String, NodeId)>,
}

#[derive(Clone, Debug)]
pub struct Definition {
    pub input: Dtype,
    pub tiling: Tiling,
    pub nodes: Vec<Node>,
    /// The [effective](Tiling::effective) scope of each node.
    pub scopes: Vec<Scope>,
    /// For each node, the loops whose rounds change it.
    pub rounds: Vec<LoopSet>,
    pub loops: Vec<Loop<NodeId>>,
    pub bindings: Vec<Binding>,
    pub watches: Vec<Watch>,
    pub extras: Vec<Extra>,
    /// Those of a kernel with two outputs.
    pub extras_of_both: Vec<Extra>,
    /// The formula of each extra that is an output, with its number.
    pub outputs: Vec<(usize, Formula)>,
    /// What `x` is before it is rounded and rotated, if there is any work on elements before the
    /// cast.
    pub prepared: Option<Formula>,
    /// The type that `x` is rounded to, before a rotation and again after it.
    pub x_type: Dtype,
    /// For the row output and for the column output.
    pub rotations: [Option<Rotation>; 2],
    /// In the order of [`Part::ALL`].
    pub parts: Vec<Stored>,
    /// The dequantized value, which uses only stored parts.
    pub value: Formula,
    /// Only kernels read it. The reference evaluator does not.
    pub fits: Fits,
}

impl Definition {
    pub fn part(&self, part: Part) -> Option<&Stored> {
        self.parts.iter().find(|stored| stored.part == part)
    }

    /// A part that a node reads, which the checker has shown to exist.
    pub fn stored(&self, part: Part) -> &Stored {
        self.part(part).expect("a recipe reads only its own parts")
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
        self.tiling.effective(level.into()).level()
    }

    /// The outputs of one level, with their numbers.
    pub fn outputs(&self, level: Level) -> impl Iterator<Item = (usize, &Extra, &Formula)> {
        let outputs = self
            .outputs
            .iter()
            .map(|(number, formula)| (*number, &self.extras[*number], formula));
        outputs.filter(move |(_, extra, _)| extra.per.level() == level)
    }

    /// What a node follows from while quantizing, through reductions, loops and stored parts.
    pub fn sources(&self, id: NodeId) -> Vec<NodeId> {
        match self.nodes[id] {
            Node::Stored(part) => vec![self.stored(part).formula.result],
            ref node => node.sources(&self.loops),
        }
    }

    /// All that these nodes follow from, themselves included.
    pub fn needed(&self, roots: impl IntoIterator<Item = NodeId>) -> Vec<NodeId> {
        reachable(self.nodes.len(), roots, |id| self.sources(id))
    }

    /// What the cast stores: the parts, the tiles' outputs and, if asked for, the tensor's.
    pub fn results(&self, with_tensor_outputs: bool) -> impl Iterator<Item = NodeId> {
        let of_tensor = self
            .outputs(Level::Tensor)
            .filter(move |_| with_tensor_outputs);
        let outputs = self
            .outputs(Level::Tile)
            .chain(of_tensor)
            .map(|output| output.2);
        let parts = self.parts.iter().map(|stored| &stored.formula);
        parts.chain(outputs).map(|formula| formula.result)
    }

    /// Whether quantizing reduces each tile or outer tile, or the tensor.
    pub fn reduces(&self, level: Level) -> bool {
        self.any_reduces(self.results(true), level)
    }

    /// Whether anything but the tensor's outputs needs a reduction at this level.
    pub fn stores_reduce(&self, level: Level) -> bool {
        self.any_reduces(self.results(false), level)
    }

    fn any_reduces(&self, roots: impl Iterator<Item = NodeId>, level: Level) -> bool {
        let reduces = |id: NodeId| matches!(self.home(id), Some(scope) if scope.level() == level);
        self.needed(roots).into_iter().any(reduces)
    }

    /// For a reduction or a loop's result, the scope that it runs in.
    pub fn home(&self, id: NodeId) -> Option<Scope> {
        match self.nodes[id] {
            Node::Reduce(..) => Some(self.scopes[id]),
            Node::Variable(Variable::Last(owner, _)) => Some(self.loops[owner].scope),
            _ => None,
        }
    }

    /// Which extreme of `x` itself the node is, if it is one.
    pub fn extreme_of_x(&self, id: NodeId) -> Option<Extreme> {
        match self.nodes[id] {
            Node::Reduce(Reduction::Extreme(extreme), _, X) => Some(extreme),
            _ => None,
        }
    }

    /// Whether a result may depend on the order of all the tensor's elements.
    pub fn has_tensor_peak(&self) -> bool {
        (0..self.nodes.len()).any(|id| {
            self.extreme_of_x(id) == Some(Extreme::Peak) && self.scopes[id] == Scope::Tensor
        })
    }

    /// Whether a result may depend on the order of a tile's elements, or the tensor's.
    pub fn has_peak(&self) -> bool {
        (0..self.nodes.len()).any(|id| self.extreme_of_x(id) == Some(Extreme::Peak))
    }

    pub fn has_search(&self) -> bool {
        self.watches.iter().any(|watch| watch.is_search)
    }

    /// The elements that share an entry of a part.
    pub fn tile_of(&self, stored: &Stored) -> Tile {
        self.tiling.shape(stored.scope)
    }

    /// Whether the cast reads an input per element or per column.
    pub fn casts_with_inputs(&self) -> bool {
        let is_input =
            |id: NodeId| matches!(self.nodes[id], Node::Given(_, Per::Element | Per::Column));
        self.needed(self.results(true)).into_iter().any(is_input)
    }
}
