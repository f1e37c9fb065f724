//! The operations that a chip has instructions of its own for. They work on 32-bit words of packed
//! lanes.

use narrowcast_ir::FloatFormat;
use narrowcast_ir::internal::lane::{FloatOp, IntOp, Op, Shift};

use super::{lanewise, native};
use crate::Chip;
use crate::chip::{Family, Vendor};
use crate::loops::{self, BOOL, Builder, F32, I8, I16, I32, I64, Scalar, Type, Value};

pub(super) fn vote(chip: Chip, condition: Value) -> Value {
    match chip.vendor() {
        Vendor::Nvidia => native(
            "llvm.nvvm.vote.any.sync",
            &[condition.b.value(I32, -1), condition],
            BOOL,
        ),
        Vendor::Amd => native("llvm.amdgcn.ballot", &[condition], I64).is_set(),
    }
}

/// A chip's own form of a lane operation, if better. `floats` gives operand 0 as f32s.
pub(super) fn lane<'b>(
    chip: Chip,
    op: &Op,
    args: &[Value<'b>],
    floats: impl FnOnce() -> Value<'b>,
) -> Option<Value<'b>> {
    // LLVM would take 16-bit lanes out of their words before it raises, masks or shifts them.
    let is_packed = |halves: Value| halves.ty.lanes > 1 && halves.ty.by(1) == I16;
    let constant = |position: usize| args[position].operand().constant();
    Some(match *op {
        Op::Join if constant(0) == Some(0) && is_packed(args[1]) => by_groups(args[1], 2, |pair| {
            let word = pair.cast(I32);
            Value::concat([word << 16, word & 0xffff_0000_u32])
        }),
        Op::Int(IntOp::And) if is_packed(args[0]) => {
            let mask = constant(1)? & 0xffff;
            by_groups(args[0], 2, |pair| {
                (pair.cast(I32) & (mask << 16 | mask)).cast(I16)
            })
        }
        Op::Shift(Shift::RightSigned, 15) if is_packed(args[0]) => by_groups(args[0], 2, |pair| {
            ((pair.cast(I32) >> 15 & 0x0001_0001) * 0xffff).cast(I16)
        }),
        Op::Lookup(table) => by_groups(args[0], 4, |group| {
            look_up(chip, table, group.cast(I32)).cast(I8)
        }),
        Op::ToFormat(format) if chip.family(format).is_paired() => {
            to_format(chip, format, floats())
        }
        Op::FromFormat(format) if chip.family(format).is_paired() => {
            from_format(chip, format, args[0])
        }
        _ => return None,
    })
}

/// The form of an operation that a chip's tools would fuse with another, for code that the caller
/// compiles. Whole kernels avoid the same faults by [an edit](crate::emit::mlir::ptx) of their PTX,
/// and by AMD's features.
pub(super) fn unfused<'b>(chip: Chip, op: &Op, args: &[Value<'b>]) -> Option<Value<'b>> {
    let one_by_one = |name: &str, x: Value<'b>, y: Value<'b>| {
        let lane = |lane| native(name, &[x, y].map(|arg| arg.lane(lane).cast(F32)), F32);
        Value::concat((0..x.ty.lanes.max(y.ty.lanes)).map(lane))
    };
    Some(match (chip.vendor(), op, args) {
        (Vendor::Nvidia, Op::Float(FloatOp::Add), &[x, y]) => {
            one_by_one("llvm.nvvm.add.rn.f", x, y)
        }
        (Vendor::Nvidia, Op::Float(FloatOp::Sub), &[x, y]) => {
            one_by_one("llvm.nvvm.add.rn.f", x, y ^ i32::MIN)
        }
        (Vendor::Nvidia, Op::Float(FloatOp::Mul), &[x, y]) => {
            one_by_one("llvm.nvvm.mul.rn.f", x, y)
        }
        // The minimum only turns one NaN into another, but hides that the value is a product.
        (Vendor::Amd, Op::ToFormat(FloatFormat::F16), &[x]) => lanewise(
            "arith.truncf",
            &[x.min(-2).cast(F32)],
            Type::of(Scalar::F16),
        ),
        _ => return None,
    })
}

impl Family {
    fn is_paired(self) -> bool {
        !matches!(self, Self::Ieee)
    }
}

/// Applies `convert` to groups of `lanes` lanes. A short last group is padded, then trimmed.
fn by_groups<'b>(
    value: Value<'b>,
    lanes: usize,
    convert: impl Fn(Value<'b>) -> Value<'b>,
) -> Value<'b> {
    Value::concat(value.pieces(lanes).into_iter().map(convert)).slice(0, value.ty.lanes)
}

/// Looks up a word's four bytes in a table of 16, and gives 0 past its end.
fn look_up(chip: Chip, table: [u8; 16], indices: Value) -> Value {
    let first = permute(chip, &table[..8], indices);
    let second = permute(chip, &table[8..], indices);
    let entries = first ^ (first ^ second) & spread_bit(indices, 3);
    // Adding 15 to a high nibble carries into bit 4 unless the nibble is zero.
    let is_beyond = spread_bit((indices >> 4 & 0x0f0f_0f0f) + 0x0f0f_0f0f, 4);
    entries & !is_beyond
}

/// All ones in each byte of a word that has this bit set.
fn spread_bit(word: Value, bit: u32) -> Value {
    (word >> bit & 0x0101_0101) * 0xff
}

/// Looks up four bytes in a table of eight, by their three low bits.
fn permute<'b>(chip: Chip, table: &[u8], indices: Value<'b>) -> Value<'b> {
    let [low, high] = [&table[..4], &table[4..]].map(|word| {
        indices
            .b
            .value(I32, bytemuck::pod_read_unaligned::<u32>(word))
    });
    let indices = indices & 0x0707_0707;
    match chip.vendor() {
        Vendor::Nvidia => {
            // NVIDIA takes the indices as four nibbles.
            let nibbles = (indices | indices >> 4).cast(I8).permute([0, 2]).cast(I16);
            native("llvm.nvvm.prmt", &[low, high, nibbles.unsigned(I32)], I32)
        }
        Vendor::Amd => native("llvm.amdgcn.perm", &[high, low, indices], I32),
    }
}

/// The nibbles of an integer's low byte, as two lanes.
fn split_nibbles(integer: Value) -> Value {
    let byte = integer.unsigned(I8);
    Value::concat([byte & 15, byte >> 4])
}

/// Two lanes as the nibbles of a byte, in an integer of type `ty`.
fn join_nibbles(pair: Value, ty: Type) -> Value {
    (pair.lane(0) | pair.lane(1) << 4).unsigned(ty)
}

fn unit_scale(b: &Builder) -> Value<'_> {
    b.op(loops::Op::Native("arith.constant 1.0".into()), &[], F32)
}

fn to_format(chip: Chip, format: FloatFormat, floats: Value) -> Value {
    let b = floats.b;
    let zero = b.value(I32, 0);
    match chip.family(format) {
        Family::NvidiaPair { narrow, .. } => by_groups(floats, 2, |pair| {
            let codes = native(narrow, &[pair.lane(1), pair.lane(0)], I16);
            if format.bits() == 4 {
                split_nibbles(codes)
            } else {
                codes.cast(I8)
            }
        }),
        Family::AmdPair { narrow, .. } => by_groups(floats, 4, |group| {
            let with_half = |word, half: usize| {
                native(
                    narrow,
                    &[
                        group.lane(2 * half),
                        group.lane(2 * half + 1),
                        word,
                        b.value(BOOL, half),
                    ],
                    I32,
                )
            };
            (0..2).fold(zero, with_half).cast(I8)
        }),
        Family::AmdScaledPair { narrow, .. } => by_groups(floats, 2, |pair| {
            split_nibbles(native(
                narrow,
                &[zero, pair.lane(0), pair.lane(1), unit_scale(b), zero],
                I32,
            ))
        }),
        Family::Ieee => unreachable!("it has a portable form"),
    }
}

fn from_format(chip: Chip, format: FloatFormat, codes: Value) -> Value {
    let b = codes.b;
    match chip.family(format) {
        Family::NvidiaPair { widen, .. } => by_groups(codes, 2, |pair| {
            let packed = if format.bits() == 4 {
                join_nibbles(pair, I16)
            } else {
                pair.cast(I16)
            };
            lanewise(
                "arith.extf",
                &[native(widen, &[packed], Type::of(Scalar::F16).by(2))],
                F32,
            )
        }),
        Family::AmdPair { widen, .. } => by_groups(codes, 4, |group| {
            let word = group.cast(I32);
            Value::concat([0, 1].map(|half| native(widen, &[word, b.value(BOOL, half)], F32.by(2))))
        }),
        Family::AmdScaledPair { widen, .. } => by_groups(codes, 2, |pair| {
            native(
                widen,
                &[join_nibbles(pair, I32), unit_scale(b), b.value(I32, 0)],
                F32.by(2),
            )
        }),
        Family::Ieee => unreachable!("it has a portable form"),
    }
}
