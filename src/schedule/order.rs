//! The order of lanes in a CPU's wide registers.
//!
//! x86 narrows and widens within each 16-byte block of a register. So a hot loop runs every block
//! as a machine of its own: one type has its lanes in memory order, and each other type has the
//! order that those instructions leave. Lanes are sorted once, where they are loaded or stored.
//! With two blocks, and 16-bit lanes in memory order:
//!
//! ```text
//! i16    [  0..8 |  8..16 ]  [ 16..24 | 24..32 ]
//! i8     [ 0..8, 16..24   |   8..16, 24..32 ]        narrowed, block by block
//! ```

use narrowcast_ir::internal::lane;

use crate::loops::{BLOCK, Op, Type, Value};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct LaneOrder {
    /// How many blocks a register has. Vectors have a multiple of `BLOCK * blocks` lanes, unless it
    /// is 1.
    blocks: usize,
    /// The size of the lanes that are in memory order.
    natural_bytes: usize,
}

impl LaneOrder {
    /// Every type in memory order, for vectors of any length.
    pub const MEMORY: Self = Self {
        blocks: 1,
        natural_bytes: 1,
    };

    pub fn by_blocks(register_bytes: usize, natural_bytes: usize) -> Self {
        Self {
            blocks: register_bytes / BLOCK,
            natural_bytes,
        }
    }

    pub fn register_bytes(self) -> usize {
        self.blocks * BLOCK
    }

    /// Which element is at a position in a vector of lanes of this size.
    pub fn element(self, position: usize, lane_bytes: usize) -> usize {
        let group = self.register_bytes();
        let per_block = BLOCK / lane_bytes;
        let register = position % group / (per_block * self.blocks);
        let block = position / per_block % self.blocks;
        // The lane's place among the elements that this block takes, which come in runs that fill a
        // block of natural lanes.
        let place = register * per_block + position % per_block;
        let run = BLOCK / self.natural_bytes;
        position / group * group + (place / run * self.blocks + block) * run + place % run
    }

    /// The position of each of `count` elements: the inverse of [`element`](Self::element).
    pub fn positions(self, count: usize, lane_bytes: usize) -> Vec<usize> {
        let mut positions = vec![0; count];
        (0..count).for_each(|position| positions[self.element(position, lane_bytes)] = position);
        positions
    }

    /// Reorders a value from the lane order of `from`-byte lanes to that of `to`-byte lanes.
    pub fn reorder(self, value: Value, from: usize, to: usize) -> Value {
        if self.blocks == 1 || value.ty.lanes == 1 {
            return value;
        }
        let positions = self.positions(value.ty.lanes, from);
        value.permute((0..value.ty.lanes).map(|position| positions[self.element(position, to)]))
    }

    /// Reorders a value from memory order to the order of its type.
    pub fn arrange(self, value: Value) -> Value {
        self.reorder(value, self.natural_bytes, value.ty.bits() / 8)
    }

    pub fn to_memory_order(self, value: Value) -> Value {
        self.reorder(value, value.ty.bits() / 8, self.natural_bytes)
    }

    /// Narrows to lanes half as wide, with saturation.
    pub fn narrow(self, value: Value, is_signed: bool) -> Value {
        let to = Type::int(value.ty.bits() / 2);
        if self.blocks == 1 {
            let op = if is_signed {
                lane::Op::NarrowSigned
            } else {
                lane::Op::NarrowUnsigned
            };
            return Value::lanewise(op, &[value], to);
        }
        let lanes = self.register_bytes() / to.bytes();
        let registers = value.pieces(lanes / 2);
        Value::concat(registers.chunks(2).map(|pair| {
            value
                .b
                .op(Op::NarrowBlocks { is_signed }, pair, to.by(lanes))
        }))
    }

    /// Lanes twice as wide, from vectors of their halves.
    pub fn join<'b>(self, low: Value<'b>, high: Value<'b>) -> Value<'b> {
        let lanes = low.ty.lanes;
        let per_block = 8 * BLOCK / low.ty.bits();
        let half = per_block / 2;
        // Each block of the result takes one half of the same block of the operands.
        let source = |position: usize| {
            let register = position / (half * self.blocks);
            let block = position / half % self.blocks;
            (register / 2 * self.blocks + block) * per_block + register % 2 * half + position % half
        };
        let halves = low.shuffle(
            high,
            (0..lanes).flat_map(|position| [source(position), lanes + source(position)]),
        );
        halves.cast(Type::int(2 * low.ty.bits()))
    }

    /// Each lane repeated to fill 32 bits, in memory order.
    pub fn words(self, mut value: Value) -> Value {
        while value.ty.bits() < 32 {
            value = self.join(value, value);
        }
        self.to_memory_order(value)
    }
}
