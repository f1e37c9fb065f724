//! Translates a function of a loop program to CLIF.
//!
//! Cranelift has 128-bit vectors and runs without its optimizer, so the order of instructions
//! decides how many registers are live. A wide vector is therefore split into *pieces*, one
//! register each, and a piece is computed only when a store or a branch needs it:
//!
//! ```text
//! v1: i32x8 = load p          a0 = load p[0..16]
//! v2: i32x8 = lane.fmul v1    b0 = fmul a0
//! store q, v2          =>     store q[0..16], b0
//!                             a1 = load p[16..32]
//!                             b1 = fmul a1
//!                             store q[16..32], b1
//! ```

mod control;
mod instructions;
mod pieces;
mod registers;
mod stores;

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{self, Block, InstBuilder, StackSlot, StackSlotData, StackSlotKind};
use cranelift_frontend::FunctionBuilder;
use rustc_hash::FxHashMap;
use target_lexicon::Architecture;

pub(crate) use self::registers::clif_types;
use super::linker::Linker;
use crate::Result;
use crate::loops::{Function, Inst, Op, Operand};

/// Where a piece of a value is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Storage {
    /// A scalar, in a general register.
    Scalar,
    /// The vector register with this number. A scalar fills all lanes of register 0.
    Register(usize),
}

/// A variable's number, and which piece of it.
type Piece = (usize, Storage);

/// The pieces that a piece is computed from.
type Needs = Vec<(Operand, Storage)>;

/// A piece that has been computed.
#[derive(Clone, Copy)]
struct Computed {
    value: ir::Value,
    /// An offset not yet added to a pointer, since a load or store adds it for free.
    offset: i32,
}

impl From<ir::Value> for Computed {
    fn from(value: ir::Value) -> Self {
        Self { value, offset: 0 }
    }
}

/// The hot loop that is being translated, and what has been moved in front of it.
struct HotLoop {
    /// Invariants go before this instruction.
    preheader_end: ir::Inst,
    /// Variables with lower numbers are defined outside the loop.
    first_variable: usize,
    abreast: usize,
    invariants: FxHashMap<Piece, Computed>,
    constants: FxHashMap<[u8; 16], ir::Value>,
}

struct Translator<'a, 'b> {
    b: &'a mut FunctionBuilder<'b>,
    /// The link to the module, needed only for calls and static data.
    linker: Option<Linker<'a>>,
    definitions: Vec<Option<&'a Inst>>,
    /// For each variable whose definition has been passed: whether all its registers are equal.
    repeats: Vec<Option<bool>>,
    computed: FxHashMap<Piece, Computed>,
    /// The keys of `computed` in order, so that a region's can be forgotten at its end.
    history: Vec<Piece>,
    /// The stack of [`piece`](Self::piece), kept for its capacity.
    pending: Vec<(Operand, Storage, Option<Needs>)>,
    hot: Option<HotLoop>,
    /// Where a `Bail` goes.
    cold_side: Option<Block>,
    is_cold: bool,
    /// Whether instructions are being written for the hot loop's preheader.
    is_hoisting: bool,
    /// The function's one stack slot, and its address.
    stack: Option<(StackSlot, ir::Value)>,
    blocks: Vec<Block>,
}

impl Translator<'_, '_> {
    /// Unknown for code that goes into a function of the caller's.
    fn architecture(&self) -> Option<Architecture> {
        self.linker.as_ref().map(Linker::architecture)
    }
}

/// Adds the function's body to the builder's current block, and gives its results. Values are given
/// as their [registers](clif_types). The builder may be left in a new block, which is sealed.
pub(crate) fn translate<'a>(
    function: &'a Function,
    args: &[ir::Value],
    b: &'a mut FunctionBuilder,
    linker: Option<Linker<'a>>,
) -> Result<Vec<ir::Value>> {
    let definitions = function.definitions();
    let stack = definitions
        .iter()
        .flatten()
        .any(|inst| matches!(inst.op, Op::Stack(_)))
        .then(|| {
            let slot =
                b.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 0, 4));
            (slot, b.ins().stack_addr(I64, slot, 0))
        });
    let mut t = Translator {
        b,
        linker,
        definitions,
        repeats: vec![None; function.variables],
        computed: FxHashMap::with_capacity_and_hasher(function.variables, Default::default()),
        history: Vec::new(),
        pending: Vec::new(),
        hot: None,
        cold_side: None,
        is_cold: false,
        is_hoisting: false,
        stack,
        blocks: Vec::new(),
    };
    t.bind(&function.body.params, args);
    t.insts(&function.body.insts, &function.body.yields)?;
    let results = t.all_pieces(&function.body.yields);
    t.blocks.iter().for_each(|&block| t.b.seal_block(block));
    Ok(results)
}
