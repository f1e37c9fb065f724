//! A GPU kernel's arrays in its device's memory, for the commands that launch it as its users
//! would.

use narrowcast_ir::internal::Port;

use super::{Frame, Outline, RowGroups};
use crate::runtime::driver::DeviceAllocation;
use crate::{
    DeviceBuffer, DeviceCall, DeviceTensor, Extra, Kernel, Operation, Parts, Per, Result,
    RunOptions, Stream,
};

/// The bytes on each side of an array that belong to nothing. They keep an allocation's alignment.
const MARGIN: usize = 256;

/// Where arrays lie in their allocations.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct DevicePlacement {
    pub offset: Offset,
    /// The values between the rows of a wide tensor.
    pub row_gap: usize,
}

/// How far an array starts from an aligned address.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Offset {
    #[default]
    None,
    OneEntry,
    OneByte,
}

pub struct ResidentArray<'a> {
    pub port: Port,
    pub buffer: DeviceAllocation<'a>,
    /// The first row's offset in the buffer.
    pub start: usize,
    pub rows: usize,
    pub row_bytes: usize,
    pub stride: usize,
    /// The array's shape as one row.
    entries: [usize; 1],
}

impl ResidentArray<'_> {
    /// The bytes from the first row's start to the last row's end.
    pub fn bytes(&self) -> usize {
        span(self.rows, self.row_bytes, self.stride)
    }

    fn on_device(&self) -> DeviceBuffer {
        DeviceBuffer::new(self.buffer.address() + self.start as u64, self.bytes())
    }
}

fn span(rows: usize, row_bytes: usize, stride: usize) -> usize {
    if rows * row_bytes == 0 {
        0
    } else {
        (rows - 1) * stride + row_bytes
    }
}

fn all_of(buffer: &DeviceAllocation) -> DeviceBuffer {
    DeviceBuffer::new(buffer.address(), buffer.bytes())
}

fn grouped_call<'a>(kernel: &'a Kernel, frame: &Frame, ends: &DeviceAllocation) -> DeviceCall<'a> {
    match frame.groups {
        None => kernel.device_call(),
        Some(RowGroups::Stack(count)) => kernel.device_call().stack(count),
        Some(RowGroups::Ends(_)) => kernel.device_call().group_ends(all_of(ends)),
    }
}

pub struct Resident<'a> {
    kernel: &'a Kernel,
    frame: &'a Frame,
    row_gap: usize,
    pub arrays: Vec<ResidentArray<'a>>,
    pub workspace: DeviceAllocation<'a>,
    /// Empty unless the groups are uneven.
    ends: DeviceAllocation<'a>,
    seed: Option<DeviceAllocation<'a>>,
}

impl<'a> Resident<'a> {
    /// Allocates each array that the kernel reads or writes, with any content.
    pub fn new(kernel: &'a Kernel, frame: &'a Frame, placement: DevicePlacement) -> Result<Self> {
        let module = &*kernel.launcher()?.module;
        let array = |outline: Outline| {
            let port = outline.port;
            let rows = outline.shape[0];
            let row_bytes = outline.row_bytes();
            let entry_bytes = outline.entry_bits.div_ceil(8) as usize;
            let is_wide = outline.per == Per::Element && !matches!(port, Port::Part(_));
            let start = MARGIN + [0, entry_bytes, 1][placement.offset as usize];
            let stride = row_bytes
                + if is_wide {
                    placement.row_gap * entry_bytes
                } else {
                    0
                };
            let entries = [rows * outline.shape[1]];
            let buffer =
                DeviceAllocation::new(module, start + span(rows, row_bytes, stride) + MARGIN);
            buffer.map(|buffer| ResidentArray {
                port,
                buffer,
                start,
                rows,
                row_bytes,
                stride,
                entries,
            })
        };
        let arrays = frame
            .outlines(kernel)?
            .into_iter()
            .map(array)
            .collect::<Result<_>>()?;
        let end_bytes = match &frame.groups {
            Some(RowGroups::Ends(ends)) => bytemuck::cast_slice(ends),
            _ => &[][..],
        };
        let ends = DeviceAllocation::new(module, end_bytes.len())?;
        ends.write(0, end_bytes)?;
        let workspace = DeviceAllocation::new(
            module,
            grouped_call(kernel, frame, &ends).workspace_bytes(&frame.shape)?,
        )?;
        Ok(Self {
            kernel,
            frame,
            row_gap: placement.row_gap,
            arrays,
            workspace,
            ends,
            seed: None,
        })
    }

    /// Gives each launch this word in the device's memory, to add to its seed.
    pub fn set_seed(&mut self, word: u64) -> Result<()> {
        let seed = DeviceAllocation::new(&*self.kernel.launcher()?.module, size_of_val(&word))?;
        seed.write(0, &word.to_le_bytes())?;
        self.seed = Some(seed);
        Ok(())
    }

    /// The array of one of the kernel's ports.
    pub fn array(&self, port: Port) -> &ResidentArray<'a> {
        self.arrays
            .iter()
            .find(|array| array.port == port)
            .expect("the port is the operation's")
    }

    /// # Safety
    ///
    /// The stream must be the default one, or one of the kernel's device that is waited for before
    /// `self` drops.
    pub unsafe fn launch(&self, stream: Stream, options: &RunOptions) -> Result<()> {
        let kernel = self.kernel;
        let signature = self.kernel.signature();
        let shape = &self.frame.shape;
        let stride = shape[1] + self.row_gap;
        let wide =
            |port, dtype| DeviceTensor::strided(self.array(port).on_device(), dtype, shape, stride);
        let input = || wide(Port::Input, signature.input);
        let output = || wide(Port::Output, signature.output);
        let parts = self
            .arrays
            .iter()
            .fold(Parts::new(), |parts, array| match array.port {
                Port::Part(part) => parts.with(part, array.on_device()),
                _ => parts,
            });
        let mut call = grouped_call(kernel, self.frame, &self.ends);
        call = self.seed.iter().map(all_of).fold(call, DeviceCall::seed);
        let workspace = all_of(&self.workspace);
        for (
            number,
            Extra {
                name,
                per,
                dtype,
                is_output,
                ..
            },
        ) in signature.extras().iter().enumerate()
        {
            let array = self.array(Port::Extra(number));
            let tensor = match per {
                Per::Element => wide(array.port, *dtype)?,
                _ => DeviceTensor::new(array.on_device(), *dtype, &array.entries)?,
            };
            call = if *is_output {
                call.output(name, tensor)
            } else {
                call.input(name, tensor)
            };
        }
        // SAFETY: the buffers are separate allocations of the kernel's device, and outlive the
        // work.
        unsafe {
            match signature.operation {
                Operation::Quantize => {
                    call.launch_quantize(input()?, &parts, workspace, stream, options)
                }
                Operation::Dequantize => {
                    call.launch_dequantize(&parts, output()?, workspace, stream, options)
                }
                _ => call.launch_fake_quantize(input()?, output()?, workspace, stream, options),
            }
        }
    }
}
