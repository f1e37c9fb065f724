//! Copies, clears and transposes memory. No access goes beyond the entries.

use super::writer::{PhaseWriter, Strided};
use crate::loops::{BLOCK, Type, Value};
use crate::schedule::cpu::bytes;

impl<'b> PhaseWriter<'b> {
    pub fn copy(&self, to: Strided<'b>, from: Strided<'b>, rows: Value<'b>, row_bytes: Value<'b>) {
        self.b
            .range(0, rows, 1)
            .fold(&[to.start, from.start], |_, row| {
                bytes::copy(row[0], row[1], row_bytes, self.blocks.register_bytes);
                vec![row[0] + to.stride, row[1] + from.stride]
            });
    }

    pub fn clear(&self, to: Value<'b>, bytes: Value<'b>) {
        bytes::clear(to, bytes, self.blocks.register_bytes);
    }

    /// Transposes entries of `size` bytes. The shape is that of `from`.
    pub fn transpose(
        &self,
        to: Strided<'b>,
        from: Strided<'b>,
        (rows, columns): (Value<'b>, Value<'b>),
        size: usize,
    ) {
        let b = self.b;
        let entry = Type::of_bytes(size);
        let side = BLOCK / size;
        let lanes = self.blocks.register_bytes / size;
        let whole_rows = rows.round_down(side);
        let whole_columns = columns.round_down(lanes);
        b.range(0, whole_rows, side).each(|top| {
            let source = from.row(top);
            let along = b.range(source, source + whole_columns * size, lanes * size);
            along.fold(&[to.start + top * size], |source, target| {
                let addresses =
                    std::iter::successors(Some(source), |&above| Some(above + from.stride));
                let lines = addresses.take(side).map(|at| at.load(entry.by(lanes)));
                let lines = bytes::transposed_blocks(lines.collect());
                vec![(0..lanes).fold(target[0], |target, lane| {
                    target.store(lines[lane % side].slice(lane / side * side, side));
                    target + to.stride
                })]
            });
        });
        for (rest, left) in [
            (b.range(0, whole_rows, 1), whole_columns),
            (b.range(whole_rows, rows, 1), b.word(0)),
        ] {
            b.range(left, columns, 1).each(|column| {
                let source = from.start + column * size;
                let target = to.row(column);
                rest.each(|row| {
                    (target + row * size).store((source + row * from.stride).load(entry))
                });
            });
        }
    }
}
