//! Formats given as a table of values.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::{FormatError, Rounding};

/// A table of values; a code is an index into it.
///
/// A number takes the nearest value, as f32 midpoints divide them, and NaN takes the least. A tie
/// takes the lower code. A code past the end of the table decodes to NaN.
#[derive(Clone, Debug)]
pub struct Codebook {
    values: Arc<[f32]>,
    rungs: Arc<[Rung]>,
    has_ties_up: bool,
}

/// One of the distinct values, with the first code that has it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rung {
    pub value: f32,
    pub code: u8,
}

impl Codebook {
    /// A table of 2 to 256 finite values, in any order. They must not all be equal.
    pub fn new(values: &[f32]) -> Result<Self, FormatError> {
        if !(2..=256).contains(&values.len()) {
            return Err(FormatError("a codebook has 2 to 256 values"));
        }
        if !values.iter().all(|value| value.abs() <= f32::MAX / 2.0) {
            return Err(FormatError(
                "a codebook's values must be finite, and at most half of f32.max",
            ));
        }
        let mut rungs = Vec::from_iter(
            values
                .iter()
                .zip(0..=u8::MAX)
                .map(|(&value, code)| Rung { value, code }),
        );
        // Adding zero makes the two zeros equal.
        rungs.sort_by(|a, b| (a.value + 0.0).total_cmp(&(b.value + 0.0)));
        rungs.dedup_by_key(|rung| rung.value);
        if rungs.len() == 1 {
            return Err(FormatError("a codebook's values must not all be equal"));
        }
        Ok(Self {
            values: values.into(),
            rungs: rungs.into(),
            has_ties_up: false,
        })
    }

    /// The same table, in which a tie takes the greater value.
    #[must_use]
    pub fn with_ties_up(self) -> Self {
        Self {
            has_ties_up: true,
            ..self
        }
    }

    /// The value of each code.
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    pub(super) fn has_ties_up(&self) -> bool {
        self.has_ties_up
    }

    /// The values that a number can take, in rising order.
    pub(crate) fn rungs(&self) -> &[Rung] {
        &self.rungs
    }

    pub(super) fn bits(&self) -> u32 {
        self.values.len().next_power_of_two().ilog2()
    }

    /// The midpoint of each two rungs, and whether it goes to the upper.
    fn midpoints(&self) -> impl Iterator<Item = (f32, bool)> {
        let pairs = self.rungs.array_windows();
        pairs.map(|[low, high]| {
            (
                (low.value + high.value) / 2.0,
                self.has_ties_up || high.code < low.code,
            )
        })
    }

    /// For each rung but the last, the greatest f32 that takes it.
    pub(crate) fn thresholds(&self) -> impl Iterator<Item = f32> {
        self.midpoints().map(|(midpoint, goes_up)| {
            if goes_up {
                midpoint.next_down()
            } else {
                midpoint
            }
        })
    }

    pub(super) fn decode(&self, code: u32) -> f32 {
        self.values
            .get((code % (1 << self.bits())) as usize)
            .copied()
            .unwrap_or(f32::NAN)
    }

    pub(super) fn encode(&self, value: f64, rounding: Rounding, random: u32) -> u32 {
        let rung = if rounding == Rounding::Stochastic {
            let value = value as f32;
            let inner = &self.rungs[1..self.rungs.len() - 1];
            let lower = inner.iter().filter(|rung| rung.value <= value).count();
            let [low, high] = [lower, lower + 1].map(|rung| self.rungs[rung].value);
            let fraction = (value - low) / (high - low);
            lower + usize::from(rounding.steps_away(fraction.into(), false, false, random))
        } else {
            let is_passed = |&(midpoint, goes_up): &(f32, bool)| {
                f64::from(midpoint) < value || goes_up && f64::from(midpoint) == value
            };
            self.midpoints().filter(is_passed).count()
        };
        self.rungs[rung].code.into()
    }

    fn bit_patterns(&self) -> impl Iterator<Item = u32> {
        self.values
            .iter()
            .map(|value| value.to_bits())
            .chain([self.has_ties_up.into()])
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
