//! Shares a job among the threads of rayon's pool.

use std::process;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use narrowcast_ir::internal::DefaultFloatMode;
use rayon::prelude::*;

use crate::runtime::engine::Job;
use crate::schedule::cpu::args::MIN_ELEMENTS_PER_TASK;

impl Job<'_> {
    /// How many threads share the job. Small jobs stay on the calling thread, without starting
    /// rayon's pool.
    pub fn tasks(&self) -> usize {
        let most = self.layout.rows() * self.layout.columns() / MIN_ELEMENTS_PER_TASK;
        if most <= 1 || self.threads == Some(1) || !has_pool() {
            return 1;
        }
        self.threads
            .unwrap_or_else(rayon::current_num_threads)
            .min(most)
    }
}

/// Whether rayon's pool is usable. A child of `fork` lacks the threads of its parent's pool, and
/// would wait for them for ever.
fn has_pool() -> bool {
    static FIRST_USER: OnceLock<u32> = OnceLock::new();
    rayon::current_thread_index().is_some() || *FIRST_USER.get_or_init(process::id) == process::id()
}

/// Runs the pieces in order, each once, for as long as `goes_on` holds. Threads take the next when
/// they are free, so that a slow one holds up no other. Returns how many pieces have run.
pub(super) fn share(
    pieces: usize,
    tasks: usize,
    goes_on: impl Fn() -> bool + Sync,
    run: impl Fn(usize) + Sync,
) -> usize {
    let next = AtomicUsize::new(0);
    let work = || {
        while goes_on()
            && let piece = next.fetch_add(1, Ordering::Relaxed)
            && piece < pieces
        {
            run(piece);
        }
    };
    if tasks == 1 || pieces == 1 {
        work();
    } else {
        (0..tasks.min(pieces)).into_par_iter().for_each(|_| {
            let _mode = DefaultFloatMode::enter();
            work();
        });
    }
    next.into_inner().min(pieces)
}
