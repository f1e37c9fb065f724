//! The [exchange](Exchange) of the floating-point mode, as a function of a Cranelift module.

use cranelift_codegen::isa::CallConv;
use cranelift_module::{FuncId, Module};

use super::routines::{define_code, signature};
use crate::backend::float_mode::Exchange;
use crate::backend::routine::Kind;
use crate::{Backend, Result};

/// Defines it without a name.
pub(crate) fn define_exchange(module: &mut dyn Module) -> Result<FuncId> {
    let exchange = Exchange::of(module.isa().triple().architecture, Backend::Cranelift)?;
    let mut signature = signature(module, &[Kind::Word], Some(Kind::Word));
    signature.call_conv = CallConv::SystemV;
    define_code(module, &signature, &exchange.code.concat())
}
