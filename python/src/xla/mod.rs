//! The handler through which XLA runs kernels on the CPU. It never takes the GIL.
//!
//! Exported programs store their calls, so this convention can only be added to:
//!
//! - Arguments: the arrays that the kernel reads, and then the seed.
//! - Results: the arrays that it writes.
//! - Attributes: `kernel`, its description; `threads`, 0 for all; and the origin's `row` and
//!   `column`.

mod buffer;
mod c_api;
mod frame;
mod kernels;
mod packing;

use std::any::Any;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use narrowcast::{Dtype, RunOptions};
use narrowcast_ir::internal::DefaultFloatMode;
use pyo3::prelude::*;

use self::buffer::Buffer;
use self::c_api::DataType;
use self::frame::Frame;
use crate::call::{ArrayRole, ArraySlot};
use crate::errors::Refusal;
use crate::memory::ArrayMemory;
use crate::process;

/// The capsule that `jax.ffi.register_ffi_target` takes.
#[pyfunction]
pub fn xla_handler(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    // SAFETY: the function lives as long as the process, and the call returns a new reference.
    unsafe {
        let capsule = pyo3::ffi::PyCapsule_New(handle as *mut c_void, ptr::null(), None);
        Bound::from_owned_ptr_or_err(py, capsule)
    }
}

/// An `XLA_FFI_Handler`, which returns null or an error.
unsafe extern "C" fn handle(frame: *const c_api::CallFrame) -> *mut c_void {
    // SAFETY: only XLA calls this, and the view ends with the call.
    let frame = unsafe { Frame::new(frame) };
    match catch_unwind(AssertUnwindSafe(|| respond(frame))) {
        Ok(Ok(())) => ptr::null_mut(),
        Ok(Err(Refusal::Type(message) | Refusal::Value(message))) => {
            frame.error(c_api::INVALID_ARGUMENT, &message)
        }
        Ok(Err(Refusal::Runtime(message))) => frame.error(c_api::INTERNAL, &message),
        Err(panic) => frame.error(c_api::INTERNAL, panic_message(&*panic)),
    }
}

fn respond(frame: Frame) -> Result<(), Refusal> {
    if frame.answer_metadata()? {
        return Ok(());
    }
    frame.expect_execution()?;
    // XLA flushes subnormals to zero, and threads that start here would inherit that.
    let _mode = DefaultFloatMode::enter();

    let description = frame.string("kernel")?;
    let kernel = process::without_forks(|| kernels::find_or_compile(description))?;
    let mut arguments = frame.arguments()?;
    let threads = usize::try_from(frame.word("threads")?).unwrap_or(usize::MAX);
    let options = RunOptions::new()
        .threads(threads)
        .seed(seed(arguments.pop())?)
        .origin(frame.word("row")?, frame.word("column")?);

    let mut results = frame.results()?;
    let memories = memories(kernel.described.slots(), &mut arguments, &mut results)?;
    let call = kernel.described.prepare(&memories)?;
    let pool = call
        .is_worth_sharing(threads)
        .then(|| process::without_forks(process::pool))
        .transpose()?;
    // The library checks each array's size before it touches any.
    call.run(&kernel.compiled, pool, options)?;
    results.into_iter().for_each(Buffer::finish);
    Ok(())
}

/// An integer of any type, or its little-endian pieces: JAX has 64-bit types only on request.
fn seed(buffer: Option<Buffer>) -> Result<u64, Refusal> {
    let mut word = [0; size_of::<u64>()];
    let is_integer = |dtype: DataType| dtype.is_signed_integer() || dtype.is_unsigned_integer();
    let buffer = buffer
        .filter(|buffer| is_integer(buffer.dtype) && buffer.bytes().len() <= word.len())
        .ok_or_else(|| Refusal::Type("`seed` must be an integer of at most 64 bits".into()))?;
    let bytes = buffer.bytes();
    if buffer.dtype.is_signed_integer() && bytes.last().is_some_and(|top| top.cast_signed() < 0) {
        return Err(Refusal::Value(
            "`seed` is from 0 to 2**64 - 1, not negative".into(),
        ));
    }
    word[..bytes.len()].copy_from_slice(bytes);
    Ok(u64::from_le_bytes(word))
}

/// The memory of each slot, if the buffers are as many as the slots and of their types.
fn memories<'a>(
    slots: &[ArraySlot],
    read: &mut [Buffer<'a>],
    written: &mut [Buffer<'a>],
) -> Result<Vec<ArrayMemory>, Refusal> {
    let writes = slots.iter().filter(|slot| slot.is_written).count();
    let reads = slots.len() - writes;
    if (read.len(), written.len()) != (reads, writes) {
        return Err(Refusal::Value(format!(
            "the kernel reads {reads} arrays and writes {writes}, not {} and {}",
            read.len(),
            written.len()
        )));
    }
    let memory = |(slot, buffer): (&ArraySlot, &mut Buffer)| match slot.role {
        ArrayRole::Wide(dtype) | ArrayRole::Extra(dtype, _)
            if wide_type(buffer.dtype) != Some(dtype) =>
        {
            Err(Refusal::Type(format!("`{}` must hold {dtype}", slot.name)))
        }
        _ => buffer.lend(),
    };
    slots
        .iter()
        .zip(read.iter_mut().chain(written))
        .map(memory)
        .collect()
}

fn wide_type(dtype: DataType) -> Option<Dtype> {
    match dtype {
        DataType::F32 => Some(Dtype::F32),
        DataType::BF16 => Some(Dtype::Bf16),
        DataType::F16 => Some(Dtype::F16),
        _ => None,
    }
}

fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted
        .or(panic.downcast_ref::<&str>().copied())
        .unwrap_or("the kernel panicked")
}
