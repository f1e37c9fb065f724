//! Transformer Engine's delayed scaling, from a given scale and an observed amax:
//! `cargo run --example delayed_scaling`.
//!
//! A step casts with a multiplier that earlier steps chose, so it reads its tensor once.

use narrowcast::{
    Dtype, Error, Format, Kernel, Operation, Quantized, Recipe, RunOptions, Tensor, TensorMut,
    recipe,
};

const HISTORY: usize = 1024;
const SHAPE: [usize; 2] = [4, 64];

struct DelayedScaling {
    kernel: Kernel,
    /// Spare powers of two below the format's largest value.
    margin: i32,
    multiplier: f32,
    /// The first is the current step's, and the rest go from the oldest to the newest.
    amaxes: [f32; HISTORY],
}

impl DelayedScaling {
    fn new(margin: i32) -> Result<Self, Error> {
        let recipe = recipe! {
            recipe delayed {
                format: e4m3,
                input multiplier per tensor,
                scale: f32 = 1 / multiplier,
                element: x * multiplier,
                output observed per tensor = tensor.amax,
            }
        };
        let kernel = Kernel::new(&recipe, Operation::Quantize, Dtype::F32)?;
        Ok(Self {
            kernel,
            margin,
            multiplier: 1.0,
            amaxes: [0.0; HISTORY],
        })
    }

    fn step(&mut self, tensor: Tensor) -> Result<Quantized, Error> {
        let multiplier = [self.multiplier];
        let call = self
            .kernel
            .call()
            .input("multiplier", Tensor::new(&multiplier, &[])?);
        let call = call.output("observed", TensorMut::new(&mut self.amaxes[..1], &[])?);
        let quantized = call.quantize(tensor, &RunOptions::new())?;
        // With several ranks, the greatest of their `amaxes[0]` would go to all of them here.
        self.update();
        Ok(quantized)
    }

    fn update(&mut self) {
        let amax = self.amaxes.iter().copied().fold(0.0, f32::max);
        if amax > 0.0 && amax.is_finite() {
            self.multiplier = (Format::E4M3.max() * 2_f32.powi(-self.margin) / amax).min(f32::MAX);
        }
        self.amaxes.rotate_left(1);
        self.amaxes[0] = 0.0;
    }
}

/// Values whose amax is `amax`.
fn activations(amax: f32) -> Vec<f32> {
    (0..SHAPE[0] * SHAPE[1])
        .map(|index| (index as f32).cos() * amax)
        .collect()
}

fn main() -> Result<(), Error> {
    let mut scaling = DelayedScaling::new(0)?;
    let mut step = |amax: f32| -> Result<(Quantized, f32), Error> {
        Ok((
            scaling.step(Tensor::new(&activations(amax), &SHAPE)?)?,
            scaling.multiplier,
        ))
    };

    assert_eq!(step(0.0)?.1, 1.0, "zeros leave the multiplier alone");
    assert_eq!(step(3.0)?.1, 448.0 / 3.0);

    let current = narrowcast::quantize(
        &activations(3.0),
        &SHAPE,
        &Recipe::preset("transformer-engine/fp8-current")?,
    )?;
    let (delayed, _) = step(3.0)?;
    assert_eq!(
        (delayed.codes(), delayed.scales()),
        (current.codes(), current.scales())
    );
    println!("while the amax is steady, the bytes are those of current scaling");

    let (spike, multiplier) = step(56.0)?;
    let clipped = spike.dequantize::<f32>()?[0];
    assert!((clipped - 3.0).abs() < 1e-6 && multiplier == 8.0);
    println!("a spike of 56 is clipped to {clipped}, and the next multiplier is {multiplier}");

    let mut steps = 1;
    while steps <= HISTORY && step(3.0)?.1 == multiplier {
        steps += 1;
    }
    assert_eq!(steps, HISTORY);
    println!("the history forgets it after {steps} steps");
    Ok(())
}
