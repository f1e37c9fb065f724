//! Adds up the terms that a step stores for a row, in the order of [`RUNNING_SUMS`].

use narrowcast_ir::internal::RUNNING_SUMS;

use super::block_shape::Window;
use super::writer::{PhaseWriter, Strided};
use crate::loops::{I32, Type, Value};

/// How many terms of a row are stored at once.
const TERMS: usize = 8 * RUNNING_SUMS;
/// How many vectors of running sums stay in registers.
const REGISTERS: usize = 8;

impl<'b> PhaseWriter<'b> {
    /// A register of f32s, as their bits.
    fn floats(&self) -> Type {
        I32.by(self.blocks.target.register_bytes / 4)
    }

    /// Stores a row's sum, and overwrites the rest of a vector after it. `store_terms` takes a
    /// piece of the row.
    pub fn sum_row(
        &self,
        row: Window<'b>,
        to: Value<'b>,
        store_terms: impl FnOnce(Window<'b>, Strided<'b>),
    ) {
        let b = self.b;
        let ty = self.floats();
        let all = 4 * RUNNING_SUMS;
        let sums = self.scratch("running sums", all);
        let terms = self.scratch_matrix("terms", 4 * TERMS, b.word(0));
        self.clear(sums, b.word(all));
        row.each_strip(b.word(TERMS), |piece| {
            store_terms(piece, terms);
            let stored = piece.columns * 4;
            let padded = piece.columns.round_up(RUNNING_SUMS) * 4;
            self.clear(terms.start + stored, padded - stored);
            b.range(0, all, REGISTERS * ty.bytes()).each(|offset| {
                let load = |at: Value<'b>| {
                    (0..REGISTERS).map(move |register| (at + register * ty.bytes()).load(ty))
                };
                let at = sums + offset;
                let rounds = b.range(terms.start + offset, terms.start + padded, all);
                let folded = rounds.fold(&Vec::from_iter(load(at)), |terms, sums| {
                    sums.iter()
                        .zip(load(terms))
                        .map(|(sum, term)| sum.add_floats(term))
                        .collect()
                });
                folded
                    .into_iter()
                    .enumerate()
                    .for_each(|(register, sum)| (at + register * ty.bytes()).store(sum));
            });
        });

        let halved = |sum: Value<'b>, half: usize| {
            sum.add_floats(sum.permute((0..ty.lanes).map(|lane| lane ^ half)))
        };
        let in_lanes = self.upper_to_lower(sums, ty.bytes(), all);
        to.store(
            (0..ty.lanes.ilog2())
                .rev()
                .map(|round| 1 << round)
                .fold(in_lanes, halved),
        );
    }

    /// The sum of the vectors that lie `apart` within `bytes`, by adding the upper half to the
    /// lower until one is left.
    fn upper_to_lower(&self, first: Value<'b>, apart: usize, bytes: usize) -> Value<'b> {
        if apart == bytes {
            return first.load(self.floats());
        }
        let even = self.upper_to_lower(first, 2 * apart, bytes);
        even.add_floats(self.upper_to_lower(first + apart, 2 * apart, bytes))
    }
}
