//! The arrays that a recipe reads or writes beside its tensor and its parts.

use crate::math::Level;
use crate::{Dtype, named_enum};

named_enum! {
    /// What each value of an [`Extra`] belongs to.
    #[non_exhaustive]
    pub enum Per as "kind of array" {
        /// The array has the tensor's shape.
        Element = "element",
        /// The array is one row, which all rows share.
        Column = "column",
        /// The array is a row-major grid of the tiles.
        Tile = "tile",
        /// The array is one value.
        Tensor = "tensor",
    }
}

impl Per {
    #[doc(hidden)]
    pub fn level(self) -> Level {
        match self {
            Self::Element | Self::Column => Level::Element,
            Self::Tile => Level::Tile,
            Self::Tensor => Level::Tensor,
        }
    }
}

/// An `input` or an `output` of a recipe.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Extra {
    /// The array's name in the recipe.
    pub name: String,
    /// What each of its values belongs to.
    pub per: Per,
    /// The type of its values.
    pub dtype: Dtype,
    /// Whether the kernel writes it.
    pub is_output: bool,
}

impl Extra {
    /// The most that a recipe may have.
    pub const MAX: usize = 8;

    /// These, and then a second array for each that is per tile.
    pub(crate) fn with_those_of_columns(extras: &[Self]) -> Vec<Self> {
        let per_tile = extras.iter().filter(|extra| extra.per == Per::Tile);
        let of_columns = per_tile.map(|extra| Self {
            name: format!("column_{}", extra.name),
            ..extra.clone()
        });
        extras.iter().cloned().chain(of_columns).collect()
    }
}
