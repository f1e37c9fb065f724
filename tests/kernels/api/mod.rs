//! What the safe interface promises of buffers and threads. `tests/memory` checks what it promises of memory.

mod bounds;
mod errors;
mod threads;
