//! A stream of our own, on which the commands time and check launches.

use super::Device;
use super::api::Handle;
use crate::Result;

/// `CU_STREAM_NON_BLOCKING` and `hipStreamNonBlocking`.
const NON_BLOCKING: u32 = 1;
/// `CU_STREAM_CAPTURE_MODE_THREAD_LOCAL` and `hipStreamCaptureModeThreadLocal`: a capture fails if
/// its thread allocates or waits.
const THREAD_LOCAL: u32 = 1;

pub(crate) struct Queue {
    device: Device,
    stream: Handle,
}

impl Queue {
    /// Waits for earlier uploads first, since the new stream will not.
    pub fn new(device: Device) -> Result<Self> {
        let mut stream = 0;
        // SAFETY: the default stream always exists, and the second call only writes the handle.
        device.enter(|driver| unsafe {
            driver.synchronize(0)?;
            driver.create_stream(&mut stream, NON_BLOCKING)
        })?;
        Ok(Self { device, stream })
    }

    pub fn stream(&self) -> usize {
        self.stream
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream is ours.
        self.device
            .enter(|driver| unsafe { driver.synchronize(self.stream) })
    }

    /// # Safety
    ///
    /// Both ranges must stay allocated until the copy has run.
    pub unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        self.device.enter(|driver| unsafe {
            driver.copy(to as Handle, from as Handle, bytes, self.stream)
        })
    }

    /// Captures what `work` queues in a graph, runs the graph `times` times, and waits for it.
    pub fn replay(&self, times: usize, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let stream = self.stream;
        let mut graph = 0;
        let mut instance = 0;
        self.device.enter(|driver| {
            // SAFETY: the stream is ours, and its capture ends whatever `work` returns.
            let captured = unsafe {
                driver.begin_capture(stream, THREAD_LOCAL)?;
                work().and(driver.end_capture(stream, &mut graph))
            };
            // SAFETY: the handles are the driver's, and each is destroyed once, after its last use.
            unsafe {
                let ran = captured
                    .and_then(|()| driver.instantiate(&mut instance, graph, 0))
                    .and_then(|()| {
                        let launched =
                            (0..times).try_for_each(|_| driver.launch_instance(instance, stream));
                        launched
                            .and(driver.synchronize(stream))
                            .and(driver.destroy_instance(instance))
                    });
                if graph == 0 {
                    ran
                } else {
                    ran.and(driver.destroy_graph(graph))
                }
            }
        })
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // The wait lets the owner free what the stream used, even after an error.
        let _ = self.wait();
        // SAFETY: the stream is ours.
        let _ = self
            .device
            .enter(|driver| unsafe { driver.destroy_stream(self.stream) });
    }
}
