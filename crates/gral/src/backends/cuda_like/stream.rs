//! Streams, events and graphs.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::api::{self, PointerInfo};
use super::runtime::Shared;
use super::{blas_api, dnn_api};
use crate::Result;
use crate::backend::{Blas, Dnn, Event, Graph, Kernels, Memory, Op, Stream};
use crate::backends::cuda_like::{is_lacking, optional, own};

/// A driver stream, with the libraries' handles that queue on it.
pub(super) struct Queue {
    pub stream: api::Stream,
    pub blas: Lazy<blas_api::Handle>,
    pub dnn: Lazy<dnn_api::Handle>,
}

impl Queue {
    pub fn new(stream: api::Stream) -> Arc<Self> {
        Arc::new(Self { stream, blas: Lazy::new(blas_api::Handle::new), dnn: Lazy::new(dnn_api::Handle::new) })
    }

    pub fn open_blas(&self) -> api::Result<()> {
        self.blas.with(&self.stream, |_| Ok(()))
    }

    pub fn open_dnn(&self) -> api::Result<()> {
        self.dnn.with(&self.stream, |_| Ok(()))
    }
}

/// A library's handle, made at its first use.
pub(super) struct Lazy<T> {
    open: fn(&api::Stream) -> api::Result<T>,
    handle: Mutex<Option<api::Result<T>>>,
}

impl<T> Lazy<T> {
    fn new(open: fn(&api::Stream) -> api::Result<T>) -> Self {
        Self { open, handle: Mutex::new(None) }
    }

    /// Uses `handle` instead of making one.
    pub fn set(&self, handle: T) {
        *self.handle.lock() = Some(Ok(handle));
    }

    /// Runs `body` with the handle. That a library is absent or lacks the device is remembered; any other failure to open it is tried again.
    pub fn with<R>(&self, stream: &api::Stream, body: impl FnOnce(&mut T) -> api::Result<R>) -> api::Result<R> {
        let mut slot = self.handle.lock();
        let handle = match &mut *slot {
            Some(handle) => handle,
            None => match (self.open)(stream) {
                Err(error) if !is_lacking(&error) => return Err(error),
                opened => slot.insert(opened),
            },
        };
        body(handle.as_mut().map_err(|error| error.clone())?)
    }
}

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
        if !self.adopted {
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
            Op::Gemm(_) => optional(self.queue.open_blas()).map(drop),
            _ => self.prepare_dnn(op),
        }
    }

    unsafe fn capture(&self, body: &mut dyn FnMut() -> Result<()>) -> Result<Box<dyn Graph>> {
        // SAFETY: the front keeps this stream for capturing alone.
        Ok(Box::new(VendorGraph(unsafe { api::Graph::capture(self.raw(), body) }?)))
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

struct VendorGraph(api::Graph);

// SAFETY: it is the driver's graph, and dropping it lets a launch in flight finish.
unsafe impl Graph for VendorGraph {
    unsafe fn launch(&self, stream: &dyn Stream) -> Result<()> {
        // SAFETY: the caller vouches for the memory, and the stream keeps the device's modules loaded.
        Ok(unsafe { self.0.launch(own::<VendorStream>(stream)?.raw()) }?)
    }
}
