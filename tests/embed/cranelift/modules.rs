//! Whole kernels in the caller's module.

use cranelift_jit::{ArenaMemoryProvider, BranchProtection, JITMemoryKind, JITMemoryProvider};
use narrowcast::Error;
use narrowcast::embed::cranelift::define;
use narrowcast::embed::cranelift::module::{Linkage, ModuleResult};

use super::*;
use crate::embed::whole::{self, BAD_NAMES, kernels};

#[test]
fn two_kernels_in_one_module_match_the_reference() {
    for opt_level in OPT_LEVELS {
        let mut jit = Jit::new(host(opt_level));
        let module = jit.module();
        let functions = kernels().map(|(name, kernel)| define(module, name, &kernel).unwrap());
        module.finalize_definitions().unwrap();
        // SAFETY: the module holds those functions.
        unsafe { whole::check(&functions, |&id| module.get_finalized_function(id)) };
    }
}

/// Puts each function and each word of data out of a 32-bit distance's reach, as a crowded process
/// may.
#[derive(Default)]
struct Scattered(Vec<ArenaMemoryProvider>);

impl JITMemoryProvider for Scattered {
    fn allocate(
        &mut self,
        size: usize,
        align: u64,
        kind: JITMemoryKind,
    ) -> std::io::Result<*mut u8> {
        self.0
            .push_mut(ArenaMemoryProvider::new_with_size(3 << 30).unwrap())
            .allocate(size, align, kind)
    }

    unsafe fn free_memory(&mut self) {
        // SAFETY: the caller's promise covers each arena.
        self.0
            .iter_mut()
            .for_each(|arena| unsafe { arena.free_memory() });
    }

    fn finalize(&mut self, protection: BranchProtection) -> ModuleResult<()> {
        for arena in &mut self.0 {
            arena.finalize(protection)?;
        }
        Ok(())
    }
}

#[test]
fn a_kernels_functions_may_lie_far_apart() {
    let mut builder = JITBuilder::with_isa(host("none"), default_libcall_names());
    builder.memory_provider(Box::new(Scattered::default()));
    let mut jit = Jit(Some(JITModule::new(builder)));
    let module = jit.module();
    let functions = kernels().map(|(name, kernel)| define(module, name, &kernel).unwrap());
    module.finalize_definitions().unwrap();
    // SAFETY: the module holds those functions.
    unsafe { whole::check(&functions, |&id| module.get_finalized_function(id)) };
}

#[test]
fn a_bad_or_taken_name_is_refused_and_adds_nothing() {
    let mut jit = Jit::new(host("none"));
    let [(name, kernel), _] = kernels();
    let module = jit.module();
    define(module, name, &kernel).unwrap();
    module
        .declare_data("own_quantize_range", Linkage::Import, false, false)
        .unwrap();
    let before = module.declarations().get_functions().count();
    for name in BAD_NAMES.into_iter().chain([name, "own"]) {
        assert!(
            matches!(define(module, name, &kernel), Err(Error::Choice(_))),
            "{name}"
        );
    }
    assert_eq!(module.declarations().get_functions().count(), before);
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_target_without_the_vector_instructions_is_refused() {
    let mut jit = Jit::new(finish(
        cranelift_native::builder_with_options(false).unwrap(),
        "none",
    ));
    let [(name, kernel), _] = kernels();
    let quantizer = narrowcast::embed::cranelift::Quantizer::new(&kernel, jit.module().isa());
    for error in [
        quantizer.unwrap_err(),
        define(jit.module(), name, &kernel).unwrap_err(),
    ] {
        assert!(matches!(error, Error::Unavailable { reason, .. } if reason.contains("ssse3")));
    }
}
