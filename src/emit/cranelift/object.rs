//! Object files and listings, for any machine.

use cranelift_codegen::Context;
use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::Configurable;
use cranelift_module::default_libcall_names;
use cranelift_object::{ObjectBuilder, ObjectModule};

use super::isa::{finish, with_vectors};
use super::linker::failed;
use super::module::{compiled, define, each_function};
use crate::emit::machine::{Machine, Processor, X86Level};
use crate::loops::{Function, Linkage};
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

fn vector_isa(machine: &Machine) -> Result<OwnedTargetIsa> {
    let features = match machine.processor {
        Processor::X86(X86Level::V2) => &[X86Level::V2.name()][..],
        // Cranelift's own levels leave AVX out, and it uses AVX2 only with that.
        Processor::X86(level) => &[level.name(), "has_avx"],
        Processor::Aarch64 => &[],
        Processor::Riscv64 => &["has_v", "zvl128b"],
    };
    with_vectors(builder(machine, features)?).map_err(Error::Compile)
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

pub(in crate::emit) fn object(
    name: &Name,
    functions: &[Function],
    machine: &Machine,
) -> Result<(Vec<u8>, Frames)> {
    let mut module = empty_module(name, machine)?;
    let (_, frames) = define(&mut module, functions, &*vector_isa(machine)?)?;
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
    functions: &[Function],
    machine: &Machine,
    is_assembly: bool,
) -> Result<String> {
    let isa = vector_isa(machine)?;
    let mut text = String::new();
    each_function(
        &mut empty_module(name, machine)?,
        functions,
        |_, function, _, mut context: Context| {
            if function.linkage == Linkage::Local {
                context.set_disasm(true);
                let body = if is_assembly {
                    compiled(&mut context, &*isa)?.vcode.clone()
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
