//! A call's groups of rows: their checks, and the walk over them. It follows `backend::groups`.

use std::mem::offset_of;

use narrowcast_ir::internal::Port;

use super::shape::{Shape, placement};
use crate::abi::{Args, Buffer, Status};
use crate::backend::Spec;
use crate::backend::routine::{Operand, Word};
use crate::layout::Grouping;

const END_BYTES: usize = size_of::<u32>();

#[derive(Clone, Copy)]
pub(super) struct Groups<'w> {
    /// As [`Args::has_groups`]. If not, they are a stack of one.
    pub are_given: Word<'w>,
    pub count: Word<'w>,
    /// Their address, or 0 for a stack.
    pub ends: Word<'w>,
}

/// One group, or a tensor without groups. It has elements.
#[derive(Clone, Copy)]
pub(super) struct Tensor<'w, 'a> {
    pub shape: Shape<'w>,
    /// Its first row's number in the call.
    pub top: Word<'w>,
    /// The address of each of the operation's ports.
    pub starts: &'a [Word<'w>],
}

impl<'w> Groups<'w> {
    /// Leaves the routine if their number fails. It reads no end.
    pub fn checked(args: Word<'w>, rows: Word<'w>, is_grouped: bool) -> Option<Self> {
        let (w, count, ends) =
            (args.w, args.load(offset_of!(Args, groups)), args.load(offset_of!(Args, group_ends)));
        let are_given = w.word(1).is_below(count) | ends.is_not(0);
        if !is_grouped {
            w.leave_if(are_given, Status::Groups);
            return None;
        }
        let count = are_given.select(count, 1);
        w.leave_if(count.is(0) | w.word(Grouping::MAX_COUNT).is_below(count), Status::Groups);
        w.leave_if(ends.is(0) & (rows % count).is_not(0), Status::Groups);
        Some(Self { are_given, count, ends })
    }

    /// Leaves the routine if an end is before the previous one, or the last is not the tensor's.
    pub fn check_ends(self, shape: Shape<'w>) {
        let w = self.count.w;
        w.when(self.ends, || {
            let last = w.fold((0, self.count, 1), &[w.word(0)], |group, previous| {
                let end = self.end(shape, group);
                w.leave_if(end.is_below(previous[0]), Status::Groups);
                vec![end]
            });
            w.leave_if(last[0].is_not(shape.rows), Status::Groups);
        });
    }

    fn end(self, shape: Shape<'w>, group: Word<'w>) -> Word<'w> {
        // A stack has nothing to load, so it loads from the arguments.
        let given = self.ends.select(self.ends + group * END_BYTES, shape.args).load_bytes(0, END_BYTES);
        self.ends.select(given, shape.rows / self.count * (group + 1))
    }

    /// Writes all the bytes of a range of groups, with `run` for those that have rows. The last group also zeroes the
    /// room that is left. The ends must have passed their check.
    pub fn walk(
        self,
        shape: Shape<'w>,
        spec: &Spec,
        (begin, end): (impl Operand, Word<'w>),
        run: impl FnOnce(Tensor<'w, '_>),
    ) {
        let (w, ports) = (self.count.w, spec.ports());
        let firsts = ports.iter().map(|&port| shape.buffer(Buffer::of(port)));
        let state: Vec<Word> = [w.word(0)].into_iter().chain(firsts).collect();
        let zeroed = |starts: &[Word<'w>], zero_one: &dyn Fn(Port, Word<'w>)| {
            let own = ports.iter().zip(starts).filter(|&(&port, _)| is_zeroed(spec, port));
            own.for_each(|(&port, &start)| zero_one(port, start));
        };
        let after = w.fold((0, end, 1), &state, |group, state| {
            let (top, starts, bottom) = (state[0], &state[1..], self.end(shape, group));
            let own = shape.with_rows(bottom - top);
            w.when(group.is_below(begin).is(0), || {
                w.when(own.rows, || run(Tensor { shape: own, top, starts }));
                w.when(own.rows.is(0), || zeroed(starts, &|port, start| zero(start, own.share(spec, port))));
            });
            let nexts = ports.iter().zip(starts).map(|(&port, &start)| start + own.share(spec, port));
            [bottom].into_iter().chain(nexts).collect()
        });
        w.when(end.is(self.count), || {
            zeroed(&after[1..], &|port, start| {
                zero(start, shape.buffer(Buffer::of(port)) + shape.bytes(spec, port) - start);
            });
        });
    }
}

/// Whether the operation writes bytes there that belong to no row.
pub(super) fn is_zeroed(spec: &Spec, port: Port) -> bool {
    spec.writes(port) && !placement(spec, port).follows_rows()
}

pub(super) fn zero<'w>(start: Word<'w>, bytes: Word<'w>) {
    let words = bytes.round_down(8);
    start.w.repeat((0, words, 8), |at| (start + at).store(0, 8, 0));
    start.w.repeat((words, bytes, 1), |at| (start + at).store(0, 1, 0));
}
