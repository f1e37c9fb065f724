//! Runs a kernel's fits on pieces of a window, and keeps what they hand on in scratch memory.

use narrowcast_ir::internal::{Axis, Port, Scope, Step};
use narrowcast_ir::{Extent, Tile};

use super::block_shape::{MOST_COLUMNS, Window, side};
use super::writer::{PhaseWriter, Strided};
use crate::schedule::cpu::fit::STATE_BYTES;
use crate::spec::common_multiple;

/// About how many entries a fit writes to an array at once, and how many elements it takes.
const ENTRIES: usize = 1 << 11;
const ELEMENTS: usize = 1 << 15;

/// The arrays of a window that are not the caller's, each from the window's first entry on.
pub(super) type Arrays<'b> = Vec<(Port, Strided<'b>)>;

impl<'b> PhaseWriter<'b> {
    /// Cuts a window into pieces of about so many elements. Each has whole instances of a scope and
    /// whole bytes of codes, and cuts through an outer tile only where that has a side of `*`.
    pub fn each_cut(
        &self,
        (step, scope, elements): (Step, Scope, usize),
        (window, arrays): (Window<'b>, Arrays<'b>),
        body: impl FnOnce(Window<'b>, Arrays<'b>),
    ) {
        let (Step::Main(axis) | Step::Fit(axis, _)) = step else {
            unreachable!("only these steps see tiles")
        };
        let spec = &self.blocks.spec;
        let tiling = spec.signature.tiling(axis);
        let shape = tiling.shape(scope);
        let [least_rows, least_columns] = tiling.grain();
        let least_columns = common_multiple(least_columns, 8);
        let elements = elements.max(least_rows.saturating_mul(least_columns));
        let most_columns =
            ((elements / least_rows).min(MOST_COLUMNS) / least_columns).max(1) * least_columns;
        let width = if shape.columns == Extent::Whole {
            window.columns
        } else {
            window.columns.min(most_columns)
        };
        let height = match (shape.rows, shape.columns) {
            (Extent::Whole, _) => window.rows,
            (_, Extent::Whole) => self
                .b
                .word(side(self.blocks.block_shape.unit.rows).max(least_rows)),
            _ => (self.b.word(elements) / width.round_up(least_columns)).round_down(least_rows),
        };
        Window {
            room: elements,
            ..window
        }
        .each_band(height, |band| {
            band.each_strip(width, |piece| {
                let within = Window {
                    top: piece.top - window.top,
                    left: piece.left - window.left,
                    ..piece
                };
                let of_piece = |(port, array): (Port, Strided<'b>)| {
                    let grid = within.in_units_of(self.unit_of(step, port));
                    (
                        port,
                        array.from(
                            grid.top,
                            grid.left,
                            spec.step_bits(Step::Main(axis), port) as usize,
                        ),
                    )
                };
                body(piece, arrays.into_iter().map(of_piece).collect());
            });
        });
    }

    /// Runs a fit, and hands `then` each piece that is done, with the fit's results among its arrays.
    pub fn fit(
        &self,
        step: Step,
        whole: (Window<'b>, Arrays<'b>),
        then: impl FnOnce(Window<'b>, Arrays<'b>),
    ) {
        let fit = &self.blocks.fits[&step];
        let nest = &fit.nest;
        let area = |scope| {
            nest.tiling
                .shape(scope)
                .sides()
                .map(side)
                .into_iter()
                .fold(1, usize::saturating_mul)
        };
        let results = || nest.program.stores.iter().map(|store| store.port);
        let finest = results()
            .map(|port| area(nest.scope_of(port)))
            .min()
            .unwrap_or(1);
        let elements = ELEMENTS
            .min(finest.saturating_mul(ENTRIES))
            .max(area(nest.scope).saturating_mul(fit.lanes));
        self.each_cut((step, nest.scope, elements), whole, |piece, mut arrays| {
            arrays.extend(results().map(|port| (port, self.room_for(step, port, piece))));
            self.call_fit(step, piece, &arrays);
            then(piece, arrays);
        });
    }

    fn call_fit(&self, step: Step, window: Window<'b>, own: &[(Port, Strided<'b>)]) {
        let array = |&(port, _): &(Port, Scope)| {
            let found = own.iter().copied().find(|array| array.0 == port);
            found.unwrap_or_else(|| (port, self.callers_at(step, port, window)))
        };
        let nest = &self.blocks.fits[&step].nest;
        let state = (nest.scope == Scope::Tensor).then(|| self.scratch("state", STATE_BYTES));
        let arrays = Vec::from_iter(nest.ports.iter().map(array));
        self.call_main(
            step,
            (window, [window.rows, window.columns]),
            &arrays,
            (state, self.b.word(1)),
        );
    }

    /// Runs the fits that belong to the whole tensor. Its sums keep their order, so one thread does
    /// them all.
    pub fn fit_tensor(&self) {
        let fits = self.blocks.spec.signature.fits();
        let block_shape = &self.blocks.block_shape;
        for number in (0..fits.len()).filter(|&number| fits[number].scope == Scope::Tensor) {
            let total = Step::Fit(Axis::Rows, number);
            self.scratch("state", STATE_BYTES).store(0);
            if number == 0 || fits[number - 1].scope != Scope::Band {
                self.call_fit(total, self.tensor, &[]);
                continue;
            }
            let add_bands = |window, x| {
                let shares = Step::Fit(Axis::Rows, number - 1);
                self.fit(shares, (window, vec![(Port::Input, x)]), |piece, arrays| {
                    self.call_fit(total, piece, &arrays)
                });
            };
            // Blocks would cut through the only band. Its `x` is the input, as it cannot be held.
            if self.blocks.spec.first_tile() == Tile::TENSOR {
                add_bands(self.tensor, self.callers(Port::Input));
                continue;
            }
            let units = (self.b.word(0), block_shape.units(self.tensor));
            self.each_x(block_shape, units, |block, x| {
                self.each_piece(Axis::Rows, (block, x), true, add_bands)
            });
        }
    }
}
