//! A `Quantized` gives its parts as numbers, and has the recipe's outputs.

use narrowcast::{
    Backend, Dtype, Kernel, KernelBuilder, Operation, Outputs, Packing, Part, Quantized,
    RunOptions, ScaleLayout, Tensor, TensorMut, bf16, fake_quantize, quantize,
};

use crate::support::{recipe, varied};

const SHAPE: [usize; 2] = [10, 7];

fn builder(fields: &str) -> KernelBuilder {
    Kernel::builder(&recipe(fields), Operation::Quantize, Dtype::F32).backend(Backend::Reference)
}

fn of_rows(builder: &KernelBuilder, values: &[f32], ends: Option<&[u32]>) -> Quantized {
    let kernel = builder.clone().grouped(true).compile().unwrap();
    let call = ends
        .into_iter()
        .fold(kernel.call(), |call, ends| call.group_ends(ends));
    let shape = [values.len() / SHAPE[1], SHAPE[1]];
    let input = Tensor::new(values, &shape).unwrap();
    call.quantize(input, &RunOptions::new()).unwrap()
}

#[test]
fn every_kind_of_part_is_decoded() {
    let fields = "tile: [1, 2], format: int4, global_scale: f32 = tensor.amax, \
        scale: bf16 = amax / 4, store low: e4m3 per tile = tile.min(x), element: x / scale, \
        value: code * scale";
    let input = Tensor::new(&[4.0_f32, -1.0, 2.0, -16.0, 8.0, 1.0], &[2, 3]).unwrap();
    for packing in [Packing::Dense, Packing::Unpacked] {
        let kernel = builder(fields).packing(packing).compile().unwrap();
        let quantized = kernel.quantize(input, &RunOptions::new()).unwrap();
        assert_eq!(quantized.global_scale(), Some(16.0));
        assert_eq!(quantized.scale_values(), [1.0, 0.5, 4.0, 0.25]);
        assert_eq!(quantized.part_shape(Part::Scales), Some([2, 2]));
        assert_eq!(
            quantized.field_values("low").unwrap(),
            [-1.0, 2.0, -16.0, 1.0]
        );
        assert_eq!(
            quantized.part_values(Part::Codes).unwrap(),
            [4.0, -1.0, 4.0, -4.0, 2.0, 4.0]
        );
        assert_eq!(quantized.part_values(Part::ZeroPoints), None);
        assert_eq!(quantized.part_shape(Part::ColumnCodes), None);
        assert_eq!(quantized.field_values("scales"), None);
    }
}

/// The entries of a row-major part, found without the reader under test.
fn rows_of(quantized: &Quantized, part: Part) -> Vec<Vec<f32>> {
    let grid = quantized.layout().part(part).unwrap();
    let mut formats = quantized.recipe().parts(Dtype::F32);
    let (_, format) = formats.find(|own| own.0 == part.of_rows()).unwrap();
    let entry = |row, column| {
        grid.code(quantized.part(part).unwrap(), row, column)
            .unwrap()
    };
    let row = |row| {
        (0..grid.columns())
            .map(|column| format.decode(entry(row, column)))
            .collect()
    };
    (0..grid.rows()).map(row).collect()
}

#[test]
fn values_are_the_same_in_every_scale_layout_and_groups_are_joined() {
    let values = varied(SHAPE[0] * SHAPE[1]);
    let pieces = values.split_at(3 * SHAPE[1]);
    for (fields, outputs) in [
        ("tile: [1, 2], scale: e4m3 = amax", Outputs::RowsAndColumns),
        ("tile: [4, 2], scale: e4m3 = amax", Outputs::RowsAndColumns),
        (
            "tile: [4, 2], scale: f32 = amax",
            Outputs::RowsAndTransposed,
        ),
        ("tile: [*, 2], scale: e4m3 = amax", Outputs::Rows),
        ("tile: [1, *], scale: f32 = amax", Outputs::Columns),
    ] {
        let plain = builder(&format!("{fields}, format: e2m1")).outputs(outputs);
        let whole = of_rows(&plain, &values, None);
        let [top, bottom] = [pieces.0, pieces.1].map(|piece| of_rows(&plain, piece, None));
        for &layout in ScaleLayout::ALL {
            let builder = plain.clone().scale_layout(layout);
            let found = of_rows(&builder, &values, None);
            // DeepGEMM's layout takes no ends.
            let grouped = (layout != ScaleLayout::DeepGemm)
                .then(|| of_rows(&builder, &values, Some(&[3, 10])));
            for (part, _) in whole.layout().parts() {
                let context = format!("{part} of {fields}, {outputs}, {layout}");
                let assert_is = |found: &Quantized, rows: Vec<Vec<f32>>| {
                    assert_eq!(
                        found.part_shape(part),
                        Some([rows.len(), rows[0].len()]),
                        "{context}"
                    );
                    assert_eq!(found.part_values(part), Some(rows.concat()), "{context}");
                };
                assert_is(&found, rows_of(&whole, part));

                let mut joined = rows_of(&top, part);
                if outputs == Outputs::RowsAndTransposed && part != part.of_rows() {
                    joined
                        .iter_mut()
                        .zip(rows_of(&bottom, part))
                        .for_each(|(row, more)| row.extend(more));
                } else {
                    joined.extend(rows_of(&bottom, part));
                }
                if let Some(grouped) = &grouped {
                    assert_is(grouped, joined);
                }
            }
        }
    }
}

#[test]
fn an_empty_group_keeps_only_its_entries_of_fixed_size() {
    let fields = "tile: [1, *], format: int8, global_scale: f32 = tensor.amax, scale: f32 = amax, \
        output seen per tensor = 2 * tensor.amax";
    let values = [[1.0; 7], [2.0; 7], [3.0; 7]].concat();
    let quantized = of_rows(&builder(fields), &values, Some(&[1, 1, 3]));
    assert_eq!(quantized.scale_values(), [1.0, 2.0, 3.0]);
    assert_eq!(
        quantized.part_values(Part::GlobalScale).unwrap(),
        [1.0, 0.0, 3.0]
    );
    assert_eq!(quantized.global_scale(), None);
    assert_eq!(quantized.output::<f32>("seen").unwrap(), [2.0, 0.0, 6.0]);

    let empty = of_rows(&builder(fields), &[], None);
    assert_eq!(
        (empty.scale_values(), empty.global_scale()),
        (vec![], Some(0.0))
    );
}

#[test]
fn outputs_without_a_buffer_come_back_by_name() {
    let recipe = recipe(
        "tile: [1, 2], format: int8, output doubled per element = 2 * input, \
         output peaks per tile = amax, output seen per tensor = tensor.amax",
    );
    let values = [1.0, -3.0, 2.0].map(bf16::from_f32);
    let quantized = quantize(&values, &[3], &recipe).unwrap();
    assert!(quantized.output_names().eq(["doubled", "peaks", "seen"]));
    assert_eq!(
        quantized.output::<bf16>("doubled").unwrap(),
        values.map(|value| value + value)
    );
    assert_eq!(quantized.output::<f32>("peaks").unwrap(), [3.0, 2.0]);
    assert_eq!(quantized.output::<f32>("seen").unwrap(), [3.0]);
    let error = quantized.output::<f32>("doubled").unwrap_err();
    assert_eq!(error.to_string(), "`doubled` holds bf16, not f32");
    assert_eq!(fake_quantize(&values, &[3], &recipe).unwrap(), values);

    let kernel = Kernel::new(&recipe, Operation::Quantize, Dtype::Bf16).unwrap();
    let mut peaks = [0.0_f32; 2];
    let call = kernel
        .call()
        .output("peaks", TensorMut::new(&mut peaks, &[2]).unwrap());
    let quantized = call
        .quantize(Tensor::new(&values, &[3]).unwrap(), &RunOptions::new())
        .unwrap();
    assert_eq!(peaks, [3.0, 2.0]);
    assert!(quantized.output_names().eq(["doubled", "seen"]));
    let error = quantized.output::<f32>("peaks").unwrap_err();
    assert!(error.to_string().contains("the caller's buffer"), "{error}");
}
