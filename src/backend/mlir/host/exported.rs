//! Modules that hold a kernel's C functions beside its phases, for objects and for other compilers.

use narrowcast_ir::internal::Target;
use target_lexicon::OperatingSystem;

use super::cpu::{Cpu, Instructions};
use super::{lowered, phases, routines, schedule};
use crate::Result;
use crate::backend::Spec;
use crate::backend::entry::Exports;
use crate::backend::mlir::object::{self, Form};
use crate::backend::mlir::text::Builder;
use crate::machine::{Machine, Processor, X86Level};
use crate::name::Name;
use crate::schedule::Schedule;

fn cpu_of(machine: &Machine) -> Cpu {
    Cpu::with(match machine.processor {
        Processor::X86(X86Level::V2) => Instructions::Sse41,
        Processor::X86(X86Level::V3) => Instructions::Avx2,
        Processor::X86(X86Level::V4) => Instructions::Avx512,
        Processor::Aarch64 => Instructions::Neon,
        Processor::Riscv64 => Instructions::Portable,
    })
}

pub(in crate::backend) fn target_of(machine: &Machine) -> Target {
    cpu_of(machine).target()
}

pub(in crate::backend) fn schedule_for(spec: &Spec, machine: &Machine) -> Result<Schedule> {
    schedule(spec, cpu_of(machine))
}

/// A module for any 64-bit little-endian CPU, with no check of it.
pub(crate) fn source(name: &Name, specs: &[Spec]) -> Result<String> {
    let cpu = Cpu::with(Instructions::Portable);
    Ok(module(&Exports::new(name, specs, None, |spec| schedule(spec, cpu))?, cpu, ("", "")))
}

/// Only the phases name the CPU's features, so that a lesser CPU can still be told that it is one.
pub(in crate::backend) fn source_for(exports: &Exports, machine: &Machine) -> String {
    let features = match machine.processor {
        Processor::X86(level) => format!("target_cpu = \"{level}\", "),
        Processor::Aarch64 => String::new(),
        Processor::Riscv64 => {
            r#"target_features = #llvm.target_features<["+m", "+a", "+f", "+d", "+c", "+v"]>, "#.into()
        }
    };
    let probes =
        if machine.triple.operating_system == OperatingSystem::Windows { "" } else { phases::PROBES };
    let triple = format!(" attributes {{llvm.target_triple = \"{}\"}}", machine.llvm_triple());
    module(exports, cpu_of(machine), (&triple, &(features + probes)))
}

pub(in crate::backend) fn emit(exports: &Exports, machine: &Machine, form: Form) -> Result<Vec<u8>> {
    lowered(&source_for(exports, machine), |session, module| object::emit(session, module, machine, form))
}

fn module(exports: &Exports, cpu: Cpu, (of_module, of_phases): (&str, &str)) -> String {
    let mut b = Builder::default();
    b.region(format_args!("module{of_module}"), |b| {
        for operation in &exports.operations {
            for &kind in operation.phases() {
                let head = format!("internal @{}", operation.symbol(kind));
                phases::write(b, (operation.spec, &operation.schedule, cpu), kind, &head, of_phases);
            }
        }
        exports.routines().iter().for_each(|routine| routines::write(b, routine));
    });
    b.finish()
}
