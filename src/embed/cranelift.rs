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
use crate::schedule::cpu::inline::{Convention, Fragment, Goal, Inline};
use crate::{Error, KernelBuilder, Result};

/// Defines a whole kernel in your module, as exported functions whose names start with `name`.
///
/// The name must be a C identifier that gives no symbol which the module has, and the module's
/// target must be one that [`Quantizer::new`] takes. A refusal leaves the module as it was.
///
/// ```
/// use narrowcast::embed::cranelift::{define, module::{FuncId, Module}};
/// use narrowcast::{Dtype, Kernel, Operation, Recipe};
///
/// /// Gives `int mxfp8_quantize(const narrowcast_args *)`.
/// fn add_mxfp8(module: &mut dyn Module) -> narrowcast::Result<FuncId> {
///     let kernel = Kernel::builder(&Recipe::preset("mxfp8")?, Operation::Quantize, Dtype::Bf16);
///     Ok(define(module, "mxfp8", &kernel)?.run)
/// }
/// ```
pub fn define(
    module: &mut dyn Module,
    name: &str,
    kernel: &KernelBuilder,
) -> Result<Functions<FuncId>> {
    let name = Name::new(name)?;
    let spec = kernel.spec();
    on_spare_stack(|| {
        let isa = backend::vectors_of(module.isa())?;
        let exports = Exports::new(&name, slice::from_ref(spec), None, &backend::target(&*isa))?;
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
///
/// This function quantizes 16 values that it gets in four registers, under a scale that it is given:
///
/// ```
/// use narrowcast::embed::Run;
/// use narrowcast::embed::cranelift::codegen::ir::{AbiParam, InstBuilder, types};
/// use narrowcast::embed::cranelift::codegen::{isa::TargetIsa, Context};
/// use narrowcast::embed::cranelift::frontend::{FunctionBuilder, FunctionBuilderContext};
/// use narrowcast::embed::cranelift::Quantizer;
/// use narrowcast::{Dtype, Kernel, Operation, Part, Recipe};
///
/// fn build(context: &mut Context, isa: &dyn TargetIsa) -> narrowcast::Result<()> {
///     let recipe = Recipe::parse("recipe given { input step per tensor, format: e4m3, element: x / step }")?;
///     let quantizer = Quantizer::new(&Kernel::builder(&recipe, Operation::Quantize, Dtype::F32), isa)?;
///
///     context.func.signature.params = [&[AbiParam::new(types::F32X4); 5][..], &[AbiParam::new(types::I64)]].concat();
///     let mut scratch = FunctionBuilderContext::new();
///     let mut b = FunctionBuilder::new(&mut context.func, &mut scratch);
///     let entry = b.create_block();
///     b.append_block_params_for_function_params(entry);
///     b.switch_to_block(entry);
///     b.seal_block(entry);
///
///     let params = b.block_params(entry).to_vec();
///     let run = Run::new(16).values(&params[..4]).input("step", &params[4..5]).part(Part::Codes, params[5]);
///     quantizer.emit(&mut b, &run)?;
///     b.ins().return_(&[]);
///     b.finalize(isa.frontend_config());
///     Ok(())
/// }
/// # let isa = cranelift_native::builder().unwrap();
/// # use narrowcast::embed::cranelift::codegen::settings;
/// # let isa = isa.finish(settings::Flags::new(settings::builder())).unwrap();
/// # let mut context = Context::new();
/// # build(&mut context, &*isa)?;
/// # context.compile(&*isa, &mut Default::default()).unwrap();
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Quantizer(Inline);

impl Quantizer {
    /// A quantizer for functions compiled for `isa`: x86-64 with SSSE3 and SSE4.1, aarch64, or
    /// riscv64 with V.
    pub fn new(kernel: &KernelBuilder, isa: &dyn TargetIsa) -> Result<Self> {
        backend::vectors_of(isa)?;
        Inline::new(kernel.spec(), Convention::Registers, None).map(Self)
    }

    /// Whether the operation can take a summary of this scope. If not, its summaries have no values.
    pub fn reduces(&self, scope: Scope) -> bool {
        self.0.reduces(scope.inner())
    }

    /// The summary of no elements. All summaries of the scope have the types of these values.
    pub fn empty_summary(&self, builder: &mut FunctionBuilder, scope: Scope) -> Result<Vec<Value>> {
        self.check(builder, |_| Ok(()))?;
        inline(builder, self.0.empty_summary(scope.inner())?)
    }

    /// The summary of the elements in `so_far`, and then the run's. A run for the tensor's summary
    /// may cross tiles.
    ///
    /// Only `peak` depends on the order, which must then be row-major, and in an outer tile one tile
    /// after another. An element may be taken in more than once.
    pub fn summarize(
        &self,
        builder: &mut FunctionBuilder,
        scope: Scope,
        run: &Run<Value>,
        so_far: &[Value],
    ) -> Result<Vec<Value>> {
        self.check(builder, |check| {
            check
                .run(Goal::Summary(scope.inner()), &run.0)
                .and(check.summary(scope.inner(), so_far))
        })?;
        inline(builder, self.0.summarize(scope.inner(), &run.0, so_far)?)
    }

    /// The summary of the elements of two summaries, such as those of two threads.
    pub fn merge(
        &self,
        builder: &mut FunctionBuilder,
        scope: Scope,
        earlier: &[Value],
        later: &[Value],
    ) -> Result<Vec<Value>> {
        let scope = scope.inner();
        self.check(builder, |check| {
            check
                .summary(scope, earlier)
                .and(check.summary(scope, later))
        })?;
        inline(builder, self.0.merge(scope, earlier, later)?)
    }

    /// Emits the operation on one run. It reads or writes exactly the run's bytes of each part, at
    /// any alignment, and those accesses must not trap.
    ///
    /// The builder may be left in a new block, which is sealed. The block that it was in is yours
    /// to seal, as before.
    pub fn emit(&self, builder: &mut FunctionBuilder, run: &Run<Value>) -> Result<Emitted<Value>> {
        self.check(builder, |check| check.run(Goal::Operation, &run.0))?;
        self.emitted(builder, self.0.emit(&run.0)?)
    }

    /// Emits the recipe's outputs per tensor. Of the run, only the tensor's summary and the inputs
    /// per tensor count. So a summary that only outputs need can be made in the loop that quantizes.
    pub fn tensor_outputs(
        &self,
        builder: &mut FunctionBuilder,
        run: &Run<Value>,
    ) -> Result<Emitted<Value>> {
        self.check(builder, |check| check.run(Goal::TensorOutputs, &run.0))?;
        self.emitted(builder, self.0.tensor_outputs(&run.0)?)
    }

    fn emitted(
        &self,
        builder: &mut FunctionBuilder,
        fragment: Fragment<Value>,
    ) -> Result<Emitted<Value>> {
        let mut registers =
            translate(&fragment.function, &fragment.args, builder, None)?.into_iter();
        let results = fragment.results.iter().zip(&fragment.function.body.yields);
        let results = results.map(|(&role, result)| {
            (
                role,
                registers
                    .by_ref()
                    .take(clif_types(result.ty).len())
                    .collect(),
            )
        });
        Ok(Emitted::new(&self.0, results))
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
