//! Scale layouts against torchao's `to_blocked`, and against their consumers' formulas.

use narrowcast::{
    Backend, Dtype, Format, Kernel, Operation, Outputs, Part, Parts, Recipe, RunOptions, ScaleLayout, Tensor,
    TensorMut,
};
use safetensors::SafeTensors;

use crate::support::{backends, read};

const TILE: usize = 16;
const GRIDS: [[usize; 2]; 5] = [[1, 1], [5, 3], [32, 8], [70, 9], [257, 2]];

/// The scales that a kernel writes, if each tile's amax is the entry of this grid. Its codes must come back.
fn laid_out(
    grid: &[f32],
    [rows, columns]: [usize; 2],
    scale: &Format,
    layout: ScaleLayout,
    backend: Backend,
) -> Vec<u8> {
    let recipe =
        Recipe::parse(&format!("recipe r {{ tile: [1, {TILE}], format: e4m3, scale: {scale} = amax }}"))
            .unwrap();
    let kernel = |operation, outputs| {
        Kernel::builder(&recipe, operation, Dtype::F32)
            .scale_layout(layout)
            .outputs(outputs)
            .backend(backend)
            .compile()
            .unwrap()
    };
    let (shape, options) = ([rows, columns * TILE], RunOptions::new());
    let values: Vec<f32> = grid.iter().flat_map(|&amax| [amax; TILE]).collect();
    let quantized = kernel(Operation::Quantize, Outputs::Rows)
        .quantize(Tensor::new(&values, &shape).unwrap(), &options)
        .unwrap();

    let mut restored = vec![0.0_f32; values.len()];
    let parts = Parts::new().with(Part::Codes, quantized.codes()).with(Part::Scales, quantized.scales());
    let output = TensorMut::new(&mut restored, &shape).unwrap();
    kernel(Operation::Dequantize, Outputs::Rows).dequantize_into(parts, output, &options).unwrap();
    assert_eq!(restored, values, "{layout} on {backend}");

    // The column outputs of the transposed matrix contract the same axis.
    let turned: Vec<f32> = (0..values.len()).map(|at| values[at % rows * shape[1] + at / rows]).collect();
    for outputs in [Outputs::Columns, Outputs::Transposed] {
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
    let names: Vec<_> = golden.names().into_iter().filter_map(|name| name.strip_suffix(".grid")).collect();
    assert_eq!(names.len(), 6);
    for (name, backend) in names.into_iter().flat_map(|name| backends().map(move |backend| (name, backend))) {
        let [grid, blocked] = ["grid", "blocked"].map(|key| golden.tensor(&format!("{name}.{key}")).unwrap());
        let amaxes: Vec<f32> = grid.data().iter().map(|&code| Format::E8M0.decode(code.into())).collect();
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
fn check_formula(layout: ScaleLayout, scale: Format, padding: [usize; 2], position: fn([usize; 4]) -> usize) {
    let size = scale.bits() as usize / 8;
    for shape @ [rows, columns] in GRIDS {
        let exponents: Vec<u32> = (0..rows * columns).map(|index| 1 + (index * 7 % 251) as u32).collect();
        let (height, width) = (rows.next_multiple_of(padding[0]), columns.next_multiple_of(padding[1]));
        let mut expected = vec![0; height * width * size];
        for (index, &exponent) in exponents.iter().enumerate() {
            let code = if size == 1 { exponent } else { exponent << 23 };
            let at = position([height, width, index / columns, index % columns]);
            expected[at * size..][..size].copy_from_slice(&code.to_le_bytes()[..size]);
        }
        let amaxes: Vec<f32> = exponents.iter().map(|&exponent| f32::from_bits(exponent << 23)).collect();
        for backend in backends() {
            assert_eq!(laid_out(&amaxes, shape, &scale, layout, backend), expected, "{shape:?} on {backend}");
        }
    }
}

#[test]
fn deepgemm_takes_f32_scales_by_column() {
    check_formula(ScaleLayout::DeepGemm, Format::F32, [4, 1], |[height, _, r, c]| c * height + r);
}

#[test]
fn deepgemm_takes_four_e8m0_scales_in_each_word() {
    check_formula(ScaleLayout::DeepGemm, Format::E8M0, [4, 4], |[height, _, r, c]| {
        (c / 4 * height + r) * 4 + c % 4
    });
}

#[test]
fn amd_takes_blocks_of_32_by_8() {
    check_formula(ScaleLayout::Amd, Format::E8M0, [256, 8], |[_, width, r, c]| {
        r / 32 * 32 * width + c / 8 * 256 + c % 4 * 64 + r % 16 * 4 + c % 8 / 4 * 2 + r % 32 / 16
    });
}
