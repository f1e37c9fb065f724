//! How the functions of a CPU kernel are called.

use narrowcast_ir::internal::Port;
use narrowcast_ir::named_enum;

use super::KEYS;
use super::routine::Routine;
use crate::schedule::Schedule;

/// A task smaller than this costs more to hand to a thread than to run.
pub(crate) const MIN_ELEMENTS_PER_TASK: usize = 1 << 16;

/// One key for each tensor-wide reduction, in the low bits of its word.
pub(super) type Slot = [u32; KEYS];

#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Array {
    pub start: *mut u8,
    /// Bytes from one row to the next.
    pub stride: usize,
}

/// What every phase is given.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Args {
    pub rows: usize,
    pub columns: usize,
    pub arrays: [Array; Port::COUNT_IN_STEPS],
    pub seed: u64,
    pub row_origin: u64,
    pub column_origin: u64,
    /// Slot 0 holds the tensor's keys, and slot `1 + u` those of the survey's unit `u`.
    pub slots: *mut Slot,
    /// How many elements, in row-major order, a unit of the survey takes.
    pub survey_span: usize,
    /// For a step of a fused kernel: the whole tensor's elements, or 0 if its outputs must stay in the cache.
    pub streamed: usize,
    /// For the same: memory of [`Schedule::kept_bytes`](crate::schedule::Schedule::kept_bytes).
    pub kept: *mut u8,
}

/// Where a port's [`Array`] lies in the [`Args`].
pub(super) fn array_offset(port: Port) -> usize {
    std::mem::offset_of!(Args, arrays) + port.index() * size_of::<Array>()
}

// SAFETY: threads only pass the pointers to phases, whose distinct units write distinct bytes.
unsafe impl Sync for Args {}

/// Runs the units `begin..end` of a phase. The range must not be empty.
pub(super) type Phase = unsafe extern "C" fn(args: &Args, begin: usize, end: usize);

named_enum! {
    pub(crate) enum PhaseKind as "phase" {
        Reduce = "reduce",
        Combine = "combine",
        Main = "main",
    }
}

impl PhaseKind {
    /// In the order in which they run.
    pub fn of_kernel(surveys: bool) -> &'static [Self] {
        if surveys { Self::ALL } else { &[Self::Main] }
    }

    /// The phase's local symbol. The dot keeps it apart from every C name.
    pub fn symbol(self, kernel: &str) -> String {
        format!("{kernel}.{self}")
    }
}

/// Each has the signature of a [`Phase`].
pub(crate) enum Function<'a> {
    Loops(&'a Schedule, PhaseKind),
    /// It calls earlier functions.
    Routine(Routine),
}
