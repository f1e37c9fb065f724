//! Object files and listings, for any machine.

use cranelift_codegen::Context;
use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::Configurable;
use cranelift_module::default_libcall_names;
use cranelift_object::{ObjectBuilder, ObjectModule};

use super::failed;
use super::isa::{finish, with_vectors};
use super::module::{compiled, define, each_local};
use crate::backend::entry::Exports;
use crate::backend::frames::Frames;
use crate::backend::machine::{Machine, Processor, X86Level};
use crate::{Error, Result};

fn builder(machine: &Machine, features: &[&str]) -> Result<isa::Builder> {
    let mut builder =
        isa::lookup(machine.triple.clone()).map_err(|error| Error::Compile(error.to_string()))?;
    for feature in features {
        builder.enable(feature).map_err(|error| Error::Compile(error.to_string()))?;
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

fn empty_module(exports: &Exports, machine: &Machine) -> Result<ObjectModule> {
    let baseline = finish(builder(machine, &[])?, &[("opt_level", "speed"), ("is_pic", "true")]);
    let builder = ObjectBuilder::new(
        baseline.map_err(Error::Compile)?,
        exports.name.to_string(),
        default_libcall_names(),
    );
    Ok(ObjectModule::new(builder.map_err(failed)?))
}

pub(in crate::backend) fn object(
    exports: &Exports,
    machine: &Machine,
    frames: &mut Frames,
) -> Result<Vec<u8>> {
    let mut module = empty_module(exports, machine)?;
    define(&mut module, exports, &*vector_isa(machine)?, frames)?;
    module.finish().emit().map_err(|error| Error::Compile(error.to_string()))
}

/// What `list` makes of each function that has vector code.
fn listing(
    exports: &Exports,
    machine: &Machine,
    list: impl Fn(Context, &OwnedTargetIsa) -> Result<String>,
) -> Result<String> {
    let (isa, mut text) = (vector_isa(machine)?, String::new());
    each_local(&mut empty_module(exports, machine)?, exports.functions(), |_, name, _, context| {
        text += &format!("; {name}\n{}\n", list(context, &isa)?);
        Ok(())
    })?;
    Ok(text)
}

pub(in crate::backend) fn clif(exports: &Exports, machine: &Machine) -> Result<String> {
    listing(exports, machine, |context, _| Ok(context.func.to_string()))
}

pub(in crate::backend) fn assembly(exports: &Exports, machine: &Machine) -> Result<String> {
    listing(exports, machine, |mut context, isa| {
        context.set_disasm(true);
        Ok(compiled(&mut context, &**isa)?.vcode.clone().unwrap_or_default())
    })
}
