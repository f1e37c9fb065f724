//! What `verify`, `diff` and `explain` share: inputs that try a recipe, and ways to look at what it does.

mod frame;
mod grid;
mod trace;
mod values;

use std::cmp::Reverse;

pub(super) use frame::{Frame, RowGroups};
pub(super) use grid::{Grid, Hex, Outline};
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
    let shortened = |length: usize| length - length.div_ceil(8);
    while rows.saturating_mul(columns) > MAX_ELEMENTS {
        // The axis that would still cross more tile edges gives way, or else the shorter one.
        let surplus = |extent: Extent, length: usize| {
            let size = if let Extent::Fixed(size) = extent { size } else { 1 };
            (shortened(length).saturating_sub(1) / size, Reverse(length))
        };
        if columns == 1 || (rows > 1 && surplus(tile.rows, rows) > surplus(tile.columns, columns)) {
            rows = shortened(rows);
        } else {
            columns = shortened(columns);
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
        assert!(shape_for(Tile::new(1, 100_000), [8, 64])[1] > 100_000);
        let [rows, columns] = shape_for(Tile::new(usize::MAX, usize::MAX), [8, 64]);
        assert!((1..=MAX_ELEMENTS).contains(&(rows * columns)));
    }
}
