//! What the benchmarks share.

use std::time::Instant;

use anyhow::Result;

const ROUNDS: usize = 15;

/// Each side's milliseconds, and the first's time over the second's.
pub fn race(
    mut first: impl FnMut() -> Result<()>,
    mut second: impl FnMut() -> Result<()>,
) -> Result<[f64; 3]> {
    let time = |run: &mut dyn FnMut() -> Result<()>| {
        let start = Instant::now();
        run().map(|()| 1e3 * start.elapsed().as_secs_f64())
    };
    let mut rounds = Vec::new();
    for _ in 0..=ROUNDS {
        let a = time(&mut first)?;
        let b = time(&mut second)?;
        rounds.push([a, b, a / b]);
    }
    // The first round has mapped the outputs' pages.
    rounds.remove(0);
    Ok([0, 1, 2].map(|figure| {
        rounds
            .select_nth_unstable_by(ROUNDS / 2, |a, b| a[figure].total_cmp(&b[figure]))
            .1[figure]
    }))
}
