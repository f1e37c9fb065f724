//! Whole kernels in the caller's module.

use narrowcast::Error;
use narrowcast::embed::mlir::define;

use super::*;
use crate::embed::whole::{self, BAD_NAMES, kernels};

#[test]
fn two_kernels_in_one_module_match_the_reference() {
    let context = context();
    let module = Module::new(Location::unknown(&context));
    let functions = kernels().map(|(name, kernel)| define(&module, name, &kernel).unwrap());
    assert_eq!(functions[1].run, "widen_dequantize");
    let engine = jit(module, &context, 1);
    // SAFETY: the engine holds those functions.
    unsafe { whole::check(&functions, |symbol| engine.lookup(symbol).cast()) };
}

#[test]
fn a_bad_or_taken_name_is_refused_and_adds_nothing() {
    let context = context();
    let [(name, kernel), _] = kernels();
    let module = Module::parse(&context, "func.func private @own_quantize_range()").unwrap();
    define(&module, name, &kernel).unwrap();
    let before = module.as_operation().to_string();
    for name in BAD_NAMES.into_iter().chain([name, "own"]) {
        assert!(
            matches!(define(&module, name, &kernel), Err(Error::Choice(_))),
            "{name}"
        );
    }
    assert_eq!(module.as_operation().to_string(), before);
}

#[test]
fn a_bare_context_takes_a_kernel() {
    drop(context());
    let context = Context::new_with_threading(false);
    let [(name, kernel), _] = kernels();
    let module = Module::new(Location::unknown(&context));
    define(&module, name, &kernel).unwrap();
    assert!(module.as_operation().verify());
}
