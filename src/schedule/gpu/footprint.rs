//! The part of a tensor that one block of threads takes, and the grid of blocks that covers a tensor.

use serde::{Deserialize, Serialize};

/// Enough to fill any chip several times over, and few enough that their atomic updates do not count.
pub(crate) const MAX_LOOPING_BLOCKS: u64 = 2048;
/// CUDA's limit on a grid's second and third dimensions.
pub(crate) const MAX_GRID_HEIGHT: u64 = 65535;
/// Fewer threads side by side would read less than two sectors of memory at a time.
#[cfg(feature = "mlir")]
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
    /// As many as hold a whole row: a power of two, or else whole warps. No fewer than `least`, unless the row has
    /// fewer chunks.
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
    /// So many in turn that the grid has about [`MAX_LOOPING_BLOCKS`].
    Several,
    /// Only along a row.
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
    /// Where groups of threads each take columns of their own. The distance between a thread's chunks is then a
    /// constant, which costs no instructions.
    pub strip: Option<Strip>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Strip {
    /// A power of two.
    pub threads: u64,
    pub columns: u64,
}

/// The arguments that place a thread.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
pub(crate) struct Grid {
    pub across: u64,
    /// Shifts a thread's number to its row of threads.
    pub across_bits: u64,
    pub unit_rows: u64,
    pub unit_columns: u64,
    /// A block's unit is in row `y + z * height` and column `x + z * width`. One of the two is 0.
    pub height: u64,
    pub width: u64,
    /// The elements from one unit of a block to its next.
    pub row_leap: u64,
    pub column_leap: u64,
    /// The first row and column of the last unit.
    pub last_row: u64,
    pub last_column: u64,
}

/// The threads that hold a row of so many chunks, `each` to a thread.
fn threads_for_row(chunks: u64, each: u64, warp: u64, least: u64) -> u64 {
    let least = chunks.div_ceil(each).max(chunks.min(least));
    if least <= warp { least.next_power_of_two() } else { least.next_multiple_of(warp) }
}

impl Footprint {
    #[cfg(feature = "mlir")]
    pub fn most_threads(&self) -> u64 {
        if let Across::Row { most, .. } = self.across { most } else { self.threads }
    }

    /// Whether rows of this length fit.
    pub(super) fn holds(&self, columns: u64, chunk: u64) -> bool {
        !matches!(self.across, Across::Row { most, .. } if columns > most * self.chunks * chunk)
    }

    /// The grid, its blocks and their threads, unless a driver would refuse them.
    pub(super) fn cover(
        &self,
        shape: [u64; 2],
        groups: u64,
        chunk: u64,
        takes: [Takes; 2],
    ) -> Option<(Grid, [u32; 3], u32)> {
        let units_for = |across: u64| {
            let unit = self.unit(across, chunk);
            // Each group starts a row of units.
            [shape[0].div_ceil(unit[0]) + groups - 1, shape[1].div_ceil(unit[1])]
        };
        let across = match self.across {
            Across::Fixed(across) => across,
            Across::Row { warp, least, .. } => {
                threads_for_row(shape[1].div_ceil(chunk), self.chunks, warp, least)
            }
            Across::AtLeast(least) => (least.ilog2()..=self.threads.ilog2())
                .rev()
                .map(|bits| 1 << bits)
                // Wide units are read faster, so a narrower one must save a sixteenth.
                .reduce(|best, narrower| {
                    let count = |across| units_for(across).iter().product::<u64>();
                    if count(narrower) < count(best) - count(best) / 16 { narrower } else { best }
                })?,
        };
        let ([unit_rows, unit_columns], [mut rows, mut columns]) =
            (self.unit(across, chunk), units_for(across));
        let loops_down = takes[0] == Takes::Several;
        columns = match takes[1] {
            Takes::One => columns,
            Takes::Several => columns.min(MAX_LOOPING_BLOCKS.div_ceil(if loops_down { 1 } else { rows })),
            Takes::All => 1,
        };
        if loops_down {
            rows = rows.min(MAX_LOOPING_BLOCKS.div_ceil(columns));
        }
        // HIP counts a grid's width in threads, and in 32 bits. The third dimension takes what the first or the
        // second cannot.
        let threads = across * self.down(across);
        let (units, limits) = ([rows, columns], [MAX_GRID_HEIGHT, u64::from(u32::MAX) / threads]);
        let deep = usize::from(columns > limits[1]);
        let depth = units[deep].div_ceil(limits[deep]);
        let (mut extents, mut layer, mut covered) = (units, [0; 2], units);
        extents[deep] = units[deep].div_ceil(depth);
        (layer[deep], covered[deep]) = (extents[deep], extents[deep] * depth);
        let grid = Grid {
            across,
            across_bits: across.next_power_of_two().ilog2().into(),
            unit_rows,
            unit_columns,
            height: layer[0],
            width: layer[1],
            row_leap: covered[0] * unit_rows,
            column_leap: covered[1] * unit_columns,
            last_row: (shape[0] - 1) / unit_rows * unit_rows,
            last_column: (shape[1] - 1) / unit_columns * unit_columns,
        };
        let fits = depth.max(extents[0]) <= MAX_GRID_HEIGHT && covered[deep] <= u32::MAX.into();
        fits.then_some((grid, [extents[1], extents[0], depth].map(|extent| extent as u32), threads as u32))
    }

    fn down(&self, across: u64) -> u64 {
        if across.is_power_of_two() { (self.threads / across).max(1) } else { 1 }
    }

    fn unit(&self, across: u64, chunk: u64) -> [u64; 2] {
        let (tall, wide) = if self.walk == Walk::Down { (self.chunks, 1) } else { (1, self.chunks) };
        let columns =
            self.strip.map_or(across * wide * chunk, |strip| across / strip.threads * strip.columns);
        [self.band.unwrap_or(self.down(across) * tall), columns]
    }
}
