//! A GPU kernel's arrays in its device's memory, for the commands that launch it as its users would.

use narrowcast_ir::internal::Port;

use super::probe::{Frame, Outline};
use crate::backend::gpu::Buffer;
use crate::{DeviceBuffer, DeviceTensor, Kernel, Operation, Parts, Per, Result, RunOptions, Stream};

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
    frame: &'a Frame,
    row_gap: usize,
    pub arrays: Vec<Array<'a>>,
    pub workspace: Buffer<'a>,
}

impl<'a> Resident<'a> {
    /// Allocates each array that the kernel reads or writes, with any content.
    pub fn new(kernel: &'a Kernel, frame: &'a Frame, placement: Placement) -> Result<Self> {
        let module = &*kernel.launcher()?.module;
        let array = |outline: Outline| {
            let (port, rows, row_bytes) = (outline.port, outline.shape[0], outline.row_bytes());
            let entry_bytes = outline.entry_bits.div_ceil(8) as usize;
            let is_wide = outline.per == Per::Element && !matches!(port, Port::Part(_));
            let start = MARGIN + [0, entry_bytes, 1][placement.offset as usize];
            let stride = row_bytes + if is_wide { placement.row_gap * entry_bytes } else { 0 };
            let buffer = Buffer::new(module, start + span(rows, row_bytes, stride) + MARGIN);
            buffer.map(|buffer| Array { port, buffer, start, rows, row_bytes, stride })
        };
        let arrays = frame.outlines(kernel)?.into_iter().map(array).collect::<Result<_>>()?;
        let workspace = Buffer::new(module, kernel.workspace_bytes(&frame.shape)?)?;
        Ok(Self { kernel, frame, row_gap: placement.row_gap, arrays, workspace })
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
                &self.frame.shape,
                self.frame.shape[1] + self.row_gap,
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
