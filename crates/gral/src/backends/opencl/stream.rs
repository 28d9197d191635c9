//! Streams and events.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use gral_opencl as cl;

use super::memory::{self, buffer_of};
use crate::Result;
use crate::backend::{Blas, Event, Kernels, Memory, Stream};
use crate::backends::gpu::GpuKernels;
use crate::error::invalid;

pub(crate) struct OpenClStream {
    pub(super) queue: cl::Queue,
    pub(super) kernels: Arc<GpuKernels>,
    /// Whether CLBlast has found its tiles too large for the device. It would say so on standard error at each try.
    pub(super) beyond_clblast: AtomicBool,
}

impl OpenClStream {
    pub(super) fn new(queue: cl::Queue, kernels: Arc<GpuKernels>) -> Self {
        Self { queue, kernels, beyond_clblast: AtomicBool::new(false) }
    }

    pub(super) fn of(stream: &dyn Stream) -> Result<&Self> {
        (stream as &dyn Any).downcast_ref().ok_or_else(|| invalid!("the stream is not an OpenCL one"))
    }
}

// SAFETY: the queue is in-order, and each command is given the memory of its call and no other.
unsafe impl Stream for OpenClStream {
    fn synchronize(&self) -> Result<()> {
        Ok(self.queue.synchronize()?)
    }

    fn record(&self, _timed: bool) -> Result<Arc<dyn Event>> {
        Ok(Arc::new(OpenClEvent(self.queue.record()?)))
    }

    fn wait(&self, event: &dyn Event) -> Result<()> {
        Ok(self.queue.wait(OpenClEvent::of(event)?)?)
    }

    unsafe fn write(&self, to: Memory, from: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for the memory.
        Ok(self.queue.write(&unsafe { buffer_of(&self.queue, to) }?, to.offset, from)?)
    }

    unsafe fn write_async(&self, to: Memory, from: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for both sides.
        Ok(unsafe { self.queue.write_async(&buffer_of(&self.queue, to)?, to.offset, from, bytes) }?)
    }

    unsafe fn read_async(&self, to: *mut u8, from: Memory, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for both sides.
        Ok(unsafe { self.queue.read_async(&buffer_of(&self.queue, from)?, from.offset, to, bytes) }?)
    }

    unsafe fn copy(&self, to: Memory, from: Memory, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for the memory.
        let (source, target) = unsafe { (buffer_of(&self.queue, from)?, buffer_of(&self.queue, to)?) };
        Ok(self.queue.copy(&source, from.offset, &target, to.offset, bytes)?)
    }

    unsafe fn set(&self, to: Memory, value: u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for the memory.
        memory::set(&self.queue, &unsafe { buffer_of(&self.queue, to) }?, to.offset, value, bytes)
    }

    fn blas(&self) -> Option<&dyn Blas> {
        Some(self)
    }

    fn kernels(&self) -> Option<&dyn Kernels> {
        Some(&*self.kernels)
    }
}

struct OpenClEvent(cl::Event);

impl OpenClEvent {
    fn of(event: &dyn Event) -> Result<&cl::Event> {
        let event: Option<&Self> = (event as &dyn Any).downcast_ref();
        event.map(|event| &event.0).ok_or_else(|| invalid!("the event is not an OpenCL one"))
    }
}

// SAFETY: a marker completes only after all the commands ahead of it.
unsafe impl Event for OpenClEvent {
    fn is_done(&self) -> Result<bool> {
        Ok(self.0.is_done()?)
    }

    fn synchronize(&self) -> Result<()> {
        Ok(self.0.synchronize()?)
    }

    fn elapsed_since(&self, start: &dyn Event) -> Result<Duration> {
        Ok(self.0.elapsed_since(Self::of(start)?)?)
    }
}
