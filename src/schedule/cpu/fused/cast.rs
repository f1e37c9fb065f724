//! Casts a window for one output: runs its search, and moves parts to and from the caller.

use narrowcast_ir::internal::{Axis, Level, Port, Step};
use narrowcast_ir::{Extent, Operation, Part};

use super::block_shape::{UNIT_ROWS, Window, most_cast, side};
use super::writer::{PhaseWriter, Strided};
use crate::ScaleLayout;

/// Rows shorter than this leave a panel's lanes idle. So their parts go to scratch memory, where
/// all rows can be one.
const LONG_ROW: usize = 1024;

impl<'b> PhaseWriter<'b> {
    /// Casts a window. Wide results go to `values`, or without it to the caller's output.
    pub fn cast(
        &self,
        axis: Axis,
        window: Window<'b>,
        x: Strided<'b>,
        values: Option<Strided<'b>>,
    ) {
        let most = most_cast(&self.blocks.spec);
        let tile = self.blocks.spec.signature.tile(axis);
        if window.room <= most {
            return self.cast_band(axis, window, x, values);
        }
        // Rotations ask for blocks that have too many of the smallest tiles.
        let columns = self.blocks.block_shape.columns_of(Step::Main(axis));
        let rows = (most / columns).next_multiple_of(side(tile.rows));
        Window {
            room: rows * columns,
            ..window
        }
        .each_band(self.b.word(rows), |band| {
            let of_band = |array: Strided<'b>| Strided {
                start: array.row(band.top - window.top),
                ..array
            };
            self.cast_band(axis, band, of_band(x), values.map(of_band));
        });
    }

    fn cast_band(
        &self,
        axis: Axis,
        window: Window<'b>,
        x: Strided<'b>,
        values: Option<Strided<'b>>,
    ) {
        let spec = &self.blocks.spec;
        let step = Step::Main(axis);
        let signature = &spec.signature;
        let schedule = &self.blocks.schedules[&step];
        let mut arrays = vec![(Port::Input, x)];
        arrays.extend(values.map(|values| (Port::Output, values)));
        for candidate in 0..signature.candidates() {
            let sums = self.room_for(step, (Port::Sum(candidate), Level::Tile), window);
            self.sum_tiles(signature.tile(axis), window, sums, |errors| {
                let array = |port| {
                    [(Port::Input, x), (Port::Output, errors)]
                        .into_iter()
                        .find(|own| own.0 == port)
                };
                self.run(Step::Trial(axis, candidate), window, |port| {
                    array(port).map(|own| own.1)
                });
            });
            arrays.push((Port::Sum(candidate), sums));
        }

        let is_narrow = signature.operation == Operation::Quantize
            && self.blocks.block_shape.columns_of(step) < LONG_ROW
            && schedule.joinable().is_some();
        let has_layout = |port| {
            port == Port::Part(axis.part(Part::Scales))
                && spec.scale_layout != ScaleLayout::RowMajor
        };
        let mut staged = schedule.accesses.clone();
        staged.retain(|access| {
            has_layout(access.port) || is_narrow && matches!(access.port, Port::Part(_))
        });
        for access in staged.iter().filter(|access| access.level >= Level::Tile) {
            let array = self.room_for(step, (access.port, access.level), window);
            if !access.is_written {
                self.laid_out(axis, access.level, window).read(array);
            }
            arrays.push((access.port, array));
        }

        let own = |port| arrays.iter().find(|own| own.0 == port).map(|own| own.1);
        self.run(step, window, own);

        for access in staged.iter().filter(|access| access.is_written) {
            match (own(access.port), has_layout(access.port)) {
                (Some(array), true) => self.laid_out(axis, access.level, window).write(array),
                (None, true) => self.b.when(window.is_first(), || {
                    self.laid_out(axis, access.level, window).pad()
                }),
                (Some(array), false) => {
                    let to = self.callers_at(step, (access.port, access.level), window);
                    self.copy(
                        to,
                        array,
                        self.grid(step, access.level, window).rows,
                        array.stride,
                    );
                }
                (None, false) => {}
            }
        }
    }

    /// Scratch memory for a window's entries of one of a step's arrays. Both outputs use the same.
    fn room_for(
        &self,
        step: Step,
        (port, level): (Port, Level),
        window: Window<'b>,
    ) -> Strided<'b> {
        let tile = self.blocks.spec.signature.tile_of(step);
        let bits = self.blocks.schedules[&step].bits(port);
        let entries = match (level, tile.columns) {
            (Level::Element, _) => window.room,
            (_, Extent::Fixed(width)) => window.room / width / side(tile.rows),
            _ => UNIT_ROWS,
        };
        let name = if let Port::Part(part) = port {
            Port::Part(part.of_rows())
        } else {
            port
        };
        self.scratch_matrix(
            name,
            entries * bits / 8,
            (self.grid(step, level, window).columns * bits).div_ceil(8),
        )
    }
}
