//! What a recipe does to the tensors of a file: its error, size and speed.

use std::time::Duration;

use narrowcast_ir::internal::Port;
use rayon::prelude::*;

use super::buffer::{Buffer, PortBuffers};
use super::encoded::{Encoded, Method};
use super::stream::{Quantizer, Stream};
use super::{Input, Result, Settings, derived, manifest, original};
use crate::{Dtype, Operation, Packing, Part, Recipe, bf16, f16};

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
        let but =
            if input.entries.iter().any(|entry| entry.is_given) { " but the recipe's inputs" } else { "" };
        return Err(input.unusable(format!("has no f32, bf16 or f16 values{but}")));
    }
    let (method, probe) = (Method::new(recipe.clone(), Packing::Dense), derived::clipping_probe(recipe)?);
    let quantizers = [method.clone(), Method::new(probe, Packing::Unpacked)].map(Quantizer::new);
    let mut stream = Stream::new(input, settings, quantizers);
    let (mut restored, mut x, mut total) =
        (PortBuffers::default(), Buffer::default(), Measurement::default());
    for (entry, dtype) in input.wide_entries().filter(|(entry, _)| entry.bytes > 0) {
        let (tensor, definition) = (Encoded::new(entry, dtype, &method), recipe.definition(dtype));
        let (layout, mut spec) = (tensor.layout()?, method.spec(Operation::Dequantize, dtype));
        spec.signature.output = Dtype::F32;
        let way_back = settings.compile(spec, [layout.rows(), layout.columns()], settings.budget)?;
        stream.run(entry, &tensor, |piece, read, [quantizer, probe]| {
            let shape @ [rows, columns] = piece.window.shape();
            let bytes = rows * columns * Dtype::F32.size();
            restored[Port::Output].fit(bytes)?;
            way_back.call().run_on(&shape, quantizer.written.with(&mut restored), &settings.options)?;
            let restored = restored[Port::Output].fit(bytes)?;
            if let Some(rotation) = definition.rotations[0] {
                original::unrotate(rotation, columns, restored);
            }
            total.errors = total.errors.merge(if definition.prepared.is_some() {
                original::prepare(definition, read, columns, x.fit(bytes)?);
                Errors::between(x.bytes(), Dtype::F32, restored)
            } else {
                Errors::between(read[Port::Input].bytes(), dtype, restored)
            });
            let flags = probe.written[Port::Part(Part::Residuals)].bytes();
            total.clipped += flags.iter().map(|&flag| u64::from(flag)).sum::<u64>();
            total.values += (rows * columns) as u64;
            Ok(())
        })?;
        total.part_bytes += tensor.part_bytes()?;
    }
    Ok(Measurement { tensors: input.wide_entries().count(), busy: stream.quantizers[0].busy, ..total })
}
