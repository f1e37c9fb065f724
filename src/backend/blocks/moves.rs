//! Copies, clears and transposes memory. No access goes beyond the entries.

use super::driver::{Array, Driver};
use crate::backend::routine::{Inst, Word};

/// Registers are shuffled within pieces of this size.
const BLOCK: usize = 16;

impl<'w> Driver<'w> {
    /// Hands `visit` the start and the size of pieces that cover so many bytes.
    fn in_pieces(&self, bytes: Word<'w>, visit: impl Fn(Word<'w>, usize)) {
        let (w, vector) = (self.w, self.blocks.register_bytes);
        w.repeat((0, bytes.round_down(vector), vector), |start| visit(start, vector));
        w.when(bytes % vector, || {
            for size in (0..vector.ilog2()).map(|bit| 1 << bit) {
                w.when(bytes & size, || visit(bytes.round_down(2 * size), size));
            }
        });
    }

    pub fn copy(&self, to: Array<'w>, from: Array<'w>, rows: Word<'w>, row_bytes: Word<'w>) {
        self.w.fold((0, rows, 1), &[to.start, from.start], |_, row| {
            self.in_pieces(row_bytes, |start, size| {
                (row[0] + start).store(0, size, (row[1] + start).load_bytes(0, size))
            });
            vec![row[0] + to.stride, row[1] + from.stride]
        });
    }

    pub fn clear(&self, to: Word<'w>, bytes: Word<'w>) {
        self.in_pieces(bytes, |start, size| {
            (to + start).store(
                0,
                size,
                self.w.push(if size < BLOCK { Inst::Number(0) } else { Inst::Zeros(size) }),
            );
        });
    }

    /// The shape is that of `from`, whose entries have `size` bytes.
    pub fn transpose(
        &self,
        to: Array<'w>,
        from: Array<'w>,
        (rows, columns): (Word<'w>, Word<'w>),
        size: usize,
    ) {
        let (w, vector, side) = (self.w, self.blocks.register_bytes, BLOCK / size);
        let lanes = vector / size;
        let (whole_rows, whole_columns) = (rows.round_down(side), columns.round_down(lanes));
        w.repeat((0, whole_rows, side), |top| {
            let (source, target) = (from.row(top), to.start + top * size);
            w.fold((source, source + whole_columns * size, vector), &[target], |source, target| {
                let addresses = std::iter::successors(Some(source), |&above| Some(above + from.stride));
                let mut lines: Vec<Word> = addresses.take(side).map(|at| at.load_bytes(0, vector)).collect();
                // Each block is a square. Interleaving the two halves of its rows, often enough, transposes it.
                for _ in 0..side.ilog2() {
                    let zip = |line: usize| {
                        let source = |lane: usize| {
                            lane % 2 * lanes + lane / side * side + (line % 2 * side + lane % side) / 2
                        };
                        lines[line / 2].shuffle(lines[line / 2 + side / 2], size, (0..lanes).map(source))
                    };
                    lines = (0..side).map(zip).collect();
                }
                vec![(0..lanes).fold(target[0], |target, lane| {
                    let (line, first) = (lines[lane % side], lane / side * side);
                    target.store(
                        0,
                        BLOCK,
                        if vector == BLOCK { line } else { line.shuffle(line, size, first..first + side) },
                    );
                    target + to.stride
                })]
            });
        });
        for ((top, bottom), left) in
            [((w.word(0), whole_rows), whole_columns), ((whole_rows, rows), w.word(0))]
        {
            w.repeat((left, columns, 1), |column| {
                let (source, target) = (from.start + column * size, to.row(column));
                w.repeat((top, bottom, 1), |row| {
                    (target + row * size).store(0, size, (source + row * from.stride).load_bytes(0, size));
                });
            });
        }
    }
}
