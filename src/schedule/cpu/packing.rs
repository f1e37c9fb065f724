//! Moves codes of 2 to 7 bits between the lanes of a vector and a dense little-endian stream.

use crate::loops::{I8, Type, Value};
use crate::schedule::order::LaneOrder;

/// How many codes fill whole bytes.
fn group(bits: usize) -> usize {
    8 >> bits.trailing_zeros()
}

/// The codes in a stream's bytes, each in the low bits of a lane. The bits above them are
/// arbitrary.
///
/// Each group of codes gets a wide lane, whose halves are then moved apart again and again. For 6
/// bits, from the highest bit down:
///
/// ```text
/// ........ ddddddcc ccccbbbb bbaaaaaa
/// ....dddd ddcccccc ....bbbb bbaaaaaa
/// ..dddddd ..cccccc ..bbbbbb ..aaaaaa
/// ```
pub(super) fn unpack(bytes: Value, bits: usize) -> Value {
    let count = 8 * bytes.ty.lanes / bits;
    let group = group(bits);
    let used = group * bits / 8;
    let mut codes = if used == 1 {
        bytes.unsigned(Type::int(8 * group))
    } else {
        bytes
            .permute((0..count).map(|byte| byte / group * used + byte % group % used))
            .cast(Type::int(8 * group))
    };
    while codes.ty.bits() > 8 {
        let half = codes.ty.bits() / 2;
        let raised = codes << (half - half / 8 * bits);
        // Nibbles need no masks: what spills over lands in the arbitrary bits.
        let apart = if bits == 4 {
            codes | raised
        } else {
            codes & ((1_u64 << half) - 1) | raised & (u64::MAX << half)
        };
        codes = apart.cast(Type::int(half));
    }
    codes
}

/// Packs codes of any width, whose spare bits are zero, into the bytes to store.
pub(super) fn pack(order: LaneOrder, codes: Value, bits: usize) -> Value {
    if bits == 4 {
        return pack_nibbles(order, codes);
    }
    let count = codes.ty.lanes;
    let mut joined = order.to_memory_order(codes);
    if bits >= 8 {
        return joined;
    }
    // Neighbours are joined in ever wider lanes until each holds whole bytes, and then the gaps are
    // closed.
    let group = group(bits);
    while joined.ty.bits() < 8 * group {
        joined = joined.join_pairs(joined.ty.bits() / 8 * bits);
    }
    let used = group * bits / 8;
    joined
        .cast(I8)
        .permute((0..count * bits / 8).map(|byte| byte / used * group + byte % used))
}

/// Two codes in each byte, in memory order. Sorting them last leaves half as many bytes to move.
fn pack_nibbles(order: LaneOrder, codes: Value) -> Value {
    let pairs = codes.join_pairs(4);
    let narrowing = if pairs.ty.lanes < order.register_bytes() {
        LaneOrder::MEMORY
    } else {
        order
    };
    let bytes = narrowing.reorder(narrowing.narrow(pairs, false), 1, 2);
    let mut positions: Vec<usize> = (0..bytes.ty.lanes).collect();
    positions.sort_by_key(|&pair| order.element(2 * pair, 1));
    bytes.permute(positions)
}
