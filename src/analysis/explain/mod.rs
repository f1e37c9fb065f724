//! Takes a few values through a recipe, step by step.

mod points;
mod step;
mod trace;

pub(crate) use points::{Trace, TracePoint};
pub use step::NumberKind;
pub(crate) use step::TraceStep;
pub(crate) use trace::TracedElement;

use crate::{Cast, Dtype, Per, Tile};

/// The order in which a list of values fills a tensor: one tile after another, from left to right.
///
/// ```text
/// 0 1 | 4 5     with the tile [2, 2]
/// 2 3 | 6 7
/// ```
pub(crate) struct TileOrder {
    height: usize,
    width: usize,
}

impl TileOrder {
    pub fn new(tile: Tile, count: usize) -> Self {
        Self {
            height: tile.rows.size(count),
            width: tile.columns.size(count),
        }
    }

    /// The values rounded to `dtype`, in row-major order.
    pub fn points(&self, values: &[f64], dtype: Dtype) -> Vec<TracePoint> {
        let Self { height, width } = *self;
        let point = |(index, &value): (usize, &f64)| TracePoint {
            position: [
                index / width % height,
                index / width / height * width + index % width,
            ],
            input: dtype
                .format()
                .decode(dtype.format().encode(value, Cast::IEEE)),
            is_shown: true,
        };
        let mut points: Vec<TracePoint> = values.iter().enumerate().map(point).collect();
        points.sort_by_key(|point| point.position);
        points
    }

    /// Where the list for one of a recipe's inputs has the value for an element.
    pub fn index(&self, per: Per, [row, column]: [usize; 2]) -> usize {
        match per {
            Per::Element => {
                (column / self.width * self.height + row) * self.width + column % self.width
            }
            Per::Column => column,
            Per::Tile => column / self.width,
            _ => 0,
        }
    }
}
