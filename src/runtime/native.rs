//! Calls machine code that was compiled from a [`CpuKernel`], on one thread or several.

use std::iter::repeat_with;
use std::mem::transmute;
use std::process;
use std::ptr::with_exposed_provenance;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use narrowcast_ir::Tile;
use narrowcast_ir::internal::{DefaultFloatMode, Port, on_spare_stack};
use rayon::prelude::*;

use super::engine::{Engine, Job, TensorReduction};
use crate::Result;
use crate::emit::Compiled;
use crate::loops::Function;
use crate::schedule::cpu::args::{ArrayArg, MIN_ELEMENTS_PER_TASK, PhaseArgs, PhaseFn, Slot};
use crate::schedule::cpu::{CpuKernel, CpuTarget, Joinable};
use crate::spec::Spec;

const NAME: &str = "narrowcast";
/// Roughly how many elements a thread takes at once. Each call of a phase refills its tables.
const PIECE: usize = 1 << 21;
const MAX_REDUCE_UNITS: usize = 64;
/// The elements in a unit of the `reduce` phase. A few such units fit in the last-level cache.
const REDUCE_UNIT: usize = 1 << 19;
/// A kernel that needs more stack than this runs on a spare stack.
const MAX_BYTES_ON_CALLERS_STACK: usize = 32 << 10;

/// The phases that find the tensor-wide reductions.
#[derive(Clone, Copy)]
struct ReducePhases {
    /// Reduces each unit's elements into its slot.
    reduce: PhaseFn,
    /// Folds a range of slots, in order, into slot 0.
    combine: PhaseFn,
}

/// A compiled kernel, which owns the memory that its phases point into.
pub(super) struct Native {
    reduce_phases: Option<ReducePhases>,
    /// The main phase, whose first unit also stores the parts that belong to the tensor.
    main: PhaseFn,
    unit: Tile,
    joinable: Option<Joinable>,
    reduced_value_bytes: Option<usize>,
    needs_spare_stack: bool,
    _code: Box<dyn Send + Sync>,
}

impl Native {
    /// `jit` compiles the kernel's functions for this machine, and finds those with the given
    /// names.
    pub fn new(
        spec: &Spec,
        target: &CpuTarget,
        jit: impl FnOnce(&[Function], &[String]) -> Result<Compiled>,
    ) -> Result<Self> {
        let kernel = CpuKernel::new(spec, target)?;
        let names: Vec<String> = kernel
            .phases()
            .iter()
            .map(|kind| kind.symbol(NAME))
            .collect();
        let Compiled {
            addresses,
            frames,
            code,
        } = jit(&kernel.functions(NAME)?, &names)?;
        // SAFETY: each address is the start of finished code with a phase's signature, which lives
        // as long as `code`.
        let as_phase =
            |address| unsafe { transmute::<*const (), PhaseFn>(with_exposed_provenance(address)) };
        let phases: Vec<PhaseFn> = addresses.into_iter().map(as_phase).collect();
        Ok(Self {
            reduce_phases: if let &[reduce, combine, _] = &phases[..] {
                Some(ReducePhases { reduce, combine })
            } else {
                None
            },
            main: phases[phases.len() - 1],
            unit: kernel.unit(),
            joinable: kernel.joinable(),
            reduced_value_bytes: kernel.reduced_value_bytes(),
            needs_spare_stack: kernel.stack_use(NAME, &frames, 0).without_workspace
                > MAX_BYTES_ON_CALLERS_STACK,
            _code: code,
        })
    }

    /// Makes a call of a phase on a stack that holds it.
    #[inline(always)]
    fn with_stack(&self, call: impl FnOnce()) {
        if self.needs_spare_stack {
            on_spare_stack(call)
        } else {
            call()
        }
    }

    fn join_rows(&self, args: &mut PhaseArgs) {
        let is_contiguous = |&(port, bits, span): &(Port, usize, usize)| {
            // The `reduce` phase is given no outputs.
            let stride = args.arrays[port.index()].stride;
            stride == 0 || stride * 8 == args.columns / span * bits
        };
        if let Some(Joinable { arrays, multiple }) = &self.joinable
            && args.rows > 1
            && args.columns.is_multiple_of(*multiple)
            && arrays.iter().all(is_contiguous)
        {
            (args.rows, args.columns) = (1, args.rows * args.columns);
        }
    }

    /// Folds the input's keys into `reduction`.
    fn reduce(&self, args: &PhaseArgs, tasks: usize, reduction: &mut TensorReduction) {
        let Some(ReducePhases { reduce, combine }) = self.reduce_phases else {
            return;
        };
        let mut slots = [Slot::default(); 1 + MAX_REDUCE_UNITS];
        slots[0] = reduction.0.map(Option::unwrap_or_default);
        let elements = args.rows * args.columns;
        let mut args = *args;
        // Memory serves one long row faster than many short ones.
        if self
            .reduced_value_bytes
            .is_some_and(|bytes| args.arrays[Port::Input.index()].stride == bytes * args.columns)
        {
            (args.rows, args.columns) = (1, elements);
        }
        let wanted = (elements / REDUCE_UNIT)
            .max(1)
            .next_multiple_of(tasks)
            .min(MAX_REDUCE_UNITS);
        (args.slots, args.reduce_span) = (slots.as_mut_ptr(), elements.div_ceil(wanted));
        let args = &args;
        let units = elements.div_ceil(args.reduce_span);
        // SAFETY: a job's buffers fit its shape, and each unit has elements and a slot.
        let reduce = |unit: usize| self.with_stack(|| unsafe { reduce(args, unit, unit + 1) });
        // Backwards, so that the main phase starts on what is still in the cache.
        share(units, tasks, |done| reduce(units - done - 1));
        // SAFETY: those slots are filled, and slot 0 is read only if it is set.
        self.with_stack(|| unsafe {
            combine(args, usize::from(reduction.0[0].is_none()), 1 + units)
        });
        reduction.0 = slots[0].map(Some);
    }

    #[inline(always)]
    fn args(&self, job: &mut Job) -> PhaseArgs {
        let mut arrays = [ArrayArg {
            start: std::ptr::null_mut(),
            stride: 0,
        }; Port::COUNT_IN_STEPS];
        for (port, array) in arrays.iter_mut().enumerate().take(Port::COUNT) {
            let read = job.reads[port];
            let write = &mut job.writes[port];
            let start = if write.is_empty() {
                read.as_ptr().cast_mut()
            } else {
                write.as_mut_ptr()
            };
            *array = ArrayArg {
                start,
                stride: job.strides[port],
            };
        }
        let mut args = PhaseArgs {
            rows: job.layout.rows(),
            columns: job.layout.columns(),
            arrays,
            seed: job.seed,
            row_origin: job.origin.0,
            column_origin: job.origin.1,
            slots: std::ptr::null_mut(),
            reduce_span: 0,
            streamed: 0,
            kept: std::ptr::null_mut(),
        };
        self.join_rows(&mut args);
        args
    }
}

impl Engine for Native {
    fn reduce_tensor(&self, mut job: Job, reduction: &mut TensorReduction) -> Result<()> {
        self.reduce(&self.args(&mut job), job.tasks(), reduction);
        Ok(())
    }

    fn run(&self, mut job: Job, reduction: Option<&TensorReduction>) -> Result<()> {
        let mut args = self.args(&mut job);
        let tasks = job.tasks();
        let reduction = reduction.copied().unwrap_or_else(|| {
            let mut own = TensorReduction::default();
            self.reduce(&args, tasks, &mut own);
            own
        });
        let mut keys = reduction.0.map(Option::unwrap_or_default);
        args.slots = &raw mut keys;
        let units = self.unit.rows.count(args.rows) * self.unit.columns.count(args.columns);
        let main = self.main;
        let args = &args;
        // SAFETY: a job's buffers fit its shape, which has this many units, and the phase reads
        // only slot 0.
        let run =
            |begin, end: usize| self.with_stack(|| unsafe { main(args, begin, end.min(units)) });
        if tasks == 1 {
            run(0, units);
        } else {
            let span = units.div_ceil(
                (args.rows * args.columns / PIECE)
                    .max(1)
                    .next_multiple_of(tasks),
            );
            share(units.div_ceil(span), tasks, |piece| {
                run(piece * span, (piece + 1) * span)
            });
        }
        Ok(())
    }
}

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

/// Runs each piece once. Threads take the next when they are free, so that a slow one holds up no
/// other.
fn share(pieces: usize, tasks: usize, run: impl Fn(usize) + Sync) {
    if tasks == 1 || pieces == 1 {
        return (0..pieces).for_each(run);
    }
    let next = AtomicUsize::new(0);
    (0..tasks.min(pieces)).into_par_iter().for_each(|_| {
        let _mode = DefaultFloatMode::enter();
        repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|&piece| piece < pieces)
            .for_each(&run);
    });
}
