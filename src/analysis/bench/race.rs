//! Times a kernel on the CPU against the plain loops.

use std::time::{Duration, Instant};

use super::limit::CopyLoop;
use super::workload::Workload;
use crate::{Result, RunOptions};

/// A timing covers at least this long, so that the clock's own cost does not show.
const MIN_SAMPLE: Duration = Duration::from_millis(2);
const MIN_ROUNDS: usize = 3;
const MAX_ROUNDS: usize = 25;
/// After this long, no round beyond [`MIN_ROUNDS`] starts.
const BUDGET: Duration = Duration::from_secs(3);

/// The time of the kernel, and of the fastest way to move its bytes.
pub(crate) struct Race {
    pub rounds: usize,
    pub kernel_seconds: f64,
    pub limit_seconds: f64,
    pub limit_loop: String,
}

impl Race {
    /// The kernel and the loops take turns, because the speed of memory drifts.
    pub(super) fn run(
        mut workload: Workload,
        threads: usize,
        options: &RunOptions,
    ) -> Result<Self> {
        let loops = CopyLoop::all(threads);
        let start = Instant::now();
        let never = f64::INFINITY;
        let mut race = Self {
            rounds: 0,
            kernel_seconds: never,
            limit_seconds: never,
            limit_loop: String::new(),
        };
        while race.rounds < MIN_ROUNDS || (race.rounds < MAX_ROUNDS && start.elapsed() < BUDGET) {
            race.kernel_seconds = race
                .kernel_seconds
                .min(seconds_per_call(|| workload.run(options))?);
            let (source, target) = workload.lines();
            for &plain in &loops {
                let seconds = seconds_per_call(|| {
                    plain.run(source, target);
                    Ok(())
                })?;
                if seconds < race.limit_seconds {
                    (race.limit_seconds, race.limit_loop) = (seconds, plain.to_string());
                }
            }
            race.rounds += 1;
        }
        Ok(race)
    }
}

/// Times ever longer batches of calls until one is long enough. The shorter ones warm the caches.
fn seconds_per_call(mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut calls = 1_u32;
    loop {
        let start = Instant::now();
        (0..calls).try_for_each(|_| call())?;
        let elapsed = start.elapsed();
        if elapsed >= MIN_SAMPLE {
            return Ok(elapsed.as_secs_f64() / f64::from(calls));
        }
        calls *= 2;
    }
}
