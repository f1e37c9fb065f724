//! Spells a `search` out as a `repeat` over its candidates.

use std::collections::HashMap;

use super::Checker;
use super::statements::Stretch;
use crate::Extent;
use crate::definition::{Node, NodeId, Watch, X, reachable};
use crate::loops::{Carried, LoopKind, Variable};
use crate::math::{Binary, Comparison, Extreme, Reduction, Unary};
use crate::recipe::ast::Expr;
use crate::recipe::diagnostic::{Fault, Span};
use crate::scope::Scope;
use crate::sum::SumOrder;

const MAX_CANDIDATES: usize = 8;
const MAX_SEARCHED_SIDE: usize = 128;

/// A search whose error is still to be written, since that needs all other fields.
#[derive(Clone)]
pub(super) struct Search {
    /// The winning candidate.
    pub node: NodeId,
    pub of_loop: usize,
    pub candidates: Vec<NodeId>,
    pub weight: Option<NodeId>,
    span: Span,
}

impl Checker {
    pub(super) fn begin_search(
        &mut self,
        name: &str,
        candidates: &[Expr],
        weight: Option<&Expr>,
        span: &Span,
    ) -> Result<(), Fault> {
        if !(2..=MAX_CANDIDATES).contains(&candidates.len()) {
            let fault = Fault::new(
                span,
                format!("a search lists 2 to {MAX_CANDIDATES} candidates"),
            );
            return Err(if candidates.len() > MAX_CANDIDATES {
                fault.help("`repeat` takes more")
            } else {
                fault
            });
        }
        let candidates: Vec<NodeId> = candidates
            .iter()
            .map(|own| self.number(own))
            .collect::<Result<_, _>>()?;
        let weight = weight.map(|weight| self.number(weight)).transpose()?;
        let of_loop = self.add_loop(LoopKind::Repeat(candidates.len()), Scope::Constant, span)?;
        // A stand-in until the error is written.
        self.loops[of_loop].variables.push(Carried {
            scope: Scope::Constant,
            start: candidates[0],
            next: candidates[0],
        });
        let node = self.graph.push(Node::Variable(Variable::Last(of_loop, 0)));
        self.define(name, node);
        self.search = Some(Search {
            node,
            of_loop,
            candidates,
            weight,
            span: span.clone(),
        });
        Ok(())
    }

    /// Completes the search's loop, if there is one. A later candidate wins only with a smaller
    /// error, or with a number where all before it had NaN.
    pub(super) fn finish_search(&mut self, value: NodeId) -> Result<(), Fault> {
        let Some(search) = self.search.clone() else {
            return Ok(());
        };
        let Search {
            of_loop,
            ref candidates,
            ref span,
            ..
        } = search;
        self.check_searched_tile(span)?;
        let stored = self.parts.iter().map(|stored| stored.formula.result);
        let needed = reachable(self.graph.nodes.len(), stored, |id| self.sources(id));
        if needed
            .iter()
            .all(|&id| self.graph.nodes[id] != self.graph.nodes[search.node])
        {
            return Err(
                Fault::new(span, "nothing that is stored depends on this search")
                    .help("use its name in `scale`"),
            );
        }

        self.graph.span = span.clone();
        let stretches = Vec::from_iter(candidates.iter().map(|&first| Stretch { first, count: 1 }));
        let candidate = self.counter(of_loop, &stretches);
        let value = self.with_candidate(value, (&search, candidate), &mut HashMap::new())?;
        let error = self.squared_error(value, search.weight);

        let graph = &mut self.graph;
        let [winner, least] =
            [0, 1].map(|number| graph.push(Node::Variable(Variable::Current(of_loop, number))));
        let is_no_better = graph.push(Node::Compare(Comparison::Le, least, error));
        let is_nan = graph.push(Node::Compare(Comparison::Ne, error, error));
        let loses = graph.push(Node::Or(is_no_better, is_nan));
        let variables = [
            (candidates[0], winner, candidate),
            (graph.constant(f32::NAN), least, error),
        ];
        self.loops[of_loop].variables = Vec::from(variables.map(|(start, kept, new)| Carried {
            scope: Scope::Constant,
            start,
            next: graph.push(Node::Select(loses, kept, new)),
        }));
        let values = vec![
            ("candidate".to_owned(), candidate),
            ("error".to_owned(), error),
        ];
        self.watches.push(Watch {
            of_loop,
            is_search: true,
            values,
        });
        Ok(())
    }

    fn check_searched_tile(&self, span: &Span) -> Result<(), Fault> {
        let tile = self.tiling.tile;
        let is_small = |side| matches!(side, Extent::Fixed(size) if size.is_power_of_two() && size <= MAX_SEARCHED_SIDE);
        if tile.sides().into_iter().all(is_small) {
            return Ok(());
        }
        Err(Fault::new(span, format!("a search adds up its errors in pairs, which tiles of {tile} do not allow"))
            .help(format!("each side of its tile must be a power of two, up to {MAX_SEARCHED_SIDE}; `repeat` takes any tile")))
    }

    /// A copy of a node in which the searched name is `candidate`, or the node itself if it does
    /// not read that name.
    fn with_candidate(
        &mut self,
        id: NodeId,
        (search, candidate): (&Search, NodeId),
        copies: &mut HashMap<NodeId, NodeId>,
    ) -> Result<NodeId, Fault> {
        if let Some(&copy) = copies.get(&id) {
            return Ok(copy);
        }
        let searched = self.graph.nodes[search.node].clone();
        let mut node = self.graph.nodes[id].clone();
        let refusal = |checker: &Self, what: &str| {
            Fault::new(
                &checker.graph.origins[id].span,
                format!("{what} cannot depend on a `search`"),
            )
            .help("a search decides within each tile; write it as a `repeat`")
        };
        let copy = match node {
            _ if node == searched => candidate,
            Node::Variable(_) => {
                let needed = reachable(self.graph.nodes.len(), [id], |id| self.sources(id));
                if needed.iter().any(|&id| self.graph.nodes[id] == searched) {
                    return Err(refusal(self, "a loop"));
                }
                id
            }
            Node::Stored(part) => {
                let stored = self
                    .part(part)
                    .expect("the recipe's parts are present")
                    .clone();
                match self.with_candidate(stored.formula.result, (search, candidate), copies)? {
                    exact if exact == stored.formula.result => id,
                    exact => self
                        .graph
                        .push(Node::Round(stored.format, stored.cast, exact)),
                }
            }
            Node::Reduce(reduction, scope, term) => {
                match self.with_candidate(term, (search, candidate), copies)? {
                    copy if copy == term => id,
                    _ if scope != Scope::Tile => {
                        return Err(refusal(self, "a reduction of more than a tile"));
                    }
                    copy => self.graph.push(Node::Reduce(reduction, scope, copy)),
                }
            }
            _ => {
                for operand in node.operands_mut() {
                    *operand = self.with_candidate(*operand, (search, candidate), copies)?;
                }
                if node.operands() == self.graph.nodes[id].operands() {
                    id
                } else {
                    self.graph.push(node)
                }
            }
        };
        copies.insert(id, copy);
        Ok(copy)
    }

    /// A tile's error. The tile's binade scales each difference, so that no square leaves f32's
    /// range.
    fn squared_error(&mut self, value: NodeId, weight: Option<NodeId>) -> NodeId {
        let graph = &mut self.graph;
        let amax = graph.push(Node::Reduce(
            Reduction::Extreme(Extreme::Amax),
            Scope::Tile,
            X,
        ));
        let binade = graph.push(Node::Unary(Unary::Pow2Floor, amax));
        let tiny = graph.constant(f32::MIN_POSITIVE);
        let one = graph.constant(1.0);
        let size = graph.binary(Binary::Max, binade, tiny);
        let difference = graph.binary(Binary::Sub, value, X);
        let factor = graph.binary(Binary::Div, one, size);
        let error = graph.binary(Binary::Mul, difference, factor);
        let square = graph.binary(Binary::Mul, error, error);
        let term = weight.map_or(square, |weight| graph.binary(Binary::Mul, weight, square));
        graph.push(Node::Reduce(
            Reduction::Sum(SumOrder::Pairs),
            Scope::Tile,
            term,
        ))
    }
}
