//! Looks for NaN and infinity among wide values.

use rayon::prelude::*;

use crate::{Cast, Dtype};

/// Whether any of the values is NaN or infinite.
pub(crate) fn any(values: &[u8], dtype: Dtype) -> bool {
    Scanner::new(dtype).finds_any_in_parallel(values)
}

/// Whether any value is not finite, or so large that a rotation of 128 such values could overflow.
pub(super) fn any_near_overflow(values: &[u8], dtype: Dtype) -> bool {
    // A rotation grows a value by under 2^4. Its f32 sums grow by 2^7, which only f16 has room for.
    let binades = if dtype == Dtype::F16 { 4 } else { 7 };
    let scanner = Scanner::new(dtype);
    Scanner {
        ones: scanner.ones * (binades + 1),
        ..scanner
    }
    .finds_any_in_parallel(values)
}

/// Replaces NaN and infinity with zero, and returns how many there were.
pub(super) fn zero_all(values: &mut [u8], dtype: Dtype) -> usize {
    let scanner = Scanner::new(dtype);
    if !scanner.finds_any(values) {
        return 0;
    }
    let found = values
        .chunks_exact_mut(dtype.size())
        .filter(|value| scanner.finds_any(value));
    found.map(|value| value.fill(0)).count()
}

/// Tests all the values in a 64-bit word at once. Only an exponent of all ones carries into the
/// sign when 1 is added to it.
struct Scanner {
    /// Each value's exponent field.
    exponents: u64,
    /// What is added to each exponent: 1, or more to find the highest binades too.
    ones: u64,
}

impl Scanner {
    fn new(dtype: Dtype) -> Self {
        let exponent = u64::from(dtype.format().encode(f64::INFINITY, Cast::IEEE));
        let in_each_value = u64::MAX / ((1 << dtype.format().bits()) - 1);
        Self {
            exponents: exponent * in_each_value,
            ones: in_each_value << exponent.trailing_zeros(),
        }
    }

    /// The kernels use every thread, so a scan on one would stand out beside them.
    fn finds_any_in_parallel(&self, values: &[u8]) -> bool {
        const BYTES_PER_TASK: usize = 1 << 18;
        values
            .par_chunks(BYTES_PER_TASK)
            .any(|own| self.finds_any(own))
    }

    fn finds_any(&self, values: &[u8]) -> bool {
        let (words, rest) = values.as_chunks();
        let mut last = [0; 8];
        last[..rest.len()].copy_from_slice(rest);
        let sum =
            |word: &[u8; 8]| (u64::from_le_bytes(*word) & self.exponents).wrapping_add(self.ones);
        // Without an early exit, the loop is vectorized.
        words.iter().fold(sum(&last), |bits, word| bits | sum(word)) & !self.exponents != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scan_finds_exactly_what_is_not_finite_at_any_place() {
        for &dtype in Dtype::ALL {
            let size = dtype.size();
            for top in 0..=u16::MAX {
                let code = u32::from(top) << (8 * size - 16);
                let mut values = vec![0xf0; 7 * size];
                values[usize::from(top) % 7 * size..][..size]
                    .copy_from_slice(&code.to_le_bytes()[..size]);
                let is_finite = dtype.format().decode(code).is_finite();
                assert_eq!(any(&values, dtype), !is_finite, "{dtype} {code:#x}");
            }
        }
    }
}
