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

    /// Captures what `work` queues, without running it.
    pub fn capture(&self, work: impl FnOnce() -> Result<()>) -> Result<Graph<'_>> {
        let stream = self.stream;
        let mut graph = Graph {
            queue: self,
            captured: 0,
            instance: 0,
        };
        // SAFETY: the stream is ours, and its capture ends whatever `work` returns.
        self.device.enter(|driver| unsafe {
            driver.begin_capture(stream, THREAD_LOCAL)?;
            work().and(driver.end_capture(stream, &mut graph.captured))?;
            driver.instantiate(&mut graph.instance, graph.captured, 0)
        })?;
        Ok(graph)
    }
}

/// Work that a queue has captured.
pub(crate) struct Graph<'q> {
    queue: &'q Queue,
    captured: Handle,
    instance: Handle,
}

impl Graph<'_> {
    /// Queues the work once more.
    pub fn launch(&self) -> Result<()> {
        let Queue { device, stream } = self.queue;
        // SAFETY: the instance and the stream are ours.
        device.enter(|driver| unsafe { driver.launch_instance(self.instance, *stream) })
    }
}

impl Drop for Graph<'_> {
    fn drop(&mut self) {
        let _ = self.queue.wait();
        // SAFETY: the handles are the driver's, and each is destroyed once, after its last use.
        let _ = self.queue.device.enter(|driver| unsafe {
            let instance = (self.instance != 0).then(|| driver.destroy_instance(self.instance));
            let captured = (self.captured != 0).then(|| driver.destroy_graph(self.captured));
            instance.into_iter().chain(captured).collect::<Result<()>>()
        });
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
