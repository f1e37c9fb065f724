//! Parses MLIR text and runs passes on it.

use std::cell::RefCell;
use std::rc::Rc;

use melior::Context;
use melior::diagnostic::DiagnosticSeverity;
use melior::ir::Module;
use melior::pass::PassManager;
use melior::utility;

use narrowcast_ir::internal::DefaultFloatMode;

use super::background::Compilation;
use super::registry::registry;
use crate::{Error, Result};

/// An MLIR context that turns its diagnostics into errors. It keeps whatever was parsed in it, so
/// each compilation has its own.
pub(crate) struct Session {
    pub context: Context,
    errors: Rc<RefCell<Vec<String>>>,
}

impl Session {
    pub fn new() -> Self {
        let context = Context::new_with_registry(&registry(), false);
        let errors = Rc::new(RefCell::new(Vec::new()));
        let sink = Rc::clone(&errors);
        context.attach_diagnostic_handler(move |diagnostic| {
            if matches!(diagnostic.severity(), DiagnosticSeverity::Error) {
                sink.borrow_mut()
                    .push(format!("{}: {diagnostic}", diagnostic.location()));
            }
            true
        });
        Self { context, errors }
    }

    /// Parses and verifies a module.
    pub fn parse(&self, text: &str) -> Result<Module<'_>> {
        Module::parse(&self.context, text).ok_or_else(|| self.failure("MLIR refused the module"))
    }

    /// Runs passes, given as `mlir-opt --pass-pipeline` takes them inside `builtin.module(...)`.
    pub fn run(&self, module: &mut Module, passes: &str) -> Result<()> {
        let manager = PassManager::new(&self.context);
        utility::parse_pass_pipeline(
            manager.as_operation_pass_manager(),
            &format!("builtin.module({passes})"),
        )
        .map_err(|error| self.failure(&error.to_string()))?;
        manager
            .run(module)
            .map_err(|_| self.failure("an MLIR pass failed"))
    }

    pub fn failure(&self, what: &str) -> Error {
        let errors = self.errors.take();
        Error::Compile(
            errors
                .first()
                .map_or_else(|| what.to_owned(), |first| format!("{what}: {first}")),
        )
    }
}

/// Runs a compilation on a thread of its own. LLVM recurses along a kernel's longest chain of
/// operations, which the caller's stack may not hold.
pub(crate) fn on_large_stack<T: Send>(compile: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    const STACK_BYTES: usize = 64 << 20;
    let _compilation = Compilation::begin();
    // The new thread inherits this floating-point mode.
    let _mode = DefaultFloatMode::enter();
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, compile);
        let thread =
            thread.map_err(|error| Error::Compile(format!("cannot start a thread: {error}")))?;
        thread
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
