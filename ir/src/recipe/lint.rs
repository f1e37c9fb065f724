//! Finds what is legal in a recipe but probably not meant.

use super::check::Origin;
use super::diagnostic::Fault;
use crate::definition::{Definition, Node, NodeId};
use crate::math::Binary;
use crate::reference::{Evaluator, Matrix, Place};

const FIRST: Place = [0, 0];

/// The inputs on which no part and no output depends. Each call would still have to give them.
pub(super) fn unused_inputs(definition: &Definition, origins: &[Origin]) -> Vec<Fault> {
    let parts = definition.parts.iter().map(|stored| &stored.formula);
    let outputs = definition.outputs.iter().map(|(_, formula)| formula);
    let formulas = parts.chain(outputs).chain(&definition.prepared);
    let used = definition.needed(formulas.map(|formula| formula.result));
    let is_used = |input: Node| used.iter().any(|&id| definition.nodes[id] == input);

    let extras = definition.extras.iter().enumerate();
    extras
        .filter(|&(number, extra)| !extra.is_output && !is_used(Node::Given(number, extra.per)))
        .filter_map(|(_, extra)| {
            definition
                .bindings
                .iter()
                .find(|binding| binding.name == extra.name)
        })
        .map(|binding| {
            Fault::new(
                &origins[binding.node].span,
                format!("nothing uses the input `{}`", binding.name),
            )
            .help("each call must still give it: use it, or remove it")
        })
        .collect()
}

/// Runs the recipe on a tile of zeros, to see whether that becomes NaN.
pub(super) fn zero_tile(
    definition: &Definition,
    origins: &[Origin],
    source: &str,
) -> Option<Fault> {
    [(1.0, "tile"), (0.0, "tensor")]
        .into_iter()
        .find_map(|(elsewhere, scope)| {
            let zeros = Matrix {
                elsewhere: &[elsewhere],
                ..Matrix::row(&[0.0])
            };
            let mut evaluator = Evaluator::new(definition, &zeros);
            let mut stores_nan = None;
            let mut hides_nan = None;
            for stored in &definition.parts {
                if stored.format.decode(evaluator.code(stored, FIRST)).is_nan() {
                    stores_nan = stores_nan.or(Some(&stored.formula));
                } else if evaluator.at(stored.formula.result, FIRST).is_nan() {
                    hides_nan = hides_nan.or(Some(&stored.formula));
                }
            }
            // A format without NaN stores a number in its place, which does no harm if zeros still come
            // back.
            let value = evaluator.value(definition.input, FIRST);
            let formula = stores_nan
                .or(hides_nan.filter(|_| value != 0.0))
                .or(value.is_nan().then_some(&definition.value))?;
            let cause = first_cause(definition, &mut evaluator, formula.result);
            let message = format!("a {scope} of zeros becomes NaN");
            Some(match (&definition.nodes[cause], &origins[cause].divisor) {
                (&Node::Binary(Binary::Div, _, divisor), Some(span))
                    if evaluator.at(divisor, FIRST) == 0.0 =>
                {
                    let divisor = &source[span.clone()];
                    Fault::new(span, message).help(format!(
                        "this divisor is zero there: write `select({divisor} == 0, 1, {divisor})`"
                    ))
                }
                _ => Fault::new(&origins[cause].span, message).help(
                    "give this step another value for zeros, as in `select(amax == 0, 1, ...)`",
                ),
            })
        })
}

/// Follows a value that is not finite back to the step or the loop that first made one.
fn first_cause(definition: &Definition, evaluator: &mut Evaluator, mut id: NodeId) -> NodeId {
    loop {
        let causes = match definition.nodes[id] {
            Node::Variable(_) => Vec::new(),
            Node::Select(condition, a, b) => vec![if evaluator.at(condition, FIRST) != 0.0 {
                a
            } else {
                b
            }],
            _ => definition.sources(id),
        };
        match causes
            .into_iter()
            .find(|&cause| !evaluator.at(cause, FIRST).is_finite())
        {
            Some(cause) => id = cause,
            None => return id,
        }
    }
}
