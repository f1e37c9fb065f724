//! The [exchange](Exchange) of the floating-point mode, as inline assembly.

use melior::ir::attribute::StringAttribute;
use melior::ir::operation::OperationLike;
use melior::ir::{self, BlockLike, Location, Module};
use target_lexicon::Triple;

use crate::backend::float_mode::Exchange;
use crate::backend::mlir::splice::{Fragment, Outer};
use crate::backend::mlir::text::{Builder, I64, Value};
use crate::{Backend, Error, Result};

/// The exchange for the CPU that a caller's module names, or else for this machine, as LLVM would take it.
pub(crate) fn exchange_for(module: &Module) -> Result<&'static Exchange> {
    let attribute = module.as_operation().attribute("llvm.target_triple").ok();
    let triple = attribute.and_then(|attribute| StringAttribute::try_from(attribute).ok());
    let architecture = match triple.and_then(|triple| triple.value().split('-').next()) {
        None | Some("") => Triple::host().architecture,
        Some(name) => name.parse().map_err(|()| Error::Unavailable {
            backend: Backend::Llvm,
            reason: format!("it cannot set the floating-point mode of {name:?}"),
        })?,
    };
    Exchange::of(architecture, Backend::Llvm)
}

/// No load or store moves across it.
pub(super) fn write(b: &mut Builder, exchange: &Exchange, mode: Value) -> Value {
    let assembly = exchange.assembly.join(r"\0A");
    let constraints = [&["=&r", "r", "~{memory}"], exchange.clobbers].concat().join(",");
    b.op(
        I64,
        format_args!(
            r#"llvm.inline_asm has_side_effects "{assembly}", "{constraints}" {mode} : (i64) -> i64"#
        ),
    )
}

/// Adds to a caller's block the exchange for a saved mode, or else for the default one.
pub(crate) fn splice<'c: 'b, 'b>(
    exchange: &Exchange,
    (block, location): (&impl BlockLike<'c, 'b>, Location<'c>),
    saved: Option<ir::Value<'c, '_>>,
) -> Result<ir::Value<'c, 'b>> {
    let mut fragment = Fragment::default();
    let mode = match saved {
        Some(saved) => fragment.import(saved, Outer::Same(I64)),
        None => fragment.b.number(I64, 0),
    };
    let earlier = write(&mut fragment.b, exchange, mode);
    fragment.export(earlier);
    Ok(fragment.splice(block, location)?[0])
}
