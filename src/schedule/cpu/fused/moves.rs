//! Copies, clears and transposes memory. No access goes beyond the entries.

use super::writer::{PhaseWriter, Strided};
use crate::loops::{CACHE_LINE, Op, Type, Value};
use crate::schedule::cpu::bytes;
use crate::schedule::cpu::transpose::{PREFETCHED_ROWS, Transposition};

impl<'b> PhaseWriter<'b> {
    pub fn copy(&self, to: Strided<'b>, from: Strided<'b>, rows: Value<'b>, row_bytes: Value<'b>) {
        let widest = self.blocks.target.register_bytes;
        self.each_row(to, from, rows, |to, from| {
            bytes::copy(to, from, row_bytes, widest)
        });
    }

    /// Copies short rows to an array of the caller's, each to a page of its own if the array is wide.
    /// Nothing would fetch their lines, so they are streamed, or else prefetched.
    pub fn scatter_rows(
        &self,
        to: Strided<'b>,
        from: Strided<'b>,
        rows: Value<'b>,
        row_bytes: Value<'b>,
    ) {
        let b = self.b;
        let target = &self.blocks.target;
        let widest = target.register_bytes;
        let stored = || {
            let ahead = to.stride * PREFETCHED_ROWS;
            self.each_row(to, from, rows, |to, from| {
                if target.prefetches {
                    b.range(0, row_bytes, CACHE_LINE)
                        .each(|line| b.effect(Op::Prefetch, &[(to + ahead + line).pointer()]));
                }
                bytes::copy(to, from, row_bytes, widest);
            });
        };
        let Some(least_bytes) = target.streams_from else {
            return stored();
        };
        let streamed = || {
            self.each_row(to, from, rows, |to, from| {
                b.range(0, row_bytes, widest).each(|start| {
                    let piece = (from + start).load(Type::of_bytes(widest));
                    b.effect(Op::Stream, &[(to + start).pointer(), piece]);
                });
            });
        };
        let has_whole_lines = ((to.start | to.stride | row_bytes) % CACHE_LINE).is(0);
        let is_large = (to.stride * self.tensor.columns).is_at_least(least_bytes);
        b.either(has_whole_lines & is_large, streamed, stored);
    }

    fn each_row(
        &self,
        to: Strided<'b>,
        from: Strided<'b>,
        rows: Value<'b>,
        body: impl FnOnce(Value<'b>, Value<'b>),
    ) {
        self.b
            .range(0, rows, 1)
            .fold(&[to.start, from.start], |_, row| {
                body(row[0], row[1]);
                vec![row[0] + to.stride, row[1] + from.stride]
            });
    }

    pub fn clear(&self, to: Value<'b>, bytes: Value<'b>) {
        bytes::clear(to, bytes, self.blocks.target.register_bytes);
    }

    /// Transposes entries of `size` bytes. The shape is that of `from`.
    pub fn transpose(
        &self,
        to: Strided<'b>,
        from: Strided<'b>,
        (rows, columns): (Value<'b>, Value<'b>),
        size: usize,
    ) {
        let target = &self.blocks.target;
        let transposition = Transposition {
            entry_bytes: size,
            register_bytes: target.register_bytes,
            prefetches: target.prefetches && !to.is_scratch,
        };
        transposition.run(
            [to.start, to.stride],
            [from.start, from.stride],
            [rows, columns],
        );
    }
}
