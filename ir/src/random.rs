//! The random bits of stochastic rounding. They are part of every stored result, so they never change.
//!
//! `docs/stochastic-rounding.md` specifies the generator and says why it has this shape.

/// Multiplies a counter, so that neighbouring counters differ in all bits.
pub(crate) const STRIDE: u32 = 0x9e37_79b9;
/// The multipliers of the two mixing rounds.
pub(crate) const MULTIPLIERS: [u32; 2] = [0x21f0_aaad, 0x735a_2d97];
/// Where the two words of a row's key start.
pub(crate) const KEY_STARTS: [u32; 2] = [0x243f_6a88, 0xb7e1_5162];

const fn mix(word: u32, key: u32) -> u32 {
    let word = (word ^ (word >> 16)).wrapping_mul(MULTIPLIERS[0]) ^ key;
    let word = (word ^ (word >> 15)).wrapping_mul(MULTIPLIERS[1]);
    word ^ (word >> 16)
}

/// The 32 random bits for one element of one output of a kernel. Codes are output 0.
///
/// Columns count modulo 2^32.
pub const fn random_bits(seed: u64, output: u32, row: u64, column: u64) -> u32 {
    let words = [seed as u32, (seed >> 32) as u32, output, (row >> 32) as u32, row as u32];
    let [mut offset, mut key] = KEY_STARTS;
    let mut index = 0;
    while index < words.len() {
        (offset, key) = (key ^ mix(offset ^ words[index], key), offset);
        index += 1;
    }
    key ^= mix(offset, 0);

    // Two neighbouring columns share each hash, and take a half of it each.
    let pair = column as u32 & !1;
    let half = (column as u32 & 1) * 16;
    let high = mix(pair.wrapping_mul(STRIDE).wrapping_add(offset), key) >> half;
    let low = mix((pair + 1).wrapping_mul(STRIDE).wrapping_add(offset), key) >> half;
    high << 16 | low & 0xffff
}
