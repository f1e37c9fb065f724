//! Reads the numbers and strings of a header, and trusts no length that it finds there.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use crate::file::{FileError, Result, limits, open_regular};

pub(super) struct Scanner<'a> {
    pub path: &'a Path,
    reader: BufReader<File>,
    /// The file's size.
    pub length: u64,
    pub position: u64,
    /// How much more may be read. What is skipped does not count.
    allowance: u64,
}

impl<'a> Scanner<'a> {
    /// `kind` is what the file should be, with its article.
    pub fn open(path: &'a Path, kind: &str) -> Result<Self> {
        let (file, status) = open_regular(path, kind)?;
        Ok(Self {
            path,
            reader: BufReader::with_capacity(1 << 16, file),
            length: status.len(),
            position: 0,
            allowance: limits::GGUF_HEADER_BYTES,
        })
    }

    pub fn unusable(&self, problem: impl Into<String>) -> FileError {
        FileError::unusable(self.path, problem)
    }

    pub fn damaged(&self, cause: impl std::fmt::Display) -> FileError {
        self.unusable(format!("has a damaged header: {cause}"))
    }

    /// Refuses a header that claims `count` more items of at least `size` bytes, and has no room for
    /// them. Gives their size.
    pub fn expect(&self, count: u64, size: u64) -> Result<usize> {
        let bytes = count.saturating_mul(size);
        self.expect_in_file(bytes)?;
        if bytes > self.allowance {
            return Err(self.unusable(format!(
                "has a header of more than {} bytes, which is the limit",
                limits::GGUF_HEADER_BYTES
            )));
        }
        Ok(bytes as usize)
    }

    fn expect_in_file(&self, bytes: u64) -> Result<()> {
        if bytes > self.length - self.position {
            return Err(self.unusable(format!(
                "is cut off, or damaged: at byte {}, its header describes more than the {} bytes that it has",
                self.position, self.length
            )));
        }
        Ok(())
    }

    fn fill(&mut self, buffer: &mut [u8]) -> Result<()> {
        let bytes = self.expect(buffer.len() as u64, 1)? as u64;
        self.position += bytes;
        self.allowance -= bytes;
        let read = self.reader.read_exact(buffer);
        read.map_err(|source| FileError::unreadable(self.path, source))
    }

    pub fn skip(&mut self, bytes: u64) -> Result<()> {
        self.expect_in_file(bytes)?;
        self.position += bytes;
        let moved = self.reader.seek_relative(bytes.cast_signed());
        moved.map_err(|source| FileError::unreadable(self.path, source))
    }

    /// Adds `count` items of `size` bytes to a buffer.
    pub fn append(&mut self, count: u64, size: u64, buffer: &mut Vec<u8>) -> Result<()> {
        let start = buffer.len();
        buffer.resize(start + self.expect(count, size)?, 0);
        self.fill(&mut buffer[start..])
    }

    pub fn bytes(&mut self, count: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.append(count, 1, &mut bytes).map(|()| bytes)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// The name of a key or a tensor, which has `length` bytes and may have `most`.
    pub fn name(&mut self, what: &str, length: u64, most: usize) -> Result<String> {
        if !(1..=most as u64).contains(&length) {
            return Err(self.damaged(format_args!(
                "a {what}'s name has {length} bytes, and must have 1 to {most}"
            )));
        }
        let name = String::from_utf8(self.bytes(length)?).ok();
        name.filter(|name| !name.contains('\0'))
            .ok_or_else(|| self.damaged(format_args!("a {what}'s name is not text")))
    }
}
