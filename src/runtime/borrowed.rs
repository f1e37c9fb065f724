//! A caller's array, whose rows may have gaps between them.
//!
//! The gaps may be another array's, which another thread is writing. A slice over all rows would
//! claim them too, so these types hold a pointer and lend one row at a time.

use std::marker::PhantomData;
use std::ptr::NonNull;
use std::slice;

/// Which of the bytes from an array's first to its last are its own.
#[derive(Clone, Copy)]
pub(crate) struct Rows {
    span: usize,
    /// The bytes of a row. A gapless array is one row, with this and the stride `usize::MAX`.
    row_bytes: usize,
    stride: usize,
}

impl Rows {
    pub fn contiguous(span: usize) -> Self {
        Self {
            span,
            row_bytes: usize::MAX,
            stride: usize::MAX,
        }
    }

    pub fn strided(span: usize, row_bytes: usize, stride: usize) -> Self {
        if row_bytes < stride && row_bytes < span {
            Self {
                span,
                row_bytes,
                stride,
            }
        } else {
            Self::contiguous(span)
        }
    }

    /// How many of the array's bytes lie between this offset and the next gap.
    fn rest_of_row(self, offset: usize) -> usize {
        assert!(offset <= self.span);
        self.row_bytes
            .saturating_sub(offset % self.stride)
            .min(self.span - offset)
    }
}

/// A `&[u8]` that may have gaps.
#[derive(Clone, Copy)]
pub(crate) struct Borrowed<'a> {
    start: NonNull<u8>,
    rows: Rows,
    lifetime: PhantomData<&'a [u8]>,
}

/// A `&mut [u8]` that may have gaps.
#[derive(Default)]
pub(crate) struct BorrowedMut<'a>(Borrowed<'a>, PhantomData<&'a mut [u8]>);

// SAFETY: it is a `&[u8]` for each row, or within a `BorrowedMut` a `&mut [u8]`, and those are
// `Send` and `Sync`.
unsafe impl Send for Borrowed<'_> {}
// SAFETY: likewise.
unsafe impl Sync for Borrowed<'_> {}

impl<'a> Borrowed<'a> {
    /// # Safety
    ///
    /// The rows must lie in one allocation, and their own bytes must be valid and unchanged for
    /// `'a`.
    pub unsafe fn from_raw(start: NonNull<u8>, rows: Rows) -> Self {
        Self {
            start,
            rows,
            lifetime: PhantomData,
        }
    }

    /// The bytes from the first row's start to the last one's end.
    pub fn span(&self) -> usize {
        self.rows.span
    }

    pub fn is_empty(&self) -> bool {
        self.span() == 0
    }

    pub fn as_ptr(&self) -> *const u8 {
        self.start.as_ptr()
    }

    /// The bytes from an offset to the next gap.
    pub fn row_from(&self, offset: usize) -> &'a [u8] {
        let length = self.rows.rest_of_row(offset);
        // SAFETY: these bytes are the array's own.
        unsafe { slice::from_raw_parts(self.start.add(offset).as_ptr(), length) }
    }

    /// The offset of each stretch of bytes without a gap.
    pub fn row_starts(&self) -> impl Iterator<Item = usize> + use<> {
        (0..self.rows.span).step_by(self.rows.stride)
    }

    /// Splits off the first `bytes` bytes, or all if fewer. With gaps, they must be whole strides.
    pub fn take_front(&mut self, bytes: usize) -> Self {
        let bytes = bytes.min(self.span());
        let Rows { span, stride, .. } = self.rows;
        assert!(stride == usize::MAX || bytes == span || bytes.is_multiple_of(stride));
        let front = Self {
            rows: Rows {
                span: bytes,
                ..self.rows
            },
            ..*self
        };
        // SAFETY: the offset is within the span.
        self.start = unsafe { self.start.add(bytes) };
        self.rows.span -= bytes;
        front
    }
}

impl<'a> BorrowedMut<'a> {
    /// # Safety
    ///
    /// The rows must lie in one allocation, and their own bytes must be valid and used by nothing
    /// else for `'a`.
    pub unsafe fn from_raw(start: NonNull<u8>, rows: Rows) -> Self {
        // SAFETY: the caller's promise. The inner value is lent only for as long as `self` is.
        Self(unsafe { Borrowed::from_raw(start, rows) }, PhantomData)
    }

    pub fn shared(&self) -> Borrowed<'_> {
        self.0
    }

    pub fn reborrow(&mut self) -> BorrowedMut<'_> {
        BorrowedMut(self.0, PhantomData)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.0.start.as_ptr()
    }

    /// As [`Borrowed::row_from`].
    pub fn row_from(&mut self, offset: usize) -> &mut [u8] {
        let length = self.0.rows.rest_of_row(offset);
        // SAFETY: these bytes are the array's own, and `self` stays borrowed.
        unsafe { slice::from_raw_parts_mut(self.0.start.add(offset).as_ptr(), length) }
    }

    /// As [`Borrowed::take_front`].
    pub fn take_front(&mut self, bytes: usize) -> Self {
        Self(self.0.take_front(bytes), PhantomData)
    }

    pub fn fill(&mut self, byte: u8) {
        self.0
            .row_starts()
            .for_each(|offset| self.row_from(offset).fill(byte));
    }
}

impl Default for Borrowed<'_> {
    fn default() -> Self {
        Self::from(&[][..])
    }
}

impl<'a> From<&'a [u8]> for Borrowed<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        // SAFETY: the slice is borrowed for `'a`.
        unsafe { Self::from_raw(NonNull::from(bytes).cast(), Rows::contiguous(bytes.len())) }
    }
}

impl<'a> From<&'a mut [u8]> for BorrowedMut<'a> {
    fn from(bytes: &'a mut [u8]) -> Self {
        let rows = Rows::contiguous(bytes.len());
        // SAFETY: the slice is borrowed mutably for `'a`.
        unsafe { Self::from_raw(NonNull::from(bytes).cast(), rows) }
    }
}
