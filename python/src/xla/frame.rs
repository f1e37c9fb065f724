//! A safe view of the call frame that XLA passes to a handler.

use std::ffi::{CString, c_int, c_void};
use std::{ptr, slice};

use super::buffer::Buffer;
use super::c_api::{self, ApiVersion, ByteSpan, DataType, Versioned};
use crate::errors::Refusal;

/// Every pointer that it leads to is valid for `'a`.
#[derive(Clone, Copy)]
pub struct Frame<'a>(&'a c_api::CallFrame);

impl<'a> Frame<'a> {
    /// # Safety
    ///
    /// It must be the frame that XLA passed, and `'a` must end before the handler returns.
    pub unsafe fn new(frame: *const c_api::CallFrame) -> Self {
        // SAFETY: the caller's promise. Every version of the API has these fields.
        Self(unsafe { &*frame })
    }

    /// XLA may leave it out when it asks for metadata.
    fn api(self) -> Option<&'a c_api::Api> {
        // SAFETY: it is the frame's.
        unsafe { versioned(self.0.api) }.ok()
    }

    /// Answers, and gives `true`, if XLA only asks which version of the API the handler speaks.
    pub fn answer_metadata(self) -> Result<bool, Refusal> {
        let mut next = self.0.extensions;
        while !next.is_null() {
            // SAFETY: it is in the frame's list.
            let extension = unsafe { versioned(next) }?;
            if extension.kind == c_api::EXTENSION_METADATA {
                // SAFETY: the kind tells the struct.
                let metadata =
                    unsafe { versioned::<c_api::MetadataExtension>(next.cast()) }?.metadata;
                // SAFETY: it is the extension's.
                unsafe { versioned(metadata) }?;
                // SAFETY: it has these fields, and XLA passes it to have them written.
                unsafe {
                    (*metadata).api_version = self.common_version();
                    (*metadata).traits = 0;
                }
                return Ok(true);
            }
            next = extension.next;
        }
        Ok(false)
    }

    /// XLA refuses versions that are newer than its own, and in time those that are much older.
    fn common_version(self) -> ApiVersion {
        let oldest = c_api::OLDEST_MINOR_VERSION;
        let theirs = self.api().map_or(oldest, |api| api.version.minor);
        ApiVersion {
            struct_size: ApiVersion::SIZE,
            extensions: ptr::null(),
            major: c_api::MAJOR_VERSION,
            minor: theirs.clamp(oldest, c_api::NEWEST_MINOR_VERSION),
        }
    }

    /// Only at this stage do the buffers hold values.
    pub fn expect_execution(self) -> Result<(), Refusal> {
        if self.0.struct_size >= c_api::CallFrame::SIZE && self.0.stage == c_api::STAGE_EXECUTE {
            Ok(())
        } else {
            Err(unknown_api())
        }
    }

    pub fn arguments(self) -> Result<Vec<Buffer<'a>>, Refusal> {
        Self::buffers(&self.0.arguments, false)
    }

    pub fn results(self) -> Result<Vec<Buffer<'a>>, Refusal> {
        Self::buffers(&self.0.results, true)
    }

    fn buffers(list: &'a c_api::Buffers, is_result: bool) -> Result<Vec<Buffer<'a>>, Refusal> {
        // SAFETY: the list is the frame's, and has `count` of each.
        let (kinds, buffers) = unsafe {
            (
                items(list.kinds, list.count),
                items(list.buffers, list.count),
            )
        };
        let buffer = |(&kind, &raw)| {
            if kind != c_api::BUFFER {
                return Err(unknown_api());
            }
            // SAFETY: the kind tells the struct.
            let raw: &c_api::Buffer = unsafe { versioned(raw) }?;
            // SAFETY: it has `rank` dimensions. XLA lends the data for the call, row-major as JAX
            // asks by default, and keeps results apart from all else.
            unsafe { Buffer::new(raw.data, raw.dtype, items(raw.dims, raw.rank), is_result) }
        };
        kinds.iter().zip(buffers).map(buffer).collect()
    }

    fn attribute(self, name: &str, kind: c_int) -> Result<*const c_void, Refusal> {
        let list = &self.0.attributes;
        let named = |at| {
            // SAFETY: the list has `count` of each, and a name is a span.
            let (own_name, own_kind, value) = unsafe {
                (
                    bytes(*list.names.add(at)),
                    *list.kinds.add(at),
                    *list.values.add(at),
                )
            };
            (own_name == name.as_bytes() && own_kind == kind).then_some(value)
        };
        (0..list.count as usize)
            .find_map(named)
            .ok_or_else(|| no_attribute(name))
    }

    pub fn string(self, name: &str) -> Result<&'a str, Refusal> {
        let span = self.attribute(name, c_api::ATTRIBUTE_STRING)?;
        // SAFETY: an attribute of this kind is a span.
        str::from_utf8(unsafe { bytes(span.cast()) }).map_err(|_| no_attribute(name))
    }

    /// The bits of an `int64`, since JAX cannot write the upper half of `uint64` as an attribute.
    pub fn word(self, name: &str) -> Result<u64, Refusal> {
        let scalar = self.attribute(name, c_api::ATTRIBUTE_SCALAR)?;
        // SAFETY: an attribute of this kind is a scalar.
        let scalar = unsafe { &*scalar.cast::<c_api::Scalar>() };
        if scalar.dtype != DataType::S64 {
            return Err(no_attribute(name));
        }
        // SAFETY: a value of this type has 8 bytes.
        Ok(unsafe { scalar.value.cast::<u64>().read_unaligned() })
    }

    /// An error for the handler to return, which XLA then owns.
    pub fn error(self, code: c_int, message: &str) -> *mut c_void {
        let message = format!("narrowcast: {message}").replace('\0', " ");
        let message = CString::new(message).unwrap_or_default();
        let mut args = c_api::ErrorArgs {
            struct_size: c_api::ErrorArgs::SIZE,
            extensions: ptr::null(),
            message: message.as_ptr(),
            code,
        };
        // Metadata that stays unanswered has no valid version, so XLA still refuses the handler.
        self.api().map_or(ptr::null_mut(), |api| {
            // SAFETY: the arguments are complete, and XLA copies the message.
            unsafe { (api.create_error)(&raw mut args) }
        })
    }
}

/// The struct, if XLA's has all the fields that are read here.
///
/// # Safety
///
/// The pointer must be null, or point to some version of `T` that is valid for `'a`.
unsafe fn versioned<'a, T: Versioned>(pointer: *const T) -> Result<&'a T, Refusal> {
    // SAFETY: every version starts with its size.
    if pointer.is_null() || unsafe { *pointer.cast::<usize>() } < T::SIZE {
        return Err(unknown_api());
    }
    // SAFETY: the caller's promise, and it is long enough.
    Ok(unsafe { &*pointer })
}

/// # Safety
///
/// There must be `count` items that are valid for `'a`. Without any, `start` may be null.
unsafe fn items<'a, T>(start: *const T, count: i64) -> &'a [T] {
    match usize::try_from(count) {
        // SAFETY: the caller's promise.
        Ok(count @ 1..) => unsafe { slice::from_raw_parts(start, count) },
        _ => &[],
    }
}

/// # Safety
///
/// The span and its bytes must be valid for `'a`.
unsafe fn bytes<'a>(span: *const ByteSpan) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe { items((*span).start, (*span).length as i64) }
}

fn unknown_api() -> Refusal {
    Refusal::Runtime("XLA called the handler in a way that it does not know".into())
}

fn no_attribute(name: &str) -> Refusal {
    Refusal::Value(format!(
        "the attribute `{name}` is missing or of the wrong type"
    ))
}
