//! Memory that is reused from one window to the next.

use super::{FileError, Result};
use crate::{Layout, Part, Parts};

/// Bytes that are zeroed once, however often their length changes.
#[derive(Default)]
pub(super) struct Buffer {
    storage: Vec<u8>,
    length: usize,
}

impl Buffer {
    /// Sets the length. The contents are whatever they were.
    pub fn fit(&mut self, length: usize) -> Result<&mut [u8]> {
        if let Some(more) = length.checked_sub(self.storage.len()) {
            self.storage.try_reserve_exact(more).map_err(|_| FileError::OutOfMemory(length))?;
            self.storage.resize(length, 0);
        }
        self.length = length;
        Ok(&mut self.storage[..length])
    }

    pub fn bytes(&self) -> &[u8] {
        &self.storage[..self.length]
    }
}

/// A buffer for each part.
#[derive(Default)]
pub(super) struct PartBuffers([Buffer; Part::COUNT]);

impl PartBuffers {
    pub fn fit(&mut self, layout: &Layout) -> Result<Parts<&mut [u8]>> {
        let mut buffers = Part::ALL.iter().zip(&mut self.0);
        buffers.try_fold(Parts::new(), |parts, (&part, buffer)| {
            Ok(parts.with(part, buffer.fit(layout.bytes(part))?))
        })
    }

    pub fn get(&self, part: Part) -> &[u8] {
        self.0[part as usize].bytes()
    }

    pub fn all(&self) -> Parts<&[u8]> {
        Part::ALL.iter().fold(Parts::new(), |parts, &part| parts.with(part, self.get(part)))
    }
}
