//! Times a kernel, beside the speed of only moving its bytes.

mod data;
mod device;
mod limit;
mod race;
mod workload;

use std::time::Instant;

use bytesize::ByteSize;
use narrowcast_ir::internal::Signature;

pub(crate) use self::data::{BenchInputs, Distribution};
pub(crate) use self::device::race as race_on_device;
use self::race::Race;
use self::workload::Workload;
use super::probe::{Frame, KernelSource, RowGroups};
use crate::{Kernel, RunOptions};

/// Far beyond any cache, so a larger tensor would show nothing new.
pub(crate) const MAX_SIZE: ByteSize = ByteSize::gib(16);

#[derive(Debug, thiserror::Error)]
pub(crate) enum BenchError {
    #[error("the buffers take {0}, which this machine cannot give: lower --size")]
    HostMemory(ByteSize),
    #[error("the buffers take {needed}, and the device has {free} free: lower --size")]
    DeviceMemory { needed: ByteSize, free: ByteSize },
    #[error(transparent)]
    Kernel(#[from] crate::Error),
}

/// What a benchmark found. The fields are the keys of `--json`.
#[derive(serde::Serialize)]
pub(crate) struct BenchReport {
    pub recipe: String,
    pub op: &'static str,
    pub input: &'static str,
    pub scale_layout: &'static str,
    pub outputs: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<u64>,
    pub data: Distribution,
    pub backend: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    pub threads: usize,
    pub rows: usize,
    pub columns: usize,
    pub bytes: usize,
    pub bytes_read: usize,
    pub bytes_written: usize,
    pub rounds: usize,
    pub microseconds: f64,
    pub gb_per_s: f64,
    pub limit_gb_per_s: f64,
    pub limit_loop: String,
    pub ratio: f64,
    pub compile_ms: f64,
}

/// The bytes that a call reads, and those that it writes.
pub(crate) fn traffic(kernel: &Kernel, frame: &Frame) -> crate::Result<[usize; 2]> {
    let outlines = frame.outlines(kernel)?;
    Ok([false, true].map(|is_written| {
        let own = outlines.iter().filter(|own| own.is_written == is_written);
        own.map(|own| own.byte_count()).sum()
    }))
}

/// Compiles or loads the kernel, and times it on all threads of rayon's pool or on its GPU. There,
/// `in_graph` launches it from a graph.
pub(crate) fn run(
    source: &KernelSource,
    frame: &Frame,
    contents: &BenchInputs,
    in_graph: bool,
    options: &RunOptions,
) -> Result<BenchReport, BenchError> {
    let threads = rayon::current_num_threads();

    // Starting a driver is no part of compiling.
    let device = source.backend().device()?;
    let start = Instant::now();
    let kernel = source.kernel()?;
    let compile_ms = start.elapsed().as_secs_f64() * 1e3;

    let Signature {
        recipe,
        operation,
        input,
        outputs,
        ..
    } = kernel.signature();
    let [rows, columns] = frame.shape;
    let bytes = rows * columns * input.size();
    let [bytes_read, bytes_written] = traffic(&kernel, frame)?;
    let race = match device {
        Some(device) => device::race(&kernel, device, frame, contents, in_graph, options)?,
        None => Race::run(
            Workload::new(&kernel, frame, contents, options)?,
            threads,
            options,
        )?,
    };
    Ok(BenchReport {
        recipe: recipe.name().to_owned(),
        op: operation.name(),
        input: input.name(),
        scale_layout: kernel.spec().scale_layout.name(),
        outputs: outputs.name(),
        groups: frame.groups.as_ref().map(|groups| match groups {
            RowGroups::Stack(count) => *count as u64,
            RowGroups::Ends(ends) => ends.len() as u64,
        }),
        data: contents.data,
        backend: kernel.backend().name(),
        device: device
            .map(|device| device.describe())
            .transpose()?
            .map(|device| device.name),
        threads,
        rows,
        columns,
        bytes,
        bytes_read,
        bytes_written,
        rounds: race.rounds,
        microseconds: race.kernel_seconds * 1e6,
        gb_per_s: bytes as f64 / race.kernel_seconds / 1e9,
        limit_gb_per_s: bytes as f64 / race.limit_seconds / 1e9,
        limit_loop: race.limit_loop,
        ratio: race.limit_seconds / race.kernel_seconds,
        compile_ms,
    })
}
