//! What the handler uses of jaxlib's `include/xla/ffi/api/c_api.h`, versions 0.1 to 0.3.
//!
//! XLA adds fields only at the end of a struct, so some of these stop before the header's do. C's
//! enums are integers here, since XLA may pass values that are newer than this file.

use std::ffi::{c_char, c_int, c_void};
use std::mem::offset_of;

pub const MAJOR_VERSION: c_int = 0;
pub const OLDEST_MINOR_VERSION: c_int = 1;
pub const NEWEST_MINOR_VERSION: c_int = 3;

pub const EXTENSION_METADATA: c_int = 1;
pub const STAGE_EXECUTE: c_int = 3;
/// As the type of an argument, and of a result.
pub const BUFFER: c_int = 1;
pub const ATTRIBUTE_SCALAR: c_int = 3;
pub const ATTRIBUTE_STRING: c_int = 4;

pub const INVALID_ARGUMENT: c_int = 3;
pub const INTERNAL: c_int = 13;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct DataType(pub c_int);

impl DataType {
    pub const S64: Self = Self(5);
    pub const F16: Self = Self(10);
    pub const F32: Self = Self(11);
    pub const BF16: Self = Self(16);

    pub fn is_signed_integer(self) -> bool {
        matches!(self.0, 2..=5)
    }

    pub fn is_unsigned_integer(self) -> bool {
        matches!(self.0, 6..=9)
    }

    /// `None` for the types that no kernel takes.
    pub fn bits(self) -> Option<usize> {
        match self.0 {
            // S2, U2
            26 | 27 => Some(2),
            // S4, U4, F4E2M1FN
            21 | 22 | 32 => Some(4),
            // S8, U8, and the floats of 8 bits
            2 | 6 | 19 | 20 | 23..=25 | 28 | 29 | 33 => Some(8),
            // S16, U16, F16, BF16
            3 | 7 | 10 | 16 => Some(16),
            // S32, U32, F32
            4 | 8 | 11 => Some(32),
            // S64, U64
            5 | 9 => Some(64),
            _ => None,
        }
    }
}

/// A struct that starts with its `struct_size`.
pub trait Versioned {
    /// The end of its last field, as `XLA_FFI_STRUCT_SIZE` counts it.
    const SIZE: usize;
}

macro_rules! versioned {
    ($($name:ident ends with $last:ident: $type:ty;)*) => {$(
        impl Versioned for $name {
            const SIZE: usize = offset_of!($name, $last) + size_of::<$type>();
        }
    )*};
}

versioned! {
    Api ends with create_error: usize;
    ApiVersion ends with minor: c_int;
    Buffer ends with dims: usize;
    CallFrame ends with attributes: Attributes;
    ErrorArgs ends with code: c_int;
    Extension ends with next: usize;
    Metadata ends with traits: u32;
    MetadataExtension ends with metadata: usize;
}

#[repr(C)]
pub struct Extension {
    pub struct_size: usize,
    pub kind: c_int,
    pub next: *const Extension,
}

#[repr(C)]
pub struct MetadataExtension {
    pub base: Extension,
    pub metadata: *mut Metadata,
}

#[repr(C)]
pub struct Metadata {
    pub struct_size: usize,
    pub api_version: ApiVersion,
    pub traits: u32,
}

#[repr(C)]
pub struct ApiVersion {
    pub struct_size: usize,
    pub extensions: *const Extension,
    pub major: c_int,
    pub minor: c_int,
}

#[repr(C)]
pub struct Api {
    pub struct_size: usize,
    pub extensions: *const Extension,
    pub version: ApiVersion,
    pub internal_api: *const c_void,
    pub create_error: unsafe extern "C" fn(*mut ErrorArgs) -> *mut c_void,
}

#[repr(C)]
pub struct ErrorArgs {
    pub struct_size: usize,
    pub extensions: *const Extension,
    pub message: *const c_char,
    pub code: c_int,
}

#[repr(C)]
pub struct CallFrame {
    pub struct_size: usize,
    pub extensions: *const Extension,
    pub api: *const Api,
    pub context: *mut c_void,
    pub stage: c_int,
    pub arguments: Buffers,
    pub results: Buffers,
    pub attributes: Attributes,
}

/// `XLA_FFI_Args` and `XLA_FFI_Rets`.
#[repr(C)]
pub struct Buffers {
    pub struct_size: usize,
    pub extensions: *const Extension,
    pub count: i64,
    pub kinds: *const c_int,
    pub buffers: *const *const Buffer,
}

#[repr(C)]
pub struct Buffer {
    pub struct_size: usize,
    pub extensions: *const Extension,
    pub dtype: DataType,
    pub data: *mut u8,
    pub rank: i64,
    pub dims: *const i64,
}

#[repr(C)]
pub struct Attributes {
    pub struct_size: usize,
    pub extensions: *const Extension,
    pub count: i64,
    pub kinds: *const c_int,
    pub names: *const *const ByteSpan,
    pub values: *const *const c_void,
}

#[repr(C)]
pub struct ByteSpan {
    pub start: *const u8,
    pub length: usize,
}

#[repr(C)]
pub struct Scalar {
    pub dtype: DataType,
    pub value: *const c_void,
}
