//! Transposes registers and memory. No access goes beyond the entries.

use super::reducer::overlapping_chunks;
use crate::loops::{BLOCK, Op, Type, Value};

/// How many entries one round moves along an edge that fills no square.
const UNROLLED: usize = 8;
/// How many rows ahead scattered rows are prefetched.
pub(super) const PREFETCHED_ROWS: usize = 16;

/// The address of a first row, and the bytes to the next.
pub(super) type Rows<'b> = [Value<'b>; 2];

#[derive(Clone, Copy)]
pub(super) struct Transposition {
    pub entry_bytes: usize,
    pub register_bytes: usize,
    /// Whether to prefetch the rows that get only a few entries.
    pub prefetches: bool,
}

impl Transposition {
    /// The shape is that of `from`.
    pub fn run<'b>(
        self,
        [to, to_stride]: Rows<'b>,
        [from, from_stride]: Rows<'b>,
        [rows, columns]: [Value<'b>; 2],
    ) {
        let b = to.b;
        let size = self.entry_bytes;
        let side = BLOCK / size;
        let lanes = self.register_bytes / size;
        let whole_rows = rows.round_down(side);
        let whole_columns = columns.round_down(lanes);
        b.range(0, whole_rows, side).each(|top| {
            let source = from + top * from_stride;
            let along = b.range(0, whole_columns * size, lanes * size);
            along.fold(&[to + top * size], |left, target| {
                let addresses =
                    std::iter::successors(Some(source + left), |&above| Some(above + from_stride));
                let lines = addresses
                    .take(side)
                    .map(|at| at.load(Type::of_bytes(size).by(lanes)));
                let lines = transposed_blocks(lines.collect());
                vec![(0..lanes).fold(target[0], |target, lane| {
                    target.store(lines[lane % side].slice(lane / side * side, side));
                    target + to_stride
                })]
            });
        });
        let entry = b.word(size);
        let right = [to + whole_columns * to_stride, from + whole_columns * size];
        let unprefetched = Self {
            prefetches: false,
            ..self
        };
        unprefetched.edge(
            right,
            (whole_rows, [entry, from_stride]),
            (columns - whole_columns, [to_stride, entry]),
        );
        let bottom = [to + whole_rows * size, from + whole_rows * from_stride];
        self.edge(
            bottom,
            (columns, [to_stride, entry]),
            (rows - whole_rows, [entry, from_stride]),
        );
    }

    /// Moves entries one by one. Each side has a length, and the steps along it in the target and in
    /// the source.
    fn edge<'b>(
        self,
        [to, from]: [Value<'b>; 2],
        (length, along): (Value<'b>, [Value<'b>; 2]),
        (depth, across): (Value<'b>, [Value<'b>; 2]),
    ) {
        let b = to.b;
        overlapping_chunks(depth.select(length, 0), UNROLLED, &[], |first, count, _| {
            let starts = [to + first * along[0], from + first * along[1]];
            for ahead in (PREFETCHED_ROWS..).take(count).filter(|_| self.prefetches) {
                b.effect(Op::Prefetch, &[(starts[0] + along[0] * ahead).pointer()]);
            }
            b.range(0, depth, 1).fold(&starts, |_, starts| {
                (0..count).fold([starts[0], starts[1]], |[to, from], _| {
                    to.store(from.load(Type::of_bytes(self.entry_bytes)));
                    [to + along[0], from + along[1]]
                });
                vec![starts[0] + across[0], starts[1] + across[1]]
            });
            Vec::new()
        });
    }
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
