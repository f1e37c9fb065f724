//! The shape of the elements that share a scale.

use std::fmt;

/// A tile's size along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Extent {
    /// A fixed number of elements, or those that exist at a ragged edge.
    Fixed(usize),
    /// The whole axis: `*` in a recipe.
    Whole,
}

impl Extent {
    /// The size of a full tile along an axis of `length` elements; never zero.
    pub fn size(self, length: usize) -> usize {
        match self {
            Self::Fixed(size) => size.max(1),
            Self::Whole => length.max(1),
        }
    }

    /// The number of elements, unless it is `*`.
    #[doc(hidden)]
    pub fn fixed(self) -> Option<usize> {
        match self {
            Self::Fixed(size) => Some(size),
            Self::Whole => None,
        }
    }

    /// How many tiles cover an axis of `length` elements.
    #[inline]
    pub fn count(self, length: usize) -> usize {
        // The usual cases need no division.
        match self {
            Self::Fixed(size) if size.is_power_of_two() => {
                (length >> size.ilog2()) + usize::from(length & (size - 1) != 0)
            }
            Self::Fixed(size) => length.div_ceil(size.max(1)),
            Self::Whole => length.min(1),
        }
    }
}

impl From<usize> for Extent {
    fn from(size: usize) -> Self {
        Self::Fixed(size)
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => write!(f, "{size}"),
            Self::Whole => f.write_str("*"),
        }
    }
}

/// The elements that share a scale. A tensor of any rank is seen as rows by its last dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Tile {
    /// The tile's height.
    pub rows: Extent,
    /// The tile's width.
    pub columns: Extent,
}

impl Tile {
    /// One tile for the whole tensor: `[*, *]`, the default.
    pub const TENSOR: Self = Self {
        rows: Extent::Whole,
        columns: Extent::Whole,
    };

    /// A tile of these extents, each a number or [`Extent::Whole`].
    pub fn new(rows: impl Into<Extent>, columns: impl Into<Extent>) -> Self {
        Self {
            rows: rows.into(),
            columns: columns.into(),
        }
    }

    /// The height and the width.
    #[doc(hidden)]
    pub fn sides(self) -> [Extent; 2] {
        [self.rows, self.columns]
    }

    /// The same with its sides swapped.
    #[doc(hidden)]
    pub fn turned(self) -> Self {
        Self::new(self.columns, self.rows)
    }

    /// The number of elements, unless a side is `*`.
    #[doc(hidden)]
    pub fn area(self) -> Option<usize> {
        Some(self.rows.fixed()?.saturating_mul(self.columns.fixed()?))
    }

    /// The row and column of the tile that holds an element.
    #[doc(hidden)]
    pub fn index(self, element: [usize; 2]) -> [usize; 2] {
        [0, 1].map(|axis| {
            self.sides()[axis]
                .fixed()
                .map_or(0, |side| element[axis] / side)
        })
    }

    /// This tile, counted in tiles that it holds whole.
    #[doc(hidden)]
    pub fn in_units_of(self, inner: Self) -> Self {
        let [rows, columns] = [0, 1].map(|axis| match (self.sides()[axis], inner.sides()[axis]) {
            (Extent::Fixed(outer), Extent::Fixed(inner)) => Extent::Fixed(outer / inner),
            (_, Extent::Whole) => Extent::Fixed(1),
            (whole, _) => whole,
        });
        Self { rows, columns }
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}, {}]", self.rows, self.columns)
    }
}
