//! What a recipe does to the tensors of a file: its error, size and speed.

use std::time::Duration;

use narrowcast_ir::internal::{Axis, Port, edit};
use rayon::prelude::*;

use super::histogram::{ElementFate, Histogram, MarkCounts, is_clipped};
use super::original;
use super::weighted::{WeightedSums, WeightedTotal};
use crate::file::{
    ByteBuffer, Encoded, Importance, ImportanceSource, Method, PortBuffers, Result, Settings,
    StoredTensor, TensorEntry, TensorFile, TensorStream, Weighted, derived,
};
use crate::{Dtype, Format, Operation, Packing, Part, Recipe, bf16, f16};

/// Sums are made over this many values and then added in order, so that threads do not change them.
const CHUNK: usize = 1 << 14;

/// Totals over all tensors that kernels take.
#[derive(Debug, Default)]
pub(crate) struct Measurement {
    pub tensors: usize,
    pub values: u64,
    /// The size of all parts, densely packed, and of the recipe's outputs.
    pub stored_bytes: u64,
    /// The time spent in quantizing kernels.
    pub busy: Duration,
    /// The values that lay beyond the format's range when they were rounded.
    pub clipped: u64,
    pub errors: Errors,
    /// `None` without a source of importance.
    pub weighted: Option<WeightedTotal>,
}

impl Measurement {
    pub fn per_value(&self, count: u64) -> f64 {
        count as f64 / self.values as f64
    }

    pub fn bits_per_value(&self) -> f64 {
        self.per_value(8 * self.stored_bytes)
    }

    pub fn gb_per_s(&self, wide_bytes: u64) -> f64 {
        wide_bytes as f64 / self.busy.as_secs_f64() / 1e9
    }
}

/// What lies behind a [`Measurement`]'s totals.
pub(crate) struct Profile {
    /// A score for each of the [`measured_tensors`]. It is weighted if there is a source of importance.
    pub scores: Vec<Score>,
    pub histogram: Histogram,
}

/// How well some values came back.
#[derive(Clone, Copy)]
pub(crate) struct Score {
    /// Infinite without error, and NaN without signal.
    pub sqnr_db: f64,
    /// Whether the SQNR leaves out finite values that came back as NaN or infinite.
    pub has_lost: bool,
}

/// How values came back. The sums and the largest error cover those that are finite before and
/// after.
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
    pub fn score(&self) -> Score {
        Score {
            sqnr_db: 10.0 * (self.signal / self.noise).log10(),
            has_lost: self.lost > 0,
        }
    }

    fn between(wide: &[u8], dtype: Dtype, restored: &[u8]) -> Self {
        let chunks = wide
            .par_chunks(CHUNK * dtype.size())
            .zip(restored.par_chunks(CHUNK * Dtype::F32.size()));
        let each = chunks.map(|(wide, restored)| match dtype {
            Dtype::Bf16 => {
                Self::of_chunk(wide, restored, |bytes| bf16::from_le_bytes(bytes).to_f32())
            }
            Dtype::F16 => {
                Self::of_chunk(wide, restored, |bytes| f16::from_le_bytes(bytes).to_f32())
            }
            _ => Self::of_chunk(wide, restored, f32::from_le_bytes),
        });
        each.collect::<Vec<_>>()
            .into_iter()
            .fold(Self::default(), Self::merge)
    }

    fn of_chunk<const SIZE: usize>(
        wide: &[u8],
        restored: &[u8],
        widen: impl Fn([u8; SIZE]) -> f32,
    ) -> Self {
        let mut errors = Self::default();
        for (&before, &after) in wide.as_chunks().0.iter().zip(restored.as_chunks().0) {
            let before = f64::from(widen(before));
            let after = f64::from(f32::from_le_bytes(after));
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

fn measured_entries(input: &TensorFile) -> impl Iterator<Item = (&TensorEntry, Dtype)> {
    input.wide_entries().filter(|(entry, _)| entry.bytes > 0)
}

/// The name and shape of each tensor that has values to measure.
pub(crate) fn measured_tensors(input: &TensorFile) -> impl Iterator<Item = (&str, &[usize])> {
    measured_entries(input)
        .map(|(entry, _)| (entry.declared.name.as_str(), &entry.declared.shape[..]))
}

pub(crate) fn measure(
    input: &TensorFile,
    recipe: &Recipe,
    source: Option<&dyn ImportanceSource>,
    settings: &Settings,
) -> Result<Measurement> {
    let mut clipped = 0;
    let count = |flags: &[u8]| clipped += flags.iter().map(|&flag| u64::from(flag)).sum::<u64>();
    let flag = is_clipped(edit::element(recipe)).select(1.0, 0.0);
    let probe = derived::probe(recipe, |builder| builder.residual(Format::UINT8, flag))?;
    let (total, _) = run(input, recipe, probe, source, settings, count)?;
    Ok(Measurement { clipped, ..total })
}

/// Does what [`measure`] does, and makes a profile in the same pass.
pub(crate) fn profile(
    input: &TensorFile,
    recipe: &Recipe,
    source: Option<&dyn ImportanceSource>,
    settings: &Settings,
) -> Result<(Measurement, Profile)> {
    let mut tally = MarkCounts::new(recipe.format());
    let (total, scores) = run(
        input,
        recipe,
        tally.probe(recipe)?,
        source,
        settings,
        |marks| tally.add(marks),
    )?;
    let histogram = tally.finish();
    Ok((
        Measurement {
            clipped: histogram.total(ElementFate::Clipped),
            ..total
        },
        Profile { scores, histogram },
    ))
}

/// Measures all but what is clipped. `probed` gets the residuals of `probe` for each window.
fn run(
    input: &TensorFile,
    recipe: &Recipe,
    probe: Recipe,
    source: Option<&dyn ImportanceSource>,
    settings: &Settings,
    mut probed: impl FnMut(&[u8]),
) -> Result<(Measurement, Vec<Score>)> {
    if input.wide_bytes() == 0 {
        let but = if input.entries.iter().any(|entry| entry.is_given) {
            " but the recipe's inputs"
        } else {
            ""
        };
        return Err(input.unusable(format!("has no f32, bf16 or f16 values{but}")));
    }
    let method = Method::new(recipe.clone(), Packing::Dense);
    let mut scores = Vec::new();
    let mut stream = TensorStream::new(
        settings,
        [method.clone(), Method::new(probe, Packing::Unpacked)],
    );
    let mut restored = PortBuffers::default();
    let mut x = ByteBuffer::default();
    let mut total = Measurement::default();
    let mut weighted = WeightedTotal::default();
    for (entry, dtype) in measured_entries(input) {
        let stored = StoredTensor { input, entry };
        let found = source
            .map(|source| source.importance(stored))
            .transpose()?
            .flatten();
        // Each expert of a stack has an importance of its own.
        let own_method = Method {
            stacks: found.is_some(),
            ..method.clone()
        };
        let tensor = Encoded::new(entry, dtype, &own_method);
        let definition = recipe.definition(dtype);
        let layout = tensor.layout()?;
        let mut spec = method.spec(Operation::Dequantize, dtype);
        spec.signature.output = Dtype::F32;
        spec.signature.undo_rotation_of(Axis::Rows);
        let way_back =
            settings.compile(spec, [layout.rows(), layout.columns()], settings.budget)?;
        let importance =
            source.map(|_| found.unwrap_or_else(|| Importance::uniform(layout.columns(), 1.0)));
        let mut own = Errors::default();
        let mut sums = WeightedSums::default();
        stream.run(
            &Weighted(&stored, importance.as_ref()),
            &tensor,
            None,
            |piece, read, [quantizer, probe]| {
                let shape @ [rows, columns] = piece.window.shape();
                let bytes = rows * columns * Dtype::F32.size();
                restored[Port::Output].fit(bytes)?;
                way_back.call().run_on(
                    &shape,
                    quantizer.written.with(&mut restored),
                    &settings.options,
                )?;
                let restored = restored[Port::Output].bytes();
                let wide = if definition.prepared.is_some() {
                    original::prepare(definition, read, columns, x.fit(bytes)?);
                    (x.bytes(), Dtype::F32)
                } else {
                    (read[Port::Input].bytes(), dtype)
                };
                let errors = Errors::between(wide.0, wide.1, restored);
                if let Some(importance) = importance
                    .as_ref()
                    .filter(|own| own.is_measured(piece.matrix))
                {
                    let weights = &importance.weights(piece.matrix)[piece.window.columns.clone()];
                    sums.add(weights, wide, restored);
                }
                (total.errors, own) = (total.errors.merge(errors), own.merge(errors));
                probed(probe.written[Port::Part(Part::Residuals)].bytes());
                total.values += (rows * columns) as u64;
                Ok(())
            },
        )?;
        total.stored_bytes += tensor.stored_bytes()?;
        weighted.add(&sums);
        scores.push(match source {
            Some(_) => Score {
                sqnr_db: sums.sqnr_db(),
                ..own.score()
            },
            None => own.score(),
        });
    }
    let tensors = input.wide_entries().count();
    let busy = stream.quantizers[0].busy;
    Ok((
        Measurement {
            tensors,
            busy,
            weighted: source.map(|_| weighted),
            ..total
        },
        scores,
    ))
}
