//! The function that tells whether the CPU can run a kernel.

use std::collections::BTreeMap;

use crate::Result;
use crate::abi::Status;
use crate::loops::{Builder, CpuidRegister, Function, I32, I64, Op, POINTER, Value};

const AT_HWCAP: usize = 16;
const EXTENDED_LEAVES: u32 = 0x8000_0000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct CpuidBit {
    pub leaf: u32,
    pub register: CpuidRegister,
    pub bit: u32,
}

/// What a kernel asks before it runs vector code.
#[derive(Clone, Debug)]
pub(crate) enum Check {
    Nothing,
    /// The bits that `cpuid` and XCR0 must have set.
    Cpuid {
        bits: Vec<CpuidBit>,
        saved_state: usize,
    },
    /// The bits that Linux's `AT_HWCAP` must have set.
    Hwcap(usize),
}

pub(super) fn function(name: String, check: &Check) -> Result<Function> {
    let b = &Builder::default();
    b.exported(name, ([], I32), |[]| {
        match check {
            Check::Nothing => {}
            Check::Cpuid { bits, saved_state } => ask_x86(b, bits, *saved_state),
            Check::Hwcap(mask) => {
                require(b.op(Op::AuxiliaryValue, &[b.word(AT_HWCAP)], I64), *mask)
            }
        }
        Status::Ok
    })
}

fn require(bits: Value, mask: usize) {
    bits.b
        .return_if((bits & mask).is_not(mask), Status::UnsupportedCpu);
}

/// Under a hypervisor `cpuid` takes microseconds, so a good answer is kept.
fn ask_x86(b: &Builder, bits: &[CpuidBit], saved_state: usize) {
    let has_passed = b.op(Op::Static, &[], POINTER);
    b.return_if(b.op(Op::AtomicLoad, &[has_passed], I64), Status::Ok);
    let mut masks: BTreeMap<(u32, CpuidRegister), usize> = BTreeMap::new();
    for &CpuidBit {
        leaf,
        register,
        bit,
    } in bits
    {
        *masks.entry((leaf, register)).or_default() |= 1 << bit;
    }
    for ((leaf, register), mask) in masks {
        let last_leaf = b.op(
            Op::Cpuid(leaf & EXTENDED_LEAVES, CpuidRegister::Eax),
            &[],
            I64,
        );
        b.return_if(last_leaf.is_below(leaf as usize), Status::UnsupportedCpu);
        require(b.op(Op::Cpuid(leaf, register), &[], I64), mask);
    }
    // The bits above have shown that this instruction exists.
    if saved_state != 0 {
        require(b.op(Op::SavedState, &[], I64), saved_state);
    }
    b.op(Op::AtomicSwap, &[has_passed, b.word(1)], I64);
}
