//! Checks that each formula reads only what exists by the time that it is computed.

use super::Checker;
use super::graph::own_level;
use crate::definition::{Formula, Node};
use crate::math::Level;
use crate::recipe::diagnostic::Fault;
use crate::{Part, Per};

/// What a formula computes.
#[derive(Clone, Copy)]
pub(super) enum Owner<'a> {
    /// `x`, a sum over a row, or an output for each element.
    Preparation,
    Candidate,
    Part(Part),
    /// For each tile, or for the tensor.
    Output(&'a str, Level),
    Value,
}

impl Checker {
    pub(super) fn check_uses(&self, formula: &Formula, owner: Owner) -> Result<(), Fault> {
        formula
            .steps
            .iter()
            .try_for_each(|&id| match problem(&self.graph.nodes[id], owner) {
                Some((message, help)) => {
                    Err(Fault::new(&self.graph.places[id].span, message).help(help))
                }
                None => Ok(()),
            })
    }
}

/// A message and its help, if the owner cannot read the node.
fn problem(node: &Node, owner: Owner) -> Option<(String, String)> {
    let say = |message: &str, help: &str| Some((message.to_owned(), help.to_owned()));
    let level = own_level(node);
    let is_before_x = matches!(
        node,
        Node::Input
            | Node::RowSum(_)
            | Node::RowLength
            | Node::Given(_, Per::Element | Per::Column)
    );
    let (field, own, first_unknown) = match owner {
        Owner::Preparation if is_before_x || level == Level::Constant => return None,
        Owner::Preparation if matches!(node, Node::Given(_, Per::Tensor)) => return None,
        Owner::Preparation => {
            return say(
                "this is not known before `x` is",
                "`x`, sums over rows and outputs per element can use `input`, and inputs per element, column or tensor",
            );
        }
        Owner::Value if level == Level::Constant || matches!(node, Node::Stored(_)) => return None,
        Owner::Value => {
            return say(
                if is_before_x || matches!(node, Node::X | Node::Reduce(..)) {
                    "`value` cannot read the original tensor"
                } else {
                    "`value` can read only what is stored"
                },
                "it can use `code`, `scale`, `global_scale`, `zero_point`, `residual` and constants",
            );
        }
        _ if is_before_x => {
            return say(
                "only the work before the cast can read this",
                "use it in the field `x`, and read `x` here",
            );
        }
        Owner::Candidate => ("search", Level::Tile, Some(Part::Scales)),
        Owner::Part(part) => (part.field(), part.level(), Some(part)),
        Owner::Output(name, level) => (name, level, None),
    };
    match *node {
        _ if level > own => say(
            &format!("`{field}` has one value for each {own}, but this changes with each {level}"),
            &format!("use a reduction, such as `{own}.amax`"),
        ),
        Node::Stored(part) if first_unknown.is_some_and(|unknown| part >= unknown) => say(
            &format!(
                "`{}` is not known yet when `{field}` is computed",
                part.variable()
            ),
            "the order is `global_scale`, `scale`, `zero_point`, `element`, `residual`",
        ),
        _ => None,
    }
}
