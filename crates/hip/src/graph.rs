use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Mutex, PoisonError};

use crate::captures::Capturing;
use crate::error::{call, fetch};
use crate::sys::{hipGraph_t, hipGraphExec_t, hipStreamCaptureMode, hipStreamCaptureStatus};
use crate::{Event, Result, Stream};

/// Captured work, ready to be queued again with one call. Dropping it waits for a launch in flight.
#[derive(Debug)]
pub struct Graph {
    /// The runtime does not lock graphs itself.
    handle: Mutex<hipGraphExec_t>,
    /// The end of the last launch. HIP neither orders launches on two streams nor promises that one outlives the graph.
    last_launch: Event,
}

// SAFETY: the runtime lets any one thread use a graph, and the mutex keeps it to one.
unsafe impl Send for Graph {}
// SAFETY: as above.
unsafe impl Sync for Graph {}

impl Graph {
    /// Calls `body`, and returns the work that it queued on `stream` as a graph, without running it.
    ///
    /// The capture is relaxed: `body` and other threads may allocate, load modules and use other streams. The stream
    /// works again afterwards, even if `body` fails or panics.
    ///
    /// Meanwhile no handle of `gral-rocblas` or `gral-miopen` can be made. In `body` that is an error, and another
    /// thread waits, so `body` must not wait for such a thread.
    ///
    /// # Safety
    ///
    /// Nothing but `body` uses the stream meanwhile.
    pub unsafe fn capture<E: From<crate::Error>>(
        stream: &Stream,
        body: impl FnOnce() -> Result<(), E>,
    ) -> Result<Self, E> {
        let last_launch = Event::new(stream.context())?;
        let _capturing = Capturing::begin();
        let mode = hipStreamCaptureMode::hipStreamCaptureModeRelaxed;
        // SAFETY: the stream is alive.
        stream.with_current(|| unsafe { call!(hipStreamBeginCapture(stream.as_raw(), mode)) })?;
        let queued = catch_unwind(AssertUnwindSafe(body));
        let graph = stream.with_current(|| Self::end_capture(stream, matches!(queued, Ok(Ok(())))));
        queued.unwrap_or_else(|panic| resume_unwind(panic))?;
        Ok(Self { handle: Mutex::new(graph?), last_launch })
    }

    /// Ends the capture. The result is null unless it is `wanted`.
    fn end_capture(stream: &Stream, wanted: bool) -> Result<hipGraphExec_t> {
        let mut template: hipGraph_t = std::ptr::null_mut();
        // SAFETY: the stream is alive, and an executable graph does not need its template.
        unsafe {
            call!(hipStreamEndCapture(stream.as_raw(), &mut template))?;
            let graph =
                if wanted { fetch!(hipGraphInstantiateWithFlags(template, 0)) } else { Ok(std::ptr::null_mut()) };
            let _ = call!(hipGraphDestroy(template));
            graph
        }
    }

    /// Queues the work on `stream`, after any earlier launch of this graph.
    ///
    /// # Safety
    ///
    /// The graph owns and orders nothing. All memory and modules that the captured calls use must be alive, and the
    /// memory free of conflicting use, until the work is done. [`Stream::using`] orders buffers.
    pub unsafe fn launch(&self, stream: &Stream) -> Result<()> {
        let handle = self.handle.lock().unwrap_or_else(PoisonError::into_inner);
        stream.wait(&self.last_launch)?;
        // SAFETY: by the caller's word.
        stream.with_current(|| unsafe { call!(hipGraphLaunch(*handle, stream.as_raw())) })?;
        stream.record(&self.last_launch).inspect_err(|_| drop(stream.synchronize()))
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        let handle = *self.handle.get_mut().unwrap_or_else(PoisonError::into_inner);
        let _ = self.last_launch.synchronize();
        // SAFETY: this is the only owner, and its launches have ended or died with the device.
        let _ = unsafe { call!(hipGraphExecDestroy(handle)) };
    }
}

impl Stream {
    /// Whether work queued now would be captured instead of run.
    pub fn is_capturing(&self) -> Result<bool> {
        let mut status = hipStreamCaptureStatus::hipStreamCaptureStatusNone;
        // SAFETY: the stream is alive.
        self.with_current(|| unsafe { call!(hipStreamIsCapturing(self.as_raw(), &mut status)) })?;
        Ok(status != hipStreamCaptureStatus::hipStreamCaptureStatusNone)
    }
}
