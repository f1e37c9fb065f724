//! The caller's device memory and streams. None of these types owns anything.

use std::ffi::c_void;

use narrowcast_ir::Dtype;

use crate::Result;
use crate::runtime::tensor::View;

/// Bytes in a GPU's memory. [`DeviceTensor`] has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceBuffer {
    pub(super) address: u64,
    pub(super) bytes: usize,
}

impl DeviceBuffer {
    /// No bytes: the workspace of a kernel that needs none.
    pub const EMPTY: Self = Self::new(0, 0);

    /// A buffer of `bytes` bytes that starts at a `CUdeviceptr` or `hipDeviceptr_t`.
    pub const fn new(address: u64, bytes: usize) -> Self {
        Self { address, bytes }
    }

    /// Where the first byte is.
    pub const fn address(self) -> u64 {
        self.address
    }

    /// How many bytes there are.
    pub const fn bytes(self) -> usize {
        self.bytes
    }
}

/// A wide tensor in a GPU's memory, at any alignment. It is seen as rows by its last dimension.
///
/// ```
/// use narrowcast::{DeviceBuffer, DeviceTensor, Dtype};
///
/// # let address = 0x7f00_0000_0000;
/// // `address` is from any CUDA or HIP allocator. The host never reads it.
/// let buffer = DeviceBuffer::new(address, 128 * 512 * 2);
/// let matrix = DeviceTensor::new(buffer, Dtype::Bf16, &[128, 512])?;
/// let left_half = DeviceTensor::strided(buffer, Dtype::Bf16, &[128, 256], 512)?;
/// assert!(DeviceTensor::new(buffer, Dtype::F32, &[128, 512]).is_err());
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct DeviceTensor<'a> {
    pub(super) buffer: DeviceBuffer,
    pub(super) view: View<'a>,
}

impl<'a> DeviceTensor<'a> {
    /// Contiguous, row-major values that fill the buffer.
    pub fn new(buffer: DeviceBuffer, dtype: Dtype, shape: &'a [usize]) -> Result<Self> {
        Ok(Self {
            buffer,
            view: View::new(buffer.bytes, dtype, shape, None)?,
        })
    }

    /// Rows that start `row_stride` values apart, such as some columns of a wider matrix.
    pub fn strided(
        buffer: DeviceBuffer,
        dtype: Dtype,
        shape: &'a [usize],
        row_stride: usize,
    ) -> Result<Self> {
        Ok(Self {
            buffer,
            view: View::new(buffer.bytes, dtype, shape, Some(row_stride))?,
        })
    }
}

/// A CUDA or HIP stream. [`Kernel::launch_quantize`](crate::Kernel::launch_quantize) has an
/// example.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream(pub(crate) usize);

impl Stream {
    /// The null stream, which waits for every blocking stream and cannot be captured.
    pub const DEFAULT: Self = Self(0);

    /// A `CUstream`, `cudaStream_t` or `hipStream_t`.
    pub fn from_raw(stream: *mut c_void) -> Self {
        Self(stream as usize)
    }
}
