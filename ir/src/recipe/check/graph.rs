//! The nodes of a definition while they are made, with what the checker knows of each.

use crate::definition::{Formula, Node, NodeId};
use crate::math::{Binary, Level};
use crate::recipe::diagnostic::Span;

/// Where a node was written.
#[derive(Clone, Debug)]
pub(in crate::recipe) struct Place {
    pub span: Span,
    /// For a division. The divisor's own node may have been written elsewhere, in a `let`.
    pub divisor: Option<Span>,
}

#[derive(Default)]
pub(super) struct Graph {
    pub nodes: Vec<Node>,
    pub places: Vec<Place>,
    /// The highest level among the values that each node reads.
    pub levels: Vec<Level>,
    pub is_condition: Vec<bool>,
    /// The span that new nodes get.
    pub span: Span,
}

/// How often a node changes, apart from its operands.
pub(super) fn own_level(node: &Node) -> Level {
    match *node {
        // To the checker a row's values are its elements', since no field belongs to a row.
        Node::X | Node::Input | Node::RowSum(_) | Node::RowLength => Level::Element,
        Node::Given(_, per) => per.level(),
        Node::Searched => Level::Tile,
        Node::Reduce(_, level) => level,
        Node::Stored(part) => part.level(),
        _ => Level::Constant,
    }
}

impl Graph {
    pub fn push(&mut self, node: Node) -> NodeId {
        self.is_condition.push(match node {
            Node::Truth(_) | Node::Compare(..) | Node::Not(_) | Node::And(..) | Node::Or(..) => {
                true
            }
            Node::Select(_, a, _) => self.is_condition[a],
            _ => false,
        });
        let level = node
            .operands()
            .into_iter()
            .map(|id| self.levels[id])
            .fold(own_level(&node), Level::max);
        self.levels.push(level);
        self.places.push(Place {
            span: self.span.clone(),
            divisor: None,
        });
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    pub fn constant(&mut self, number: f32) -> NodeId {
        self.push(Node::Number(number))
    }

    pub fn binary(&mut self, op: Binary, a: NodeId, b: NodeId) -> NodeId {
        self.push(Node::Binary(op, a, b))
    }

    pub fn select(&mut self, condition: Node, a: NodeId, b: NodeId) -> NodeId {
        let condition = self.push(condition);
        self.push(Node::Select(condition, a, b))
    }

    pub fn formula(&self, result: NodeId) -> Formula {
        Formula::new(&self.nodes, result)
    }
}
