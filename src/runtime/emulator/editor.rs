//! Reads and edits a function in MLIR's `llvm` dialect.

use std::cell::RefCell;
use std::collections::HashMap;
use std::iter::successors;

use melior::dialect::llvm::r#type as llvm;
use melior::ir::attribute::{
    DenseI32ArrayAttribute, DenseI64ArrayAttribute, IntegerAttribute, StringAttribute,
};
use melior::ir::operation::{OperationBuilder, OperationLike, OperationRefMut};
use melior::ir::r#type::IntegerType;
use melior::ir::{
    Attribute, BlockLike, BlockRef, Identifier, Location, Module, OperationRef, RegionLike, Type,
    TypeLike, Value, ValueLike,
};
use melior::{Context, RewriterBase};

use super::thread::{Host, OPERANDS};
use crate::{Error, Result};

pub(super) fn operations<'c, 'a>(
    block: BlockRef<'c, 'a>,
) -> impl Iterator<Item = OperationRef<'c, 'a>> {
    successors(block.first_operation(), OperationLike::next_in_block)
}

pub(super) fn blocks<'c, 'a>(
    operation: OperationRef<'c, 'a>,
) -> impl Iterator<Item = BlockRef<'c, 'a>> {
    successors(
        operation
            .first_region()
            .and_then(|region| region.first_block()),
        BlockLike::next_in_region,
    )
}

/// The operations directly inside another.
pub(super) fn body<'c, 'a>(
    operation: OperationRef<'c, 'a>,
) -> impl Iterator<Item = OperationRef<'c, 'a>> {
    blocks(operation).flat_map(operations)
}

pub(super) fn name<'c>(operation: OperationRef<'c, '_>) -> &'c str {
    // SAFETY: the context keeps an identifier's text for as long as it lives.
    let name = unsafe { melior::StringRef::from_raw(operation.name().as_string_ref().to_raw()) };
    name.as_str().unwrap_or_default()
}

pub(super) fn text<'c>(operation: OperationRef<'c, '_>, attribute: &str) -> Option<&'c str> {
    Some(
        StringAttribute::try_from(operation.attribute(attribute).ok()?)
            .ok()?
            .value(),
    )
}

pub(super) fn integer(operation: OperationRef, attribute: &str) -> Option<u64> {
    Some(
        IntegerAttribute::try_from(operation.attribute(attribute).ok()?)
            .ok()?
            .value()
            .cast_unsigned(),
    )
}

pub(super) fn mutable<'c, 'a>(operation: OperationRef<'c, 'a>) -> OperationRefMut<'c, 'a> {
    // SAFETY: it is the same operation, and melior's references are handles that own no borrow of
    // its contents.
    unsafe { OperationRefMut::from_raw(operation.to_raw()) }
}

/// A number, or a vector of them.
#[derive(Clone, Copy)]
pub(super) struct Shape<'c> {
    pub element: Type<'c>,
    element_bits: u32,
    /// `None` for a scalar.
    lanes: Option<u32>,
}

impl Shape<'_> {
    pub fn bits(self) -> u32 {
        self.element_bits * self.lanes.unwrap_or(1)
    }
}

pub(super) struct Editor<'c, 'a> {
    context: &'c Context,
    builder: RewriterBase<'c, 'a>,
    start: BlockRef<'c, 'a>,
    /// The first argument of every call.
    thread: Value<'c, 'a>,
    /// Each type's shape, cached by the type's address.
    shapes: RefCell<HashMap<usize, Option<Shape<'c>>>>,
    constants: RefCell<HashMap<u64, Value<'c, 'a>>>,
}

impl<'c: 'a, 'a> Editor<'c, 'a> {
    /// Adds the thread to the parameters of the function's first block.
    pub fn new(
        context: &'c Context,
        builder: RewriterBase<'c, 'a>,
        start: BlockRef<'c, 'a>,
    ) -> Self {
        let thread = start.add_argument(
            IntegerType::new(context, 64).into(),
            Location::unknown(context),
        );
        Self {
            context,
            builder,
            start,
            thread,
            shapes: RefCell::default(),
            constants: RefCell::default(),
        }
    }

    pub fn is_pointer(value: Value) -> bool {
        value.r#type().is_llvm_pointer_type()
    }

    pub fn shape(&self, ty: Type<'c>) -> Option<Shape<'c>> {
        *self
            .shapes
            .borrow_mut()
            .entry(ty.to_raw().ptr.addr())
            .or_insert_with(|| {
                let text = ty.to_string();
                let (lanes, element) = match text
                    .strip_prefix("vector<")
                    .and_then(|rest| rest.split_once('x'))
                {
                    Some((lanes, element)) => {
                        (Some(lanes.parse().ok()?), element.trim_end_matches('>'))
                    }
                    None => (None, &text[..]),
                };
                let element_bits = element.trim_start_matches(['b', 'f', 'i']).parse().ok()?;
                Some(Shape {
                    element: Type::parse(self.context, element)?,
                    element_bits,
                    lanes,
                })
            })
    }

    /// Moves a function into an empty module.
    pub fn move_to(&self, function: OperationRef<'c, 'a>, module: &Module<'c>) {
        // SAFETY: the function leaves its block, and then belongs to the module alone.
        unsafe {
            mlir_sys::mlirOperationRemoveFromParent(function.to_raw());
            mlir_sys::mlirBlockAppendOwnedOperation(module.body().to_raw(), function.to_raw());
        }
    }

    /// Sets where new operations go.
    pub fn go_before(&self, operation: OperationRef<'c, 'a>) {
        self.builder.set_insertion_point_before(operation);
    }

    /// An i64 that the whole function can use.
    pub fn constant(&self, number: u64) -> Result<Value<'c, 'a>> {
        if let Some(&known) = self.constants.borrow().get(&number) {
            return Ok(known);
        }
        let value = IntegerAttribute::new(self.int(64), number.cast_signed()).into();
        let constant = self.build("llvm.mlir.constant", &[], &[("value", value)], self.int(64))?;
        let constant = self
            .start
            .insert_operation(0, constant)
            .result(0)
            .map_err(failure)?
            .into();
        self.constants.borrow_mut().insert(number, constant);
        Ok(constant)
    }

    /// Calls the host with the values' bits, and then as many of the numbers as fit.
    pub fn call(
        &self,
        host: Host,
        values: &[Value<'c, 'a>],
        numbers: &[u64],
    ) -> Result<Value<'c, 'a>> {
        let callee = self.of_word(
            self.constant(host as usize as u64)?,
            llvm::pointer(self.context, 0),
        )?;
        let values = values.iter().map(|&value| self.word_of(value));
        let numbers = numbers
            .iter()
            .chain(std::iter::repeat(&0))
            .map(|&number| self.constant(number));
        let operands = [Ok(callee), Ok(self.thread)]
            .into_iter()
            .chain(values.chain(numbers).take(OPERANDS));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        let sizes = |sizes: &[i32]| DenseI32ArrayAttribute::new(self.context, sizes).into();
        let attributes = [
            ("operandSegmentSizes", sizes(&[operands.len() as i32, 0])),
            ("op_bundle_sizes", sizes(&[])),
        ];
        self.insert(self.build("llvm.call", &operands, &attributes, self.int(64))?)
    }

    /// Erases an operation, whose result (if it has one) is now the low bits of `word`.
    pub fn replace(&self, operation: OperationRef<'c, 'a>, word: Value<'c, 'a>) -> Result<()> {
        let results = operation
            .results()
            .map(|result| self.of_word(word, result.r#type()));
        self.builder
            .replace_op_with_values(operation, &results.collect::<Result<Vec<_>>>()?);
        Ok(())
    }

    /// Replaces a unary operation by a call for each lane.
    pub fn replace_by_lanes(&self, operation: OperationRef<'c, 'a>, host: Host) -> Result<()> {
        let operand = operation.operand(0).map_err(failure)?;
        let result = operation.result(0).map_err(failure)?;
        let from = self.known_shape(operand.r#type())?;
        let to = self.known_shape(result.r#type())?;
        let Some(lanes) = from.lanes else {
            return self.replace(operation, self.call(host, &[operand], &[])?);
        };
        let mut vector = self.emit("llvm.mlir.poison", &[], result.r#type())?;
        for lane in 0..lanes {
            let lane = self.constant(lane.into())?;
            let value = self.emit("llvm.extractelement", &[operand, lane], from.element)?;
            let value = self.of_word(self.call(host, &[value], &[])?, to.element)?;
            vector = self.emit(
                "llvm.insertelement",
                &[vector, value, lane],
                result.r#type(),
            )?;
        }
        self.builder.replace_op_with_values(operation, &[vector]);
        Ok(())
    }

    /// Retypes f16 and bf16 values as i16, since the host may move them by way of f32 and change
    /// their bits. Arithmetic on them then fails to verify.
    pub fn make_halves_integers(&self, function: OperationRef<'c, 'a>) {
        let parameters = |block: BlockRef<'c, 'a>| {
            (0..block.argument_count()).flat_map(move |index| block.argument(index))
        };
        let results = |op: OperationRef<'c, 'a>| {
            (0..op.result_count()).flat_map(move |index| op.result(index))
        };
        let parameters = blocks(function).flat_map(parameters).map(Value::from);
        for value in parameters.chain(body(function).flat_map(results).map(Value::from)) {
            if let Some(Shape {
                element_bits: 16,
                lanes,
                ..
            }) = self.shape(value.r#type())
            {
                value.set_type(lanes.map_or(self.int(16), |lanes| {
                    Type::vector(&[lanes.into()], self.int(16))
                }));
            }
        }
    }

    /// The value of a type that has a word's low bits.
    pub fn of_word(&self, word: Value<'c, 'a>, ty: Type<'c>) -> Result<Value<'c, 'a>> {
        if ty.is_llvm_pointer_type() {
            return self.cast("llvm.inttoptr", word, ty);
        }
        if ty == llvm::r#struct(self.context, &[self.int(32); 2], false) {
            let high = self.emit("llvm.lshr", &[word, self.constant(32)?], self.int(64))?;
            return (0..).zip([word, high]).try_fold(
                self.emit("llvm.mlir.poison", &[], ty)?,
                |pair, (at, half)| {
                    let position = (
                        "position",
                        DenseI64ArrayAttribute::new(self.context, &[at]).into(),
                    );
                    let operands = [pair, self.of_word(half, self.int(32))?];
                    self.insert(self.build("llvm.insertvalue", &operands, &[position], ty)?)
                },
            );
        }
        let bits = self.cast("llvm.trunc", word, self.int(self.known_shape(ty)?.bits()))?;
        self.cast("llvm.bitcast", bits, ty)
    }

    fn word_of(&self, value: Value<'c, 'a>) -> Result<Value<'c, 'a>> {
        if Self::is_pointer(value) {
            return self.cast("llvm.ptrtoint", value, self.int(64));
        }
        let bits = self.cast(
            "llvm.bitcast",
            value,
            self.int(self.known_shape(value.r#type())?.bits()),
        )?;
        self.cast("llvm.zext", bits, self.int(64))
    }

    fn known_shape(&self, ty: Type<'c>) -> Result<Shape<'c>> {
        self.shape(ty)
            .ok_or_else(|| Error::Compile(format!("the emulator cannot pass {ty} to the host")))
    }

    fn int(&self, bits: u32) -> Type<'c> {
        IntegerType::new(self.context, bits).into()
    }

    fn cast(&self, name: &str, value: Value<'c, 'a>, ty: Type<'c>) -> Result<Value<'c, 'a>> {
        if value.r#type() == ty {
            Ok(value)
        } else {
            self.emit(name, &[value], ty)
        }
    }

    fn emit(&self, name: &str, operands: &[Value<'c, 'a>], ty: Type<'c>) -> Result<Value<'c, 'a>> {
        self.insert(self.build(name, operands, &[], ty)?)
    }

    fn build(
        &self,
        name: &str,
        operands: &[Value<'c, 'a>],
        attributes: &[(&str, Attribute<'c>)],
        ty: Type<'c>,
    ) -> Result<melior::ir::Operation<'c>> {
        let attributes: Vec<_> = attributes
            .iter()
            .map(|&(name, value)| (Identifier::new(self.context, name), value))
            .collect();
        let builder = OperationBuilder::new(name, Location::unknown(self.context));
        builder
            .add_operands(operands)
            .add_attributes(&attributes)
            .add_results(&[ty])
            .build()
            .map_err(failure)
    }

    fn insert(&self, operation: melior::ir::Operation<'c>) -> Result<Value<'c, 'a>> {
        let result = self.builder.insert(operation).result(0).map_err(failure)?;
        // SAFETY: the value is the function's, which outlives the editor.
        Ok(unsafe { Value::from_raw(result.to_raw()) })
    }
}

fn failure(error: melior::Error) -> Error {
    Error::Compile(format!("the emulator cannot edit the module: {error}"))
}
