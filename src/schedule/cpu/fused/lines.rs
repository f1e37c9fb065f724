//! Casts tiles that are whole rows or columns, for two outputs or a transposed one.
//!
//! No block holds such tiles, so each output goes over the tensor on its own, in *bands* of tiles
//! that lie side by side. A band that is transposed is first reduced, and then cast block by block.

use narrowcast_ir::Extent;
use narrowcast_ir::internal::{Axis, Port, Step};

use super::block_shape::{Window, side};
use super::transposes;
use super::writer::{PhaseWriter, Strided};
use crate::loops::Value;

impl<'b> PhaseWriter<'b> {
    /// Casts the bands that fall to these units. Each output spreads its own evenly over them.
    pub fn cast_lines(&self, (begin, end): (Value<'b>, Value<'b>)) {
        let signature = &self.blocks.spec.signature;
        let unit = self.blocks.block_shape.unit;
        for &axis in signature.outputs.axes() {
            let is_down = self.has_columns(axis);
            let turn = |window: Window<'b>| if is_down { window.turned() } else { window };
            let lines = turn(self.tensor);
            let [thickness, length] = if is_down { unit.turned() } else { unit }.sides().map(side);
            let units_each = lines.columns.div_ceil(length);
            let bands = self
                .b
                .range(begin.div_ceil(units_each), end.div_ceil(units_each), 1);
            bands.each(|number| {
                let top = number * thickness;
                let band = turn(Window {
                    top,
                    rows: (lines.rows - top).min(thickness),
                    room: thickness,
                    ..lines
                });
                if transposes(axis, self.blocks.turns_codes) {
                    self.cast_in_pieces(axis, band);
                } else {
                    self.cast_piece(axis, band, vec![(Port::Input, self.input_at(band))]);
                }
                if signature.observes() && axis == signature.outputs.axes()[0] {
                    self.reduce(0, band, self.input_at(band));
                }
            });
        }
    }

    /// Whether an output's tiles are the input's columns.
    fn has_columns(&self, axis: Axis) -> bool {
        self.blocks.spec.signature.upright_tile(axis).rows == Extent::Whole
    }

    fn cast_in_pieces(&self, axis: Axis, band: Window<'b>) {
        let keys = self.gather(axis, band);
        let [height, width] = self.blocks.block_shape.unit.sides().map(side);
        let cast = |piece: Window<'b>, x| {
            let upright = if axis == Axis::Transposed {
                piece.turned()
            } else {
                piece
            };
            let first = if self.has_columns(axis) {
                upright.left - band.left
            } else {
                upright.top - band.top
            };
            let own = keys.iter().map(|&(port, keys)| {
                let start = keys.row(first);
                (port, Strided { start, ..keys })
            });
            self.cast_piece(axis, piece, own.chain([(Port::Input, x)]).collect());
        };
        let room = height * width;
        Window { room, ..band }.each_band(self.b.word(height), |blocks| {
            blocks.each_strip(self.b.word(width), |block| {
                self.each_piece(axis, (block, self.input_at(block)), true, cast)
            });
        });
    }

    /// The keys of a band's tiles. Each array serves as one row of them, and as one column.
    fn gather(&self, axis: Axis, band: Window<'b>) -> Vec<(Port, Strided<'b>)> {
        let step = Step::Gather(axis);
        let Some(schedule) = self.blocks.schedules.get(&step) else {
            return Vec::new();
        };
        let written = schedule.accesses.iter().filter(|access| access.is_written);
        let keys = Vec::from_iter(written.map(|access| {
            let bytes = access.bits / 8;
            let array = self.scratch_matrix(access.port, band.room * bytes, self.b.word(bytes));
            (access.port, array)
        }));
        let own = |port| keys.iter().find(|own| own.0 == port).map(|own| own.1);
        self.run(step, band, |port| own(port).or(Some(self.input_at(band))));
        keys
    }
}
