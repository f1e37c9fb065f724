//! Kernels and calls that are refused, each with its cause.

use narrowcast::{
    Backend, Call, Dtype, Kernel, Operation, Outputs, Parts, RunOptions, Tensor, TensorMut, bf16,
};

use crate::support::{UNWRITTEN, recipe};

const CAST: &str = "format: e4m3, scale: f32 = amax / 448";

#[test]
fn what_would_need_another_pass_is_refused() {
    use Operation::{Dequantize, Quantize};
    for (fields, operation, outputs, cause) in [
        (
            "tile: [*, 1], x: rms_norm(input, 1e-6)",
            Quantize,
            Outputs::Rows,
            "tiles of [*, 1] would need another pass",
        ),
        (
            "tile: [1, *], rotation: hadamard(16)",
            Quantize,
            Outputs::Columns,
            "would need another pass",
        ),
        (
            "tile: [2, *]",
            Quantize,
            Outputs::RowsAndColumns,
            "each side must be a power of two up to 128",
        ),
        (
            "tile: [1, *], x: input * 2",
            Quantize,
            Outputs::RowsAndTransposed,
            "for work before the cast",
        ),
        (
            "tile: [1, 96]",
            Quantize,
            Outputs::Transposed,
            "each side must be a power of two up to 128",
        ),
        (
            "tile: [1, 32], global_scale: f32 = tensor.peak",
            Quantize,
            Outputs::Transposed,
            "`peak`",
        ),
        (
            "tile: [1, 32], output seen per tile = amax, output column_seen per tensor = 1",
            Quantize,
            Outputs::RowsAndColumns,
            "the name `column_seen` is taken",
        ),
        (
            "tile: [1, 32], output a per tile = 1, output b per tile = 2, output c per tile = 3, \
             output d per tile = 4, output e per tile = 5",
            Quantize,
            Outputs::RowsAndColumns,
            "at most 8 inputs and outputs",
        ),
        (
            "tile: [1, 32]",
            Dequantize,
            Outputs::Transposed,
            "the row output of the transposed matrix",
        ),
    ] {
        let builder = Kernel::builder(&recipe(&format!("{fields}, {CAST}")), operation, Dtype::F32)
            .outputs(outputs);
        for backend in [Backend::Reference, Backend::Cranelift] {
            let error = builder
                .clone()
                .backend(backend)
                .compile()
                .unwrap_err()
                .to_string();
            assert!(error.contains(cause), "{fields}: {error}");
        }
    }
}

#[test]
fn a_call_that_does_not_suit_its_kernel_writes_nothing() {
    let recipe = recipe(&format!(
        "tile: [1, 32], input up per element, input gain per column, x: input * up * gain, {CAST}"
    ));
    let builder = Kernel::builder(&recipe, Operation::Quantize, Dtype::F32);
    let whole = builder.clone().compile().unwrap();
    let grouped = builder.grouped(true).compile().unwrap();
    let ones = [1.0_f32; 128];
    let halves = [bf16::ONE; 128];
    let mut spare = [0.0_f32];
    let matrix = Tensor::new(&ones, &[4, 32]).unwrap();
    let line = Tensor::new(&ones[..32], &[32]).unwrap();
    let complete = |kernel| Kernel::call(kernel).input("up", matrix).input("gain", line);
    let calls: [(Call, &str); 14] = [
        (whole.call().input("up", matrix), "`gain` needs a tensor"),
        (complete(&whole).input("down", matrix), "`down` is no input"),
        (
            complete(&whole).output("up", TensorMut::new(&mut spare, &[]).unwrap()),
            "`up` is no output",
        ),
        (
            complete(&whole).input("up", line),
            "must have the shape [4, 32], but has [32]",
        ),
        (
            complete(&whole).input("up", Tensor::new(&halves, &[4, 32]).unwrap()),
            "must be f32",
        ),
        (
            complete(&whole).input("gain", matrix),
            "must be 32 contiguous values",
        ),
        (
            complete(&whole).input("gain", Tensor::new(&ones[..32], &[4, 8]).unwrap()),
            "must be one row",
        ),
        (
            complete(&whole).stack(2),
            "not compiled with the option `grouped`",
        ),
        (complete(&grouped).stack(3), "4 rows are not 3 matrices"),
        (complete(&grouped).stack(0), "1 to 65535"),
        (complete(&grouped).group_ends(&[]), "1 to 65535"),
        (
            complete(&grouped).group_ends(&[3, 2, 4]),
            "must not decrease",
        ),
        (
            complete(&grouped).group_ends(&[1, 3]),
            "ends at row 3, but the tensor has 4",
        ),
        (
            complete(&grouped).group_ends(&[1, 5]),
            "ends at row 5, but the tensor has 4",
        ),
    ];
    for (call, cause) in calls {
        let mut codes = [UNWRITTEN; 128];
        let mut scales = [UNWRITTEN; 16];
        let parts = Parts::new()
            .with(narrowcast::Part::Codes, &mut codes[..])
            .with(narrowcast::Part::Scales, &mut scales[..]);
        let error = call
            .quantize_into(matrix, parts, &RunOptions::new())
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause), "{error}");
        assert!(
            codes.iter().chain(&scales).all(|&byte| byte == UNWRITTEN),
            "{cause}"
        );
    }
}

#[test]
fn a_row_that_is_held_whole_has_at_most_65536_columns() {
    let recipe = recipe(&format!("tile: [1, *], x: input * 2, {CAST}"));
    let kernel = Kernel::new(&recipe, Operation::Quantize, Dtype::F32).unwrap();
    let ones = vec![224.0_f32; 65537];
    let quantize = |columns| {
        kernel.quantize(
            Tensor::new(&ones[..columns], &[columns]).unwrap(),
            &RunOptions::new(),
        )
    };
    assert!(quantize(65536).unwrap().codes() == [0x7e; 65536]);
    assert!(
        quantize(65537)
            .unwrap_err()
            .to_string()
            .contains("at most 65536 columns, not 65537")
    );
}

#[test]
fn an_array_for_each_tile_is_flat_or_has_the_grids_rows() {
    let recipe = recipe("tile: [1, 32], input given per tile, format: e4m3, scale: f32 = given");
    let kernel = Kernel::new(&recipe, Operation::Quantize, Dtype::F32).unwrap();
    let ones = [1.0_f32; 256];
    let with = |shape: &[usize]| {
        let call = kernel
            .call()
            .input("given", Tensor::new(&ones[..8], shape).unwrap());
        call.quantize(Tensor::new(&ones, &[4, 64]).unwrap(), &RunOptions::new())
            .map(drop)
    };
    assert!(
        [&[8][..], &[8, 1], &[4, 2], &[2, 2, 2]]
            .into_iter()
            .all(|shape| with(shape).is_ok())
    );
    assert!(
        with(&[2, 4])
            .unwrap_err()
            .to_string()
            .contains("rows of 2 tiles, but has the shape [2, 4]")
    );
}
