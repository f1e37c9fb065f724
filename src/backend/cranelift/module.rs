//! Defines a kernel's C functions and their phases in any Cranelift module.

use std::collections::HashMap;

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::{CompiledCode, Context, ir};
use cranelift_module::{FuncId, Linkage, Module, ModuleError};

use super::{phases, routines};
use crate::backend::entry::{Exports, Kind};
use crate::{Error, Result};

pub(super) fn failed(error: ModuleError) -> Error {
    Error::Compile(format!("{error:?}"))
}

pub(super) fn compiled(function: ir::Function, isa: &dyn TargetIsa, lists: bool) -> Result<CompiledCode> {
    let mut context = Context::for_function(function);
    context.set_disasm(lists);
    let code = context.compile(isa, &mut ControlPlane::default());
    code.cloned().map_err(|error| Error::Compile(error.inner.to_string()))
}

/// Returns each C function's name and id. Phases are compiled for `vectors`, and all else for the module's own
/// target, so that a lesser CPU can still be told that it is one.
pub(super) fn define(
    module: &mut dyn Module,
    exports: &Exports,
    vectors: &dyn TargetIsa,
) -> Result<Vec<(String, FuncId)>> {
    // Whatever can fail comes before the module changes.
    let (routines, mut code) = (exports.routines(), Vec::new());
    for operation in &exports.operations {
        let functions = phases::build(operation.spec, &operation.schedule, vectors.default_call_conv());
        for (&phase, function) in operation.phases().iter().zip(functions) {
            code.push((operation.symbol(phase), compiled(function, vectors, false)?));
        }
    }
    let mut names = routines.iter().map(|routine| &routine.name).chain(code.iter().map(|(name, _)| name));
    if let Some(taken) = names.find(|name| module.get_name(name).is_some()) {
        return Err(Error::Choice(format!("the module already has a symbol `{taken}`")));
    }

    let mut ids = HashMap::new();
    for (name, code) in code {
        let signature = routines::signature(module, &[Kind::Pointer, Kind::Word, Kind::Word], None);
        let id = module.declare_function(&name, Linkage::Local, &signature).map_err(failed)?;
        // A phase calls nothing and keeps its constants in its code, so it has no relocations.
        module
            .define_function_bytes(id, code.buffer.alignment.into(), code.code_buffer(), &[])
            .map_err(failed)?;
        ids.insert(name, id);
    }
    for routine in &routines {
        let function = routines::translate(module, routine, &ids)?;
        let id =
            module.declare_function(&routine.name, Linkage::Export, &function.signature).map_err(failed)?;
        module.define_function(id, &mut Context::for_function(function)).map_err(failed)?;
        ids.insert(routine.name.clone(), id);
    }
    Ok(routines.into_iter().map(|routine| (routine.name.clone(), ids[&routine.name])).collect())
}
