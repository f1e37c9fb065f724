//! The GPU schedules that random kernels are too small or too usual to reach.

use narrowcast::{Backend, Chip, Dtype, Operation, Outputs, ScaleLayout};

use crate::fusion::call::{Case, Groups};
use crate::support::recipe;

const SCALED: &str = "format: e4m3, scale: f32 = amax / 448";
const NORM: &str = "input weight per column, x: rms_norm(input, 1e-6) * weight";

fn case(fields: &str, input: Dtype) -> Case {
    Case::new(&recipe(fields), Operation::Quantize, (input, input), [0, 0])
}

fn check(mut case: Case, chip: Chip, shapes: &[[usize; 2]]) {
    let [kernel, reference] =
        [Backend::Emulated(chip), Backend::Reference].map(|backend| case.kernel(backend));
    for &shape in shapes {
        // Some seeds give values that are all finite, and others give every kind.
        for seed in 0..3 {
            (case.shape, case.seed) = (shape, seed);
            case.assert_same(
                &case.run(&kernel).unwrap(),
                &case.run(&reference).unwrap(),
                chip,
            );
        }
    }
}

#[test]
fn rows_may_be_shorter_than_their_sums_or_longer_than_a_block() {
    let shapes = [[9, 8], [9, 72], [5, 264], [2, 33_000]];
    check(
        case(&format!("{NORM}, tile: [1, *], {SCALED}"), Dtype::F32),
        Chip::Gfx942,
        &shapes,
    );
    let rotated = format!("{NORM}, rotation: hadamard(128), tile: [1, *], {SCALED}");
    check(case(&rotated, Dtype::Bf16), Chip::Sm90, &shapes);
}

#[test]
fn a_tile_may_split_runs() {
    for (tile, chip) in [
        ("1, 100", Chip::Sm90),
        ("3, 24", Chip::Gfx950),
        ("4, 96", Chip::Sm80),
    ] {
        let fields = format!("rotation: hadamard(32), tile: [{tile}], {SCALED}");
        check(case(&fields, Dtype::Bf16), chip, &[[7, 800]]);
    }
}

#[test]
fn a_block_may_reduce_several_squares() {
    // So many groups leave the grid one column of blocks, which are idle in the empty ones.
    let mut case = case(
        "column_rotation: hadamard(16), format: e4m3, scale: f32 = amax / 448",
        Dtype::Bf16,
    );
    case.builder = case
        .builder
        .outputs(Outputs::RowsAndTransposed)
        .grouped(true);
    case.groups = Groups::Ends(
        (0..2048)
            .map(|group| if group < 1000 { 0 } else { 40 })
            .collect(),
    );
    check(case, Chip::Sm90, &[[40, 136]]);
}

#[test]
fn a_thread_may_store_the_scales_of_several_tiles_in_any_layout() {
    let layouts = ScaleLayout::ALL
        .iter()
        .zip([Chip::Sm90, Chip::Gfx950].into_iter().cycle());
    for (&layout, chip) in layouts {
        for outputs in [Outputs::Rows, Outputs::Columns] {
            for tile in ["1, 16", "16, 1"] {
                let mut case = case(&format!("tile: [{tile}], {SCALED}"), Dtype::Bf16);
                case.builder = case.builder.outputs(outputs).scale_layout(layout);
                check(case, chip, &[[19, 536]]);
            }
        }
    }
}
