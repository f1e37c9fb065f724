//! What the analyses share: tensors that try a recipe, and ways to call any kernel and to read what
//! it wrote.

mod frame;
mod grid;
mod kernels;
mod resident;
mod values;

use std::cmp::Reverse;
use std::collections::BTreeMap;

pub(crate) use frame::{Frame, RowGroups};
pub(crate) use grid::{CodeGrid, Hex, Outline};
pub(crate) use kernels::{KernelSource, quantizer_for};
pub(super) use resident::{DevicePlacement, Offset, Resident, ResidentArray};
pub(crate) use values::ValueKind;

use crate::{Extent, Tile};

/// One number for all the values of each of a recipe's inputs, by name.
pub(crate) type Numbers = BTreeMap<String, f64>;

/// The most elements that a test tensor gets for the sake of a large tile.
const MAX_ELEMENTS: usize = 1 << 17;

/// A shape of at least `least` with two full tiles and a ragged one along each axis, as far as that
/// is affordable.
pub(super) fn shape_for(tile: Tile, least: [usize; 2]) -> [usize; 2] {
    let wanted = |extent, least: usize| match extent {
        Extent::Fixed(size) => least.max(size.min(MAX_ELEMENTS) * 2 + 3),
        _ => least,
    };
    let mut rows = wanted(tile.rows, least[0]);
    let mut columns = wanted(tile.columns, least[1]);
    let shortened = |length: usize| length - length.div_ceil(8);
    while rows.saturating_mul(columns) > MAX_ELEMENTS {
        // The axis that would still cross more tile edges gives way, or else the shorter one.
        let surplus = |extent: Extent, length: usize| {
            let size = if let Extent::Fixed(size) = extent {
                size
            } else {
                1
            };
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
            assert!(
                rows > height && columns > width && rows * columns <= MAX_ELEMENTS,
                "{rows} x {columns}"
            );
        }
        assert!(shape_for(Tile::new(1, 100_000), [8, 64])[1] > 100_000);
        let [rows, columns] = shape_for(Tile::new(usize::MAX, usize::MAX), [8, 64]);
        assert!((1..=MAX_ELEMENTS).contains(&(rows * columns)));
    }
}
