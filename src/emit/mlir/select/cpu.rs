//! The operations that x86, NEON and WebAssembly have instructions of their own for.

use narrowcast_ir::internal::lane::Op;

use super::{lanewise, native};
use crate::emit::integers::narrow;
use crate::emit::mlir::cpu::Instructions;
use crate::loops::{BLOCK, I8, I16, I32, I64, Type, Value};

/// An x86 instruction on each register's worth of two vectors of one type. `names` are those of its
/// three sizes.
fn x86<'b>(
    instructions: Instructions,
    names: [&str; 3],
    args: [Value<'b>; 2],
    result: Type,
) -> Value<'b> {
    let bytes = args[0].ty.bytes().clamp(BLOCK, instructions.bytes());
    let name = format!("llvm.x86.{}", names[(bytes / BLOCK).ilog2() as usize]);
    in_registers(bytes, &name, args, result)
}

/// An instruction on each `bytes` bytes of two vectors of one type.
fn in_registers<'b>(bytes: usize, name: &str, args: [Value<'b>; 2], result: Type) -> Value<'b> {
    let [first, second] = args.map(|arg| arg.pieces(8 * bytes / arg.ty.bits()));
    let ty = result.by(8 * bytes / result.bits());
    let pieces = first
        .into_iter()
        .zip(second)
        .map(|(x, y)| native(name, &[x, y], ty));
    Value::concat(pieces).slice(0, 8 * args[0].ty.bytes() / result.bits())
}

/// A CPU's own form of a lane operation, if better. `is_nibble`: the operand is below 16.
pub(super) fn lane<'b>(
    instructions: Instructions,
    op: &Op,
    args: &[Value<'b>],
    is_nibble: bool,
) -> Option<Value<'b>> {
    let x = args[0];
    let is_vector = x.ty.lanes > 1;
    let in_halves = |pair: [i64; 2]| {
        [
            x.cast(I16),
            x.b.vector(I16.by(2 * x.ty.lanes), |half| pair[half % 2]),
        ]
    };
    Some(match *op {
        Op::WeighHalves(low, high) if is_vector && instructions.are_x86() => {
            let names = ["sse2.pmadd.wd", "avx2.pmadd.wd", "avx512.pmaddw.d.512"];
            x86(
                instructions,
                names,
                in_halves([low.into(), high.into()]),
                I32,
            )
        }
        Op::WeighHalves(low, high) if is_vector && instructions == Instructions::Simd128 => {
            let args = in_halves([low.into(), high.into()]);
            in_registers(BLOCK, "llvm.wasm.dot", args, I32)
        }
        Op::LowHalfExcess(limit) if is_vector => {
            lanewise("llvm.intr.usub.sat", &in_halves([limit.into(), -1]), I16)
        }
        Op::Lookup(table) if instructions != Instructions::Portable => {
            // `pshufb` gives zero only for indices from 128 on.
            let is_exact = is_nibble || !instructions.are_x86();
            let indices = if is_exact {
                x
            } else {
                lanewise("llvm.intr.uadd.sat", &[x, x.b.value(I8, 128 - BLOCK)], I8)
            };
            let indices = indices.slice(0, x.ty.lanes.max(BLOCK));
            let entries =
                x.b.vector(indices.ty, |position| table[position % BLOCK].into());
            look_up_blocks(instructions, entries, indices).slice(0, x.ty.lanes)
        }
        _ => return None,
    })
}

pub(super) fn narrow_blocks(
    instructions: Instructions,
    args: [Value; 2],
    is_signed: bool,
) -> Value {
    let Type { lanes, .. } = args[0].ty;
    let bits = args[0].ty.bits();
    if instructions == Instructions::Simd128 {
        let name = if is_signed {
            "llvm.wasm.narrow.signed"
        } else {
            "llvm.wasm.narrow.unsigned"
        };
        return in_registers(BLOCK, name, args, Type::int(bits / 2));
    }
    if !instructions.are_x86() {
        let [first, second] = args.map(|arg| narrow(arg, is_signed));
        let half = 8 * BLOCK / bits;
        let source = |position: usize| {
            position / half % 2 * lanes + position / (2 * half) * half + position % half
        };
        return first.shuffle(second, (0..2 * lanes).map(source));
    }
    let names = match (is_signed, bits) {
        (true, 16) => ["sse2.packsswb.128", "avx2.packsswb", "avx512.packsswb.512"],
        (true, _) => ["sse2.packssdw.128", "avx2.packssdw", "avx512.packssdw.512"],
        (false, 16) => ["sse2.packuswb.128", "avx2.packuswb", "avx512.packuswb.512"],
        (false, _) => ["sse41.packusdw", "avx2.packusdw", "avx512.packusdw.512"],
    };
    x86(instructions, names, args, Type::int(bits / 2))
}

/// Selects a byte shuffle for `LookUpBlocks`, which has no portable form.
pub(super) fn look_up_blocks<'b>(
    instructions: Instructions,
    table: Value<'b>,
    indices: Value<'b>,
) -> Value<'b> {
    if instructions.are_x86() {
        return x86(
            instructions,
            ["ssse3.pshuf.b.128", "avx2.pshuf.b", "avx512.pshuf.b.512"],
            [table, indices],
            I8,
        );
    }
    let name = if instructions == Instructions::Simd128 {
        "llvm.wasm.swizzle"
    } else {
        "llvm.aarch64.neon.tbl1"
    };
    in_registers(BLOCK, name, [table, indices], I8)
}

pub(super) fn join_pairs(instructions: Instructions, lanes: Value, bits: usize) -> Value {
    let width = lanes.ty.bits();
    // The instruction's weights are signed bytes, so 2^7 is too large.
    if instructions.are_x86() && width == 8 && bits < 7 {
        let weights = lanes
            .b
            .vector(lanes.ty, |position| 1 << (position % 2 * bits));
        let names = [
            "ssse3.pmadd.ub.sw.128",
            "avx2.pmadd.ub.sw",
            "avx512.pmaddubs.w.512",
        ];
        return x86(instructions, names, [lanes, weights], I16);
    }
    let pairs = lanes.cast(Type::int(2 * width));
    pairs & ((1_u64 << width) - 1) | pairs >> width << bits
}

/// Whether any bit is set in a vector of 64-bit lanes.
pub(super) fn any(instructions: Instructions, words: Value) -> Value {
    if instructions == Instructions::Simd128 {
        let words = words.halve(BLOCK / 8, |low, high| low | high);
        return native("llvm.wasm.anytrue", &[words], I32).is_set();
    }
    if !instructions.are_x86() {
        return native("llvm.vector.reduce.or", &[words], I64).is_set();
    }
    if instructions == Instructions::Avx512 && words.ty.lanes >= 8 {
        return words
            .halve(8, |low, high| low | high)
            .is_set()
            .cast(I8)
            .is_set();
    }
    let words = words.halve(instructions.bytes().min(32) / 8, |low, high| low | high);
    let name = if words.ty.bytes() == BLOCK {
        "llvm.x86.sse41.ptestz"
    } else {
        "llvm.x86.avx.ptestz.256"
    };
    native(name, &[words, words], I32).is(0)
}
