//! GPU kernels after they are compiled: their code, and the devices that run it.

mod api;
mod cuda;
mod device;
mod engine;
mod hip;
mod library;
mod queue;

use std::sync::Arc;

pub(crate) use device::Device;
pub(crate) use engine::GpuEngine;
pub(crate) use library::backend_of;
#[cfg(feature = "cli")]
pub(crate) use {api::Description, engine::DeviceAllocation, queue::Queue};

use crate::schedule::gpu::{Launch, Plan};
use crate::{Chip, Result};

/// A kernel's code for one chip, and how to launch it.
#[derive(Clone, Debug)]
pub(crate) struct ChipCode {
    pub chip: Chip,
    pub plan: Plan,
    /// PTX text, or an AMD code object.
    pub code: Arc<[u8]>,
}

/// A kernel that is loaded on a device, with that device's memory. Addresses are the device's.
pub(crate) trait Module: Send + Sync {
    /// Memory with any content, aligned to at least 256 bytes. `bytes` is not 0.
    fn allocate(&self, bytes: usize) -> Result<u64>;

    /// # Safety
    ///
    /// The address must come from `allocate`, and nothing may use the memory afterwards.
    unsafe fn free(&self, address: u64);

    /// # Safety
    ///
    /// As many bytes from `to` on must be allocated.
    unsafe fn upload(&self, to: u64, from: &[u8]) -> Result<()>;

    /// Waits for the default stream first.
    ///
    /// # Safety
    ///
    /// As many bytes from `from` on must be allocated.
    unsafe fn download(&self, to: &mut [u8], from: u64) -> Result<()>;

    /// Queues a launch, without allocating or waiting. Stream 0 is the default one.
    ///
    /// # Safety
    ///
    /// The launch must come from the kernel's plan, for a call whose buffers stay allocated until
    /// it has run.
    unsafe fn launch(&self, launch: &Launch, stream: usize) -> Result<()>;

    /// Queues the zeroing of some bytes, without allocating or waiting if the device has streams.
    ///
    /// # Safety
    ///
    /// The bytes must stay allocated until that has run.
    unsafe fn zero(&self, address: u64, bytes: usize, _stream: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.upload(address, &vec![0; bytes]) }
    }

    /// The real device, if there is one.
    fn device(&self) -> Option<Device> {
        None
    }
}
