//! The nodes of a definition while they are made, with what the checker knows of each.

use crate::definition::{Formula, Node, NodeId, reachable};
use crate::math::Binary;
use crate::recipe::diagnostic::Span;
use crate::reference::apply;

/// Where a node was written.
#[derive(Clone, Debug)]
pub(in crate::recipe) struct Origin {
    pub span: Span,
    /// For a division. The divisor's own node may have been written elsewhere, in a `let`.
    pub divisor: Option<Span>,
    /// Whether a tile's side or a range's bound follows from it, so that not every value is valid.
    pub decides_size: bool,
}

#[derive(Default)]
pub(super) struct Graph {
    pub nodes: Vec<Node>,
    pub origins: Vec<Origin>,
    /// The value of each node that is a constant.
    pub constants: Vec<Option<f32>>,
    pub is_condition: Vec<bool>,
    /// The tiles' sides and the ranges' bounds.
    pub sizes: Vec<NodeId>,
    /// The span that new nodes get.
    pub span: Span,
    /// The call of a library's function, while that is expanded. It stands for all spans within.
    pub import: Option<Span>,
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
        let is_constant = node
            .operands()
            .iter()
            .all(|&id| self.constants[id].is_some());
        let constant =
            is_constant.then(|| apply(&node, |id| self.constants[id].unwrap_or_default()));
        self.constants.push(constant.flatten());
        self.origins.push(Origin {
            span: self.in_recipe(&self.span),
            divisor: None,
            decides_size: false,
        });
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    pub fn mark_sizes(&mut self) {
        let sizes = self.sizes.iter().copied();
        for id in reachable(self.nodes.len(), sizes, |id| self.nodes[id].operands()) {
            self.origins[id].decides_size = true;
        }
    }

    /// The place in the recipe's own text that a span stands for.
    pub fn in_recipe(&self, span: &Span) -> Span {
        self.import.as_ref().unwrap_or(span).clone()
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
