//! Formats given as a table of values.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::{FormatError, Rounding};

/// A table of increasing values; a code is an index into it.
///
/// A value's code is the number of f32 midpoints that lie strictly below it, so a tie takes the
/// lower code and NaN takes code 0. A code past the end of the table decodes to NaN.
#[derive(Clone, Debug)]
pub struct Codebook(Arc<[f32]>);

impl Codebook {
    /// A table of 3 to 256 finite, strictly increasing values.
    pub fn new(values: &[f32]) -> Result<Self, FormatError> {
        if !(3..=256).contains(&values.len()) {
            Err(FormatError("a codebook has 3 to 256 values"))
        } else if !values.iter().all(|value| value.abs() <= f32::MAX / 2.0) {
            Err(FormatError(
                "a codebook's values must be finite, and at most half of f32.max",
            ))
        } else if !values.is_sorted_by(|a, b| a < b) {
            Err(FormatError(
                "a codebook's values must be strictly increasing",
            ))
        } else {
            Ok(Self(values.into()))
        }
    }

    /// The value of each code.
    pub fn values(&self) -> &[f32] {
        &self.0
    }

    pub(super) fn bits(&self) -> u32 {
        self.0.len().next_power_of_two().ilog2()
    }

    pub(crate) fn midpoints(&self) -> impl Iterator<Item = f32> {
        self.0.windows(2).map(|pair| (pair[0] + pair[1]) / 2.0)
    }

    pub(super) fn decode(&self, code: u32) -> f32 {
        self.0
            .get((code % (1 << self.bits())) as usize)
            .copied()
            .unwrap_or(f32::NAN)
    }

    pub(super) fn encode(&self, value: f64, rounding: Rounding, random: u32) -> u32 {
        if rounding != Rounding::Stochastic {
            return self
                .midpoints()
                .filter(|&midpoint| f64::from(midpoint) < value)
                .count() as u32;
        }
        let value = value as f32;
        let inner = &self.0[1..self.0.len() - 1];
        let lower = inner.iter().filter(|&&entry| entry <= value).count();
        let fraction = (value - self.0[lower]) / (self.0[lower + 1] - self.0[lower]);
        lower as u32 + u32::from(rounding.steps_away(fraction.into(), false, false, random))
    }

    fn bit_patterns(&self) -> impl Iterator<Item = u32> {
        self.0.iter().map(|value| value.to_bits())
    }
}

impl PartialEq for Codebook {
    fn eq(&self, other: &Self) -> bool {
        self.bit_patterns().eq(other.bit_patterns())
    }
}

impl Eq for Codebook {}

impl Hash for Codebook {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.bit_patterns().for_each(|bits| bits.hash(state));
    }
}
