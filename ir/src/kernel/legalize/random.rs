//! The generator of [`random_bits`](crate::random_bits), in lanes.

use crate::kernel::Value;
use crate::kernel::lane::{Coordinate, Op, Program, Type};
use crate::random::{KEY_STARTS, MULTIPLIERS, STRIDE};

/// Which 16 of an element's 32 random bits. Most casts never look at the low ones.
#[derive(Clone, Copy)]
pub(super) enum Half {
    High,
    Low,
}

/// Half of the element's random bits, as an `I16`.
pub(super) fn half(p: &mut Program, half: Half) -> Value {
    let [first, second] = row_keys(p);
    let (start, key) = if matches!(half, Half::High) {
        (first, second)
    } else {
        (second, first)
    };
    let start = p.and(start, -2);
    let key = p.or(key, 1);
    let column = coordinate(p, Coordinate::Column);

    // Two neighbouring columns share a hash, so a pair of lanes computes it once.
    let counter = p.push(Op::Ramp(STRIDE), &[column, start]);
    let shared_key = p.push(Op::Share, &[key]);
    let shared = scramble(p, counter, shared_key);
    let by_pairs = p.push(Op::Split, &[shared]);

    // Under an odd column origin those columns lie in different pairs, so each lane hashes for
    // itself.
    let even_column = p.and(column, -2);
    let spread = p.mul(even_column, STRIDE);
    let counter = p.add(spread, start);
    let own = scramble(p, counter, key);
    let parity = p.and(column, 1);
    let is_even = p.eq(parity, 0);
    let low = p.and(own, 0xffff);
    let high = p.ushr(own, 16);
    let chosen = p.select(is_even, low, high);
    let by_lanes = p.unarrow(chosen, Type::I16);

    let origin = coordinate(p, Coordinate::ColumnOrigin);
    let pairs_straddle_lanes = p.and(origin, 1);
    p.guard(pairs_straddle_lanes, by_pairs, by_lanes)
}

/// The top `bits` of the element's random bits, in the low bits of a lane.
pub(super) fn top_bits(p: &mut Program, bits: u32, ty: Type) -> Value {
    let high = half(p, Half::High);
    if bits <= 16 {
        let top = p.ushr(high, 16 - bits);
        return p.zero_extend(top, ty);
    }
    let low = half(p, Half::Low);
    let word = p.join(low, high);
    p.ushr(word, 32 - bits)
}

fn coordinate(p: &mut Program, coordinate: Coordinate) -> Value {
    p.push(Op::Coordinate(coordinate), &[])
}

fn row_keys(p: &mut Program) -> [Value; 2] {
    let [seed_low, seed_high, row_high, row_low] = [
        Coordinate::SeedLow,
        Coordinate::SeedHigh,
        Coordinate::RowHigh,
        Coordinate::RowLow,
    ]
    .map(|c| coordinate(p, c));
    let zero = p.constant(Type::I32, 0);
    let output = coordinate(p, Coordinate::Output);
    let [mut offset, mut key] = KEY_STARTS.map(|start| p.constant(Type::I32, start));
    for word in [seed_low, seed_high, output, row_high, row_low] {
        let absorbed = p.xor(offset, word);
        let mixed = mix(p, absorbed, key);
        (offset, key) = (p.xor(key, mixed), offset);
    }
    let mixed = mix(p, offset, zero);
    [offset, p.xor(key, mixed)]
}

fn fold(p: &mut Program, word: Value, shift: u32) -> Value {
    let high = p.ushr(word, shift);
    p.xor(word, high)
}

fn scramble(p: &mut Program, counter: Value, key: Value) -> Value {
    let folded = fold(p, counter, 16);
    let multiplier = p.add(counter, key);
    let product = p.mul(folded, multiplier);
    fold(p, product, 16)
}

fn mix(p: &mut Program, word: Value, key: Value) -> Value {
    let word = fold(p, word, 16);
    let word = p.mul(word, MULTIPLIERS[0]);
    let word = p.xor(word, key);
    let word = fold(p, word, 15);
    let word = p.mul(word, MULTIPLIERS[1]);
    fold(p, word, 16)
}
