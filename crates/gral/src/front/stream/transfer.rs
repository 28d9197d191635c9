//! Moving values between the host and a device.

use bytemuck::Pod;

use super::{Queue, Use};
use crate::backend::{Memory, Tensor};
use crate::error::ensure;
use crate::front::memory::{Allocation, SharedAllocation};
use crate::profile::Label;
use crate::{Buffer, Element, HostBuffer, MemoryKind, Result, Stream, View, ViewMut};

impl Stream {
    /// A new buffer with a copy of `values`. The slice is free again when this returns.
    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.alloc(values.len())?;
        self.upload_into(values, &mut buffer, 0)?;
        Ok(buffer)
    }

    /// Copies `values` into a buffer, from `offset` values in. The slice is free again when this returns.
    pub fn upload_into<T: Pod>(&self, values: &[T], buffer: &mut Buffer<T>, offset: usize) -> Result<()> {
        let offset = buffer.byte_offset(offset, values.len()).map_err(|error| error.during("upload"))?;
        let bytes = if size_of::<T>() == 0 { &[] } else { bytemuck::cast_slice(values) };
        self.upload_bytes(bytes, &buffer.allocation, offset)
    }

    fn upload_bytes(&self, values: &[u8], allocation: &SharedAllocation, offset: usize) -> Result<()> {
        let (to, bytes) = (allocation.memory().advance(offset), values.len());
        let kept = (self.is_capturing() && bytes > 0)
            .then(|| Allocation::pooled(self.device(), MemoryKind::Device, bytes, None))
            .transpose()?;
        self.job("upload", |job| {
            job.declare(allocation, true)?;
            let Some(kept) = &kept else { return self.queue.write(allocation, offset, values) };
            self.queue.write(kept, 0, values)?;
            job.declare(kept, false)?;
            job.bytes = bytes;
            // SAFETY: both are declared and distinct, and hold `bytes` from there on.
            job.submit_with(&[to, kept.memory()], move |call, at| unsafe { call.stream().copy(at[0], at[1], bytes) })
        })
    }

    /// Waits for the stream, reports any fault of its work, and gives a buffer's values.
    pub fn download<T: Pod>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
        let mut values = bytemuck::allocation::try_zeroed_vec(buffer.len()).map_err(|()| {
            crate::Error::new(crate::ErrorKind::OutOfMemory, format!("download: the host has no room for {buffer:?}"))
        })?;
        self.download_into(buffer, 0, &mut values)?;
        Ok(values)
    }

    /// As [`download`](Self::download), for as many values from `offset` on as `values` holds.
    pub fn download_into<T: Pod>(&self, buffer: &Buffer<T>, offset: usize, values: &mut [T]) -> Result<()> {
        let queue = self.live_queue("download")?;
        self.job("download", |job| {
            let from = buffer.allocation.memory().advance(buffer.byte_offset(offset, values.len())?);
            job.declare(&buffer.allocation, false)?;
            queue.finish(|turn| match size_of_val(values) {
                0 => Ok(()),
                bytes => {
                    turn.claim(job.uses())?;
                    // SAFETY: the range is checked and claimed, `finish` waits for the copy, and any bits are a `Pod`.
                    let read = || unsafe { turn.raw().read_async(values.as_mut_ptr().cast(), from, bytes) };
                    turn.timed(|| Label::of_bytes("download", bytes), read)
                }
            })
        })
    }

    /// As [`download`](Self::download), for a view's values in row-major order, cast to `T`.
    pub fn download_view<'a, T: Element>(&self, view: impl Into<View<'a>>) -> Result<Vec<T>> {
        self.live_queue("download")?;
        let view = view.into();
        let mut packed = self.alloc::<T>(view.len())?;
        self.copy(view, packed.view_mut(view.shape())?)?;
        self.download(&packed)
    }

    /// Queues a copy that fills a contiguous view from pinned memory, `offset` values in, while the host goes on.
    pub fn upload_async<'a, T: Element>(
        &'a self,
        host: &'a HostBuffer<T>,
        offset: usize,
        to: impl Into<ViewMut<'a>>,
    ) -> Result<()> {
        self.job("upload_async", |job| {
            let to = job.write(to)?;
            job.declare(&host.0.allocation, false)?;
            let Some(HostCopy { device, host, bytes }) = HostCopy::new(host, offset, &to)? else { return Ok(()) };
            job.bytes = bytes;
            // SAFETY: both ranges are checked and declared, so they stay valid and unshared until the copy is done.
            job.submit_with(&[device], move |call, at| unsafe {
                call.stream().write_async(at[0], host as *const u8, bytes)
            })?;
            self.mark_copy()
        })
    }

    /// Queues a copy of a contiguous view into pinned memory, `offset` values in, while the host goes on.
    ///
    /// [`HostBuffer::host`] waits for it, and not for the work queued after it.
    pub fn download_async<'a, T: Element>(
        &'a self,
        from: impl Into<View<'a>>,
        host: &'a mut HostBuffer<T>,
        offset: usize,
    ) -> Result<()> {
        self.job("download_async", |job| {
            let from = job.read(from)?;
            job.declare(&host.0.allocation, true)?;
            let Some(HostCopy { device, host, bytes }) = HostCopy::new(host, offset, &from)? else { return Ok(()) };
            job.bytes = bytes;
            // SAFETY: both ranges are checked and declared, so they stay valid and unshared until the copy is done.
            job.submit_with(&[device], move |call, at| unsafe {
                call.stream().read_async(host as *mut u8, at[0], bytes)
            })?;
            self.mark_copy()
        })
    }

    /// Whoever uses an asynchronous copy's result is the host or another stream, and should wait for no more than it.
    fn mark_copy(&self) -> Result<()> {
        if self.is_capturing() { Ok(()) } else { self.queue.timeline.mark(false).map(drop) }
    }

    /// Sets every byte of a buffer to `value`.
    pub fn memset<T: Pod>(&self, buffer: &mut Buffer<T>, value: u8) -> Result<()> {
        let (to, bytes) = (buffer.allocation.memory(), buffer.len() * size_of::<T>());
        self.job("memset", |job| {
            job.declare(&buffer.allocation, true)?;
            if bytes == 0 {
                return Ok(());
            }
            job.bytes = bytes;
            // SAFETY: the buffer is declared, and has that many bytes.
            job.submit_with(&[to], move |call, at| unsafe { call.stream().set(at[0], value, bytes) })
        })
    }
}

impl Queue {
    /// Copies `values` into an allocation of this device, now. They must fit from `offset` on.
    pub(crate) fn write(&self, allocation: &SharedAllocation, offset: usize, values: &[u8]) -> Result<()> {
        if values.is_empty() {
            return Ok(());
        }
        ensure!(offset + values.len() <= allocation.bytes, "the values run past their allocation");
        self.turn(|turn| {
            turn.claim([Use { allocation, write: true }])?;
            // SAFETY: the range is in bounds and claimed.
            let write = || unsafe { turn.raw().write(allocation.memory().advance(offset), values) };
            turn.timed(|| Label::of_bytes("upload", values.len()), write)
        })
    }
}

/// The two ends of a copy to or from pinned memory.
struct HostCopy {
    device: Memory,
    /// An exposed address, since a graph keeps it and may move between threads.
    host: usize,
    bytes: usize,
}

impl HostCopy {
    /// `None` if there is nothing to copy.
    fn new<T: Element>(host: &HostBuffer<T>, offset: usize, tensor: &Tensor) -> Result<Option<Self>> {
        ensure!(tensor.dtype == T::DTYPE, "{tensor} does not match pinned memory of {}", T::DTYPE);
        ensure!(tensor.is_contiguous(), "{tensor:?} is not contiguous: `copy` it to a buffer that is");
        let offset = host.0.byte_offset(offset, tensor.len())?;
        let host = host.0.allocation.host_address()?.as_ptr().expose_provenance() + offset;
        Ok((!tensor.is_empty()).then_some(Self { device: tensor.memory, host, bytes: tensor.len() * size_of::<T>() }))
    }
}
