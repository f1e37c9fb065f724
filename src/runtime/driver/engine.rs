//! Runs a GPU kernel on the host's buffers, by copying them to the device and back.
//!
//! The copies take longer than any kernel, so these calls do without the variants for small
//! tensors. That lets small cases check the code that large tensors get.

use narrowcast_ir::internal::Port;

use super::Module;
use crate::runtime::borrowed::{Borrowed, BorrowedMut};
use crate::runtime::engine::{Engine, Groups, Job, TensorReduction};
use crate::schedule::gpu::{
    DeviceArray, LaunchCall, PARTIALS, Plan, key_of, partials_start, slot_of,
};
use crate::{Error, Result};

/// The byte that fills the gaps between rows in the device's copy of an array.
const GAP: u8 = 0xa5;

pub(crate) struct GpuEngine {
    pub plan: Plan,
    pub module: Box<dyn Module>,
}

/// Device memory that is freed when dropped.
pub(crate) struct DeviceAllocation<'a> {
    module: &'a dyn Module,
    address: u64,
    bytes: usize,
}

impl<'a> DeviceAllocation<'a> {
    pub fn new(module: &'a dyn Module, bytes: usize) -> Result<Self> {
        Ok(Self {
            module,
            address: if bytes == 0 {
                0
            } else {
                module.allocate(bytes)?
            },
            bytes,
        })
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn write(&self, offset: usize, from: &[u8]) -> Result<()> {
        assert!(offset + from.len() <= self.bytes);
        if from.is_empty() {
            return Ok(());
        }
        // SAFETY: the buffer is allocated and large enough.
        unsafe { self.module.upload(self.address + offset as u64, from) }
    }

    pub fn read(&self, offset: usize, to: &mut [u8]) -> Result<()> {
        assert!(offset + to.len() <= self.bytes);
        if to.is_empty() {
            return Ok(());
        }
        // SAFETY: the buffer is allocated and large enough.
        unsafe { self.module.download(to, self.address + offset as u64) }
    }

    /// Copies an array of the buffer's size, without reading its gaps.
    fn write_rows(&self, from: Borrowed) -> Result<()> {
        if !has_gaps(from) {
            return self.write(0, from.row_from(0));
        }
        let mut copy = self.host_copy()?;
        for offset in from.row_starts() {
            let row = from.row_from(offset);
            copy[offset..][..row.len()].copy_from_slice(row);
        }
        self.write(0, &copy)
    }

    /// Copies an array back, leaving its gaps alone. A kernel's write to a gap of the device's copy
    /// is an error, since no caller would otherwise see it.
    fn read_rows(&self, mut to: BorrowedMut) -> Result<()> {
        if !has_gaps(to.shared()) {
            return self.read(0, to.row_from(0));
        }
        let mut copy = self.host_copy()?;
        self.read(0, &mut copy)?;
        for offset in to.shared().row_starts() {
            let row = to.row_from(offset);
            let copied = &mut copy[offset..][..row.len()];
            row.copy_from_slice(copied);
            copied.fill(GAP);
        }
        if copy.iter().any(|&byte| byte != GAP) {
            return Err(Error::Device(
                "the kernel wrote between the rows of an output".into(),
            ));
        }
        Ok(())
    }

    fn host_copy(&self) -> Result<Vec<u8>> {
        let mut copy =
            bytemuck::try_zeroed_vec(self.bytes).map_err(|()| Error::TooLarge(vec![self.bytes]))?;
        copy.fill(GAP);
        Ok(copy)
    }
}

fn has_gaps(array: Borrowed) -> bool {
    array.row_from(0).len() < array.span()
}

impl Drop for DeviceAllocation<'_> {
    fn drop(&mut self) {
        if self.bytes > 0 {
            // SAFETY: the buffer owns the memory, and `free` waits for the default stream.
            unsafe { self.module.free(self.address) }
        }
    }
}

/// A job's buffers on the device.
struct Staged<'a> {
    call: LaunchCall,
    buffers: Vec<DeviceAllocation<'a>>,
    workspace: DeviceAllocation<'a>,
    _group_ends: DeviceAllocation<'a>,
}

impl GpuEngine {
    fn stage(&self, job: &Job) -> Result<Staged<'_>> {
        let rows = job.layout.rows() as u64;
        let columns = job.layout.columns() as u64;
        let (row_origin, column_origin) = job.origin;
        let mut call = LaunchCall {
            rows,
            columns,
            seed: job.seed,
            row_origin,
            column_origin,
            ..LaunchCall::default()
        };
        let ends: &[u8] = if let Some(Groups::Ends(ends)) = job.groups {
            bytemuck::cast_slice(ends)
        } else {
            &[]
        };
        let group_ends = DeviceAllocation::new(&*self.module, ends.len())?;
        group_ends.write(0, ends)?;
        call.groups = job
            .groups
            .map_or(1, |groups| groups.grouping().count as u64);
        let workspace =
            DeviceAllocation::new(&*self.module, self.plan.workspace_bytes(&call) as usize)?;
        (call.workspace, call.group_ends) = (workspace.address, group_ends.address);
        let mut buffers = Vec::new();
        for port in Port::all() {
            let read = job.reads[port.index()];
            let written = job.writes[port.index()].shared();
            let stride = job.strides[port.index()];
            let buffer = DeviceAllocation::new(&*self.module, read.span().max(written.span()))?;
            if has_gaps(written) {
                buffer.write(0, &buffer.host_copy()?)?;
            } else {
                buffer.write_rows(read)?;
            }
            call.arrays[port.index()] = DeviceArray {
                address: buffer.address,
                stride: stride as u64,
            };
            buffers.push(buffer);
        }
        Ok(Staged {
            call,
            buffers,
            workspace,
            _group_ends: group_ends,
        })
    }

    /// Puts the keys that earlier pieces of the tensor have given into the workspace.
    fn write_keys(&self, workspace: &DeviceAllocation, reduction: &TensorReduction) -> Result<()> {
        let keys = reduction.0.iter().take(self.plan.tensor_keys.count.into());
        if self.plan.has_partials {
            let partials =
                Vec::from_iter(keys.flat_map(|key| [key.unwrap_or(0); PARTIALS as usize]));
            workspace.write(partials_offset(workspace), bytemuck::cast_slice(&partials))
        } else {
            let slots = Vec::from_iter(keys.map(|key| key.map_or(0, slot_of)));
            workspace.write(0, bytemuck::cast_slice(&slots))
        }
    }

    /// Takes in the keys that a reduction has left in the workspace.
    fn read_keys(
        &self,
        workspace: &DeviceAllocation,
        reduction: &mut TensorReduction,
    ) -> Result<()> {
        let count = self.plan.tensor_keys.count.into();
        if self.plan.has_partials {
            let mut partials = vec![[0_u32; PARTIALS as usize]; count];
            workspace.read(
                partials_offset(workspace),
                bytemuck::cast_slice_mut(&mut partials),
            )?;
            for (key, partials) in reduction.0.iter_mut().zip(partials) {
                *key = partials.into_iter().chain(*key).max();
            }
        } else {
            let mut slots = vec![0; count];
            workspace.read(0, bytemuck::cast_slice_mut(&mut slots))?;
            for (key, slot) in reduction.0.iter_mut().zip(slots) {
                *key = Some(key_of(slot));
            }
        }
        Ok(())
    }
}

fn partials_offset(workspace: &DeviceAllocation) -> usize {
    (partials_start(workspace.address, 0) - workspace.address) as usize
}

impl Engine for GpuEngine {
    fn reduce_tensor(&self, job: Job, reduction: &mut TensorReduction) -> Result<()> {
        let staged = self.stage(&job)?;
        self.write_keys(&staged.workspace, reduction)?;
        for launch in self.plan.without_small().reduction_launches(&staged.call)? {
            // SAFETY: the launch is the plan's, and its buffers outlive the download, which waits
            // for it.
            unsafe { self.module.launch(&launch, 0)? };
        }
        self.read_keys(&staged.workspace, reduction)
    }

    fn run(&self, job: Job, reduction: Option<&TensorReduction>) -> Result<()> {
        let staged = self.stage(&job)?;
        let plan = self.plan.without_small();
        let launches = match reduction {
            Some(reduction) => {
                self.write_keys(&staged.workspace, reduction)?;
                plan.launches_after_reduction(&staged.call)?
            }
            None => plan.launches(&staged.call)?,
        };
        for launch in launches {
            // SAFETY: the launch is the plan's, and its buffers outlive the downloads, which wait
            // for it.
            unsafe { self.module.launch(&launch, 0)? };
        }
        staged
            .buffers
            .iter()
            .zip(job.writes)
            .try_for_each(|(buffer, written)| buffer.read_rows(written))
    }
}
