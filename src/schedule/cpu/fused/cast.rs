//! Casts a window for one output, and moves parts to and from the caller.

use narrowcast_ir::internal::{Axis, Level, Port, Scope, Step};
use narrowcast_ir::{Extent, Operation, Part, Tile};

use super::block_shape::{HELD_ELEMENTS, READ_ELEMENTS, Window, is_cut, most_cast, side};
use super::fits::Arrays;
use super::prepare::STRIP;
use super::writer::{PhaseWriter, Strided};
use crate::ScaleLayout;
use crate::loops::CACHE_LINE;
use crate::schedule::cpu::plain::LONG_ROW;

impl<'b> PhaseWriter<'b> {
    /// Casts a window. Wide results go to `values`, or without it to the caller's output.
    pub fn cast(
        &self,
        axis: Axis,
        window: Window<'b>,
        x: Strided<'b>,
        values: Option<Strided<'b>>,
    ) {
        let signature = &self.blocks.spec.signature;
        let mut arrays = vec![(Port::Input, x)];
        arrays.extend(values.map(|values| (Port::Output, values)));
        let first = if signature.fits().is_empty() {
            0
        } else {
            signature.definition().fits.tensor_steps()
        };
        self.fit_and_cast(axis, first, window, arrays);
    }

    /// Runs the fits from the one with this number on, and then the cast.
    fn fit_and_cast(&self, axis: Axis, number: usize, window: Window<'b>, arrays: Arrays<'b>) {
        let spec = &self.blocks.spec;
        if number < spec.signature.fits().len() {
            return self.fit(
                Step::Fit(axis, number),
                (window, arrays),
                |piece, arrays| self.fit_and_cast(axis, number + 1, piece, arrays),
            );
        }
        // Rotations ask for blocks that have too many of the smallest tiles, and codes that are packed
        // afterwards should stay in L1.
        let most = match self.blocks.block_layout {
            Some(_) => HELD_ELEMENTS,
            None => most_cast(spec),
        };
        if window.room <= most && !is_cut(spec) {
            return self.cast_piece(axis, window, arrays);
        }
        let scope = if spec.signature.recipe.tile() == Tile::TENSOR {
            Scope::Element
        } else {
            Scope::Tile
        };
        let step = Step::Main(axis);
        self.each_cut(
            (step, scope, most.min(READ_ELEMENTS)),
            (window, arrays),
            |piece, arrays| self.cast_piece(axis, piece, arrays),
        );
    }

    pub fn cast_piece(&self, axis: Axis, window: Window<'b>, mut arrays: Arrays<'b>) {
        let spec = &self.blocks.spec;
        let step = Step::Main(axis);
        let signature = &spec.signature;
        let schedule = &self.blocks.schedules[&step];
        if let Some(layout) = self.blocks.block_layout {
            return self.cast_in_blocks(layout, window, arrays);
        }
        // The parts of short rows go to scratch memory, where all rows can be one.
        let is_narrow = signature.operation == Operation::Quantize
            && self.blocks.block_shape.columns_of(step) < LONG_ROW
            && schedule.joinable().is_some();
        let has_layout = |port| {
            port == Port::Part(axis.part(Part::Scales))
                && spec.scale_layout != ScaleLayout::RowMajor
        };
        let is_turned = axis == Axis::Columns && self.blocks.turns_codes;
        let mut staged = schedule.accesses.clone();
        staged.retain(|access| {
            has_layout(access.port)
                || (is_narrow || is_turned) && matches!(access.port, Port::Part(_))
        });
        for access in staged.iter().filter(|access| access.level >= Level::Tile) {
            let array = match access.level {
                Level::Element if is_turned => self.room_to_turn(access.port, window),
                _ => self.room_for(step, access.port, window),
            };
            if !access.is_written {
                self.laid_out(axis, window).read(array);
            }
            arrays.push((access.port, array));
        }

        let own = |port| arrays.iter().find(|own| own.0 == port).map(|own| own.1);
        self.run(step, window, own);

        for access in staged.iter().filter(|access| access.is_written) {
            match (own(access.port), has_layout(access.port)) {
                (Some(array), true) => self.laid_out(axis, window).write(array),
                (None, true) => self
                    .b
                    .when(window.is_first(), || self.laid_out(axis, window).pad()),
                (Some(array), false) if is_turned => self.turn_part(access.port, array, window),
                (Some(array), false) => {
                    let to = self.callers_at(step, access.port, window);
                    let rows = window.in_units_of(self.unit_of(step, access.port)).rows;
                    if axis == Axis::Transposed {
                        self.scatter_rows(to, array, rows, array.stride);
                    } else {
                        self.copy(to, array, rows, array.stride);
                    }
                }
                (None, false) => {}
            }
        }
    }

    /// Scratch memory for a window's codes. Long rows are padded, so that a column's lines do not
    /// compete for one set of the cache.
    fn room_to_turn(&self, port: Port, window: Window<'b>) -> Strided<'b> {
        let padding = (window.columns / 8).round_down(CACHE_LINE);
        self.scratch_matrix(
            port,
            window.room + window.room / 8,
            window.columns + padding,
        )
    }

    /// Transposes a window's entries of a part, from the cast along columns to the caller's array.
    fn turn_part(&self, port: Port, from: Strided<'b>, window: Window<'b>) {
        let step = Step::Main(Axis::Columns);
        let bits = self.blocks.spec.step_bits(step, port) as usize;
        let grid = window.in_units_of(self.unit_of(step, port));
        let to = self.callers(port).from(grid.left, grid.top, bits);
        if self.blocks.spec.signature.scope_of(port) != Scope::Element {
            return self.transpose(to, from, (grid.rows, grid.columns), bits / 8);
        }
        let most_rows = side(self.blocks.block_shape.unit.rows);
        let turned = self.scratch_matrix("turned", STRIP * most_rows, grid.rows);
        self.b.range(0, grid.columns, STRIP).each(|left| {
            let columns = (grid.columns - left).min(STRIP);
            self.transpose(turned, from.from(0, left, bits), (grid.rows, columns), 1);
            self.scatter_rows(
                Strided {
                    start: to.row(left),
                    ..to
                },
                turned,
                columns,
                grid.rows,
            );
        });
    }

    /// Scratch memory for a window's entries of one of a step's arrays. Both outputs use the same.
    pub fn room_for(&self, step: Step, port: Port, window: Window<'b>) -> Strided<'b> {
        let unit = self.unit_of(step, port);
        let bits = self.blocks.spec.step_bits(step, port) as usize;
        let block = self.blocks.block_shape.unit;
        let entries = match unit.columns {
            _ if self.blocks.has_line_tiles && unit.area().is_none() => {
                side(block.rows).max(side(block.columns))
            }
            Extent::Fixed(width) => (window.room / width / side(unit.rows)).max(1),
            _ => side(block.rows),
        };
        let name = if let Port::Part(part) = port {
            Port::Part(part.of_rows())
        } else {
            port
        };
        self.scratch_matrix(
            name,
            entries * bits / 8,
            (window.in_units_of(unit).columns * bits).div_ceil(8),
        )
    }
}
