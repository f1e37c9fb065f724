//! Decides which step of a kernel runs each reduction and loop.
//!
//! A cast finds the extremes of `x` in its tile and in the tensor. All else is found before it, by
//! *fits*: steps that give each lane one instance of a scope. They *hand* their results to later
//! steps in arrays. A fit runs the loops of its own scope and of those within, and reads those of
//! larger scopes, so the largest scope comes first. Small scopes share one fit.

use super::{Definition, Node, NodeId, reachable};
use crate::scope::Scope;

/// The most arrays that a kernel's steps hand on, beside the sums over rows.
pub const MAX_HANDED: usize = 20;
/// The most of them that belong to the tensor.
pub const MAX_HANDED_FOR_TENSOR: usize = 8;
pub const MAX_FITS: usize = 8;

/// An array with a node's value for each instance of a scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handed {
    pub node: NodeId,
    /// The node's own scope, or `Band` for each band's share of a reduction of the tensor.
    pub scope: Scope,
}

#[derive(Clone, Debug)]
pub struct Fit {
    /// A lane takes one instance of it.
    pub scope: Scope,
    /// The numbers of the arrays that the fit writes.
    pub results: Vec<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Fits {
    /// In the order in which they run. Each of bands is followed by one of the tensor.
    pub steps: Vec<Fit>,
    /// The sums over rows come first.
    pub handed: Vec<Handed>,
}

impl Fits {
    pub(crate) fn of(definition: &Definition) -> Self {
        let mut fits = Self::default();
        for (node, own) in definition.nodes.iter().enumerate() {
            if let Node::Reduce(_, scope @ Scope::Row, _) = *own {
                fits.handed.push(Handed { node, scope });
            }
        }
        let is_fitted = |id: NodeId| !is_found_by_cast(definition, id);
        let all = definition.needed(definition.results(true));
        let homes = all
            .iter()
            .filter(|&&id| is_fitted(id))
            .filter_map(|&id| definition.home(id));
        let shared = homes
            .chain([Scope::Tile])
            .filter(|&home| definition.tiling.is_held(home))
            .min();
        let lane_scope = |id: NodeId| {
            let home = definition.home(id)?;
            Some(shared.map_or(home, |shared| home.min(shared)))
        };

        // From the cast outward, each step adds what it reads of larger scopes.
        let mut wanted = frontier(definition, definition.results(true), |id| {
            definition.home(id).is_some() && is_fitted(id)
        });
        while let Some(scope) = wanted.iter().filter_map(|&id| lane_scope(id)).max() {
            if scope == Scope::Tensor {
                break;
            }
            let own = Vec::from_iter(wanted.extract_if(.., |id| lane_scope(*id) == Some(scope)));
            let is_outside = |id| lane_scope(id).is_some_and(|home| home < scope);
            let outside = frontier(definition, own.iter().copied(), is_outside);
            wanted.extend(
                outside
                    .into_iter()
                    .filter(|&id| is_fitted(id) || definition.scopes[id] != Scope::Tensor),
            );
            fits.add_first(definition, scope, &own, |id| definition.scopes[id]);
        }

        // A reduction of the tensor that reads another needs a later pass.
        let mut left = definition.needed(wanted);
        left.retain(|&id| {
            definition.home(id) == Some(Scope::Tensor)
                && is_fitted(id)
                && definition.rounds[id] == 0
        });
        while !left.is_empty() {
            let read_by = |&id: &NodeId| {
                let is_other = |other| left.contains(&other) && other != id;
                frontier(definition, [id], is_other)
            };
            let earlier: Vec<NodeId> = left.iter().flat_map(read_by).collect();
            let own = Vec::from_iter(left.extract_if(.., |id| !earlier.contains(id)));
            fits.add_first(definition, Scope::Tensor, &own, |_| Scope::Tensor);
            let mut reductions = own;
            reductions.retain(|&id| matches!(definition.nodes[id], Node::Reduce(..)));
            if !reductions.is_empty() {
                fits.add_first(definition, Scope::Band, &reductions, |_| Scope::Band);
            }
        }
        fits
    }

    /// Adds a fit before the others. Nodes that are the same share an array.
    fn add_first(
        &mut self,
        definition: &Definition,
        scope: Scope,
        nodes: &[NodeId],
        scope_of: impl Fn(NodeId) -> Scope,
    ) {
        let mut results = Vec::new();
        for &node in nodes {
            let scope = scope_of(node);
            let number = self.find(definition, node, scope).unwrap_or_else(|| {
                self.handed.push(Handed { node, scope });
                self.handed.len() - 1
            });
            results.extend((!results.contains(&number)).then_some(number));
        }
        self.steps.insert(0, Fit { scope, results });
    }

    /// The number of the array that has this node for each instance of this scope.
    pub fn find(&self, definition: &Definition, node: NodeId, scope: Scope) -> Option<usize> {
        let is_it = |own: &Handed| {
            definition.nodes[own.node] == definition.nodes[node] && own.scope == scope
        };
        self.handed
            .iter()
            .position(|own| *own == Handed { node, scope })
            .or_else(|| self.handed.iter().position(is_it))
    }

    /// How many sums over rows the work before the cast has.
    pub fn row_sums(&self) -> usize {
        self.handed
            .iter()
            .take_while(|own| own.scope == Scope::Row)
            .count()
    }

    /// How many of the steps belong to the tensor or its bands. They come first.
    pub fn tensor_steps(&self) -> usize {
        self.steps
            .iter()
            .take_while(|fit| fit.scope <= Scope::Band)
            .count()
    }
}

/// Whether the node is an extreme of `x` in the tile or in the tensor.
pub(crate) fn is_found_by_cast(definition: &Definition, id: NodeId) -> bool {
    definition.extreme_of_x(id).is_some()
        && matches!(definition.scopes[id], Scope::Tensor | Scope::Tile)
}

/// The nodes where `stops` holds that `roots` need, looking no further than those.
fn frontier(
    definition: &Definition,
    roots: impl IntoIterator<Item = NodeId>,
    stops: impl Fn(NodeId) -> bool,
) -> Vec<NodeId> {
    let edges = |id| {
        if stops(id) {
            Vec::new()
        } else {
            definition.sources(id)
        }
    };
    let mut found = reachable(definition.nodes.len(), roots, edges);
    found.retain(|&id| stops(id));
    found
}
