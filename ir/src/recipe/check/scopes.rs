//! Finds the scope of each node and loop, and checks that the loops can run.

use super::Checker;
use crate::Rounding;
use crate::definition::{Node, NodeId, X};
use crate::loops::{Loop, LoopKind, LoopSet, Variable, find_rounds};
use crate::math::Reduction;
use crate::recipe::diagnostic::Fault;
use crate::scope::{MAX_HELD_SCOPE, Scope};

/// With the loops, and the extremes of `x` in each scope, they fit a [`LoopSet`].
const MAX_REDUCTIONS: usize = 64;

impl Checker {
    /// The scope of a leaf or of a stochastic rounding. Any other node has the finest of its
    /// operands'.
    pub(super) fn own_scope(&self, node: &Node) -> Scope {
        match *node {
            Node::X | Node::Input => Scope::Element,
            Node::Round(_, cast, _) if cast.rounding == Rounding::Stochastic => Scope::Element,
            Node::RowLength => Scope::Row,
            Node::Given(_, per) => per.level().into(),
            Node::Reduce(_, scope, _) => scope,
            Node::Variable(variable) => variable.scope(&self.loops),
            Node::Stored(part) => self
                .part(part)
                .map_or(Scope::Constant, |stored| stored.scope),
            _ => Scope::Constant,
        }
    }

    /// Gives the loops and their variables their scopes. Returns each node's scope, and the loops
    /// whose rounds change it.
    pub(super) fn infer_scopes(&mut self) -> Result<(Vec<Scope>, Vec<LoopSet>), Fault> {
        let rounds = self.rounds();
        // A `repeat` runs in the largest scope that its rounds reduce or sweep.
        let reductions = self
            .graph
            .nodes
            .iter()
            .zip(&rounds)
            .filter_map(|(node, &rounds)| match *node {
                Node::Reduce(_, scope, _) => Some((scope, rounds)),
                Node::Variable(Variable::Last(owner, _))
                    if matches!(self.loops[owner].kind, LoopKind::Sweep(_)) =>
                {
                    Some((self.loops[owner].scope, rounds))
                }
                _ => None,
            });
        let reductions = Vec::from_iter(reductions);
        let reduced = |number: usize| {
            reductions
                .iter()
                .filter(|own| own.1 >> number & 1 == 1)
                .map(|own| own.0)
                .min()
        };

        // Scopes only get finer, so this ends.
        let mut scopes = Vec::new();
        loop {
            let earlier = std::mem::take(&mut scopes);
            for node in &self.graph.nodes {
                scopes.push(
                    node.operands()
                        .into_iter()
                        .map(|id| scopes[id])
                        .fold(self.own_scope(node), Scope::max),
                );
            }
            if scopes == earlier {
                break;
            }
            for (number, own) in self.loops.iter_mut().enumerate() {
                refine(own, &scopes, reduced(number));
            }
        }
        self.check_reductions(&scopes, &rounds)?;
        self.check_loops(&rounds)?;
        Ok((scopes, rounds))
    }

    fn rounds(&self) -> Vec<LoopSet> {
        let of_nodes = |of_loops: &[LoopSet]| {
            let mut rounds: Vec<LoopSet> = Vec::new();
            for node in &self.graph.nodes {
                rounds.push(match *node {
                    Node::Variable(variable) => variable.rounds(of_loops),
                    Node::Reduce(_, _, term) => rounds[term],
                    _ => node
                        .operands()
                        .into_iter()
                        .fold(0, |all, id| all | rounds[id]),
                });
            }
            rounds
        };
        find_rounds(&self.loops, |id| id, of_nodes).0
    }

    fn check_reductions(&self, scopes: &[Scope], rounds: &[LoopSet]) -> Result<(), Fault> {
        let tiling = &self.tiling;
        let mut count = 0;
        for (id, node) in self.graph.nodes.iter().enumerate() {
            let Node::Reduce(reduction, scope, term) = *node else {
                continue;
            };
            let span = &self.graph.origins[id].span;
            let name = tiling.name(scope);
            count += usize::from(!(matches!(reduction, Reduction::Extreme(_)) && term == X));
            if count > MAX_REDUCTIONS {
                return Err(Fault::new(
                    span,
                    format!(
                        "a recipe has at most {MAX_REDUCTIONS} reductions, beside the extremes of `x`"
                    ),
                ));
            }
            if scope != Scope::Row && tiling.effective(scopes[term]) <= tiling.effective(scope) {
                return Err(Fault::new(
                    span,
                    format!(
                        "there is nothing to reduce: the term is the same throughout the {name}"
                    ),
                )
                .help(format!(
                    "use the term itself; `{name}.count` is the number of elements"
                )));
            }
            if tiling.effective(scope) == Scope::Tensor && rounds[id] != 0 {
                let help = format!(
                    "each round would be another pass over it: {}",
                    smaller_than_tensor(scope)
                );
                return Err(Fault::new(span, "a loop cannot reduce the whole tensor").help(help));
            }
        }
        Ok(())
    }

    fn check_loops(&self, rounds: &[LoopSet]) -> Result<(), Fault> {
        let tiling = &self.tiling;
        for (number, (own, span)) in self.loops.iter().zip(&self.loop_spans).enumerate() {
            let name = tiling.name(own.scope);
            if let LoopKind::Sweep(members) = own.kind {
                if tiling.effective(own.scope) == Scope::Tensor {
                    return Err(Fault::new(span, "a loop cannot sweep the whole tensor")
                        .help(smaller_than_tensor(own.scope)));
                }
                if members <= own.scope {
                    return Err(Fault::new(span, format!("there is nothing to sweep: all that it reads is the same throughout the {name}"))
                        .help("read `x`, or a value of a smaller tile"));
                }
                let is_too_wide = |&id: &NodeId| {
                    let home = match self.graph.nodes[id] {
                        Node::Reduce(_, scope, _) => scope,
                        Node::Variable(Variable::Last(owner, _)) => self.loops[owner].scope,
                        _ => members,
                    };
                    rounds[id] >> number & 1 == 1 && home < members
                };
                if let Some(id) = (0..rounds.len()).find(is_too_wide) {
                    let member = tiling.name(members);
                    let message = format!(
                        "the sweep is at one {member}, so it cannot reduce its variables over more"
                    );
                    return Err(Fault::new(&self.graph.origins[id].span, message)
                        .help("carry the sum in a variable, or reduce after the sweep"));
                }
            }
            let finest = own
                .variables
                .iter()
                .map(|variable| variable.scope)
                .max()
                .unwrap_or(own.scope);
            if tiling.effective(finest) > tiling.effective(own.scope) && !tiling.is_held(own.scope)
            {
                let message = format!(
                    "this loop keeps a value for each {} of the {name}, which is too large for that",
                    tiling.name(finest)
                );
                return Err(Fault::new(span, message).help(format!(
                    "that takes a scope of at most {MAX_HELD_SCOPE} elements: carry what the values follow from"
                )));
            }
        }
        Ok(())
    }

    /// The loops with [effective](crate::scope::Tiling::effective) scopes.
    pub(super) fn effective_loops(&self) -> Vec<Loop<NodeId>> {
        let mut loops = self.loops.clone();
        for own in &mut loops {
            let scopes = own.variables.iter_mut().map(|variable| &mut variable.scope);
            scopes
                .chain([&mut own.scope])
                .for_each(|scope| *scope = self.tiling.effective(*scope));
        }
        loops
    }
}

/// How to mend a loop over a scope that is the whole tensor.
fn smaller_than_tensor(scope: Scope) -> &'static str {
    if scope == Scope::Tensor {
        "use `tile` or an outer tile in its place"
    } else {
        "give the recipe a smaller `tile`, such as `[1, *]`"
    }
}

/// Makes a loop's scopes as fine as its expressions' are so far. `reduced` is the largest scope that
/// its rounds reduce.
fn refine(own: &mut Loop<NodeId>, scopes: &[Scope], reduced: Option<Scope>) {
    let finest = own
        .operands()
        .map(|id| scopes[id])
        .fold(Scope::Tensor, Scope::max);
    match &mut own.kind {
        LoopKind::Sweep(members) => *members = finest,
        _ => own.scope = reduced.unwrap_or(finest),
    }
    for variable in &mut own.variables {
        variable.scope = match own.kind {
            // What starts with a value for each member belongs to the member.
            LoopKind::Sweep(members) if scopes[variable.start] > own.scope => members,
            LoopKind::Sweep(_) => own.scope,
            _ => own
                .scope
                .max(scopes[variable.start])
                .max(scopes[variable.next]),
        };
    }
}
