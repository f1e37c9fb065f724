//! The functions that tell whether the CPU can run a kernel, and at which x86-64 level.

use std::collections::BTreeMap;

use crate::Result;
use crate::abi::Status;
use crate::loops::{Builder, CpuidRegister, Function, I32, I64, Op, POINTER, Value};
use crate::name::Name;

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
    X86(X86Check),
    /// The bits that Linux's `AT_HWCAP` must have set.
    Hwcap(usize),
}

/// The bits that `cpuid` and XCR0 must have set for an x86-64 level.
#[derive(Clone, Debug)]
pub(crate) struct X86Check {
    /// The level's number, such as 3 for x86-64-v3.
    pub level: usize,
    pub bits: Vec<CpuidBit>,
    pub saved_state: usize,
}

impl Check {
    pub(super) fn x86(&self) -> Option<&X86Check> {
        if let Self::X86(check) = self {
            Some(check)
        } else {
            None
        }
    }
}

/// `NAME_check_cpu`, and before it on x86-64 `NAME_x86_level`. `checks` has one for each level, from
/// the lowest up.
pub(super) fn functions(name: &Name, checks: &[&Check]) -> Result<Vec<Function>> {
    let Some(lowest) = checks.first() else {
        return Ok(Vec::new());
    };
    let b = &Builder::default();
    let levels = Vec::from_iter(checks.iter().filter_map(|check| check.x86()));
    let level = lowest.x86().map(|_| {
        b.exported(format!("{name}_x86_level"), ([], I32), |[]| {
            ask_x86(b, &levels)
        })
    });
    let check = b.exported(format!("{name}_check_cpu"), ([], I32), |[]| {
        let is_unsupported = match **lowest {
            Check::Nothing => b.word(0),
            Check::X86(_) => best_x86_level(b, name).is_less(0),
            Check::Hwcap(mask) => lacks(b.op(Op::AuxiliaryValue, &[b.word(AT_HWCAP)], I64), mask),
        };
        b.return_if(is_unsupported, Status::UnsupportedCpu);
        Status::Ok
    });
    level.into_iter().chain([check]).collect()
}

/// Calls `NAME_check_cpu`.
pub(super) fn cpu_status<'b>(b: &'b Builder, name: &Name) -> Value<'b> {
    b.op(Op::Call(format!("{name}_check_cpu")), &[], I32)
}

/// Calls `NAME_x86_level`.
pub(super) fn best_x86_level<'b>(b: &'b Builder, name: &Name) -> Value<'b> {
    b.op(Op::Call(format!("{name}_x86_level")), &[], I32)
}

fn lacks(bits: Value, mask: usize) -> Value {
    (bits & mask).is_not(mask)
}

/// The number of the last level before one that the CPU lacks, or the error. Under a hypervisor
/// `cpuid` takes microseconds, so the answer is kept.
fn ask_x86<'b>(b: &'b Builder, levels: &[&X86Check]) -> Value<'b> {
    let kept = b.op(Op::Static, &[], POINTER);
    let known = b.op(Op::AtomicLoad, &[kept], I64);
    b.return_if(known, known.unsigned(I32));
    let keep = |answer: Value<'b>| {
        b.op(Op::AtomicSwap, &[kept, answer], I64);
        answer.unsigned(I32)
    };
    let mut best = b.word(Status::UnsupportedCpu);
    for check in levels {
        let stop_if = |condition| b.when(condition, || b.leave(keep(best)));
        let mut masks: BTreeMap<(u32, CpuidRegister), usize> = BTreeMap::new();
        for bit in &check.bits {
            *masks.entry((bit.leaf, bit.register)).or_default() |= 1 << bit.bit;
        }
        for ((leaf, register), mask) in masks {
            let last_leaf = b.op(
                Op::Cpuid(leaf & EXTENDED_LEAVES, CpuidRegister::Eax),
                &[],
                I64,
            );
            stop_if(last_leaf.is_below(leaf as usize));
            stop_if(lacks(b.op(Op::Cpuid(leaf, register), &[], I64), mask));
        }
        // The bits above have shown that this instruction exists.
        if check.saved_state != 0 {
            stop_if(lacks(b.op(Op::SavedState, &[], I64), check.saved_state));
        }
        best = b.word(check.level);
    }
    keep(best)
}
