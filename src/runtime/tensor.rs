//! Borrowed views of wide tensors.

use std::ptr::NonNull;

use half::{bf16, f16};
use narrowcast_ir::Dtype;

use super::borrowed::{Borrowed, BorrowedMut, Rows};
use crate::layout::rows_and_columns;
use crate::{Error, Result};

mod sealed {
    pub trait Sealed: bytemuck::Pod {}
}

/// The Rust type of a wide tensor's values: `f32`, [`bf16`] or [`f16`](struct@f16).
pub trait Element: sealed::Sealed {
    /// The type as a value.
    const DTYPE: Dtype;
}

macro_rules! elements {
    ($($type:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const DTYPE: Dtype = Dtype::$dtype;
        }
    )*};
}

elements!(f32 => F32, bf16 => Bf16, f16 => F16);

/// A type and a shape that are known to fit some buffer.
#[derive(Clone, Copy, Debug)]
pub(super) struct View<'a> {
    pub dtype: Dtype,
    pub shape: &'a [usize],
    pub stride_bytes: usize,
    /// The bytes that the values span. A strided tensor's buffer may be longer.
    span_bytes: usize,
}

impl<'a> View<'a> {
    /// Contiguous rows fill the buffer exactly; strided ones may end before it does.
    pub fn new(
        bytes: usize,
        dtype: Dtype,
        shape: &'a [usize],
        row_stride: Option<usize>,
    ) -> Result<Self> {
        let stride = row_stride.unwrap_or(rows_and_columns(shape)?.1);
        let expected = Tensor::span_bytes(dtype, shape, stride)?;
        if bytes < expected || (bytes > expected && row_stride.is_none()) {
            return Err(Error::WrongLength {
                dtype,
                shape: shape.to_vec(),
                expected,
                found: bytes,
            });
        }
        Ok(Self {
            dtype,
            shape,
            stride_bytes: stride * dtype.size(),
            span_bytes: expected,
        })
    }

    fn rows(self) -> Rows {
        let columns = self.shape.last().copied().unwrap_or(1);
        Rows::strided(
            self.span_bytes,
            columns * self.dtype.size(),
            self.stride_bytes,
        )
    }

    pub fn is_contiguous(self) -> bool {
        rows_and_columns(self.shape).is_ok_and(|(rows, columns)| {
            rows <= 1 || self.stride_bytes == columns * self.dtype.size()
        })
    }
}

macro_rules! tensor_view {
    ($(#[$meta:meta])* $name:ident, $borrowed:ident, $cast:ident $(, $mut:tt)?) => {
        $(#[$meta])*
        pub struct $name<'a> {
            pub(super) bytes: $borrowed<'a>,
            pub(super) view: View<'a>,
        }

        impl<'a> $name<'a> {
            /// Contiguous, row-major values.
            pub fn new<T: Element>(values: &'a $($mut)? [T], shape: &'a [usize]) -> Result<Self> {
                Self::from_bytes(bytemuck::$cast(values), T::DTYPE, shape)
            }

            /// Rows that start `row_stride` values apart, such as some columns of a wider matrix.
            pub fn strided<T: Element>(
                values: &'a $($mut)? [T],
                shape: &'a [usize],
                row_stride: usize,
            ) -> Result<Self> {
                Self::from_strided_bytes(bytemuck::$cast(values), T::DTYPE, shape, row_stride)
            }

            /// Contiguous little-endian values, at any alignment.
            pub fn from_bytes(bytes: &'a $($mut)? [u8], dtype: Dtype, shape: &'a [usize]) -> Result<Self> {
                Ok(Self::of_slice(View::new(bytes.len(), dtype, shape, None)?, bytes))
            }

            /// Little-endian values at any alignment, in rows that start `row_stride` values apart.
            pub fn from_strided_bytes(
                bytes: &'a $($mut)? [u8],
                dtype: Dtype,
                shape: &'a [usize],
                row_stride: usize,
            ) -> Result<Self> {
                Ok(Self::of_slice(View::new(bytes.len(), dtype, shape, Some(row_stride))?, bytes))
            }

            /// As [`from_strided_bytes`](Self::from_strided_bytes), without a claim on what lies
            /// between the rows. Threads can thus work on different columns of one matrix.
            ///
            /// # Safety
            ///
            /// The rows must lie in one allocation, and their values must be valid for `'a`.
            /// Meanwhile nothing else may write them, nor read those of a [`TensorMut`].
            pub unsafe fn from_raw_parts(
                start: NonNull<u8>,
                dtype: Dtype,
                shape: &'a [usize],
                row_stride: usize,
            ) -> Result<Self> {
                let view = View::new(usize::MAX, dtype, shape, Some(row_stride))?;
                // SAFETY: the caller's promise.
                Ok(Self { bytes: unsafe { $borrowed::from_raw(start, view.rows()) }, view })
            }

            fn of_slice(view: View<'a>, bytes: &'a $($mut)? [u8]) -> Self {
                // SAFETY: the view was made for this slice, which stays borrowed.
                Self { bytes: unsafe { $borrowed::from_raw(NonNull::from(bytes).cast(), view.rows()) }, view }
            }

            /// The type of the values.
            pub fn dtype(&self) -> Dtype {
                self.view.dtype
            }

            /// The dimensions.
            pub fn shape(&self) -> &'a [usize] {
                self.view.shape
            }
        }

        impl std::fmt::Debug for $name<'_> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{}({} {:?})", stringify!($name), self.dtype(), self.shape())
            }
        }
    };
}

tensor_view! {
    /// A wide tensor that a kernel reads. It is seen as rows by its last dimension.
    #[derive(Clone, Copy)]
    Tensor, Borrowed, cast_slice
}

impl Tensor<'_> {
    /// The bytes from the start of a tensor's first value to the end of its last, if its rows start
    /// `row_stride` values apart.
    pub fn span_bytes(dtype: Dtype, shape: &[usize], row_stride: usize) -> Result<usize> {
        let (rows, columns) = rows_and_columns(shape)?;
        if row_stride < columns {
            return Err(Error::ShortStride {
                stride: row_stride,
                columns,
            });
        }
        rows_and_columns(&[rows, row_stride])?;
        Ok(if rows * columns == 0 {
            0
        } else {
            ((rows - 1) * row_stride + columns) * dtype.size()
        })
    }
}

tensor_view! {
    /// A wide tensor that a kernel writes.
    TensorMut, BorrowedMut, cast_slice_mut, mut
}
