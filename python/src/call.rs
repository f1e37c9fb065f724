//! One call of a kernel on borrowed memory, on the host or on a GPU.

use std::ptr::NonNull;

use narrowcast::{
    Call, DeviceBuffer, DeviceCall, DeviceTensor, Dtype, Kernel, Part, Parts, Per, Result,
    RunOptions, Stream, Tensor, TensorMut,
};
use narrowcast_ir::named_enum;
use pyo3::prelude::*;
use rayon::ThreadPool;

use crate::errors::{Refusal, exception};
use crate::memory::{self, ArrayMemory};

/// Below this, waking a thread takes longer than it saves.
const LEAST_VALUES_TO_SHARE: usize = 1 << 17;

/// One array of a kernel.
pub struct ArraySlot {
    pub name: String,
    pub role: ArrayRole,
    pub is_written: bool,
}

#[derive(Clone, Copy)]
pub enum ArrayRole {
    Wide(Dtype),
    Part(Part),
    Extra(Dtype, Per),
    GroupEnds,
}

impl ArrayRole {
    /// The size of a value, where the kernel does not take bytes.
    fn value_bytes(self) -> Option<usize> {
        match self {
            Self::Wide(dtype) | Self::Extra(dtype, _) => Some(dtype.size()),
            Self::GroupEnds => Some(size_of::<u32>()),
            Self::Part(_) => None,
        }
    }
}

named_enum! {
    /// How a call cuts the rows into groups.
    pub enum Grouping as "grouping" {
        None = "none",
        /// Each matrix in the last two dimensions is one.
        Stack = "stack",
        Ends = "ends",
    }
}

/// Arrays on one device, of which those that are written are writable and overlap no other.
pub struct PreparedCall<'a> {
    grouping: Grouping,
    slots: &'a [ArraySlot],
    memories: &'a [ArrayMemory],
}

impl<'a> PreparedCall<'a> {
    pub fn new(
        grouping: Grouping,
        slots: &'a [ArraySlot],
        memories: &'a [ArrayMemory],
    ) -> Result<Self, Refusal> {
        let call = Self {
            grouping,
            slots,
            memories,
        };
        for (
            at,
            (
                ArraySlot {
                    name,
                    role,
                    is_written,
                },
                memory,
            ),
        ) in call.arrays().enumerate()
        {
            let refusal = |problem: String| Err(Refusal::Value(format!("`{name}` {problem}")));
            if role
                .value_bytes()
                .is_some_and(|bytes| bytes != memory.value_bytes)
            {
                return Err(Refusal::Type(format!(
                    "`{name}` has values of another size than the kernel's"
                )));
            }
            if memory.gpu != memories[0].gpu {
                return refusal(format!("is not on the device of `{}`", slots[0].name));
            }
            if *is_written && !memory.is_writable {
                return refusal("is read-only".into());
            }
            // Written arrays come last.
            if *is_written
                && let Some(other) = memories[..at]
                    .iter()
                    .position(|other| other.overlaps(memory))
            {
                return refusal(format!(
                    "is written, so it must not overlap `{}`",
                    slots[other].name
                ));
            }
        }
        Ok(call)
    }

    fn arrays(&self) -> impl Iterator<Item = (&'a ArraySlot, &'a ArrayMemory)> + use<'a> {
        self.slots.iter().zip(self.memories)
    }

    /// The tensor that is quantized, or else the one that is restored.
    fn first_wide(&self) -> &'a ArrayMemory {
        let wide = self
            .arrays()
            .find(|(slot, _)| matches!(slot.role, ArrayRole::Wide(_)));
        wide.expect("every operation has a wide tensor").1
    }

    /// How many matrices the tensor has, if it is a stack.
    fn matrices(&self) -> Option<usize> {
        let leading = self.first_wide().shape.iter().rev().skip(2);
        (self.grouping == Grouping::Stack).then(|| leading.product())
    }

    /// Whether it is a stack with nothing to write. The library takes none without matrices.
    fn is_empty_stack(&self) -> bool {
        let is_idle = |(slot, memory): (&ArraySlot, &ArrayMemory)| {
            !slot.is_written || memory.bytes.is_empty()
        };
        self.grouping == Grouping::Stack && self.arrays().all(is_idle)
    }

    fn group_ends(&self) -> Option<&'a ArrayMemory> {
        let mut arrays = self.arrays();
        let found = arrays.find(|(slot, _)| matches!(slot.role, ArrayRole::GroupEnds));
        found.map(|(_, memory)| memory)
    }

    /// Whether the call should use the pool. `threads` is the most that it may use, or 0 for all.
    pub fn is_worth_sharing(&self, threads: usize) -> bool {
        threads != 1 && self.first_wide().shape.iter().product::<usize>() >= LEAST_VALUES_TO_SHARE
    }

    /// Runs on the pool, or without one on this thread. The arrays must be the host's.
    pub fn run(
        &self,
        kernel: &Kernel,
        pool: Option<&ThreadPool>,
        options: RunOptions,
    ) -> Result<()> {
        match pool {
            _ if self.is_empty_stack() => Ok(()),
            Some(pool) => pool.install(|| self.run_here(kernel, &options)),
            None => self.run_here(kernel, &options.threads(1)),
        }
    }

    fn run_here(&self, kernel: &Kernel, options: &RunOptions) -> Result<()> {
        // A copy is aligned, and no other thread changes it once it has been checked.
        let ends = self.group_ends().map(|memory| {
            let addresses = memory.bytes.clone().step_by(size_of::<u32>());
            // SAFETY: a loan keeps the array, which has no gaps.
            Vec::from_iter(addresses.map(|at| unsafe { (at as *const u32).read_unaligned() }))
        });
        let mut call = self.matrices().into_iter().fold(kernel.call(), Call::stack);
        call = ends.as_deref().into_iter().fold(call, Call::group_ends);
        let mut input = None;
        let mut output = None;
        let mut read = Parts::new();
        let mut written = Parts::new();
        for (slot, memory) in self.arrays() {
            let start = NonNull::new(memory.bytes.start as *mut u8).unwrap_or(NonNull::dangling());
            let shape = &memory.shape[..];
            let mut part_bytes = NonNull::slice_from_raw_parts(start, memory.bytes.len());
            if slot.is_written {
                // SAFETY: a loan keeps the rows, and `new` found them writable and apart from all
                // others.
                let tensor = |dtype| unsafe {
                    TensorMut::from_raw_parts(start, dtype, shape, stride(memory))
                };
                match slot.role {
                    ArrayRole::Wide(dtype) => output = Some(tensor(dtype)?),
                    ArrayRole::Part(part) => {
                        // SAFETY: likewise, and a part is lent only if it has no gaps.
                        written = written.with(part, unsafe { part_bytes.as_mut() })
                    }
                    ArrayRole::Extra(dtype, _) => call = call.output(&slot.name, tensor(dtype)?),
                    ArrayRole::GroupEnds => {}
                }
            } else {
                // SAFETY: a loan keeps the rows, and this call writes none of them.
                let tensor =
                    |dtype| unsafe { Tensor::from_raw_parts(start, dtype, shape, stride(memory)) };
                match slot.role {
                    ArrayRole::Wide(dtype) => input = Some(tensor(dtype)?),
                    // SAFETY: likewise, and a part is lent only if it has no gaps.
                    ArrayRole::Part(part) => read = read.with(part, unsafe { part_bytes.as_ref() }),
                    ArrayRole::Extra(dtype, _) => call = call.input(&slot.name, tensor(dtype)?),
                    ArrayRole::GroupEnds => {}
                }
            }
        }
        match (input, output) {
            (Some(input), Some(output)) => call.fake_quantize_into(input, output, options),
            (Some(input), None) => call.quantize_into(input, written, options),
            (None, Some(output)) => call.dequantize_into(read, output, options),
            (None, None) => unreachable!("every operation has a wide tensor"),
        }
    }

    /// Queues the kernel on the framework's current stream for the device of `like`.
    pub fn launch(
        &self,
        kernel: &Kernel,
        framework: &Bound<PyAny>,
        like: &Bound<PyAny>,
        (options, device_seed): (&RunOptions, Option<u64>),
    ) -> PyResult<()> {
        if self.is_empty_stack() {
            return Ok(());
        }
        let stream: usize = framework.call_method1("stream", (like,))?.extract()?;
        let seed = device_seed.map(|address| DeviceBuffer::new(address, size_of::<u64>()));
        let mut call = seed
            .into_iter()
            .fold(kernel.device_call(), DeviceCall::seed);
        call = self.matrices().into_iter().fold(call, DeviceCall::stack);
        let ends = self.group_ends().map(on_device);
        call = ends.into_iter().fold(call, DeviceCall::group_ends);
        let workspace = match call
            .workspace_bytes(&self.first_wide().shape)
            .map_err(exception)?
        {
            0 => None,
            bytes => memory::borrow(
                &framework.call_method1("workspace", (like, bytes))?,
                framework,
            )?,
        };
        let workspace = workspace
            .as_ref()
            .map_or(DeviceBuffer::EMPTY, |(memory, _)| on_device(memory));
        self.queue(
            call,
            workspace,
            Stream::from_raw(stream as *mut _),
            options,
            like.py(),
        )
        .map_err(exception)
    }

    fn queue<'k>(
        &'k self,
        mut call: DeviceCall<'k>,
        workspace: DeviceBuffer,
        stream: Stream,
        options: &RunOptions,
        py: Python,
    ) -> Result<()> {
        let mut input = None;
        let mut output = None;
        let mut parts = Parts::new();
        for (slot, memory) in self.arrays() {
            let tensor = |dtype| {
                DeviceTensor::strided(on_device(memory), dtype, &memory.shape, stride(memory))
            };
            match (slot.role, slot.is_written) {
                (ArrayRole::Wide(dtype), false) => input = Some(tensor(dtype)?),
                (ArrayRole::Wide(dtype), true) => output = Some(tensor(dtype)?),
                (ArrayRole::Part(part), _) => parts = parts.with(part, on_device(memory)),
                (ArrayRole::GroupEnds, _) => {}
                (ArrayRole::Extra(dtype, _), false) => {
                    call = call.input(&slot.name, tensor(dtype)?)
                }
                (ArrayRole::Extra(dtype, _), true) => {
                    call = call.output(&slot.name, tensor(dtype)?)
                }
            }
        }
        // A launch waits when the driver's queue is full.
        // SAFETY: the kernel is never unloaded, and it and the stream are of the arrays' device.
        // The framework reuses memory only in the order of that stream, as it does for its own
        // kernels.
        py.detach(|| unsafe {
            match (input, output) {
                (Some(input), Some(output)) => {
                    call.launch_fake_quantize(input, output, workspace, stream, options)
                }
                (Some(input), None) => {
                    call.launch_quantize(input, &parts, workspace, stream, options)
                }
                (None, Some(output)) => {
                    call.launch_dequantize(&parts, output, workspace, stream, options)
                }
                (None, None) => unreachable!("every operation has a wide tensor"),
            }
        })
    }
}

fn stride(memory: &ArrayMemory) -> usize {
    memory
        .row_stride
        .unwrap_or(memory.shape.last().copied().unwrap_or(1))
}

fn on_device(memory: &ArrayMemory) -> DeviceBuffer {
    DeviceBuffer::new(memory.bytes.start as u64, memory.bytes.len())
}
