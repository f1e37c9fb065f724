//! The values that kernels are timed on.

use narrowcast_ir::internal::Port;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::Pcg64Mcg;

use crate::analysis::probe::{CodeGrid, Frame, Numbers, quantizer_for};
use crate::{Cast, Dtype, Kernel, Operation, Per, Result, RunOptions};

/// A larger tensor repeats this many values, which are too many for a branch predictor to learn.
const PERIOD: usize = 1 << 20;
const VALUES_PER_OUTLIER: usize = 32;
const OUTLIER_FACTOR: f64 = 100.0;
/// What stands in for weights, scales and amaxes.
const FACTORS: std::ops::Range<f64> = 0.5..2.0;

#[derive(Clone, Copy, Default, PartialEq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Distribution {
    #[default]
    Gaussian,
    Outliers,
    HalfZeros,
}

/// What a kernel's inputs hold.
pub(crate) struct BenchInputs {
    pub data: Distribution,
    pub numbers: Numbers,
}

impl BenchInputs {
    /// All that the kernel reads.
    pub fn read_by(
        &self,
        kernel: &Kernel,
        frame: &Frame,
        options: &RunOptions,
    ) -> Result<Vec<CodeGrid>> {
        let signature = kernel.signature();
        if signature.operation == Operation::Dequantize {
            let quantizer = quantizer_for(kernel).compile()?;
            let mut parts = frame.outputs(&quantizer)?;
            frame.run(
                &quantizer,
                &self.read_by(&quantizer, frame, options)?,
                &mut parts,
                options,
            )?;
            return Ok(parts);
        }
        let read = frame
            .outlines(kernel)?
            .into_iter()
            .filter(|outline| !outline.is_written);
        let mut grids: Vec<CodeGrid> = read
            .map(|outline| outline.zeroed())
            .collect::<Result<_>>()?;
        for grid in &mut grids {
            let seed = grid.port.index() as u64;
            match grid.port {
                _ if let Some(&number) = self.numbers.get(&grid.name) => grid.fill(number),
                Port::Extra(number) if grid.per == Per::Element => {
                    self.data
                        .fill(&mut grid.bytes, signature.extras()[number].dtype, seed);
                }
                Port::Extra(_) => {
                    let mut rng = Pcg64Mcg::seed_from_u64(seed);
                    let format = grid.format.clone();
                    grid.set_codes(std::iter::repeat_with(|| {
                        format.encode(rng.random_range(FACTORS), Cast::IEEE)
                    }));
                }
                _ => self.data.fill(&mut grid.bytes, signature.input, seed),
            }
        }
        Ok(grids)
    }
}

impl Distribution {
    fn fill(self, bytes: &mut [u8], dtype: Dtype, seed: u64) {
        let (first, rest) = bytes.split_at_mut(bytes.len().min(PERIOD * dtype.size()));
        let mut rng = Pcg64Mcg::seed_from_u64(seed);
        for group in first.chunks_mut(VALUES_PER_OUTLIER * dtype.size()) {
            let outlier = rng.random_range(0..VALUES_PER_OUTLIER);
            for (index, entry) in group.chunks_exact_mut(dtype.size()).enumerate() {
                let normal: f64 = rng.sample(StandardNormal);
                let value = match self {
                    Self::Outliers if index == outlier => normal * OUTLIER_FACTOR,
                    Self::HalfZeros if rng.random() => 0.0,
                    _ => normal,
                };
                entry.copy_from_slice(
                    &dtype.format().encode(value, Cast::IEEE).to_le_bytes()[..dtype.size()],
                );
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
        for (data, variance, zeros) in [
            (Distribution::Gaussian, 1.0, 0.0),
            (Distribution::Outliers, 313.5, 0.0),
            (Distribution::HalfZeros, 0.5, 0.5),
        ] {
            let mut values = vec![f32::NAN; PERIOD + 500_000];
            data.fill(bytemuck::cast_slice_mut(&mut values), Dtype::F32, 0);
            let mean = |of: fn(f64) -> f64| {
                values[PERIOD..].iter().map(|&x| of(x.into())).sum::<f64>() / 5e5
            };
            assert!((mean(|x| x * x) / variance - 1.0).abs() < 0.05);
            assert!((mean(|x| f64::from(x == 0.0)) - zeros).abs() < 0.01);
        }
    }
}
