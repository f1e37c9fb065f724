//! What the values mean once a rotation is undone.

use narrowcast::{
    Backend, Dtype, Kernel, Operation, Outputs, Recipe, RunOptions, Tensor, TensorMut, bf16, f16,
    fake_quantize, quantize,
};

use crate::support::{recipe, varied};

const SIGNS: &str = "+++-+------+-+--";
const CPUS: [Backend; 2] = [Backend::Reference, Backend::Cranelift];

fn relative_error(values: &[f32], estimate: &[f32]) -> f32 {
    let error: f32 = values
        .iter()
        .zip(estimate)
        .map(|(value, estimate)| (value - estimate).powi(2))
        .sum();
    (error / values.iter().map(|value| value * value).sum::<f32>()).sqrt()
}

fn estimate<T: narrowcast::Element + Default>(
    recipe: &Recipe,
    values: &[f32],
    backend: Backend,
) -> Vec<T> {
    let builder = Kernel::builder(recipe, Operation::FakeQuantize, Dtype::F32).output(T::DTYPE);
    let kernel = builder.rotated(false).backend(backend).compile().unwrap();
    let shape = [values.len()];
    let mut result = vec![T::default(); values.len()];
    let output = TensorMut::new(&mut result, &shape).unwrap();
    kernel
        .fake_quantize_into(
            Tensor::new(values, &shape).unwrap(),
            output,
            &RunOptions::new(),
        )
        .unwrap();
    result
}

#[test]
fn the_convenient_calls_estimate_the_input_and_a_kernel_leaves_it_rotated() {
    let recipe =
        recipe("rotation: hadamard(32), tile: [1, 32], format: int8, scale: f32 = amax / 127");
    // Each row ends in a ragged run.
    let shape = [3, 70];
    let values = varied(3 * 70);
    let quantized = quantize(&values, &shape, &recipe).unwrap();
    let restored: Vec<f32> = quantized.dequantize().unwrap();
    assert!(relative_error(&values, &restored) < 0.01);
    assert_eq!(fake_quantize(&values, &shape, &recipe).unwrap(), restored);

    let kernel = Kernel::new(&recipe, Operation::FakeQuantize, Dtype::F32).unwrap();
    let mut rotated = vec![0.0_f32; values.len()];
    let output = TensorMut::new(&mut rotated, &shape).unwrap();
    kernel
        .fake_quantize_into(
            Tensor::new(&values, &shape).unwrap(),
            output,
            &RunOptions::new(),
        )
        .unwrap();
    assert!(relative_error(&values, &rotated) > 1.0);
    assert_eq!(quantized.dequantize_rotated::<f32>().unwrap(), rotated);
}

#[test]
fn undoing_is_a_product_with_the_transposed_matrix() {
    let recipe = recipe(&format!("rotation: hadamard({SIGNS}), format: int4"));
    let quantized = quantize(&varied(16), &[16], &recipe).unwrap();
    let rotated: Vec<f32> = quantized.dequantize_rotated().unwrap();
    let entry = |row: usize, column: usize| {
        let is_negative = (SIGNS.as_bytes()[row] == b'-') != ((row & column).count_ones() % 2 == 1);
        if is_negative { -0.25 } else { 0.25 }
    };
    let product = |row| {
        (0..16)
            .map(|column| entry(row, column) * rotated[column])
            .sum()
    };
    assert_eq!(
        quantized.dequantize::<f32>().unwrap(),
        (0..16).map(product).collect::<Vec<f32>>()
    );
}

#[test]
fn a_column_output_loses_its_own_rotation() {
    let fields = "rotation: hadamard(32), tile: [1, 16], format: int8, scale: f32 = amax / 127";
    let recipe = recipe(&format!("{fields}, column_rotation: hadamard({SIGNS})"));
    let values = varied(40 * 70);
    for backend in CPUS {
        let builder =
            Kernel::builder(&recipe, Operation::Quantize, Dtype::F32).outputs(Outputs::Columns);
        let kernel = builder.backend(backend).compile().unwrap();
        let quantized = kernel
            .quantize(Tensor::new(&values, &[40, 70]).unwrap(), &RunOptions::new())
            .unwrap();
        assert!(
            relative_error(&values, &quantized.dequantize().unwrap()) < 0.01,
            "{backend}"
        );
    }
}

#[test]
fn values_are_rounded_to_the_output_type_once() {
    let recipe =
        recipe("rotation: hadamard(32), tile: [1, 32], format: e4m3, scale: f32 = amax / 448");
    for backend in CPUS {
        let exact: Vec<f32> = estimate(&recipe, &varied(200), backend);
        let rounded: Vec<bf16> = exact.iter().map(|&value| bf16::from_f32(value)).collect();
        assert_eq!(
            estimate::<bf16>(&recipe, &varied(200), backend),
            rounded,
            "{backend}"
        );
    }
}

#[test]
fn finite_codes_and_scales_give_finite_values() {
    // One large value rotates to equal ones, which round up.
    let recipe = recipe("rotation: hadamard(16), format: int2, scale: f32 = pow2_ceil(amax)");
    let spike = |value: f32| [&[value][..], &[0.0; 15]].concat();
    for backend in CPUS {
        assert_eq!(
            estimate::<f32>(&recipe, &spike(3.3e38), backend),
            spike(f32::MAX),
            "{backend}"
        );
        assert_eq!(
            estimate::<f16>(&recipe, &spike(60000.0), backend)[0],
            f16::MAX,
            "{backend}"
        );
    }
}

#[cfg(feature = "mlir")]
#[test]
fn a_stored_gpu_kernel_remembers_that_it_undoes_its_rotation() {
    use narrowcast::{Chip, GpuBinary};

    let recipe =
        recipe("rotation: hadamard(32), tile: [1, 32], format: e2m1, scale: f32 = amax / 6");
    let builder = Kernel::builder(&recipe, Operation::Dequantize, Dtype::Bf16).rotated(false);
    let binary = builder.compile_for(Chip::Sm90).unwrap();
    // SAFETY: it has just been compiled.
    let stored = unsafe { GpuBinary::from_stored(&binary.manifest(), binary.code()) }.unwrap();
    assert!(stored.manifest().contains("undoes_rotation"));
    assert_eq!(stored.manifest(), binary.manifest());
}
