//! Sharing a device with another library, so that a framework can take up gral one op at a time.
//!
//! gral borrows what it adopts, and never destroys it. It leaves the thread's current context or device, and a borrowed
//! library handle's stream and modes, as it found them.
//!
//! | | Adopt | Hand out |
//! |---|---|---|
//! | Context | [`Device::adopt`] | [`Device::as_raw`] |
//! | Stream or queue | [`Device::adopt_stream`] | [`Stream::as_raw`] |
//! | BLAS or DNN handle | [`ForeignStream::library`] | [`Stream::raw_library`] |
//! | Memory | [`Stream::adopt_buffer`], [`Stream::adopt_owned_buffer`] | [`View::as_raw`] in [`Stream::run_foreign`] |
//!
//! ```
//! # fn main() -> gral::Result<()> {
//! let stream = gral::Device::open("cpu")?.stream()?;
//! let mut theirs = vec![1.0f32, 4.0, 9.0];
//! // SAFETY: the vector is left alone until the stream has been waited for.
//! let mut ours = unsafe { stream.adopt_buffer::<f32>(theirs.as_mut_ptr().cast(), theirs.len()) }?;
//! stream.unary(gral::Unary::Sqrt, gral::InPlace, &mut ours)?;
//! stream.synchronize()?;
//! assert_eq!(theirs, [1.0, 2.0, 3.0]);
//! # Ok(()) }
//! ```

use std::ffi::c_void;

use bytemuck::Pod;

pub use crate::backend::raw::{ForeignStream, LibraryKind, RawDevice};
use crate::backend::{Block, Interop};
use crate::error::{ensure, unsupported};
use crate::front::memory::{Allocation, SharedAllocation, bytes_of};
use crate::front::stream::Use;
use crate::{Buffer, Device, Error, ErrorKind, Result, Stream, View, ViewMut, registry};

/// Where a view's first element is, in the vendor's terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RawMemory {
    /// A `cl_mem` on OpenCL, and else an address.
    pub handle: *mut c_void,
    /// Bytes from there.
    pub offset: usize,
}

impl RawMemory {
    /// The element's address. It has no meaning on OpenCL.
    pub fn address(self) -> *mut c_void {
        self.handle.wrapping_byte_add(self.offset)
    }
}

impl View<'_> {
    /// Where its first element is. Use that inside [`Stream::run_foreign`], which orders the work.
    pub fn as_raw(&self) -> RawMemory {
        let memory = self.tensor.memory;
        RawMemory { handle: std::ptr::with_exposed_provenance_mut(memory.handle as usize), offset: memory.offset }
    }
}

impl ViewMut<'_> {
    /// As [`View::as_raw`].
    pub fn as_raw(&self) -> RawMemory {
        self.as_view().as_raw()
    }
}

impl Device {
    /// A device on a context that someone else owns. If gral has that context open already, it is the same device.
    ///
    /// # Safety
    ///
    /// The handles are valid, and stay so until the device and everything made from it have been dropped.
    pub unsafe fn adopt(raw: RawDevice) -> Result<Self> {
        if raw == RawDevice::Cpu {
            return Self::open("cpu");
        }
        if let Some(device) = Self::live().into_iter().find(|device| device.as_raw() == Some(raw)) {
            return Ok(device);
        }
        for backend in registry::registered() {
            // SAFETY: passed on to the caller.
            let adopted = unsafe { backend.adopt(raw) }.map_err(|error| error.during(format_args!("adopting {raw:?}")));
            if let Some((index, runtime)) = adopted? {
                return Ok(Self::from_runtime(&*backend, index, runtime, false));
            }
        }
        Err(Error::new(ErrorKind::Unavailable, format!("no backend of this build can adopt {raw:?}")))
    }

    /// The vendor's handles for it, which stay valid as long as it does.
    pub fn as_raw(&self) -> Option<RawDevice> {
        self.runtime().interop()?.raw_device()
    }

    /// A stream that queues on someone else's, in order with their work. Dropping it waits for that stream, so keep it.
    ///
    /// A per-thread default stream is that of the calling thread, and refuses work from every other.
    ///
    /// # Safety
    ///
    /// The handles are of this device's context, and outlive the result and its [`Completion`](crate::Completion)s.
    /// A DNN handle also outlives the device, which keeps the plans made with it. During a call of gral's, nothing else
    /// uses a library's handle, and the owner is not capturing the stream.
    pub unsafe fn adopt_stream(&self, stream: ForeignStream) -> Result<Stream> {
        // SAFETY: passed on to the caller.
        let adopted = self.guarded(|| unsafe { self.interop()?.adopt_stream(stream) });
        adopted.and_then(|raw| Stream::from_backend(self, raw)).map_err(|error| error.during("adopting a stream"))
    }

    fn interop(&self) -> Result<&dyn Interop> {
        self.runtime().interop().ok_or_else(|| unsupported!("{} shares no raw handles", self.id()))
    }
}

impl Stream {
    /// Its `CUstream`, `hipStream_t` or `cl_command_queue`, which stays valid as long as it does. Null on the CPU.
    pub fn as_raw(&self) -> Result<*mut c_void> {
        self.device().interop()?.raw_stream(&*self.live_queue("as_raw")?.raw)
    }

    /// The library handle that it uses, for [`run_foreign`](Self::run_foreign). Leave its stream and modes as they are.
    ///
    /// Ask again after each of this stream's ops, which may leave the handle with a workspace that gral has taken back.
    pub fn raw_library(&self, kind: LibraryKind) -> Result<*mut c_void> {
        let interop = self.device().interop()?;
        self.live_queue("raw_library")?.turn(|turn| interop.raw_library(turn.raw(), kind))
    }

    /// A buffer over `len` values of someone else's device memory: an address, or a `cl_mem` on OpenCL.
    ///
    /// This costs no wait, and nor does dropping the buffer, so it can be done for each op. Any stream may use the
    /// buffer, after the work that is queued on this one now.
    ///
    /// # Safety
    ///
    /// - The memory is of this device, holds `len` initialized values, and stays valid until the buffer and the graphs
    ///   that use it have been dropped and their work is over.
    /// - Other work on it, through another adopted buffer too, is ordered with gral's: it is on the same stream, or
    ///   waits. The host leaves it alone while gral's work or a [guard](Buffer::host) uses it.
    pub unsafe fn adopt_buffer<T: Pod>(&self, memory: *mut c_void, len: usize) -> Result<Buffer<T>> {
        // SAFETY: passed on to the caller.
        let allocation = unsafe { self.adopt_memory(memory, 0, bytes_of::<T>(len)?, align_of::<T>()) };
        Ok(Buffer::new(allocation.map_err(|error| error.during("adopting memory"))?, len))
    }

    /// As [`adopt_buffer`](Self::adopt_buffer), for memory that `owner` keeps valid. The last buffer or graph that
    /// uses it waits, when it is dropped, for gral's work on it, and then drops `owner`.
    ///
    /// # Safety
    ///
    /// As for `adopt_buffer`, except that the memory need only last as long as `owner`.
    pub unsafe fn adopt_owned_buffer<T: Pod>(
        &self,
        memory: *mut c_void,
        len: usize,
        owner: impl Send + Sync + 'static,
    ) -> Result<Buffer<T>> {
        // SAFETY: passed on to the caller.
        let mut buffer = unsafe { self.adopt_buffer(memory, len) }?;
        buffer.allocation.set_owner(Box::new(owner));
        Ok(buffer)
    }

    /// `bytes` of foreign memory from `offset` on, noted as written by this stream.
    pub(crate) unsafe fn adopt_memory(
        &self,
        memory: *mut c_void,
        offset: usize,
        bytes: usize,
        alignment: usize,
    ) -> Result<SharedAllocation> {
        let (device, interop) = (self.device(), self.device().interop()?);
        if bytes == 0 {
            // Other libraries give an empty tensor any address, null too.
            let nowhere = std::ptr::NonNull::<u128>::dangling().cast();
            return Ok(Allocation::foreign(device, Block::new(0, Some(nowhere)), 0, 0));
        }
        ensure!(!memory.is_null(), "the pointer is null");
        let end = offset.checked_add(bytes).filter(|&end| end <= isize::MAX as usize);
        ensure!(end.is_some(), "{bytes} bytes from {offset} on fit in no memory");
        // SAFETY: passed on to the caller.
        let block = device.guarded(|| unsafe { interop.adopt_memory(memory, offset + bytes) })?;
        let allocation = Allocation::foreign(device, block, offset, bytes);
        allocation.check_alignment(alignment)?;
        self.queue().turn(|turn| turn.claim([Use { allocation: &allocation, write: true }]))?;
        Ok(allocation)
    }

    /// Calls `work` with this stream's [raw handle](Self::as_raw), so that another library can queue work on gral's
    /// memory. That work is ordered, kept safe from reuse and profiled, under `name`, like an op. A graph cannot hold it.
    ///
    /// `work` must not call this stream or wait for its memory through gral, which would never return.
    ///
    /// # Safety
    ///
    /// What `work` queues is on that stream, or is over when it returns. Of gral's memory, it reads only `reads` and
    /// `writes`, and writes only `writes`.
    pub unsafe fn run_foreign<'a, T>(
        &'a self,
        name: &'a str,
        reads: &[View<'a>],
        writes: &mut [ViewMut<'a>],
        work: impl FnOnce(*mut c_void) -> T,
    ) -> Result<T> {
        self.job(name, |job| {
            let interop = self.device().interop()?;
            let written = writes.iter().map(|view| (view.0, true));
            for (view, write) in reads.iter().map(|view| (*view, false)).chain(written) {
                job.declare(view.allocation, write)?;
                job.bytes = job.bytes.saturating_add(view.len() * view.dtype().size());
            }
            job.submit_now(|call| interop.raw_stream(call.stream()).map(work))
        })
    }
}
