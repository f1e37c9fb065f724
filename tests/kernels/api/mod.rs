//! What the safe interface promises of buffers and threads. `tests/memory` checks what it promises
//! of memory.

mod blocks;
mod bounds;
mod errors;
#[cfg(target_arch = "x86_64")]
mod float_mode;
mod results;
mod threads;
