//! Checks that each field reads only what exists by the time that it is computed.

use super::Checker;
use crate::definition::{Formula, Node, NodeId, X, reachable};
use crate::loops::Variable;
use crate::math::Level;
use crate::recipe::diagnostic::Fault;
use crate::scope::Scope;
use crate::{Part, Per};

/// What a formula computes.
#[derive(Clone, Copy)]
enum Owner<'a> {
    /// `x`, a sum over a row, or an output for each element.
    Preparation,
    /// Part of the cast, with a value for each instance of `scope`. It comes before the parts from
    /// `first_unknown` on.
    Field {
        name: &'a str,
        scope: Scope,
        first_unknown: Option<Part>,
    },
    Value,
}

/// A message and its help.
type Problem = Option<(String, String)>;

fn say(message: &str, help: &str) -> Problem {
    Some((message.to_owned(), help.to_owned()))
}

impl Checker {
    /// What a node follows from while quantizing, through reductions, loops and stored parts.
    pub(super) fn sources(&self, id: NodeId) -> Vec<NodeId> {
        match self.graph.nodes[id] {
            Node::Stored(part) => {
                Vec::from_iter(self.part(part).map(|stored| stored.formula.result))
            }
            // Its loop is still a stand-in, which would hide a cycle through a later candidate.
            Node::Variable(Variable::Last(owner, _))
                if let Some(search) = &self.search
                    && search.of_loop == owner =>
            {
                search
                    .candidates
                    .iter()
                    .copied()
                    .chain(search.weight)
                    .collect()
            }
            ref node => node.sources(&self.loops),
        }
    }

    /// Each formula but `value`, by its result.
    fn owners(&self) -> Vec<(NodeId, Owner<'_>)> {
        let field = |name, scope, first_unknown| Owner::Field {
            name,
            scope,
            first_unknown,
        };
        let mut owners = Vec::new();
        for node in &self.graph.nodes {
            if let Node::Reduce(_, Scope::Row, term) = *node {
                owners.push((term, Owner::Preparation));
            }
        }
        owners.extend(
            self.prepared
                .iter()
                .map(|formula| (formula.result, Owner::Preparation)),
        );
        for (number, formula) in &self.outputs {
            let extra = &self.extras[*number];
            owners.push(match extra.per {
                Per::Element => (formula.result, Owner::Preparation),
                per => (formula.result, field(&extra.name, per.level().into(), None)),
            });
        }
        if let Some(search) = &self.search {
            let of_search = |scope| field("search", scope, Some(Part::Scales));
            owners.extend(
                search
                    .candidates
                    .iter()
                    .map(|&id| (id, of_search(Scope::Tile))),
            );
            owners.extend(search.weight.map(|id| (id, of_search(Scope::Element))));
        }
        for stored in &self.parts {
            owners.push(match stored.part.field_number() {
                Some(_) => (
                    stored.formula.result,
                    field(&stored.name, stored.scope, None),
                ),
                None => (
                    stored.formula.result,
                    field(stored.part.field(), stored.scope, Some(stored.part)),
                ),
            });
        }
        owners
    }

    fn report(&self, nodes: Vec<NodeId>, problem: impl Fn(&Node) -> Problem) -> Result<(), Fault> {
        nodes
            .into_iter()
            .try_for_each(|id| match problem(&self.graph.nodes[id]) {
                Some((message, help)) => {
                    Err(Fault::new(&self.graph.origins[id].span, message).help(help))
                }
                None => Ok(()),
            })
    }

    /// Checks the order of the fields, which also rules out cycles.
    pub(super) fn check_uses(&self, value: &Formula) -> Result<(), Fault> {
        for (result, owner) in self
            .owners()
            .into_iter()
            .chain([(value.result, Owner::Value)])
        {
            let edges = |id: NodeId| match (&self.graph.nodes[id], owner) {
                (node, Owner::Preparation | Owner::Value) => node.operands(),
                (Node::Reduce(_, Scope::Row, _), _) => Vec::new(),
                (Node::Stored(part), _) if part.field_number().is_none() => Vec::new(),
                _ => self.sources(id),
            };
            self.report(reachable(self.graph.nodes.len(), [result], edges), |node| {
                self.loop_problem(node, owner)
                    .or_else(|| order_problem(node, owner))
            })?;
        }
        Ok(())
    }

    /// Only the cast runs loops and reductions of any term.
    fn loop_problem(&self, node: &Node, owner: Owner) -> Problem {
        let searched = self.search.as_ref().map(|search| search.of_loop);
        let is_loop =
            matches!(node, Node::Variable(variable) if Some(variable.owner()) != searched);
        match (owner, node) {
            (Owner::Preparation, _) if is_loop => say(
                "the work before the cast cannot use a loop",
                "write the rounds out, or use its result in `element`",
            ),
            (Owner::Value, _) if is_loop => say(
                "`value` cannot use a loop",
                "keep its result in a field with `store`, and read that",
            ),
            (Owner::Value, &Node::Reduce(_, scope, term)) if scope != Scope::Row && term != X => {
                say(
                    "`value` cannot use a reduction",
                    "keep its result in a field with `store`, and read that",
                )
            }
            _ => None,
        }
    }

    /// Checks that no field reads what changes more often than it does.
    pub(super) fn check_scopes(&self) -> Result<(), Fault> {
        let mut owners = self.owners().into_iter();
        owners.try_for_each(|(result, owner)| {
            self.report(self.graph.formula(result).steps, |node| {
                self.scope_problem(node, owner)
            })
        })
    }

    fn scope_problem(&self, node: &Node, owner: Owner) -> Problem {
        let found = self.own_scope(node);
        let Owner::Field { name, scope, .. } = owner else {
            return None;
        };
        let [own, finer] = [scope, found].map(|scope| self.tiling.name(scope));
        (found > scope).then(|| {
            (
                format!(
                    "`{name}` has one value for each {own}, but this changes with each {finer}"
                ),
                format!("use a reduction, such as `{own}.amax` or `{own}.max(...)`"),
            )
        })
    }
}

fn order_problem(node: &Node, owner: Owner) -> Problem {
    let is_before_x = matches!(
        node,
        Node::Input | Node::Reduce(_, Scope::Row, _) | Node::RowLength
    );
    let is_operation =
        !node.operands().is_empty() || matches!(node, Node::Number(_) | Node::Truth(_));
    match (owner, node) {
        _ if is_operation => None,
        (Owner::Preparation, _) if is_before_x => None,
        (Owner::Preparation, Node::Given(_, per)) if *per != Per::Tile => None,
        (Owner::Preparation, _) => say(
            "this is not known before `x` is",
            "`x`, sums over rows and outputs per element can use `input`, and inputs per element, column or tensor",
        ),
        (Owner::Value, Node::Stored(_)) => None,
        (Owner::Value, _) => {
            let is_original = is_before_x
                || matches!(node, Node::X | Node::Reduce(..))
                || matches!(node, Node::Given(_, per) if per.level() == Level::Element);
            say(
                if is_original {
                    "`value` cannot read the original tensor"
                } else {
                    "`value` can read only what is stored"
                },
                "it can use `code`, `scale`, `global_scale`, `zero_point`, `residual`, fields with `store` and constants",
            )
        }
        _ if is_before_x => say(
            "only the work before the cast can read this",
            "use it in the field `x`, and read `x` here",
        ),
        (
            Owner::Field {
                name,
                first_unknown: Some(unknown),
                ..
            },
            &Node::Stored(part),
        ) if part >= unknown && part.field_number().is_none() => say(
            &format!(
                "`{}` is not known yet when `{name}` is computed",
                part.variable()
            ),
            "the order is `global_scale`, `scale`, `zero_point`, `element`, `residual`",
        ),
        _ => None,
    }
}
