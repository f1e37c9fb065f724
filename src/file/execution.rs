//! How a conversion runs: its back end, its threads, and who hears of its progress.

use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::sync::Mutex;
use std::{panic, thread};

use rayon::ThreadPoolBuilder;

use super::{FileError, Result, Settings, locked};
use crate::{Backend, RunOptions};

/// More threads than this is a typing mistake.
pub(crate) const MAX_THREADS: usize = 4096;

/// So many tensors are under way at once, for reading and writing to overlap with kernels. Each
/// takes memory, so further threads go to the kernels.
const MAX_WORKERS: usize = 4;

/// Hears how many bytes are done of how many, and says whether to go on.
pub(crate) type Observer<'a> = dyn FnMut(u64, u64) -> ControlFlow<()> + Send + 'a;

/// The choices of a conversion that change no result.
#[derive(Default)]
pub(crate) struct Execution<'a> {
    pub backend: Backend,
    /// Zero stands for one for each core.
    pub threads: usize,
    pub observer: Option<Box<Observer<'a>>>,
}

impl Execution<'_> {
    /// Runs a job whose progress adds up to `total` bytes.
    pub fn run<T>(self, total: u64, job: impl FnOnce(Settings, Workers) -> Result<T>) -> Result<T> {
        let threads = match self.threads {
            0 => thread::available_parallelism().map_or(1, NonZeroUsize::get),
            threads @ ..=MAX_THREADS => threads,
            threads => {
                return Err(FileError::Choice(format!(
                    "{threads} threads are more than the limit of {MAX_THREADS}"
                )));
            }
        };
        let state = Mutex::new((0, self.observer, true));
        let progress = |bytes| {
            let (done, observer, goes_on) = &mut *locked(&state);
            *done = total.min(*done + bytes);
            if let Some(observer) = observer.as_mut().filter(|_| *goes_on) {
                *goes_on = observer(*done, total).is_continue();
            }
            *goes_on
        };
        let options = RunOptions::new().seed(0);
        let settings = Settings::new(self.backend.settled(), options, &progress);
        job(
            settings,
            Workers {
                threads,
                most: MAX_WORKERS,
            },
        )
    }
}

/// The threads of a conversion.
#[derive(Clone, Copy)]
pub(crate) struct Workers {
    threads: usize,
    most: usize,
}

impl Workers {
    /// For a job whose workers take little memory each.
    pub fn at_most(self, most: usize) -> Self {
        Self { most, ..self }
    }

    /// Runs `work` once on each worker. A worker has a pool of its own for its kernels: in a shared
    /// one, a thread that waits for a kernel would start further work, with further buffers.
    pub fn run(self, work: impl Fn() -> Result<()> + Sync) -> Result<()> {
        let count = self.threads.min(self.most);
        let in_pool = |number: usize| {
            let own = (self.threads + number) / count;
            let pool = ThreadPoolBuilder::new().num_threads(own).build();
            pool.map_err(|error| FileError::Threads(error.to_string()))?
                .install(&work)
        };
        thread::scope(|scope| {
            let others =
                Vec::from_iter((1..count).map(|number| {
                    thread::Builder::new().spawn_scoped(scope, move || in_pool(number))
                }));
            let join = |other: std::io::Result<thread::ScopedJoinHandle<_>>| {
                let other = other.map_err(|error| FileError::Threads(error.to_string()))?;
                other.join().unwrap_or_else(|it| panic::resume_unwind(it))
            };
            in_pool(0).and_then(|()| others.into_iter().try_for_each(join))
        })
    }
}
