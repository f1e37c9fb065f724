//! Turns a GPU module that its vendor's passes have lowered into one for the host.
//!
//! The vendor's instructions become calls of their models, and every access first has its address
//! checked and translated. All else stays as it is.

use std::collections::HashMap;

use melior::IrRewriter;
use melior::dialect::llvm::r#type as llvm;
use melior::ir::attribute::{DenseI32ArrayAttribute, FlatSymbolRefAttribute, TypeAttribute};
use melior::ir::operation::{OperationLike, OperationMutLike};
use melior::ir::{Attribute, BlockRef, Module, OperationRef, Type, Value, ValueLike};

use super::editor::{Editor, blocks, body, integer, mutable, name, operations, text};
use super::models::{self, Model};
use super::shared::SharedArray;
use super::thread;
use crate::chip::Vendor;
use crate::emit::mlir::pipeline::Session;
use crate::schedule::gpu::LaunchArgs;
use crate::{Chip, Error, Result};

const GLOBAL_SPACE: u32 = 1;
const SHARED_SPACE: u32 = 3;

/// Operations that may take a pointer, because they do not follow it.
const PASS_POINTERS: &[&str] = &[
    "llvm.getelementptr",
    "llvm.ptrtoint",
    "llvm.select",
    "llvm.icmp",
    "llvm.br",
    "llvm.cond_br",
];

/// Intrinsics that mean the same on every machine.
const PORTABLE: &[&str] = &[
    "llvm.sqrt",
    "llvm.roundeven",
    "llvm.trunc",
    "llvm.floor",
    "llvm.ceil",
    "llvm.vector.reduce.or",
];

pub(super) struct Hosted<'c> {
    /// A module with just the entry, whose last parameter is the running
    /// [`EmulatedThread`](thread::EmulatedThread).
    pub module: Module<'c>,
    pub most_threads: u32,
    pub shared: Vec<SharedArray>,
    pub operations: usize,
}

pub(super) fn for_host<'c>(
    session: &'c Session,
    lowered: &Module<'c>,
    symbol: &str,
    chip: Chip,
) -> Result<Hosted<'c>> {
    let members: Vec<_> = operations(lowered.body()).flat_map(body).collect();
    let function = members
        .iter()
        .copied()
        .find(|&member| text(member, "sym_name") == Some(symbol));
    let function = function.ok_or_else(|| unknown(&format!("a module without `{symbol}`")))?;
    let mut shared = Vec::new();
    let mut addresses = HashMap::new();
    for global in members
        .into_iter()
        .filter(|&member| name(member) == "llvm.mlir.global")
    {
        let array = shared_array(global).ok_or_else(|| unknown(&global.to_string()))?;
        addresses.insert(
            text(global, "sym_name").unwrap_or_default(),
            array.address(shared.len()),
        );
        shared.push(array);
    }
    let most_threads = most_threads(function, chip);

    let module = Module::new(function.location());
    let rewriter = IrRewriter::new(&session.context);
    let editor = Editor::new(
        &session.context,
        rewriter.as_rewriter_base(),
        redeclare(session, function)?,
    );
    editor.move_to(function, &module);
    let rewrite = Rewrite {
        session,
        editor,
        chip,
        addresses,
    };
    for (index, operation) in body(function).collect::<Vec<_>>().into_iter().enumerate() {
        rewrite.operation(operation, index as u64 + 1)?;
    }
    rewrite.editor.make_halves_integers(function);
    if !function.verify() {
        return Err(session.failure("the emulator cannot run the module"));
    }
    Ok(Hosted {
        most_threads,
        shared,
        operations: body(function).count(),
        module,
    })
}

fn unknown(what: &str) -> Error {
    Error::Compile(format!("the emulator has no model of {what}"))
}

fn shared_array(global: OperationRef) -> Option<SharedArray> {
    let ty = TypeAttribute::try_from(global.attribute("global_type").ok()?)
        .ok()?
        .value()
        .to_string();
    let bytes = ty
        .strip_prefix("!llvm.array<")?
        .strip_suffix(" x i8>")?
        .parse()
        .ok()?;
    let alignment = integer(global, "alignment").unwrap_or(1);
    (integer(global, "addr_space")? == u64::from(SHARED_SPACE))
        .then_some(SharedArray { bytes, alignment })
}

fn most_threads(function: OperationRef, chip: Chip) -> u32 {
    match chip.vendor() {
        Vendor::Nvidia => {
            let declared = function
                .attribute("nvvm.maxntid")
                .and_then(DenseI32ArrayAttribute::try_from);
            declared
                .and_then(|extents| extents.element(0))
                .map_or(u32::MAX, i32::cast_unsigned)
        }
        Vendor::Amd => {
            let range = text(function, "rocdl.flat_work_group_size")
                .and_then(|range| range.split_once(','));
            // MLIR's default.
            range
                .and_then(|(_, most)| most.trim().parse().ok())
                .unwrap_or(256)
        }
    }
}

/// Makes a kernel a plain function with one more parameter, and returns its first block.
fn redeclare<'c, 'a>(
    session: &'c Session,
    function: OperationRef<'c, 'a>,
) -> Result<BlockRef<'c, 'a>> {
    let word: Type = melior::ir::r#type::IntegerType::new(&session.context, 64).into();
    let signature = |count| {
        TypeAttribute::new(llvm::function(
            llvm::void(&session.context),
            &vec![word; count],
            false,
        ))
    };
    let is_entry = function.attribute("function_type") == Ok(signature(LaunchArgs::WORDS).into());
    let start = blocks(function)
        .next()
        .filter(|_| is_entry)
        .ok_or_else(|| unknown("an entry of that type"))?;
    mutable(function).set_attribute("function_type", signature(LaunchArgs::WORDS + 1).into());
    for (attribute, _) in function.attributes().collect::<Vec<_>>() {
        if let Ok(attribute) = attribute.as_string_ref().as_str()
            && (attribute.contains('.') || attribute == "arg_attrs")
        {
            mutable(function)
                .remove_attribute(attribute)
                .map_err(|_| unknown(attribute))?;
        }
    }
    // MLIR's JIT optimizes machine code at any level, unless the function declines.
    for flag in ["optimize_none", "no_inline"] {
        mutable(function).set_attribute(flag, Attribute::unit(&session.context));
    }
    Ok(start)
}

struct Rewrite<'c, 'a> {
    session: &'c Session,
    editor: Editor<'c, 'a>,
    chip: Chip,
    /// The address of each array in shared memory, by symbol.
    addresses: HashMap<&'c str, u64>,
}

impl<'c: 'a, 'a> Rewrite<'c, 'a> {
    fn operation(&self, operation: OperationRef<'c, 'a>, site: u64) -> Result<()> {
        self.editor.go_before(operation);
        match name(operation) {
            "llvm.load" => self.access(
                operation,
                0,
                operation.result(0).map(Value::from).ok(),
                false,
            ),
            "llvm.store" => self.access(operation, 1, operation.operand(0).ok(), true),
            "llvm.atomicrmw" => self.access(operation, 0, operation.operand(1).ok(), true),
            "llvm.mlir.addressof" => {
                let global = operation
                    .attribute("global_name")
                    .and_then(FlatSymbolRefAttribute::try_from);
                let address = global
                    .ok()
                    .and_then(|global| self.addresses.get(global.value()));
                let address = *address.ok_or_else(|| unknown(&operation.to_string()))?;
                self.editor
                    .replace(operation, self.editor.constant(address)?)
            }
            "llvm.fptrunc" | "llvm.fpext" => self.conversion(operation),
            "llvm.call_intrinsic" => match text(operation, "intrin").unwrap_or_default() {
                intrinsic if PORTABLE.contains(&intrinsic) => Ok(()),
                intrinsic => self.instruction(operation, intrinsic, site),
            },
            "nvvm.shfl.sync" => {
                let kind = operation
                    .attribute("kind")
                    .map(|kind| kind.to_string())
                    .unwrap_or_default();
                let kind = kind
                    .trim_start_matches("#nvvm<shfl_kind ")
                    .trim_end_matches('>');
                self.instruction(operation, &format!("nvvm.shfl.sync.{kind}"), site)
            }
            other if !other.starts_with("llvm.") => self.instruction(operation, other, site),
            other @ ("llvm.call" | "llvm.inline_asm" | "llvm.alloca") => {
                Err(unknown(&format!("`{other}`")))
            }
            other
                if !PASS_POINTERS.contains(&other)
                    && operation.operands().any(Editor::is_pointer) =>
            {
                Err(unknown(&format!("`{other}`")))
            }
            _ => Ok(()),
        }
    }

    /// Makes operand `index` the host's pointer.
    fn access(
        &self,
        operation: OperationRef<'c, 'a>,
        index: usize,
        data: Option<Value<'c, 'a>>,
        writes: bool,
    ) -> Result<()> {
        let (Ok(pointer), Some(shape)) = (
            operation.operand(index),
            data.and_then(|data| self.editor.shape(data.r#type())),
        ) else {
            return Err(unknown(&operation.to_string()));
        };
        let host = match |space| pointer.r#type() == llvm::pointer(&self.session.context, space) {
            is_in if is_in(GLOBAL_SPACE) => thread::global_access(),
            is_in if is_in(SHARED_SPACE) => thread::shared_access(),
            _ => return Err(unknown(&format!("an access through {}", pointer.r#type()))),
        };
        let bytes = u64::from(shape.bits().div_ceil(8));
        let alignment = integer(operation, "alignment").unwrap_or(bytes.next_power_of_two());
        let translated = self
            .editor
            .call(host, &[pointer], &[bytes, alignment, writes.into()])?;
        mutable(operation).set_operand(index, self.editor.of_word(translated, pointer.r#type())?);
        Ok(())
    }

    fn instruction(&self, operation: OperationRef<'c, 'a>, name: &str, site: u64) -> Result<()> {
        let operands: Vec<_> = operation.operands().collect();
        let fits = |model: &Model| model.operands == operands.len();
        let model = models::instruction(self.chip, name).filter(fits);
        let model = model.ok_or_else(|| unknown(&format!("`{name}` on {}", self.chip)))?;
        self.editor
            .replace(operation, self.editor.call(model.host, &operands, &[site])?)
    }

    /// Models a float conversion. The host's may flush subnormals, or need a missing library.
    fn conversion(&self, operation: OperationRef<'c, 'a>) -> Result<()> {
        let element = |value: Value<'c, 'a>| {
            self.editor
                .shape(value.r#type())
                .map(|shape| shape.element.to_string())
        };
        let from = operation
            .operands()
            .next()
            .and_then(element)
            .unwrap_or_default();
        let to = operation
            .results()
            .next()
            .and_then(|result| element(result.into()))
            .unwrap_or_default();
        let host = models::ieee(&from, &to)
            .ok_or_else(|| unknown(&format!("a conversion from {from} to {to}")))?;
        self.editor.replace_by_lanes(operation, host)
    }
}
