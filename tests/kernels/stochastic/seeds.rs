//! A call without a seed draws a new one.

use narrowcast::{Dtype, Kernel, Operation, RunOptions, Tensor, fake_quantize};

use crate::support::{backends, recipe};

const DITHER: &str = "format: int8, rounding: stochastic";

#[test]
fn small_steps_add_up_without_a_seed() {
    let recipe = recipe(DITHER);
    let mut weights = vec![0.0_f32; 1000];
    for _ in 0..100 {
        weights.iter_mut().for_each(|weight| *weight += 0.1);
        weights = fake_quantize(&weights, &[1000], &recipe).unwrap();
    }
    // Each is binomial, with a mean of 10 and a variance of 9. Both bounds are ten standard errors
    // wide.
    let mean = weights.iter().sum::<f32>() / 1000.0;
    let variance = weights
        .iter()
        .map(|weight| (weight - mean).powi(2))
        .sum::<f32>()
        / 1000.0;
    assert!(
        (mean - 10.0).abs() < 1.0 && (variance - 9.0).abs() < 4.5,
        "{mean}, {variance}"
    );
}

#[test]
fn the_same_options_repeat_a_call_only_if_they_have_a_seed() {
    for backend in backends().take(3) {
        let builder = Kernel::builder(&recipe(DITHER), Operation::Quantize, Dtype::F32);
        let kernel = builder.backend(backend).compile().unwrap();
        let repeats = |options: RunOptions| {
            let halves = Tensor::new(&[0.5_f32; 128], &[128]).unwrap();
            let codes = || kernel.quantize(halves, &options).unwrap().into_parts();
            codes() == codes()
        };
        assert!(repeats(RunOptions::new().seed(0)), "{backend}");
        assert!(!repeats(RunOptions::new()), "{backend}");
    }
}
