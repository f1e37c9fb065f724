//! How a fused kernel cuts the tensor into units, and those into blocks.

use narrowcast_ir::internal::{Axis, Step};
use narrowcast_ir::{Extent, Rounding, Tile};

use crate::loops::Value;
use crate::spec::{MAX_HELD_ELEMENTS, SQUARE_SIDE, Spec};

/// The elements of a block that goes through scratch memory, and of one that only stays in L2.
pub(super) const HELD_ELEMENTS: usize = 1 << 14;
pub(super) const READ_ELEMENTS: usize = 1 << 17;
/// The most tiles in a block, since scales pass through scratch memory too.
const MOST_TILES: usize = 1 << 13;
pub(super) const MOST_COLUMNS: usize = 1 << 13;
/// The fewest rows in a unit, so that a narrow tensor's blocks are still worth their calls.
pub(super) const UNIT_ROWS: usize = 64;

/// A transposed block writes a short piece of as many rows as it has columns. These few pages stay in
/// the TLB, and so many blocks below each other use them in turn.
const TURNED_COLUMNS: usize = 1024;
const STACKED: usize = 8;

/// A rectangle of a tensor, or of its transposition.
#[derive(Clone, Copy)]
pub(super) struct Window<'b> {
    pub top: Value<'b>,
    pub left: Value<'b>,
    pub rows: Value<'b>,
    pub columns: Value<'b>,
    /// A bound on the window's elements, with its sides rounded up to whole tiles and bytes. A side
    /// that is `*` counts as one.
    pub room: usize,
}

impl<'b> Window<'b> {
    pub fn turned(self) -> Self {
        Self {
            top: self.left,
            left: self.top,
            rows: self.columns,
            columns: self.rows,
            ..self
        }
    }

    /// The window's place and size in a grid of tiles.
    pub fn in_units_of(self, tile: Tile) -> Self {
        Self {
            top: self.top.index(tile.rows),
            left: self.left.index(tile.columns),
            rows: self.rows.count(tile.rows),
            columns: self.columns.count(tile.columns),
            ..self
        }
    }

    pub fn is_first(self) -> Value<'b> {
        (self.top | self.left).is(0)
    }

    /// Cuts the window into bands of at most `height` rows.
    pub fn each_band(self, height: Value<'b>, body: impl FnOnce(Self)) {
        let bottom = self.top + self.rows;
        self.top.b.range(self.top, bottom, height).each(|top| {
            body(Self {
                top,
                rows: (bottom - top).min(height),
                ..self
            })
        });
    }

    pub fn each_strip(self, width: Value<'b>, body: impl FnOnce(Self)) {
        self.turned().each_band(width, |strip| body(strip.turned()));
    }
}

#[derive(Clone, Copy)]
pub(super) struct BlockShape {
    pub unit: Tile,
    /// How many units below each other are taken in a row.
    stacked: usize,
    /// A block's sides are multiples of these, except at the tensor's edges.
    grain: Tile,
    /// A block's width.
    width: Extent,
    /// Roughly how many elements a block has. A narrow tensor's blocks get more rows to reach it.
    elements: usize,
    room: usize,
}

/// Whether an output's elements are transposed: for its cast, or to be rotated.
pub(super) fn is_turned(spec: &Spec, axis: Axis, casts: bool) -> bool {
    axis != Axis::Rows
        && (spec.signature.rotation(axis).is_some() || casts && axis == Axis::Transposed)
}

/// Whether a block may have more tiles than its steps have scratch memory for.
pub(super) fn is_cut(spec: &Spec) -> bool {
    !spec.signature.fits().is_empty() || !spec.signature.definition().tiling.outer.is_empty()
}

/// The most elements that are cast at once, so that what their tiles leave in scratch memory stays
/// small.
pub(super) fn most_cast(spec: &Spec) -> usize {
    let tile = spec.signature.tile(spec.first_upright_axis());
    let area = side(tile.rows).saturating_mul(tile.columns.size(usize::MAX));
    MOST_TILES.saturating_mul(area)
}

/// The rows of a transposed block. With stochastic rounding, random bits follow the position, so
/// the transposed rows cannot be joined and must each fill a panel.
pub(super) fn turned_rows(spec: &Spec) -> usize {
    SQUARE_SIDE
        * if spec.signature.recipe.cast().rounding == Rounding::Stochastic {
            2
        } else {
            1
        }
}

impl BlockShape {
    pub fn of_casts(spec: &Spec, turns_codes: bool) -> Self {
        let signature = &spec.signature;
        let first = spec.first_tile();
        let tile = if first == Tile::TENSOR {
            let tiling = signature.tiling(spec.first_upright_axis());
            tiling.shape(tiling.outermost())
        } else {
            first
        };
        let grain = match signature.outputs.axes() {
            [_, _] => Tile::new(
                side(tile.rows).max(side(tile.columns)),
                side(tile.rows).max(side(tile.columns)),
            ),
            _ => tile,
        };
        Self::new(spec, grain, (true, turns_codes), most_cast(spec))
    }

    /// A unit is one block. Its sides are the thickness of the bands that take whole rows or columns.
    pub fn of_lines(spec: &Spec) -> Self {
        let unit = Tile::new(turned_rows(spec), TURNED_COLUMNS);
        let elements = turned_rows(spec) * TURNED_COLUMNS;
        Self {
            unit,
            stacked: 1,
            grain: unit,
            width: Extent::Whole,
            elements,
            room: elements,
        }
    }

    /// The blocks of `reduce`. Unless transposed, they go in row-major order, as `peak` needs.
    pub fn of_reduction(spec: &Spec) -> Self {
        let blocks = Self::new(spec, Tile::new(1, 1), (false, false), usize::MAX);
        let width = if blocks.grain.rows == Extent::Fixed(1) {
            blocks.elements.into()
        } else {
            blocks.width
        };
        Self {
            unit: Tile::new(blocks.unit.rows, Extent::Whole),
            width,
            ..blocks
        }
    }

    fn new(
        spec: &Spec,
        grain: Tile,
        (casts, turns_codes): (bool, bool),
        most_elements: usize,
    ) -> Self {
        let signature = &spec.signature;
        let axes = spec.signature.outputs.axes();
        let has_column_runs = |axis| axis != Axis::Rows && signature.run(axis).is_some();
        let turns = turns_codes
            || axes
                .iter()
                .any(|&axis| is_turned(spec, axis, casts) || has_column_runs(axis));
        let holds = signature.prepares()
            || axes
                .iter()
                .any(|&axis| axis != Axis::Transposed && signature.run(axis).is_some());
        let rows = if turns {
            turned_rows(spec).into()
        } else {
            grain.rows
        };
        let columns = if let Extent::Fixed(width) = grain.columns {
            spec.column_multiple(width).into()
        } else {
            grain.columns
        };

        let elements = match (holds || signature.observes(), turns) {
            // The cast cuts such blocks itself, and a fit wants many tiles to fill its lanes with.
            _ if casts && is_cut(spec) && !holds && !turns => usize::MAX >> 8,
            (true, _) => HELD_ELEMENTS,
            (false, true) if casts => side(rows) * TURNED_COLUMNS,
            (false, true) => 2 * READ_ELEMENTS,
            (false, false) => READ_ELEMENTS,
        };
        let squares = if turns { side(rows) * SQUARE_SIDE } else { 0 };
        let elements = elements
            .max(squares)
            .min(if is_cut(spec) {
                usize::MAX
            } else {
                most_elements
            })
            .max(side(rows).saturating_mul(side(columns)));
        let width = match columns {
            Extent::Fixed(grain) => ((elements / side(rows)).min(MOST_COLUMNS) / grain * grain)
                .max(grain)
                .into(),
            whole => whole,
        };
        // A row's sums are found once, for all of its blocks.
        let sums_rows = signature.prepares() && signature.definition().fits.row_sums() > 0;
        let unit = Tile::new(
            if let Extent::Fixed(grain) = rows {
                UNIT_ROWS.next_multiple_of(grain).into()
            } else {
                rows
            },
            if sums_rows { Extent::Whole } else { width },
        );
        let room = if width == Extent::Whole && holds {
            MAX_HELD_ELEMENTS
        } else {
            elements
        };
        Self {
            unit,
            stacked: if casts && turns && !sums_rows {
                STACKED
            } else {
                1
            },
            grain: Tile::new(rows, columns),
            width,
            elements,
            room,
        }
    }

    /// The most columns that a step is called for.
    pub fn columns_of(&self, step: Step) -> usize {
        match step {
            Step::Main(Axis::Transposed) => side(self.grain.rows),
            _ => self.width.size(usize::MAX),
        }
    }

    /// How many units a tensor has.
    pub fn units<'b>(&self, tensor: Window<'b>) -> Value<'b> {
        tensor.rows.count(self.unit.rows) * tensor.columns.count(self.unit.columns)
    }

    /// Cuts these units into bands, each one block high.
    pub fn each_band<'b>(
        &self,
        tensor: Window<'b>,
        (begin, end): (Value<'b>, Value<'b>),
        body: impl FnOnce(Window<'b>),
    ) {
        let across = tensor.columns.count(self.unit.columns);
        self.each_unit((begin, end), across, |number| {
            let height = tensor.rows.side(self.unit.rows);
            let width = tensor.columns.side(self.unit.columns);
            let top = number / across * height;
            let left = number % across * width;
            let rows = (tensor.rows - top).min(height);
            let columns = (tensor.columns - left).min(width);
            let block_width = columns
                .min(columns.side(self.width))
                .round_up(columns.side(self.grain.columns));
            let grain = rows.side(self.grain.rows);
            let height = (begin.b.word(self.elements) / block_width)
                .round_down(grain)
                .max(grain);
            Window {
                top,
                left,
                rows,
                columns,
                room: self.room,
            }
            .each_band(height, body);
        });
    }

    fn each_unit<'b>(
        &self,
        (begin, end): (Value<'b>, Value<'b>),
        across: Value<'b>,
        body: impl FnOnce(Value<'b>),
    ) {
        let b = begin.b;
        if self.stacked == 1 {
            return b.range(begin, end, 1).each(body);
        }
        let stack = across * self.stacked;
        b.range(begin, end, stack).each(|first| {
            let last = (first + stack).min(end);
            b.range(first, (first + across).min(last), 1)
                .each(|top| b.range(top, last, across).each(body));
        });
    }

    pub fn each_block<'b>(&self, band: Window<'b>, body: impl FnOnce(Window<'b>)) {
        band.each_strip(band.columns.side(self.width), body);
    }
}

pub(super) fn side(extent: Extent) -> usize {
    extent.size(1)
}
