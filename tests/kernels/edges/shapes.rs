//! Ragged, empty and strided tensors.

use narrowcast::{Dtype, Element, Operation, Part, Recipe, RunOptions, Tensor, TensorMut, bf16};

use crate::support::*;

/// Fills the `n`th tile with 448 * 2^n, so that each has a scale of its own.
#[track_caller]
fn assert_tiled(
    shape: [usize; 2],
    tile: &str,
    tile_of: fn(usize, usize) -> usize,
    grid: (usize, usize),
) {
    let recipe = recipe(&format!(
        "tile: {tile}, format: e4m3, scale: f32 = amax / 448"
    ));
    let value = |at: usize| (448 << tile_of(at / shape[1], at % shape[1])) as f32;
    let values: Vec<f32> = (0..shape[0] * shape[1]).map(value).collect();
    let scales: Vec<u32> = (0..grid.0 * grid.1)
        .map(|tile| ((1 << tile) as f32).to_bits())
        .collect();
    let input = Wide::from_values(Dtype::F32, &shape, &values);
    for backend in backends() {
        let setup = Setup::new(&recipe, backend);
        let narrow = setup.quantize(&input);
        let layout = narrow.layout.part(Part::Scales).unwrap();
        assert_eq!((layout.rows(), layout.columns()), grid);
        assert_eq!(narrow.codes(Part::Scales), scales, "{backend}");
        assert_same_codes(
            &narrow.codes(Part::Codes),
            &vec![0x7e; values.len()],
            &input.bits(),
            backend,
        );
        assert_same_codes(
            &setup.dequantize(&narrow, &input, Dtype::F32).bits(),
            &input.bits(),
            &[],
            backend,
        );
    }
}

#[test]
fn a_ragged_edge_has_scales_of_its_own() {
    assert_tiled(
        [576, 256],
        "[128, 128]",
        |row, column| row / 128 * 2 + column / 128,
        (5, 2),
    );
    assert_tiled(
        [256, 576],
        "[128, 128]",
        |row, column| row / 128 * 5 + column / 128,
        (2, 5),
    );
}

#[test]
fn one_column_of_scales_is_not_a_scale_for_each_row() {
    assert_tiled([256, 128], "[128, 128]", |row, _| row / 128, (2, 1));
}

#[test]
fn a_whole_row_may_have_any_length() {
    assert_tiled([3, 1368], "[1, *]", |row, _| row, (3, 1));
}

#[test]
fn spare_nibbles_are_zero_on_any_number_of_threads() {
    let values =
        [1, 2, 3, 4, 5, -1, -2, -3, -4, -5, 7, -8, 0, 6, -1].map(|value: i8| f32::from(value));
    let bytes = [0x21, 0x43, 0x05, 0xef, 0xcd, 0x0b, 0x87, 0x60, 0x0f];
    // Only the taller tensor is large enough to be shared out.
    for copies in [1, 20_001] {
        let input = Wide::from_values(Dtype::F32, &[3 * copies, 5], &values.repeat(copies));
        for backend in backends() {
            for threads in 1..=4 {
                let options = RunOptions::new().threads(threads);
                let setup = Setup {
                    options,
                    ..Setup::new(&recipe("format: int4"), backend)
                };
                let narrow = setup.quantize(&input);
                assert!(
                    narrow.bytes(Part::Codes) == bytes.repeat(copies),
                    "{setup:?}"
                );
                assert!(
                    setup.dequantize(&narrow, &input, Dtype::F32) == input,
                    "{setup:?}"
                );
            }
        }
    }
}

/// Short, long and square tiles, with one pass and with two.
fn presets() -> [Recipe; 5] {
    [
        "mxfp8",
        "nvfp4",
        "torchao/float8-rowwise",
        "torchao/float8-128x128",
        "torchao/float8-tensorwise",
    ]
    .map(|name| Recipe::preset(name).unwrap())
}

#[test]
fn an_empty_tensor_gives_empty_outputs() {
    for recipe in presets() {
        for shape in [&[0, 4096][..], &[4, 0], &[0], &[3, 0, 32]] {
            let input = Wide::from_values(Dtype::Bf16, shape, &[]);
            for setup in backends().map(|backend| Setup::new(&recipe, backend)) {
                let narrow = setup.quantize(&input);
                assert_eq!(
                    (narrow.bytes(Part::Codes), narrow.bytes(Part::Scales)),
                    (&[][..], &[][..])
                );
                assert!(
                    narrow
                        .parts
                        .get(Part::GlobalScale)
                        .is_none_or(|scale| scale == &[0; 4]),
                    "{setup:?}"
                );
                assert_eq!(setup.dequantize(&narrow, &input, Dtype::Bf16), input);
                assert_eq!(setup.fake_quantize(&input, Dtype::Bf16), input);
            }
        }
    }
}

/// The gaps hold a NaN that no kernel writes, and that would spoil the scale of any tile that read
/// it.
fn assert_strides_change_nothing<T: Element + bytemuck::Pod>(
    setup: &Setup,
    shape: [usize; 2],
    stride: usize,
) {
    let spread = |wide: &Wide, stride: usize| -> Vec<T> {
        let gap = vec![0xff; (stride - shape[1]) * size_of::<T>()];
        let rows: Vec<&[u8]> = wide.bytes.chunks(shape[1] * size_of::<T>()).collect();
        bytemuck::pod_collect_to_vec(&rows.join(&gap[..]))
    };
    let kernel = |operation| setup.kernel(operation, T::DTYPE, T::DTYPE);
    let context = format!("{} {shape:?} with stride {stride} and {setup:?}", T::DTYPE);
    let contiguous = Wide::from_values(T::DTYPE, &shape, &varied(shape[0] * shape[1]));
    let narrow = setup.quantize(&contiguous);
    let restored = setup.dequantize(&narrow, &contiguous, T::DTYPE);

    let values = spread(&contiguous, stride);
    let input = Tensor::strided(&values, &shape, stride).unwrap();
    let parts = kernel(Operation::Quantize)
        .quantize(input, &setup.options)
        .unwrap()
        .into_parts();
    assert!(parts == narrow.parts, "quantizing {context}");

    for output_stride in [stride, shape[1], stride + 3] {
        for operation in [Operation::Dequantize, Operation::FakeQuantize] {
            let mut written = spread(&contiguous, output_stride);
            let output = TensorMut::strided(&mut written, &shape, output_stride).unwrap();
            match operation {
                Operation::Dequantize => {
                    kernel(operation).dequantize_into(parts.as_slices(), output, &setup.options)
                }
                _ => kernel(operation).fake_quantize_into(input, output, &setup.options),
            }
            .unwrap();
            let wanted = spread(&restored, output_stride);
            let is_same =
                bytemuck::cast_slice::<T, u8>(&written) == bytemuck::cast_slice::<T, u8>(&wanted);
            assert!(
                is_same,
                "{operation} to stride {output_stride} of {context}"
            );
        }
    }
}

#[test]
fn strided_rows_give_the_same_bytes_and_their_gaps_stay_untouched() {
    let mut sweep = Sweep::new(1);
    for recipe in presets().into_iter().chain([recipe("format: e2m1")]) {
        for backend in sweep.deal() {
            let setup = Setup::new(&recipe, backend);
            for (shape, stride) in [([4, 512], 576), ([5, 75], 76), ([130, 1], 2)] {
                assert_strides_change_nothing::<f32>(&setup, shape, stride);
                assert_strides_change_nothing::<bf16>(&setup, shape, stride);
            }
        }
    }
}
