//! The memory of a framework's array. PyTorch lends it through DLPack. NumPy lends it through the
//! buffer protocol, since its DLPack refuses the types of ml_dtypes.

use std::ops::Range;

use dlpark::ffi::DLDeviceType;
use dlpark::python::{ImportedDlpack, from_dlpack};
use narrowcast::Backend;
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::prelude::*;
use pyo3::{ffi, intern};

/// A GPU's back end and number.
pub type GpuId = (Backend, i32);

/// Rows of neighbouring values, which do not overlap and lie at one distance: all that a kernel can
/// address.
pub struct ArrayMemory {
    pub bytes: Range<usize>,
    pub shape: Vec<usize>,
    pub value_bytes: usize,
    /// In values; `None` if the rows touch.
    pub row_stride: Option<usize>,
    pub gpu: Option<GpuId>,
    pub is_writable: bool,
}

/// Keeps an [`ArrayMemory`] alive.
#[expect(dead_code, reason = "the fields are only dropped")]
pub enum Loan<'py> {
    Buffer(BufferView<'py>),
    Dlpack(ImportedDlpack),
}

pub struct BufferView<'py>(Box<ffi::Py_buffer>, Python<'py>);

impl Drop for BufferView<'_> {
    fn drop(&mut self) {
        // SAFETY: `PyObject_GetBuffer` filled it, and the token shows that the GIL is held.
        unsafe { ffi::PyBuffer_Release(&raw mut *self.0) }
    }
}

/// `None` if the array must be copied before a kernel can read it.
pub fn borrow<'py>(
    array: &Bound<'py, PyAny>,
    framework: &Bound<'py, PyAny>,
) -> PyResult<Option<(ArrayMemory, Loan<'py>)>> {
    // SAFETY: the object is alive.
    if unsafe { ffi::PyObject_CheckBuffer(array.as_ptr()) } != 0 {
        return from_buffer(array);
    }
    let capsule = framework.call_method1(intern!(array.py(), "export"), (array,))?;
    if capsule.is_none() {
        Ok(None)
    } else {
        from_capsule(&capsule)
    }
}

/// pyo3's own wrapper asks for the values' format, which ml_dtypes cannot spell.
fn from_buffer<'py>(array: &Bound<'py, PyAny>) -> PyResult<Option<(ArrayMemory, Loan<'py>)>> {
    let mut view = Box::new(ffi::Py_buffer::new());
    // SAFETY: the object is alive, and the view stays in its box until it is released.
    if unsafe { ffi::PyObject_GetBuffer(array.as_ptr(), &raw mut *view, ffi::PyBUF_STRIDES) } != 0 {
        return Err(PyErr::fetch(array.py()));
    }
    let buffer = BufferView(view, array.py());
    let view = &*buffer.0;
    // SAFETY: with `PyBUF_STRIDES`, both have an entry for each dimension.
    let axis = |at| unsafe { (*view.shape.add(at) as usize, *view.strides.add(at)) };
    let memory = ArrayMemory::new(
        view.buf as usize,
        view.itemsize as usize,
        (0..view.ndim as usize).map(axis),
    );
    let is_writable = view.readonly == 0;
    Ok(memory?.map(|memory| {
        (
            ArrayMemory {
                is_writable,
                ..memory
            },
            Loan::Buffer(buffer),
        )
    }))
}

fn from_capsule<'py>(capsule: &Bound<'py, PyAny>) -> PyResult<Option<(ArrayMemory, Loan<'py>)>> {
    let broken = |error: dlpark::tensor::Error| PyBufferError::new_err(error.to_string());
    let loan = from_dlpack(capsule.as_borrowed(), None, None)?;
    let tensor = loan.validate().map_err(broken)?;
    let gpu = match tensor.device().device_type {
        DLDeviceType::CPU | DLDeviceType::CUDAHOST | DLDeviceType::ROCMHOST => None,
        DLDeviceType::CUDA => Some((Backend::Cuda, tensor.device().device_id)),
        DLDeviceType::ROCM => Some((Backend::Hip, tensor.device().device_id)),
        _ => {
            return Err(PyTypeError::new_err(
                "narrowcast takes tensors on the CPU, on CUDA and on ROCm",
            ));
        }
    };
    let value_bytes = tensor.dtype().element_size();
    let strides = tensor.strides_or_compact().map_err(broken)?;
    let axis =
        |(&size, &stride): (&i64, &i64)| (size as usize, stride as isize * value_bytes as isize);
    let address = tensor.data_ptr() as usize + tensor.byte_offset() as usize;
    let memory = ArrayMemory::new(
        address,
        value_bytes,
        tensor.shape().iter().zip(&*strides).map(axis),
    )?;
    Ok(memory.map(|memory| (ArrayMemory { gpu, ..memory }, Loan::Dlpack(loan))))
}

impl ArrayMemory {
    /// Each axis has a size, and a stride in bytes.
    fn new(
        address: usize,
        value_bytes: usize,
        axes: impl DoubleEndedIterator<Item = (usize, isize)> + Clone,
    ) -> PyResult<Option<Self>> {
        let shape: Vec<_> = axes.clone().map(|(size, _)| size).collect();
        let empty = Self {
            bytes: 0..0,
            shape,
            value_bytes,
            row_stride: None,
            gpu: None,
            is_writable: true,
        };
        if empty.shape.contains(&0) {
            return Ok(Some(empty));
        }
        if address == 0 {
            return Err(PyTypeError::new_err(
                "the tensor has a shape, but no memory",
            ));
        }
        Ok(span(value_bytes, axes).map(|(bytes, row_stride)| Self {
            bytes: address..address + bytes,
            row_stride,
            ..empty
        }))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.bytes.start < other.bytes.end && other.bytes.start < self.bytes.end
    }
}

/// The bytes from the first value to the end of the last, and the row stride, if the axes make
/// rows.
fn span(
    value_bytes: usize,
    mut axes: impl DoubleEndedIterator<Item = (usize, isize)>,
) -> Option<(usize, Option<usize>)> {
    // An axis of size 1 may have any stride.
    let (columns, step) = axes.next_back().unwrap_or((1, 0));
    if columns > 1 && step != value_bytes as isize {
        return None;
    }
    let row_bytes = columns * value_bytes;
    let mut leading = axes.rev().filter(|&(size, _)| size > 1);
    let Some((mut rows, stride)) = leading.next() else {
        return Some((row_bytes, None));
    };
    let is_usable = |&stride: &usize| stride >= row_bytes && stride.is_multiple_of(value_bytes);
    let stride = usize::try_from(stride).ok().filter(is_usable)?;
    for (size, outer) in leading {
        if usize::try_from(outer).ok()? != rows.checked_mul(stride)? {
            return None;
        }
        rows *= size;
    }
    let bytes = (rows - 1).checked_mul(stride)?.checked_add(row_bytes)?;
    Some((bytes, (stride > row_bytes).then_some(stride / value_bytes)))
}
