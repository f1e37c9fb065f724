//! The C API of narrowcast's JIT. cbindgen writes `include/narrowcast.h` from this crate, comments included, and
//! `docs/c-api.md` is its manual.
//!
//! # Safety
//!
//! Every pointer is null, or valid for what the header says of it. A handle is valid until it is freed.

#![allow(
    clippy::missing_safety_doc,
    reason = "all calls share the contract above"
)]

#[cfg(not(panic = "unwind"))]
compile_error!("the C API turns panics into statuses, so it needs `panic = \"unwind\"`");

mod buffers;
mod choices;
mod failure;
mod growing;

use std::ffi::{CStr, c_char, c_int};
use std::ptr;

pub use choices::*;
use failure::{Failure, Result, guard};
use narrowcast::abi::{Args, Buffer, Status};
use narrowcast::{Dtype, Kernel, Operation, Recipe, UnknownName};

/// A checked recipe. Threads may share it.
pub struct RecipeHandle(Recipe);

/// One operation of one recipe for one input type, ready to run on tensors of any shape. Threads may share it.
pub struct KernelHandle {
    kernel: Kernel,
    operation: Operation,
    input: Dtype,
    output: Dtype,
}

/// The library's version, which `NARROWCAST_VERSION` gives for the header.
#[unsafe(no_mangle)]
pub extern "C" fn narrowcast_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// What went wrong in this thread's latest call that failed, in UTF-8; empty if none has. The text is valid until
/// another call fails on this thread, or the thread ends.
#[unsafe(no_mangle)]
pub extern "C" fn narrowcast_last_error() -> *const c_char {
    failure::last_message()
}

/// Reads recipe text, or a preset's name with optional settings, as in "NAME(epsilon=1e-6)". It reads no file.
/// Sets `*recipe` to a new handle, or to null if it fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn narrowcast_recipe_parse(
    text: *const c_char,
    recipe: *mut *mut RecipeHandle,
) -> c_int {
    let parse = || {
        // SAFETY: the caller passes a C string or null.
        let text = unsafe { c_string(text) }.ok_or_else(|| Failure::null("text"))?;
        let text = text
            .to_str()
            .map_err(|_| Failure::new(Status::Recipe, "the recipe is not UTF-8 text"))?;
        Ok(RecipeHandle(
            text.parse().map_err(narrowcast::Error::Recipe)?,
        ))
    };
    // SAFETY: the caller passes a place for a handle, or null.
    unsafe { create(recipe, "recipe", parse) }
}

/// Frees a recipe. Its kernels stay valid. Null is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn narrowcast_recipe_free(recipe: *mut RecipeHandle) {
    // SAFETY: the caller gives up a handle, or passes null.
    unsafe { free(recipe) }
}

/// Compiles one `NARROWCAST_OP_` of a recipe. `input` is the `NARROWCAST_TYPE_` that is quantized; to dequantize,
/// the one that was. `options` may be null. Sets `*kernel` to a new handle, or to null if it fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn narrowcast_kernel_compile(
    recipe: *const RecipeHandle,
    operation: c_int,
    input: c_int,
    options: *const Options,
    kernel: *mut *mut KernelHandle,
) -> c_int {
    let compile = || {
        // SAFETY: the caller passes a live handle or null.
        let RecipeHandle(recipe) =
            unsafe { recipe.as_ref() }.ok_or_else(|| Failure::null("recipe"))?;
        let operation = choices::operation(operation)?;
        let input = choices::dtype(input)?;
        // SAFETY: the caller passes options or null.
        let CheckedOptions {
            output,
            packing,
            backend,
            scale_layout,
            outputs,
            is_grouped,
        } = unsafe { CheckedOptions::read(options, input) }?;
        let builder = Kernel::builder(recipe, operation, input)
            .output(output)
            .packing(packing)
            .backend(backend);
        let builder = builder
            .scale_layout(scale_layout)
            .outputs(outputs)
            .grouped(is_grouped);
        // Out of the cache, so that freeing the handle frees the code.
        Ok(KernelHandle {
            kernel: builder.cached(false).compile()?,
            operation,
            input,
            output,
        })
    };
    // SAFETY: the caller passes a place for a handle, or null.
    unsafe { create(kernel, "kernel", compile) }
}

/// The place in `extras` and `extra_strides` of the recipe's input or output with this name, or a negative status.
/// To ask for its size, add `NARROWCAST_EXTRA_0`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn narrowcast_kernel_extra(
    kernel: *const KernelHandle,
    name: *const c_char,
) -> c_int {
    // SAFETY: the caller passes a live handle and a C string, or null.
    let (kernel, name) = unsafe { (kernel.as_ref(), c_string(name)) };
    place_of(kernel, name, "input or output", |kernel| {
        let extras = kernel.kernel.extras();
        extras.iter().map(|extra| extra.name.as_str()).collect()
    })
}

/// The place in `fields` of the recipe's `store` with this name, or a negative status. To ask for its size, add
/// `NARROWCAST_FIELD_0`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn narrowcast_kernel_field(
    kernel: *const KernelHandle,
    name: *const c_char,
) -> c_int {
    // SAFETY: the caller passes a live handle and a C string, or null.
    let (kernel, name) = unsafe { (kernel.as_ref(), c_string(name)) };
    place_of(kernel, name, "stored field", |kernel| {
        kernel
            .kernel
            .recipe()
            .fields()
            .map(|field| field.0)
            .collect()
    })
}

/// Where a name is among the kernel's `names` of one kind, or a negative status.
fn place_of(
    kernel: Option<&KernelHandle>,
    name: Option<&std::ffi::CStr>,
    kind: &'static str,
    names: fn(&KernelHandle) -> Vec<&str>,
) -> c_int {
    let place = guard(|| {
        let names = names(kernel.ok_or_else(|| Failure::null("kernel"))?);
        let name = name.ok_or_else(|| Failure::null("name"))?.to_string_lossy();
        let unknown = || UnknownName::new(kind, &name, names.iter().copied()).to_string();
        let place = names.iter().position(|&own| own == name);
        place.ok_or_else(|| Failure::new(Status::UnknownBuffer, unknown()))
    });
    place.map_or_else(|status| status as c_int, |place| place as c_int)
}

/// The bytes that a buffer, such as `NARROWCAST_CODES`, takes for the shape, the groups and its own stride in `args`;
/// 0 if the kernel does not use it; or a negative status. It looks only at whether `group_ends` is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn narrowcast_kernel_bytes(
    kernel: *const KernelHandle,
    args: *const Args,
    buffer: c_int,
) -> i64 {
    let bytes = guard(|| {
        // SAFETY: the caller passes a live handle and arguments, or null.
        let (kernel, args) = unsafe { read_call(kernel, args) }?;
        let unknown = || {
            Failure::new(
                Status::UnknownBuffer,
                format!("there is no buffer {buffer}"),
            )
        };
        kernel.bytes(&args, Buffer::from_number(buffer).ok_or_else(unknown)?)
    });
    bytes.map_or_else(|status| status as i64, |bytes| bytes as i64)
}

/// Runs the kernel on at most `threads` threads, and returns when it is done: 0 means all, and 1 stays on the
/// calling thread. Each buffer of the operation must have the size that `narrowcast_kernel_bytes` gives, at any
/// alignment, and may be null if that is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn narrowcast_kernel_run(
    kernel: *const KernelHandle,
    args: *const Args,
    threads: usize,
) -> c_int {
    status_of(|| {
        // SAFETY: the caller passes a live handle and arguments, or null.
        let (kernel, args) = unsafe { read_call(kernel, args) }?;
        // SAFETY: the caller's buffers have the sizes that the kernel gives.
        unsafe { kernel.run(&args, threads) }
    })
}

/// Frees a kernel and its code. No call on it may be running. Null is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn narrowcast_kernel_free(kernel: *mut KernelHandle) {
    // SAFETY: the caller gives up a handle, or passes null.
    unsafe { free(kernel) }
}

fn status_of(call: impl FnOnce() -> Result<()>) -> c_int {
    guard(call).err().unwrap_or(Status::Ok) as c_int
}

unsafe fn create<T>(place: *mut *mut T, name: &str, make: impl FnOnce() -> Result<T>) -> c_int {
    status_of(|| {
        if place.is_null() {
            return Err(Failure::null(name));
        }
        // SAFETY: the place is valid, and need not be initialized.
        let store = |handle| unsafe { place.write(handle) };
        store(ptr::null_mut());
        store(Box::into_raw(Box::new(make()?)));
        Ok(())
    })
}

unsafe fn free<T>(handle: *mut T) {
    status_of(|| {
        if !handle.is_null() {
            // SAFETY: `create` made it, and nothing uses it any more.
            drop(unsafe { Box::from_raw(handle) });
        }
        Ok(())
    });
}

unsafe fn read_call<'a>(
    kernel: *const KernelHandle,
    args: *const Args,
) -> Result<(&'a KernelHandle, Args)> {
    // SAFETY: each is valid or null.
    unsafe {
        Ok((
            kernel.as_ref().ok_or_else(|| Failure::null("kernel"))?,
            growing::read(args, "args")?,
        ))
    }
}

unsafe fn c_string<'a>(text: *const c_char) -> Option<&'a CStr> {
    // SAFETY: it ends in a zero byte, and outlives the call.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })
}
