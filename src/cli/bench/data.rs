//! The values that kernels are timed on.

use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::Pcg64Mcg;

use crate::{Cast, Dtype};

/// A larger tensor repeats this many values, which are too many for a branch predictor to learn.
const PERIOD: usize = 1 << 20;
const VALUES_PER_OUTLIER: usize = 32;
const OUTLIER_FACTOR: f64 = 100.0;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Data {
    /// Standard normal values
    #[default]
    Gaussian,
    /// One value in each 32 is 100 times larger
    Outliers,
    /// Half of the values, at random, are zero
    HalfZeros,
}

impl Data {
    pub fn fill(self, bytes: &mut [u8], dtype: Dtype) {
        let (first, rest) = bytes.split_at_mut(bytes.len().min(PERIOD * dtype.size()));
        let mut rng = Pcg64Mcg::seed_from_u64(0);
        for group in first.chunks_mut(VALUES_PER_OUTLIER * dtype.size()) {
            let outlier = rng.random_range(0..VALUES_PER_OUTLIER);
            for (index, entry) in group.chunks_exact_mut(dtype.size()).enumerate() {
                let normal: f64 = rng.sample(StandardNormal);
                let value = match self {
                    Self::Outliers if index == outlier => normal * OUTLIER_FACTOR,
                    Self::HalfZeros if rng.random() => 0.0,
                    _ => normal,
                };
                entry
                    .copy_from_slice(&dtype.format().encode(value, Cast::IEEE).to_le_bytes()[..dtype.size()]);
            }
        }
        for copy in rest.chunks_mut(first.len().max(1)) {
            copy.copy_from_slice(&first[..copy.len()]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_has_its_variance_and_zeros_beyond_the_first_period() {
        for (data, variance, zeros) in
            [(Data::Gaussian, 1.0, 0.0), (Data::Outliers, 313.5, 0.0), (Data::HalfZeros, 0.5, 0.5)]
        {
            let mut values = vec![f32::NAN; PERIOD + 500_000];
            data.fill(bytemuck::cast_slice_mut(&mut values), Dtype::F32);
            let mean = |of: fn(f64) -> f64| values[PERIOD..].iter().map(|&x| of(x.into())).sum::<f64>() / 5e5;
            assert!((mean(|x| x * x) / variance - 1.0).abs() < 0.05);
            assert!((mean(|x| f64::from(x == 0.0)) - zeros).abs() < 0.01);
        }
    }
}
