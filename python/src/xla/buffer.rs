//! One of XLA's arrays, as memory that a kernel can use.

use std::ptr::NonNull;

use super::c_api::DataType;
use super::packing::Packed;
use crate::errors::Refusal;
use crate::memory::ArrayMemory;

pub struct Buffer<'a> {
    pub dtype: DataType,
    dims: &'a [i64],
    count: usize,
    bits: usize,
    data: NonNull<[u8]>,
    is_result: bool,
    /// What the kernel uses in place of packed data.
    codes: Vec<u8>,
}

impl<'a> Buffer<'a> {
    /// # Safety
    ///
    /// `start` must lead to a row-major array of this type and shape that is valid for `'a`.
    /// Meanwhile nothing else may write it, nor read a result.
    pub unsafe fn new(
        start: *mut u8,
        dtype: DataType,
        dims: &'a [i64],
        is_result: bool,
    ) -> Result<Self, Refusal> {
        let bits = dtype.bits().ok_or_else(|| {
            Refusal::Type(format!("no kernel takes XLA's type number {}", dtype.0))
        })?;
        let no_memory = || Refusal::Value(format!("a buffer of shape {dims:?} has no memory"));
        let times = |bits: usize, &size| bits.checked_mul(usize::try_from(size).ok()?);
        let all_bits = dims.iter().try_fold(bits, times).ok_or_else(no_memory)?;
        let start = match all_bits {
            0 => NonNull::dangling(),
            _ => NonNull::new(start).ok_or_else(no_memory)?,
        };
        Ok(Self {
            dtype,
            dims,
            count: all_bits / bits,
            bits,
            data: NonNull::slice_from_raw_parts(start, all_bits.div_ceil(8)),
            is_result,
            codes: Vec::new(),
        })
    }

    /// The contents of an argument.
    pub fn bytes(&self) -> &'a [u8] {
        // SAFETY: the promise to `new`, which took the length from the type and the shape.
        unsafe { self.data.as_ref() }
    }

    /// Memory for the kernel, which lasts until [`finish`](Self::finish).
    pub fn lend(&mut self) -> Result<ArrayMemory, Refusal> {
        let value_bytes = self.bits.div_ceil(8);
        let mut start = self.data.cast::<u8>().as_ptr();
        if let Some(packed) = Packed::of_bits(self.bits) {
            let room = self.count.next_multiple_of(8 / self.bits);
            self.codes
                .try_reserve_exact(room)
                .map_err(|error| Refusal::Runtime(error.to_string()))?;
            self.codes.resize(room, 0);
            if !self.is_result {
                packed.unpack(self.bytes(), &mut self.codes);
            }
            start = self.codes.as_mut_ptr();
        }
        Ok(ArrayMemory {
            bytes: start as usize..start as usize + self.count * value_bytes,
            shape: self.dims.iter().map(|&size| size as usize).collect(),
            value_bytes,
            row_stride: None,
            gpu: None,
            is_writable: self.is_result,
        })
    }

    /// Hands a result that the kernel has written over to XLA.
    pub fn finish(mut self) {
        if let Some(packed) = Packed::of_bits(self.bits).filter(|_| self.is_result) {
            // SAFETY: as in `bytes`, and only this buffer uses a result.
            packed.pack(&self.codes, unsafe { self.data.as_mut() });
        }
    }
}
