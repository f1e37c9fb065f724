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

use super::engine::{Engine, Job, Survey};
use crate::Result;
use crate::emit::Compiled;
use crate::loops::Function;
use crate::schedule::cpu::args::{ArrayArg, MIN_ELEMENTS_PER_TASK, PhaseArgs, PhaseFn, Slot};
use crate::schedule::cpu::{CpuKernel, CpuTarget, Joinable};
use crate::spec::Spec;

const NAME: &str = "narrowcast";
/// About so many elements go to a thread at a time. Each call of a phase fills its tables anew.
const PIECE: usize = 1 << 21;
const MAX_SURVEY_UNITS: usize = 64;
/// A few units of this many elements fit in the last cache.
const SURVEY_UNIT: usize = 1 << 19;
/// A kernel that needs more runs on a spare stack.
const MAX_BYTES_ON_CALLERS_STACK: usize = 32 << 10;

/// The phases that find the tensor-wide reductions.
#[derive(Clone, Copy)]
struct SurveyPhases {
    /// Reduces each unit's elements into its slot.
    reduce: PhaseFn,
    /// Folds a range of slots, in order, into slot 0.
    combine: PhaseFn,
}

/// A compiled kernel, which owns the memory that its phases point into.
pub(super) struct Native {
    survey: Option<SurveyPhases>,
    /// Its first unit also stores the parts that belong to the tensor.
    main: PhaseFn,
    unit: Tile,
    joinable: Option<Joinable>,
    surveyed_bytes: Option<usize>,
    needs_spare_stack: bool,
    _code: Box<dyn Send + Sync>,
}

impl Native {
    /// `jit` compiles the kernel's functions for this machine, and finds those with the given names.
    pub fn new(
        spec: &Spec,
        target: &CpuTarget,
        jit: impl FnOnce(&[Function], &[String]) -> Result<Compiled>,
    ) -> Result<Self> {
        let kernel = CpuKernel::new(spec, target)?;
        let names: Vec<String> = kernel.phases().iter().map(|kind| kind.symbol(NAME)).collect();
        let Compiled { addresses, frames, code } = jit(&kernel.functions(NAME)?, &names)?;
        // SAFETY: each address is the start of finished code with a phase's signature, which lives as long as `code`.
        let as_phase = |address| unsafe { transmute::<*const (), PhaseFn>(with_exposed_provenance(address)) };
        let phases: Vec<PhaseFn> = addresses.into_iter().map(as_phase).collect();
        Ok(Self {
            survey: if let &[reduce, combine, _] = &phases[..] {
                Some(SurveyPhases { reduce, combine })
            } else {
                None
            },
            main: phases[phases.len() - 1],
            unit: kernel.unit(),
            joinable: kernel.joinable(),
            surveyed_bytes: kernel.surveyed_bytes(),
            needs_spare_stack: kernel.stack_use(NAME, &frames, 0).without_workspace
                > MAX_BYTES_ON_CALLERS_STACK,
            _code: code,
        })
    }

    /// Makes a call of a phase on a stack that holds it.
    #[inline(always)]
    fn with_stack(&self, call: impl FnOnce()) {
        if self.needs_spare_stack { on_spare_stack(call) } else { call() }
    }

    fn join_rows(&self, args: &mut PhaseArgs) {
        let is_contiguous = |&(port, bits, span): &(Port, usize, usize)| {
            // A survey has no output.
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

    /// Folds the input's keys into `survey`.
    fn reduce(&self, args: &PhaseArgs, tasks: usize, survey: &mut Survey) {
        let Some(SurveyPhases { reduce, combine }) = self.survey else { return };
        let mut slots = [Slot::default(); 1 + MAX_SURVEY_UNITS];
        slots[0] = survey.0.map(Option::unwrap_or_default);
        let (mut args, elements) = (*args, args.rows * args.columns);
        // Memory serves one long row faster than many short ones.
        if self
            .surveyed_bytes
            .is_some_and(|bytes| args.arrays[Port::Input.index()].stride == bytes * args.columns)
        {
            (args.rows, args.columns) = (1, elements);
        }
        let wanted = (elements / SURVEY_UNIT).max(1).next_multiple_of(tasks).min(MAX_SURVEY_UNITS);
        (args.slots, args.reduce_span) = (slots.as_mut_ptr(), elements.div_ceil(wanted));
        let args = &args;
        let units = elements.div_ceil(args.reduce_span);
        // SAFETY: a job's buffers fit its shape, and each unit has elements and a slot.
        let reduce = |unit: usize| self.with_stack(|| unsafe { reduce(args, unit, unit + 1) });
        // Backwards, so that the main phase starts on what is still in the cache.
        share(units, tasks, |done| reduce(units - done - 1));
        // SAFETY: those slots are filled, and slot 0 is read only if it is set.
        self.with_stack(|| unsafe { combine(args, usize::from(survey.0[0].is_none()), 1 + units) });
        survey.0 = slots[0].map(Some);
    }

    #[inline(always)]
    fn args(&self, job: &mut Job) -> PhaseArgs {
        let mut arrays = [ArrayArg { start: std::ptr::null_mut(), stride: 0 }; Port::COUNT_IN_STEPS];
        for (port, array) in arrays.iter_mut().enumerate().take(Port::COUNT) {
            let (read, write) = (job.reads[port], &mut job.writes[port]);
            let start = if write.is_empty() { read.as_ptr().cast_mut() } else { write.as_mut_ptr() };
            *array = ArrayArg { start, stride: job.strides[port] };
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
    fn survey(&self, mut job: Job, survey: &mut Survey) -> Result<()> {
        self.reduce(&self.args(&mut job), job.tasks(), survey);
        Ok(())
    }

    fn run(&self, mut job: Job, survey: Option<&Survey>) -> Result<()> {
        let (mut args, tasks) = (self.args(&mut job), job.tasks());
        let survey = survey.copied().unwrap_or_else(|| {
            let mut own = Survey::default();
            self.reduce(&args, tasks, &mut own);
            own
        });
        let mut keys = survey.0.map(Option::unwrap_or_default);
        args.slots = &raw mut keys;
        let units = self.unit.rows.count(args.rows) * self.unit.columns.count(args.columns);
        let (main, args) = (self.main, &args);
        // SAFETY: a job's buffers fit its shape, which has this many units, and the phase reads only slot 0.
        let run = |begin, end: usize| self.with_stack(|| unsafe { main(args, begin, end.min(units)) });
        if tasks == 1 {
            run(0, units);
        } else {
            let span = units.div_ceil((args.rows * args.columns / PIECE).max(1).next_multiple_of(tasks));
            share(units.div_ceil(span), tasks, |piece| run(piece * span, (piece + 1) * span));
        }
        Ok(())
    }
}

impl Job<'_> {
    /// How many threads machine code shares it among. Small jobs stay on the calling one, without even starting
    /// rayon's pool.
    pub fn tasks(&self) -> usize {
        let most = self.layout.rows() * self.layout.columns() / MIN_ELEMENTS_PER_TASK;
        if most <= 1 || self.threads == Some(1) || !has_pool() {
            return 1;
        }
        self.threads.unwrap_or_else(rayon::current_num_threads).min(most)
    }
}

/// A child of `fork` lacks the threads of the global pool that its parent started, and would wait for them for ever.
fn has_pool() -> bool {
    static FIRST_USER: OnceLock<u32> = OnceLock::new();
    rayon::current_thread_index().is_some() || *FIRST_USER.get_or_init(process::id) == process::id()
}

/// Runs each piece once. Threads take the next when they are free, so that a slow one holds up no other.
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
