//! Copies and clears memory, `widest` bytes at a time, and transposes registers. No access goes
//! beyond the bytes.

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

/// Transposes the square that lies in the same block of each line. A block has a lane for each line.
pub(super) fn transposed_blocks(mut lines: Vec<Value>) -> Vec<Value> {
    let side = lines.len();
    let lanes = lines[0].ty.lanes;
    // Interleaving the two halves of a square's rows, log2(side) times, transposes it.
    for _ in 0..side.ilog2() {
        let zip = |line: usize| {
            let source = |lane: usize| {
                lane % 2 * lanes + lane / side * side + (line % 2 * side + lane % side) / 2
            };
            lines[line / 2].shuffle(lines[line / 2 + side / 2], (0..lanes).map(source))
        };
        lines = (0..side).map(zip).collect();
    }
    lines
}
