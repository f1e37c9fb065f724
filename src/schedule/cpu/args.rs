//! How the functions of a CPU kernel are called.

use narrowcast_ir::internal::Port;
use narrowcast_ir::named_enum;

use crate::loops::{I64, Op, POINTER, Type, Value};
use crate::schedule::TENSOR_WORDS;

/// A task smaller than this costs more to hand to a thread than to run.
pub(crate) const MIN_ELEMENTS_PER_TASK: usize = 1 << 16;

/// One key for each tensor-wide reduction, in the low bits of its word. In slot 0, the results of the
/// tensor's fits follow.
pub(crate) type Slot = [u32; TENSOR_WORDS];

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct ArrayArg {
    pub start: *mut u8,
    /// Bytes from one row to the next.
    pub stride: usize,
}

/// What every phase is given.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct PhaseArgs {
    pub rows: usize,
    pub columns: usize,
    pub arrays: [ArrayArg; Port::COUNT_IN_STEPS],
    pub seed: u64,
    pub row_origin: u64,
    pub column_origin: u64,
    /// The reductions' keys: slot 0 for the tensor, and slot `1 + u` for unit `u` of `reduce`.
    pub slots: *mut Slot,
    /// How many elements, in row-major order, a unit of the `reduce` phase takes.
    pub reduce_span: usize,
    /// For a step of a fused kernel: the whole tensor's elements, or 0 if its outputs must stay in
    /// the cache.
    pub streamed: usize,
    /// For a step of a fused kernel: a bit for each port whose array is scratch memory, and so needs
    /// no prefetching.
    pub scratch_ports: u64,
    /// For a step of a fused kernel: the memory that
    /// [`StepSchedule::kept_bytes`](super::plain::StepSchedule::kept_bytes) describes. A fit of
    /// the tensor keeps its state there.
    pub kept: *mut u8,
}

const _: () = assert!(Port::COUNT_IN_STEPS <= u64::BITS as usize);

/// Where a port's [`ArrayArg`] lies in the [`PhaseArgs`].
pub(crate) fn array_offset(port: Port) -> usize {
    std::mem::offset_of!(PhaseArgs, arrays) + port.index() * size_of::<ArrayArg>()
}

// SAFETY: threads only pass the pointers to phases, whose distinct units write distinct bytes.
unsafe impl Sync for PhaseArgs {}

/// Runs the units `begin..end` of a phase. The range must not be empty.
pub(crate) type PhaseFn = unsafe extern "C" fn(args: &PhaseArgs, begin: usize, end: usize);

/// The parameters of a [`PhaseFn`].
pub(super) const PHASE_PARAMS: [Type; 3] = [POINTER, I64, I64];

/// Calls the [`PhaseFn`] with this symbol.
pub(super) fn call_phase(symbol: String, [args, begin, end]: [Value; 3]) {
    args.b
        .effect(Op::Call(symbol), &[args.pointer(), begin, end]);
}

named_enum! {
    pub(crate) enum PhaseKind as "phase" {
        Reduce = "reduce",
        Combine = "combine",
        Main = "main",
    }
}

impl PhaseKind {
    /// A kernel's phases, in the order in which they run.
    pub fn of_kernel(reduces_tensor: bool) -> &'static [Self] {
        if reduces_tensor {
            Self::ALL
        } else {
            &[Self::Main]
        }
    }

    /// The phase's local symbol. The dot keeps it apart from every C name.
    pub fn symbol(self, kernel: &str) -> String {
        format!("{kernel}.{self}")
    }
}
