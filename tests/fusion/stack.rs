//! Fused kernels keep their blocks on the stack, which must stay within what the manual says.

use narrowcast::{Backend, Dtype, Operation, Outputs, RunOptions, ScaleLayout};

use crate::call::Case;
use crate::support::recipe;

const STACK_BYTES: usize = 1 << 20;

#[test]
fn the_largest_blocks_fit_a_stack_of_one_mebibyte() {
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
        let recipe = recipe(&format!("tile: [{tile}], {fields}"));
        let case = Case::new(&recipe, Operation::Quantize, (Dtype::F32, Dtype::F32), [130, 130]);
        let (builder, options) = (
            case.builder.outputs(outputs).scale_layout(ScaleLayout::Amd),
            RunOptions::new().seed(0).threads(1),
        );
        let case = Case { builder, options, ..case };
        let wanted = case.run(&case.kernel(Backend::Reference)).unwrap();
        for &backend in &[Backend::Cranelift, Backend::Llvm][..if cfg!(feature = "mlir") { 2 } else { 1 }] {
            let (kernel, thread) =
                (case.kernel(backend), std::thread::Builder::new().stack_size(STACK_BYTES));
            let got =
                std::thread::scope(|scope| thread.spawn_scoped(scope, || case.run(&kernel)).unwrap().join());
            case.assert_same(&got.unwrap().unwrap(), &wanted, backend);
        }
    }
}
