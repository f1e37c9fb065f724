//! The order of lanes in wide registers, and the lane operations that a CPU has its own instructions for.
//!
//! x86 narrows and widens within each 16-byte *block* of a register. So a hot loop runs every block as a machine of
//! its own: only the wide tensor's type has its lanes in memory order, and each other type has the order that those
//! instructions leave. Lanes are sorted once, where they are loaded or stored.

use narrowcast_ir::FloatFormat;
use narrowcast_ir::internal::Value as Lane;
use narrowcast_ir::internal::lane::{Op, Program};

use super::cpu::Instructions;
use crate::backend::mlir::lanes::{self, Machine};
use crate::backend::mlir::text::{Builder, I8, I16, I32, I64, Type, Value};
use crate::schedule::is_nibble;

pub(super) const BLOCK: usize = 16;

#[derive(Clone, Copy)]
pub(super) struct Vectors {
    instructions: Instructions,
    /// How many blocks a register has. Vectors have a multiple of `BLOCK * blocks` lanes, unless it is 1.
    blocks: usize,
    /// The size of the lanes that are in memory order.
    natural_bytes: usize,
}

impl Vectors {
    /// For vectors of any length, with every type in memory order.
    pub fn in_order(instructions: Instructions) -> Self {
        Self { instructions, blocks: 1, natural_bytes: 1 }
    }

    pub fn by_blocks(instructions: Instructions, register_bytes: usize, natural_bytes: usize) -> Self {
        Self { instructions, blocks: register_bytes / BLOCK, natural_bytes }
    }

    /// Which element is at a position in a vector of lanes of this size.
    pub fn element(self, position: usize, lane_bytes: usize) -> usize {
        let (group, per_block) = (BLOCK * self.blocks, BLOCK / lane_bytes);
        let (register, block) =
            (position % group / (per_block * self.blocks), position / per_block % self.blocks);
        let (in_block, natural) = (register * per_block + position % per_block, BLOCK / self.natural_bytes);
        position / group * group + (in_block / natural * self.blocks + block) * natural + in_block % natural
    }

    /// The position of each of so many elements: the inverse of [`element`](Self::element).
    fn positions(self, count: usize, lane_bytes: usize) -> Vec<usize> {
        let mut positions = vec![0; count];
        (0..count).for_each(|position| positions[self.element(position, lane_bytes)] = position);
        positions
    }

    /// From the order of lanes of `from` bytes to that of lanes of `to` bytes.
    fn reorder(self, b: &mut Builder, a: Value, from: usize, to: usize) -> Value {
        if self.blocks == 1 || from == to || a.ty.lanes == 1 {
            return a;
        }
        let positions = self.positions(a.ty.lanes, from);
        b.shuffle(a, a, (0..a.ty.lanes).map(|position| positions[self.element(position, to)]))
    }

    /// Two codes in each byte, in memory order. Sorting them last leaves half as many bytes to move.
    pub fn pack_nibbles(self, b: &mut Builder, codes: Value) -> Value {
        let pairs = self.join_pairs(b, codes, 4);
        let narrowing =
            if pairs.ty.lanes < BLOCK * self.blocks { Self::in_order(self.instructions) } else { self };
        let bytes = narrowing.narrow(b, pairs, false);
        let bytes = narrowing.reorder(b, bytes, 1, 2);
        let mut positions: Vec<usize> = (0..bytes.ty.lanes).collect();
        positions.sort_by_key(|&pair| self.element(2 * pair, 1));
        b.shuffle(bytes, bytes, positions)
    }

    /// From memory order to that of the value's type.
    pub fn arrange(self, b: &mut Builder, a: Value) -> Value {
        self.reorder(b, a, self.natural_bytes, a.ty.bits() / 8)
    }

    pub fn to_memory_order(self, b: &mut Builder, a: Value) -> Value {
        self.reorder(b, a, a.ty.bits() / 8, self.natural_bytes)
    }

    /// An x86 instruction on each register's worth of two vectors of one type. `names` are those of its three sizes.
    fn x86(self, b: &mut Builder, names: [&str; 3], args: [Value; 2], result: Type) -> Value {
        let total = args[0].ty.bytes();
        let bytes = total.clamp(BLOCK, self.instructions.bytes());
        let name = format!("llvm.x86.{}", names[(bytes / BLOCK).ilog2() as usize]);
        let [first, second] = args.map(|arg| b.pieces(arg, 8 * bytes / arg.ty.bits()));
        let ty = result.by(8 * bytes / result.bits());
        let pieces: Vec<Value> =
            first.iter().zip(second).map(|(&x, y)| b.intrinsic(&name, &[x, y], ty)).collect();
        let whole = b.concat(&pieces);
        b.slice(whole, 0, 8 * total / result.bits())
    }

    fn narrow(self, b: &mut Builder, a: Value, is_signed: bool) -> Value {
        let (bytes, to) = (a.ty.bits() / 8, Type::int(a.ty.bits() / 2));
        if self.blocks == 1 || !self.instructions.are_x86() {
            let a = self.reorder(b, a, bytes, bytes / 2);
            return lanes::narrow(b, a, to, if is_signed { -1 << (to.bits() - 1) } else { 0 });
        }
        let names = match (is_signed, bytes) {
            (true, 2) => ["sse2.packsswb.128", "avx2.packsswb", "avx512.packsswb.512"],
            (true, _) => ["sse2.packssdw.128", "avx2.packssdw", "avx512.packssdw.512"],
            (false, 2) => ["sse2.packuswb.128", "avx2.packuswb", "avx512.packuswb.512"],
            (false, _) => ["sse41.packusdw", "avx2.packusdw", "avx512.packusdw.512"],
        };
        let registers = b.pieces(a, BLOCK * self.blocks / bytes);
        let packed: Vec<Value> =
            registers.chunks(2).map(|pair| self.x86(b, names, [pair[0], pair[1]], to)).collect();
        b.concat(&packed)
    }

    pub fn join(self, b: &mut Builder, low: Value, high: Value) -> Value {
        let [low, high] = b.alike([low, high]);
        let (lanes, per_block) = (low.ty.lanes, 8 * BLOCK / low.ty.bits());
        let (per_register, half) = (per_block * self.blocks, per_block / 2);
        let source = |position: usize| {
            let (register, block) = (position / (half * self.blocks), position / half % self.blocks);
            register / 2 * per_register + block * per_block + register % 2 * half + position % half
        };
        let halves = b.shuffle(
            low,
            high,
            (0..lanes).flat_map(|position| [source(position), lanes + source(position)]),
        );
        b.cast(halves, Type::int(2 * low.ty.bits()))
    }

    /// For each two bytes, the first plus the second times `2^shift`, which is below 128.
    pub fn join_pairs(self, b: &mut Builder, bytes: Value, shift: usize) -> Value {
        if self.instructions.are_x86() && shift < 7 {
            let weights = b.numbers(bytes.ty, |lane| 1 << (lane % 2 * shift));
            let names = ["ssse3.pmadd.ub.sw.128", "avx2.pmadd.ub.sw", "avx512.pmaddubs.w.512"];
            return self.x86(b, names, [bytes, weights], I16);
        }
        join_halves(b, bytes, shift)
    }

    /// Whether any bit is set in a vector of 64-bit lanes.
    pub fn any(self, b: &mut Builder, a: Value) -> Value {
        if !self.instructions.are_x86() {
            let merged = b.op(I64, format_args!("vector.reduction <or>, {a} : {} into i64", a.ty));
            return b.compare("ne", merged, 0);
        }
        if self.instructions == Instructions::Avx512 && a.ty.lanes >= 8 {
            let a = b.halve(a, 8, |b, low, high| b.or(low, high));
            let is_set = b.compare("ne", a, 0);
            let mask = b.op(I8, format_args!("llvm.bitcast {is_set} : {} to i8", is_set.ty));
            return b.compare("ne", mask, 0);
        }
        let a = b.halve(a, self.instructions.bytes().min(32) / 8, |b, low, high| b.or(low, high));
        let name = if a.ty.bytes() == BLOCK { "llvm.x86.sse41.ptestz" } else { "llvm.x86.avx.ptestz.256" };
        let is_clear = b.intrinsic(name, &[a, a], I32);
        b.compare("eq", is_clear, 0)
    }

    /// Each lane repeated to fill 32 bits.
    pub fn words(self, b: &mut Builder, mut a: Value) -> Value {
        while a.ty.bits() < 32 {
            a = self.join(b, a, a);
        }
        self.to_memory_order(b, a)
    }

    /// For each index below 16, that byte of the same block of `entries`; zero for one from 128 on. Portable
    /// instructions cannot do this.
    pub fn shuffle_blocks(self, b: &mut Builder, entries: Value, index: Value) -> Value {
        if self.instructions.are_x86() {
            return self.x86(
                b,
                ["ssse3.pshuf.b.128", "avx2.pshuf.b", "avx512.pshuf.b.512"],
                [entries, index],
                I8,
            );
        }
        let blocks = b.pieces(entries, BLOCK).into_iter().zip(b.pieces(index, BLOCK));
        let found: Vec<Value> = blocks
            .map(|(entries, index)| b.intrinsic("llvm.aarch64.neon.tbl1", &[entries, index], index.ty))
            .collect();
        b.concat(&found)
    }

    fn shuffle_table(self, b: &mut Builder, table: [u8; 16], index: Value) -> Value {
        let blocks = b.slice(index, 0, index.ty.lanes.max(BLOCK));
        let entries = b.numbers(blocks.ty, |lane| table[lane % BLOCK].into());
        let found = self.shuffle_blocks(b, entries, blocks);
        b.slice(found, 0, index.ty.lanes)
    }
}

/// For each two lanes, one twice as wide: the first plus the second times `2^shift`.
pub(super) fn join_halves(b: &mut Builder, a: Value, shift: usize) -> Value {
    let pairs = b.cast(a, Type::int(2 * a.ty.bits()));
    let (low, high) = (b.and(pairs, (1_u64 << a.ty.bits()) - 1), b.ushr(pairs, a.ty.bits()));
    let high = b.shl(high, shift);
    b.or(low, high)
}

impl Machine for Vectors {
    fn lookup(&self, b: &mut Builder, table: [u8; 16], index: Value) -> Value {
        match self.instructions {
            Instructions::Portable => {
                let zero = b.number(index.ty, 0);
                (0_u32..).zip(table).filter(|&(_, entry)| entry != 0).fold(
                    zero,
                    |found, (position, entry)| {
                        let (is_here, entry) =
                            (b.compare("eq", index, position), b.number(I8, u32::from(entry)));
                        b.select(is_here, entry, found)
                    },
                )
            }
            Instructions::Neon => self.shuffle_table(b, table, index),
            _ => {
                let excess = b.number(index.ty, 128 - BLOCK);
                let raised = b.llvm("uadd.sat", &[index, excess]);
                self.shuffle_table(b, table, raised)
            }
        }
    }

    fn pattern(&self, b: &mut Builder, count: usize, (run, places): (usize, u128), bits: u32) -> Value {
        b.numbers(I32.by(count), |lane| {
            if places >> (self.element(lane, 4) % run) & 1 == 1 { bits.into() } else { 0 }
        })
    }

    fn partners(&self, b: &mut Builder, a: Value, distance: usize) -> Value {
        let positions = self.positions(a.ty.lanes, 4);
        b.shuffle(a, a, (0..a.ty.lanes).map(|lane| positions[self.element(lane, 4) ^ distance]))
    }

    fn to_format(&self, b: &mut Builder, format: FloatFormat, floats: Value) -> Value {
        let codes = lanes::ieee_to_format(b, format, floats);
        self.reorder(b, codes, 4, 2)
    }

    fn to_f32(&self, b: &mut Builder, format: FloatFormat, codes: Value) -> Value {
        let codes = self.reorder(b, codes, 2, 4);
        lanes::ieee_to_f32(b, format, codes)
    }

    fn own_form(&self, b: &mut Builder, program: &Program, lane: Lane, args: &[Value]) -> Option<Value> {
        let (inst, is_x86) = (&program[lane], self.instructions.are_x86());
        let lanes = args.iter().map(|arg| arg.ty.lanes).max().filter(|&lanes| lanes > 1)?;
        Some(match inst.op {
            Op::NarrowSigned | Op::NarrowUnsigned => self.narrow(b, args[0], inst.op == Op::NarrowSigned),
            Op::Truncate(to) => {
                let a = self.reorder(b, args[0], args[0].ty.bits() / 8, to.bytes_per_lane());
                b.unsigned(a, lanes::scalar_type(to))
            }
            Op::Join => self.join(b, args[0], args[1]),
            Op::Ramp(stride) => {
                let [column, start] = [args[0], args[1]].map(|arg| b.lane(arg, 0));
                let first = b.mul(column, stride);
                let steps =
                    b.numbers(I32.by(lanes / 2), |pair| self.element(2 * pair, 2) as i64 * i64::from(stride));
                let starts = b.add(steps, start);
                b.add(starts, first)
            }
            Op::WeighHalves(low, high) if is_x86 => {
                let halves = b.cast(args[0], I16);
                let weights = b.numbers(halves.ty, |half| [low, high][half % 2].into());
                self.x86(b, ["sse2.pmadd.wd", "avx2.pmadd.wd", "avx512.pmaddw.d.512"], [halves, weights], I32)
            }
            Op::LowHalfExcess(limit) => {
                let halves = b.cast(args[0], I16);
                let limits = b.numbers(halves.ty, |half| [limit, u16::MAX][half % 2].into());
                b.llvm("usub.sat", &[halves, limits])
            }
            Op::Lookup(table) if is_x86 && is_nibble(program, inst.args[0]) => {
                self.shuffle_table(b, table, args[0])
            }
            _ => return None,
        })
    }
}
