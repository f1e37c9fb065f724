//! The layout of a call's workspace, and how calls that share one find room in it.
//!
//! ```text
//! | the tensor reduction's slots | up to a cache line | flag, scratch memory | flag, scratch memory | ...
//!                                           '------ a place -------'
//! ```
//!
//! Calls on ranges run at once with the same arguments, so each claims a *place* for its blocks
//! while a phase runs. Nobody clears a workspace first. A flag therefore means "taken" only if it
//! holds one value, which follows from its address.

use super::shape::CheckedShape;
use super::{MAX_REDUCE_UNITS, Scheduled};
use crate::abi::Buffer;
use crate::loops::{CACHE_LINE, I64, Op, Value};
use crate::schedule::cpu::args::{MIN_ELEMENTS_PER_TASK, Slot};

/// The most places in a workspace. Further concurrent calls wait for one.
pub(crate) const MAX_PLACES: usize = 128;

/// The basis of a taken flag's value. Any large number would do; this spells "in place".
const TAKEN: u64 = u64::from_be_bytes(*b"in place");

/// The workspace's layout, which all of a kernel's operations share.
#[derive(Clone, Copy)]
pub(super) struct Workspace {
    slots_bytes: usize,
    /// The size of one place, or 0 if no operation has blocks.
    place_bytes: usize,
}

impl Workspace {
    pub fn of(operations: &[Scheduled]) -> Self {
        let has_slots = operations.iter().any(Scheduled::needs_workspace);
        let scratch = operations
            .iter()
            .map(|operation| operation.scratch_bytes)
            .max()
            .unwrap_or(0);
        Self {
            slots_bytes: if has_slots {
                (1 + MAX_REDUCE_UNITS) * size_of::<Slot>()
            } else {
                0
            },
            place_bytes: if scratch > 0 { CACHE_LINE + scratch } else { 0 },
        }
    }

    pub fn bytes<'b>(self, shape: CheckedShape<'b>) -> Value<'b> {
        if self.place_bytes == 0 {
            return shape.args.b.word(self.slots_bytes);
        }
        self.bytes_of_places(shape) + (self.slots_bytes + CACHE_LINE)
    }

    /// The size of all places: one for each thread that the tensor can keep busy.
    fn bytes_of_places<'b>(self, shape: CheckedShape<'b>) -> Value<'b> {
        let places = (shape.rows * shape.columns)
            .div_ceil(MIN_ELEMENTS_PER_TASK)
            .max(1)
            .min(MAX_PLACES);
        places * self.place_bytes
    }

    /// Hands `body` the scratch memory of a place that no other call has. The call must have a
    /// workspace.
    pub fn with_scratch<'b>(self, shape: CheckedShape<'b>, body: impl FnOnce(Value<'b>)) {
        let first = (shape.buffer(Buffer::Workspace) + self.slots_bytes).round_up(CACHE_LINE);
        let end = first + self.bytes_of_places(shape);
        let swap = |place: Value<'b>, flag: Value<'b>| {
            first.b.op(Op::AtomicSwap, &[place.pointer(), flag], I64)
        };
        let is_taken = |place: Value<'b>| {
            let taken = place + TAKEN as usize;
            swap(place, taken).is(taken)
        };
        let next = |place: Value<'b>| {
            let later = place + self.place_bytes;
            later.is(end).select(first, later)
        };
        let place = first.b.find(first, is_taken, next);
        body(place + CACHE_LINE);
        swap(place, first.b.word(0));
    }
}
