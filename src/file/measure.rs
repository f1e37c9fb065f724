//! What a recipe does to the tensors of a file: its error, size and speed.

use std::time::Duration;

use rayon::prelude::*;

use super::buffer::Buffer;
use super::convert::part_bytes;
use super::stream::{Quantizer, Stream};
use super::{Input, Result, Settings, derived, manifest};
use crate::{Dtype, Layout, Operation, Packing, Part, Recipe, TensorMut, bf16, f16};

/// Sums are made over this many values and then added in order, so that threads do not change them.
const CHUNK: usize = 1 << 14;

/// Totals over all tensors that kernels take.
#[derive(Debug, Default)]
pub(crate) struct Measurement {
    pub tensors: usize,
    pub values: u64,
    /// The size of all parts, densely packed.
    pub part_bytes: u64,
    /// The time spent in quantizing kernels.
    pub busy: Duration,
    /// The values that lay beyond the format's range when they were rounded.
    pub clipped: u64,
    pub errors: Errors,
}

/// How values came back. The sums and the largest error cover those that are finite before and after.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Errors {
    /// The sum of the squares of the values.
    pub signal: f64,
    /// The sum of the squares of the errors.
    pub noise: f64,
    pub largest: f64,
    /// Values that were not zero and came back as zero.
    pub flushed: u64,
    /// Values that were NaN or infinite to begin with.
    pub non_finite: u64,
    /// Finite values that came back as NaN or infinite.
    pub lost: u64,
}

impl Errors {
    fn between(wide: &[u8], dtype: Dtype, restored: &[u8]) -> Self {
        let chunks =
            wide.par_chunks(CHUNK * dtype.size()).zip(restored.par_chunks(CHUNK * Dtype::F32.size()));
        let each = chunks.map(|(wide, restored)| match dtype {
            Dtype::Bf16 => Self::of_chunk(wide, restored, |bytes| bf16::from_le_bytes(bytes).to_f32()),
            Dtype::F16 => Self::of_chunk(wide, restored, |bytes| f16::from_le_bytes(bytes).to_f32()),
            _ => Self::of_chunk(wide, restored, f32::from_le_bytes),
        });
        each.collect::<Vec<_>>().into_iter().fold(Self::default(), Self::merge)
    }

    fn of_chunk<const SIZE: usize>(wide: &[u8], restored: &[u8], widen: impl Fn([u8; SIZE]) -> f32) -> Self {
        let mut errors = Self::default();
        for (&before, &after) in wide.as_chunks().0.iter().zip(restored.as_chunks().0) {
            let (before, after) = (f64::from(widen(before)), f64::from(f32::from_le_bytes(after)));
            let error = (after - before).abs();
            if error.is_finite() {
                errors.signal += before * before;
                errors.noise += error * error;
                errors.largest = errors.largest.max(error);
                errors.flushed += u64::from((before != 0.0) & (after == 0.0));
            } else if before.is_finite() {
                errors.lost += 1;
            } else {
                errors.non_finite += 1;
            }
        }
        errors
    }

    fn merge(self, other: Self) -> Self {
        Self {
            signal: self.signal + other.signal,
            noise: self.noise + other.noise,
            largest: self.largest.max(other.largest),
            flushed: self.flushed + other.flushed,
            non_finite: self.non_finite + other.non_finite,
            lost: self.lost + other.lost,
        }
    }
}

pub(crate) fn measure(input: &Input, recipe: &Recipe, settings: &Settings) -> Result<Measurement> {
    manifest::expect_none(input)?;
    if input.wide_bytes() == 0 {
        return Err(input.unusable("has no f32, bf16 or f16 values"));
    }
    let probe = Quantizer::new(derived::clipping_probe(recipe)?, Packing::Unpacked);
    let mut stream = Stream::new(input, settings, [Quantizer::new(recipe.clone(), Packing::Dense), probe]);
    let (mut restored, mut total) = (Buffer::default(), Measurement::default());
    for (entry, dtype) in input.wide_entries() {
        let shape = &entry.declared.shape;
        let way_back =
            settings.kernel(recipe, Operation::Dequantize, dtype, shape)?.output(Dtype::F32).compile()?;
        stream.run(entry, dtype, |window, wide, [quantizer, probe]| {
            let (shape, values) = (window.shape(), wide.len() / dtype.size());
            let output =
                TensorMut::from_bytes(restored.fit(values * Dtype::F32.size())?, Dtype::F32, &shape)?;
            way_back.dequantize_into(quantizer.parts.all(), output, &settings.options)?;
            total.errors = total.errors.merge(Errors::between(wide, dtype, restored.bytes()));
            total.clipped +=
                probe.parts.get(Part::Residuals).iter().map(|&flag| u64::from(flag)).sum::<u64>();
            total.values += values as u64;
            Ok(())
        })?;
        total.part_bytes += part_bytes(&Layout::new(recipe, dtype, shape, Packing::Dense)?);
        total.tensors += 1;
    }
    Ok(Measurement { busy: stream.quantizers[0].busy, ..total })
}
