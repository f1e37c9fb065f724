//! Moves codes of 2 to 7 bits between the lanes of a vector and a dense little-endian stream.

use super::vectors::{Vectors, join_halves};
use crate::backend::mlir::text::{Builder, I8, Type, Value};

/// How many codes fill whole bytes.
fn group(bits: usize) -> usize {
    8 >> bits.trailing_zeros()
}

/// The codes in a stream's bytes, each in the low bits of a lane. The bits above them are arbitrary.
pub(super) fn unpack(b: &mut Builder, bytes: Value, bits: usize) -> Value {
    // Each group of codes gets a wide lane, whose halves are then moved apart again and again.
    let (count, group) = (8 * bytes.ty.lanes / bits, group(bits));
    let used = group * bits / 8;
    let mut codes = if used == 1 {
        b.unsigned(bytes, Type::int(8 * group))
    } else {
        let spread =
            b.shuffle(bytes, bytes, (0..count).map(|byte| byte / group * used + byte % group % used));
        b.cast(spread, Type::int(8 * group))
    };
    while codes.ty.bits() > 8 {
        let half = codes.ty.bits() / 2;
        let (mut low, mut high) = (codes, b.shl(codes, half - half / 8 * bits));
        if bits != 4 {
            (low, high) = (b.and(low, (1_u64 << half) - 1), b.and(high, u64::MAX << half));
        }
        let apart = b.or(low, high);
        codes = b.cast(apart, Type::int(half));
    }
    codes
}

/// What to store for codes of any width whose spare bits are zero.
pub(super) fn pack(b: &mut Builder, vectors: Vectors, codes: Value, bits: usize) -> Value {
    if bits >= 8 {
        return vectors.to_memory_order(b, codes);
    }
    if bits == 4 {
        return vectors.pack_nibbles(b, codes);
    }
    // Neighbours are joined in ever wider lanes until each holds whole bytes, and then the gaps are closed.
    let (count, group) = (codes.ty.lanes, group(bits));
    let codes = vectors.to_memory_order(b, codes);
    let mut joined = vectors.join_pairs(b, codes, bits);
    while joined.ty.bits() < 8 * group {
        joined = join_halves(b, joined, joined.ty.bits() / 8 * bits);
    }
    let (bytes, used) = (b.cast(joined, I8), group * bits / 8);
    b.shuffle(bytes, bytes, (0..count * bits / 8).map(|byte| byte / used * group + byte % used))
}
