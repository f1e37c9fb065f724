//! Defines a kernel's functions in any Cranelift module.

use std::collections::HashMap;

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{self, AbiParam, InstBuilder, Signature, UserFuncName};
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::{CompiledCode, Context};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_module::{FuncId, Module, ModuleReloc};

use super::linker::{Linker, failed};
use super::prefetch;
use super::translate::{clif_types, translate};
use crate::loops::{Function, Linkage, Operand};
use crate::schedule::cpu::Frames;
use crate::{Error, Result};

pub(super) fn compiled<'a>(
    context: &'a mut Context,
    isa: &dyn TargetIsa,
) -> Result<&'a CompiledCode> {
    context
        .compile(isa, &mut ControlPlane::default())
        .map_err(|error| Error::Compile(format!("{:?}", error.inner)))
}

fn to_clif(
    module: &mut dyn Module,
    function: &Function,
    callees: &HashMap<String, FuncId>,
) -> Result<ir::Function> {
    let abi = |operands: &[Operand]| {
        Vec::from_iter(
            operands
                .iter()
                .flat_map(|own| clif_types(own.ty))
                .map(AbiParam::new),
        )
    };
    // RISC-V's callers count on an `int` coming back with its sign extended.
    let extended = |result: AbiParam| {
        if result.value_type == I32 {
            result.sext()
        } else {
            result
        }
    };
    let signature = Signature {
        params: abi(&function.body.params),
        returns: abi(&function.body.yields)
            .into_iter()
            .map(extended)
            .collect(),
        ..module.make_signature()
    };
    let mut clif =
        ir::Function::with_name_signature(UserFuncName::testcase(&function.name), signature);
    let mut context = FunctionBuilderContext::new();
    let mut b = FunctionBuilder::new(&mut clif, &mut context);
    let entry = b.create_block();
    b.append_block_params_for_function_params(entry);
    b.switch_to_block(entry);
    b.seal_block(entry);
    let params = b.block_params(entry).to_vec();
    let results = translate(
        function,
        &params,
        &mut b,
        Some(Linker::new(module, callees, function)?),
    )?;
    b.ins().return_(&results);
    b.finalize(module.isa().frontend_config());
    Ok(clif)
}

/// Declares the functions, and hands `take` each one's CLIF. Returns their ids by name.
pub(super) fn each_function(
    module: &mut dyn Module,
    functions: &[Function],
    mut take: impl FnMut(&mut dyn Module, &Function, FuncId, Context) -> Result<()>,
) -> Result<HashMap<String, FuncId>> {
    let mut ids = HashMap::new();
    for function in functions {
        let clif = to_clif(module, function, &ids)?;
        let linkage = match function.linkage {
            Linkage::Exported => cranelift_module::Linkage::Export,
            _ => cranelift_module::Linkage::Local,
        };
        let id = module
            .declare_function(&function.name, linkage, &clif.signature)
            .map_err(failed)?;
        take(module, function, id, Context::for_function(clif))?;
        ids.insert(function.name.clone(), id);
    }
    Ok(ids)
}

/// Defines the functions, and returns their ids by name and their frame sizes. On an error the
/// module is unchanged.
///
/// Local functions are compiled for `vectors`, and exported ones for the module's own target, so
/// that a lesser CPU can still be told that it is one.
pub(crate) fn define(
    module: &mut dyn Module,
    functions: &[Function],
    vectors: &dyn TargetIsa,
) -> Result<(HashMap<String, FuncId>, Frames)> {
    define_each(module, functions, |_| vectors)
}

/// As [`define`], with a target for each local function.
pub(super) fn define_each<'a>(
    module: &mut dyn Module,
    functions: &[Function],
    vectors: impl Fn(&Function) -> &'a dyn TargetIsa,
) -> Result<(HashMap<String, FuncId>, Frames)> {
    // Exported functions come last, and are the ones that the caller knows by name.
    let (exported, local): (Vec<&Function>, Vec<_>) = functions
        .iter()
        .partition(|own| own.linkage == Linkage::Exported);
    if let Some(taken) = exported
        .into_iter()
        .chain(local)
        .find(|function| module.get_name(&function.name).is_some())
    {
        return Err(Error::Choice(format!(
            "the module already has a symbol `{}`",
            taken.name
        )));
    }
    let mut frames = Frames::default();
    let ids = each_function(module, functions, |module, function, id, mut context| {
        if function.linkage == Linkage::Exported {
            module.define_function(id, &mut context).map_err(failed)?;
        } else {
            let isa = vectors(function);
            let code = compiled(&mut context, isa)?.clone();
            let bytes = prefetch::patched(&code, isa.triple().architecture)?;
            let calls = code
                .buffer
                .relocs()
                .iter()
                .map(|call| ModuleReloc::from_mach_reloc(call, &context.func, id));
            let calls: Vec<ModuleReloc> = calls.collect();
            module
                .define_function_bytes(id, code.buffer.alignment.into(), &bytes, &calls)
                .map_err(failed)?;
        }
        let layout = context
            .compiled_code()
            .and_then(|code| code.buffer.frame_layout());
        frames.0.extend(
            layout.map(|layout| (function.name.clone(), layout.frame_to_fp_offset as usize)),
        );
        Ok(())
    })?;
    Ok((ids, frames))
}
