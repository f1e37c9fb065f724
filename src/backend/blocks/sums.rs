//! Adds up the terms that a step stores, in the orders of `narrowcast_ir`'s sums.

use narrowcast_ir::Tile;
use narrowcast_ir::internal::RUNNING_SUMS;

use super::driver::{Array, Driver};
use super::geometry::{Window, side};
use crate::backend::routine::{Inst, Word};

/// How many terms of a row are stored at once.
const TERMS: usize = 8 * RUNNING_SUMS;
/// How many vectors of running sums stay in registers.
const REGISTERS: usize = 8;

impl<'w> Driver<'w> {
    /// Stores a row's sum, and overwrites the rest of a vector after it. `store_terms` takes a piece of the row.
    pub fn sum_row(&self, row: Window<'w>, to: Word<'w>, store_terms: impl FnOnce(Window<'w>, Array<'w>)) {
        let (w, vector, all) = (self.w, self.blocks.register_bytes, 4 * RUNNING_SUMS);
        let (sums, terms) =
            (w.scratch("running sums", all), self.scratch_array("terms", 4 * TERMS, w.word(0)));
        self.clear(sums, w.word(all));
        row.each_strip(w.word(TERMS), |piece| {
            store_terms(piece, terms);
            let (stored, padded) = (piece.columns * 4, piece.columns.round_up(RUNNING_SUMS) * 4);
            self.clear(terms.start + stored, padded - stored);
            w.repeat((0, all, REGISTERS * vector), |offset| {
                let load = |at: Word<'w>| {
                    (0..REGISTERS).map(move |register| at.load_bytes(register * vector, vector))
                };
                let (at, first) = (sums + offset, terms.start + offset);
                let folded =
                    w.fold((first, terms.start + padded, all), &load(at).collect::<Vec<_>>(), |at, sums| {
                        sums.iter().zip(load(at)).map(|(sum, term)| sum.add_floats(term)).collect()
                    });
                folded
                    .into_iter()
                    .enumerate()
                    .for_each(|(register, sum)| at.store(register * vector, vector, sum));
            });
        });

        let lanes = vector / 4;
        let halved = |sum: Word<'w>, half: usize| {
            sum.add_floats(sum.shuffle(sum, 4, (0..lanes).map(|lane| lane ^ half)))
        };
        let in_lanes = self.upper_to_lower(sums, vector, all);
        to.store(0, vector, (0..lanes.ilog2()).rev().map(|round| 1 << round).fold(in_lanes, halved));
    }

    /// The sum of the vectors that lie `apart` within `bytes`, by adding the upper half to the lower until one is left.
    fn upper_to_lower(&self, first: Word<'w>, apart: usize, bytes: usize) -> Word<'w> {
        if apart == bytes {
            return first.load_bytes(0, self.blocks.register_bytes);
        }
        let even = self.upper_to_lower(first, 2 * apart, bytes);
        even.add_floats(self.upper_to_lower(first + apart, 2 * apart, bytes))
    }

    /// Stores the sum of each of a window's tiles in contiguous rows, and overwrites up to a vector after them.
    pub fn sum_tiles(
        &self,
        tile: Tile,
        window: Window<'w>,
        to: Array<'w>,
        store_terms: impl FnOnce(Array<'w>),
    ) {
        let (w, vector, (height, width)) =
            (self.w, self.blocks.register_bytes, (side(tile.rows), side(tile.columns)));
        let terms = self.scratch_array("terms", 4 * window.room + width * vector, to.stride * width);
        store_terms(terms);
        let stored = window.columns * 4;
        w.when(stored.is_below(terms.stride), || {
            w.repeat((0, window.rows, 1), |row| self.clear(terms.row(row) + stored, terms.stride - stored));
        });

        // Taller tiles keep their rows' sums in place of the terms, which are read before they are overwritten.
        let of_rows = if height == 1 { to } else { Array { start: terms.start, ..to } };
        w.repeat((0, window.rows * to.stride, vector), |offset| {
            (of_rows.start + offset).store(0, vector, self.in_pairs(terms.start + offset * width, width));
        });
        if height > 1 {
            w.repeat((0, window.rows, height), |top| {
                let (first, end) = (of_rows.row(top), of_rows.row((top + height).min(window.rows)));
                w.repeat((0, to.stride, vector), |offset| {
                    let sum = w.fold(
                        (first + offset, end + offset, to.stride),
                        &[w.push(Inst::Zeros(vector))],
                        |at, sum| vec![sum[0].add_floats(at.load_bytes(0, vector))],
                    );
                    (to.row(top / height) + offset).store(0, vector, sum[0]);
                });
            });
        }
    }

    /// A vector with the sums of neighbouring runs of `width` terms.
    fn in_pairs(&self, terms: Word<'w>, width: usize) -> Word<'w> {
        let vector = self.blocks.register_bytes;
        if width == 1 {
            return terms.load_bytes(0, vector);
        }
        let left = self.in_pairs(terms, width / 2);
        let right = self.in_pairs(terms + width / 2 * vector, width / 2);
        let [even, odd] =
            [0, 1].map(|first| left.shuffle(right, 4, (0..vector / 4).map(|lane| 2 * lane + first)));
        even.add_floats(odd)
    }
}
