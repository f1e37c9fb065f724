//! What a recipe that works before its cast is measured against.

use narrowcast_ir::internal::{Definition, Evaluator, Port};
use rayon::prelude::*;

use crate::file::PortBuffers;
use crate::layout::read_entry;
use crate::{Dtype, Per};

/// Writes `x` before any rotation, as f32, for rows that are whole and not empty.
pub(super) fn prepare(definition: &Definition, read: &PortBuffers, columns: usize, x: &mut [u8]) {
    let value = |port, dtype: Dtype, index| {
        dtype
            .format()
            .decode(read_entry(read[port].bytes(), index, dtype.format().bits()))
    };
    x.par_chunks_mut(columns * size_of::<f32>())
        .enumerate()
        .for_each(|(row, x)| {
            let visit = |evaluator: &mut Evaluator, column: usize| {
                evaluator.input = value(Port::Input, definition.input, row * columns + column);
                for (number, extra) in definition
                    .extras
                    .iter()
                    .enumerate()
                    .filter(|(_, extra)| !extra.is_output)
                {
                    let index = match extra.per {
                        Per::Element => row * columns + column,
                        Per::Column => column,
                        _ => 0,
                    };
                    evaluator.given[number] = value(Port::Extra(number), extra.dtype, index);
                }
            };
            let mut evaluator = Evaluator::new(definition);
            evaluator.start_row(columns, visit);
            for (column, x) in x.as_chunks_mut().0.iter_mut().enumerate() {
                visit(&mut evaluator, column);
                *x = evaluator.prepare().to_le_bytes();
            }
        });
}
