//! A function's shared memory, which its steps take in turn.

use std::cell::Cell;

use super::vendor::SHARED;
use crate::backend::mlir::text::{Builder, Value};

/// More would leave room for too few blocks. Steps past it wait at a barrier, and use the memory again.
const MOST_BYTES: usize = 24 << 10;

pub(super) struct Shared {
    name: String,
    /// The bytes that some thread may still be using.
    taken: Cell<usize>,
    bytes: Cell<usize>,
}

impl Shared {
    pub fn new(function: &str) -> Self {
        Self { name: format!("{function}_shared"), taken: Cell::new(0), bytes: Cell::new(0) }
    }

    /// Room that is the caller's until the next call, aligned to 16 bytes. The whole block must get here.
    pub fn take(&self, b: &mut Builder, bytes: usize) -> Value {
        if self.taken.get() + bytes > MOST_BYTES {
            self.release(b);
        }
        let first = self.taken.replace(self.taken.get() + bytes.next_multiple_of(16));
        self.bytes.set(self.bytes.get().max(self.taken.get()));
        let address = b.op(SHARED, format_args!("llvm.mlir.addressof @{} : {SHARED}", self.name));
        b.offset(address, first)
    }

    /// Waits until no thread uses any of it. A loop that takes room must end with this.
    pub fn release(&self, b: &mut Builder) {
        if self.taken.replace(0) > 0 {
            b.line("gpu.barrier");
        }
    }

    pub fn declare(self, b: &mut Builder) {
        let (name, bytes) = (self.name, self.bytes.get());
        if bytes > 0 {
            b.line(format_args!(
                "llvm.mlir.global internal @{name}() {{addr_space = 3 : i32, alignment = 16 : i64}} \
                 : !llvm.array<{bytes} x i8>"
            ));
        }
    }
}
