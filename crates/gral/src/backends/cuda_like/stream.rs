//! Streams, events and graphs.

use std::sync::Arc;
use std::time::Duration;

use super::HANDLES_HOLD_MEMORY;
use super::api::{self, PointerInfo};
use super::handles::Queue;
use super::runtime::Shared;
use crate::Result;
use crate::backend::{Blas, Dnn, Event, Graph, Kernels, Memory, Op, Stream};
use crate::backends::cuda_like::{optional, own};

pub(super) struct VendorStream {
    pub queue: Arc<Queue>,
    pub shared: Arc<Shared>,
    /// Whether the queue is someone else's, and so is not kept for another stream.
    pub adopted: bool,
}

impl VendorStream {
    pub fn new(shared: &Arc<Shared>) -> Result<Self> {
        Ok(Self { queue: shared.take_queue()?, shared: shared.clone(), adopted: false })
    }

    #[inline]
    pub fn raw(&self) -> &api::Stream {
        &self.queue.stream
    }
}

impl Drop for VendorStream {
    fn drop(&mut self) {
        // A queue whose handles are in graphs stays with those, since a stream would use the handles beside them.
        if !self.adopted && Arc::strong_count(&self.queue) == 1 {
            self.shared.idle.lock().push(self.queue.clone());
        }
    }
}

// SAFETY: each method is one call of the driver, on the memory that it was given.
unsafe impl Stream for VendorStream {
    fn synchronize(&self) -> Result<()> {
        Ok(self.raw().synchronize()?)
    }

    fn record(&self, timed: bool) -> Result<Arc<dyn Event>> {
        let context = &self.shared.context;
        let event = if timed { api::Event::timed(context) } else { api::Event::new(context) }?;
        self.raw().record(&event)?;
        Ok(Arc::new(VendorEvent(event)))
    }

    fn wait(&self, event: &dyn Event) -> Result<()> {
        Ok(self.raw().wait(&own::<VendorEvent>(event)?.0)?)
    }

    unsafe fn write(&self, to: Memory, from: &[u8]) -> Result<()> {
        // The driver stages plain host memory before it returns. What the device can read itself, it reads later.
        let known = || self.raw().with_current(|| PointerInfo::of(from.as_ptr() as u64));
        let read_later = self.shared.reads_pageable_memory || known()?.is_some();
        // SAFETY: the caller vouches for `to`, and `from` has been read by the time this returns.
        unsafe { self.write_async(to, from.as_ptr(), from.len()) }?;
        if read_later { self.synchronize() } else { Ok(()) }
    }

    unsafe fn write_async(&self, to: Memory, from: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: by the caller's word.
        Ok(unsafe { self.raw().copy_raw(to.address(), from as u64, bytes) }?)
    }

    unsafe fn read_async(&self, to: *mut u8, from: Memory, bytes: usize) -> Result<()> {
        // SAFETY: by the caller's word.
        Ok(unsafe { self.raw().copy_raw(to as u64, from.address(), bytes) }?)
    }

    unsafe fn copy(&self, to: Memory, from: Memory, bytes: usize) -> Result<()> {
        // SAFETY: by the caller's word.
        Ok(unsafe { self.raw().copy_raw(to.address(), from.address(), bytes) }?)
    }

    unsafe fn set(&self, to: Memory, value: u8, bytes: usize) -> Result<()> {
        // SAFETY: by the caller's word.
        Ok(unsafe { self.raw().set_raw(to.address(), value, bytes) }?)
    }

    fn blas(&self) -> Option<&dyn Blas> {
        Some(self)
    }

    fn dnn(&self) -> Option<&dyn Dnn> {
        Some(self)
    }

    #[inline]
    fn kernels(&self) -> Option<&dyn Kernels> {
        Some(&self.shared.kernels)
    }

    fn prepare(&self, op: &Op) -> Result<()> {
        match op {
            Op::Gemm(op) if op.has_epilogue() => {
                optional(self.queue.open_lt()).and(optional(self.queue.open_blas())).map(drop)
            }
            Op::Gemm(_) => optional(self.queue.open_blas()).map(drop),
            _ => self.prepare_dnn(op),
        }
    }

    unsafe fn capture(&self, body: &mut dyn FnMut() -> Result<()>) -> Result<Box<dyn Graph>> {
        loop {
            let calls = self.queue.library_calls();
            // SAFETY: the front keeps this stream for capturing alone.
            match unsafe { api::Graph::capture(self.raw(), &mut *body) } {
                Ok(graph) => {
                    let shares_memory = HANDLES_HOLD_MEMORY && self.queue.library_calls() > calls;
                    return Ok(Box::new(VendorGraph { graph, handles: shares_memory.then(|| self.queue.clone()) }));
                }
                // Only running an op tells whether it ends in a library, and ROCm makes no handle during a capture.
                Err(_) if self.queue.open_wanted()? => {}
                Err(error) => return Err(error),
            }
        }
    }
}

struct VendorEvent(api::Event);

// SAFETY: it is the driver's event, recorded behind the work.
unsafe impl Event for VendorEvent {
    fn is_done(&self) -> Result<bool> {
        Ok(self.0.is_done()?)
    }

    fn synchronize(&self) -> Result<()> {
        Ok(self.0.synchronize()?)
    }

    fn elapsed_since(&self, start: &dyn Event) -> Result<Duration> {
        Ok(self.0.elapsed_since(&own::<Self>(start)?.0)?)
    }
}

struct VendorGraph {
    graph: api::Graph,
    /// The queue that it was captured on, if its kernels use memory inside that queue's handles. A handle for each
    /// graph would let them overlap, but MIOpen's takes 128 MiB.
    handles: Option<Arc<Queue>>,
}

// SAFETY: it is the driver's graph, and dropping it lets a launch in flight finish.
unsafe impl Graph for VendorGraph {
    unsafe fn launch(&self, stream: &dyn Stream) -> Result<()> {
        let stream = own::<VendorStream>(stream)?.raw();
        // SAFETY: the caller vouches for the memory, and the stream keeps the device's modules loaded.
        Ok(unsafe {
            match &self.handles {
                Some(handles) => handles.launch_in_turn(&self.graph, stream),
                None => self.graph.launch(stream),
            }
        }?)
    }
}
