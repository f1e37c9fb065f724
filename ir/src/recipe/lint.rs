//! Finds recipes that turn a tile of zeros into NaN, by running them on one.

use super::diagnostic::{Fault, Span};
use crate::Part;
use crate::definition::{Definition, Formula, Node, NodeId};
use crate::math::Binary;
use crate::reference::{Evaluator, Summary};

pub(super) fn zero_tile(definition: &Definition, spans: &[Span], source: &str) -> Option<Fault> {
    [(1.0, "tile"), (0.0, "tensor")].into_iter().find_map(|(elsewhere, scope)| {
        let mut evaluator = Evaluator::new(definition);
        (evaluator.tensor, evaluator.tile) = (Summary::of([0.0, elsewhere]), Summary::of([0.0]));
        let mut stores_nan = None;
        for stored in &definition.parts {
            if stored.format.decode(evaluator.store(stored, 0)).is_nan() {
                stores_nan = stores_nan.or(Some(&stored.formula));
            }
        }
        let formula = stores_nan.or(evaluator.value().is_nan().then_some(&definition.value))?;
        let origin = origin(definition, &evaluator, formula);
        let fix = match definition.nodes[origin] {
            Node::Binary(Binary::Div, _, divisor) if evaluator.node(divisor) == 0.0 => {
                let divisor = &source[spans[divisor].clone()];
                format!("this divides by zero: write `max({divisor}, 1e-12)` in place of `{divisor}`")
            }
            _ => "give zeros a scale of their own, as in `select(amax == 0, 1, ...)`".to_owned(),
        };
        Some(Fault::new(&spans[origin], format!("a {scope} of zeros becomes NaN")).help(fix))
    })
}

/// Follows a value that is not finite back to the step that first made one.
fn origin(definition: &Definition, evaluator: &Evaluator, formula: &Formula) -> NodeId {
    let formula_of = |part: Part| definition.part(part).map(|stored| stored.formula.result);
    let mut id = formula.result;
    loop {
        let causes = match definition.nodes[id] {
            Node::Stored(part) => formula_of(part).into_iter().collect(),
            Node::Select(condition, a, b) => vec![if evaluator.node(condition) != 0.0 { a } else { b }],
            ref node => node.operands(),
        };
        match causes.into_iter().find(|&cause| !evaluator.node(cause).is_finite()) {
            Some(cause) => id = cause,
            None => return id,
        }
    }
}
