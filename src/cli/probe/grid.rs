//! A kernel's inputs and outputs, each with what it takes to read its codes.

use std::fmt;

use narrowcast_ir::internal::Port;

use crate::layout::read_entry;
use crate::{Dtype, Format, Kernel, Operation, Parts, Result, RunOptions, Tensor, TensorMut};

/// A wide tensor, or one part of a quantized one.
#[derive(Clone)]
pub struct Grid {
    pub port: Port,
    pub format: Format,
    pub shape: [usize; 2],
    pub bytes: Vec<u8>,
    entry_bits: u32,
}

impl Grid {
    fn zeroed(port: Port, format: Format, shape: [usize; 2], entry_bits: u32) -> Self {
        let mut grid = Self { port, format, shape, bytes: Vec::new(), entry_bits };
        grid.bytes = vec![0; shape[0] * grid.row_bytes()];
        grid
    }

    /// An input tensor with these bit patterns, in row-major order.
    pub fn input(dtype: Dtype, shape: [usize; 2], codes: impl IntoIterator<Item = u32>) -> Self {
        let mut grid = Self::zeroed(Port::Input, dtype.into(), shape, dtype.format().bits());
        for (entry, code) in grid.bytes.chunks_exact_mut(dtype.size()).zip(codes) {
            entry.copy_from_slice(&code.to_le_bytes()[..dtype.size()]);
        }
        grid
    }

    pub fn row_bytes(&self) -> usize {
        (self.shape[1] * self.entry_bits as usize).div_ceil(8)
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
        read_entry(&self.bytes[row * self.row_bytes()..], column, self.entry_bits)
    }

    pub fn value(&self, position: [usize; 2]) -> f32 {
        self.format.decode(self.code(position))
    }

    /// Where a grid of the same shape has other codes.
    pub fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = [usize; 2]> + 'a {
        let unequal = (self.bytes != other.bytes).then(|| self.positions());
        unequal.into_iter().flatten().filter(|&position| self.code(position) != other.code(position))
    }
}

/// Zeroed grids for all that `kernel` writes for a tensor of this shape.
pub fn outputs(kernel: &Kernel, shape: [usize; 2]) -> Result<Vec<Grid>> {
    let signature = kernel.signature();
    if signature.operation != Operation::Quantize {
        let format = signature.output.format();
        return Ok(vec![Grid::zeroed(Port::Output, format.into(), shape, format.bits())]);
    }
    let layout = kernel.layout(&shape)?;
    let grids = layout.parts().zip(kernel.recipe().parts(signature.input));
    Ok(grids
        .map(|((part, grid), (_, format))| {
            Grid::zeroed(Port::Part(part), format.clone(), [grid.rows(), grid.columns()], grid.entry_bits())
        })
        .collect())
}

/// Runs a kernel of any operation. It reads `input`, or `stored` if it dequantizes, and writes its [`outputs`].
pub fn call(
    kernel: &Kernel,
    input: &Grid,
    stored: &[Grid],
    written: &mut [Grid],
    options: &RunOptions,
) -> Result<()> {
    let signature = kernel.signature();
    let tensor = Tensor::from_bytes(&input.bytes, signature.input, &input.shape)?;
    if signature.operation == Operation::Quantize {
        let parts = parts(written.iter_mut().map(|grid| (grid.port, &mut grid.bytes[..])));
        return kernel.quantize_into(tensor, parts, options);
    }
    let output = TensorMut::from_bytes(&mut written[0].bytes, signature.output, &input.shape)?;
    if signature.operation == Operation::Dequantize {
        kernel.dequantize_into(parts(stored.iter().map(|grid| (grid.port, &grid.bytes[..]))), output, options)
    } else {
        kernel.fake_quantize_into(tensor, output, options)
    }
}

fn parts<B>(buffers: impl Iterator<Item = (Port, B)>) -> Parts<B> {
    buffers.fold(Parts::new(), |parts, (port, buffer)| match port {
        Port::Part(part) => parts.with(part, buffer),
        _ => parts,
    })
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
