//! What a function needs of its module: calls, static data, and machine code for the instructions
//! that CLIF lacks.

use std::collections::HashMap;

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{
    AbiParam, AtomicRmwOp, GlobalValueData, InstBuilder, MemFlagsData, Signature, Value,
};
use cranelift_codegen::isa::CallConv;
use cranelift_frontend::FunctionBuilder;
use cranelift_module::{DataDescription, DataId, FuncId, Linkage, Module};
use target_lexicon::Architecture;

use crate::emit::float_mode::Exchange;
use crate::loops::{CpuidRegister, Function, Op};
use crate::{Backend, Error, Result};

pub(super) fn failed(error: cranelift_module::ModuleError) -> Error {
    Error::Compile(format!("{error:?}"))
}

/// Declares in the module whatever one function refers to.
pub(crate) struct Linker<'m> {
    module: &'m mut dyn Module,
    /// The functions that were declared before, by name.
    callees: &'m HashMap<String, FuncId>,
    exchange: Option<FuncId>,
    lasting_word: Option<DataId>,
}

impl<'m> Linker<'m> {
    pub(super) fn new(
        module: &'m mut dyn Module,
        callees: &'m HashMap<String, FuncId>,
        function: &Function,
    ) -> Result<Self> {
        let exchange = function
            .has(&Op::ExchangeFloatMode)
            .then(|| define_exchange(module))
            .transpose()?;
        let lasting_word = function
            .has(&Op::Static)
            .then(|| define_word(module))
            .transpose()?;
        Ok(Self {
            module,
            callees,
            exchange,
            lasting_word,
        })
    }

    pub(super) fn effect(
        &mut self,
        b: &mut FunctionBuilder,
        op: &Op,
        args: &[Value],
    ) -> Result<Option<Value>> {
        let flags = MemFlagsData::new().with_notrap();
        let query = of_words(self.module, 0);
        let callee = match op {
            Op::AtomicLoad => return Ok(Some(b.ins().atomic_load(I64, flags, args[0]))),
            Op::AtomicSwap => {
                return Ok(Some(b.ins().atomic_rmw(
                    I64,
                    flags,
                    AtomicRmwOp::Xchg,
                    args[0],
                    args[1],
                )));
            }
            Op::Call(name) => self.callees[name],
            // These stubs take nothing and return in `rax`, so they suit every convention.
            &Op::Cpuid(leaf, register) => define_code(self.module, &query, &cpuid(leaf, register))?,
            Op::SavedState => define_code(self.module, &query, &XGETBV)?,
            Op::ExchangeFloatMode => self.exchange.expect("it was defined for this function"),
            Op::AuxiliaryValue => {
                let signature = of_words(self.module, 1);
                self.module
                    .declare_function("getauxval", Linkage::Import, &signature)
                    .map_err(failed)?
            }
            _ => unreachable!("no schedule for this target writes `{op}`"),
        };
        Ok(call(self.module, b, callee, args))
    }

    pub(super) fn architecture(&self) -> Architecture {
        self.module.isa().triple().architecture
    }

    pub(super) fn static_address(&self, b: &mut FunctionBuilder) -> Value {
        let symbol = self.module.declare_data_in_func(
            self.lasting_word.expect("it was defined for this function"),
            b.func,
        );
        if let GlobalValueData::Symbol { colocated, .. } = &mut b.func.global_values[symbol] {
            *colocated &= is_compact(self.module);
        }
        b.ins().symbol_value(I64, symbol)
    }
}

/// Whether a 32-bit distance reaches from any of the module's symbols to any other. A JIT, whose
/// code is never position-independent, maps each wherever there is room.
fn is_compact(module: &dyn Module) -> bool {
    module.isa().flags().is_pic()
}

pub(crate) fn call(
    module: &mut dyn Module,
    b: &mut FunctionBuilder,
    callee: FuncId,
    args: &[Value],
) -> Option<Value> {
    let callee = module.declare_func_in_func(callee, b.func);
    b.func.dfg.ext_funcs[callee].colocated &= is_compact(module);
    let call = b.ins().call(callee, args);
    b.inst_results(call).first().copied()
}

/// The signature of a function from `count` words to one.
fn of_words(module: &dyn Module, count: usize) -> Signature {
    Signature {
        params: vec![AbiParam::new(I64); count],
        returns: vec![AbiParam::new(I64)],
        ..module.make_signature()
    }
}

/// Defines the [exchange](Exchange) of the floating-point mode, without a name.
pub(crate) fn define_exchange(module: &mut dyn Module) -> Result<FuncId> {
    let exchange = Exchange::of(module.isa().triple().architecture, Backend::Cranelift)?;
    let signature = Signature {
        call_conv: CallConv::SystemV,
        ..of_words(module, 1)
    };
    define_code(module, &signature, &exchange.code.concat())
}

fn define_code(module: &mut dyn Module, signature: &Signature, code: &[u8]) -> Result<FuncId> {
    let id = module
        .declare_anonymous_function(signature)
        .map_err(failed)?;
    module
        .define_function_bytes(id, 16, code, &[])
        .map_err(failed)?;
    Ok(id)
}

fn define_word(module: &mut dyn Module) -> Result<DataId> {
    let id = module.declare_anonymous_data(true, false).map_err(failed)?;
    let mut data = DataDescription::new();
    data.define_zeroinit(8);
    data.set_align(8);
    module.define_data(id, &data).map_err(failed)?;
    Ok(id)
}

/// `xor ecx, ecx; xgetbv; ret`
const XGETBV: [u8; 6] = [0x31, 0xc9, 0x0f, 0x01, 0xd0, 0xc3];

/// `push rbx; mov eax, LEAF; xor ecx, ecx; cpuid; mov eax, REGISTER; pop rbx; ret`
fn cpuid(leaf: u32, register: CpuidRegister) -> Vec<u8> {
    let from_register = match register {
        CpuidRegister::Eax => 0xc0,
        CpuidRegister::Ebx => 0xd8,
        CpuidRegister::Ecx => 0xc8,
    };
    [
        &[0x53, 0xb8][..],
        &leaf.to_le_bytes(),
        &[0x31, 0xc9, 0x0f, 0xa2, 0x89, from_register, 0x5b, 0xc3],
    ]
    .concat()
}
