//! The lane operations that are a chip's own instructions.

use narrowcast_ir::FloatFormat;
use narrowcast_ir::internal::Value as Lane;
use narrowcast_ir::internal::lane::{self, IntOp, Op, Program, Shift};

use crate::Chip;
use crate::backend::mlir::lanes::{Machine, ieee_to_f32, ieee_to_format};
use crate::backend::mlir::text::{BOOL, Builder, F32, I8, I16, I32, Scalar, Type, Value};
use crate::chip::{Family, Vendor};

impl Chip {
    fn family(self, format: FloatFormat) -> Family {
        let converter = self.capabilities().converters.iter().find(|converter| converter.format == format);
        converter.expect("the legalizer uses only the chip's conversions").family
    }

    /// Looks up four bytes in a table of eight, by their three low bits.
    fn permute(self, b: &mut Builder, table: &[u8], indices: Value) -> Value {
        let [low, high] =
            [&table[..4], &table[4..]].map(|word| b.number(I32, bytemuck::pod_read_unaligned::<u32>(word)));
        let indices = b.and(indices, 0x0707_0707);
        match self.vendor() {
            Vendor::Nvidia => {
                let nibbles = pack_nibbles(b, indices);
                let nibbles = b.unsigned(nibbles, I32);
                b.intrinsic("llvm.nvvm.prmt", &[low, high, nibbles], I32)
            }
            Vendor::Amd => b.intrinsic("llvm.amdgcn.perm", &[high, low, indices], I32),
        }
    }
}

/// Applies `convert` to groups of so many lanes. A short last group is filled up, and its extra results dropped.
fn by_groups(
    b: &mut Builder,
    a: Value,
    lanes: usize,
    convert: impl Fn(&mut Builder, Value) -> Value,
) -> Value {
    let results: Vec<Value> = b.pieces(a, lanes).into_iter().map(|group| convert(b, group)).collect();
    let all = b.concat(&results);
    b.slice(all, 0, a.ty.lanes)
}

/// The low nibbles of a word's four bytes, whose high ones are zero, as an `i16`.
fn pack_nibbles(b: &mut Builder, word: Value) -> Value {
    let moved = b.ushr(word, 4);
    let merged = b.or(word, moved);
    let bytes = b.cast(merged, I8);
    let even = b.shuffle(bytes, bytes, [0, 2]);
    b.cast(even, I16)
}

/// A byte's nibbles as two lanes.
fn split_nibbles(b: &mut Builder, word: Value) -> Value {
    let byte = b.unsigned(word, I8);
    let nibbles = [b.and(byte, 15), b.ushr(byte, 4)];
    b.concat(&nibbles)
}

/// Two lanes as the nibbles of a byte, in an integer of type `ty`.
fn join_nibbles(b: &mut Builder, pair: Value, ty: Type) -> Value {
    let (low, high) = (b.lane(pair, 0), b.lane(pair, 1));
    let high = b.shl(high, 4);
    let byte = b.or(low, high);
    b.unsigned(byte, ty)
}

fn unit_scale(b: &mut Builder) -> Value {
    b.op(F32, "arith.constant 1.0 : f32")
}

impl Machine for Chip {
    /// LLVM would take 16-bit lanes out of their words before it raises, masks or shifts them.
    fn own_form(&self, b: &mut Builder, program: &Program, lane: Lane, args: &[Value]) -> Option<Value> {
        let constant = |position: usize| match program[program[lane].args[position]].op {
            Op::Const(lane::Type::I16, bits) if args[1 - position].ty.lanes > 1 => Some(bits),
            _ => None,
        };
        match program[lane].op {
            Op::Join if constant(0) == Some(0) => Some(by_groups(b, args[1], 2, |b, pair| {
                let word = b.cast(pair, I32);
                let raised = [b.shl(word, 16), b.and(word, 0xffff_0000_u32)];
                b.concat(&raised)
            })),
            Op::Int(IntOp::And) => constant(1).map(|mask| {
                by_groups(b, args[0], 2, |b, pair| {
                    let word = b.cast(pair, I32);
                    let masked = b.and(word, mask << 16 | mask);
                    b.cast(masked, I16)
                })
            }),
            Op::Shift(Shift::RightSigned, 15) if args[0].ty.lanes > 1 && args[0].ty.by(1) == I16 => {
                Some(by_groups(b, args[0], 2, |b, pair| {
                    let word = b.cast(pair, I32);
                    let moved = b.ushr(word, 15);
                    let signs = b.and(moved, 0x0001_0001);
                    let masks = b.mul(signs, 0xffff);
                    b.cast(masks, I16)
                }))
            }
            _ => None,
        }
    }

    fn lookup(&self, b: &mut Builder, table: [u8; 16], index: Value) -> Value {
        by_groups(b, index, 4, |b, group| {
            let indices = b.cast(group, I32);
            // All ones in each byte whose bit `bit` is set.
            let spread = |b: &mut Builder, word: Value, bit: u32| {
                let moved = b.ushr(word, bit);
                let ones = b.and(moved, 0x0101_0101);
                b.mul(ones, 0xff)
            };
            let (first, second) =
                (self.permute(b, &table[..8], indices), self.permute(b, &table[8..], indices));
            let (difference, is_second) = (b.xor(first, second), spread(b, indices, 3));
            let change = b.and(difference, is_second);
            let entry = b.xor(first, change);

            let high = b.ushr(indices, 4);
            let high = b.and(high, 0x0f0f_0f0f);
            let carried = b.add(high, 0x0f0f_0f0f);
            let is_beyond = spread(b, carried, 4);
            let is_inside = b.xor(is_beyond, -1);
            let entry = b.and(entry, is_inside);
            b.cast(entry, I8)
        })
    }

    fn to_format(&self, b: &mut Builder, format: FloatFormat, floats: Value) -> Value {
        match self.family(format) {
            Family::Ieee => ieee_to_format(b, format, floats),
            Family::NvidiaPair { narrow, .. } => by_groups(b, floats, 2, |b, pair| {
                let high_first = [b.lane(pair, 1), b.lane(pair, 0)];
                let codes = b.intrinsic(narrow, &high_first, I16);
                if format.bits() == 4 { split_nibbles(b, codes) } else { b.cast(codes, I8) }
            }),
            Family::AmdPair { narrow, .. } => by_groups(b, floats, 4, |b, group| {
                let word = (0..2).fold(b.number(I32, 0), |word, half| {
                    let args =
                        [b.lane(group, 2 * half), b.lane(group, 2 * half + 1), word, b.number(BOOL, half)];
                    b.intrinsic(narrow, &args, I32)
                });
                b.cast(word, I8)
            }),
            Family::AmdScaledPair { narrow, .. } => by_groups(b, floats, 2, |b, pair| {
                let zero = b.number(I32, 0);
                let args = [zero, b.lane(pair, 0), b.lane(pair, 1), unit_scale(b), zero];
                let word = b.intrinsic(narrow, &args, I32);
                split_nibbles(b, word)
            }),
        }
    }

    fn to_f32(&self, b: &mut Builder, format: FloatFormat, codes: Value) -> Value {
        match self.family(format) {
            Family::Ieee => ieee_to_f32(b, format, codes),
            Family::NvidiaPair { widen, .. } => by_groups(b, codes, 2, |b, pair| {
                let packed = if format.bits() == 4 { join_nibbles(b, pair, I16) } else { b.cast(pair, I16) };
                let halves = b.intrinsic(widen, &[packed], Type::of(Scalar::F16).by(2));
                b.convert("arith.extf", halves, F32)
            }),
            Family::AmdPair { widen, .. } => by_groups(b, codes, 4, |b, group| {
                let word = b.cast(group, I32);
                let pairs = [0, 1].map(|half| {
                    let is_high = b.number(BOOL, half);
                    b.intrinsic(widen, &[word, is_high], F32.by(2))
                });
                b.concat(&pairs)
            }),
            Family::AmdScaledPair { widen, .. } => by_groups(b, codes, 2, |b, pair| {
                let args = [join_nibbles(b, pair, I32), unit_scale(b), b.number(I32, 0)];
                b.intrinsic(widen, &args, F32.by(2))
            }),
        }
    }
}
