//! Runs a chip's GPU module on the host, one thread at a time, and checks what a GPU would let pass
//! in silence.

mod block;
mod editor;
mod memory;
mod models;
mod program;
mod rewrite;
mod shared;
#[cfg(test)]
mod tests;
mod thread;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use narrowcast_ir::internal::on_spare_stack;

use self::memory::Memory;
use self::program::HostCode;
use super::driver::{GpuEngine, Module};
use super::engine::Engine;
use crate::chip::Vendor;
use crate::emit::mlir::gpu;
use crate::schedule::gpu::{Entry, GpuKernel, Launch};
use crate::spec::Spec;
use crate::{Chip, Error, Result};

/// A prime, so that its multiples visit every block of a grid once.
const BLOCK_STEP: u128 = (1 << 61) - 1;

/// Gives the GPU module that holds one entry, as text.
type Text = Box<dyn Fn(Entry) -> Result<String> + Send + Sync>;

struct Emulator {
    chip: Chip,
    text: Text,
    /// The vendor's passes, down to the `llvm` dialect.
    lowering: String,
    /// Each entry's host code, compiled at its first launch since a call needs few entries.
    programs: Mutex<HashMap<Entry, Arc<HostCode>>>,
    memory: Mutex<Memory>,
}

pub(super) fn compile(spec: &Spec, chip: Chip) -> Result<Box<dyn Engine>> {
    let kernel = GpuKernel::new(spec, chip)?;
    Ok(Box::new(GpuEngine {
        plan: kernel.plan.clone(),
        module: Box::new(Emulator::of(kernel, chip)),
    }))
}

impl Emulator {
    fn of(kernel: GpuKernel, chip: Chip) -> Self {
        Self::new(
            chip,
            gpu::lowering(chip),
            Box::new(move |entry| Ok(gpu::text(&[kernel.function(entry)?], chip))),
        )
    }

    fn new(chip: Chip, lowering: String, text: Text) -> Self {
        Self {
            chip,
            text,
            lowering,
            programs: Mutex::default(),
            memory: Mutex::default(),
        }
    }

    fn program(&self, entry: Entry) -> Result<Arc<HostCode>> {
        let mut programs = self.programs.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(program) = programs.get(&entry) {
            return Ok(Arc::clone(program));
        }
        let text = on_spare_stack(|| (self.text)(entry))?;
        let program = HostCode::compile(&text, &self.lowering, &entry.symbol(), self.chip)?;
        Ok(Arc::clone(
            programs.entry(entry).or_insert(Arc::new(program)),
        ))
    }

    fn memory(&self) -> std::sync::MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run(&self, launch: &Launch, blocks: impl Iterator<Item = [u32; 3]>) -> Result<()> {
        let program = self.program(launch.entry)?;
        // The copy shares the allocations, and leaves other threads free to make their own.
        let memory = self.memory().clone();
        check_limits(launch, &program, self.chip)
            .and_then(|()| block::run(&program, self.chip, &memory, launch, blocks))
            .map_err(|fault| {
                Error::Device(format!(
                    "{} on {}: {fault}",
                    launch.entry.symbol(),
                    self.chip
                ))
            })
    }
}

/// Refuses what the vendor's driver would.
fn check_limits(launch: &Launch, program: &HostCode, chip: Chip) -> Result<(), String> {
    let Launch {
        blocks, threads, ..
    } = *launch;
    let most_threads = program.most_threads.min(1024);
    if !(1..=most_threads).contains(&threads) {
        return Err(format!(
            "a block has {threads} threads, but the kernel takes 1 to {most_threads}"
        ));
    }
    let (widest, most_shared) = match chip.vendor() {
        Vendor::Nvidia => (u32::MAX / 2, 48 << 10),
        Vendor::Amd => (u32::MAX / threads, 64 << 10),
    };
    if blocks
        .iter()
        .zip([widest, 65535, 65535])
        .any(|(extent, most)| !(1..=most).contains(extent))
    {
        return Err(format!(
            "a grid of {blocks:?} blocks is past the driver's limits"
        ));
    }
    match program
        .shared
        .iter()
        .map(|array| array.bytes)
        .sum::<usize>()
    {
        bytes if bytes > most_shared => Err(format!(
            "{bytes} bytes of shared memory are over {most_shared}"
        )),
        _ => Ok(()),
    }
}

/// Every block of a grid, in an order that a kernel is unlikely to count on.
fn scrambled(grid: [u32; 3]) -> impl Iterator<Item = [u32; 3]> {
    let [width, height, depth] = grid.map(u128::from);
    let count = width * height * depth;
    (0..count).map(move |turn| {
        let index = (turn * BLOCK_STEP + count / 2) % count;
        [
            index % width,
            index / width % height,
            index / width / height,
        ]
        .map(|position| position as u32)
    })
}

impl Module for Emulator {
    fn allocate(&self, bytes: usize) -> Result<u64> {
        let allocation = memory::Allocation::junk(bytes).map_err(Error::Device)?;
        Ok(self.memory().insert(allocation))
    }

    unsafe fn free(&self, address: u64) {
        self.memory().remove(address);
    }

    unsafe fn upload(&self, to: u64, from: &[u8]) -> Result<()> {
        let to = self.memory().find(to, from.len()).map_err(Error::Device)?;
        // SAFETY: the bytes are within an allocation, which the caller keeps.
        unsafe { to.copy_from_nonoverlapping(from.as_ptr(), from.len()) };
        Ok(())
    }

    unsafe fn download(&self, to: &mut [u8], from: u64) -> Result<()> {
        let from = self.memory().find(from, to.len()).map_err(Error::Device)?;
        // SAFETY: the bytes are within an allocation, which the caller keeps.
        unsafe { from.copy_to_nonoverlapping(to.as_mut_ptr(), to.len()) };
        Ok(())
    }

    unsafe fn launch(&self, launch: &Launch, _stream: usize) -> Result<()> {
        self.run(launch, scrambled(launch.blocks))
    }
}
