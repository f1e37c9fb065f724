//! Launches on device memory, with the arrays at awkward addresses and noise all around them.

use std::fmt;

use rand::Rng;

use crate::analysis::probe::{CodeGrid, DevicePlacement, Frame, Offset, Resident, ResidentArray};
use crate::runtime::driver::Queue;
use crate::{Kernel, Result, RunOptions, Stream};

/// How a kernel is launched.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct DeviceLaunch {
    name: &'static str,
    placement: DevicePlacement,
    /// Whether the launch is captured in a graph, where the device has them, and run twice on one
    /// workspace. Such a launch has a part of its seed in the device's memory.
    is_replayed: bool,
}

impl DeviceLaunch {
    pub const ALL: [Self; 6] = [
        Self::new("aligned", Offset::None, 0),
        Self::new("one entry off alignment", Offset::OneEntry, 0),
        Self::new("one byte off alignment", Offset::OneByte, 0),
        Self::new("rows 16 values apart", Offset::None, 16),
        Self::new("rows 3 values apart", Offset::None, 3),
        Self {
            is_replayed: true,
            ..Self::new("replayed", Offset::None, 0)
        },
    ];

    const fn new(name: &'static str, offset: Offset, row_gap: usize) -> Self {
        Self {
            name,
            placement: DevicePlacement { offset, row_gap },
            is_replayed: false,
        }
    }

    /// Runs the kernel from `read` into `written`. Returns how many bytes it changed besides.
    pub fn call(
        self,
        kernel: &Kernel,
        frame: &Frame,
        read: &[&CodeGrid],
        written: &mut [CodeGrid],
        options: &RunOptions,
        rng: &mut impl Rng,
    ) -> Result<u64> {
        let mut resident = Resident::new(kernel, frame, self.placement)?;
        let mut options = options.clone();
        if self.is_replayed && !kernel.spec().is_version_1 {
            let (whole, word) = (options.seed_for(false), rng.next_u64());
            resident.set_seed(word)?;
            options = options.seed(whole.wrapping_sub(word));
        }
        let mut noise = |bytes| {
            let mut noise = vec![0; bytes];
            rng.fill_bytes(&mut noise);
            noise
        };
        resident
            .workspace
            .write(0, &noise(resident.workspace.bytes()))?;
        let mut images = Vec::new();
        for grid in read.iter().copied().chain(&*written) {
            let array = resident.array(grid.port);
            let mut image = noise(array.buffer.bytes());
            lay(&grid.bytes, &mut image, array);
            array.buffer.write(0, &image)?;
            images.push((array, image));
        }

        self.launch(kernel, &resident, &options)?;

        let mut strays = 0;
        for (array, mut expected) in images {
            let mut found = vec![0; expected.len()];
            array.buffer.read(0, &mut found)?;
            if let Some(grid) = written.iter_mut().find(|grid| grid.port == array.port) {
                grid.bytes = rows(array).flat_map(|row| &found[row]).copied().collect();
                lay(&grid.bytes, &mut expected, array);
            }
            strays += expected
                .iter()
                .zip(&found)
                .filter(|(expected, found)| expected != found)
                .count() as u64;
        }
        Ok(strays)
    }

    fn launch(self, kernel: &Kernel, resident: &Resident, options: &RunOptions) -> Result<()> {
        let times = if self.is_replayed { 2 } else { 1 };
        let queue = kernel
            .launcher()?
            .module
            .device()
            .map(Queue::new)
            .transpose()?;
        let stream = queue
            .as_ref()
            .map_or(Stream::DEFAULT, |queue| Stream(queue.stream()));
        // SAFETY: the queue is the kernel's device's, and waits when it drops.
        let launch = || unsafe { resident.launch(stream, options) };
        match &queue {
            Some(queue) if self.is_replayed => {
                let graph = queue.capture(launch)?;
                (0..times).try_for_each(|_| graph.launch())?;
                queue.wait()
            }
            Some(queue) => launch().and_then(|()| queue.wait()),
            None => (0..times).try_for_each(|_| launch()),
        }
    }
}

/// Where each row lies in its buffer.
fn rows(array: &ResidentArray) -> impl Iterator<Item = std::ops::Range<usize>> {
    let count = if array.row_bytes == 0 { 0 } else { array.rows };
    (0..count)
        .map(|row| array.start + row * array.stride)
        .map(|start| start..start + array.row_bytes)
}

fn lay(bytes: &[u8], image: &mut [u8], array: &ResidentArray) {
    for (row, bytes) in rows(array).zip(bytes.chunks(array.row_bytes.max(1))) {
        image[row].copy_from_slice(bytes);
    }
}

impl fmt::Display for DeviceLaunch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "on device memory, {}", self.name)
    }
}
