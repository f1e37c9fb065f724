//! The routine that tells whether the CPU can run a kernel.

use std::collections::BTreeMap;

use crate::abi::Status;
use crate::backend::routine::{Inst, Kind, Register, Routine, Word, Writer};

const AT_HWCAP: usize = 16;
const EXTENDED_LEAVES: u32 = 0x8000_0000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct CpuidBit {
    pub leaf: u32,
    pub register: Register,
    pub bit: u32,
}

/// What a kernel asks before it runs vector code.
#[derive(Clone, Debug)]
pub(crate) enum Check {
    Nothing,
    /// These bits of `cpuid`, and these of XCR0.
    Cpuid {
        bits: Vec<CpuidBit>,
        saved_state: usize,
    },
    /// These bits of Linux's `AT_HWCAP`.
    Hwcap(usize),
}

pub(super) fn routine(name: String, check: &Check) -> Routine {
    Routine::new(name, (&[], Kind::Int), |w, []| {
        match check {
            Check::Nothing => {}
            Check::Cpuid { bits, saved_state } => ask_x86(w, bits, *saved_state),
            Check::Hwcap(mask) => require(w.push(Inst::AuxiliaryValue(w.word(AT_HWCAP).id)), *mask),
        }
        w.word(Status::Ok)
    })
}

fn require(bits: Word, mask: usize) {
    bits.w.leave_if((bits & mask).is_not(mask), Status::UnsupportedCpu);
}

/// Under a hypervisor `cpuid` takes microseconds, so a good answer is kept.
fn ask_x86(w: &Writer, bits: &[CpuidBit], saved_state: usize) {
    w.leave_if(w.push(Inst::Recall), Status::Ok);
    let mut masks: BTreeMap<(u32, Register), usize> = BTreeMap::new();
    for &CpuidBit { leaf, register, bit } in bits {
        *masks.entry((leaf, register)).or_default() |= 1 << bit;
    }
    for ((leaf, register), mask) in masks {
        let last_leaf = w.push(Inst::Cpuid(leaf & EXTENDED_LEAVES, Register::Eax));
        w.leave_if(last_leaf.is_below(leaf as usize), Status::UnsupportedCpu);
        require(w.push(Inst::Cpuid(leaf, register)), mask);
    }
    // The bits above have shown that this instruction exists.
    if saved_state != 0 {
        require(w.push(Inst::SavedState), saved_state);
    }
    w.push(Inst::Remember(w.word(1).id));
}
