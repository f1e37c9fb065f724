//! Finds what is legal in a recipe but probably not meant.

use super::check::Place;
use super::diagnostic::Fault;
use crate::Part;
use crate::definition::{Definition, Formula, Node, NodeId};
use crate::math::Binary;
use crate::reference::{Evaluator, Summary};

/// The inputs on which no part and no output depends. Each call would still have to give them.
pub(super) fn unused_inputs(definition: &Definition, places: &[Place]) -> Vec<Fault> {
    let parts = definition.parts.iter().map(|stored| &stored.formula);
    let outputs = definition.outputs.iter().map(|(_, formula)| formula);
    let formulas = parts
        .chain(outputs)
        .chain(&definition.prepared)
        .chain(&definition.candidates);
    let nodes_of =
        |formula: &Formula| Vec::from_iter(formula.steps.iter().map(|&id| &definition.nodes[id]));
    let mut used: Vec<&Node> = formulas.flat_map(nodes_of).collect();
    // A sum reads only those before it.
    for (number, term) in definition.row_sums.iter().enumerate().rev() {
        if used.contains(&&Node::RowSum(number)) {
            used.extend(nodes_of(term));
        }
    }
    let extras = definition.extras.iter().enumerate();
    extras
        .filter(|&(number, extra)| {
            !extra.is_output && !used.contains(&&Node::Given(number, extra.per))
        })
        .filter_map(|(_, extra)| {
            definition
                .bindings
                .iter()
                .find(|binding| binding.name == extra.name)
        })
        .map(|binding| {
            Fault::new(
                &places[binding.node].span,
                format!("nothing uses the input `{}`", binding.name),
            )
            .help("each call must still give it: use it, or remove it")
        })
        .collect()
}

/// Runs the recipe on a tile of zeros, to see whether that becomes NaN.
pub(super) fn zero_tile(definition: &Definition, places: &[Place], source: &str) -> Option<Fault> {
    [(1.0, "tile"), (0.0, "tensor")]
        .into_iter()
        .find_map(|(elsewhere, scope)| {
            let mut evaluator = Evaluator::new(definition);
            (evaluator.tensor, evaluator.tile) =
                (Summary::of([0.0, elsewhere]), Summary::of([0.0]));
            let mut stores_nan = None;
            let mut hides_nan = None;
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
            // A format without NaN stores a number in its place, which does no harm if zeros still
            // come back.
            let value = evaluator.value(definition.input);
            let formula = stores_nan
                .or(hides_nan.filter(|_| value != 0.0))
                .or(value.is_nan().then_some(&definition.value))?;
            let origin = origin(definition, &evaluator, formula);
            let message = format!("a {scope} of zeros becomes NaN");
            Some(match (&definition.nodes[origin], &places[origin].divisor) {
                (&Node::Binary(Binary::Div, _, divisor), Some(span))
                    if evaluator.node(divisor) == 0.0 =>
                {
                    let divisor = &source[span.clone()];
                    Fault::new(span, message).help(format!(
                        "this divisor is zero there: write `select({divisor} == 0, 1, {divisor})`"
                    ))
                }
                _ => Fault::new(&places[origin].span, message).help(
                    "give this step another value for zeros, as in `select(amax == 0, 1, ...)`",
                ),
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
            Node::Select(condition, a, b) => vec![if evaluator.node(condition) != 0.0 {
                a
            } else {
                b
            }],
            ref node => node.operands(),
        };
        match causes
            .into_iter()
            .find(|&cause| !evaluator.node(cause).is_finite())
        {
            Some(cause) => id = cause,
            None => return id,
        }
    }
}
