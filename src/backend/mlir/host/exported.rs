//! Modules that hold a kernel's C functions beside its phases, for objects and for other compilers.

use std::slice;

use target_lexicon::OperatingSystem;

use super::cpu::{Cpu, Instructions};
use super::{lowered, phases, routines};
use crate::backend::Spec;
use crate::backend::entry::Exports;
use crate::backend::float_mode::Exchange;
use crate::backend::frames::Frames;
use crate::backend::machine::{Machine, Processor, X86Level};
use crate::backend::mlir::object::{self, Form};
use crate::backend::mlir::text::Builder;
use crate::name::Name;
use crate::{Backend, Result};

pub(in crate::backend) fn cpu_of(machine: &Machine) -> Cpu {
    Cpu::with(match machine.processor {
        Processor::X86(X86Level::V2) => Instructions::Sse41,
        Processor::X86(X86Level::V3) => Instructions::Avx2,
        Processor::X86(X86Level::V4) => Instructions::Avx512,
        Processor::Aarch64 => Instructions::Neon,
        Processor::Riscv64 => Instructions::Portable,
    })
}

/// What a module says of its machine. A function's attributes each end in a comma.
#[derive(Default)]
struct Attributes {
    of_module: String,
    flags: Option<&'static str>,
    of_phases: String,
    of_routines: String,
}

/// A module for any CPU that has this exchange, with no check of it, and the number of the operation's phases.
pub(crate) fn source(name: &Name, spec: &Spec, exchange: &Exchange) -> Result<(String, usize)> {
    let cpu = Cpu::with(Instructions::Portable);
    let exports = Exports::new(name, slice::from_ref(spec), None, &cpu.vectors())?;
    Ok((module(&exports, cpu, exchange, &Attributes::default()), exports.operations[0].phase_count()))
}

/// Only the phases name the CPU's vectors, so that a lesser CPU can still be told that it is one.
pub(in crate::backend) fn source_for(exports: &Exports, machine: &Machine) -> Result<String> {
    let of_module = format!(" attributes {{llvm.target_triple = \"{}\"}}", machine.llvm_triple());
    let mut attributes = Attributes { of_module, ..Attributes::default() };
    match machine.processor {
        Processor::X86(level) => attributes.of_phases = format!("target_cpu = \"{level}\", "),
        Processor::Aarch64 => {}
        // To LLVM, the triple alone means a CPU that cannot multiply, and an ABI without floats.
        Processor::Riscv64 => {
            let rv64gc = |more| {
                format!(r#"target_features = #llvm.target_features<["+m", "+a", "+f", "+d", "+c"{more}]>, "#)
            };
            (attributes.of_phases, attributes.of_routines) = (rv64gc(r#", "+v""#), rv64gc(""));
            attributes.flags = Some(r#"#llvm.mlir.module_flag<error, "target-abi", "lp64d">"#);
        }
    }
    if machine.triple.operating_system != OperatingSystem::Windows {
        attributes.of_phases += phases::PROBES;
    }
    let exchange = Exchange::of(machine.triple.architecture, Backend::Llvm)?;
    Ok(module(exports, cpu_of(machine), exchange, &attributes))
}

pub(in crate::backend) fn emit(
    exports: &Exports,
    machine: &Machine,
    form: Form,
) -> Result<(Vec<u8>, Frames)> {
    lowered(&source_for(exports, machine)?, |session, module| object::emit(session, module, machine, form))
}

fn module(exports: &Exports, cpu: Cpu, exchange: &Exchange, attributes: &Attributes) -> String {
    let Attributes { of_module, flags, of_phases, of_routines } = attributes;
    let mut b = Builder::default();
    b.region(format_args!("module{of_module}"), |b| {
        if let Some(flags) = flags {
            b.line(format_args!("llvm.module_flags [{flags}]"));
        }
        for (symbol, function) in exports.functions() {
            phases::write(b, cpu, &function, &format!("internal @{symbol}"), of_phases);
        }
        for routine in exports.routines() {
            routines::write(b, &routine, &format!("@{}", routine.name), of_routines, Some(exchange));
        }
    });
    b.finish()
}
