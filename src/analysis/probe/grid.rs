//! A kernel's inputs and outputs, each with what it takes to read its codes.

use std::fmt;
use std::ops::Deref;

use narrowcast_ir::internal::Port;

use crate::layout::read_entry;
use crate::{Cast, Dtype, Error, Format, Per, Result, Tile};

/// One of a kernel's arrays, apart from its bytes.
#[derive(Clone)]
pub struct Outline {
    pub port: Port,
    pub name: String,
    pub per: Per,
    /// The elements that share an entry.
    pub tile: Tile,
    pub format: Format,
    pub shape: [usize; 2],
    pub entry_bits: u32,
    pub is_written: bool,
    /// Whether the array is seen as one row, padding included, because a scale layout, blocks or
    /// groups set its order.
    pub is_flat: bool,
}

impl Outline {
    /// Where the array holds the entry that serves an element.
    pub fn entry_of(&self, element: [usize; 2]) -> [usize; 2] {
        if self.per == Per::Column {
            [0, element[1]]
        } else {
            self.tile.index(element)
        }
    }

    pub fn row_bytes(&self) -> usize {
        (self.shape[1] * self.entry_bits as usize).div_ceil(8)
    }

    pub fn byte_count(&self) -> usize {
        self.shape[0] * self.row_bytes()
    }

    pub fn zeroed(self) -> Result<CodeGrid> {
        let bytes = bytemuck::try_zeroed_vec(self.byte_count())
            .map_err(|()| Error::TooLarge(self.shape.to_vec()))?;
        Ok(CodeGrid {
            outline: self,
            bytes,
        })
    }
}

/// A wide tensor, one part of a quantized one, or a recipe's input or output.
#[derive(Clone)]
pub struct CodeGrid {
    pub outline: Outline,
    pub bytes: Vec<u8>,
}

impl Deref for CodeGrid {
    type Target = Outline;

    fn deref(&self) -> &Outline {
        &self.outline
    }
}

impl CodeGrid {
    /// An input tensor with these bit patterns, in row-major order.
    pub fn input(dtype: Dtype, shape: [usize; 2], codes: impl IntoIterator<Item = u32>) -> Self {
        let outline = Outline {
            port: Port::Input,
            name: Port::Input.to_string(),
            per: Per::Element,
            tile: Tile::new(1, 1),
            format: dtype.into(),
            shape,
            entry_bits: dtype.format().bits(),
            is_written: false,
            is_flat: false,
        };
        let mut grid = Self {
            bytes: vec![0; outline.byte_count()],
            outline,
        };
        grid.set_codes(codes);
        grid
    }

    /// Overwrites a grid whose entries are whole bytes, in row-major order.
    pub fn set_codes(&mut self, codes: impl IntoIterator<Item = u32>) {
        let size = self.entry_bits as usize / 8;
        for (entry, code) in self.bytes.chunks_exact_mut(size).zip(codes) {
            entry.copy_from_slice(&code.to_le_bytes()[..size]);
        }
    }

    pub fn fill(&mut self, number: f64) {
        self.set_codes(std::iter::repeat(self.format.encode(number, Cast::IEEE)));
    }

    /// The bits of a row's last byte that belong to no code.
    pub fn padding(&self, row: usize) -> u8 {
        match self.shape[1] * self.entry_bits as usize % 8 {
            0 => 0,
            used => self.bytes[(row + 1) * self.row_bytes() - 1] >> used << used,
        }
    }

    /// How many codes there are.
    pub fn count(&self) -> usize {
        self.shape[0] * self.shape[1]
    }

    /// Each row and column, in row-major order.
    pub fn positions(&self) -> impl Iterator<Item = [usize; 2]> + use<> {
        let [rows, columns] = self.shape;
        (0..rows).flat_map(move |row| (0..columns).map(move |column| [row, column]))
    }

    pub fn code(&self, [row, column]: [usize; 2]) -> u32 {
        read_entry(
            &self.bytes[row * self.row_bytes()..],
            column,
            self.entry_bits,
        )
    }

    pub fn value(&self, position: [usize; 2]) -> f32 {
        self.format.decode(self.code(position))
    }

    /// Where a grid of the same shape has other codes.
    pub fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = [usize; 2]> + 'a {
        let unequal = (self.bytes != other.bytes).then(|| self.positions());
        unequal
            .into_iter()
            .flatten()
            .filter(|&position| self.code(position) != other.code(position))
    }
}

/// Prints a code with as many digits as its format needs, and its value: `0x73 = 176.0`.
pub struct Hex<'a>(pub &'a Format, pub u32);

impl fmt::Display for Hex<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(format, code) = *self;
        let digits = format.bits().div_ceil(4) as usize;
        write!(f, "0x{code:0digits$x} = {:?}", format.decode(code))
    }
}
