//! Defines a kernel's C functions and their phases in any Cranelift module.

use std::collections::HashMap;

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::{CompiledCode, Context, ir};
use cranelift_module::{FuncId, Linkage, Module, ModuleReloc};

use super::{failed, phases, routines};
use crate::backend::entry::Exports;
use crate::backend::frames::Frames;
use crate::backend::phase::Function;
use crate::backend::routine::Routine;
use crate::{Error, Result};

pub(super) fn compiled<'a>(context: &'a mut Context, isa: &dyn TargetIsa) -> Result<&'a CompiledCode> {
    context
        .compile(isa, &mut ControlPlane::default())
        .map_err(|error| Error::Compile(error.inner.to_string()))
}

/// Records the frame of a function that has been compiled in this context.
fn record_frame(frames: &mut Frames, name: &str, context: &Context) {
    let layout = context.compiled_code().and_then(|code| code.buffer.frame_layout());
    frames.0.extend(layout.map(|layout| (name.to_owned(), layout.frame_to_fp_offset as usize)));
}

/// Declares the functions, and hands `take` each one's CLIF.
pub(super) fn each_local(
    module: &mut dyn Module,
    functions: Vec<(String, Function)>,
    mut take: impl FnMut(&mut dyn Module, &str, FuncId, Context) -> Result<()>,
) -> Result<HashMap<String, FuncId>> {
    let (mut ids, signature) = (HashMap::new(), routines::signature(module, Routine::PHASE_PARAMS, None));
    for (name, function) in functions {
        let function: ir::Function = match function {
            Function::Loops(schedule, kind) => phases::build(schedule, kind, signature.clone()),
            Function::Routine(routine) => routines::translate(module, &routine, &ids)?,
        };
        let id = module.declare_function(&name, Linkage::Local, &signature).map_err(failed)?;
        take(module, &name, id, Context::for_function(function))?;
        ids.insert(name, id);
    }
    Ok(ids)
}

/// They are compiled for `vectors`, whatever the module's own target is.
pub(super) fn define_locals(
    module: &mut dyn Module,
    functions: Vec<(String, Function)>,
    vectors: &dyn TargetIsa,
    frames: &mut Frames,
) -> Result<HashMap<String, FuncId>> {
    each_local(module, functions, |module, name, id, mut context| {
        let code = compiled(&mut context, vectors)?.buffer.clone();
        record_frame(frames, name, &context);
        let calls = code.relocs().iter().map(|call| ModuleReloc::from_mach_reloc(call, &context.func, id));
        module
            .define_function_bytes(id, code.alignment.into(), code.data(), &calls.collect::<Vec<_>>())
            .map_err(failed)
    })
}

/// Returns each C function's name and id. Phases are compiled for `vectors`, and all else for the module's own
/// target, so that a lesser CPU can still be told that it is one.
pub(super) fn define(
    module: &mut dyn Module,
    exports: &Exports,
    vectors: &dyn TargetIsa,
    frames: &mut Frames,
) -> Result<Vec<(String, FuncId)>> {
    let routines = exports.routines();
    let functions = exports.functions();
    let mut names =
        routines.iter().map(|routine| &routine.name).chain(functions.iter().map(|(name, _)| name));
    if let Some(taken) = names.find(|name| module.get_name(name).is_some()) {
        return Err(Error::Choice(format!("the module already has a symbol `{taken}`")));
    }

    let mut ids = define_locals(module, functions, vectors, frames)?;
    for routine in &routines {
        let function = routines::translate(module, routine, &ids)?;
        let id =
            module.declare_function(&routine.name, Linkage::Export, &function.signature).map_err(failed)?;
        let mut context = Context::for_function(function);
        module.define_function(id, &mut context).map_err(failed)?;
        record_frame(frames, &routine.name, &context);
        ids.insert(routine.name.clone(), id);
    }
    Ok(routines.into_iter().map(|routine| (routine.name.clone(), ids[&routine.name])).collect())
}
