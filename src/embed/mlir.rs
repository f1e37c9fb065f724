//! Quantizers for a code generator that uses MLIR through melior.
//!
//! The operations are of the `arith`, `cf`, `llvm`, `scf` and `vector` dialects, which are loaded into your context.
//! A [`Quantizer`]'s suit any 64-bit little-endian CPU. A whole kernel and a [`FloatMode`] are for the CPU of the module's
//! `llvm.target_triple`, or without one for this machine's. It must be x86-64, aarch64 or riscv64.

pub use melior;
use melior::ir::{BlockLike, Location, Module, Value, ValueLike};
use narrowcast_ir::internal::{Port, on_spare_stack};

use super::check::{Checker, check_saved_mode};
use super::{Emitted, Functions, Run, Scope};
use crate::backend::float_mode::Exchange;
use crate::backend::inline::Inline;
use crate::backend::mlir::host::{float_mode, inline, source};
use crate::backend::mlir::link;
use crate::name::Name;
use crate::{KernelBuilder, Operation, Parts, Result};

/// Appends a whole kernel to your module, as `llvm.func` operations whose names start with `name`.
///
/// The name must be a C identifier that gives no symbol which the module has. A refusal leaves the module as it was.
pub fn define(module: &Module, name: &str, kernel: &KernelBuilder) -> Result<Functions<String>> {
    let (name, spec) = (Name::new(name)?, kernel.spec());
    let phases = on_spare_stack(|| {
        let (text, phases) = source(&name, spec, float_mode::exchange_for(module)?)?;
        link(module, &text).map(|()| phases)
    })?;
    Ok(Functions::new(&name, spec.signature.operation, phases, |symbol| symbol))
}

/// Emits the switch to the default floating-point mode and back, which a [`Quantizer`]'s code needs on a thread that
/// flushes subnormals or rounds otherwise. A whole kernel has its own.
///
/// MLIR and LLVM know of no modes, and keep only loads and stores in their order. So load the inputs after
/// [`enter`](Self::enter), and store the results before [`restore`](Self::restore).
#[derive(Clone, Copy, Debug)]
pub struct FloatMode(&'static Exchange);

impl FloatMode {
    /// For the CPU that this module is compiled for.
    pub fn new(module: &Module) -> Result<Self> {
        float_mode::exchange_for(module).map(Self)
    }

    /// Sets the default mode, and gives the thread's own as an `i64`.
    pub fn enter<'c: 'b, 'b>(
        &self,
        block: &impl BlockLike<'c, 'b>,
        location: Location<'c>,
    ) -> Result<Value<'c, 'b>> {
        float_mode::splice(self.0, (block, location), None)
    }

    /// Sets the mode that [`enter`](Self::enter) gave.
    pub fn restore<'c: 'b, 'b>(
        &self,
        block: &impl BlockLike<'c, 'b>,
        saved: Value<'c, '_>,
        location: Location<'c>,
    ) -> Result<()> {
        check_saved_mode(&type_of(saved, location))?;
        float_mode::splice(self.0, (block, location), Some(saved)).map(drop)
    }
}

/// Emits one operation of one recipe, a [`Run`] at a time, into your blocks. Its operations touch no memory.
///
/// Each method adds operations with your location at the end of the block, or before its terminator if it has one.
/// One that fails has added nothing.
#[derive(Clone, Debug)]
pub struct Quantizer(Inline);

impl Quantizer {
    /// It serves any number of contexts.
    pub fn new(kernel: &KernelBuilder) -> Result<Self> {
        Inline::new(kernel.spec()).map(Self)
    }

    /// Whether the operation has a reduction over this scope. If not, its summaries have no values.
    pub fn reduces(&self, scope: Scope) -> bool {
        self.0.reductions(scope.level()).next().is_some()
    }

    /// The summary of no elements. All summaries of the scope have the types of these values.
    pub fn empty_summary<'c: 'b, 'b>(
        &self,
        block: &impl BlockLike<'c, 'b>,
        scope: Scope,
        location: Location<'c>,
    ) -> Result<Vec<Value<'c, 'b>>> {
        inline::empty_summary(&self.0, (block, location), scope.level())
    }

    /// The summary of the elements in `so_far`, and then the run's. A run for the tensor's summary may cross tiles.
    ///
    /// Only `peak` depends on the order, which must then be row-major. An element may be taken in more than once.
    pub fn summarize<'c: 'b, 'a, 'b>(
        &self,
        block: &impl BlockLike<'c, 'b>,
        scope: Scope,
        run: &Run<Value<'c, 'a>>,
        so_far: &[Value<'c, 'a>],
        location: Location<'c>,
    ) -> Result<Vec<Value<'c, 'b>>> {
        self.check(location, |check| check.run_to_summarize(scope.level(), &run.0, so_far))?;
        inline::summarize(&self.0, (block, location), scope.level(), &run.0, so_far)
    }

    /// The summary of the elements of two summaries, such as those of two threads.
    pub fn merge<'c: 'b, 'a, 'b>(
        &self,
        block: &impl BlockLike<'c, 'b>,
        scope: Scope,
        earlier: &[Value<'c, 'a>],
        later: &[Value<'c, 'a>],
        location: Location<'c>,
    ) -> Result<Vec<Value<'c, 'b>>> {
        let level = scope.level();
        self.check(location, |check| check.summary(level, earlier).and(check.summary(level, later)))?;
        inline::merge(&self.0, (block, location), level, [earlier, later])
    }

    /// Emits the operation on one run.
    pub fn emit<'c: 'b, 'b>(
        &self,
        block: &impl BlockLike<'c, 'b>,
        run: &Run<Value<'c, '_>>,
        location: Location<'c>,
    ) -> Result<Emitted<Value<'c, 'b>>> {
        self.check(location, |check| check.run_to_emit(&run.0, self.0.operation() == Operation::Dequantize))?;
        let mut emitted = Emitted { values: Vec::new(), parts: Parts::new() };
        for (port, value) in inline::emit(&self.0, (block, location), &run.0)? {
            match port {
                Port::Part(part) => emitted.parts = emitted.parts.with(part, value),
                _ => emitted.values.push(value),
            }
        }
        Ok(emitted)
    }

    fn check<'c, 'a>(
        &self,
        location: Location<'c>,
        check: impl FnOnce(Checker<Value<'c, 'a>>) -> Result<()>,
    ) -> Result<()> {
        check(Checker {
            inline: &self.0,
            type_of: &|value| type_of(value, location),
            expected: &|role, length| inline::types(&self.0, role, length),
        })
    }
}

fn type_of<'c>(value: Value<'c, '_>, location: Location<'c>) -> String {
    if value.context() == location.context() {
        value.r#type().to_string()
    } else {
        "a value of another context".into()
    }
}
