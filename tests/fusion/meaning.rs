//! Each fused kernel gives what plain kernels give, one after another.

use narrowcast::{
    Backend, Dtype, Kernel, KernelBuilder, Operation, Outputs, Part, Quantized, Recipe, RunOptions,
    ScaleLayout, Tensor,
};

use crate::support::{backends, recipe};

const ROWS: usize = 300;
const COLUMNS: usize = 72;
const TWO_LEVELS: &str =
    "format: e2m1, global_scale: f32 = tensor.amax / 2688, scale: e4m3 = amax / 6 / global_scale";

/// Each row and column has a magnitude of its own.
fn value(row: usize, column: usize) -> f32 {
    ((row * 7 + column * 37) % 101) as f32 * (1 + row) as f32 / (9 + column) as f32 - 3.0
}

fn matrix(
    rows: std::ops::Range<usize>,
    columns: usize,
    value: fn(usize, usize) -> f32,
) -> Vec<f32> {
    rows.flat_map(|row| (0..columns).map(move |column| value(row, column)))
        .collect()
}

fn quantizer(recipe: &Recipe, backend: Backend) -> KernelBuilder {
    Kernel::builder(recipe, Operation::Quantize, Dtype::F32).backend(backend)
}

fn quantize(builder: KernelBuilder, values: &[f32], columns: usize) -> Quantized {
    let shape = [values.len() / columns, columns];
    builder
        .compile()
        .unwrap()
        .quantize(Tensor::new(values, &shape).unwrap(), &RunOptions::new())
        .unwrap()
}

#[test]
fn column_outputs_are_the_row_outputs_of_a_turned_tile_or_matrix() {
    let [along, down] =
        ["1, 16", "16, 1"].map(|tile| recipe(&format!("tile: [{tile}], {TWO_LEVELS}")));
    let values = matrix(0..ROWS, COLUMNS, value);
    let turned = matrix(0..COLUMNS, ROWS, |row, column| value(column, row));
    let plain =
        |recipe, values, columns| quantize(quantizer(recipe, Backend::Reference), values, columns);
    let rows = plain(&along, &values, COLUMNS);
    for (outputs, second) in [
        (Outputs::RowsAndColumns, plain(&down, &values, COLUMNS)),
        (Outputs::RowsAndTransposed, plain(&along, &turned, ROWS)),
    ] {
        for backend in backends() {
            let both = quantize(
                quantizer(&along, backend).outputs(outputs),
                &values,
                COLUMNS,
            );
            for (first, column) in [
                (Part::Codes, Part::ColumnCodes),
                (Part::Scales, Part::ColumnScales),
                (Part::GlobalScale, Part::ColumnGlobalScale),
            ] {
                assert!(
                    both.part(first) == rows.part(first),
                    "{first} of {outputs} on {backend}"
                );
                assert!(
                    both.part(column) == second.part(first),
                    "{column} of {outputs} on {backend}"
                );
            }
        }
    }
}

#[test]
fn a_transposed_output_has_its_own_whole_rows_and_its_own_arrays_per_tile() {
    let recipe = recipe(
        "tile: [1, *], input gain per tile, output seen per tile = amax, format: e4m3, scale: f32 = amax * gain",
    );
    let values = matrix(0..ROWS, COLUMNS, value);
    let turned = matrix(0..COLUMNS, ROWS, |row, column| value(column, row));
    let gains = Vec::from_iter((0..ROWS + COLUMNS).map(|line| 1.0 / (100 + line) as f32));
    let (of_rows, of_columns) = gains.split_at(ROWS);
    let run = |builder: KernelBuilder, values: &[f32], columns, gains: &[(&str, &[f32])]| {
        let kernel = builder.compile().unwrap();
        let shapes = Vec::from_iter(gains.iter().map(|(_, gains)| [gains.len()]));
        let given = gains.iter().zip(&shapes);
        let call = given.fold(kernel.call(), |call, (&(name, gains), shape)| {
            call.input(name, Tensor::new(gains, shape).unwrap())
        });
        let shape = [values.len() / columns, columns];
        call.quantize(Tensor::new(values, &shape).unwrap(), &RunOptions::new())
            .unwrap()
    };
    let plain = || quantizer(&recipe, Backend::Reference);
    let rows = run(plain(), &values, COLUMNS, &[("gain", of_rows)]);
    let columns = run(plain(), &turned, ROWS, &[("gain", of_columns)]);
    let seen = |own: &Quantized, name| own.output::<f32>(name).unwrap().to_vec();
    for backend in [Backend::Reference, Backend::Cranelift] {
        let builder = quantizer(&recipe, backend).outputs(Outputs::RowsAndTransposed);
        let gains = [("gain", of_rows), ("column_gain", of_columns)];
        let both = run(builder, &values, COLUMNS, &gains);
        assert!(both.codes() == rows.codes() && both.scales() == rows.scales());
        assert!(both.part(Part::ColumnCodes) == columns.part(Part::Codes));
        assert!(both.part(Part::ColumnScales) == columns.part(Part::Scales));
        assert_eq!(seen(&both, "seen"), seen(&rows, "seen"));
        assert_eq!(seen(&both, "column_seen"), seen(&columns, "seen"));
    }
}

#[test]
fn no_tile_or_global_scale_crosses_a_group() {
    let recipe = recipe(&format!("tile: [16, 16], {TWO_LEVELS}"));
    let values = matrix(0..ROWS, COLUMNS, value);
    let builder = |backend| {
        quantizer(&recipe, backend)
            .outputs(Outputs::RowsAndTransposed)
            .scale_layout(ScaleLayout::Blocked128x4)
    };
    for backend in backends() {
        let kernel = builder(backend).grouped(true).compile().unwrap();
        let uneven = [5, 5, 170, ROWS as u32];
        let even = [100, 200, ROWS as u32];
        for (call, ends) in [
            (kernel.call().group_ends(&uneven), &uneven[..]),
            (kernel.call().stack(3), &even),
        ] {
            let whole = call
                .quantize(
                    Tensor::new(&values, &[ROWS, COLUMNS]).unwrap(),
                    &RunOptions::new(),
                )
                .unwrap();
            let alone = |(&top, &end): (&u32, &u32)| {
                quantize(
                    builder(Backend::Reference),
                    &matrix(top as usize..end as usize, COLUMNS, value),
                    COLUMNS,
                )
            };
            let groups: Vec<Quantized> = [0].iter().chain(ends).zip(ends).map(alone).collect();
            for (part, grid) in whole.layout().parts() {
                let mut wanted: Vec<u8> = groups
                    .iter()
                    .flat_map(|group| group.part(part).unwrap())
                    .copied()
                    .collect();
                wanted.resize(grid.bytes().max(wanted.len()), 0);
                assert!(
                    whole.part(part).unwrap() == wanted,
                    "{part} for {ends:?} on {backend}"
                );
            }
        }
    }
}

#[test]
fn the_cast_takes_what_the_work_before_it_gives() {
    let cast = "tile: [1, 32], format: e4m3, scale: f32 = amax / 448";
    let fused = recipe(&format!(
        "input gain per column, x: input * gain + 1, {cast}"
    ));
    let plain = recipe(cast);
    let values = matrix(0..ROWS, COLUMNS, value);
    let gain = matrix(7..8, COLUMNS, value);
    let prepared = matrix(0..ROWS, COLUMNS, |row, column| {
        value(row, column) * value(7, column) + 1.0
    });
    let wanted = quantize(quantizer(&plain, Backend::Reference), &prepared, COLUMNS).into_parts();
    for backend in backends() {
        let kernel = quantizer(&fused, backend).compile().unwrap();
        let call = kernel
            .call()
            .input("gain", Tensor::new(&gain, &[COLUMNS]).unwrap());
        let got = call
            .quantize(
                Tensor::new(&values, &[ROWS, COLUMNS]).unwrap(),
                &RunOptions::new(),
            )
            .unwrap();
        assert!(got.into_parts() == wanted, "{backend}");
    }
}

#[test]
fn a_long_sum_adds_runs_and_then_their_sums() {
    const RUN: usize = 1 << 17;
    let recipe = recipe("tile: [1, *], format: int8, scale: f32 = tile.sum");
    let values = matrix(0..1, 2 * RUN + 1000, value);
    let add = |sum: f32, term: &f32| sum + term;
    let runs = Vec::from_iter(values.chunks(RUN).map(|run| run.iter().fold(0.0, add)));
    let expected = runs.iter().fold(0.0, add);
    assert_ne!(expected, values.iter().fold(0.0, add));
    for backend in backends() {
        let quantized = quantize(quantizer(&recipe, backend), &values, values.len());
        let scale = quantized.part(Part::Scales).unwrap();
        assert_eq!(scale, expected.to_le_bytes(), "{backend}");
    }
}

#[test]
fn an_unused_loop_variable_may_read_an_input_beside_a_transposed_output() {
    let with = |unused: &str| {
        recipe(&format!(
            "tile: [1, 8], format: int8, input w per column,
            repeat k in 0..2 with s = amax, u = amax {{ s = s / 2, u = {unused} }}, scale: f32 = s"
        ))
    };
    let (values, w) = (matrix(0..40, 3, value), [1.0_f32; 3]);
    let [plain, reading] = ["u", "tile.sum(w * x)"].map(|unused| {
        let builder = quantizer(&with(unused), Backend::Reference).outputs(Outputs::Transposed);
        let kernel = builder.compile().unwrap();
        let call = kernel.call().input("w", Tensor::new(&w, &[3]).unwrap());
        let input = Tensor::new(&values, &[40, 3]).unwrap();
        let quantized = call.quantize(input, &RunOptions::new()).unwrap();
        quantized.part(Part::ColumnScales).unwrap().to_vec()
    });
    assert_eq!(plain, reading);
}

#[test]
fn tiles_of_whole_columns_make_the_tensor_one_band() {
    let recipe = recipe(
        "tile: [*, 8], format: int8, store sum: f32 per tensor = tensor.sum, scale: f32 = amax",
    );
    let values = matrix(0..ROWS, COLUMNS, value);
    let of_tile =
        |left| (0..ROWS).flat_map(move |row| (left..left + 8).map(move |at| value(row, at)));
    let sum = (0..COLUMNS)
        .step_by(8)
        .flat_map(of_tile)
        .fold(0.0, |sum, x| sum + x);
    let amax = of_tile(0).map(f32::abs).fold(0.0, f32::max);
    for backend in backends() {
        let quantized = quantize(quantizer(&recipe, backend), &values, COLUMNS);
        let first = |name| &quantized.part(recipe.part(name).unwrap()).unwrap()[..4];
        let expected = [sum, amax].map(f32::to_le_bytes);
        assert_eq!([first("sum"), first("scales")], expected, "{backend}");
    }
}
