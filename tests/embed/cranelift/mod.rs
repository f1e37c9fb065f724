//! Quantizers in Cranelift functions and modules.

mod caller;
#[cfg(target_arch = "x86_64")]
mod float_mode;
mod modules;
mod runs;

use cranelift_jit::{JITBuilder, JITModule};
use narrowcast::embed::cranelift::codegen::Context;
use narrowcast::embed::cranelift::codegen::ir::types::I64;
use narrowcast::embed::cranelift::codegen::ir::{
    AbiParam, Function, InstBuilder, MemFlagsData, Value,
};
use narrowcast::embed::cranelift::codegen::isa::{self, OwnedTargetIsa, TargetIsa};
use narrowcast::embed::cranelift::codegen::settings::{self, Configurable};
use narrowcast::embed::cranelift::frontend::{FunctionBuilder, FunctionBuilderContext};
use narrowcast::embed::cranelift::module::{Module, default_libcall_names};

const OPT_LEVELS: [&str; 3] = ["none", "speed", "speed_and_size"];
const UNALIGNED: MemFlagsData = MemFlagsData::new();

fn finish(isa: isa::Builder, opt_level: &str) -> OwnedTargetIsa {
    let mut flags = settings::builder();
    flags.set("opt_level", opt_level).unwrap();
    flags.set("enable_verifier", "true").unwrap();
    isa.finish(settings::Flags::new(flags)).unwrap()
}

fn host(opt_level: &str) -> OwnedTargetIsa {
    finish(cranelift_native::builder().unwrap(), opt_level)
}

/// A function of `N` 64-bit integers.
fn function<const N: usize>(
    isa: &dyn TargetIsa,
    body: impl FnOnce(&mut FunctionBuilder, [Value; N]),
) -> Function {
    let mut function = Function::new();
    let mut context = FunctionBuilderContext::new();
    function.signature.call_conv = isa.default_call_conv();
    function.signature.params = vec![AbiParam::new(I64); N];
    let mut builder = FunctionBuilder::new(&mut function, &mut context);
    let entry = builder.create_block();
    builder.append_block_params_for_function_params(entry);
    builder.switch_to_block(entry);
    builder.seal_block(entry);
    let parameters = builder.block_params(entry).try_into().unwrap();
    body(&mut builder, parameters);
    builder.ins().return_(&[]);
    builder.finalize(isa.frontend_config());
    function
}

/// A module that frees its code.
struct Jit(Option<JITModule>);

impl Jit {
    fn new(isa: OwnedTargetIsa) -> Self {
        Self(Some(JITModule::new(JITBuilder::with_isa(
            isa,
            default_libcall_names(),
        ))))
    }

    fn module(&mut self) -> &mut JITModule {
        self.0.as_mut().unwrap()
    }

    fn compile(&mut self, function: Function) -> *const u8 {
        let module = self.module();
        let id = module
            .declare_anonymous_function(&function.signature)
            .unwrap();
        module
            .define_function(id, &mut Context::for_function(function))
            .unwrap();
        module.finalize_definitions().unwrap();
        module.get_finalized_function(id)
    }
}

impl Drop for Jit {
    fn drop(&mut self) {
        // SAFETY: no test calls a function after it drops the module.
        unsafe { self.0.take().unwrap().free_memory() }
    }
}
