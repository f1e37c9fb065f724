//! A GPU kernel on arrays that stay on its device, beside a copy that moves as many bytes there.

use std::time::{Duration, Instant};

use bytesize::ByteSize;

use super::BenchError;
use super::data::BenchInputs;
use super::race::Race;
use crate::analysis::probe::{DevicePlacement, Frame, Resident};
use crate::runtime::driver::{Device, DeviceAllocation, Queue};
use crate::{Kernel, RunOptions, Stream};

/// Calls take turns on several sets of arrays, so that together they exceed any GPU's cache.
const ROTATED_BYTES: usize = 768 << 20;
const MAX_SETS: usize = 64;
/// A batch lasts at least this long, so that the wait at its end does not show.
const MIN_BATCH: Duration = Duration::from_millis(10);
const ROUNDS: usize = 15;

/// With `in_graph`, both are launched from a graph, which leaves out the host's share of a call.
pub(crate) fn race(
    kernel: &Kernel,
    device: Device,
    frame: &Frame,
    contents: &BenchInputs,
    in_graph: bool,
    options: &RunOptions,
) -> Result<Race, BenchError> {
    let traffic: usize = super::traffic(kernel, frame)?.iter().sum();
    let sets = ROTATED_BYTES.div_ceil(traffic).min(MAX_SETS);
    let half = traffic / 2;
    let [needed, free] =
        [2 * sets * traffic, device.free_bytes()?].map(|bytes| ByteSize(bytes as u64));
    if needed > free {
        return Err(BenchError::DeviceMemory { needed, free });
    }

    let module = &*kernel.launcher()?.module;
    let grids = contents.read_by(kernel, frame, options)?;
    let wide = &grids
        .iter()
        .max_by_key(|grid| grid.bytes.len())
        .expect("every kernel reads an array")
        .bytes;
    let mut residents = Vec::new();
    let mut copies = Vec::new();
    for _ in 0..sets {
        let resident = Resident::new(kernel, frame, DevicePlacement::default())?;
        for array in &resident.arrays {
            let grid = grids.iter().find(|grid| grid.port == array.port);
            array
                .buffer
                .write(array.start, grid.map_or(&[], |grid| &grid.bytes))?;
        }
        let to = DeviceAllocation::new(module, half)?;
        let from = DeviceAllocation::new(module, half)?;
        (0..half)
            .step_by(wide.len())
            .try_for_each(|at| from.write(at, &wide[..wide.len().min(half - at)]))?;
        residents.push(resident);
        copies.push([to, from]);
    }

    let queue = Queue::new(device)?;
    // SAFETY: the queue is the kernel's device's. It drops before the buffers do, and waits then.
    let launch =
        |call: usize| unsafe { residents[call % sets].launch(Stream(queue.stream()), options) };
    let copy = |call: usize| {
        let [to, from] = &copies[call % sets];
        // SAFETY: as above, and both buffers have that many bytes.
        unsafe { queue.copy(to.address(), from.address(), half) }
    };
    let [kernel_seconds, limit_seconds] = if in_graph {
        let launches = queue.capture(|| (0..sets).try_for_each(launch))?;
        let copies = queue.capture(|| (0..sets).try_for_each(copy))?;
        median_seconds(&queue, 1, [&|_| launches.launch(), &|_| copies.launch()])?
            .map(|seconds| seconds / sets as f64)
    } else {
        median_seconds(&queue, sets, [&launch, &copy])?
    };
    Ok(Race {
        rounds: ROUNDS,
        kernel_seconds,
        limit_seconds,
        limit_loop: "a device-to-device copy".into(),
    })
}

/// The time of one call of each. They take turns, because a GPU's clocks drift.
fn median_seconds(
    queue: &Queue,
    sets: usize,
    rivals: [&dyn Fn(usize) -> crate::Result<()>; 2],
) -> crate::Result<[f64; 2]> {
    let time = |rival: usize, calls: usize| {
        let start = Instant::now();
        (0..calls)
            .try_for_each(rivals[rival])
            .and_then(|()| queue.wait())
            .map(|()| start.elapsed())
    };
    let mut calls = [sets; 2];
    for (rival, calls) in calls.iter_mut().enumerate() {
        // A first call may be slow for reasons of its own.
        time(rival, *calls)?;
        while time(rival, *calls)? < MIN_BATCH {
            *calls *= 2;
        }
    }
    let mut seconds = [[0.0; ROUNDS]; 2];
    for round in 0..ROUNDS {
        for (rival, seconds) in seconds.iter_mut().enumerate() {
            seconds[round] = time(rival, calls[rival])?.as_secs_f64() / calls[rival] as f64;
        }
    }
    Ok(seconds.map(|mut seconds| *seconds.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1))
}
