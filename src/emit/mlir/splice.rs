//! Moves operations that were written as text into the caller's own blocks.

use melior::Context;
use melior::dialect::DialectHandle;
use melior::ir::operation::{
    OperationLike, OperationMutLike, OperationRefMut, WalkOrder, WalkResult,
};
use melior::ir::{
    self, Attribute, BlockLike, BlockRef, Location, Module, Operation, RegionLike, ValueLike,
};

use crate::{Error, Result};

/// Puts a [fragment](super::fragment)'s operations at the end of `block`, with `args` for its
/// parameters, and returns its results. The values must have the parameters' types, and be of the
/// location's context.
pub(crate) fn splice<'c: 'b, 'b>(
    text: &str,
    args: &[ir::Value<'c, '_>],
    block: &impl BlockLike<'c, 'b>,
    location: Location<'c>,
) -> Result<Vec<ir::Value<'c, 'b>>> {
    let module = parse(text, location)?;
    let function = module
        .body()
        .first_operation()
        .and_then(|function| function.first_region());
    let body = function
        .and_then(|region| region.first_block())
        .expect("the text is a function");
    for (position, value) in args.iter().enumerate() {
        let parameter = body
            .argument(position)
            .expect("the function has this parameter");
        // SAFETY: both values are alive, and are of one type in one context.
        unsafe { mlir_sys::mlirValueReplaceAllUsesOfWith(parameter.to_raw(), value.to_raw()) };
    }
    move_operations(body, block, location);
    let end = body.terminator().expect("the function returns");
    // SAFETY: each value now lives as long as the caller's block does.
    Ok(end
        .operands()
        .map(|result| unsafe { ir::Value::from_raw(result.to_raw()) })
        .collect())
}

/// Appends the operations of a module's text to the caller's module, unless that has one of their
/// symbols.
pub(crate) fn link(module: &Module, text: &str) -> Result<()> {
    let location = module.as_operation().location();
    let parsed = parse(text, location)?;
    let known = symbols(module);
    if let Some(taken) = symbols(&parsed)
        .into_iter()
        .find(|symbol| known.contains(symbol))
    {
        return Err(Error::Choice(format!(
            "the module already has a symbol {taken}"
        )));
    }
    move_operations(parsed.body(), &module.body(), location);
    Ok(())
}

fn symbols<'c>(module: &Module<'c>) -> Vec<Attribute<'c>> {
    let operations = std::iter::successors(
        module.body().first_operation(),
        OperationLike::next_in_block,
    );
    operations
        .filter_map(|operation| operation.attribute("sym_name").ok())
        .collect()
}

/// Parses and verifies a module in the location's context.
fn parse<'c>(text: &str, location: Location<'c>) -> Result<Module<'c>> {
    let handle = location.context();
    // SAFETY: the reference points at `handle`, and does not outlive it.
    let context = unsafe { handle.to_ref() };
    load_dialects(context);
    Module::parse(context, text).ok_or_else(|| Error::Compile("MLIR refused the operations".into()))
}

fn load_dialects(context: &Context) {
    for dialect in [
        DialectHandle::arith,
        DialectHandle::func,
        DialectHandle::llvm,
        DialectHandle::scf,
    ] {
        dialect().load_dialect(context);
    }
    // SAFETY: the handle is a constant of MLIR's, and the context is alive.
    unsafe {
        mlir_sys::mlirDialectHandleLoadDialect(
            mlir_sys::mlirGetDialectHandle__vector__(),
            context.to_raw(),
        )
    };
}

/// Moves all operations but a terminator, and puts them before `to`'s own terminator if it has one.
fn move_operations<'c: 'b, 'b>(
    from: BlockRef<'c, '_>,
    to: &impl BlockLike<'c, 'b>,
    location: Location<'c>,
) {
    let last = from.terminator();
    let end = to.terminator();
    while from.first_operation() != last
        && let Some(mut operation) = from.first_operation_mut()
    {
        operation.walk_mut(WalkOrder::PreOrder, |inner| {
            // SAFETY: the operation is of the location's context.
            unsafe { OperationRefMut::from_raw(inner.to_raw()) }.set_location(location);
            WalkResult::Advance
        });
        operation.remove_from_parent();
        // SAFETY: an operation without a parent has no other owner.
        let operation = unsafe { Operation::from_raw(operation.to_raw()) };
        match end {
            Some(end) => to.insert_operation_before(end, operation),
            None => to.append_operation(operation),
        };
    }
}
