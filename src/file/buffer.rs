//! Memory that is reused from one window to the next.

use std::ops::{Index, IndexMut};

use narrowcast_ir::internal::Port;

use super::{FileError, Result};
use crate::Dtype;
use crate::runtime::PortBytes;

/// Bytes that are zeroed once, however often their length changes.
#[derive(Default)]
pub(crate) struct ByteBuffer {
    storage: Vec<u8>,
    length: usize,
}

impl ByteBuffer {
    /// Sets the length. The contents are whatever they were.
    pub fn fit(&mut self, length: usize) -> Result<&mut [u8]> {
        if let Some(more) = length.checked_sub(self.storage.len()) {
            self.storage
                .try_reserve_exact(more)
                .map_err(|_| FileError::OutOfMemory(length))?;
            self.storage.resize(length, 0);
        }
        self.length = length;
        Ok(&mut self.storage[..length])
    }

    pub fn bytes(&self) -> &[u8] {
        &self.storage[..self.length]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.storage[..self.length]
    }
}

/// A buffer for each of a kernel's arrays.
#[derive(Default)]
pub(crate) struct PortBuffers([ByteBuffer; Port::COUNT]);

impl PortBuffers {
    /// The bytes of a call that reads these buffers.
    pub fn with<'a>(&'a self, written: &'a mut Self) -> PortBytes<'a> {
        PortBytes {
            reads: self.0.each_ref().map(ByteBuffer::bytes),
            writes: written.0.each_mut().map(ByteBuffer::bytes_mut),
        }
    }
}

impl Index<Port> for PortBuffers {
    type Output = ByteBuffer;

    fn index(&self, port: Port) -> &ByteBuffer {
        &self.0[port.index()]
    }
}

impl IndexMut<Port> for PortBuffers {
    fn index_mut(&mut self, port: Port) -> &mut ByteBuffer {
        &mut self.0[port.index()]
    }
}

/// Turns a matrix of this shape over.
pub(crate) fn transpose(from: &[u8], to: &mut [u8], shape: [usize; 2], dtype: Dtype) {
    fn turn<T: Copy>(from: &[T], to: &mut [T], [rows, columns]: [usize; 2]) {
        // A strip of so many rows stays in the cache while its columns are read.
        const STRIP: usize = 32;
        for top in (0..rows).step_by(STRIP) {
            for column in 0..columns {
                for row in top..rows.min(top + STRIP) {
                    to[column * rows + row] = from[row * columns + column];
                }
            }
        }
    }
    match dtype.size() {
        _ if from.is_empty() => {}
        2 => turn(from.as_chunks::<2>().0, to.as_chunks_mut().0, shape),
        _ => turn(from.as_chunks::<4>().0, to.as_chunks_mut().0, shape),
    }
}
