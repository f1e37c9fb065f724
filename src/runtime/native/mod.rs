//! The engine for machine code that runs in this process.

mod code;
mod compiler;
mod runner;
mod successor;
#[cfg(all(test, feature = "mlir"))]
mod tests;
mod threads;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use narrowcast_ir::internal::Port;

pub(super) use self::compiler::Compiler;
use self::compiler::Schedule;
use self::runner::Runner;
use super::engine::{Engine, Job, TensorReduction};
use crate::Result;
use crate::schedule::cpu::args::{ArrayArg, PhaseArgs};
use crate::schedule::cpu::{CpuKernel, NARROW_COLUMNS};
use crate::spec::Spec;

/// With fewer rows, a narrow tensor gains nothing from a schedule of its own.
const FEWEST_NARROW_ROWS: usize = 64;
/// That schedule is compiled once this many narrow rows have come. They take about as long as
/// compiling it with Cranelift.
const NARROW_ROWS_TO_COMPILE: usize = 1 << 17;

const GENERAL: Schedule = |spec, target| CpuKernel::new(spec, target).map(Some);

pub(super) struct Native {
    spec: Spec,
    compiler: Compiler,
    general: Runner,
    narrow: OnceLock<Runner>,
    narrow_rows: AtomicUsize,
}

impl Native {
    pub fn new(spec: &Spec, compiler: Compiler) -> Result<Self> {
        let general = compiler.runner(spec, GENERAL)?;
        Ok(Self {
            spec: spec.clone(),
            compiler,
            general: general.expect("every kernel has the general schedule"),
            narrow: OnceLock::new(),
            narrow_rows: AtomicUsize::new(0),
        })
    }

    /// The runner for a narrow tensor. Only one call compiles it, and no other waits for that.
    fn narrow(&self, rows: usize) -> Option<&Runner> {
        if self.narrow_rows.load(Ordering::Relaxed) < NARROW_ROWS_TO_COMPILE {
            let earlier = self.narrow_rows.fetch_add(rows, Ordering::Relaxed);
            let is_due = (earlier + 1..=earlier + rows).contains(&NARROW_ROWS_TO_COMPILE);
            // If that fails, the general schedule still serves.
            if is_due && let Ok(Some(runner)) = self.compiler.runner(&self.spec, CpuKernel::narrow)
            {
                self.narrow.get_or_init(|| runner);
            }
        }
        self.narrow.get()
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
            scratch_ports: 0,
            kept: std::ptr::null_mut(),
        };
        self.general.first.join_rows(&mut args);
        args
    }
}

impl Engine for Native {
    fn reduce_tensor(&self, mut job: Job, reduction: &mut TensorReduction) -> Result<()> {
        self.general
            .reduce(&self.args(&mut job), job.tasks(), reduction);
        Ok(())
    }

    fn run(&self, mut job: Job, reduction: Option<&TensorReduction>) -> Result<()> {
        let mut args = self.args(&mut job);
        let tasks = job.tasks();
        let reduction = reduction.copied().unwrap_or_else(|| {
            let mut own = TensorReduction::default();
            self.general.reduce(&args, tasks, &mut own);
            own
        });
        let mut keys = reduction.0.map(Option::unwrap_or_default);
        args.slots = &raw mut keys;
        let is_narrow = args.columns <= NARROW_COLUMNS && args.rows >= FEWEST_NARROW_ROWS;
        let narrow = is_narrow.then(|| self.narrow(args.rows)).flatten();
        narrow.unwrap_or(&self.general).main(&args, tasks);
        Ok(())
    }

    fn has_moved_to_llvm(&self) -> bool {
        let mut runners = std::iter::once(&self.general).chain(self.narrow.get());
        runners.any(|runner| runner.faster().is_some())
    }
}
