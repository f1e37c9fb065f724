//! Finds the tensors in which a NaN or an infinity costs finite values.
//!
//! A quick scan of each window finds suspects. Only those are checked, by quantizing them as they are and with zeros in
//! place of what is not finite. So a recipe that keeps such values from spreading is never refused.

use narrowcast_ir::internal::{Axis, Level, Port};

use super::buffer::PortBuffers;
use super::encoded::Method;
use super::feeder::{Feeder, Source};
use super::window::Piece;
use super::{FileError, Result};
use crate::backend::{Spec, Survey};
use crate::{Cast, Dtype, Format, Operation, Outputs, Per, ScaleLayout};

/// Whether a window may have lost finite values, by what a quantizing kernel has read and written for it.
pub(super) fn is_suspect(spec: &Spec, read: &PortBuffers, written: &PortBuffers) -> bool {
    let definition = spec.signature.definition();
    let is_plain_cast =
        !spec.holds_x() && !definition.stores_reduce(Level::Tile) && !definition.stores_reduce(Level::Tensor);
    let has_any = |(port, dtype): (Port, Dtype)| {
        !(is_plain_cast && port == Port::Input) && any(read[port].bytes(), dtype)
    };
    let has_overflowed = |axis: &Axis| {
        let mut scales = definition.parts.iter().filter(|stored| stored.part.level() != Level::Element);
        scales.any(|stored| {
            let codes = written[Port::Part(axis.part(stored.part))].bytes();
            match Dtype::ALL.iter().find(|&&dtype| Format::from(dtype) == stored.format) {
                Some(&dtype) => any(codes, dtype),
                // Narrow scales saturate, so they are NaN only if `x` has overflowed.
                None => spec.holds_x() && stored.format.bits() <= 8 && any_code(codes, &stored.format),
            }
        })
    };
    sources(spec).any(has_any) || spec.signature.outputs.axes().iter().any(has_overflowed)
}

/// Refuses a matrix if a finite value comes back as NaN or infinite, or is changed by one that is.
pub(super) fn check<S: Source>(feeder: &Feeder<S>, matrix: usize) -> Result<()> {
    let tensor = feeder.tensor;
    for &axis in tensor.method.outputs.axes() {
        // A transposed output has the tiles of the column output.
        let outputs = if axis == Axis::Rows { Outputs::Rows } else { Outputs::Columns };
        let method = Method { outputs, scale_layout: ScaleLayout::RowMajor, ..tensor.method.clone() };
        let mut spec = method.spec(Operation::FakeQuantize, tensor.dtype);
        spec.signature.output = Dtype::F32;
        check_output(feeder, matrix, spec)?;
    }
    Ok(())
}

/// One of the two ways in which a suspect is quantized.
#[derive(Default)]
struct Trial {
    read: PortBuffers,
    written: PortBuffers,
    survey: Option<Survey>,
}

fn check_output<S: Source>(feeder: &Feeder<S>, matrix: usize, spec: Spec) -> Result<()> {
    let kernel = feeder.compile(spec)?;
    let mut trials = [Trial::default(), Trial::default()];
    // Returns whether anything was not finite.
    let read = |piece: &Piece, [actual, zeroed]: &mut [Trial; 2]| -> Result<bool> {
        feeder.settings.advance(0)?;
        feeder.read(piece, &mut actual.read)?;
        feeder.read(piece, &mut zeroed.read)?;
        let zero = |(port, dtype): (Port, Dtype)| zero_all(zeroed.read[port].bytes_mut(), dtype);
        Ok(sources(kernel.spec()).map(zero).sum::<usize>() > 0)
    };

    let mut has_any = false;
    if feeder.needs_survey(&kernel) {
        for piece in feeder.survey_pieces(&kernel, matrix) {
            has_any |= read(&piece, &mut trials)?;
            for Trial { read, written, survey } in &mut trials {
                feeder.survey(&kernel, &piece, survey.get_or_insert_default(), (read, written))?;
            }
        }
    }
    for piece in feeder.pieces(&kernel, matrix) {
        has_any |= read(&piece, &mut trials)?;
        for Trial { read, written, survey } in &mut trials {
            feeder.run(&kernel, &piece, *survey, (read, written))?;
        }
        if loses_values(kernel.spec(), &trials) {
            let name = feeder.tensor.name.clone();
            return Err(if has_any { FileError::NonFinite(name) } else { FileError::Overflow(name) });
        }
    }
    Ok(())
}

fn loses_values(spec: &Spec, [actual, zeroed]: &[Trial; 2]) -> bool {
    let is_per_element =
        |&(port, _): &(Port, Dtype)| spec.placement(port).is_some_and(|own| own.per == Per::Element);
    let elementwise = Vec::from_iter(sources(spec).filter(is_per_element));
    let was_finite = |index: usize| {
        elementwise.iter().all(|&(port, dtype)| {
            let entry = index * dtype.size()..(index + 1) * dtype.size();
            actual.read[port].bytes()[entry.clone()] == zeroed.read[port].bytes()[entry]
        })
    };
    let [values, expected] = [actual, zeroed].map(|trial| {
        trial.written[Port::Output].bytes().as_chunks().0.iter().copied().map(f32::from_le_bytes)
    });
    let mut pairs = values.zip(expected).enumerate();
    pairs.any(|(index, (value, expected))| (value != expected || value.is_infinite()) && was_finite(index))
}

/// The arrays that a kernel reads, with their types.
fn sources(spec: &Spec) -> impl Iterator<Item = (Port, Dtype)> {
    let inputs = spec.signature.extras().iter().enumerate().filter(|(_, extra)| !extra.is_output);
    inputs
        .map(|(number, extra)| (Port::Extra(number), extra.dtype))
        .chain([(Port::Input, spec.signature.input)])
}

/// Whether any of the values is NaN or infinite.
pub(super) fn any(values: &[u8], dtype: Dtype) -> bool {
    Scanner::new(dtype).finds_any(values)
}

fn any_code(codes: &[u8], format: &Format) -> bool {
    let mut all = 0..1 << format.bits();
    all.any(|code| !format.decode(code).is_finite() && codes.contains(&(code as u8)))
}

/// Replaces NaN and infinity with zero, and returns how many there were.
fn zero_all(values: &mut [u8], dtype: Dtype) -> usize {
    let scanner = Scanner::new(dtype);
    if !scanner.finds_any(values) {
        return 0;
    }
    let found = values.chunks_exact_mut(dtype.size()).filter(|value| scanner.finds_any(value));
    found.map(|value| value.fill(0)).count()
}

/// Tests all the values in a 64-bit word at once. Only an exponent of all ones carries into the sign when 1 is added to it.
struct Scanner {
    /// Each value's exponent field.
    exponents: u64,
    /// The lowest bit of each of those.
    ones: u64,
}

impl Scanner {
    fn new(dtype: Dtype) -> Self {
        let exponent = u64::from(dtype.format().encode(f64::INFINITY, Cast::IEEE));
        let in_each_value = u64::MAX / ((1 << dtype.format().bits()) - 1);
        Self { exponents: exponent * in_each_value, ones: in_each_value << exponent.trailing_zeros() }
    }

    fn finds_any(&self, values: &[u8]) -> bool {
        let (words, rest) = values.as_chunks();
        let mut last = [0; 8];
        last[..rest.len()].copy_from_slice(rest);
        let sum = |word: &[u8; 8]| (u64::from_le_bytes(*word) & self.exponents).wrapping_add(self.ones);
        // Without an early exit, the loop is vectorized.
        words.iter().fold(sum(&last), |bits, word| bits | sum(word)) & !self.exponents != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scan_finds_exactly_what_is_not_finite_at_any_place() {
        for &dtype in Dtype::ALL {
            let size = dtype.size();
            for top in 0..=u16::MAX {
                let code = u32::from(top) << (8 * size - 16);
                let mut values = vec![0xf0; 7 * size];
                values[usize::from(top) % 7 * size..][..size].copy_from_slice(&code.to_le_bytes()[..size]);
                assert_eq!(
                    any(&values, dtype),
                    !dtype.format().decode(code).is_finite(),
                    "{dtype} {code:#x}"
                );
            }
        }
    }
}
