//! A thread's floating-point mode. PyTorch's `set_flush_denormal` and C programs that are linked
//! with `-Ofast` change it, and every result here is defined in the default one.

#![allow(unsafe_code, reason = "only an instruction reads or sets the mode")]

/// While it lives, the thread keeps subnormals, rounds to nearest and traps on nothing.
#[must_use]
pub struct DefaultFloatMode {
    /// The caller's mode, if that was not the default.
    saved: Option<usize>,
}

impl DefaultFloatMode {
    /// Sets the mode. The compiler knows of no modes, so it keeps in the guard's scope only what
    /// reads or writes memory.
    #[inline]
    pub fn enter() -> Self {
        let own = register::read();
        let saved = (own & register::CONTROL != register::DEFAULT).then_some(own);
        if saved.is_some() {
            register::write(own & !register::CONTROL | register::DEFAULT);
        }
        Self { saved }
    }
}

impl Drop for DefaultFloatMode {
    #[inline]
    fn drop(&mut self) {
        if let Some(own) = self.saved {
            register::write(own);
        }
    }
}

/// MXCSR. Its low six bits only record exceptions.
#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;

    pub const CONTROL: usize = 0xffc0;
    pub const DEFAULT: usize = 0x1f80;

    #[inline]
    pub fn read() -> usize {
        let mut bits = 0_u32;
        // SAFETY: it writes only these four bytes.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack, preserves_flags)) };
        bits as usize
    }

    pub fn write(bits: usize) {
        // SAFETY: the mode is the one that Rust assumes, or the one that the caller had.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &(bits as u32), options(nostack)) };
    }
}

/// FPCR.
#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    pub const CONTROL: usize = usize::MAX;
    pub const DEFAULT: usize = 0;

    #[inline]
    pub fn read() -> usize {
        let bits;
        // SAFETY: it only reads the register.
        unsafe { asm!("mrs {}, fpcr", out(reg) bits, options(nostack, preserves_flags)) };
        bits
    }

    pub fn write(bits: usize) {
        // SAFETY: the mode is the one that Rust assumes, or the one that the caller had.
        unsafe { asm!("msr fpcr, {}", in(reg) bits, options(nostack, preserves_flags)) };
    }
}

/// `frm`, the rounding mode. RISC-V neither flushes nor traps.
#[cfg(all(target_arch = "riscv64", unix))]
mod register {
    use std::arch::asm;

    pub const CONTROL: usize = 0b111;
    pub const DEFAULT: usize = 0;

    #[inline]
    pub fn read() -> usize {
        let bits;
        // SAFETY: it only reads the register, which every Unix requires of the CPU.
        unsafe { asm!("csrr {}, frm", out(reg) bits, options(nostack, preserves_flags)) };
        bits
    }

    pub fn write(bits: usize) {
        // SAFETY: the mode is the one that Rust assumes, or the one that the caller had.
        unsafe { asm!("csrw frm, {}", in(reg) bits, options(nostack)) };
    }
}

/// Other CPUs are taken to be in the default mode.
#[cfg(not(any(
    target_arch = "x86_64",
    target_arch = "aarch64",
    all(target_arch = "riscv64", unix)
)))]
mod register {
    pub const CONTROL: usize = 0;
    pub const DEFAULT: usize = 0;

    pub fn read() -> usize {
        DEFAULT
    }

    pub fn write(_: usize) {}
}
