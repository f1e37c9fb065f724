//! The Hadamard rotation of runs of elements.

use std::fmt;

/// Multiplies each run by `diag(signs) * H / sqrt(size)`, where `H` is Sylvester's matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rotation {
    /// One of [`Self::SIZES`].
    pub size: usize,
    /// Bit `i` is set if element `i` of a run is negated.
    pub negated: u128,
}

impl Rotation {
    pub const SIZES: [usize; 4] = [16, 32, 64, 128];

    /// Whether the element in this column is negated.
    pub fn negates(self, column: usize) -> bool {
        self.negated >> (column % self.size) & 1 == 1
    }

    /// The distances between the elements that each round adds and subtracts, in order.
    pub fn distances(self) -> impl Iterator<Item = usize> {
        (0..self.size.ilog2()).map(|round| 1 << round)
    }

    pub fn factor(self) -> f32 {
        (self.size as f64).sqrt().recip() as f32
    }

    pub fn inverse_factor(self) -> f32 {
        (self.size as f64).sqrt() as f32
    }

    /// The definition, for one whole run.
    pub fn apply(self, run: &mut [f32]) {
        self.negate(run);
        self.add_and_subtract(run);
        run.iter_mut().for_each(|x| *x *= self.factor());
    }

    /// The inverse of [`apply`](Self::apply), up to rounding. Dividing by the size first keeps
    /// every sum in range, and the last product saturates, so finite values stay finite.
    pub fn undo(self, run: &mut [f32]) {
        run.iter_mut().for_each(|x| *x /= self.size as f32);
        self.add_and_subtract(run);
        for x in run.iter_mut().filter(|x| x.is_finite()) {
            *x = (*x * self.inverse_factor()).clamp(f32::MIN, f32::MAX);
        }
        self.negate(run);
    }

    fn add_and_subtract(self, run: &mut [f32]) {
        for distance in self.distances() {
            for low in (0..self.size).filter(|column| column & distance == 0) {
                (run[low], run[low + distance]) = (
                    run[low] + run[low + distance],
                    run[low] - run[low + distance],
                );
            }
        }
    }

    fn negate(self, run: &mut [f32]) {
        for (column, x) in run.iter_mut().enumerate() {
            *x = if self.negates(column) { -*x } else { *x };
        }
    }
}

impl fmt::Display for Rotation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.negated == 0 {
            return write!(f, "hadamard({})", self.size);
        }
        let signs: String = (0..self.size)
            .map(|column| if self.negates(column) { '-' } else { '+' })
            .collect();
        write!(f, "hadamard({signs})")
    }
}
