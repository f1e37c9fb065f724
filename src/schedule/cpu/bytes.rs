//! Copies and clears memory, `widest` bytes at a time. No access goes beyond the bytes.

use crate::loops::{Type, Value};

/// Hands `visit` the offset and the type of each access needed to cover `bytes` bytes.
fn in_pieces<'b>(bytes: Value<'b>, widest: usize, visit: impl Fn(Value<'b>, Type)) {
    let b = bytes.b;
    b.range(0, bytes.round_down(widest), widest)
        .each(|start| visit(start, Type::of_bytes(widest)));
    b.when(bytes % widest, || {
        for size in (0..widest.ilog2()).map(|bit| 1 << bit) {
            b.when(bytes & size, || {
                visit(bytes.round_down(2 * size), Type::of_bytes(size))
            });
        }
    });
}

pub(super) fn copy<'b>(to: Value<'b>, from: Value<'b>, bytes: Value<'b>, widest: usize) {
    in_pieces(bytes, widest, |start, ty| {
        (to + start).store((from + start).load(ty))
    });
}

pub(super) fn clear<'b>(to: Value<'b>, bytes: Value<'b>, widest: usize) {
    in_pieces(bytes, widest, |start, ty| {
        (to + start).store(to.b.value(ty, 0))
    });
}
