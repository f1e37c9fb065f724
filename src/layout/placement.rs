//! How the array behind a port follows from a tensor's shape.

use narrowcast_ir::{Extent, Per, Tile};

use super::{Order, PartLayout, ScaleLayout};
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
    /// How many consecutive rows of the array hold the same scales, because they lie in the same tiles of the recipe.
    pub repeats: Extent,
}

/// The bytes that a group of `m` rows takes: `bytes * ceil(m * numerator / denominator)`, or without a ratio `bytes`
/// whatever `m` is, even 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Growth {
    pub bytes: usize,
    pub ratio: Option<(usize, usize)>,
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
            Err(Error::Groups(format!("there must be 1 to {}, not {count}", Self::MAX_COUNT)))
        } else if is_stack && !rows.is_multiple_of(count) {
            Err(Error::Groups(format!("{rows} rows are not {count} matrices of one size")))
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
        }
    }

    /// The placement in which consumers of the layout read these scales, which differs if a tile has several rows.
    pub fn for_consumers(self) -> Self {
        if self.tile.rows == Extent::Fixed(1) || self.tile == Tile::TENSOR {
            self
        } else if self.scale_layout.is_by_rows(self.entry_bits) {
            Self { tile: Tile::new(1, self.tile.columns), repeats: self.tile.rows, ..self }
        } else {
            // DeepGEMM reads such scales with plain loads, and asserts that they are contiguous.
            Self { is_padded: false, ..self }
        }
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

    /// Whether the array has a row for each of the tensor's, so that groups neither pad it nor leave any of it over.
    pub fn follows_rows(self) -> bool {
        self.per == Per::Element && !self.is_transposed
    }

    pub fn order(self) -> Order {
        self.scale_layout.order(self.entry_bits, self.is_padded)
    }

    /// The array for a tensor, or for one group.
    pub fn grid(self, rows: usize, columns: usize) -> PartLayout {
        let (down, across) = if self.is_transposed { (columns, rows) } else { (rows, columns) };
        let (rows, columns) = match self.per {
            Per::Tensor => (1, 1),
            Per::Column => (1, columns),
            _ => (self.tile.rows.count(down), self.tile.columns.count(across)),
        };
        let Self { entry_bits, scale_layout, is_padded, .. } = self;
        PartLayout { rows, columns, entry_bits, scale_layout, is_padded }
    }

    /// The numerator and denominator of the array's [`Growth`].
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

    /// How a group's bytes follow from its rows. Not for an array per column, which all groups share.
    pub fn growth(self, columns: usize) -> Growth {
        Growth { bytes: self.grid(1, columns).bytes(), ratio: self.ratio() }
    }

    /// The bytes for all groups.
    pub fn capacity(self, rows: usize, columns: usize, Grouping { count, is_stack }: Grouping) -> usize {
        let growth = self.growth(columns);
        match growth.ratio {
            _ if self.per == Per::Column => growth.bytes,
            Some((numerator, denominator)) if !is_stack => {
                growth.bytes * ((rows * numerator + count * (denominator - 1)) / denominator)
            }
            _ => count * growth.of(rows / count),
        }
    }
}

impl Growth {
    pub fn of(self, rows: usize) -> usize {
        self.bytes * self.ratio.map_or(1, |(numerator, denominator)| (rows * numerator).div_ceil(denominator))
    }
}
