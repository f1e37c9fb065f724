//! Where the bytes of a quantized tensor go.

mod blocks;
mod placement;
mod scales;

pub(crate) use blocks::{BLOCKS, BlockLayout, Field, Member};
use narrowcast_ir::internal::{Port, Stored};
use narrowcast_ir::{Dtype, Part, Per, Recipe, named_enum};
pub(crate) use placement::{Grouping, Placement};
pub use scales::ScaleLayout;
pub(crate) use scales::{Digit, Order};

use crate::{Error, Result};

named_enum! {
    /// How codes of fewer than 8 bits share bytes. Those of tiles do so only in ggml's blocks.
    #[derive(Default)]
    #[non_exhaustive]
    pub enum Packing as "packing" {
        /// A row is a little-endian stream of bits, so the first of two 4-bit codes is the low
        /// nibble. Each row starts on a byte, and its spare bits are zero.
        #[default]
        Dense = "dense",
        /// One code in the low bits of each byte.
        Unpacked = "unpacked",
        /// All parts together in [`Part::Codes`], as the blocks that GGUF files hold. The recipe
        /// must store what one of them does, as the `ggml/` presets do, and rows must be whole
        /// blocks.
        Ggml = "ggml",
    }
}

impl Packing {
    pub(crate) fn entry_bits(self, stored: &Stored) -> u32 {
        let format = &stored.format;
        let shares_bytes = self == Self::Dense && stored.per() == Per::Element && format.bits() < 8;
        if shares_bytes {
            format.bits()
        } else {
            format.bits().next_power_of_two().max(8)
        }
    }
}

/// Up to here, the offset in bits of any entry fits in a word.
pub(crate) const MAX_ELEMENTS: usize = usize::MAX >> 6;

/// No [`ScaleLayout`] adds more to either side of a grid.
pub(crate) const MAX_PADDING: usize = 256;

/// The rows and columns that a shape is seen as, if its elements can be addressed.
pub(crate) fn rows_and_columns(shape: &[usize]) -> Result<(usize, usize)> {
    let (&columns, leading) = shape.split_last().unwrap_or((&1, &[]));
    let rows = leading
        .iter()
        .try_fold(1_usize, |rows, &extent| rows.checked_mul(extent));
    let fits = |rows: &usize| {
        (*rows)
            .max(1)
            .checked_mul(columns.max(1))
            .is_some_and(|size| size <= MAX_ELEMENTS)
    };
    rows.filter(fits)
        .map(|rows| (rows, columns))
        .ok_or_else(|| Error::TooLarge(shape.to_vec()))
}

/// Why an array with the right number of values would still give them to the wrong columns or
/// tiles, if it would.
pub(crate) fn misshapen(per: Per, shape: &[usize], tiles_across: usize) -> Option<String> {
    let is_flat = shape.iter().filter(|&&extent| extent != 1).count() <= 1;
    match per {
        Per::Column if !is_flat => Some(format!("must be one row, but has the shape {shape:?}")),
        Per::Tile if !is_flat && tiles_across > 1 && shape.last() != Some(&tiles_across) => {
            Some(format!(
                "must be flat or have rows of {tiles_across} tiles, but has the shape {shape:?}"
            ))
        }
        _ => None,
    }
}

/// The sizes of the parts of one quantized tensor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    rows: usize,
    columns: usize,
    arrays: [Option<PartLayout>; Port::COUNT],
}

impl Layout {
    /// The layout that `recipe` gives a tensor of this type and shape, with the row output and
    /// row-major scales. [`KernelBuilder::layout`](crate::KernelBuilder::layout) has the other
    /// choices.
    pub fn new(recipe: &Recipe, input: Dtype, shape: &[usize], packing: Packing) -> Result<Self> {
        if packing == Packing::Ggml {
            let blocks = BlockLayout::of(recipe, input)?.placement();
            return Self::of([(BLOCKS, blocks)].into_iter(), shape, None);
        }
        let definition = recipe.definition(input);
        let placement = |stored: &Stored| {
            let tile = definition.tile_of(stored);
            (
                Port::Part(stored.part),
                Placement::new(stored.per(), packing.entry_bits(stored), tile),
            )
        };
        Self::of(definition.parts.iter().map(placement), shape, None)
    }

    #[inline(always)]
    pub(crate) fn of(
        placements: impl Iterator<Item = (Port, Placement)>,
        shape: &[usize],
        grouping: Option<Grouping>,
    ) -> Result<Self> {
        let (rows, columns) = rows_and_columns(shape)?;
        grouping.map_or(Ok(()), |grouping| grouping.check(rows))?;
        let mut arrays = [None; Port::COUNT];
        for (port, placement) in placements {
            if let Some(block) = placement.block_elements()
                && !columns.is_multiple_of(block)
            {
                return Err(Error::PartialBlock { columns, block });
            }
            if grouping.is_some() || placement.scale_layout != ScaleLayout::RowMajor {
                let padded = [
                    rows + MAX_PADDING * grouping.map_or(1, |groups| groups.count),
                    columns + MAX_PADDING,
                ];
                rows_and_columns(&padded).map_err(|_| Error::TooLarge(shape.to_vec()))?;
            }
            let in_bytes = |Grouping { count, is_stack }| PartLayout {
                rows: 1,
                columns: placement.capacity([rows, columns], count, usize::from(!is_stack)),
                entry_bits: 8,
                scale_layout: ScaleLayout::RowMajor,
                is_padded: false,
            };
            arrays[port.index()] =
                Some(grouping.map_or_else(|| placement.grid(rows, columns), in_bytes));
        }
        Ok(Self {
            rows,
            columns,
            arrays,
        })
    }

    /// The product of all dimensions but the last.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The last dimension; 1 for a scalar.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The layout of one part, if the recipe stores it. With groups it is one row of bytes, in
    /// which each group has the layout of a tensor of its own.
    pub fn part(&self, part: Part) -> Option<PartLayout> {
        self.array(Port::Part(part))
    }

    pub(crate) fn array(&self, port: Port) -> Option<PartLayout> {
        self.arrays[port.index()]
    }

    /// The parts that the recipe stores.
    pub fn parts(&self) -> impl Iterator<Item = (Part, PartLayout)> {
        Part::ALL
            .iter()
            .filter_map(|&part| Some((part, self.part(part)?)))
    }

    /// The size of a part's buffer in bytes; 0 if the recipe does not store it.
    pub fn bytes(&self, part: Part) -> usize {
        self.part(part).map_or(0, |layout| layout.bytes())
    }
}

/// A grid of little-endian codes: one for each element, for each tile, or for the tensor. Under
/// [`Packing::Ggml`] it is a grid of blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PartLayout {
    rows: usize,
    columns: usize,
    entry_bits: u32,
    scale_layout: ScaleLayout,
    is_padded: bool,
}

impl PartLayout {
    /// The grid's height. Where a [`ScaleLayout`] repeats the scales of tall tiles, it counts the
    /// tensor's rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The grid's width.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The bits from one code to the next within a row: 1 to 8, 16 or 32; or those of a block.
    pub fn entry_bits(&self) -> u32 {
        self.entry_bits
    }

    /// The order of its codes. Only scales have another than row-major.
    pub fn scale_layout(&self) -> ScaleLayout {
        self.scale_layout
    }

    /// The bytes from one row to the next, in row-major order.
    pub fn row_bytes(&self) -> usize {
        (self.columns * self.entry_bits as usize).div_ceil(8)
    }

    /// The size of the whole grid in bytes, padding included.
    #[inline]
    pub fn bytes(&self) -> usize {
        let [rows, columns] = match self.scale_layout {
            ScaleLayout::RowMajor => [self.rows, self.columns],
            _ => self.order().padded([self.rows, self.columns]),
        };
        rows * Self { columns, ..*self }.row_bytes()
    }

    /// For the Python package: what the grid's height and width are padded to multiples of.
    #[doc(hidden)]
    pub fn padding(&self) -> [usize; 2] {
        self.order().padding
    }

    fn order(&self) -> Order {
        self.scale_layout.order(self.entry_bits, self.is_padded)
    }

    /// How many entries of whole bytes come before this one.
    pub(crate) fn position(&self, row: usize, column: usize) -> usize {
        self.order()
            .position([self.rows, self.columns], [row, column])
    }

    /// The code at a place in the grid, or `None` outside the grid or the buffer, and for a block.
    pub fn code(&self, buffer: &[u8], row: usize, column: usize) -> Option<u32> {
        let is_inside = row < self.rows && column < self.columns && buffer.len() >= self.bytes();
        (is_inside && self.entry_bits <= u32::BITS).then(|| match self.scale_layout {
            ScaleLayout::RowMajor => {
                read_entry(&buffer[row * self.row_bytes()..], column, self.entry_bits)
            }
            _ => read_entry(buffer, self.position(row, column), self.entry_bits),
        })
    }
}

/// The bytes of a row that an entry touches, and the entry's first bit within them.
fn entry_span(column: usize, bits: u32) -> (std::ops::Range<usize>, usize) {
    let start = column * bits as usize;
    (start / 8..(start + bits as usize).div_ceil(8), start % 8)
}

pub(crate) fn read_entry(row: &[u8], column: usize, bits: u32) -> u32 {
    let (bytes, shift) = entry_span(column, bits);
    let word = row[bytes]
        .iter()
        .rev()
        .fold(0, |word, &byte| word << 8 | u64::from(byte));
    ((word >> shift) % (1 << bits)) as u32
}

/// Keeps the entries before this one and zeroes the rest of its last byte, so a row is written left
/// to right.
pub(crate) fn write_entry(row: &mut [u8], column: usize, bits: u32, code: u32) {
    let (bytes, shift) = entry_span(column, bits);
    let word = u64::from(row[bytes.start]) % (1 << shift) + (u64::from(code) << shift);
    row[bytes]
        .iter_mut()
        .zip(word.to_le_bytes())
        .for_each(|(byte, new)| *byte = new);
}
