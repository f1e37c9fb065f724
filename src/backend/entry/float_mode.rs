//! Finds out whether the thread is in the default floating-point mode. Cranelift can neither read nor set it, so three
//! sums tell.

use crate::abi::Status;
use crate::backend::routine::{Inst, Routine, Word};
use crate::name::Name;

/// Two f32 lanes in a word.
const fn lanes(low: u32, high: u32) -> usize {
    (low as u64 | (high as u64) << 32) as usize
}

/// No dot follows the name, since LLVM reserves `llvm.`.
fn symbol(kernel: &Name) -> String {
    format!("{kernel}_mode.add")
}

/// Adds the second vector at an address to the first. It is called as a phase is, since only those may use vectors.
pub(super) fn adder(kernel: &Name) -> Routine {
    Routine::phase(symbol(kernel), |[memory, ..]| {
        memory.store(0, 16, memory.load_bytes(0, 16).add_floats(memory.load_bytes(16, 16)));
    })
}

/// Leaves the routine in any other mode. `unknown` is any word that no compiler can know, so that none folds the sums.
pub(super) fn require_default(kernel: &Name, unknown: Word) {
    // From 2^24 on, a step is 2.
    const LARGE: u32 = 16_777_216_f32.to_bits();
    let (w, subnormal) = (unknown.w, unknown & 0xff | 1);
    let (large, memory) = (subnormal | LARGE as usize, w.frame(32));
    let terms =
        [subnormal, large * lanes(1, 1), subnormal, w.word(lanes(0.5_f32.to_bits(), 1.5_f32.to_bits()))];
    for (position, term) in terms.into_iter().enumerate() {
        memory.store(8 * position, 8, term);
    }
    let zero = w.word(0).id;
    w.push(Inst::Phase(symbol(kernel), [memory.id, zero, zero]));
    let flushes = memory.load(0).is_not(subnormal * 2);
    let rounds_otherwise = memory.load(8).is_not(terms[1] + lanes(0, 1));
    w.leave_if(flushes | rounds_otherwise, Status::FloatMode);
}
