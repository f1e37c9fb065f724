//! Cuts a tensor into windows that a kernel can take one at a time, and finds their bytes in a
//! file.

use std::ops::Range;

use narrowcast_ir::internal::{Axis, Port};

use crate::spec::Spec;
use crate::{Dtype, Extent, Layout, Per, ScaleLayout, Tile};

/// Each row of a narrow window is a read of its own, so tall windows try to be this wide...
const NARROW_COLUMNS: usize = 512;
/// ...and may take this many times the budget for it.
const TALL_ALLOWANCE: usize = 8;
/// Beyond this height a window keeps its width, at any cost in memory: narrower reads would take
/// minutes.
const TALLEST_ROWS: usize = 1 << 16;

/// A rectangle of a tensor's elements.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct FileWindow {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

impl FileWindow {
    pub fn shape(&self) -> [usize; 2] {
        [self.rows.len(), self.columns.len()]
    }

    /// The window's bytes in a row-major grid that is so many entries wide.
    pub fn of_grid(&self, columns: usize, entry_bits: u32) -> Rectangle {
        let byte = |column: usize| (column * entry_bits as usize).div_ceil(8);
        let stride = byte(columns);
        let left = byte(self.columns.start);
        let start = self.rows.start * stride + left;
        Rectangle::strided(
            start,
            byte(self.columns.end) - left,
            stride,
            self.rows.len(),
        )
    }
}

/// A window of one of a stack's matrices. Every layout here is that of one matrix.
pub(crate) struct TensorPiece {
    pub matrix: usize,
    pub window: FileWindow,
}

impl TensorPiece {
    /// The piece's bytes in the wide tensor.
    pub fn of_wide(&self, layout: &Layout, dtype: Dtype) -> Rectangle {
        let rectangle = self.window.of_grid(layout.columns(), dtype.format().bits());
        rectangle.after(self.matrix * layout.rows() * layout.columns() * dtype.size())
    }

    /// Where the transposed matrix has the piece's elements.
    pub fn transposed(&self) -> Self {
        let window = FileWindow {
            rows: self.window.columns.clone(),
            columns: self.window.rows.clone(),
        };
        Self {
            matrix: self.matrix,
            window,
        }
    }

    /// The piece's bytes in a part, or in one of the recipe's inputs and outputs. A kernel gives
    /// the same bytes for the window alone, if that is made of whole [`unit`]s.
    pub fn of_array(&self, layout: &Layout, spec: &Spec, port: Port) -> Rectangle {
        let Self { matrix, window } = self;
        let Some(placement) = spec.placement(port) else {
            return Rectangle::default();
        };
        let whole = placement.grid(layout.rows(), layout.columns());
        let own = placement.grid(window.rows.len(), window.columns.len());
        // The grid that ends with the window's first element ends with that element's entry.
        let corner = placement.grid(window.rows.start + 1, window.columns.start + 1);
        let top = corner.rows() - 1;
        let left = corner.columns() - 1;
        let rectangle = if own == whole {
            Rectangle::contiguous(0, whole.bytes())
        } else if whole.scale_layout() == ScaleLayout::RowMajor {
            let entries = FileWindow {
                rows: top..top + own.rows(),
                columns: left..left + own.columns(),
            };
            entries.of_grid(whole.columns(), whole.entry_bits())
        } else {
            let order = placement.order();
            let entry_bytes = whole.entry_bits() as usize / 8;
            let [count, width] = order.bands([own.rows(), own.columns()]);
            let [_, stride] = order.bands([whole.rows(), whole.columns()]);
            let start = whole.position(top, left) * entry_bytes;
            Rectangle::strided(start, width * entry_bytes, stride * entry_bytes, count)
        };
        // All matrices share an input per column.
        rectangle.after(if placement.per == Per::Column {
            0
        } else {
            matrix * whole.bytes()
        })
    }
}

/// The least window that a kernel can take with the results that it gives for the whole matrix:
/// whole tiles, runs of a rotation, blocks of a scale layout and bytes of transposed codes.
fn unit(spec: &Spec, layout: &Layout) -> Tile {
    let lengths = [layout.rows(), layout.columns()].map(|length| length.max(1));
    // The sums of a tensor keep their order, so they take it whole.
    if spec.signature.fits_tensor() {
        return Tile::new(lengths[0], lengths[1]);
    }
    let mut sides = reduction_sides(spec, layout);
    // Grows a side to the least common multiple of itself and `count` extents.
    let mut hold = |axis: usize, extent: Extent, count: usize| {
        let side = match extent {
            Extent::Fixed(size) => size.saturating_mul(count),
            // The reductions of the tile `[*, *]` are tensor-wide, so it is cut anywhere.
            _ if spec.signature.recipe.tile() == Tile::TENSOR => 1,
            _ => lengths[axis],
        };
        let multiple =
            side.saturating_mul(sides[axis] / greatest_common_divisor(sides[axis], side));
        sides[axis] = multiple.min(lengths[axis]);
    };
    for &axis in spec.signature.outputs.axes() {
        let tile = spec.signature.recipe.outermost_tile();
        let tile = if axis == Axis::Rows {
            tile
        } else {
            tile.turned()
        };
        hold(0, tile.rows, 1);
        hold(1, tile.columns, 1);
    }
    for (_, placement) in spec
        .placements()
        .filter(|(_, own)| matches!(own.per, Per::Element | Per::Tile))
    {
        let mut counts = placement.order().padding;
        if placement.is_transposed {
            counts = [
                if placement.entry_bits < 8 {
                    8
                } else {
                    counts[1]
                },
                counts[0],
            ];
        }
        (0..2).for_each(|axis| hold(axis, placement.covers()[axis], counts[axis]));
    }
    Tile::new(sides[0], sides[1])
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 {
        a
    } else {
        greatest_common_divisor(b, a % b)
    }
}

/// The least window for the pass that only reduces the tensor, which needs no whole tiles.
pub(super) fn reduction_unit(spec: &Spec, layout: &Layout) -> Tile {
    let [height, width] = reduction_sides(spec, layout);
    Tile::new(height, width)
}

fn reduction_sides(spec: &Spec, layout: &Layout) -> [usize; 2] {
    let mut sides = [1, 1];
    for &axis in spec.signature.outputs.axes() {
        sides[usize::from(axis == Axis::Rows)] = spec.signature.run(axis).unwrap_or(1);
    }
    if spec.signature.prepares() && spec.signature.definition().fits.row_sums() > 0 {
        sides[1] = layout.columns().max(1);
    }
    sides
}

/// The unit and the budget for windows that are written transposed. Each of their columns is a
/// write of its own, so they are large and near square, unless they must be whole rows.
fn for_transposing(unit: Tile, layout: &Layout, budget: usize) -> (Tile, usize) {
    let budget = budget.saturating_mul(TALL_ALLOWANCE);
    let height = unit.rows.size(layout.rows()).max(1);
    let width = unit.columns.size(layout.columns()).max(1);
    let wanted = (budget / 2).isqrt().min(budget / width);
    (Tile::new((wanted / height).max(1) * height, width), budget)
}

/// The pieces in which a kernel takes one matrix of a stack.
pub(super) fn pieces(
    spec: &Spec,
    layout: &Layout,
    matrix: usize,
    writes_transposed: bool,
    budget: usize,
) -> impl Iterator<Item = TensorPiece> + use<> {
    let unit = unit(spec, layout);
    let (unit, budget) = if writes_transposed {
        for_transposing(unit, layout, budget)
    } else {
        (unit, budget)
    };
    windows(layout, unit, budget).map(move |window| TensorPiece { matrix, window })
}

/// A file can claim any number of matrices that take no bytes, and one of those is enough.
pub(super) fn matrices_to_visit(matrices: usize, layout: &Layout) -> usize {
    let takes_bytes = Port::all()
        .filter_map(|port| layout.array(port))
        .any(|grid| grid.bytes() > 0);
    if takes_bytes {
        matrices
    } else {
        matrices.min(1)
    }
}

/// Evenly spaced runs of bytes within a stored tensor: `count` of them, such as one for each row of
/// a window.
///
/// ```text
/// <-start->[ width ].......[ width ].......[ width ]
///          <----stride---->
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rectangle {
    start: usize,
    width: usize,
    stride: usize,
    count: usize,
}

impl Rectangle {
    pub fn contiguous(start: usize, length: usize) -> Self {
        Self {
            start,
            width: length,
            stride: length,
            count: 1,
        }
    }

    fn strided(start: usize, width: usize, stride: usize, count: usize) -> Self {
        if width == stride {
            Self::contiguous(start, count * width)
        } else {
            Self {
                start,
                width,
                stride,
                count,
            }
        }
    }

    pub fn after(self, bytes: usize) -> Self {
        Self {
            start: self.start + bytes,
            ..self
        }
    }

    pub fn bytes(&self) -> usize {
        self.width * self.count
    }

    /// Each run's offset in the tensor, and its place in a buffer that holds the runs back to back.
    pub fn runs(self) -> impl Iterator<Item = (u64, Range<usize>)> {
        (0..self.count).map(move |run| {
            (
                (self.start + run * self.stride) as u64,
                run * self.width..(run + 1) * self.width,
            )
        })
    }
}

/// Windows of about `budget` elements that hold whole tiles, such as a kernel's [`unit`], and whole
/// bytes of codes.
///
/// The tile `[*, *]` is the exception: its reductions are tensor-wide, so its windows are cut
/// anywhere, in row-major order. An empty tensor has one window.
pub(crate) fn windows(
    layout: &Layout,
    tile: Tile,
    budget: usize,
) -> impl Iterator<Item = FileWindow> + use<> {
    let rows = layout.rows();
    let columns = layout.columns();
    let (height, width) = window_size(layout, tile, budget);
    let spans = |length: usize, step| {
        (0..length.max(1))
            .step_by(step)
            .map(move |start| start..length.min(start + step))
    };
    spans(rows, height).flat_map(move |rows| {
        spans(columns, width).map(move |columns| FileWindow {
            rows: rows.clone(),
            columns,
        })
    })
}

fn window_size(layout: &Layout, tile: Tile, budget: usize) -> (usize, usize) {
    let rows = layout.rows();
    let columns = layout.columns();
    if rows * columns <= budget {
        return (rows.max(1), columns.max(1));
    }
    let (height, width) = match tile {
        Tile::TENSOR => (1, 1),
        _ => (
            tile.rows.size(rows).min(rows),
            tile.columns.size(columns).min(columns),
        ),
    };
    if height * columns <= budget {
        return (budget / columns / height * height, columns);
    }

    let ends_on_byte = |width: &usize| {
        layout
            .parts()
            .all(|(_, grid)| (width * grid.entry_bits() as usize).is_multiple_of(8))
    };
    let unit = [width, 2 * width, 4 * width]
        .into_iter()
        .find(ends_on_byte)
        .unwrap_or(8 * width);
    let room = match height {
        1 => budget,
        _ => (budget / height)
            .max(NARROW_COLUMNS.min(TALL_ALLOWANCE * budget / height.min(TALLEST_ROWS))),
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
        windows(&layout, recipe.tile(), budget)
            .next()
            .unwrap()
            .shape()
    }

    #[test]
    fn windows_do_not_grow_with_the_tensor() {
        const BUDGET: usize = 1 << 20;
        assert_eq!(
            largest_window("[1, 32]", [1 << 24, 4096], BUDGET),
            [256, 4096]
        );
        assert_eq!(largest_window("[1, 32]", [1, 1 << 36], BUDGET), [1, BUDGET]);
        assert_eq!(largest_window("[*, *]", [4, 1 << 36], BUDGET), [1, BUDGET]);
        assert_eq!(
            largest_window("[128, 128]", [1 << 18, 1 << 18], BUDGET),
            [128, 8192]
        );
        assert_eq!(
            largest_window("[*, 1]", [1 << 16, 1 << 20], BUDGET),
            [1 << 16, 128]
        );
    }

    #[test]
    fn a_tall_narrow_tensor_is_not_read_a_few_bytes_at_a_time() {
        assert_eq!(
            largest_window("[*, 1]", [1 << 24, 8], 1 << 20),
            [1 << 24, 8]
        );
    }

    #[test]
    fn a_tile_larger_than_the_budget_is_a_window_of_its_own() {
        assert_eq!(largest_window("[1, *]", [9, 1001], 100), [1, 1001]);
    }
}
