//! How the array behind a port follows from a tensor's shape.

use narrowcast_ir::{Extent, Per, Tile};

use super::{Order, PartLayout, ScaleLayout};
use crate::number::Number;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Placement {
    pub per: Per,
    /// The bits from one entry to the next.
    pub entry_bits: u32,
    /// The elements that share an entry, along the array's own rows and columns.
    pub tile: Tile,
    /// Whether the array has a row for each of the tensor's columns, or tiles of them.
    pub is_transposed: bool,
    pub scale_layout: ScaleLayout,
    /// Whether the grid has its layout's padding.
    pub is_padded: bool,
    /// How many consecutive rows of the array hold the same scales, because they lie in the same
    /// tiles of the recipe.
    pub repeats: Extent,
    /// Whether each entry is one of ggml's blocks, so that no tile may be ragged.
    pub is_blocks: bool,
}

/// How many groups a tensor's rows are cut into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Grouping {
    pub count: usize,
    /// Whether the groups are known to be of one size. If not, buffers have room for any sizes.
    pub is_stack: bool,
}

impl Grouping {
    pub const MAX_COUNT: usize = 65535;

    pub(super) fn check(self, rows: usize) -> Result<()> {
        let Self { count, is_stack } = self;
        if !(1..=Self::MAX_COUNT).contains(&count) {
            Err(Error::Groups(format!(
                "there must be 1 to {}, not {count}",
                Self::MAX_COUNT
            )))
        } else if is_stack && !rows.is_multiple_of(count) {
            Err(Error::Groups(format!(
                "{rows} rows are not {count} matrices of one size"
            )))
        } else {
            Ok(())
        }
    }
}

impl Placement {
    /// A row-major placement, for a recipe with this tile.
    pub fn new(per: Per, entry_bits: u32, tile: Tile) -> Self {
        let tile = match per {
            Per::Tile => tile,
            Per::Tensor => Tile::TENSOR,
            _ => Tile::new(1, 1),
        };
        Self {
            per,
            entry_bits,
            tile,
            is_transposed: false,
            scale_layout: ScaleLayout::RowMajor,
            is_padded: true,
            repeats: Extent::Fixed(1),
            is_blocks: false,
        }
    }

    /// The placement in which consumers of the layout read these scales, which differs if a tile
    /// has several rows.
    pub fn for_consumers(self) -> Self {
        if self.tile.rows == Extent::Fixed(1) || self.tile == Tile::TENSOR {
            self
        } else if self.scale_layout.is_by_rows(self.entry_bits) {
            Self {
                tile: Tile::new(1, self.tile.columns),
                repeats: self.tile.rows,
                ..self
            }
        } else {
            // DeepGEMM reads such scales with plain loads, and asserts that they are contiguous.
            Self {
                is_padded: false,
                ..self
            }
        }
    }

    /// The elements of a block, if the entries are blocks.
    pub fn block_elements(self) -> Option<usize> {
        self.is_blocks.then(|| self.tile.columns.size(1))
    }

    pub fn is_repeated(self) -> bool {
        self.repeats != Extent::Fixed(1)
    }

    /// The rows and columns of the tensor's elements that share an entry.
    pub fn covers(self) -> [Extent; 2] {
        match self.per {
            Per::Column => [Extent::Whole, Extent::Fixed(1)],
            _ if self.is_transposed => [self.tile.columns, self.tile.rows],
            _ => [self.tile.rows, self.tile.columns],
        }
    }

    /// Whether the array has a row for each of the tensor's, so that groups neither pad it nor
    /// leave any of it over.
    pub fn follows_rows(self) -> bool {
        self.per == Per::Element && !self.is_transposed
    }

    pub fn order(self) -> Order {
        self.scale_layout.order(self.entry_bits, self.is_padded)
    }

    /// The array for a tensor, or for one group.
    pub fn grid(self, rows: usize, columns: usize) -> PartLayout {
        let [rows, columns] = self.sides([rows, columns]);
        let Self {
            entry_bits,
            scale_layout,
            is_padded,
            ..
        } = self;
        PartLayout {
            rows,
            columns,
            entry_bits,
            scale_layout,
            is_padded,
        }
    }

    /// The array's rows and columns for a tensor of this shape, without padding.
    pub fn sides<N: Number<usize>>(self, [rows, columns]: [N; 2]) -> [N; 2] {
        let one = rows.constant(1);
        let count = |length: N, side| {
            if let Extent::Fixed(side) = side {
                length.pieces_of(side)
            } else {
                length.smaller(one)
            }
        };
        let (down, across) = if self.is_transposed {
            (columns, rows)
        } else {
            (rows, columns)
        };
        match self.per {
            Per::Tensor => [one, one],
            Per::Column => [one, columns],
            _ => [
                count(down, self.tile.rows),
                count(across, self.tile.columns),
            ],
        }
    }

    pub fn row_bytes<N: Number<usize>>(self, entries: N) -> N {
        let bits = self.entry_bits as usize;
        if bits.is_multiple_of(8) {
            entries * (bits / 8)
        } else {
            (entries * bits).pieces_of(8)
        }
    }

    /// The array's size for a tensor of this shape, padding included.
    pub fn bytes<N: Number<usize>>(self, shape: [N; 2]) -> N {
        let [rows, entries] = self.order().padded(self.sides(shape));
        rows * self.row_bytes(entries)
    }

    /// How the array grows with a group's rows. A group of `m` rows takes
    /// `ceil(m * numerator / denominator)` *steps*, or without a ratio one step whatever `m` is,
    /// even 0.
    pub fn ratio(self) -> Option<(usize, usize)> {
        let along = usize::from(self.is_transposed);
        match [self.tile.rows, self.tile.columns][along] {
            Extent::Fixed(_) if self.is_transposed && self.entry_bits < 8 => {
                Some((self.entry_bits as usize, 8))
            }
            Extent::Fixed(side) => Some((1, side * self.order().padding[along])),
            _ => None,
        }
    }

    /// The [steps](Self::ratio) of a group with so many rows.
    pub fn steps<N: Number<usize>>(self, rows: N) -> N {
        self.ratio()
            .map_or(rows.constant(1), |(numerator, denominator)| {
                (rows * numerator).pieces_of(denominator)
            })
    }

    /// The bytes of one [step](Self::ratio).
    pub fn step_bytes<N: Number<usize>>(self, columns: N) -> N {
        self.bytes([columns.constant(1), columns])
    }

    /// The bytes from the start of a group with so many rows to the start of the next.
    pub fn group_bytes(self, rows: usize, columns: usize) -> usize {
        self.steps(rows) * self.step_bytes(columns)
    }

    /// The bytes for so many groups: of one size, or if `has_ends` of any sizes. All groups share
    /// an array per column.
    pub fn capacity<N: Number<usize>>(self, [rows, columns]: [N; 2], count: N, has_ends: N) -> N {
        let in_stack = count * self.steps(rows / count);
        let steps = match self.ratio() {
            _ if self.per == Per::Column => rows.constant(1),
            Some((numerator, denominator)) => has_ends.select(
                (rows * numerator + count * (denominator - 1)) / denominator,
                in_stack,
            ),
            None => in_stack,
        };
        steps * self.step_bytes(columns)
    }
}
