//! A kernel with its buffers, which the plain loops share so that both see the same pages and
//! caches.

use std::hint::black_box;

use bytemuck::cast_slice_mut;
use bytesize::ByteSize;

use super::BenchError;
use super::data::BenchInputs;
use super::limit::Line;
use crate::analysis::probe::{Frame, Outline};
use crate::runtime::PortBytes;
use crate::{Kernel, Result, RunOptions};

pub(super) struct Workload<'a> {
    kernel: &'a Kernel,
    frame: &'a Frame,
    /// The kernel's arrays, with those that it reads first.
    outlines: Vec<Outline>,
    /// Each array in that order, starting on a line. As one allocation, it is refused at once if
    /// the machine is too small for all of it.
    memory: Vec<Line>,
}

fn lines_for(outline: &Outline) -> usize {
    outline.byte_count().div_ceil(size_of::<Line>())
}

impl<'a> Workload<'a> {
    /// Fills the inputs and touches every page.
    pub fn new(
        kernel: &'a Kernel,
        frame: &'a Frame,
        contents: &BenchInputs,
        options: &RunOptions,
    ) -> Result<Self, BenchError> {
        let mut outlines = frame.outlines(kernel)?;
        outlines.sort_by_key(|outline| outline.is_written);
        let lines = outlines.iter().map(lines_for).sum();
        let mut memory = Vec::new();
        let size = ByteSize(lines as u64 * size_of::<Line>() as u64);
        memory
            .try_reserve_exact(lines)
            .map_err(|_| BenchError::HostMemory(size))?;
        let grids = contents.read_by(kernel, frame, options)?;
        memory.resize(lines, black_box(Line::default()));
        for (outline, bytes) in carve(&mut memory, &outlines) {
            if let Some(grid) = grids.iter().find(|grid| grid.port == outline.port) {
                bytes.copy_from_slice(&grid.bytes);
            }
        }
        Ok(Self {
            kernel,
            frame,
            outlines,
            memory,
        })
    }

    pub fn run(&mut self, options: &RunOptions) -> Result<()> {
        let mut bytes = PortBytes::default();
        for (outline, own) in carve(&mut self.memory, &self.outlines) {
            if outline.is_written {
                bytes.writes[outline.port.index()] = own;
            } else {
                bytes.reads[outline.port.index()] = own;
            }
        }
        self.frame
            .call(self.kernel)
            .run_on(&self.frame.shape, bytes, options)
    }

    /// The memory that the kernel reads, and the memory that it writes.
    pub fn lines(&mut self) -> (&[Line], &mut [Line]) {
        let read = self
            .outlines
            .iter()
            .filter(|outline| !outline.is_written)
            .map(lines_for)
            .sum();
        let (read, written) = self.memory.split_at_mut(read);
        (read, written)
    }
}

fn carve<'a>(
    mut lines: &'a mut [Line],
    outlines: &'a [Outline],
) -> impl Iterator<Item = (&'a Outline, &'a mut [u8])> {
    outlines.iter().map(move |outline| {
        let own;
        (own, lines) = std::mem::take(&mut lines).split_at_mut(lines_for(outline));
        (outline, &mut cast_slice_mut(own)[..outline.byte_count()])
    })
}
