//! The order of each sum. It is part of every result, so it never changes.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SumOrder {
    /// As in [`in_order`]. The tensor adds up each of its bands that way, and then their sums.
    Index,
    /// As in [`tile_sum`]: a search's error.
    Pairs,
    /// As in [`row_sum`].
    Interleaved,
}

/// The most terms that go into one running sum. It would lose ever more of each further one.
pub const LONGEST_RUN: usize = 1 << 17;

/// Terms are added one at a time to 0. Each [`LONGEST_RUN`] of them has a sum of its own, and those
/// are added likewise.
pub fn in_order(terms: impl IntoIterator<Item = f32>) -> f32 {
    let mut total = 0.0;
    let mut run = 0.0;
    for (number, term) in (1_usize..).zip(terms) {
        run += term;
        if number.is_multiple_of(LONGEST_RUN) {
            total += std::mem::take(&mut run);
        }
    }
    total + run
}

/// How many running sums a row has. That many fill a CPU's vectors or a GPU's warp.
pub const RUNNING_SUMS: usize = 256;

/// Term `i` is added to running sum `i % 256`. Then the upper half of those is added to the lower,
/// until one is left.
pub fn row_sum(terms: impl IntoIterator<Item = f32>) -> f32 {
    let mut sums = [0.0; RUNNING_SUMS];
    terms
        .into_iter()
        .enumerate()
        .for_each(|(column, term)| sums[column % RUNNING_SUMS] += term);
    for half in (0..RUNNING_SUMS.ilog2()).rev().map(|round| 1 << round) {
        (0..half).for_each(|low| sums[low] += sums[low + half]);
    }
    sums[0]
}

/// In each row of terms, neighbours are added in pairs until one is left. Then rows are
/// added from the top. That sum starts from +0, so zeros may stand in for the terms that a ragged
/// tile lacks.
pub fn tile_sum(rows: impl IntoIterator<Item = Vec<f32>>) -> f32 {
    rows.into_iter().fold(0.0, |sum, row| sum + in_pairs(&row))
}

fn in_pairs(terms: &[f32]) -> f32 {
    if let [only] = terms {
        return *only;
    }
    let (left, right) = terms.split_at(terms.len().next_power_of_two() / 2);
    in_pairs(left) + in_pairs(right)
}
