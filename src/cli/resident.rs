//! A GPU kernel's arrays in its device's memory, for the commands that launch it as its users would.

use narrowcast_ir::internal::Port;

use crate::backend::gpu::Buffer;
use crate::{DeviceBuffer, DeviceTensor, Dtype, Kernel, Operation, Parts, Result, RunOptions, Stream};

/// The bytes on each side of an array that belong to nothing. They keep an allocation's alignment.
const MARGIN: usize = 256;

/// Where arrays lie in their allocations.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Placement {
    pub offset: Offset,
    /// The values between the rows of a wide tensor.
    pub row_gap: usize,
}

/// How far an array starts from an aligned address.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Offset {
    #[default]
    None,
    OneEntry,
    OneByte,
}

pub(super) struct Array<'a> {
    pub port: Port,
    pub buffer: Buffer<'a>,
    /// The first row's offset in the buffer.
    pub start: usize,
    pub rows: usize,
    pub row_bytes: usize,
    pub stride: usize,
}

impl Array<'_> {
    /// The bytes from the first row's start to the last row's end.
    pub fn bytes(&self) -> usize {
        span(self.rows, self.row_bytes, self.stride)
    }

    fn on_device(&self) -> DeviceBuffer {
        DeviceBuffer::new(self.buffer.address() + self.start as u64, self.bytes())
    }
}

fn span(rows: usize, row_bytes: usize, stride: usize) -> usize {
    if rows * row_bytes == 0 { 0 } else { (rows - 1) * stride + row_bytes }
}

pub(super) struct Resident<'a> {
    kernel: &'a Kernel,
    shape: [usize; 2],
    row_gap: usize,
    pub arrays: Vec<Array<'a>>,
    pub workspace: Buffer<'a>,
}

impl<'a> Resident<'a> {
    /// Allocates each array that the kernel reads or writes, with any content.
    pub fn new(kernel: &'a Kernel, shape: [usize; 2], placement: Placement) -> Result<Self> {
        let (module, signature, [rows, columns]) = (&*kernel.launcher()?.module, kernel.signature(), shape);
        let array = |port, rows, row_bytes, gap, entry_bytes| {
            let start = MARGIN + [0, entry_bytes, 1][placement.offset as usize];
            let stride = row_bytes + gap * entry_bytes;
            let buffer = Buffer::new(module, start + span(rows, row_bytes, stride) + MARGIN);
            buffer.map(|buffer| Array { port, buffer, start, rows, row_bytes, stride })
        };
        let wide =
            |port, dtype: Dtype| array(port, rows, columns * dtype.size(), placement.row_gap, dtype.size());

        let mut arrays = Vec::new();
        if signature.operation != Operation::Dequantize {
            arrays.push(wide(Port::Input, signature.input)?);
        }
        if signature.operation != Operation::Quantize {
            arrays.push(wide(Port::Output, signature.output)?);
        }
        if signature.operation != Operation::FakeQuantize {
            for (part, grid) in kernel.layout(&shape)?.parts() {
                let entry_bytes = grid.entry_bits().div_ceil(8) as usize;
                arrays.push(array(Port::Part(part), grid.rows(), grid.row_bytes(), 0, entry_bytes)?);
            }
        }
        let workspace = Buffer::new(module, kernel.workspace_bytes(&shape)?)?;
        Ok(Self { kernel, shape, row_gap: placement.row_gap, arrays, workspace })
    }

    /// The array of one of the kernel's ports.
    pub fn array(&self, port: Port) -> &Array<'a> {
        self.arrays.iter().find(|array| array.port == port).expect("the port is the operation's")
    }

    /// # Safety
    ///
    /// The stream must be the default one, or one of the kernel's device that is waited for before `self` drops.
    pub unsafe fn launch(&self, stream: Stream, options: &RunOptions) -> Result<()> {
        let (kernel, signature) = (self.kernel, self.kernel.signature());
        let wide = |port, dtype| {
            DeviceTensor::strided(
                self.array(port).on_device(),
                dtype,
                &self.shape,
                self.shape[1] + self.row_gap,
            )
        };
        let (input, output) =
            (|| wide(Port::Input, signature.input), || wide(Port::Output, signature.output));
        let parts = self.arrays.iter().fold(Parts::new(), |parts, array| match array.port {
            Port::Part(part) => parts.with(part, array.on_device()),
            _ => parts,
        });
        let workspace = DeviceBuffer::new(self.workspace.address(), self.workspace.bytes());
        // SAFETY: the buffers are separate allocations of the kernel's device, and outlive the work.
        unsafe {
            match signature.operation {
                Operation::Quantize => kernel.launch_quantize(input()?, &parts, workspace, stream, options),
                Operation::Dequantize => {
                    kernel.launch_dequantize(&parts, output()?, workspace, stream, options)
                }
                _ => kernel.launch_fake_quantize(input()?, output()?, workspace, stream, options),
            }
        }
    }
}
