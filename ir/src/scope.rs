//! Scopes: the sets of elements that share a value.

use std::cmp::Reverse;
use std::fmt;

use crate::math::Level;
use crate::{Extent, Tile};

pub const MAX_OUTER_TILES: usize = 3;
/// The most elements of a scope for whose members a kernel can keep values.
pub const MAX_HELD_SCOPE: usize = 1024;

/// What a value is the same throughout. A greater scope is finer, and lies within the lesser ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    Constant,
    Tensor,
    /// A row of the outermost tiles. Recipes cannot name it. The tensor is reduced band by band.
    Band,
    /// A tile that the recipe names, by its number. Later ones are larger.
    Outer(Reverse<usize>),
    Tile,
    /// A row of the input. Only the work before the cast has it, and that knows no tiles.
    Row,
    Element,
}

impl Scope {
    fn kind(self) -> &'static str {
        match self {
            Self::Band => "band",
            Self::Outer(_) => "outer",
            Self::Row => "row",
            _ => self.level().name(),
        }
    }

    pub fn level(self) -> Level {
        match self {
            Self::Constant => Level::Constant,
            Self::Tensor => Level::Tensor,
            Self::Band | Self::Outer(_) | Self::Tile | Self::Row => Level::Tile,
            Self::Element => Level::Element,
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Outer(Reverse(number)) => write!(f, "{}{number}", self.kind()),
            _ => f.write_str(self.kind()),
        }
    }
}

impl From<Level> for Scope {
    fn from(level: Level) -> Self {
        match level {
            Level::Constant => Self::Constant,
            Level::Tensor => Self::Tensor,
            Level::Tile => Self::Tile,
            Level::Element => Self::Element,
        }
    }
}

/// The shapes of a recipe's scopes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tiling {
    pub tile: Tile,
    /// The named tiles. Each holds whole ones of those before it.
    pub outer: Vec<(String, Tile)>,
}

impl Tiling {
    /// The same with the sides of every tile swapped.
    pub fn turned(&self) -> Self {
        let outer = self.outer.iter();
        Self {
            tile: self.tile.turned(),
            outer: outer
                .map(|(name, tile)| (name.clone(), tile.turned()))
                .collect(),
        }
    }

    pub fn shape(&self, scope: Scope) -> Tile {
        match scope {
            Scope::Constant | Scope::Tensor => Tile::TENSOR,
            Scope::Band => Tile::new(self.shape(self.outermost()).rows, Extent::Whole),
            Scope::Outer(Reverse(number)) => self.outer[number].1,
            Scope::Tile => self.tile,
            Scope::Row => Tile::new(1, Extent::Whole),
            Scope::Element => Tile::new(1, 1),
        }
    }

    pub fn name(&self, scope: Scope) -> &str {
        match scope {
            Scope::Outer(Reverse(number)) => &self.outer[number].0,
            _ => scope.kind(),
        }
    }

    /// The scope itself, but the tensor for a tile that is the whole tensor.
    pub fn effective(&self, scope: Scope) -> Scope {
        if scope == Scope::Tile && self.tile == Tile::TENSOR {
            Scope::Tensor
        } else {
            scope
        }
    }

    /// The largest scope within a band.
    pub fn outermost(&self) -> Scope {
        match self.outer.len().checked_sub(1) {
            Some(last) => Scope::Outer(Reverse(last)),
            None if self.tile == Tile::TENSOR => Scope::Element,
            None => Scope::Tile,
        }
    }

    /// The scope that this one is next cut into.
    pub fn inner(&self, scope: Scope) -> Scope {
        match scope {
            Scope::Constant => Scope::Tensor,
            Scope::Tensor => Scope::Band,
            Scope::Band => self.outermost(),
            Scope::Outer(Reverse(0)) => Scope::Tile,
            Scope::Outer(Reverse(number)) => Scope::Outer(Reverse(number - 1)),
            Scope::Tile | Scope::Row | Scope::Element => Scope::Element,
        }
    }

    /// Whether the scope has at most [`MAX_HELD_SCOPE`] elements.
    pub fn is_held(&self, scope: Scope) -> bool {
        self.shape(scope)
            .area()
            .is_some_and(|area| area <= MAX_HELD_SCOPE)
    }

    /// The least rectangle that cuts through no tile, other than along a side that is `*`.
    pub fn grain(&self) -> [usize; 2] {
        let tiles = self.outer.iter().map(|(_, tile)| tile).chain([&self.tile]);
        tiles.fold([1, 1], |[rows, columns], tile| {
            [
                rows.max(tile.rows.size(1)),
                columns.max(tile.columns.size(1)),
            ]
        })
    }
}
