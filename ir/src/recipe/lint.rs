//! Finds recipes that turn a tile of zeros into NaN, by running them on one.

use super::check::Place;
use super::diagnostic::Fault;
use crate::Part;
use crate::definition::{Definition, Formula, Node, NodeId};
use crate::math::Binary;
use crate::reference::{Evaluator, Summary};

pub(super) fn zero_tile(definition: &Definition, places: &[Place], source: &str) -> Option<Fault> {
    [(1.0, "tile"), (0.0, "tensor")].into_iter().find_map(|(elsewhere, scope)| {
        let mut evaluator = Evaluator::new(definition);
        (evaluator.tensor, evaluator.tile) = (Summary::of([0.0, elsewhere]), Summary::of([0.0]));
        let (mut stores_nan, mut hides_nan) = (None, None);
        for stored in &definition.parts {
            if stored.part != Part::GlobalScale {
                evaluator.search(&[(0.0, 0)], 1);
            }
            if stored.format.decode(evaluator.store(stored, 0)).is_nan() {
                stores_nan = stores_nan.or(Some(&stored.formula));
            } else if evaluator.node(stored.formula.result).is_nan() {
                hides_nan = hides_nan.or(Some(&stored.formula));
            }
        }
        // A format without NaN stores a number in its place, which does no harm if zeros still come back.
        let value = evaluator.value();
        let formula = stores_nan
            .or(hides_nan.filter(|_| value != 0.0))
            .or(value.is_nan().then_some(&definition.value))?;
        let origin = origin(definition, &evaluator, formula);
        let message = format!("a {scope} of zeros becomes NaN");
        Some(match (&definition.nodes[origin], &places[origin].divisor) {
            (&Node::Binary(Binary::Div, _, divisor), Some(span)) if evaluator.node(divisor) == 0.0 => {
                let divisor = &source[span.clone()];
                Fault::new(span, message)
                    .help(format!("this divisor is zero there: write `select({divisor} == 0, 1, {divisor})`"))
            }
            _ => Fault::new(&places[origin].span, message)
                .help("give this step another value for zeros, as in `select(amax == 0, 1, ...)`"),
        })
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
