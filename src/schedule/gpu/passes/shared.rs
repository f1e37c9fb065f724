//! A function's shared memory, which its steps take in turn.

use std::cell::Cell;

use crate::loops::{Builder, Op, SHARED, Value};

/// The most shared memory of a block, so that enough blocks run at once. Steps past it wait at a
/// barrier, and use the memory again.
const MOST_BYTES: usize = 24 << 10;

pub(super) struct SharedMemory<'a> {
    b: &'a Builder,
    /// The bytes that some thread may still be using.
    taken: Cell<usize>,
    most_taken: Cell<usize>,
}

impl<'a> SharedMemory<'a> {
    pub fn new(b: &'a Builder) -> Self {
        Self {
            b,
            taken: Cell::new(0),
            most_taken: Cell::new(0),
        }
    }

    /// Room that is the caller's until the next call, aligned to 16 bytes. The whole block must get
    /// here.
    pub fn take(&self, bytes: usize) -> Value<'a> {
        if self.taken.get() + bytes > MOST_BYTES {
            self.release();
        }
        let first = self
            .taken
            .replace(self.taken.get() + bytes.next_multiple_of(16));
        self.most_taken
            .set(self.most_taken.get().max(self.taken.get()));
        self.b.op(Op::SharedMemory, &[], SHARED) + first
    }

    /// Room that stays the caller's, in a function whose threads share none of it.
    pub fn keep(&self, bytes: usize) -> Value<'a> {
        let first = self.most_taken.replace(self.most_taken.get() + bytes);
        self.b.op(Op::SharedMemory, &[], SHARED) + first
    }

    /// Waits until no thread uses shared memory. A loop that takes room must end with this.
    pub fn release(&self) {
        if self.taken.replace(0) > 0 {
            self.b.barrier();
        }
    }

    /// How much shared memory the function needs.
    pub fn bytes(&self) -> usize {
        self.most_taken.get()
    }
}
