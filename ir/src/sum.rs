//! The order of each sum. It is part of every result, so it never changes.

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

/// In each row of `width` terms, neighbours are added in pairs until one is left. Then rows are
/// added from the top. No term is negative, so zeros may stand in for those that a ragged tile
/// lacks.
pub fn tile_sum(terms: &[f32], width: usize) -> f32 {
    terms
        .chunks(width)
        .fold(0.0, |sum, row| sum + in_pairs(row))
}

fn in_pairs(terms: &[f32]) -> f32 {
    if let [only] = terms {
        return *only;
    }
    let (left, right) = terms.split_at(terms.len().next_power_of_two() / 2);
    in_pairs(left) + in_pairs(right)
}
