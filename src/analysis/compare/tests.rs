use narrowcast_ir::internal::{Evaluator, Matrix};

use super::measure;
use crate::file::tests::{BUDGETS, FIELDS, file_of, recipe, settings, values};
use crate::{Dtype, Part, Recipe};

/// Counts with the evaluator, for a recipe whose tiles are rows.
fn clipped_by_definition(recipe: &Recipe, values: &[f32], columns: usize) -> u64 {
    let definition = recipe.definition(Dtype::F32);
    let element = definition.part(Part::Codes).unwrap().formula.result;
    let matrix = Matrix {
        x: values,
        columns,
        elsewhere: &[],
    };
    let mut evaluator = Evaluator::new(definition, &matrix);
    let (min, max) = (recipe.format().min(), recipe.format().max());
    let slack = 2_f32.powi(-20);
    let mut clipped = 0;
    for index in 0..values.len() {
        let value = evaluator.at(element, [index / columns, index % columns]);
        clipped += u64::from(value > max + max.abs() * slack || value < min - min.abs() * slack);
    }
    clipped
}

#[test]
fn the_clipped_count_is_that_of_the_element_expression() {
    let mut values = values(&[60, 37]);
    values[..37].fill(0.0);
    for fields in FIELDS {
        let recipe = recipe("[1, *]", fields);
        let expected = clipped_by_definition(&recipe, &values, 37);
        assert!(expected > 0, "{recipe} clips nothing here");
        for budget in BUDGETS {
            let measured = measure(
                &file_of(&values, &[60, 37]),
                &recipe,
                None,
                &settings(budget, &|_| true),
            )
            .unwrap();
            assert_eq!(
                (measured.clipped, measured.values),
                (expected, 60 * 37),
                "{recipe}"
            );
        }
    }
}
