//! Reads windows of a layer's matrix, however the folder stores it.

use std::cell::RefCell;
use std::ops::Range;

use narrowcast_ir::internal::Port;

use super::weight::Weight;
use crate::file::{
    ByteBuffer, FileWindow, Method, PieceReader, PortBuffers, Rectangle, Result, Settings,
    TensorPiece, transpose,
};
use crate::{Dtype, Extent, Operation, Packing, Part};

/// A window of a transposed matrix takes a read for each of its columns, so it is this many times
/// as tall.
const TRANSPOSED_ALLOWANCE: usize = 8;

/// The weight of one layer, as `Linear` has it: a row for each output.
pub(super) struct Matrix<'a> {
    /// The layer's name.
    pub name: String,
    pub weight: Weight<'a>,
    pub dtype: Dtype,
    pub shape: [usize; 2],
    /// The stored matrix that holds this one, which starts at row `top` of it once any
    /// transposition is undone.
    pub number: usize,
    pub top: usize,
    pub is_transposed: bool,
}

impl<'a> Matrix<'a> {
    /// One of a weight's matrices, as it is stored.
    pub fn whole(name: &str, weight: &Weight<'a>, dtype: Dtype, number: usize) -> Self {
        let name = name.to_owned();
        let shape = weight.matrices().1;
        Self {
            name,
            weight: weight.clone(),
            dtype,
            shape,
            number,
            top: 0,
            is_transposed: false,
        }
    }

    pub fn bytes(&self) -> usize {
        self.shape[0] * self.shape[1] * self.dtype.size()
    }
}

/// A worker's buffers for reading. Paired with a matrix, it is a [`PieceReader`].
pub(super) struct Reader<'a> {
    settings: &'a Settings<'a>,
    unturned: RefCell<ByteBuffer>,
    /// What a dequantizing kernel reads and writes.
    ports: RefCell<[PortBuffers; 2]>,
}

impl<'a> Reader<'a> {
    pub fn new(settings: &'a Settings<'a>) -> Self {
        Self {
            settings,
            unturned: RefCell::default(),
            ports: RefCell::default(),
        }
    }

    pub fn read(&self, matrix: &Matrix, window: &FileWindow, buffer: &mut [u8]) -> Result<()> {
        let rows = window.rows.start + matrix.top..window.rows.end + matrix.top;
        let columns = window.columns.clone();
        if !matrix.is_transposed {
            return self.read_stored(matrix, FileWindow { rows, columns }, buffer);
        }
        let mut unturned = self.unturned.borrow_mut();
        let window = FileWindow {
            rows: columns,
            columns: rows,
        };
        self.read_stored(matrix, window.clone(), unturned.fit(buffer.len())?)?;
        transpose(unturned.bytes(), buffer, window.shape(), matrix.dtype);
        Ok(())
    }

    fn read_stored(&self, matrix: &Matrix, window: FileWindow, buffer: &mut [u8]) -> Result<()> {
        let &Matrix {
            ref weight,
            dtype,
            number,
            ..
        } = matrix;
        let shape = weight.matrices().1;
        let bits = dtype.format().bits();
        let Some((scales, recipe)) = &weight.scales else {
            let rectangle = window
                .of_grid(shape[1], bits)
                .after(number * shape[0] * shape[1] * dtype.size());
            return weight.stored.read(rectangle, buffer);
        };

        // A kernel starts at a tile's corner, so it takes a window that may begin before the one
        // that is wanted.
        let from_corner = |range: &Range<usize>, extent| match extent {
            Extent::Fixed(size) => range.start / size * size..range.end,
            _ => range.clone(),
        };
        let tile = recipe.tile();
        let outer = FileWindow {
            rows: from_corner(&window.rows, tile.rows),
            columns: from_corner(&window.columns, tile.columns),
        };
        let spec = Method::new(recipe.clone(), Packing::Dense).spec(Operation::Dequantize, dtype);
        let kernel = self.settings.compile(spec, shape, usize::MAX)?;
        let layout = kernel.layout(&shape)?;
        let piece = TensorPiece {
            matrix: number,
            window: outer.clone(),
        };
        let [read, written] = &mut *self.ports.borrow_mut();
        for (part, stored) in [(Part::Codes, weight.stored), (Part::Scales, *scales)] {
            let mut rectangle = piece.of_array(&layout, kernel.spec(), Port::Part(part));
            // One scale may serve all matrices of a stack.
            if rectangle.bytes() == stored.entry.bytes {
                rectangle = Rectangle::contiguous(0, rectangle.bytes());
            }
            stored.read(rectangle, read[Port::Part(part)].fit(rectangle.bytes())?)?;
        }
        written[Port::Output].fit(piece.of_wide(&layout, dtype).bytes())?;
        kernel
            .call()
            .run_on(&outer.shape(), read.with(written), &self.settings.options)?;

        let within =
            |inner: &Range<usize>, outer: &Range<usize>| inner.start - outer.start..outer.len();
        let inner = FileWindow {
            rows: within(&window.rows, &outer.rows),
            columns: within(&window.columns, &outer.columns),
        };
        for (offset, place) in inner.of_grid(outer.columns.len(), bits).runs() {
            buffer[place.clone()]
                .copy_from_slice(&written[Port::Output].bytes()[offset as usize..][..place.len()]);
        }
        Ok(())
    }
}

impl PieceReader for (&Reader<'_>, &Matrix<'_>) {
    fn read_piece(&self, window: &FileWindow, _: Rectangle, buffer: &mut [u8]) -> Result<()> {
        self.0.read(self.1, window, buffer)
    }

    fn budget(&self, usual: usize) -> usize {
        if self.1.is_transposed {
            usual.saturating_mul(TRANSPOSED_ALLOWANCE)
        } else {
            usual
        }
    }
}
