//! Transformer Engine's NVFP4 training presets, against its published steps written out here. It
//! needs a GPU, so there is no golden file.

use narrowcast::{
    Backend, Cast, Dtype, Format, Kernel, Operation, Outputs, Packing, Part, Quantized, Recipe,
    RunOptions, Tensor, bf16,
};

use crate::presets::support::{backends, bell_curve, values};

const SIGNS: &[u8; 16] = b"+++-+------+-+--";
const SHAPE: [usize; 2] = [48, 80];

/// Whole multiples of 1/32, so that the sums of a rotation are exact in any order.
fn input() -> Vec<f32> {
    bell_curve(SHAPE[0] * SHAPE[1])
        .into_iter()
        .map(|x| (x * 32.0).round() / 32.0 + 0.0)
        .collect()
}

fn both_outputs(preset: &str, backend: Backend, seed: u64) -> Quantized {
    let recipe = Recipe::preset(&format!("transformer-engine/{preset}")).unwrap();
    let builder = Kernel::builder(&recipe, Operation::Quantize, Dtype::Bf16)
        .outputs(Outputs::RowsAndTransposed);
    let kernel = builder
        .packing(Packing::Unpacked)
        .backend(backend)
        .compile()
        .unwrap();
    let input: Vec<bf16> = input().into_iter().map(bf16::from_f32).collect();
    kernel
        .quantize(
            Tensor::new(&input, &SHAPE).unwrap(),
            &RunOptions::new().seed(seed),
        )
        .unwrap()
}

fn transposed(values: &[f32], columns: usize) -> Vec<f32> {
    let rows = values.len() / columns;
    (0..values.len())
        .map(|at| values[at % rows * columns + at / rows])
        .collect()
}

/// Each run of 16 times `diag(s) * H / 4`, as bf16.
fn rotated(values: &[f32]) -> Vec<f32> {
    let entry = |i: usize, j: usize| {
        if (SIGNS[i] == b'-') == ((i & j).count_ones() % 2 == 1) {
            0.25
        } else {
            -0.25
        }
    };
    let product = |at: usize| {
        (0..16)
            .map(|i| f64::from(values[at / 16 * 16 + i]) * entry(i, at % 16))
            .sum()
    };
    (0..values.len())
        .map(|at| bf16::from_f64(product(at)).to_f32())
        .collect()
}

fn amax<'a>(values: impl IntoIterator<Item = &'a f32>) -> f32 {
    values.into_iter().fold(0.0, |amax, x| amax.max(x.abs()))
}

fn nearest(format: &Format, value: f32) -> f32 {
    format.decode(format.encode(value.into(), Cast::SATURATING))
}

/// Checks the scales of one output, and returns each element before rounding with the value of its
/// code.
fn elements(quantized: &Quantized, part: fn(Part) -> Part, x: &[f32]) -> Vec<(f32, f32)> {
    let stored = |own, format| values(format, quantized.part(part(own)).unwrap());
    assert_eq!(stored(Part::GlobalScale, &Format::F32), [amax(x)]);
    let gain = 2688.0 / amax(x);
    let scales: Vec<f32> = x
        .chunks(16)
        .map(|tile| nearest(&Format::E4M3, amax(tile) * (gain * (1.0 / 6.0))))
        .collect();
    assert_eq!(stored(Part::Scales, &Format::E4M3), scales);
    let exact = x
        .iter()
        .enumerate()
        .map(|(at, x)| x * (1.0 / (scales[at / 16] * (1.0 / gain))));
    exact.zip(stored(Part::Codes, &Format::E2M1)).collect()
}

fn elements_of_both(quantized: &Quantized) -> [Vec<(f32, f32)>; 2] {
    let by_columns = rotated(&transposed(&input(), SHAPE[1]));
    [
        elements(quantized, Part::of_rows, &input()),
        elements(quantized, Part::of_columns, &by_columns),
    ]
}

#[test]
fn inputs_rotate_only_their_column_output() {
    for backend in backends() {
        for (exact, found) in elements_of_both(&both_outputs("nvfp4-inputs", backend, 0)).concat() {
            assert_eq!(found, nearest(&Format::E2M1, exact), "{exact} on {backend}");
        }
    }
}

#[test]
fn gradients_also_round_both_outputs_at_random_and_without_bias() {
    let steps = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
    for (seed, backend) in (0..).zip(backends()) {
        for output in elements_of_both(&both_outputs("nvfp4-gradients", backend, seed)) {
            let mut bias = 0.0;
            let mut variance = 0.0;
            let mut not_nearest = 0;
            for &(exact, found) in &output {
                let magnitude = exact.abs().min(6.0);
                let below = *steps.iter().rfind(|&&step| step <= magnitude).unwrap();
                let above = *steps.iter().find(|&&step| step >= magnitude).unwrap();
                assert!(
                    [below, above]
                        .map(|step| step.copysign(exact))
                        .contains(&found),
                    "{exact} on {backend}"
                );
                bias += found.abs() - magnitude;
                variance += (magnitude - below) * (above - magnitude);
                not_nearest += usize::from(found != nearest(&Format::E2M1, exact));
            }
            assert!(
                bias.abs() < 4.0 * variance.sqrt() && not_nearest > output.len() / 6,
                "{bias}, {not_nearest}"
            );
        }
    }
}

#[test]
fn weights_are_the_same_numbers_in_both_outputs() {
    for backend in backends() {
        let quantized = both_outputs("nvfp4-16x16", backend, 0);
        for (part, format, columns) in [
            (Part::Codes, Format::E2M1, SHAPE[1]),
            (Part::Scales, Format::E4M3, SHAPE[1] / 16),
        ] {
            let [by_rows, by_columns] =
                [part, part.of_columns()].map(|own| values(&format, quantized.part(own).unwrap()));
            assert_eq!(
                transposed(&by_rows, columns),
                by_columns,
                "{part} on {backend}"
            );
        }
    }
}
