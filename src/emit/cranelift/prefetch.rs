//! Prefetch instructions, which CLIF lacks.
//!
//! A prefetch is translated as a load whose result nothing uses, under a trap code of its own.
//! Cranelift reports where such loads end up, and each is then overwritten by the prefetch
//! instruction that has the same length and address.

use cranelift_codegen::CompiledCode;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, TrapCode, Value};
use cranelift_frontend::FunctionBuilder;
use target_lexicon::Architecture;

use crate::{Error, Result};

const MARK: TrapCode = TrapCode::unwrap_user(1);

pub(super) fn is_supported(architecture: Architecture) -> bool {
    matches!(
        architecture,
        Architecture::X86_64 | Architecture::Aarch64(_)
    )
}

/// Emits the load that stands for a prefetch.
pub(super) fn mark(
    b: &mut FunctionBuilder,
    architecture: Architecture,
    address: Value,
    offset: i32,
) {
    let flags = MemFlagsData::new().with_trap_code(Some(MARK));
    if architecture == Architecture::X86_64 {
        b.ins().uload8(I64, flags, address, offset);
    } else {
        b.ins().load(I64, flags, address, offset);
    }
}

/// A function's machine code, with a prefetch for each [marked](mark) load.
pub(super) fn patched(code: &CompiledCode, architecture: Architecture) -> Result<Vec<u8>> {
    let mut bytes = code.buffer.data().to_vec();
    for trap in code.buffer.traps().iter().filter(|trap| trap.code == MARK) {
        match (architecture, &mut bytes[trap.offset as usize..]) {
            // `movzx REGISTER, BYTE [ADDRESS]` becomes `prefetcht0 [ADDRESS]`.
            (Architecture::X86_64, [rex @ 0x40..=0x4f, 0x0f, opcode @ 0xb6, modrm, ..]) => {
                *rex &= 0b0100_0011;
                *opcode = 0x18;
                *modrm = *modrm & 0b1100_0111 | 0b0000_1000;
            }
            // `ldr REGISTER, [ADDRESS]` becomes `prfm pldl1keep, [ADDRESS]`, in any of its forms.
            (Architecture::Aarch64(_), [register, _, opcode @ 0x40..=0x7f, 0xf8 | 0xf9, ..]) => {
                *register &= 0b1110_0000;
                *opcode ^= 0b1100_0000;
            }
            _ => {
                return Err(Error::Compile(
                    "Cranelift has made an unknown load for a prefetch".into(),
                ));
            }
        }
    }
    Ok(bytes)
}
