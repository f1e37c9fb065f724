//! The part of a tensor that one block of threads takes, and the grid of blocks that covers a
//! tensor.

use serde::{Deserialize, Serialize};

use crate::number::Number;

/// Enough blocks to fill any chip several times over, and few enough that their atomic updates do
/// not count.
pub(super) const MAX_LOOPING_BLOCKS: u64 = 2048;
/// CUDA's limit on a grid's second and third dimensions.
const MAX_GRID_HEIGHT: u64 = 65535;
/// The fewest threads side by side. Fewer would read less than two memory sectors at a time.
pub(super) const MIN_ACROSS: u64 = 4;

/// Where a thread's chunks lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Walk {
    /// In one row, as many chunks apart as there are threads side by side.
    Across,
    /// In neighbouring rows, one below the other.
    Down,
}

/// How many of a block's threads lie side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Across {
    Fixed(u64),
    /// The power of two that wastes least on the tensor's shape.
    AtLeast(u64),
    /// As many threads as hold a whole row: a power of two, or else whole warps. No fewer than
    /// `least`, unless the row has fewer chunks.
    Row {
        warp: u64,
        least: u64,
        most: u64,
    },
}

/// How many units a block takes along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Takes {
    One,
    /// Several in turn, so that the grid has few blocks.
    Several,
    /// All the units of a row. Not allowed down the rows.
    All,
}

/// A block takes a rectangle of the tensor, called a *unit*.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Footprint {
    pub walk: Walk,
    /// How many chunks each thread has in flight.
    pub chunks: u64,
    pub threads: u64,
    pub across: Across,
    /// The unit's height, where it is a tile's and not all that the threads could take.
    pub band: Option<u64>,
    /// Set if groups of threads each take columns of their own. The distance between a thread's
    /// chunks is then a constant, which costs no instructions.
    pub strip: Option<Strip>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Strip {
    /// The threads of a strip: a power of two.
    pub threads: u64,
    pub columns: u64,
}

/// The arguments that place a thread.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Grid<N = u64> {
    pub across: N,
    /// Shifts a thread's number to its row of threads.
    pub across_bits: N,
    pub unit_rows: N,
    pub unit_columns: N,
    /// A block's unit is in row `y + z * height` and column `x + z * width`. One of the two is 0.
    pub height: N,
    pub width: N,
    /// The elements from one unit of a block to its next.
    pub row_leap: N,
    pub column_leap: N,
    /// The first row and column of the last unit.
    pub last_row: N,
    pub last_column: N,
}

impl<N: Copy> Grid<N> {
    /// A grid whose fields are all this number.
    pub(super) fn filled(word: N) -> Self {
        let [
            across,
            across_bits,
            unit_rows,
            unit_columns,
            height,
            width,
            row_leap,
            column_leap,
            last_row,
            last_column,
        ] = [word; 10];
        Self {
            across,
            across_bits,
            unit_rows,
            unit_columns,
            height,
            width,
            row_leap,
            column_leap,
            last_row,
            last_column,
        }
    }

    pub(super) fn words(self) -> [N; 10] {
        let Self {
            across,
            across_bits,
            unit_rows,
            unit_columns,
            height,
            width,
            row_leap,
            column_leap,
            last_row,
            last_column,
        } = self;
        [
            across,
            across_bits,
            unit_rows,
            unit_columns,
            height,
            width,
            row_leap,
            column_leap,
            last_row,
            last_column,
        ]
    }
}

/// The blocks that cover a tensor.
pub(super) struct Cover<N> {
    pub grid: Grid<N>,
    pub blocks: [N; 3],
    pub threads: N,
    /// Whether a driver would refuse the grid.
    pub is_too_large: N,
}

impl Footprint {
    pub fn most_threads(&self) -> u64 {
        if let Across::Row { most, .. } = self.across {
            most
        } else {
            self.threads
        }
    }

    /// Whether one block can hold rows of this length.
    pub(super) fn holds<N: Number<u64>>(&self, columns: N, chunk: u64) -> N {
        match self.across {
            Across::Row { most, .. } => {
                columns.is_below(columns.constant(most * self.chunks * chunk + 1))
            }
            _ => columns.known(true),
        }
    }

    /// If blocks take several units along both axes, there are at most `most_blocks`.
    pub(super) fn cover<N: Number<u64>>(
        &self,
        shape: [N; 2],
        groups: N,
        chunk: u64,
        takes: [Takes; 2],
        most_blocks: u64,
    ) -> Cover<N> {
        let number = |number| groups.constant(number);
        let across = self.threads_across(shape, groups, chunk);
        let unit = self.unit(across, chunk);
        let [rows, columns] = self.units(across, shape, groups, chunk);
        let loops_down = takes[0] == Takes::Several;
        let beside = |others: N| (number(most_blocks) / others).larger(number(1));
        let columns = match takes[1] {
            Takes::One => columns,
            Takes::Several => columns.smaller(beside(if loops_down { number(1) } else { rows })),
            Takes::All => number(1),
        };
        let rows = if loops_down {
            rows.smaller(beside(columns))
        } else {
            rows
        };

        // HIP counts a grid's width in threads, and in 32 bits. The third dimension takes what the
        // first or the second cannot: it cuts the columns or else the rows into layers.
        let threads = across * self.threads_down(across);
        let most_columns = number(u32::MAX.into()) / threads;
        let is_wide = most_columns.is_below(columns);
        let cut = is_wide.select(columns, rows);
        let depth = cut.divide_up(is_wide.select(most_columns, number(MAX_GRID_HEIGHT)));
        let layer = cut.divide_up(depth);
        let covered = layer * depth;
        let blocks = [
            is_wide.select(layer, columns),
            is_wide.select(rows, layer),
            depth,
        ];
        let grid = Grid {
            across,
            across_bits: across.log2_up(),
            unit_rows: unit[0],
            unit_columns: unit[1],
            height: is_wide.select(number(0), layer),
            width: is_wide.select(layer, number(0)),
            row_leap: is_wide.select(rows, covered) * unit[0],
            column_leap: is_wide.select(covered, columns) * unit[1],
            last_row: (shape[0] - 1) / unit[0] * unit[0],
            last_column: (shape[1] - 1) / unit[1] * unit[1],
        };
        let is_too_large = number(MAX_GRID_HEIGHT).is_below(depth.larger(blocks[1]))
            | number(u32::MAX.into()).is_below(covered);
        Cover {
            grid,
            blocks,
            threads,
            is_too_large,
        }
    }

    fn threads_across<N: Number<u64>>(&self, shape: [N; 2], groups: N, chunk: u64) -> N {
        let number = |number| groups.constant(number);
        match self.across {
            Across::Fixed(across) => number(across),
            Across::Row { warp, least, .. } => {
                let chunks = shape[1].pieces_of(chunk);
                let needed = chunks
                    .pieces_of(self.chunks)
                    .larger(chunks.smaller(number(least)));
                number(warp)
                    .is_below(needed)
                    .select(needed.pieces_of(warp) * warp, needed.log2_up().exp2())
            }
            Across::AtLeast(least) => {
                let with_units = |bits: u32| {
                    let [rows, columns] = self.units(number(1 << bits), shape, groups, chunk);
                    [number(1 << bits), rows * columns]
                };
                let widest = self.threads.ilog2();
                let best = (least.ilog2()..widest).rev().map(with_units).fold(
                    with_units(widest),
                    |best, narrower| {
                        // Wide units are read faster, so a narrower one must save a sixteenth.
                        let saves = narrower[1].is_below(best[1] - best[1] / 16);
                        [0, 1].map(|field| saves.select(narrower[field], best[field]))
                    },
                );
                best[0]
            }
        }
    }

    fn threads_down<N: Number<u64>>(&self, across: N) -> N {
        let one = across.constant(1);
        let is_power_of_two = (across & (across - 1)).is_zero();
        is_power_of_two.select((across.constant(self.threads) / across).larger(one), one)
    }

    /// A unit's rows and columns.
    fn unit<N: Number<u64>>(&self, across: N, chunk: u64) -> [N; 2] {
        let (tall, wide) = if self.walk == Walk::Down {
            (self.chunks, 1)
        } else {
            (1, self.chunks)
        };
        let rows = self.band.map_or_else(
            || self.threads_down(across) * tall,
            |band| across.constant(band),
        );
        [
            rows,
            self.strip.map_or(across * (wide * chunk), |strip| {
                across / strip.threads * strip.columns
            }),
        ]
    }

    /// The rows and columns of units. Each group starts a row of them.
    fn units<N: Number<u64>>(&self, across: N, shape: [N; 2], groups: N, chunk: u64) -> [N; 2] {
        let unit = self.unit(across, chunk);
        [
            shape[0].divide_up(unit[0]) + (groups - 1),
            shape[1].divide_up(unit[1]),
        ]
    }
}
