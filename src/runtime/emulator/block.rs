//! Runs blocks of threads, each thread as a coroutine that stops at shuffles, votes and barriers.

use std::cell::RefCell;
use std::mem::discriminant;
use std::ops::Range;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};

use super::memory::Memory;
use super::program::HostCode;
use super::shared::Shared;
use super::thread::{Block, EmulatedThread, Stop};
use crate::Chip;
use crate::schedule::gpu::{Launch, LaunchArgs};

/// Idle stacks of one size. Mapping one takes far longer than most threads run.
#[derive(Default)]
struct Stacks {
    bytes: usize,
    idle: Vec<DefaultStack>,
}

thread_local! {
    static STACKS: RefCell<Stacks> = RefCell::default();
}

/// A thread that has started and not finished.
struct Running(Option<Coroutine<u64, Stop, (), DefaultStack>>);

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(coroutine) = &mut self.0 {
            // SAFETY: a stopped thread's frames own nothing. Dropping it would unwind through
            // compiled code.
            unsafe { coroutine.force_reset() }
        }
    }
}

struct Scheduler<'a> {
    program: &'a HostCode,
    words: &'a [u64; LaunchArgs::WORDS],
    block: &'a Block<'a>,
    stacks: &'a mut Stacks,
    block_index: [u32; 3],
    /// Whether the threads take their turns from the last to the first.
    is_reversed: bool,
    threads: Vec<Running>,
    stops: Vec<Stop>,
}

pub(super) fn run(
    program: &HostCode,
    chip: Chip,
    memory: &Memory,
    launch: &Launch,
    blocks: impl Iterator<Item = [u32; 3]>,
) -> Result<(), String> {
    let warp = chip.capabilities().warp as u32;
    let shared = Shared::new(&program.shared)?.into();
    let block = &Block {
        warp,
        memory,
        shared,
        fault: RefCell::default(),
    };
    let words = &launch.args.words();
    STACKS.with_borrow_mut(|stacks| {
        if stacks.bytes < program.stack_bytes {
            *stacks = Stacks {
                bytes: program.stack_bytes.next_power_of_two(),
                idle: Vec::new(),
            };
        }
        let threads = (0..launch.threads).map(|_| Running(None)).collect();
        let stops = vec![Stop::Finished; launch.threads as usize];
        let mut scheduler = Scheduler {
            program,
            words,
            block,
            stacks,
            block_index: [0; 3],
            is_reversed: false,
            threads,
            stops,
        };
        for index in blocks {
            (scheduler.block_index, scheduler.is_reversed) = (index, !scheduler.is_reversed);
            scheduler
                .run_block()
                .map_err(|fault| format!("block {index:?}, {fault}"))?;
        }
        Ok(())
    })
}

impl Scheduler<'_> {
    fn in_turn(&self, range: Range<usize>) -> impl Iterator<Item = usize> + use<> {
        let is_reversed = self.is_reversed;
        let Range { start, end } = range;
        (start..end).map(move |index| {
            if is_reversed {
                start + end - 1 - index
            } else {
                index
            }
        })
    }

    fn run_block(&mut self) -> Result<(), String> {
        self.block.shared.borrow_mut().start_block();
        let count = self.threads.len();
        let warp = self.block.warp as usize;
        loop {
            for first in self
                .in_turn(0..count.div_ceil(warp))
                .map(|index| index * warp)
            {
                self.run_warp(first..count.min(first + warp))?;
            }
            if self.common_stop(0..count)? == Stop::Finished {
                return Ok(());
            }
            self.block.shared.borrow_mut().pass_barrier();
        }
    }

    /// Runs a warp up to its next barrier or its end.
    fn run_warp(&mut self, lanes: Range<usize>) -> Result<(), String> {
        let mut answers = [0; 64];
        loop {
            for thread in self.in_turn(lanes.clone()) {
                self.stops[thread] = self.resume(thread, answers[thread - lanes.start])?;
            }
            if let Stop::Barrier { .. } | Stop::Finished = self.common_stop(lanes.clone())? {
                return Ok(());
            }
            if lanes.len() < self.block.warp as usize {
                return Err(format!(
                    "a warp of only {} threads is at a shuffle or a vote",
                    lanes.len()
                ));
            }
            let stops = &self.stops[lanes.clone()];
            let says_yes = |stop: &Stop| u64::from(matches!(stop, Stop::Vote { yes: true, .. }));
            let ballot = stops
                .iter()
                .rev()
                .fold(0, |ballot, stop| ballot << 1 | says_yes(stop));
            for (answer, stop) in answers.iter_mut().zip(stops) {
                *answer = match *stop {
                    Stop::Shuffle { source, .. }
                        if let Stop::Shuffle { value, .. } = stops[source as usize] =>
                    {
                        value.into()
                    }
                    _ => ballot,
                };
            }
        }
    }

    /// Where the first of these threads has stopped, if all have stopped there.
    fn common_stop(&self, mut threads: Range<usize>) -> Result<Stop, String> {
        let place = |stop: Stop| match stop {
            Stop::Shuffle { site, .. } => ("at a shuffle", site),
            Stop::Vote { site, .. } => ("at a vote", site),
            Stop::Barrier { site } => ("at a barrier", site),
            Stop::Finished | Stop::Faulted => ("finished", 0),
        };
        let first = threads.start;
        let stop = self.stops[threads.start];
        let Some(other) = threads.find(|&other| place(self.stops[other]).1 != place(stop).1) else {
            return Ok(stop);
        };
        let is_alike = discriminant(&stop) == discriminant(&self.stops[other]);
        let elsewhere = if is_alike {
            "at another"
        } else {
            place(self.stops[other]).0
        };
        Err(format!(
            "thread {first} is {}, but thread {other} is {elsewhere}",
            place(stop).0
        ))
    }

    /// Starts a thread or gives it its answer, and runs it until it stops.
    fn resume(&mut self, thread: usize, answer: u64) -> Result<Stop, String> {
        let coroutine = match &mut self.threads[thread].0 {
            Some(coroutine) => coroutine,
            idle => {
                let stack = self
                    .stacks
                    .idle
                    .pop()
                    .map_or_else(|| DefaultStack::new(self.stacks.bytes), Ok);
                let stack =
                    stack.map_err(|error| format!("no memory for a thread's stack: {error}"))?;
                let Self {
                    program,
                    words,
                    block,
                    block_index,
                    ..
                } = *self;
                let body = move |yielder: &Yielder<u64, Stop>, _| {
                    program.call(
                        words,
                        &EmulatedThread {
                            index: thread as u32,
                            block_index,
                            block,
                            yielder,
                        },
                    );
                };
                // SAFETY: the scheduler owns the coroutine, and all that the body borrows outlives
                // the scheduler.
                idle.insert(unsafe { Coroutine::with_stack_unchecked(stack, body) })
            }
        };
        match coroutine.resume(answer) {
            CoroutineResult::Yield(Stop::Faulted) => {
                Err(format!("thread {thread}: {}", self.block.fault.take()))
            }
            CoroutineResult::Yield(stop) => Ok(stop),
            CoroutineResult::Return(()) => {
                self.stacks
                    .idle
                    .extend(self.threads[thread].0.take().map(Coroutine::into_stack));
                Ok(Stop::Finished)
            }
        }
    }
}
