//! Cuts a tensor into windows that a kernel can take one at a time, and finds their bytes in a file.

use std::ops::Range;

use narrowcast_ir::internal::{Level, Port};

use crate::{Dtype, Layout, Tile};

/// Each row of a narrow window is a read of its own, so tall windows try to be this wide...
const NARROW_COLUMNS: usize = 512;
/// ...and may take this many times the budget for it.
const TALL_ALLOWANCE: usize = 8;
/// Beyond this height a window keeps its width, at any cost in memory: narrower reads would take minutes.
const TALLEST_ROWS: usize = 1 << 16;

/// A rectangle of a tensor's elements.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Window {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

impl Window {
    pub fn shape(&self) -> [usize; 2] {
        [self.rows.len(), self.columns.len()]
    }

    /// Its bytes in a row-major grid that is so many entries wide.
    pub fn of_grid(&self, columns: usize, entry_bits: u32) -> Region {
        let byte = |column: usize| (column * entry_bits as usize).div_ceil(8);
        let (stride, left) = (byte(columns), byte(self.columns.start));
        let (start, width) = (self.rows.start * stride + left, byte(self.columns.end) - left);
        if width == stride {
            Region::contiguous(start, self.rows.len() * width)
        } else {
            Region { start, width, stride, count: self.rows.len() }
        }
    }
}

/// A window of one of a stack's matrices. Every layout here is that of one matrix.
pub(super) struct Piece {
    pub matrix: usize,
    pub window: Window,
}

impl Piece {
    /// Its bytes in the wide tensor.
    pub fn of_wide(&self, layout: &Layout, dtype: Dtype) -> Region {
        let region = self.window.of_grid(layout.columns(), dtype.format().bits());
        region.after(self.matrix * layout.rows() * layout.columns() * dtype.size())
    }

    /// Its bytes in a part or an output. Only a row-major part of the row output is ever cut.
    pub fn of_array(&self, layout: &Layout, tile: Tile, port: Port) -> Region {
        let (Self { matrix, window }, Some(grid)) = (self, layout.array(port)) else {
            return Region::default();
        };
        let tiles = |range: &Range<usize>, size| range.start / size..range.end.div_ceil(size);
        let region = match port.level() {
            _ if window.shape() == [layout.rows(), layout.columns()] => Region::contiguous(0, grid.bytes()),
            Level::Element => window.of_grid(grid.columns(), grid.entry_bits()),
            Level::Tile => Window {
                rows: tiles(&window.rows, tile.rows.size(layout.rows())),
                columns: tiles(&window.columns, tile.columns.size(layout.columns())),
            }
            .of_grid(grid.columns(), grid.entry_bits()),
            Level::Tensor | Level::Constant => Region::contiguous(0, grid.bytes()),
        };
        region.after(matrix * grid.bytes())
    }
}

/// The [`windows`] of each of so many matrices.
pub(super) fn pieces(
    matrices: usize,
    layout: &Layout,
    tile: Tile,
    budget: usize,
) -> impl Iterator<Item = Piece> {
    (0..matrices_to_visit(matrices, layout))
        .flat_map(move |matrix| windows(layout, tile, budget).map(move |window| Piece { matrix, window }))
}

/// A file can claim any number of matrices that take no bytes, and one of those is enough.
pub(super) fn matrices_to_visit(matrices: usize, layout: &Layout) -> usize {
    let takes_bytes = Port::all().filter_map(|port| layout.array(port)).any(|grid| grid.bytes() > 0);
    if takes_bytes { matrices } else { matrices.min(1) }
}

/// Evenly spaced runs of bytes within a stored tensor.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Region {
    start: usize,
    width: usize,
    stride: usize,
    count: usize,
}

impl Region {
    pub fn contiguous(start: usize, length: usize) -> Self {
        Self { start, width: length, stride: length, count: 1 }
    }

    pub fn after(self, bytes: usize) -> Self {
        Self { start: self.start + bytes, ..self }
    }

    pub fn bytes(&self) -> usize {
        self.width * self.count
    }

    /// Each run's offset in the tensor, and its place in a buffer that holds the runs back to back.
    pub fn runs(self) -> impl Iterator<Item = (u64, Range<usize>)> {
        (0..self.count).map(move |run| {
            ((self.start + run * self.stride) as u64, run * self.width..(run + 1) * self.width)
        })
    }
}

/// Windows of about `budget` elements that hold whole tiles and whole bytes of codes.
///
/// The tile `[*, *]` is the exception: its reductions are tensor-wide, so its windows are cut anywhere, in
/// row-major order. An empty tensor has one window.
pub(super) fn windows(layout: &Layout, tile: Tile, budget: usize) -> impl Iterator<Item = Window> + use<> {
    let (rows, columns) = (layout.rows(), layout.columns());
    let (height, width) = window_size(layout, tile, budget);
    let spans = |length: usize, step| {
        (0..length.max(1)).step_by(step).map(move |start| start..length.min(start + step))
    };
    spans(rows, height).flat_map(move |rows| {
        spans(columns, width).map(move |columns| Window { rows: rows.clone(), columns })
    })
}

fn window_size(layout: &Layout, tile: Tile, budget: usize) -> (usize, usize) {
    let (rows, columns) = (layout.rows(), layout.columns());
    if rows * columns <= budget {
        return (rows.max(1), columns.max(1));
    }
    let (height, width) = match tile {
        Tile::TENSOR => (1, 1),
        _ => (tile.rows.size(rows).min(rows), tile.columns.size(columns).min(columns)),
    };
    if height * columns <= budget {
        return (budget / columns / height * height, columns);
    }

    let codes = || layout.parts().filter(|(part, _)| part.level() == Level::Element);
    let ends_on_byte =
        |width: &usize| codes().all(|(_, grid)| (width * grid.entry_bits() as usize).is_multiple_of(8));
    let unit = [width, 2 * width, 4 * width].into_iter().find(ends_on_byte).unwrap_or(8 * width);
    let room = match height {
        1 => budget,
        _ => (budget / height).max(NARROW_COLUMNS.min(TALL_ALLOWANCE * budget / height.min(TALLEST_ROWS))),
    };
    (height, (room / unit).max(1) * unit)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Packing, Recipe};

    fn largest_window(tile: &str, shape: [usize; 2], budget: usize) -> [usize; 2] {
        let recipe = Recipe::parse(&format!("recipe r {{ tile: {tile}, format: int3 }}")).unwrap();
        let layout = Layout::new(&recipe, Dtype::F32, &shape, Packing::Dense).unwrap();
        windows(&layout, recipe.tile(), budget).next().unwrap().shape()
    }

    #[test]
    fn windows_do_not_grow_with_the_tensor() {
        const BUDGET: usize = 1 << 20;
        assert_eq!(largest_window("[1, 32]", [1 << 24, 4096], BUDGET), [256, 4096]);
        assert_eq!(largest_window("[1, 32]", [1, 1 << 36], BUDGET), [1, BUDGET]);
        assert_eq!(largest_window("[*, *]", [4, 1 << 36], BUDGET), [1, BUDGET]);
        assert_eq!(largest_window("[128, 128]", [1 << 18, 1 << 18], BUDGET), [128, 8192]);
        assert_eq!(largest_window("[*, 1]", [1 << 16, 1 << 20], BUDGET), [1 << 16, 128]);
    }

    #[test]
    fn a_tall_narrow_tensor_is_not_read_a_few_bytes_at_a_time() {
        assert_eq!(largest_window("[*, 1]", [1 << 24, 8], 1 << 20), [1 << 24, 8]);
    }

    #[test]
    fn a_tile_larger_than_the_budget_is_a_window_of_its_own() {
        assert_eq!(largest_window("[1, *]", [9, 1001], 100), [1, 1001]);
    }
}
