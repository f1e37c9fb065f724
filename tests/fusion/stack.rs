//! Every kernel is compiled and run within the stack that musl gives a thread.

use narrowcast::{Backend, Dtype, Operation, Outputs, ScaleLayout};
use rayon::ThreadPoolBuilder;

use crate::fusion::call::Case;
use crate::support::recipe;

const STACK_BYTES: usize = 128 << 10;

fn assert_fits(fields: &str, outputs: Outputs, layout: ScaleLayout, shape: [usize; 2]) {
    // The caller is one of the pool's threads, and a large tensor reaches the other.
    let pool = ThreadPoolBuilder::new()
        .num_threads(2)
        .stack_size(STACK_BYTES)
        .build()
        .unwrap();
    pool.install(|| {
        let case = Case::new(
            &recipe(fields),
            Operation::Quantize,
            (Dtype::F32, Dtype::F32),
            shape,
        );
        let builder = case
            .builder
            .outputs(outputs)
            .scale_layout(layout)
            .cached(false);
        let case = Case { builder, ..case };
        let wanted = case.run(&case.kernel(Backend::Reference)).unwrap();
        for &backend in
            &[Backend::Cranelift, Backend::Llvm][..if cfg!(feature = "mlir") { 2 } else { 1 }]
        {
            case.assert_same(&case.run(&case.kernel(backend)).unwrap(), &wanted, backend);
        }
    });
}

#[test]
fn the_largest_blocks_fit_a_small_stack() {
    let everything = "x: rms_norm(input, 1e-6), rotation: hadamard(128), format: bf16, rounding: stochastic, \
        search share = [1, 2, 3, 4, 5, 6, 7, 8], scale: f32 = amax * share, zero_point: tile.min, residual: f16 = x - code";
    let shortly = "x: input * 2, rotation: hadamard(16), format: e2m1, scale: e4m3 = amax";
    for (tile, fields, outputs) in [
        ("128, 128", everything, Outputs::RowsAndTransposed),
        ("1, 1", everything, Outputs::RowsAndColumns),
        ("1, 128", everything, Outputs::RowsAndColumns),
        ("1, *", shortly, Outputs::Rows),
        ("256, 256", shortly, Outputs::Rows),
    ] {
        assert_fits(
            &format!("tile: [{tile}], {fields}"),
            outputs,
            ScaleLayout::Amd,
            [130, 130],
        );
    }
}

#[test]
fn each_phase_fits_on_each_of_the_threads() {
    let normalized = "x: rms_norm(input, 1e-6), tile: [1, *], format: e4m3, global_scale: f32 = tensor.amax, \
        scale: f32 = amax / global_scale";
    let columns = "tile: [32, 1], format: int8, scale: f32 = amax / 127, zero_point: tile.min";
    for fields in [normalized, columns] {
        assert_fits(fields, Outputs::Rows, ScaleLayout::RowMajor, [256, 1024]);
    }
}

#[test]
fn the_deepest_expression_fits_too() {
    let element = format!("{}x{}", "abs(".repeat(63), ")".repeat(63));
    assert_fits(
        &format!("format: e4m3, element: {element}"),
        Outputs::Rows,
        ScaleLayout::RowMajor,
        [2, 64],
    );
}
