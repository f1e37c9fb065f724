//! Calls embedded code on a thread that flushes subnormals and rounds toward zero.

use std::arch::asm;

use narrowcast::{Dtype, KernelBuilder, Operation};

use crate::embed::cases::kernel;

const HOSTILE: u32 = 0xffc0;

/// One tile of NF4. Its least divisor is subnormal, so where that is flushed, zeros get another
/// code.
pub const TILE: usize = 64;

pub fn nf4() -> KernelBuilder {
    kernel("bitsandbytes/nf4", Operation::Quantize, Dtype::F32)
}

fn exchange(mode: u32) -> u32 {
    let mut old = 0_u32;
    // SAFETY: this is what a caller in C does, and no Rust code computes floats before the mode is
    // restored.
    unsafe {
        asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut old, in(reg) &mode, options(nostack))
    };
    old & 0xffc0
}

/// The call must leave the mode as it was.
pub fn in_hostile_mode<T>(call: impl FnOnce() -> T) -> T {
    let usual = exchange(HOSTILE);
    let result = call();
    assert_eq!(exchange(usual), HOSTILE);
    result
}

/// What a function of the addresses of the values, the codes and the scale makes of a tile of
/// zeros.
///
/// # Safety
///
/// The code must be such a function for [`nf4`].
pub unsafe fn codes_of_zeros(code: *const u8) -> [u8; TILE / 2] {
    type Quantize = extern "C" fn(&[f32; TILE], &mut [u8; TILE / 2], &mut f32);
    // SAFETY: the caller's promise.
    let quantize = unsafe { std::mem::transmute::<*const u8, Quantize>(code) };
    let mut codes = [0xa5; TILE / 2];
    in_hostile_mode(|| quantize(&[0.0; TILE], &mut codes, &mut 0.0));
    codes
}
