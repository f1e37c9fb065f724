//! The instructions with which generated code changes its thread's floating-point mode.
//!
//! Each CPU has one *exchange*: it takes a mode in a 64-bit word, sets it, and gives the mode that
//! the thread had. Zero is the default mode, so `exchange(exchange(0))` brackets a kernel. The
//! flags that record exceptions are no part of a mode.

use target_lexicon::{Aarch64Architecture, Architecture};

use crate::{Backend, Error, Result};

/// One CPU's exchange, for each code generator.
#[derive(Debug)]
#[cfg_attr(
    not(feature = "embed-mlir"),
    allow(dead_code, reason = "only LLVM has an assembler")
)]
pub(crate) struct Exchange {
    /// LLVM's inline assembly, with the result in `$0` and the operand in `$1`.
    pub assembly: &'static [&'static str],
    /// LLVM's constraint for the condition flags, if the assembly changes them.
    pub clobbers: &'static [&'static str],
    /// A whole function in System V's convention, since CLIF has no such instruction.
    pub code: &'static [&'static [u8]],
}

impl Exchange {
    /// The exchange for an architecture. `backend` is only named in the error.
    pub fn of(architecture: Architecture, backend: Backend) -> Result<&'static Self> {
        match architecture {
            Architecture::X86_64 | Architecture::X86_64h => Ok(&X86_64),
            Architecture::Aarch64(Aarch64Architecture::Aarch64) => Ok(&AARCH64),
            Architecture::Riscv64(_) => Ok(&RISCV64),
            other => {
                let reason = format!("it cannot set the floating-point mode of {other}");
                Err(Error::Unavailable { backend, reason })
            }
        }
    }
}

/// A mode is the control bits of MXCSR that differ from the default, 0x1f80. Writing the register
/// is slow, so an equal mode skips that.
const X86_64: Exchange = Exchange {
    assembly: &[
        // The function around it may keep values in the 128 bytes below the stack pointer.
        "lea -136(%rsp), %rsp",
        "stmxcsr (%rsp)",
        "mov (%rsp), ${0:k}",
        "xor $$0x1f80, ${0:k}",
        "and $$0xffc0, ${0:k}",
        "cmp ${0:k}, ${1:k}",
        "je 2f",
        "xor ${0:k}, (%rsp)",
        "xor ${1:k}, (%rsp)",
        "ldmxcsr (%rsp)",
        "2: lea 136(%rsp), %rsp",
    ],
    clobbers: &["~{flags}"],
    code: &[
        &[0x50],                         // push rax
        &[0x0f, 0xae, 0x1c, 0x24],       // stmxcsr [rsp]
        &[0x8b, 0x04, 0x24],             // mov eax, [rsp]
        &[0x35, 0x80, 0x1f, 0x00, 0x00], // xor eax, 0x1f80
        &[0x25, 0xc0, 0xff, 0x00, 0x00], // and eax, 0xffc0
        &[0x31, 0xc7],                   // xor edi, eax
        &[0x74, 0x07],                   // jz to the pop
        &[0x31, 0x3c, 0x24],             // xor [rsp], edi
        &[0x0f, 0xae, 0x14, 0x24],       // ldmxcsr [rsp]
        &[0x59],                         // pop rcx
        &[0xc3],                         // ret
    ],
};

/// A mode is the value of FPCR. Writing it is slow, so an equal mode skips that.
const AARCH64: Exchange = Exchange {
    assembly: &[
        "mrs $0, fpcr",
        "cmp $0, $1",
        "b.eq 2f",
        "msr fpcr, $1",
        "2:",
    ],
    clobbers: &["~{cc}"],
    code: &[
        &0xd503_245f_u32.to_le_bytes(), // bti c
        &0xd53b_4401_u32.to_le_bytes(), // mrs x1, fpcr
        &0xeb01_001f_u32.to_le_bytes(), // cmp x0, x1
        &0x5400_0040_u32.to_le_bytes(), // b.eq to the mov
        &0xd51b_4400_u32.to_le_bytes(), // msr fpcr, x0
        &0xaa01_03e0_u32.to_le_bytes(), // mov x0, x1
        &0xd65f_03c0_u32.to_le_bytes(), // ret
    ],
};

/// A mode is `frm`, the rounding mode. RISC-V neither flushes nor traps.
const RISCV64: Exchange = Exchange {
    assembly: &["csrrw $0, 2, $1"],
    clobbers: &[],
    code: &[
        &0x0025_1573_u32.to_le_bytes(), // fsrm a0, a0
        &0x0000_8067_u32.to_le_bytes(), // ret
    ],
};
