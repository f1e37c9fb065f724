//! Quantizers for a code generator that uses Cranelift.

use std::slice;

pub use {
    cranelift_codegen as codegen, cranelift_frontend as frontend, cranelift_module as module,
};

use narrowcast_ir::internal::on_spare_stack;

use self::codegen::ir::types::I64;
use self::codegen::ir::{InstBuilder, Value};
use self::codegen::isa::TargetIsa;
use self::frontend::FunctionBuilder;
use self::module::{FuncId, Module};
use super::check::{OperandChecker, check_saved_mode};
use super::{Emitted, Functions, Run, Scope};
use crate::emit::cranelift::{self as backend, clif_types, translate};
use crate::name::Name;
use crate::schedule::cpu::entry::Exports;
use crate::schedule::cpu::inline::{Convention, Fragment, Inline};
use crate::{Error, KernelBuilder, Operation, Parts, Result};

/// Defines a whole kernel in your module, as exported functions whose names start with `name`.
///
/// The name must be a C identifier that gives no symbol which the module has, and the module's
/// target must be one that [`Quantizer::new`] takes. A refusal leaves the module as it was.
pub fn define(
    module: &mut dyn Module,
    name: &str,
    kernel: &KernelBuilder,
) -> Result<Functions<FuncId>> {
    let name = Name::new(name)?;
    let spec = kernel.spec();
    on_spare_stack(|| {
        let isa = backend::vectors_of(module.isa())?;
        let exports = Exports::new(&name, slice::from_ref(spec), None, &backend::target())?;
        let (ids, _) = backend::define(module, &exports.functions()?, &*isa)?;
        Ok(Functions::new(
            &name,
            spec.signature.operation,
            exports.operations[0].phase_count(),
            |symbol| ids[&symbol],
        ))
    })
}

/// Emits the switch to the default floating-point mode and back, which a [`Quantizer`]'s code needs
/// on a thread that flushes subnormals or rounds otherwise. A whole kernel has its own.
///
/// Cranelift knows of no modes, and keeps only loads and stores in their order. So load the inputs
/// after [`enter`](Self::enter), and store the results before [`restore`](Self::restore).
#[derive(Clone, Copy, Debug)]
pub struct FloatMode(FuncId);

impl FloatMode {
    /// Adds one small function without a name to your module. The result serves all of that
    /// module's functions.
    pub fn define(module: &mut dyn Module) -> Result<Self> {
        backend::define_exchange(module).map(Self)
    }

    /// Sets the default mode, and gives the thread's own as an `i64`.
    pub fn enter(&self, module: &mut dyn Module, builder: &mut FunctionBuilder) -> Result<Value> {
        check_place(builder)?;
        let default = builder.ins().iconst(I64, 0);
        Ok(backend::call(module, builder, self.0, &[default]).expect("the exchange has a result"))
    }

    /// Sets the mode that [`enter`](Self::enter) gave.
    pub fn restore(
        &self,
        module: &mut dyn Module,
        builder: &mut FunctionBuilder,
        saved: Value,
    ) -> Result<()> {
        check_place(builder)?;
        check_saved_mode(&type_of(builder, saved))?;
        backend::call(module, builder, self.0, &[saved]);
        Ok(())
    }
}

/// Emits one operation of one recipe, a [`Run`] at a time, into functions that you are building.
///
/// Each method adds to the builder's current block. One that fails has added nothing.
#[derive(Clone, Debug)]
pub struct Quantizer(Inline);

impl Quantizer {
    /// A quantizer for functions compiled for `isa`: x86-64 with SSSE3 and SSE4.1, aarch64, or
    /// riscv64 with V.
    pub fn new(kernel: &KernelBuilder, isa: &dyn TargetIsa) -> Result<Self> {
        backend::vectors_of(isa)?;
        Inline::new(kernel.spec(), Convention::Registers).map(Self)
    }

    /// Whether the operation has a reduction over this scope. If not, its summaries have no values.
    pub fn reduces(&self, scope: Scope) -> bool {
        self.0.reduces(scope.level())
    }

    /// The summary of no elements. All summaries of the scope have the types of these values.
    pub fn empty_summary(&self, builder: &mut FunctionBuilder, scope: Scope) -> Result<Vec<Value>> {
        self.check(builder, |_| Ok(()))?;
        inline(builder, self.0.empty_summary(scope.level())?)
    }

    /// The summary of the elements in `so_far`, and then the run's. A run for the tensor's summary
    /// may cross tiles.
    ///
    /// Only `peak` depends on the order, which must then be row-major. An element may be taken in
    /// more than once.
    pub fn summarize(
        &self,
        builder: &mut FunctionBuilder,
        scope: Scope,
        run: &Run<Value>,
        so_far: &[Value],
    ) -> Result<Vec<Value>> {
        self.check(builder, |check| {
            check.run_to_summarize(scope.level(), &run.0, so_far)
        })?;
        inline(builder, self.0.summarize(scope.level(), &run.0, so_far)?)
    }

    /// The summary of the elements of two summaries, such as those of two threads.
    pub fn merge(
        &self,
        builder: &mut FunctionBuilder,
        scope: Scope,
        earlier: &[Value],
        later: &[Value],
    ) -> Result<Vec<Value>> {
        let level = scope.level();
        self.check(builder, |check| {
            check
                .summary(level, earlier)
                .and(check.summary(level, later))
        })?;
        inline(builder, self.0.merge(level, earlier, later)?)
    }

    /// Emits the operation on one run. It reads or writes exactly the run's bytes of each part, at
    /// any alignment, and those accesses must not trap.
    ///
    /// The builder may be left in a new block, which is sealed. The block that it was in is yours
    /// to seal, as before.
    pub fn emit(&self, builder: &mut FunctionBuilder, run: &Run<Value>) -> Result<Emitted<Value>> {
        self.check(builder, |check| {
            check.run_to_emit(&run.0, self.0.operation() != Operation::FakeQuantize)
        })?;
        Ok(Emitted {
            values: inline(builder, self.0.emit(&run.0)?)?,
            parts: Parts::new(),
        })
    }

    fn check(
        &self,
        builder: &FunctionBuilder,
        check: impl FnOnce(OperandChecker<Value>) -> Result<()>,
    ) -> Result<()> {
        check_place(builder)?;
        check(OperandChecker {
            inline: &self.0,
            type_of: &|value| type_of(builder, value),
            expected: &|role, length| {
                self.0
                    .types(role, length)
                    .into_iter()
                    .flat_map(clif_types)
                    .map(|ty| ty.to_string())
                    .collect()
            },
        })
    }
}

fn inline(builder: &mut FunctionBuilder, fragment: Fragment<Value>) -> Result<Vec<Value>> {
    translate(&fragment.function, &fragment.args, builder, None)
}

fn check_place(builder: &FunctionBuilder) -> Result<()> {
    let function = &builder.func;
    let is_filled = |block| {
        function
            .layout
            .last_inst(block)
            .is_some_and(|last| function.dfg.insts[last].opcode().is_terminator())
    };
    if builder.current_block().is_none_or(is_filled) {
        return Err(Error::Embed(
            "the builder is not in a block that can take instructions".into(),
        ));
    }
    Ok(())
}

fn type_of(builder: &FunctionBuilder, value: Value) -> String {
    let dfg = &builder.func.dfg;
    if dfg.value_is_valid(value) {
        dfg.value_type(value).to_string()
    } else {
        "a value of another function".into()
    }
}
