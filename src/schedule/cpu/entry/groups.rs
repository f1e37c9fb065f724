//! A call's groups of rows: their checks, and the walk over them. It follows `runtime::groups`.

use narrowcast_ir::internal::Port;

use super::shape::{CheckedShape, GroupArgs, placement};
use crate::abi::{Buffer, Status};
use crate::loops::{I32, I64, IntoValue, Value};
use crate::schedule::cpu::bytes::clear;
use crate::spec::Spec;

const END_BYTES: usize = size_of::<u32>();

/// One non-empty group, or a whole tensor without groups.
#[derive(Clone, Copy)]
pub(crate) struct GroupView<'b, 'a> {
    pub shape: CheckedShape<'b>,
    /// The first row's number in the call.
    pub top: Value<'b>,
    /// The address of each of the operation's ports.
    pub starts: &'a [Value<'b>],
}

impl<'b> GroupArgs<'b> {
    /// Leaves the function if an end is before the previous one, or the last is not the tensor's.
    pub fn check_ends(self, shape: CheckedShape<'b>) {
        let b = self.count.b;
        b.when(self.ends, || {
            let last = b
                .range(0, self.count, 1)
                .fold(&[b.word(0)], |group, previous| {
                    let end = self.end(shape, group);
                    b.return_if(end.is_below(previous[0]), Status::Groups);
                    vec![end]
                });
            b.return_if(last[0].is_not(shape.rows), Status::Groups);
        });
    }

    fn end(self, shape: CheckedShape<'b>, group: Value<'b>) -> Value<'b> {
        // Equal groups have no ends, so load from `args`, which is readable, and ignore the result.
        let given = self
            .ends
            .select(self.ends + group * END_BYTES, shape.args)
            .load(I32)
            .unsigned(I64);
        self.ends
            .select(given, shape.rows / self.count * (group + 1))
    }

    /// Writes all the bytes of a range of groups, with `run` for those that have rows. The last
    /// group also zeroes the room that is left. The ends must have passed their check.
    pub fn walk(
        self,
        shape: CheckedShape<'b>,
        spec: &Spec,
        (begin, end): (impl IntoValue, Value<'b>),
        run: impl FnOnce(GroupView<'b, '_>),
    ) {
        let b = self.count.b;
        let ports = spec.ports();
        let firsts = ports.iter().map(|&port| shape.buffer(Buffer::of(port)));
        let state: Vec<Value> = [b.word(0)].into_iter().chain(firsts).collect();
        let zeroed = |starts: &[Value<'b>], zero_one: &dyn Fn(Port, Value<'b>)| {
            let own = ports
                .iter()
                .zip(starts)
                .filter(|&(&port, _)| is_zeroed(spec, port));
            own.for_each(|(&port, &start)| zero_one(port, start));
        };
        let after = b.range(0, end, 1).fold(&state, |group, state| {
            let top = state[0];
            let starts = &state[1..];
            let bottom = self.end(shape, group);
            let own = shape.with_rows(bottom - top);
            b.when(group.is_at_least(begin), || {
                b.when(own.rows, || {
                    run(GroupView {
                        shape: own,
                        top,
                        starts,
                    })
                });
                b.when(own.rows.is(0), || {
                    zeroed(starts, &|port, start| {
                        clear(start, own.share(spec, port), 8)
                    })
                });
            });
            let nexts = ports
                .iter()
                .zip(starts)
                .map(|(&port, &start)| start + own.share(spec, port));
            [bottom].into_iter().chain(nexts).collect()
        });
        b.when(end.is(self.count), || {
            zeroed(&after[1..], &|port, start| {
                clear(
                    start,
                    shape.buffer(Buffer::of(port)) + shape.bytes(spec, port) - start,
                    8,
                );
            });
        });
    }
}

/// Whether the operation zeroes bytes of this port that belong to no row.
pub(super) fn is_zeroed(spec: &Spec, port: Port) -> bool {
    spec.writes(port) && !placement(spec, port).follows_rows()
}
