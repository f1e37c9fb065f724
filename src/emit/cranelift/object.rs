//! Object files and listings, for any machine.

use cranelift_codegen::Context;
use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::Configurable;
use cranelift_module::default_libcall_names;
use cranelift_object::{ObjectBuilder, ObjectModule};

use super::isa::{finish, with_vectors};
use super::linker::failed;
use super::module::{compiled, define_each, each_function};
use crate::emit::machine::{Machine, Processor, X86Level};
use crate::emit::program::Program;
use crate::loops::Linkage;
use crate::name::Name;
use crate::schedule::cpu::Frames;
use crate::{Error, Result};

fn builder(machine: &Machine, features: &[&str]) -> Result<isa::Builder> {
    let mut builder =
        isa::lookup(machine.triple.clone()).map_err(|error| Error::Compile(error.to_string()))?;
    for feature in features {
        builder
            .enable(feature)
            .map_err(|error| Error::Compile(error.to_string()))?;
    }
    Ok(builder)
}

pub(in crate::emit) fn vector_isa(machine: &Machine) -> Result<OwnedTargetIsa> {
    let features = match machine.processor {
        Processor::X86(X86Level::V2) => &[X86Level::V2.name()][..],
        // Cranelift's own levels leave AVX out, and it uses AVX2 only with that.
        Processor::X86(level) => &[level.name(), "has_avx"],
        Processor::Aarch64 | Processor::Wasm32 => &[],
        Processor::Riscv64 => &["has_v", "zvl128b"],
    };
    with_vectors(builder(machine, features)?).map_err(Error::Compile)
}

fn vector_isas(program: &Program) -> Result<Vec<OwnedTargetIsa>> {
    program.machines.iter().map(vector_isa).collect()
}

fn empty_module(name: &Name, machine: &Machine) -> Result<ObjectModule> {
    let baseline = finish(
        builder(machine, &[])?,
        &[("opt_level", "speed"), ("is_pic", "true")],
    );
    let builder = ObjectBuilder::new(
        baseline.map_err(Error::Compile)?,
        name.to_string(),
        default_libcall_names(),
    );
    Ok(ObjectModule::new(builder.map_err(failed)?))
}

pub(in crate::emit) fn object(name: &Name, program: &Program) -> Result<(Vec<u8>, Frames)> {
    let mut module = empty_module(name, &program.machines[0])?;
    let isas = vector_isas(program)?;
    let (_, frames) = define_each(&mut module, &program.functions, |function| {
        &*isas[program.level_of(function)]
    })?;
    Ok((
        module
            .finish()
            .emit()
            .map_err(|error| Error::Compile(error.to_string()))?,
        frames,
    ))
}

/// The CLIF of each function that has vector code, or with `is_assembly` its instructions.
pub(in crate::emit) fn listing(
    name: &Name,
    program: &Program,
    is_assembly: bool,
) -> Result<String> {
    let isas = vector_isas(program)?;
    let mut text = String::new();
    each_function(
        &mut empty_module(name, &program.machines[0])?,
        &program.functions,
        |_, function, _, mut context: Context| {
            if function.linkage == Linkage::Local {
                context.set_disasm(true);
                let body = if is_assembly {
                    let isa = &*isas[program.level_of(function)];
                    compiled(&mut context, isa)?.vcode.clone()
                } else {
                    Some(context.func.to_string())
                };
                text += &format!("; {}\n{}\n", function.name, body.unwrap_or_default());
            }
            Ok(())
        },
    )?;
    Ok(text)
}
