//! Runs a kernel's phases on one thread or several, with the fastest code that it has so far.

use super::code::Code;
use super::successor::Successor;
use super::threads::share;
use crate::runtime::engine::TensorReduction;
use crate::schedule::cpu::args::{PhaseArgs, PhaseKind, Slot};

/// Roughly how many elements a thread takes at once. Each call of a phase refills its tables.
const PIECE: usize = 1 << 21;
/// The same while faster code may turn up.
const SHORT_PIECE: usize = 1 << 18;
const MAX_REDUCE_UNITS: usize = 64;
/// The elements in a unit of the `reduce` phase. A few such units fit in the last-level cache.
const REDUCE_UNIT: usize = 1 << 19;

/// Its calls take the arguments of a [`Job`](crate::runtime::engine::Job), whose buffers fit its
/// shape. Every back end has the same keys in its slots, so they may take turns.
pub(super) struct Runner {
    pub first: Code,
    pub successor: Option<Successor>,
}

impl Runner {
    /// The successor's code, if that is there.
    #[inline(always)]
    pub fn faster(&self) -> Option<&Code> {
        self.successor.as_ref()?.code()
    }

    /// The successor, if its code is still to come.
    #[inline(always)]
    fn awaited(&self) -> Option<&Successor> {
        self.successor
            .as_ref()
            .filter(|successor| successor.code().is_none())
    }

    #[inline(always)]
    fn code(&self) -> &Code {
        self.faster().unwrap_or(&self.first)
    }

    /// Folds the input's keys into `reduction`.
    pub fn reduce(&self, args: &PhaseArgs, tasks: usize, reduction: &mut TensorReduction) {
        if !self.first.reduces_tensor() {
            return;
        }
        let mut slots = [Slot::default(); 1 + MAX_REDUCE_UNITS];
        slots[0] = reduction.0.map(Option::unwrap_or_default);
        let elements = args.rows * args.columns;
        let mut args = *args;
        self.first.join_reduced_rows(&mut args);
        let wanted = (elements / REDUCE_UNIT)
            .max(1)
            .next_multiple_of(tasks)
            .min(MAX_REDUCE_UNITS);
        (args.slots, args.reduce_span) = (slots.as_mut_ptr(), elements.div_ceil(wanted));
        let args = &args;
        let units = elements.div_ceil(args.reduce_span);
        let reduce = |unit: usize| {
            // SAFETY: each unit has elements and a slot.
            let run = || unsafe { self.code().run(PhaseKind::Reduce, args, unit, unit + 1) };
            match self.awaited() {
                Some(successor) => successor.count(args.reduce_span, tasks, run),
                None => run(),
            }
        };
        // Backwards, so that the main phase starts on what is still in the cache.
        share(units, tasks, || true, |done| reduce(units - done - 1));
        let first = usize::from(reduction.0[0].is_none());
        // SAFETY: those slots are filled, and slot 0 is read only if it is set.
        unsafe { self.code().run(PhaseKind::Combine, args, first, 1 + units) };
        reduction.0 = slots[0].map(Some);
    }

    /// Runs the main phase, whose arguments have the tensor's keys in slot 0.
    #[inline(always)]
    pub fn main(&self, args: &PhaseArgs, tasks: usize) {
        let elements = args.rows * args.columns;
        let Some(successor) = self.awaited() else {
            return run_from(self.code(), 0, args, tasks);
        };
        if tasks == 1 && elements <= SHORT_PIECE {
            return successor.count(elements, 1, || run_from(&self.first, 0, args, 1));
        }
        let units = self.first.units(args);
        let span = span(units, elements / SHORT_PIECE, tasks);
        let pieces = units.div_ceil(span);
        let run = |piece: usize| {
            let (begin, end) = (piece * span, (piece * span + span).min(units));
            // SAFETY: the shape has these units.
            let run = || unsafe { self.first.run(PhaseKind::Main, args, begin, end) };
            successor.count(elements / pieces, tasks, run);
        };
        let done = share(pieces, tasks, || successor.code().is_none(), run);
        if let Some(faster) = successor.code().filter(|_| done < pieces) {
            // That unit may begin earlier, and then writes some bytes again.
            run_from(
                faster,
                faster.unit_at(args, (&self.first, done * span)),
                args,
                tasks,
            );
        }
    }
}

/// Runs the main phase's units from `first` on.
#[inline(always)]
fn run_from(code: &Code, first: usize, args: &PhaseArgs, tasks: usize) {
    let units = code.units(args);
    // SAFETY: the shape has this many units.
    let run = |begin, end: usize| unsafe { code.run(PhaseKind::Main, args, begin, end.min(units)) };
    if tasks == 1 {
        return run(first, units);
    }
    let span = span(units, args.rows * args.columns / PIECE, tasks);
    let pieces = (units - first).div_ceil(span);
    share(
        pieces,
        tasks,
        || true,
        |piece| run(first + piece * span, first + (piece + 1) * span),
    );
}

/// The units in each of about so many pieces, which the tasks can share evenly.
fn span(units: usize, pieces: usize, tasks: usize) -> usize {
    units.div_ceil(pieces.max(1).next_multiple_of(tasks))
}
