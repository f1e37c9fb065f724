//! What a recipe that works before its cast is measured against.

use narrowcast_ir::internal::{Definition, Evaluator, Place, Port, Source};
use rayon::prelude::*;

use crate::file::PortBuffers;
use crate::layout::read_entry;
use crate::{Dtype, Per};

/// Whole rows of what a kernel reads.
struct Rows<'a> {
    definition: &'a Definition,
    read: &'a PortBuffers,
    shape: [usize; 2],
}

impl Rows<'_> {
    fn value(&self, port: Port, dtype: Dtype, index: usize) -> f32 {
        let format = dtype.format();
        format.decode(read_entry(self.read[port].bytes(), index, format.bits()))
    }
}

impl Source for Rows<'_> {
    fn shape(&self) -> [usize; 2] {
        self.shape
    }

    fn x(&self, [row, column]: Place) -> f32 {
        self.value(
            Port::Input,
            self.definition.input,
            row * self.shape[1] + column,
        )
    }

    fn given(&self, number: usize, [row, column]: Place) -> f32 {
        let extra = &self.definition.extras[number];
        let index = match extra.per {
            Per::Element => row * self.shape[1] + column,
            Per::Column => column,
            _ => 0,
        };
        self.value(Port::Extra(number), extra.dtype, index)
    }
}

/// Writes `x` before any rotation, as f32, for rows that are whole and not empty.
pub(super) fn prepare(definition: &Definition, read: &PortBuffers, columns: usize, x: &mut [u8]) {
    let row_bytes = columns * size_of::<f32>();
    let rows = Rows {
        definition,
        read,
        shape: [x.len() / row_bytes, columns],
    };
    x.par_chunks_mut(row_bytes)
        .enumerate()
        .for_each(|(row, x)| {
            let mut evaluator = Evaluator::new(definition, &rows);
            for (column, x) in x.as_chunks_mut().0.iter_mut().enumerate() {
                *x = evaluator.prepare([row, column]).to_le_bytes();
            }
        });
}
