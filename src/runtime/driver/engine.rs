//! Runs a GPU kernel on the host's buffers, by copying them to the device and back.

use narrowcast_ir::internal::Port;

use super::Module;
use crate::runtime::borrowed::{Borrowed, BorrowedMut};
use crate::runtime::engine::{Engine, Groups, Job, Survey};
use crate::schedule::gpu::{DeviceArray, LaunchCall, Plan, key_of, slot_of};
use crate::{Error, Result};

/// What the device's copy of an array has between its rows.
const GAP: u8 = 0xa5;

pub(crate) struct GpuEngine {
    pub plan: Plan,
    pub module: Box<dyn Module>,
}

/// Device memory that is freed when dropped.
pub(crate) struct Buffer<'a> {
    module: &'a dyn Module,
    address: u64,
    bytes: usize,
}

impl<'a> Buffer<'a> {
    pub fn new(module: &'a dyn Module, bytes: usize) -> Result<Self> {
        Ok(Self { module, address: if bytes == 0 { 0 } else { module.allocate(bytes)? }, bytes })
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
        // SAFETY: the buffer is allocated and large enough.
        if to.is_empty() { Ok(()) } else { unsafe { self.module.download(to, self.address + offset as u64) } }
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

    /// The way back, which leaves the array's gaps alone. No caller would see a stray write to ours, so it is an error.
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
            return Err(Error::Device("the kernel wrote between the rows of an output".into()));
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

impl Drop for Buffer<'_> {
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
    buffers: Vec<Buffer<'a>>,
    workspace: Buffer<'a>,
    _group_ends: Buffer<'a>,
}

impl GpuEngine {
    fn stage(&self, job: &Job) -> Result<Staged<'_>> {
        let (rows, columns) = (job.layout.rows() as u64, job.layout.columns() as u64);
        let (row_origin, column_origin) = job.origin;
        let mut call =
            LaunchCall { rows, columns, seed: job.seed, row_origin, column_origin, ..LaunchCall::default() };
        let ends: &[u8] =
            if let Some(Groups::Ends(ends)) = job.groups { bytemuck::cast_slice(ends) } else { &[] };
        let group_ends = Buffer::new(&*self.module, ends.len())?;
        group_ends.write(0, ends)?;
        call.groups = job.groups.map_or(1, |groups| groups.grouping().count as u64);
        let workspace = Buffer::new(&*self.module, self.plan.workspace_bytes(&call) as usize)?;
        (call.workspace, call.group_ends) = (workspace.address, group_ends.address);
        let mut buffers = Vec::new();
        for port in Port::all() {
            let (read, written, stride) =
                (job.reads[port.index()], job.writes[port.index()].shared(), job.strides[port.index()]);
            let buffer = Buffer::new(&*self.module, read.span().max(written.span()))?;
            if has_gaps(written) {
                buffer.write(0, &buffer.host_copy()?)?;
            } else {
                buffer.write_rows(read)?;
            }
            call.arrays[port.index()] = DeviceArray { address: buffer.address, stride: stride as u64 };
            buffers.push(buffer);
        }
        Ok(Staged { call, buffers, workspace, _group_ends: group_ends })
    }

    fn slots(&self, survey: &Survey) -> Vec<u64> {
        survey.0.iter().take(self.plan.tensor_keys.count.into()).map(|key| key.map_or(0, slot_of)).collect()
    }
}

impl Engine for GpuEngine {
    fn survey(&self, job: Job, survey: &mut Survey) -> Result<()> {
        let (staged, mut slots) = (self.stage(&job)?, self.slots(survey));
        staged.workspace.write(0, bytemuck::cast_slice(&slots))?;
        for launch in self.plan.survey_launches(&staged.call)? {
            // SAFETY: the launch is the plan's, and its buffers outlive the download, which waits for it.
            unsafe { self.module.launch(&launch, 0)? };
        }
        staged.workspace.read(0, bytemuck::cast_slice_mut(&mut slots))?;
        survey.0.iter_mut().zip(slots).for_each(|(key, slot)| *key = Some(key_of(slot)));
        Ok(())
    }

    fn run(&self, job: Job, survey: Option<&Survey>) -> Result<()> {
        let staged = self.stage(&job)?;
        let launches = match survey {
            Some(survey) => {
                staged.workspace.write(0, bytemuck::cast_slice(&self.slots(survey)))?;
                self.plan.surveyed_launches(&staged.call)?
            }
            None => self.plan.launches(&staged.call)?,
        };
        for launch in launches {
            // SAFETY: the launch is the plan's, and its buffers outlive the downloads, which wait for it.
            unsafe { self.module.launch(&launch, 0)? };
        }
        staged.buffers.iter().zip(job.writes).try_for_each(|(buffer, written)| buffer.read_rows(written))
    }
}
