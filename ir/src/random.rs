//! The random bits of stochastic rounding. They are part of every stored result, so they never
//! change.
//!
//! `docs/stochastic-rounding.md` specifies the generator and says why it has this shape. A costly
//! hash runs once for each row, and a cheap one for each two columns:
//!
//! ```text
//! seed, output, row --row_keys--> first, second
//! column --half(first, second)--> high 16 bits
//! column --half(second, first)--> low 16 bits
//! ```

/// Multiplies a counter, so that neighbouring counters differ in all bits.
pub(crate) const STRIDE: u32 = 0x9e37_79b9;
/// The multipliers of the two rounds that mix a row's keys.
pub(crate) const MULTIPLIERS: [u32; 2] = [0x21f0_aaad, 0x735a_2d97];
/// Where a row's two keys start.
pub(crate) const KEY_STARTS: [u32; 2] = [0x243f_6a88, 0xb7e1_5162];

/// An xorshift. It brings high bits down, since a multiplication carries only upward.
const fn fold(word: u32, shift: u32) -> u32 {
    word ^ (word >> shift)
}

const fn mix(word: u32, key: u32) -> u32 {
    let word = fold(word, 16).wrapping_mul(MULTIPLIERS[0]) ^ key;
    fold(fold(word, 15).wrapping_mul(MULTIPLIERS[1]), 16)
}

/// The two words from which all of a row's bits follow.
const fn row_keys(seed: u64, output: u32, row: u64) -> [u32; 2] {
    let words = [
        seed as u32,
        (seed >> 32) as u32,
        output,
        (row >> 32) as u32,
        row as u32,
    ];
    let [mut first, mut second] = KEY_STARTS;
    let mut index = 0;
    while index < words.len() {
        (first, second) = (second ^ mix(first ^ words[index], second), first);
        index += 1;
    }
    [first, second ^ mix(first, 0)]
}

/// Sixteen bits for one column. Two neighbouring columns share a hash, and take a half of it each.
const fn half(start: u32, key: u32, column: u32) -> u32 {
    // The counter is even, so the multiplier is odd.
    let counter = (column & !1).wrapping_mul(STRIDE).wrapping_add(start & !1);
    let hash = fold(
        fold(counter, 16).wrapping_mul(counter.wrapping_add(key | 1)),
        16,
    );
    hash >> (column % 2 * 16) & 0xffff
}

/// The 32 random bits for one element of one output of a kernel. Codes are output 0.
///
/// Columns count modulo 2^32.
pub const fn random_bits(seed: u64, output: u32, row: u64, column: u64) -> u32 {
    let [first, second] = row_keys(seed, output, row);
    half(first, second, column as u32) << 16 | half(second, first, column as u32)
}
