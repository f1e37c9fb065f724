//! The machine code of a [`CpuKernel`], and its phases.

use std::mem::transmute;
use std::ptr::with_exposed_provenance;

use narrowcast_ir::Tile;
use narrowcast_ir::internal::{Port, on_spare_stack};

use crate::Result;
use crate::emit::Compiled;
use crate::loops::Function;
use crate::schedule::cpu::args::{PhaseArgs, PhaseFn, PhaseKind};
use crate::schedule::cpu::{CpuKernel, Joinable};

const NAME: &str = "narrowcast";
/// A kernel that needs more stack than this runs on a spare stack.
const MAX_BYTES_ON_CALLERS_STACK: usize = 32 << 10;

/// A compiled kernel, which owns the memory that its phases point into.
pub(super) struct Code {
    /// One for each [`PhaseKind`] that the kernel has.
    phases: [Option<PhaseFn>; PhaseKind::ALL.len()],
    unit: Tile,
    joinable: Option<Joinable>,
    reduced_value_bytes: Option<usize>,
    needs_spare_stack: bool,
    _memory: Box<dyn Send + Sync>,
}

impl Code {
    /// `jit` compiles the kernel's functions for this machine, and finds those with the given
    /// names.
    pub fn new(
        kernel: &CpuKernel,
        jit: impl FnOnce(&[Function], &[String]) -> Result<Compiled>,
    ) -> Result<Self> {
        let names = Vec::from_iter(kernel.phases().iter().map(|kind| kind.symbol(NAME)));
        let Compiled {
            addresses,
            frames,
            code,
        } = jit(&kernel.functions(NAME)?, &names)?;
        let mut phases = [None; PhaseKind::ALL.len()];
        for (&kind, address) in kernel.phases().iter().zip(addresses) {
            // SAFETY: each address is the start of finished code with a phase's signature, which
            // lives as long as `code`.
            let phase =
                unsafe { transmute::<*const (), PhaseFn>(with_exposed_provenance(address)) };
            phases[kind as usize] = Some(phase);
        }
        Ok(Self {
            phases,
            unit: kernel.unit(),
            joinable: kernel.joinable(),
            reduced_value_bytes: kernel.reduced_value_bytes(),
            needs_spare_stack: kernel.stack_use(NAME, &frames, 0).without_workspace
                > MAX_BYTES_ON_CALLERS_STACK,
            _memory: code,
        })
    }

    pub fn reduces_tensor(&self) -> bool {
        self.phases[PhaseKind::Reduce as usize].is_some()
    }

    /// Runs the units `begin..end` of a phase, if the kernel has it, on a stack that holds it.
    ///
    /// # Safety
    ///
    /// The arguments must fit the kernel, and have all of those units.
    #[inline(always)]
    pub unsafe fn run(&self, kind: PhaseKind, args: &PhaseArgs, begin: usize, end: usize) {
        let Some(phase) = self.phases[kind as usize] else {
            return;
        };
        // SAFETY: the caller's promise.
        let call = || unsafe { phase(args, begin, end) };
        if self.needs_spare_stack {
            on_spare_stack(call)
        } else {
            call()
        }
    }

    /// How many units the main phase has.
    pub fn units(&self, args: &PhaseArgs) -> usize {
        self.unit.rows.count(args.rows) * self.unit.columns.count(args.columns)
    }

    /// The unit in which a unit of other code for the same kernel begins.
    pub fn unit_at(&self, args: &PhaseArgs, (other, unit): (&Self, usize)) -> usize {
        debug_assert_eq!(
            self.unit.rows, other.unit.rows,
            "only a unit's width depends on the target"
        );
        let across = |code: &Self| code.unit.columns.count(args.columns);
        let width = |code: &Self| code.unit.columns.size(args.columns);
        unit / across(other) * across(self) + unit % across(other) * width(other) / width(self)
    }

    /// Sees the rows as one long row, where that changes no result.
    pub fn join_rows(&self, args: &mut PhaseArgs) {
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

    /// The same for the `reduce` phase. Memory serves one long row faster than many short ones.
    pub fn join_reduced_rows(&self, args: &mut PhaseArgs) {
        let stride = args.arrays[Port::Input.index()].stride;
        if self
            .reduced_value_bytes
            .is_some_and(|bytes| stride == bytes * args.columns)
        {
            (args.rows, args.columns) = (1, args.rows * args.columns);
        }
    }
}
