//! Queueing a kernel on the caller's device memory and stream.

use narrowcast_ir::internal::Port;
use narrowcast_ir::{Dtype, Operation};

use super::{DeviceBuffer, DeviceTensor, Stream};
use crate::layout::Grouping;
use crate::runtime::driver::GpuEngine;
use crate::runtime::extras::Extras;
use crate::runtime::kernel::{checked_stride, expect_same_shape};
use crate::schedule::gpu::{DeviceArray, LaunchCall, MAX_GPU_ELEMENTS, SLOT_BYTES};
use crate::{Error, Kernel, Layout, Parts, Result, RunOptions};

const END_BYTES: usize = size_of::<u32>();
const SEED_BYTES: usize = size_of::<u64>();

/// Launching, for kernels of [`Backend::Cuda`](crate::Backend::Cuda) and
/// [`Backend::Hip`](crate::Backend::Hip).
///
/// A launch queues at most 16 GPU functions and returns. It allocates nothing and waits for
/// nothing, so a graph can capture it. Sizes and types are checked as on the host, and a launch
/// that is refused has queued nothing.
impl Kernel {
    /// Starts a launch that has more arguments than the kernel's own methods take.
    pub fn device_call(&self) -> DeviceCall<'_> {
        DeviceCall {
            kernel: self,
            groups: None,
            seed: None,
            extras: Extras::new(),
        }
    }

    /// The scratch memory that a launch needs for a tensor of this shape; often 0. It may hold
    /// anything, and must be aligned to 8 bytes.
    pub fn workspace_bytes(&self, shape: &[usize]) -> Result<usize> {
        self.device_call().workspace_bytes(shape)
    }

    /// Queues what [`quantize_into`](Self::quantize_into) does.
    ///
    /// ```no_run
    /// use narrowcast::{Backend, DeviceBuffer, DeviceTensor, Dtype, Kernel, Operation};
    /// use narrowcast::{Parts, Recipe, RunOptions, Stream};
    /// # fn allocate(bytes: usize) -> DeviceBuffer { DeviceBuffer::new(0, bytes) }
    /// # let (x, raw_stream) = (DeviceBuffer::EMPTY, std::ptr::null_mut());
    ///
    /// let recipe = Recipe::preset("mxfp8")?;
    /// let compile = |operation| {
    ///     Kernel::builder(&recipe, operation, Dtype::Bf16).backend(Backend::Cuda).compile()
    /// };
    /// let quantize = compile(Operation::Quantize)?;
    /// let dequantize = compile(Operation::Dequantize)?;
    ///
    /// // `x`, `raw_stream` and `allocate` are the caller's, from any CUDA library.
    /// let shape = [4096, 7168];
    /// let input = DeviceTensor::new(x, Dtype::Bf16, &shape)?;
    /// let restored = DeviceTensor::new(allocate(x.bytes()), Dtype::Bf16, &shape)?;
    /// let mut parts = Parts::new();
    /// for (part, grid) in quantize.layout(&shape)?.parts() {
    ///     parts = parts.with(part, allocate(grid.bytes()));
    /// }
    /// // Launches on one stream run in turn, so they can share a workspace.
    /// let bytes = quantize.workspace_bytes(&shape)?.max(dequantize.workspace_bytes(&shape)?);
    /// let workspace = allocate(bytes);
    /// let stream = Stream::from_raw(raw_stream);
    /// let options = RunOptions::new();
    ///
    /// // SAFETY: the kernels and the buffers outlive the work, and nothing else uses the buffers.
    /// unsafe {
    ///     quantize.launch_quantize(input, &parts, workspace, stream, &options)?;
    ///     dequantize.launch_dequantize(&parts, restored, workspace, stream, &options)?;
    /// }
    /// # Ok::<(), narrowcast::Error>(())
    /// ```
    ///
    /// # Safety
    ///
    /// The stream must belong to the kernel's context, and each buffer must be memory that its
    /// device can use. Until the work has run, and for as long as a graph that captured it may run,
    /// the kernel and the buffers must live. Meanwhile nothing else may write the inputs, or use
    /// the outputs or the workspace, which must overlap no other buffer.
    pub unsafe fn launch_quantize(
        &self,
        input: DeviceTensor,
        parts: &Parts<DeviceBuffer>,
        workspace: DeviceBuffer,
        stream: Stream,
        options: &RunOptions,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.device_call()
                .launch_quantize(input, parts, workspace, stream, options)
        }
    }

    /// Queues what [`dequantize_into`](Self::dequantize_into) does.
    /// [`launch_quantize`](Self::launch_quantize) has an example.
    ///
    /// # Safety
    ///
    /// As for [`launch_quantize`](Self::launch_quantize).
    pub unsafe fn launch_dequantize(
        &self,
        parts: &Parts<DeviceBuffer>,
        output: DeviceTensor,
        workspace: DeviceBuffer,
        stream: Stream,
        options: &RunOptions,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.device_call()
                .launch_dequantize(parts, output, workspace, stream, options)
        }
    }

    /// Queues what [`fake_quantize_into`](Self::fake_quantize_into) does. [`DeviceCall`] has an
    /// example.
    ///
    /// # Safety
    ///
    /// As for [`launch_quantize`](Self::launch_quantize).
    pub unsafe fn launch_fake_quantize(
        &self,
        input: DeviceTensor,
        output: DeviceTensor,
        workspace: DeviceBuffer,
        stream: Stream,
        options: &RunOptions,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.device_call()
                .launch_fake_quantize(input, output, workspace, stream, options)
        }
    }

    /// The device's side of a GPU kernel.
    pub(crate) fn launcher(&self) -> Result<&GpuEngine> {
        (self.engine() as &dyn std::any::Any)
            .downcast_ref()
            .ok_or_else(|| Error::Launch(format!("the {} back end is no GPU", self.backend())))
    }
}

/// A [`Call`](crate::Call) on device memory. [`Kernel::device_call`] starts one, and it may be
/// launched many times.
///
/// ```no_run
/// use narrowcast::{Backend, DeviceBuffer, DeviceTensor, Dtype, Kernel, Operation};
/// use narrowcast::{RunOptions, Stream, recipe};
/// # fn allocate(bytes: usize) -> DeviceBuffer { DeviceBuffer::new(0, bytes) }
/// # let [gate, up, out] = [DeviceBuffer::EMPTY; 3];
///
/// let recipe = recipe! {
///     recipe gated { input up per element, x: input * up, format: e4m3, output seen per tensor = tensor.amax }
/// };
/// let builder = Kernel::builder(&recipe, Operation::FakeQuantize, Dtype::Bf16);
/// let kernel = builder.backend(Backend::Cuda).compile()?;
///
/// // `gate`, `up`, `out` and `allocate` are the caller's.
/// let shape = [4096, 2048];
/// let matrix = |buffer| DeviceTensor::new(buffer, Dtype::Bf16, &shape);
/// let seen = DeviceTensor::new(allocate(4), Dtype::F32, &[])?;
/// let call = kernel.device_call().input("up", matrix(up)?).output("seen", seen);
/// let workspace = allocate(call.workspace_bytes(&shape)?);
/// let options = RunOptions::new();
///
/// // SAFETY: the kernel and the buffers outlive the work, and nothing else uses the buffers.
/// unsafe {
///     call.launch_fake_quantize(matrix(gate)?, matrix(out)?, workspace, Stream::DEFAULT, &options)?;
/// }
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct DeviceCall<'a> {
    kernel: &'a Kernel,
    groups: Option<DeviceGroups>,
    seed: Option<DeviceBuffer>,
    extras: Extras<'a, DeviceTensor<'a>>,
}

#[derive(Clone, Copy, Debug)]
enum DeviceGroups {
    Stack(usize),
    Ends(DeviceBuffer),
}

/// A call, and the sizes of its arrays.
struct Arrays {
    call: LaunchCall,
    bytes: [usize; Port::COUNT],
}

impl<'a> DeviceCall<'a> {
    /// Gives the recipe's input of this name.
    pub fn input(self, name: &'a str, tensor: DeviceTensor<'a>) -> Self {
        self.extra(name, false, tensor)
    }

    /// Gives the recipe's output of this name its buffer.
    pub fn output(self, name: &'a str, tensor: DeviceTensor<'a>) -> Self {
        self.extra(name, true, tensor)
    }

    fn extra(mut self, name: &'a str, is_output: bool, tensor: DeviceTensor<'a>) -> Self {
        self.extras.give(self.kernel, name, is_output, tensor);
        self
    }

    /// As [`Call::stack`](crate::Call::stack).
    pub fn stack(self, matrices: usize) -> Self {
        Self {
            groups: Some(DeviceGroups::Stack(matrices)),
            ..self
        }
    }

    /// As [`Call::group_ends`](crate::Call::group_ends), with a `u32` for each group in the
    /// device's memory. The host never reads them, so earlier work on the stream may write them,
    /// and a graph sees new ones each time it runs. Each end is clamped between the previous one
    /// and the number of rows, and the last is taken to be that number.
    pub fn group_ends(self, ends: DeviceBuffer) -> Self {
        Self {
            groups: Some(DeviceGroups::Ends(ends)),
            ..self
        }
    }

    /// Takes the seed of stochastic rounding from a `u64` in the device's memory. It is read when
    /// the work runs, so a graph that changes it draws new bits each time. A seed in the
    /// [`RunOptions`] is added to it, so that several launches can share one word.
    pub fn seed(self, seed: DeviceBuffer) -> Self {
        Self {
            seed: Some(seed),
            ..self
        }
    }

    /// The sizes of the parts for a tensor of this shape.
    pub fn layout(&self, shape: &[usize]) -> Result<Layout> {
        let grouping = |groups| match groups {
            DeviceGroups::Stack(count) => Ok(Grouping {
                count,
                is_stack: true,
            }),
            DeviceGroups::Ends(DeviceBuffer { bytes, .. }) if !bytes.is_multiple_of(END_BYTES) => {
                Err(Error::Groups(format!(
                    "each end takes {END_BYTES} bytes, but their buffer has {bytes}"
                )))
            }
            DeviceGroups::Ends(ends) => Ok(Grouping {
                count: ends.bytes / END_BYTES,
                is_stack: false,
            }),
        };
        self.kernel
            .checked_layout(shape, self.groups.map(grouping).transpose()?)
    }

    /// How many values the recipe's input or output of this name has for a tensor of this shape.
    pub fn values(&self, name: &str, shape: &[usize]) -> Result<usize> {
        self.kernel.extra_values(name, &self.layout(shape)?)
    }

    /// As [`Kernel::workspace_bytes`].
    pub fn workspace_bytes(&self, shape: &[usize]) -> Result<usize> {
        let call = self.new_call(&self.layout(shape)?)?;
        let bytes = self.kernel.launcher()?.plan.workspace_bytes(&call);
        bytes
            .try_into()
            .map_err(|_| Error::TooLarge(shape.to_vec()))
    }

    /// As [`Kernel::launch_quantize`].
    ///
    /// # Safety
    ///
    /// As there. The recipe's inputs and outputs, the groups' ends and the seed are among the buffers.
    pub unsafe fn launch_quantize(
        &self,
        input: DeviceTensor,
        parts: &Parts<DeviceBuffer>,
        workspace: DeviceBuffer,
        stream: Stream,
        options: &RunOptions,
    ) -> Result<()> {
        self.kernel.expect_operation(Operation::Quantize)?;
        let mut arrays = self.arrays(input.view.shape, Some(parts))?;
        arrays.set_wide(Port::Input, input, self.kernel.signature().input)?;
        // SAFETY: the caller's promise.
        unsafe { self.queue(arrays, workspace, stream, options) }
    }

    /// As [`Kernel::launch_dequantize`].
    ///
    /// # Safety
    ///
    /// As for [`launch_quantize`](Self::launch_quantize).
    pub unsafe fn launch_dequantize(
        &self,
        parts: &Parts<DeviceBuffer>,
        output: DeviceTensor,
        workspace: DeviceBuffer,
        stream: Stream,
        options: &RunOptions,
    ) -> Result<()> {
        self.kernel.expect_operation(Operation::Dequantize)?;
        let mut arrays = self.arrays(output.view.shape, Some(parts))?;
        arrays.set_wide(Port::Output, output, self.kernel.signature().output)?;
        // SAFETY: the caller's promise.
        unsafe { self.queue(arrays, workspace, stream, options) }
    }

    /// As [`Kernel::launch_fake_quantize`].
    ///
    /// # Safety
    ///
    /// As for [`launch_quantize`](Self::launch_quantize).
    pub unsafe fn launch_fake_quantize(
        &self,
        input: DeviceTensor,
        output: DeviceTensor,
        workspace: DeviceBuffer,
        stream: Stream,
        options: &RunOptions,
    ) -> Result<()> {
        self.kernel.expect_operation(Operation::FakeQuantize)?;
        expect_same_shape(input.view.shape, output.view.shape)?;
        let mut arrays = self.arrays(input.view.shape, None)?;
        arrays.set_wide(Port::Input, input, self.kernel.signature().input)?;
        arrays.set_wide(Port::Output, output, self.kernel.signature().output)?;
        // SAFETY: the caller's promise.
        unsafe { self.queue(arrays, workspace, stream, options) }
    }

    fn new_call(&self, layout: &Layout) -> Result<LaunchCall> {
        let rows = layout.rows() as u64;
        let columns = layout.columns() as u64;
        if rows * columns > MAX_GPU_ELEMENTS {
            return Err(Error::GpuLimit(format!(
                "{rows} x {columns} is more than 2^48 elements"
            )));
        }
        let groups = match self.groups {
            None => 1,
            Some(DeviceGroups::Stack(count)) => count,
            Some(DeviceGroups::Ends(ends)) => ends.bytes / END_BYTES,
        };
        Ok(LaunchCall {
            rows,
            columns,
            groups: groups as u64,
            ..LaunchCall::default()
        })
    }

    /// The call with all its arrays but the wide tensors.
    fn arrays(&self, shape: &[usize], parts: Option<&Parts<DeviceBuffer>>) -> Result<Arrays> {
        let kernel = self.kernel;
        let layout = self.layout(shape)?;
        let mut extras = self.extras;
        let extras = extras.checked()?;
        parts.map_or(Ok(()), |parts| {
            parts.check_sizes(&layout, |buffer| buffer.bytes)
        })?;
        let mut arrays = Arrays {
            call: self.new_call(&layout)?,
            bytes: [0; Port::COUNT],
        };
        if let Some(DeviceGroups::Ends(ends)) = self.groups {
            arrays.call.group_ends = aligned_address(ends, END_BYTES as u64, "the groups' ends")?;
        }
        if let Some(seed) = self.seed {
            arrays.call.device_seed = self.seed_address(seed)?;
        }
        for &(port, placement) in kernel.placements() {
            let (buffer, stride) = match port {
                Port::Part(part) => (
                    parts.and_then(|parts| parts.get(part)).copied(),
                    placement.grid(layout.rows(), layout.columns()).row_bytes(),
                ),
                Port::Extra(number) => {
                    let given = extras[number];
                    let stride = kernel.extra_stride(
                        number,
                        given.map(|given| given.view),
                        shape,
                        &layout,
                    )?;
                    (given.map(|given| given.buffer), stride)
                }
                _ => (None, 0),
            };
            if let Some(buffer) = buffer {
                arrays.set(port, buffer, stride)?;
                // A strided tensor's buffer may go on past its last value.
                arrays.bytes[port.index()] = layout.array(port).map_or(0, |grid| grid.bytes());
            }
        }
        Ok(arrays)
    }

    fn seed_address(&self, seed: DeviceBuffer) -> Result<u64> {
        let cause = if seed.bytes != SEED_BYTES {
            format!(
                "a seed takes {SEED_BYTES} bytes, but its buffer has {}",
                seed.bytes
            )
        } else if self.kernel.is_stochastic() && self.kernel.spec().is_version_1 {
            "a kernel that is stored in version 1 reads no seed from the device; compile it again"
                .to_owned()
        } else {
            return aligned_address(seed, SEED_BYTES as u64, "the seed");
        };
        Err(Error::Launch(cause))
    }

    unsafe fn queue(
        &self,
        Arrays { mut call, bytes }: Arrays,
        workspace: DeviceBuffer,
        stream: Stream,
        options: &RunOptions,
    ) -> Result<()> {
        let GpuEngine { plan, module } = self.kernel.launcher()?;
        if call.rows * call.columns == 0 {
            // An empty tensor still has a global scale, outputs of its own and, with groups,
            // padding.
            let mut written = Port::all()
                .filter(|&port| self.kernel.spec().writes(port) && bytes[port.index()] > 0);
            // SAFETY: the buffer has so many bytes, and the caller keeps it.
            let zero =
                |at: usize| unsafe { module.zero(call.arrays[at].address, bytes[at], stream.0) };
            return written.try_for_each(|port| zero(port.index()));
        }
        let needed = plan.workspace_bytes(&call);
        if needed > 0 {
            let bytes = workspace.bytes;
            if (bytes as u64) < needed {
                return Err(Error::Launch(format!(
                    "the workspace has {bytes} bytes, and needs {needed}"
                )));
            }
            call.workspace = aligned_address(workspace, SLOT_BYTES, "the workspace")?;
        }
        call.seed = options.seed_for(self.kernel.is_stochastic() && self.seed.is_none());
        (call.row_origin, call.column_origin) = options.origin;
        // SAFETY: the launches are the plan's, for buffers that are large enough and that the
        // caller keeps.
        plan.launches(&call)?
            .into_iter()
            .try_for_each(|launch| unsafe { module.launch(&launch, stream.0) })
    }
}

impl Arrays {
    fn set(&mut self, port: Port, buffer: DeviceBuffer, stride: usize) -> Result<()> {
        self.call.arrays[port.index()] = DeviceArray {
            address: checked_address(buffer)?,
            stride: stride as u64,
        };
        Ok(())
    }

    fn set_wide(&mut self, port: Port, tensor: DeviceTensor, expected: Dtype) -> Result<()> {
        self.set(port, tensor.buffer, checked_stride(tensor.view, expected)?)
    }
}

fn aligned_address(buffer: DeviceBuffer, alignment: u64, what: &str) -> Result<u64> {
    if !buffer.address.is_multiple_of(alignment) {
        return Err(Error::Launch(format!(
            "the address of {what} is not aligned to {alignment} bytes"
        )));
    }
    checked_address(buffer)
}

/// A buffer's address, checked as far as the host can: a GPU fault would ruin the caller's context.
fn checked_address(DeviceBuffer { address, bytes }: DeviceBuffer) -> Result<u64> {
    if bytes > 0 && (address == 0 || address.checked_add(bytes as u64).is_none()) {
        return Err(Error::Launch(format!(
            "a buffer of {bytes} bytes cannot start at {address:#x}"
        )));
    }
    Ok(address)
}
