//! Faster code for a kernel, which is compiled in the background once the kernel's work has earned it.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::code::Code;

/// Reading the clock would slow small calls, so it is done once in this many elements, and a call
/// counts as at least so many.
const SAMPLED_ELEMENTS: usize = 1 << 16;
const ELEMENTS_IN_CALL: usize = 1 << 10;
/// Bounds what a sample stands for, so that one interrupted call starts no thread.
const MOST_UNTIMED: Duration = Duration::from_millis(2);

/// Starts a compilation that ends by filling the cell, and returns at once.
type Start = Box<dyn Fn(Arc<OnceLock<Code>>) + Send + Sync>;

pub(super) struct Successor {
    code: Arc<OnceLock<Code>>,
    start: Start,
    has_started: AtomicBool,
    earned_after: Duration,
    worked_nanos: AtomicU64,
    untimed_elements: AtomicUsize,
}

impl Successor {
    /// `start` is called once the kernel has run for `earned_after`.
    #[cfg(feature = "mlir")]
    pub fn new(earned_after: Duration, start: Start) -> Self {
        Self {
            code: Arc::default(),
            start,
            has_started: AtomicBool::new(false),
            earned_after,
            worked_nanos: AtomicU64::new(0),
            untimed_elements: AtomicUsize::new(0),
        }
    }

    #[inline(always)]
    pub fn code(&self) -> Option<&Code> {
        self.code.get()
    }

    /// Does work on this many elements, beside `tasks - 1` other threads, and counts its time.
    #[inline(always)]
    pub fn count(&self, elements: usize, tasks: usize, work: impl FnOnce()) {
        let elements = elements.max(ELEMENTS_IN_CALL);
        // A locked addition would slow a small call, and a count that a race loses only delays LLVM.
        let covered = self.untimed_elements.load(Relaxed) + elements;
        let is_sampled = covered >= SAMPLED_ELEMENTS;
        self.untimed_elements
            .store(if is_sampled { 0 } else { covered }, Relaxed);
        let begun = is_sampled.then(Instant::now);
        work();
        if let Some(own) = begun.map(|begun| begun.elapsed()) {
            let untimed = own.mul_f64((covered - elements) as f64 / elements as f64);
            self.add((own + untimed.min(MOST_UNTIMED)) / tasks as u32);
        }
    }

    fn add(&self, time: Duration) {
        let earlier = self.worked_nanos.fetch_add(time.as_nanos() as u64, Relaxed);
        if Duration::from_nanos(earlier) + time >= self.earned_after
            && !self.has_started.swap(true, Relaxed)
        {
            (self.start)(Arc::clone(&self.code));
        }
    }
}
