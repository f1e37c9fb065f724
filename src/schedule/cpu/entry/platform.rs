//! What the C functions must know of their callers. On wasm32 they copy the arguments into the
//! 64-bit layout first, so that all other code knows only that one.

use std::mem::offset_of;

use super::shape::check_size;
use crate::abi::{Args, FIELDS, Status, Width};
use crate::loops::{Builder, I32, I64, Op, Type, Value};

/// The largest object that C and Rust allow with 32-bit pointers.
const MAX_BYTES_IN_32_BITS: usize = i32::MAX as usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Platform {
    /// A CPU with 64-bit pointers, whose threads each have a floating-point mode.
    Native,
    #[cfg_attr(
        not(feature = "aot"),
        allow(dead_code, reason = "only objects are compiled for it")
    )]
    Wasm32,
}

impl Platform {
    pub fn width(self) -> Width {
        match self {
            Self::Native => Width::Bits64,
            Self::Wasm32 => Width::Bits32,
        }
    }

    /// The address of the caller's arguments as an [`Args`]. It may leave the function.
    pub(super) fn arguments(self, given: Value) -> Value {
        let width = self.width();
        if width == Width::Bits64 {
            return given;
        }
        let b = given.b;
        b.return_if(given.is(0), Status::NullPointer);
        let size = given.load(I32).unsigned(I64);
        check_size(given, size, width);
        let args = b.stack(size_of::<Args>()).cast(I64);
        for field in FIELDS {
            let bytes = width.entry_bytes(field);
            for entry in 0..field.entries {
                let offset = width.offset(field.offset) + entry * bytes;
                let load = |at: Value<'_>| (given + at).load(Type::of_bytes(bytes)).unsigned(I64);
                let value = if field.offset == offset_of!(Args, size) {
                    b.word(size_of::<Args>())
                } else if field.offset < Args::FIRST_SIZE {
                    load(b.word(offset))
                } else {
                    // A field past `size` counts as zero. In its place the load reads `size` itself.
                    let is_covered = size.is_at_least(offset + bytes);
                    is_covered.select(load(is_covered.select(offset, 0)), 0)
                };
                args.set_field(field.offset + entry * size_of::<u64>(), value);
            }
        }
        args
    }

    /// Leaves the function if the caller cannot have a buffer of this size. With 64-bit pointers,
    /// the shape's own checks have seen to that.
    pub(super) fn check_addressable(self, bytes: Value) {
        if self.width() == Width::Bits32 {
            let most = bytes.b.word(MAX_BYTES_IN_32_BITS);
            bytes.b.return_if(most.is_below(bytes), Status::TooLarge);
        }
    }

    /// Runs `body` in the default floating-point mode, and restores the caller's. It must not leave
    /// the function.
    pub(super) fn in_default_mode(self, b: &Builder, body: impl FnOnce()) {
        // WebAssembly has no other mode.
        if self == Self::Wasm32 {
            return body();
        }
        let callers = b.op(Op::ExchangeFloatMode, &[b.word(0)], I64);
        body();
        b.op(Op::ExchangeFloatMode, &[callers], I64);
    }
}
