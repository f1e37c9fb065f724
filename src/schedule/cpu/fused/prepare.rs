//! From the input to the elements that each output casts.

use narrowcast_ir::internal::{Axis, Port, Step};

use super::block_shape::{BlockShape, Window, is_turned, side, turned_rows};
use super::writer::{PhaseWriter, Strided};
use crate::loops::{I32, Value};

/// The least width of the strips in which a block is transposed, so that they fit in L1.
pub(super) const STRIP: usize = 64;

impl<'b> PhaseWriter<'b> {
    fn x_bytes(&self) -> usize {
        self.blocks.spec.signature.definition().x_type.size()
    }

    fn room_for_x(&self, name: &str, window: Window<'b>) -> Strided<'b> {
        self.scratch_matrix(
            name,
            window.room * self.x_bytes(),
            window.columns * self.x_bytes(),
        )
    }

    /// The caller's input from a window on, in a kernel whose `x` it is.
    pub fn input_at(&self, window: Window<'b>) -> Strided<'b> {
        self.callers(Port::Input)
            .from(window.top, window.left, 8 * self.x_bytes())
    }

    /// Hands `body` each block of these units, and its `x` before any rotation.
    pub fn each_x(
        &self,
        block_shape: &BlockShape,
        units: (Value<'b>, Value<'b>),
        body: impl FnOnce(Window<'b>, Strided<'b>),
    ) {
        let signature = &self.blocks.spec.signature;
        if !signature.prepares() {
            return block_shape.each_band(self.tensor, units, |band| {
                block_shape.each_block(band, |block| body(block, self.input_at(block)));
            });
        }
        let row_length = self.scratch_matrix(Port::RowLength, 4, self.b.word(0));
        row_length
            .start
            .store(self.tensor.columns.min(i32::MAX).unsigned(I32));
        let sums: Vec<Strided> = (0..signature.definition().fits.row_sums())
            .map(|sum| {
                self.scratch_matrix(
                    Step::RowTerm(sum),
                    4 * side(block_shape.unit.rows),
                    self.b.word(4),
                )
            })
            .collect();
        let array = |port, output, row| match port {
            Port::Output => Some(output),
            Port::Handed(sum) => Some(Strided {
                start: sums[sum].row(row),
                ..sums[sum]
            }),
            Port::RowLength => Some(row_length),
            _ => None,
        };
        block_shape.each_band(self.tensor, units, |band| {
            if !sums.is_empty() {
                band.each_band(self.b.word(1), |line| {
                    let row = line.top - band.top;
                    for (number, sum) in sums.iter().enumerate() {
                        let terms = |piece, terms| {
                            self.run(Step::RowTerm(number), piece, |port| array(port, terms, row))
                        };
                        self.sum_row(line, sum.row(row), terms);
                    }
                });
            }
            block_shape.each_block(band, |block| {
                let x = self.room_for_x("x", block);
                self.run(Step::Prepare, block, |port| array(port, x, self.b.word(0)));
                body(block, x);
            });
        });
    }

    /// Hands `body` an output's elements of a block, in one piece or several. For a cast they lie
    /// as its codes do.
    pub fn each_piece(
        &self,
        axis: Axis,
        (block, x): (Window<'b>, Strided<'b>),
        casts: bool,
        body: impl FnOnce(Window<'b>, Strided<'b>),
    ) {
        let spec = &self.blocks.spec;
        let bytes = self.x_bytes();
        let rotates = spec.signature.rotation(axis).is_some();
        if !is_turned(spec, axis, casts) {
            let is_spare = x.is_scratch && spec.signature.outputs.axes().len() == 1;
            let rotated = (rotates && !is_spare).then(|| self.room_for_x("rotated", block));
            self.rotate(axis, block, x, rotated);
            return body(block, rotated.unwrap_or(x));
        }

        if axis == Axis::Transposed || !casts {
            return self.each_turned_strip(axis, (block, x), body);
        }
        let rotated = self.room_for_x("rotated", block);
        self.each_turned_strip(axis, (block, x), |piece, turned| {
            let to = rotated.from(0, piece.top - block.left, 8 * bytes);
            self.transpose(to, turned, (piece.rows, piece.columns), bytes);
        });
        body(block, rotated);
    }

    /// Hands `body` a block's strips, each transposed and then rotated.
    fn each_turned_strip(
        &self,
        axis: Axis,
        (block, x): (Window<'b>, Strided<'b>),
        body: impl FnOnce(Window<'b>, Strided<'b>),
    ) {
        let spec = &self.blocks.spec;
        let bytes = self.x_bytes();
        let width = STRIP.max(side(spec.signature.recipe.tile().rows));
        block.each_strip(self.b.word(width), |strip| {
            let piece = Window {
                room: block.room.min(width * turned_rows(spec)),
                ..strip.turned()
            };
            let turned = self.room_for_x("turned", piece);
            let from = x.from(0, strip.left - block.left, 8 * bytes);
            self.transpose(turned, from, (strip.rows, strip.columns), bytes);
            self.rotate(axis, piece, turned, None);
            body(piece, turned);
        });
    }

    /// Rotates the whole runs of each row, if the output has a rotation. Without `to` it works in
    /// place.
    fn rotate(&self, axis: Axis, window: Window<'b>, from: Strided<'b>, to: Option<Strided<'b>>) {
        let Some(rotation) = self.blocks.spec.signature.rotation(axis) else {
            return;
        };
        let columns = window.columns.round_down(rotation.size);
        let bytes = self.x_bytes();
        self.b.when(columns, || {
            let array = |port| to.filter(|_| port == Port::Output).or(Some(from));
            self.run(Step::Rotate(axis), Window { columns, ..window }, array);
        });
        if let Some(to) = to {
            let [to, from] = [to, from].map(|array| array.from(0, columns, 8 * bytes));
            let rest = (window.columns - columns) * bytes;
            self.b.when(rest, || self.copy(to, from, window.rows, rest));
        }
    }
}
