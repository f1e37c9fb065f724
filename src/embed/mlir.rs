//! Quantizers for a code generator that uses MLIR through melior.
//!
//! The operations are of the `arith`, `llvm`, `scf` and `vector` dialects, which are loaded into
//! your context. A [`Quantizer`]'s suit any 64-bit little-endian CPU, or
//! [one GPU](Quantizer::for_chip). A whole kernel and a
//! [`FloatMode`] are for the CPU of the module's `llvm.target_triple`, or without one for this
//! machine's. It must be x86-64, aarch64 or riscv64.

use std::slice;

pub use melior;
use melior::ir::attribute::StringAttribute;
use melior::ir::operation::OperationLike;
use melior::ir::{BlockLike, Location, Module, Value, ValueLike};
use narrowcast_ir::internal::on_spare_stack;
use target_lexicon::Triple;

use super::check::{OperandChecker, check_saved_mode};
use super::{Emitted, Functions, Run, Scope};
use crate::emit::float_mode::Exchange;
use crate::emit::mlir::cpu::Instructions;
use crate::emit::mlir::splice::{link, splice};
use crate::emit::mlir::{MlirType, fragment, portable_text};
use crate::loops::{Builder, I64, Linkage, Op, Type};
use crate::name::Name;
use crate::schedule::cpu::entry::Exports;
use crate::schedule::cpu::inline::{Convention, Fragment, Goal, Inline, Role};
use crate::{Backend, Chip, Error, KernelBuilder, Result};

/// Appends a whole kernel to your module, as `llvm.func` operations whose names start with `name`.
///
/// The name must be a C identifier that gives no symbol which the module has. A refusal leaves the
/// module as it was.
pub fn define(module: &Module, name: &str, kernel: &KernelBuilder) -> Result<Functions<String>> {
    let name = Name::new(name)?;
    let spec = kernel.spec();
    let phases = on_spare_stack(|| {
        let exchange = exchange_for(module)?;
        let exports = Exports::new(
            &name,
            slice::from_ref(spec),
            None,
            &Instructions::Portable.target(),
        )?;
        link(module, &portable_text(&exports.functions()?, exchange))
            .map(|()| exports.operations[0].phase_count())
    })?;
    Ok(Functions::new(
        &name,
        spec.signature.operation,
        phases,
        |symbol| symbol,
    ))
}

/// Emits the switch to the default floating-point mode and back, which a [`Quantizer`]'s code needs
/// on a thread that flushes subnormals or rounds otherwise. A whole kernel has its own.
///
/// MLIR and LLVM know of no modes, and keep only loads and stores in their order. So load the
/// inputs after [`enter`](Self::enter), and store the results before [`restore`](Self::restore).
#[derive(Clone, Copy, Debug)]
pub struct FloatMode(&'static Exchange);

impl FloatMode {
    /// The mode switch for the CPU that `module` is compiled for.
    pub fn new(module: &Module) -> Result<Self> {
        exchange_for(module).map(Self)
    }

    /// Sets the default mode, and gives the thread's own as an `i64`.
    pub fn enter<'c: 'b, 'b>(
        &self,
        block: &impl BlockLike<'c, 'b>,
        location: Location<'c>,
    ) -> Result<Value<'c, 'b>> {
        self.exchange(block, &[], location)
    }

    /// Sets the mode that [`enter`](Self::enter) gave.
    pub fn restore<'c: 'b, 'b>(
        &self,
        block: &impl BlockLike<'c, 'b>,
        saved: Value<'c, '_>,
        location: Location<'c>,
    ) -> Result<()> {
        check_saved_mode(&type_of(saved, location))?;
        self.exchange(block, &[saved], location).map(drop)
    }

    /// Sets a saved mode, or without one the default, and gives the thread's own.
    fn exchange<'c: 'b, 'b>(
        &self,
        block: &impl BlockLike<'c, 'b>,
        saved: &[Value<'c, '_>],
        location: Location<'c>,
    ) -> Result<Value<'c, 'b>> {
        let b = Builder::default();
        let function = b.function(
            "exchange".into(),
            Linkage::Local,
            &vec![I64; saved.len()],
            |saved| {
                vec![b.op(
                    Op::ExchangeFloatMode,
                    &[saved.first().copied().unwrap_or(b.word(0))],
                    I64,
                )]
            },
        )?;
        Ok(splice(
            &fragment(&function, [&[], &[]], None, Some(self.0)),
            saved,
            block,
            location,
        )?[0])
    }
}

/// Emits one operation of one recipe, a [`Run`] at a time, into your blocks. Its operations touch
/// no memory.
///
/// Each method adds operations with your location at the end of the block, or before its terminator
/// if it has one. One that fails has added nothing.
///
/// Here one thread of a Hopper GPU quantizes a tile of MXFP8:
///
/// ```
/// use narrowcast::embed::Run;
/// use narrowcast::embed::mlir::Quantizer;
/// use narrowcast::embed::mlir::melior::Context;
/// use narrowcast::embed::mlir::melior::ir::{Block, BlockLike, Location, Type, ValueLike};
/// use narrowcast::{Chip, Dtype, Kernel, Operation, Part, Recipe};
///
/// let context = Context::new();
/// let location = Location::unknown(&context);
/// let block = Block::new(&[(Type::vector(&[32], Type::float32(&context)), location)]);
///
/// let kernel = Kernel::builder(&Recipe::preset("mxfp8")?, Operation::Quantize, Dtype::F32);
/// let run = Run::new(32).values(&[block.argument(0)?.into()]);
/// let parts = Quantizer::for_chip(&kernel, Chip::Sm90)?.emit(&block, &run, location)?.parts;
/// assert_eq!(parts.get(Part::Codes).unwrap().r#type().to_string(), "vector<32xi8>");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Quantizer(Inline);

impl Quantizer {
    /// Prepares the kernel's quantizer, which can serve any number of MLIR contexts.
    pub fn new(kernel: &KernelBuilder) -> Result<Self> {
        Inline::new(kernel.spec(), Convention::Values, None).map(Self)
    }

    /// A quantizer for the body of a `gpu.func` that is compiled for this chip. One thread takes each
    /// run, with the chip's own conversions. A GPU needs no [`FloatMode`].
    pub fn for_chip(kernel: &KernelBuilder, chip: Chip) -> Result<Self> {
        Inline::new(kernel.spec(), Convention::Values, Some(chip)).map(Self)
    }

    /// Whether the operation can take a summary of this scope. If not, its summaries have no values.
    pub fn reduces(&self, scope: Scope) -> bool {
        self.0.reduces(scope.inner())
    }

    /// The summary of no elements. All summaries of the scope have the types of these values.
    pub fn empty_summary<'c: 'b, 'b>(
        &self,
        block: &impl BlockLike<'c, 'b>,
        scope: Scope,
        location: Location<'c>,
    ) -> Result<Vec<Value<'c, 'b>>> {
        self.splice(&self.0.empty_summary(scope.inner())?, block, location)
    }

    /// The summary of the elements in `so_far`, and then the run's. A run for the tensor's summary
    /// may cross tiles.
    ///
    /// Only `peak` depends on the order, which must then be row-major, and in an outer tile one tile
    /// after another. An element may be taken in more than once.
    pub fn summarize<'c: 'b, 'a, 'b>(
        &self,
        block: &impl BlockLike<'c, 'b>,
        scope: Scope,
        run: &Run<Value<'c, 'a>>,
        so_far: &[Value<'c, 'a>],
        location: Location<'c>,
    ) -> Result<Vec<Value<'c, 'b>>> {
        self.check(location, |check| {
            check
                .run(Goal::Summary(scope.inner()), &run.0)
                .and(check.summary(scope.inner(), so_far))
        })?;
        self.splice(
            &self.0.summarize(scope.inner(), &run.0, so_far)?,
            block,
            location,
        )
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
        let scope = scope.inner();
        self.check(location, |check| {
            check
                .summary(scope, earlier)
                .and(check.summary(scope, later))
        })?;
        self.splice(&self.0.merge(scope, earlier, later)?, block, location)
    }

    /// Emits the operation on one run.
    pub fn emit<'c: 'b, 'b>(
        &self,
        block: &impl BlockLike<'c, 'b>,
        run: &Run<Value<'c, '_>>,
        location: Location<'c>,
    ) -> Result<Emitted<Value<'c, 'b>>> {
        self.check(location, |check| check.run(Goal::Operation, &run.0))?;
        self.emitted(self.0.emit(&run.0)?, block, location)
    }

    /// Emits the recipe's outputs per tensor. Of the run, only the tensor's summary and the inputs
    /// per tensor count. So a summary that only outputs need can be made in the loop that quantizes.
    pub fn tensor_outputs<'c: 'b, 'b>(
        &self,
        block: &impl BlockLike<'c, 'b>,
        run: &Run<Value<'c, '_>>,
        location: Location<'c>,
    ) -> Result<Emitted<Value<'c, 'b>>> {
        self.check(location, |check| check.run(Goal::TensorOutputs, &run.0))?;
        self.emitted(self.0.tensor_outputs(&run.0)?, block, location)
    }

    fn emitted<'c: 'b, 'b>(
        &self,
        fragment: Fragment<Value<'c, '_>>,
        block: &impl BlockLike<'c, 'b>,
        location: Location<'c>,
    ) -> Result<Emitted<Value<'c, 'b>>> {
        let values = self.splice(&fragment, block, location)?;
        let results = fragment.results.into_iter().zip(values);
        Ok(Emitted::new(
            &self.0,
            results.map(|(role, value)| (role, vec![value])),
        ))
    }

    /// Adds a fragment to the caller's block.
    fn splice<'c: 'b, 'b>(
        &self,
        own: &Fragment<Value<'c, '_>>,
        block: &impl BlockLike<'c, 'b>,
        location: Location<'c>,
    ) -> Result<Vec<Value<'c, 'b>>> {
        let body = &own.function.body;
        let [params, results] =
            [(&own.roles, &body.params), (&own.results, &body.yields)].map(|(roles, operands)| {
                Vec::from_iter(
                    roles
                        .iter()
                        .zip(operands)
                        .map(|(&role, operand)| self.outer_type(role, operand.ty)),
                )
            });
        splice(
            &fragment(&own.function, [&params, &results], self.0.chip, None),
            &own.args,
            block,
            location,
        )
    }

    /// The type that the caller sees. Per-element values are vectors even with one lane.
    fn outer_type(&self, role: Role, ty: Type) -> MlirType {
        MlirType {
            ty,
            is_vector: self.0.is_per_element(role) || ty.lanes > 1,
        }
    }

    fn check<'c, 'a>(
        &self,
        location: Location<'c>,
        check: impl FnOnce(OperandChecker<Value<'c, 'a>>) -> Result<()>,
    ) -> Result<()> {
        check(OperandChecker {
            inline: &self.0,
            type_of: &|value| type_of(value, location),
            expected: &|role, length| {
                self.0
                    .types(role, length)
                    .into_iter()
                    .map(|ty| self.outer_type(role, ty).to_string())
                    .collect()
            },
        })
    }
}

/// The exchange for the CPU that a caller's module names, or else for this machine, as LLVM would
/// take it.
fn exchange_for(module: &Module) -> Result<&'static Exchange> {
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

fn type_of<'c>(value: Value<'c, '_>, location: Location<'c>) -> String {
    if value.context() == location.context() {
        value.r#type().to_string()
    } else {
        "a value of another context".into()
    }
}
