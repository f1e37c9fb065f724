//! Codebooks in any order, and formats of one bit.

use narrowcast_ir::{Dtype, Part};

use crate::support::{assert_prints_faithfully, recipe, run};

fn codes<const N: usize>(format: &str, row: [f32; N]) -> [u32; N] {
    let recipe = recipe(&format!("format: {format}"));
    assert_prints_faithfully(&recipe);
    row.map(|x| run(&recipe, Dtype::F32, &[x], &[]).code(Part::Codes))
}

#[test]
fn a_code_is_the_place_of_the_nearest_value() {
    let row = [-9.0, -0.9, 0.9, 1.1, 3.1, 9.0, f32::NAN];
    assert_eq!(codes("codebook(2, -2, 4, 0)", row), [1, 3, 3, 0, 2, 2, 1]);
    let shuffled = recipe("format: codebook(2, -2, 4, 0)");
    assert_eq!(
        [shuffled.format().min(), shuffled.format().max()],
        [-2.0, 4.0]
    );
}

#[test]
fn a_tie_takes_the_lower_code_or_the_greater_value() {
    let ties = [-1.0, 1.0, 3.0];
    assert_eq!(codes("codebook(2, -2, 4, 0)", ties), [1, 0, 0]);
    assert_eq!(codes("codebook(2, -2, 4, 0, ties = up)", ties), [3, 0, 2]);
    assert_eq!(codes("codebook(-1, 1)", [-0.0, 0.0]), [0, 0]);
    assert_eq!(
        codes("codebook(-1, 1, ties = up)", [-0.0, 0.0, -1e-45]),
        [1, 1, 0]
    );
}

#[test]
fn equal_values_take_the_first_of_their_codes() {
    assert_eq!(
        codes("codebook(1, -0, 1, 0)", [0.0, -0.0, 1.0, 2.0]),
        [1, 1, 0, 0]
    );
    assert_eq!(
        codes("codebook(1, -0, 1, 0, ties = up)", [0.0, 1.0]),
        [1, 0]
    );
}

#[test]
fn one_bit_holds_zero_and_either_one_or_minus_one() {
    let row = [-7.0, -0.6, -0.5, 0.0, 0.5, 0.6, 7.0];
    assert_eq!(codes("uint1", row), [0, 0, 0, 0, 0, 1, 1]);
    assert_eq!(codes("int1", row), [1, 1, 0, 0, 0, 0, 0]);
    for (format, values) in [
        ("uint1", [0.0, 1.0]),
        ("int1", [0.0, -1.0]),
        ("codebook(3, -3)", [3.0, -3.0]),
    ] {
        let recipe = recipe(&format!("format: {format}"));
        assert_eq!(recipe.format().bits(), 1);
        assert_eq!([0, 1].map(|code| recipe.format().decode(code)), values);
    }
}
