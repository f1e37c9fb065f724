//! The error bounds that docs/language.md states, against f64.

use narrowcast_ir::Dtype;
use narrowcast_ir::internal::{Evaluator, Matrix};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::support::{prepared, recipe, same, seeded};

const U: f64 = f32::EPSILON as f64 / 2.0;
/// Prime, so that the sample meets every pattern of low bits.
const SAMPLE_STEP: usize = 4099;

fn sigmoid(a: f64) -> f64 {
    1.0 / (1.0 + (-a).exp())
}

/// Checks that the error is at most `relative(a)` times u times the exact result, plus `2^floor`.
fn check(function: &str, exact: fn(f64) -> f64, relative: fn(f64) -> f64, floor: i32) {
    let recipe = recipe(&format!("format: e4m3, x: {function}(input)"));
    let definition = recipe.definition(Dtype::F32);
    let step = if std::env::var_os("NARROWCAST_TEST_ALL").is_some() {
        1
    } else {
        SAMPLE_STEP
    };
    // Beyond these, each function is as good as a constant or a line.
    let curved = (2_f32.powi(-26).to_bits()..=128_f32.to_bits()).step_by(step);
    let everywhere = (0..=f32::MAX.to_bits())
        .step_by(SAMPLE_STEP * 7)
        .chain([f32::MAX.to_bits()]);
    let mut inputs = curved
        .chain(everywhere)
        .map(f32::from_bits)
        .flat_map(|a| [a, -a]);
    // In batches, since all inputs together would take gigabytes.
    let batches = std::iter::from_fn(|| {
        let row = Vec::from_iter(inputs.by_ref().take(1 << 12));
        let matrix = Matrix::row(&row);
        let mut evaluator = Evaluator::new(definition, &matrix);
        let results = (0..row.len()).map(|column| (row[column], evaluator.prepare([0, column])));
        (!row.is_empty()).then(|| Vec::from_iter(results))
    });
    for (a, found) in batches.flatten() {
        let found = f64::from(found);
        let exact = exact(a.into());
        let bound = relative(a.into()) * U * exact.abs() + 2_f64.powi(floor);
        let overflows = found == f64::INFINITY && exact + bound > f32::MAX.into();
        assert!(
            overflows || (found - exact).abs() <= bound,
            "{function}({a:e}) is {found:e}, not {exact:e}"
        );
    }
}

#[test]
fn exp_is_within_its_bound() {
    check("exp", |a| a.min(100.0).exp(), |_| 1.5, -150);
}

#[test]
fn sigmoid_is_within_its_bound() {
    check("sigmoid", sigmoid, |_| 3.0, -127);
}

#[test]
fn silu_is_within_its_bound() {
    check("silu", |a| a * sigmoid(a), |_| 4.0, -121);
}

#[test]
fn gelu_is_within_its_bound() {
    check(
        "gelu",
        |a| a * libm::erfc(-a / 2_f64.sqrt()) / 2.0,
        |a| 13.0 + a.min(0.0).powi(2),
        -145,
    );
}

#[test]
fn gelu_tanh_is_within_its_bound() {
    // This is `a * (1 + tanh(z)) / 2`, which would cancel for negative `z`.
    let exact = |a: f64| {
        a * sigmoid(2.0 * (2.0 / std::f64::consts::PI).sqrt() * (a + 0.044715 * a.powi(3)))
    };
    check("gelu_tanh", exact, |a| 4.0 + 3.0 * a.min(0.0).powi(2), -124);
}

#[test]
fn zeros_infinities_and_nan() {
    let inf = f32::INFINITY;
    let nan = f32::NAN;
    let activation = [0.0, -0.0, inf, nan, nan];
    for (function, expected) in [
        ("exp", [1.0, 1.0, inf, 0.0, nan]),
        ("sigmoid", [0.5, 0.5, 1.0, 0.0, nan]),
        ("silu", activation),
        ("gelu", activation),
        ("gelu_tanh", activation),
    ] {
        let found = prepared(
            &format!("x: {function}(input)"),
            Dtype::F32,
            &[0.0, -0.0, inf, -inf, nan],
        );
        assert!(
            found
                .iter()
                .zip(expected)
                .all(|(&found, expected)| same(found, expected)),
            "{function}: {found:?}"
        );
    }
}

#[test]
fn a_row_is_added_in_the_stated_order() {
    let sum = |places: &[(usize, f32)]| {
        let mut row = [0.0; 600];
        places.iter().for_each(|&(column, term)| row[column] = term);
        prepared("x: row_sum(input)", Dtype::F32, &row)[0] - 16_777_216.0
    };
    // A 1 is lost if it meets 2^24 before it meets the other 1.
    let large = (0, 16_777_216.0);
    assert_eq!(sum(&[large, (256, 1.0), (512, 1.0)]), 0.0);
    assert_eq!(sum(&[large, (128, 1.0), (384, 1.0)]), 2.0);
    assert_eq!(sum(&[large, (128, 1.0), (64, 1.0)]), 0.0);
    assert_eq!(sum(&[large, (1, 1.0), (3, 1.0)]), 2.0);
    assert_eq!(sum(&[large, (1, 1.0), (2, 1.0)]), 0.0);
}

fn row() -> impl Strategy<Value = Vec<f32>> {
    let values = prop_oneof![
        Just(-1.0_f32..1.0),
        Just(0.5..1.0),
        Just(1.0..1.001),
        Just(-1e-3..1e6)
    ];
    (values, prop_oneof![1..300_usize, 4000..20_000_usize])
        .prop_flat_map(|(values, length)| vec(values, length))
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn sums_are_within_their_bounds(row in row()) {
        let n = row.len() as f64;
        let wide = || row.iter().map(|&a| f64::from(a));
        let sum = wide().sum::<f64>();
        let magnitudes = wide().map(f64::abs).sum::<f64>();
        let first = |fields| f64::from(prepared(fields, Dtype::F32, &row)[0]);
        prop_assert!((first("x: row_sum(input)") - sum).abs() <= (n / 256.0 + 8.0) * U * magnitudes);
        prop_assert!((first("x: row_mean(input)") - sum / n).abs() <= (n / 256.0 + 9.0) * U * magnitudes / n);

        let root = (wide().map(|a| a * a).sum::<f64>() / n + 0.0078125).sqrt();
        for (found, a) in prepared("x: rms_norm(input, 0.0078125)", Dtype::F32, &row).into_iter().zip(wide()) {
            prop_assert!((f64::from(found) - a / root).abs() <= (n / 512.0 + 9.0) * U * (a / root).abs());
        }
    }

    #[test]
    fn a_rotation_is_a_product_with_sylvesters_matrix(
        (signs, row) in (4..8_u32).prop_flat_map(|power| (vec(any::<bool>(), 1 << power), vec(-4.0_f32..4.0, 0..300))),
    ) {
        let size = signs.len();
        let mut matrix = vec![vec![1.0]];
        while matrix.len() < size {
            let double = |sign: f64| matrix.iter().map(move |row: &Vec<f64>| {
                row.iter().copied().chain(row.iter().map(|entry| sign * entry)).collect()
            });
            matrix = double(1.0).chain(double(-1.0)).collect();
        }
        let text = String::from_iter(signs.iter().map(|&negates| if negates { '-' } else { '+' }));
        let found = prepared(&format!("rotation: hadamard({text})"), Dtype::F32, &row);

        for (run, found) in row.chunks_exact(size).zip(found.chunks(size)) {
            let term = |i: usize| f64::from(if signs[i] { -run[i] } else { run[i] }) / (size as f64).sqrt();
            let bound = f64::from(size.ilog2() + 2) * U * (0..size).map(|i| term(i).abs()).sum::<f64>();
            for (j, &found) in found.iter().enumerate() {
                let exact: f64 = (0..size).map(|i| term(i) * matrix[i][j]).sum();
                prop_assert!((f64::from(found) - exact).abs() <= bound, "{found} for {exact}");
            }
        }
        let whole = row.len() / size * size;
        prop_assert_eq!(&found[whole..], &row[whole..]);
    }
}
