//! Inputs, outputs, work before the cast, and searches.

use narrowcast_ir::internal::{Evaluator, Place, Source};
use narrowcast_ir::{Dtype, Part, Per};

use crate::support::{mistake, prepared, recipe, run, with_e4m3};

#[test]
fn arrays_of_elements_and_columns_follow_the_input_and_others_are_f32() {
    let recipe = recipe(
        "format: e4m3, tile: [1, 4], input a per element, input b per column, input c per tile, input d per tensor,
        output e per element = input, output f: f16 per tile = amax, output g: input per tensor = d, input h: f32 per column",
    );
    let found = recipe
        .extras(Dtype::Bf16)
        .iter()
        .map(|extra| (&*extra.name, extra.per, extra.dtype, extra.is_output));
    let expected = [
        ("a", Per::Element, Dtype::Bf16, false),
        ("b", Per::Column, Dtype::Bf16, false),
        ("c", Per::Tile, Dtype::F32, false),
        ("d", Per::Tensor, Dtype::F32, false),
        ("e", Per::Element, Dtype::Bf16, true),
        ("f", Per::Tile, Dtype::F16, true),
        ("g", Per::Tensor, Dtype::Bf16, true),
        ("h", Per::Column, Dtype::F32, false),
    ];
    assert_eq!(Vec::from_iter(found), expected);
}

#[test]
fn x_is_rounded_to_its_type() {
    let third = |fields, input| prepared(fields, input, &[1.0])[0];
    assert_eq!(third("x: input / 3", Dtype::F32), 1.0 / 3.0);
    assert_eq!(third("x: input / 3", Dtype::Bf16), 171.0 / 512.0);
    assert_eq!(third("x: f32 = input / 3", Dtype::Bf16), 1.0 / 3.0);
    assert_eq!(third("x: f16 = input / 3", Dtype::F32), 1365.0 / 4096.0);
    assert_eq!(third("x: input * 70000", Dtype::F16), f32::INFINITY);
}

#[test]
fn a_rotation_follows_x_and_is_rounded_to_its_type() {
    let mut row = [0.0; 16];
    (row[0], row[1]) = (256.0, 0.5);
    let first = |x| prepared(&format!("{x}, rotation: hadamard(16)"), Dtype::Bf16, &row)[0];
    assert_eq!(first("x: f32 = input * 4"), 256.5);
    assert_eq!(first("x: input * 4"), 256.0);
}

#[test]
fn the_name_of_an_output_is_its_stored_value() {
    assert_eq!(
        prepared(
            "output third: bf16 per element = input / 3, x: third",
            Dtype::F32,
            &[1.0]
        ),
        [171.0 / 512.0]
    );
}

#[test]
fn a_sum_may_use_an_earlier_one() {
    let layer_norm = "let centred = input - row_mean(input), x: rms_norm(centred, 0)";
    assert_eq!(
        prepared(layer_norm, Dtype::F32, &[1.0, 5.0, 5.0, 1.0]),
        [-1.0, 1.0, 1.0, -1.0]
    );
}

#[test]
fn the_column_output_has_the_rotation_of_the_rows_unless_it_has_its_own() {
    let sizes = |fields| {
        let recipe = recipe(&format!("format: e4m3, {fields}"));
        recipe
            .definition(Dtype::F32)
            .rotations
            .map(|rotation| rotation.map(|own| own.size))
    };
    assert_eq!(sizes("rotation: hadamard(32)"), [Some(32), Some(32)]);
    assert_eq!(sizes("column_rotation: hadamard(16)"), [None, Some(16)]);
    assert_eq!(
        sizes("column_rotation: hadamard(128), rotation: hadamard(64)"),
        [Some(64), Some(128)]
    );
}

#[test]
fn signs_may_be_spaced_and_all_plus_is_a_size() {
    let plain = recipe("format: e4m3, rotation: hadamard(16)");
    assert_eq!(
        recipe("format: e4m3, ROTATION: Hadamard(++++ ++++, +,+,+,+, ++++)"),
        plain
    );
}

/// The scale that a search among `candidates` gives a tile.
fn winner(candidates: &str, tile: &[f32]) -> f32 {
    let recipe = recipe(&format!(
        "tile: [1, 4], format: int4, search s = [{candidates}], scale: f32 = s"
    ));
    f32::from_bits(run(&recipe, Dtype::F32, tile, &[]).code(Part::Scales))
}

#[test]
fn the_least_squared_error_wins() {
    assert_eq!(winner("4, 2, 3", &[3.0, 6.0, -9.0]), 3.0);
    // Errors of 1, 1 and 1 beat those of 2, 0 and 0, whose plain sum is less.
    assert_eq!(winner("5, 3", &[7.0, 5.0, 5.0]), 3.0);
}

#[test]
fn the_first_wins_a_tie_and_nan_never_beats_a_number() {
    assert_eq!(winner("3, 1, 2", &[2.0, 4.0]), 1.0);
    assert_eq!(winner("nan, 5, nan", &[2.0, 4.0]), 5.0);
    assert_eq!(winner("3, 1", &[f32::NAN, 4.0]), 3.0);
}

#[test]
fn a_search_works_where_squares_would_leave_the_range_of_f32() {
    for power in [-140, -100, 100, 120] {
        let unit = 2_f64.powi(power) as f32;
        assert_eq!(
            winner(
                &format!("pow2({power}) * 2, pow2({power}) * 3"),
                &[3.0 * unit, 9.0 * unit]
            ),
            3.0 * unit
        );
    }
}

/// The row 3, 4, whose input has a value for each column.
struct WithColumns([f32; 2]);

impl Source for WithColumns {
    fn shape(&self) -> [usize; 2] {
        [1, 2]
    }

    fn x(&self, [_, column]: Place) -> f32 {
        [3.0, 4.0][column]
    }

    fn given(&self, _: usize, [_, column]: Place) -> f32 {
        self.0[column]
    }
}

fn scale_with(fields: &str, columns: [f32; 2]) -> f32 {
    let recipe = recipe(&format!(
        "tile: [1, 2], format: int4, input w per column, {fields}"
    ));
    let definition = recipe.definition(Dtype::F32);
    let source = WithColumns(columns);
    f32::from_bits(
        Evaluator::new(definition, &source).code(definition.stored(Part::Scales), [0, 0]),
    )
}

#[test]
fn the_cast_reads_an_input_per_column() {
    assert_eq!(
        scale_with("scale: f32 = tile.sum(w * x)", [10.0, 100.0]),
        430.0
    );
}

#[test]
fn a_weight_multiplies_each_squared_error() {
    // Each candidate misses the other element by 1.
    let search = "search s = [3, 4] weighted by w, scale: f32 = s";
    assert_eq!(scale_with(search, [2.0, 1.0]), 3.0);
    assert_eq!(scale_with(search, [1.0, 2.0]), 4.0);
    assert_eq!(scale_with(search, [1.0, 1.0]), 3.0);
    // 5 misses by 2 and 1, and 3 by 0 and 1.
    let search = "search s = [5, 3] weighted by w, scale: f32 = s";
    assert_eq!(scale_with(search, [0.0, 1.0]), 5.0);
}

#[test]
fn a_search_cannot_follow_from_its_own_winner() {
    for search in [
        "[global_scale, 1]",
        "[1, global_scale]",
        "[1, 2] weighted by global_scale",
    ] {
        let text = with_e4m3(&format!(
            "tile: [1, 4], search s = {search}, global_scale: f32 = tensor.max(s),
            scale: f32 = s, element: x / scale, value: code * scale"
        ));
        assert_eq!(
            mistake(&text).message(),
            "`global_scale` is not known yet when `global_scale` is computed"
        );
    }
}
