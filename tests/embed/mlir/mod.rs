//! Quantizers in MLIR blocks and modules.

mod caller;
mod float_mode;
mod modules;
mod runs;

use std::sync::Once;

use narrowcast::embed::mlir::melior::dialect::DialectRegistry;
use narrowcast::embed::mlir::melior::ir::operation::OperationLike;
use narrowcast::embed::mlir::melior::ir::{
    BlockLike, BlockRef, Location, Module, OperationRef, RegionLike,
};
use narrowcast::embed::mlir::melior::pass::PassManager;
use narrowcast::embed::mlir::melior::{Context, ExecutionEngine, utility};

const LOWERING: &str = "builtin.module(canonicalize,convert-scf-to-cf,convert-vector-to-llvm,convert-to-llvm,reconcile-unrealized-casts)";

fn context() -> Context {
    static SETUP: Once = Once::new();
    SETUP.call_once(utility::register_all_passes);
    new_context()
}

fn new_context() -> Context {
    let registry = DialectRegistry::new();
    utility::register_all_dialects(&registry);
    let context = Context::new_with_registry(&registry, false);
    utility::register_all_llvm_translations(&context);
    context
}

fn jit(mut module: Module, context: &Context, opt_level: usize) -> ExecutionEngine {
    assert!(module.as_operation().verify());
    let passes = PassManager::new(context);
    utility::parse_pass_pipeline(passes.as_operation_pass_manager(), LOWERING).unwrap();
    passes.run(&mut module).unwrap();
    ExecutionEngine::new(&module, opt_level, &[], false, false)
}

fn operations<'c, 'a>(block: BlockRef<'c, 'a>) -> impl Iterator<Item = OperationRef<'c, 'a>> {
    std::iter::successors(block.first_operation(), OperationLike::next_in_block)
}

/// The first block of each function.
fn bodies<'c, 'a>(module: &'a Module<'c>) -> impl Iterator<Item = BlockRef<'c, 'a>> {
    operations(module.body())
        .map(|function| function.first_region().unwrap().first_block().unwrap())
}
