//! Writes one CLIF function: structured control flow, address arithmetic, scratch memory and constants.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I8X16, I16, I32, I64};
use cranelift_codegen::ir::{
    Block, BlockArg, Endianness, Function, Inst, InstBuilder, MemFlagsData, StackSlot, StackSlotData,
    StackSlotKind, Type, Value,
};
use rustc_hash::FxHashMap;

/// The bytes in a vector register.
pub(super) const VECTOR: usize = 16;
/// How many of x86's 16 registers a hot loop's constants may take.
const KEPT_CONSTANTS: usize = 8;

#[derive(Clone, Copy, Debug)]
pub(super) struct Address {
    pub base: Value,
    pub offset: i32,
}

impl Address {
    pub fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes as i32, ..self }
    }
}

impl From<Value> for Address {
    fn from(base: Value) -> Self {
        Self { base, offset: 0 }
    }
}

/// A 64-bit operand: a value, or a constant.
pub(super) trait Scalar: Copy {
    fn value(self, e: &mut Emitter) -> Value;
}

impl Scalar for Value {
    fn value(self, _: &mut Emitter) -> Value {
        self
    }
}

impl Scalar for usize {
    fn value(self, e: &mut Emitter) -> Value {
        e.ins().iconst(I64, self as i64)
    }
}

/// The place before a hot loop where its constants and other invariants go.
pub(super) struct Preheader {
    end: Inst,
    constants: FxHashMap<[u8; VECTOR], Value>,
}

pub(super) struct Emitter<'f> {
    cursor: FuncCursor<'f>,
    /// The function's stack memory, and its address.
    scratch: Option<(StackSlot, Value)>,
    pub preheader: Option<Preheader>,
}

macro_rules! scalar_operations {
    ($($name:ident $instruction:ident),*) => {$(
        pub fn $name(&mut self, a: impl Scalar, b: impl Scalar) -> Value {
            let (a, b) = (a.value(self), b.value(self));
            self.ins().$instruction(a, b)
        }
    )*};
}

impl<'f> Emitter<'f> {
    /// Starts the function's first block, and returns its parameters.
    pub fn new(function: &'f mut Function) -> (Self, Vec<Value>) {
        let entry = function.dfg.make_block();
        let types: Vec<Type> = function.signature.params.iter().map(|param| param.value_type).collect();
        let params = types.into_iter().map(|ty| function.dfg.append_block_param(entry, ty)).collect();
        let scratch_slot =
            function.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 0, 4));
        function.layout.append_block(entry);
        let mut cursor = FuncCursor::new(function).at_bottom(entry);
        let scratch = cursor.ins().stack_addr(I64, scratch_slot, 0);
        (Self { cursor, scratch: Some((scratch_slot, scratch)), preheader: None }, params)
    }

    /// For straight-line code without stack memory, in a function that someone else is building.
    pub fn at(cursor: FuncCursor<'f>) -> Self {
        Self { cursor, scratch: None, preheader: None }
    }

    pub fn ins(&mut self) -> impl InstBuilder<'_> {
        self.cursor.ins()
    }

    pub fn type_of(&self, value: Value) -> Type {
        self.cursor.func.dfg.value_type(value)
    }

    scalar_operations!(add iadd, sub isub, mul imul, div udiv, min umin, max umax, and band, shl ishl, shr ushr);

    pub fn compare(&mut self, condition: IntCC, a: impl Scalar, b: impl Scalar) -> Value {
        let (a, b) = (a.value(self), b.value(self));
        self.ins().icmp(condition, a, b)
    }

    pub fn less(&mut self, a: impl Scalar, b: impl Scalar) -> Value {
        self.compare(IntCC::UnsignedLessThan, a, b)
    }

    pub fn div_ceil(&mut self, a: Value, b: impl Scalar) -> Value {
        let sum = self.add(a, b);
        let below = self.sub(sum, 1);
        self.div(below, b)
    }

    /// The address of entry `index` of an array of `bits`-wide entries. That entry must start on a byte.
    pub fn entry(&mut self, array: Address, index: Value, bits: usize) -> Address {
        let bytes = match bits {
            8 => index,
            16.. if bits.is_power_of_two() => self.shl(index, (bits / 8).ilog2() as usize),
            _ if bits.is_multiple_of(8) => self.mul(index, bits / 8),
            _ if bits.is_power_of_two() => self.shr(index, (8 / bits).ilog2() as usize),
            _ => {
                let eighths = self.shr(index, 3);
                self.mul(eighths, bits)
            }
        };
        Address { base: self.add(array.base, bytes), ..array }
    }

    pub fn pointer(&mut self, address: Address) -> Value {
        self.add(address.base, address.offset as usize)
    }

    /// Reserves stack memory, aligned for vectors.
    pub fn allocate(&mut self, bytes: usize) -> Address {
        let (slot, base) = self.scratch.expect("only a kernel's own functions use the stack");
        let size = &mut self.cursor.func.sized_stack_slots[slot].size;
        let offset = std::mem::replace(size, *size + bytes.next_multiple_of(VECTOR) as u32);
        Address { base, offset: offset as i32 }
    }

    pub fn load(&mut self, ty: Type, from: Address) -> Value {
        let value = self.ins().load(in_memory(ty), MemFlagsData::new().with_notrap(), from.base, from.offset);
        self.cast(value, ty)
    }

    /// Loads one lane into all the lanes of a vector.
    pub fn load_splat(&mut self, ty: Type, from: Address) -> Value {
        let lane = self.load(ty.lane_type(), from);
        self.ins().splat(ty, lane)
    }

    pub fn store(&mut self, value: Value, to: Address) {
        let value = self.cast(value, in_memory(self.type_of(value)));
        self.ins().store(MemFlagsData::new().with_notrap(), value, to.base, to.offset);
    }

    /// Stores the first lane of a vector.
    pub fn store_first(&mut self, vector: Value, to: Address) {
        let lane = self.ins().extractlane(vector, 0);
        self.store(lane, to);
    }

    /// Starts a cache line on its way. CLIF has no prefetch, but it keeps a load that may trap.
    pub fn touch(&mut self, at: Address) {
        self.ins().uload8(I32, MemFlagsData::new(), at.base, at.offset);
    }

    /// Copies exactly `bytes` bytes.
    pub fn copy(&mut self, to: Address, from: Address, bytes: Value) {
        let copy_one = |e: &mut Self, ty: Type, position: Value| {
            let (to, from) = (e.entry(to, position, 8), e.entry(from, position, 8));
            let piece = e.load(ty, from);
            e.store(piece, to);
        };
        let in_vectors = self.and(bytes, !(VECTOR - 1));
        self.repeat(0, in_vectors, VECTOR, |e, position| copy_one(e, I8X16, position));
        let rest = self.and(bytes, VECTOR - 1);
        self.when(rest, |e| {
            for ty in [I64, I32, I16, I8] {
                let size = ty.bytes() as usize;
                let is_needed = e.and(bytes, size);
                e.when(is_needed, |e| {
                    let position = e.and(bytes, !(2 * size - 1));
                    copy_one(e, ty, position);
                });
            }
        });
    }

    pub fn cast(&mut self, value: Value, ty: Type) -> Value {
        if self.type_of(value) == ty {
            return value;
        }
        self.ins().bitcast(ty, MemFlagsData::new().with_endianness(Endianness::Little), value)
    }

    /// A vector constant. It is loaded once before a hot loop that has room for it, and else at each use, which
    /// costs less than having it spilled.
    pub fn constant(&mut self, ty: Type, bytes: [u8; VECTOR]) -> Value {
        if let Some(&known) = self.preheader.as_ref().and_then(|preheader| preheader.constants.get(&bytes)) {
            return self.cast(known, ty);
        }
        let handle = self.cursor.func.dfg.constants.insert(bytes.as_slice().into());
        let is_kept =
            self.preheader.as_ref().is_some_and(|preheader| preheader.constants.len() < KEPT_CONSTANTS);
        let value = self.hoisted(is_kept, |e| e.ins().vconst(ty, handle));
        if let Some(preheader) = self.preheader.as_mut().filter(|_| is_kept) {
            preheader.constants.insert(bytes, value);
        }
        value
    }

    /// A constant with `lane(i)` in lane `i`.
    pub fn constant_lanes(&mut self, ty: Type, lane: impl Fn(usize) -> u64) -> Value {
        let size = ty.lane_type().bytes() as usize;
        self.constant(ty, std::array::from_fn(|byte| lane(byte / size).to_le_bytes()[byte % size]))
    }

    /// The bytes of `a` and then `b`, picked by `source`.
    pub fn shuffle(&mut self, a: Value, b: Value, source: impl Fn(usize) -> usize) -> Value {
        let indices: [u8; VECTOR] = std::array::from_fn(|byte| source(byte) as u8);
        let mask = self.cursor.func.dfg.immediates.push(indices.as_slice().into());
        let first = self.cast(a, I8X16);
        let second = if a == b { first } else { self.cast(b, I8X16) };
        self.ins().shuffle(first, second, mask)
    }

    /// Interleaves the `size`-byte lanes of the low or high halves of two vectors.
    pub fn zip(&mut self, a: Value, b: Value, size: usize, high: bool) -> Value {
        let start = if high { VECTOR / 2 } else { 0 };
        self.shuffle(a, b, |byte| byte / size % 2 * VECTOR + start + byte / (2 * size) * size + byte % size)
    }

    /// Marks this place as the preheader of the loop that follows. Set `preheader` to `None` after that loop.
    pub fn start_hot_loop(&mut self) {
        self.preheader = Some(Preheader { end: self.ins().nop(), constants: FxHashMap::default() });
    }

    /// Emits straight-line code in the preheader, if it is invariant and there is one.
    pub fn hoisted<T>(&mut self, is_invariant: bool, emit: impl FnOnce(&mut Self) -> T) -> T {
        let position = self.cursor.position();
        if let Some(preheader) = self.preheader.as_ref().filter(|_| is_invariant) {
            self.cursor.goto_inst(preheader.end);
        }
        // Constants that only invariants use are not worth keeping for the loop.
        let preheader = self.preheader.take_if(|_| is_invariant);
        let result = emit(self);
        self.preheader = self.preheader.take().or(preheader);
        self.cursor.set_position(position);
        result
    }

    /// A block that takes values of the types of `like`.
    pub fn block(&mut self, like: &[Value]) -> Block {
        let dfg = &mut self.cursor.func.dfg;
        let block = dfg.make_block();
        like.iter().for_each(|&value| _ = dfg.append_block_param(block, dfg.value_type(value)));
        block
    }

    /// Continues in `block`, and returns its parameters.
    pub fn enter(&mut self, block: Block) -> Vec<Value> {
        self.cursor.func.layout.append_block(block);
        self.cursor.goto_bottom(block);
        self.cursor.func.dfg.block_params(block).to_vec()
    }

    pub fn enter_cold(&mut self, block: Block) -> Vec<Value> {
        let params = self.enter(block);
        self.cursor.func.layout.set_cold(block);
        params
    }

    pub fn jump(&mut self, to: Block, args: &[Value]) {
        self.ins().jump(to, &block_args(args));
    }

    pub fn branch(&mut self, condition: Value, if_set: (Block, &[Value]), if_clear: (Block, &[Value])) {
        self.ins().brif(condition, if_set.0, &block_args(if_set.1), if_clear.0, &block_args(if_clear.1));
    }

    /// Leaves for `exit` if `condition` is not zero, and otherwise carries on.
    pub fn exit_if(&mut self, condition: Value, exit: Block) {
        let next = self.block(&[]);
        self.branch(condition, (exit, &[]), (next, &[]));
        self.enter(next);
    }

    pub fn when(&mut self, condition: Value, body: impl FnOnce(&mut Self)) {
        let (inside, after) = (self.block(&[]), self.block(&[]));
        self.branch(condition, (inside, &[]), (after, &[]));
        self.enter(inside);
        body(self);
        self.jump(after, &[]);
        self.enter(after);
    }

    /// `for i in (start..end).step_by(step)`, threading `state` through the body.
    pub fn fold(
        &mut self,
        (start, end, step): (impl Scalar, impl Scalar, usize),
        state: &[Value],
        body: impl FnOnce(&mut Self, Value, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let first = [&[start.value(self)], state].concat();
        let (inside, after) = (self.block(&first), self.block(state));
        let has_work = self.less(first[0], end);
        self.branch(has_work, (inside, &first), (after, state));
        let params = self.enter(inside);
        let state = body(self, params[0], &params[1..]);
        let next = [&[self.add(params[0], step)], &state[..]].concat();
        let has_more = self.less(next[0], end);
        self.branch(has_more, (inside, &next), (after, &state));
        self.enter(after)
    }

    pub fn repeat(
        &mut self,
        start: impl Scalar,
        end: impl Scalar,
        step: usize,
        body: impl FnOnce(&mut Self, Value),
    ) {
        self.fold((start, end, step), &[], |e, index, _| {
            body(e, index);
            Vec::new()
        });
    }
}

/// Vectors are loaded and stored as bytes, because RISC-V needs wider lanes to be aligned.
fn in_memory(ty: Type) -> Type {
    if ty.is_vector() { I8X16 } else { ty }
}

pub(super) fn block_args(values: &[Value]) -> Vec<BlockArg> {
    values.iter().map(|&value| value.into()).collect()
}
