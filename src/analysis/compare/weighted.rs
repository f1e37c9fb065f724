//! Errors in which each column counts by its importance. With the mean squares of a layer's inputs,
//! they estimate the error of its outputs.

use rayon::prelude::*;

use crate::{Dtype, bf16, f16};

/// The weighted sums of squares of one tensor, over values that are finite before and after.
#[derive(Clone, Copy, Default)]
pub(super) struct WeightedSums {
    signal: f64,
    noise: f64,
    values: u64,
}

impl WeightedSums {
    /// Adds rows that have a value for each weight. `restored` is f32.
    pub fn add(&mut self, weights: &[f32], (wide, dtype): (&[u8], Dtype), restored: &[u8]) {
        let rows = wide
            .par_chunks(weights.len() * dtype.size())
            .zip(restored.par_chunks(weights.len() * Dtype::F32.size()));
        let each = rows.map(|row| match dtype {
            Dtype::Bf16 => of_row(weights, row, |bytes| bf16::from_le_bytes(bytes).to_f32()),
            Dtype::F16 => of_row(weights, row, |bytes| f16::from_le_bytes(bytes).to_f32()),
            _ => of_row(weights, row, f32::from_le_bytes),
        });
        // In order, so that threads do not change the sums.
        for (signal, noise) in each.collect::<Vec<_>>() {
            self.signal += signal;
            self.noise += noise;
            self.values += weights.len() as u64;
        }
    }

    /// Infinite without error, and NaN without signal.
    pub fn sqnr_db(&self) -> f64 {
        10.0 * (self.signal / self.noise).log10()
    }
}

fn of_row<const SIZE: usize>(
    weights: &[f32],
    (wide, restored): (&[u8], &[u8]),
    widen: impl Fn([u8; SIZE]) -> f32,
) -> (f64, f64) {
    let mut signal = 0.0;
    let mut noise = 0.0;
    let pairs = wide.as_chunks().0.iter().zip(restored.as_chunks().0);
    for ((&before, &after), &weight) in pairs.zip(weights) {
        let before = f64::from(widen(before));
        let error = f64::from(f32::from_le_bytes(after)) - before;
        if error.is_finite() {
            signal += f64::from(weight) * before * before;
            noise += f64::from(weight) * error * error;
        }
    }
    (signal, noise)
}

/// The mean of the tensors' noise over their signal, in which each counts by its size. In a ratio of
/// sums, the few layers with huge inputs would decide.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct WeightedTotal {
    /// The tensors that have an importance.
    pub tensors: usize,
    values: u64,
    noise_shares: f64,
}

impl WeightedTotal {
    pub(super) fn add(&mut self, tensor: &WeightedSums) {
        self.tensors += usize::from(tensor.values > 0);
        if tensor.signal > 0.0 {
            self.values += tensor.values;
            self.noise_shares += tensor.values as f64 * tensor.noise / tensor.signal;
        }
    }

    /// Infinite without error, and NaN without signal.
    pub fn sqnr_db(&self) -> f64 {
        10.0 * (self.values as f64 / self.noise_shares).log10()
    }
}
