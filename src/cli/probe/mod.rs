//! What `verify`, `diff` and `explain` share: inputs that try a recipe, and ways to look at what it does.

mod grid;
mod trace;
mod values;

pub(super) use grid::{Grid, Hex, call, outputs};
pub(super) use trace::{Point, Trace};
pub(super) use values::Values;

use crate::{Extent, Tile};

/// The most elements that a test tensor gets for the sake of a large tile.
const MAX_ELEMENTS: usize = 1 << 17;

/// A shape of at least `least` with two full tiles and a ragged one along each axis, as far as that is
/// affordable.
pub(super) fn shape_for(tile: Tile, least: [usize; 2]) -> [usize; 2] {
    let wanted = |extent, least: usize| match extent {
        Extent::Fixed(size) => least.max(size.min(MAX_ELEMENTS) * 2 + 3),
        _ => least,
    };
    let [mut rows, mut columns] = [wanted(tile.rows, least[0]), wanted(tile.columns, least[1])];
    while rows.saturating_mul(columns) > MAX_ELEMENTS {
        // The axis that holds more tiles gives way.
        let tiles = |extent: Extent, length: usize| match extent {
            Extent::Fixed(size) => (length - 1) / size,
            _ => length - 1,
        };
        if (tiles(tile.rows, rows), rows) > (tiles(tile.columns, columns), columns) {
            rows -= rows.div_ceil(8);
        } else {
            columns -= columns.div_ceil(8);
        }
    }
    [rows, columns]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shapes_cross_tile_edges_and_stay_affordable() {
        assert_eq!(shape_for(Tile::new(1, 32), [8, 64]), [8, 67]);
        assert_eq!(shape_for(Tile::new(128, 128), [8, 64]), [259, 259]);
        for (height, width) in [(1, 50_000), (50_000, 1), (256, 256)] {
            let [rows, columns] = shape_for(Tile::new(height, width), [8, 64]);
            assert!(rows > height && columns > width && rows * columns <= MAX_ELEMENTS, "{rows} x {columns}");
        }
        let [rows, columns] = shape_for(Tile::new(usize::MAX, usize::MAX), [8, 64]);
        assert!((1..=MAX_ELEMENTS).contains(&(rows * columns)));
    }
}
