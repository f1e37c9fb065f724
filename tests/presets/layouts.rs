//! Scale layouts against torchao's `to_blocked`, and against their consumers' formulas.

use narrowcast::{
    Backend, Dtype, Format, Kernel, Operation, Outputs, Part, Parts, Recipe, RunOptions,
    ScaleLayout, Tensor, TensorMut,
};
use safetensors::SafeTensors;

use crate::presets::support::{backends, read};

const TILE: usize = 16;
const GRIDS: [[usize; 2]; 5] = [[1, 1], [5, 3], [32, 8], [70, 9], [257, 2]];

/// The scales that a kernel writes, if each tile is one row whose amax is the entry of this grid.
fn laid_out(
    grid: &[f32],
    [rows, columns]: [usize; 2],
    scale: &Format,
    layout: ScaleLayout,
    backend: Backend,
) -> Vec<u8> {
    let values: Vec<f32> = grid.iter().flat_map(|&amax| [amax; TILE]).collect();
    scales_of(
        &values,
        [rows, columns * TILE],
        ("1", scale),
        layout,
        backend,
    )
}

/// The scales that a kernel writes for tiles of this height. The values must come back.
fn scales_of(
    values: &[f32],
    shape @ [rows, _]: [usize; 2],
    (height, scale): (&str, &Format),
    layout: ScaleLayout,
    backend: Backend,
) -> Vec<u8> {
    let text =
        format!("recipe r {{ tile: [{height}, {TILE}], format: e4m3, scale: {scale} = amax }}");
    let recipe = Recipe::parse(&text).unwrap();
    let kernel = |operation, outputs| {
        Kernel::builder(&recipe, operation, Dtype::F32)
            .scale_layout(layout)
            .outputs(outputs)
            .backend(backend)
            .compile()
            .unwrap()
    };
    let options = RunOptions::new();
    let quantized = kernel(Operation::Quantize, Outputs::Rows)
        .quantize(Tensor::new(values, &shape).unwrap(), &options)
        .unwrap();

    let mut restored = vec![0.0_f32; values.len()];
    let parts = Parts::new()
        .with(Part::Codes, quantized.codes())
        .with(Part::Scales, quantized.scales());
    let output = TensorMut::new(&mut restored, &shape).unwrap();
    kernel(Operation::Dequantize, Outputs::Rows)
        .dequantize_into(parts, output, &options)
        .unwrap();
    assert_eq!(restored, values, "{layout} on {backend}");

    // The column outputs of the transposed matrix contract the same axis.
    let turned: Vec<f32> = (0..values.len())
        .map(|at| values[at % rows * shape[1] + at / rows])
        .collect();
    let can_turn = height.parse().is_ok_and(usize::is_power_of_two);
    for outputs in [Outputs::Columns]
        .into_iter()
        .chain(can_turn.then_some(Outputs::Transposed))
    {
        let by_columns = kernel(Operation::Quantize, outputs)
            .quantize(Tensor::new(&turned, &[shape[1], rows]).unwrap(), &options);
        assert_eq!(
            by_columns.unwrap().part(Part::ColumnScales),
            Some(quantized.scales()),
            "{outputs} on {backend}"
        );
    }
    quantized.scales().to_vec()
}

#[test]
fn blocks_of_128_by_4_are_those_of_torchao() {
    let file = read("tests/golden/layouts/128x4.safetensors");
    let golden = SafeTensors::deserialize(&file).unwrap();
    let names: Vec<_> = golden
        .names()
        .into_iter()
        .filter_map(|name| name.strip_suffix(".grid"))
        .collect();
    assert_eq!(names.len(), 6);
    for (name, backend) in names
        .into_iter()
        .flat_map(|name| backends().map(move |backend| (name, backend)))
    {
        let [grid, blocked] =
            ["grid", "blocked"].map(|key| golden.tensor(&format!("{name}.{key}")).unwrap());
        let amaxes: Vec<f32> = grid
            .data()
            .iter()
            .map(|&code| Format::E8M0.decode(code.into()))
            .collect();
        let found = laid_out(
            &amaxes,
            grid.shape().try_into().unwrap(),
            &Format::E8M0,
            ScaleLayout::Blocked128x4,
            backend,
        );
        assert_eq!(found, blocked.data(), "{name} on {backend}");
    }
}

/// `position` takes the padded grid's rows and columns, and a scale's row and column.
fn check_formula(
    layout: ScaleLayout,
    scale: Format,
    padding: [usize; 2],
    position: fn([usize; 4]) -> usize,
) {
    let size = scale.bits() as usize / 8;
    for shape @ [rows, columns] in GRIDS {
        let exponents: Vec<u32> = (0..rows * columns)
            .map(|index| 1 + (index * 7 % 251) as u32)
            .collect();
        let height = rows.next_multiple_of(padding[0]);
        let width = columns.next_multiple_of(padding[1]);
        let mut expected = vec![0; height * width * size];
        for (index, &exponent) in exponents.iter().enumerate() {
            let code = if size == 1 { exponent } else { exponent << 23 };
            let at = position([height, width, index / columns, index % columns]);
            expected[at * size..][..size].copy_from_slice(&code.to_le_bytes()[..size]);
        }
        let amaxes: Vec<f32> = exponents
            .iter()
            .map(|&exponent| f32::from_bits(exponent << 23))
            .collect();
        for backend in backends() {
            assert_eq!(
                laid_out(&amaxes, shape, &scale, layout, backend),
                expected,
                "{shape:?} on {backend}"
            );
        }
    }
}

#[test]
fn deepgemm_takes_f32_scales_by_column() {
    check_formula(
        ScaleLayout::DeepGemm,
        Format::F32,
        [4, 1],
        |[height, _, r, c]| c * height + r,
    );
}

#[test]
fn deepgemm_takes_four_e8m0_scales_in_each_word() {
    check_formula(
        ScaleLayout::DeepGemm,
        Format::E8M0,
        [4, 4],
        |[height, _, r, c]| (c / 4 * height + r) * 4 + c % 4,
    );
}

#[test]
fn amd_takes_blocks_of_32_by_8() {
    check_formula(
        ScaleLayout::Amd,
        Format::E8M0,
        [256, 8],
        |[_, width, r, c]| {
            r / 32 * 32 * width
                + c / 8 * 256
                + c % 4 * 64
                + r % 16 * 4
                + c % 8 / 4 * 2
                + r % 32 / 16
        },
    );
}

/// The amax of a tall tile.
fn power(tile_row: usize, tile_column: usize) -> f32 {
    f32::from_bits((2 + (tile_row * 31 + tile_column * 7) as u32 % 251) << 23)
}

/// Values in tiles of this height, of which only each tile's first row has its amax.
fn tall_tiles(height: usize, [rows, columns]: [usize; 2]) -> Vec<f32> {
    let value = |at: usize| {
        let row = at / columns;
        power(row / height, at % columns / TILE)
            / if row.is_multiple_of(height) { 1.0 } else { 2.0 }
    };
    (0..rows * columns).map(value).collect()
}

#[test]
fn a_tall_tile_repeats_its_scale_in_each_row() {
    let shape @ [rows, columns] = [299, 9 * TILE];
    let cases = [
        ("16", ScaleLayout::Blocked128x4),
        ("128", ScaleLayout::DeepGemm),
        ("2", ScaleLayout::Amd),
        ("3", ScaleLayout::Blocked128x4),
        ("*", ScaleLayout::Amd),
    ];
    for (side, layout) in cases {
        let height = side.parse().unwrap_or(rows);
        let across = columns / TILE;
        let by_rows: Vec<f32> = (0..rows * across)
            .map(|at| power(at / across / height, at % across))
            .collect();
        // The tests above check this against the consumers.
        let expected = laid_out(
            &by_rows,
            [rows, across],
            &Format::E8M0,
            layout,
            Backend::Reference,
        );
        for backend in backends() {
            let found = scales_of(
                &tall_tiles(height, shape),
                shape,
                (side, &Format::E8M0),
                layout,
                backend,
            );
            assert!(found == expected, "{side} rows in {layout} on {backend}");
        }
    }
}

#[test]
fn deepgemm_takes_f32_scales_of_tall_tiles_without_padding() {
    let shape = [576, 3 * TILE];
    let by_column =
        (0..3).flat_map(|column| (0..5).flat_map(move |row| power(row, column).to_le_bytes()));
    let expected: Vec<u8> = by_column.collect();
    for backend in backends() {
        let found = scales_of(
            &tall_tiles(128, shape),
            shape,
            ("128", &Format::F32),
            ScaleLayout::DeepGemm,
            backend,
        );
        assert_eq!(found, expected, "{backend}");
    }
}

#[test]
fn deepgemm_takes_the_rows_scales_in_a_stack_but_not_in_groups_of_any_sizes() {
    let recipe = Recipe::preset("torchao/float8-1x128").unwrap();
    for &outputs in Outputs::ALL {
        let builder =
            Kernel::builder(&recipe, Operation::Quantize, Dtype::F32).backend(Backend::Reference);
        let kernel = builder
            .scale_layout(ScaleLayout::DeepGemm)
            .outputs(outputs)
            .grouped(true)
            .compile()
            .unwrap();
        kernel.call().stack(2).layout(&[256, 256]).unwrap();
        // Its product over groups of the contracted axis does take one group's scales after
        // another's.
        let is_taken = matches!(outputs, Outputs::Columns | Outputs::Transposed);
        match kernel.call().group_ends(&[128, 256]).layout(&[256, 256]) {
            Ok(_) => assert!(is_taken, "{outputs}"),
            Err(error) => assert!(
                !is_taken && error.to_string().contains("all rows as one grid"),
                "{error}"
            ),
        }
    }
}
