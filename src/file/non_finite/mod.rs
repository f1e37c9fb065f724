//! Finds the tensors in which a NaN or an infinity costs finite values.
//!
//! A [`Screen`] of each window finds suspects. Only those are checked, by quantizing them as they
//! are and with zeros in place of what is not finite. So a recipe that keeps such values from
//! spreading is never refused.

mod scan;
mod screen;

use narrowcast_ir::internal::{Axis, Port};

pub(crate) use self::scan::any;
use self::scan::zero_all;
pub(super) use self::screen::Screen;
use super::buffer::PortBuffers;
use super::encoded::Method;
use super::feeder::Feeder;
use super::window::TensorPiece;
use super::{FileError, Result, derived};
use crate::runtime::TensorReduction;
use crate::spec::Spec;
use crate::{Dtype, Operation, Outputs, Per, ScaleLayout};

/// Refuses a matrix if a finite value comes back as NaN or infinite, or is changed by one that is.
pub(super) fn check(feeder: &Feeder, matrix: usize) -> Result<()> {
    let tensor = feeder.tensor;
    for &axis in tensor.method.outputs.axes() {
        // A transposed output has the tiles of the column output.
        let outputs = if axis == Axis::Rows {
            Outputs::Rows
        } else {
            Outputs::Columns
        };
        let method = Method {
            outputs,
            scale_layout: ScaleLayout::RowMajor,
            ..tensor.method.clone()
        };
        let mut spec = method.spec(Operation::FakeQuantize, tensor.dtype);
        spec.signature.output = Dtype::F32;
        check_output(feeder, matrix, axis, spec.clone())?;
        if spec.holds_x() {
            // Saturation can hide that `x` has overflowed, and give a wrong but finite value.
            spec.signature.recipe = derived::overflow_probe(&spec.signature.recipe)?;
            check_output(feeder, matrix, axis, spec)?;
        }
    }
    Ok(())
}

/// One of the two ways in which a suspect is quantized.
#[derive(Default)]
struct TrialRun {
    read: PortBuffers,
    written: PortBuffers,
    reduction: Option<TensorReduction>,
}

fn check_output(feeder: &Feeder, matrix: usize, axis: Axis, spec: Spec) -> Result<()> {
    let kernel = feeder.compile(spec)?;
    let mut trials = [TrialRun::default(), TrialRun::default()];
    // Returns whether anything was not finite.
    let read = |piece: &TensorPiece, [actual, zeroed]: &mut [TrialRun; 2]| -> Result<bool> {
        feeder.settings.advance(0)?;
        for buffers in [&mut actual.read, &mut zeroed.read] {
            feeder.read(piece, buffers)?;
            feeder.keep_output(axis, piece, buffers)?;
        }
        let zero = |(port, dtype): (Port, Dtype)| zero_all(zeroed.read[port].bytes_mut(), dtype);
        Ok(sources(kernel.spec()).map(zero).sum::<usize>() > 0)
    };

    let mut has_any = false;
    if feeder.needs_reduction_pass(&kernel) {
        for piece in feeder.reduction_pieces(&kernel, matrix) {
            has_any |= read(&piece, &mut trials)?;
            for TrialRun {
                read,
                written,
                reduction,
            } in &mut trials
            {
                feeder.reduce_tensor(
                    &kernel,
                    &piece,
                    reduction.get_or_insert_default(),
                    (read, written),
                )?;
            }
        }
    }
    for piece in feeder.pieces(&kernel, matrix) {
        has_any |= read(&piece, &mut trials)?;
        for TrialRun {
            read,
            written,
            reduction,
        } in &mut trials
        {
            feeder.run(&kernel, &piece, *reduction, (read, written))?;
        }
        if loses_values(kernel.spec(), &trials) {
            let name = feeder.tensor.name.clone();
            return Err(if has_any {
                FileError::NonFinite(name)
            } else {
                FileError::Overflow(name)
            });
        }
    }
    Ok(())
}

fn loses_values(spec: &Spec, [actual, zeroed]: &[TrialRun; 2]) -> bool {
    let is_per_element = |&(port, _): &(Port, Dtype)| {
        spec.placement(port)
            .is_some_and(|own| own.per == Per::Element)
    };
    let elementwise = Vec::from_iter(sources(spec).filter(is_per_element));
    let was_finite = |index: usize| {
        elementwise.iter().all(|&(port, dtype)| {
            let entry = index * dtype.size()..(index + 1) * dtype.size();
            actual.read[port].bytes()[entry.clone()] == zeroed.read[port].bytes()[entry]
        })
    };
    let [values, expected] = [actual, zeroed].map(|trial| {
        trial.written[Port::Output]
            .bytes()
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(f32::from_le_bytes)
    });
    let mut pairs = values.zip(expected).enumerate();
    pairs.any(|(index, (value, expected))| {
        (value != expected || value.is_infinite()) && was_finite(index)
    })
}

/// The arrays that a kernel reads, with their types.
fn sources(spec: &Spec) -> impl Iterator<Item = (Port, Dtype)> {
    let inputs = spec
        .signature
        .extras()
        .iter()
        .enumerate()
        .filter(|(_, extra)| !extra.is_output);
    inputs
        .map(|(number, extra)| (Port::Extra(number), extra.dtype))
        .chain([(Port::Input, spec.signature.input)])
}
