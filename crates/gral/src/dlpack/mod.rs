//! Passing tensors to and from PyTorch, NumPy, JAX and others with no copy, by DLPack 1.x.
//!
//! A [`Tensor`] is a buffer with a type, a shape and strides. It is [imported](Tensor::import) from a pointer to a
//! [`ManagedTensor`], and [exported](Tensor::export) as one. `examples/dlpack` does both from Python.
//!
//! ```
//! use gral::dlpack::Tensor;
//!
//! # fn main() -> gral::Result<()> {
//! let stream = gral::Device::open("cpu")?.stream()?;
//! let ours = Tensor::new(stream.upload(&[1.0f32, 2.0, 3.0, 4.0])?, [2, 2])?;
//! let managed = ours.export(None)?;
//! drop(ours);
//! // SAFETY: the pointer is fresh from `export`, and nothing else uses the memory.
//! let theirs = unsafe { Tensor::import(&stream, managed) }?;
//! assert_eq!(stream.download_view::<f32>(theirs.view().t())?, [1.0, 3.0, 2.0, 4.0]);
//! # Ok(()) }
//! ```

mod abi;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;

pub use abi::ManagedTensor;
use abi::{RawTensor, RawType};

use crate::backend::{self, MAX_RANK, Memory};
use crate::error::{ensure, invalid, unsupported};
use crate::front::memory::SharedAllocation;
use crate::front::stream::Use;
use crate::interop::RawDevice;
use crate::{Buffer, DType, Device, Element, Result, Stream, UntypedBuffer, View, ViewMut};

/// A device's DLPack type and number, which Python's `__dlpack_device__` returns.
pub fn device(device: &Device) -> Result<(i32, i32)> {
    let kind = match device.as_raw() {
        Some(RawDevice::Cpu) => abi::CPU,
        Some(RawDevice::Cuda(_)) => abi::CUDA,
        Some(RawDevice::Rocm(_)) => abi::ROCM,
        Some(RawDevice::OpenCl { .. }) => abi::OPENCL,
        None => return Err(unsupported!("DLPack has no name for {}", device.id())),
    };
    Ok((kind, device.id().split_once(':').and_then(|(_, index)| index.parse().ok()).unwrap_or(0)))
}

/// What to pass as `stream` to a producer's `__dlpack__`, so that it orders its work ahead of this stream's.
pub fn stream_argument(stream: &Stream) -> Result<Option<usize>> {
    Ok(match device(stream.device())?.0 {
        // The protocol forbids 0 on CUDA, and calls the legacy default stream 1.
        abi::CUDA => Some(stream.as_raw()?.addr().max(1)),
        abi::ROCM => Some(stream.as_raw()?.addr()),
        _ => None,
    })
}

/// A tensor that owns its memory, or a share in another library's.
pub struct Tensor {
    allocation: SharedAllocation,
    layout: backend::Tensor,
    read_only: bool,
}

impl Tensor {
    /// All of a buffer's values, as a row-major tensor of exactly that size.
    pub fn new<T: Element>(buffer: Buffer<T>, shape: impl AsRef<[usize]>) -> Result<Self> {
        Ok(Self::over(buffer.view(shape)?))
    }

    /// What [`UntypedBuffer::view_strided`] gives.
    pub fn strided(
        buffer: UntypedBuffer,
        dtype: DType,
        offset: usize,
        shape: &[usize],
        strides: &[usize],
    ) -> Result<Self> {
        buffer.view_strided(dtype, offset, shape, strides).map(Self::over)
    }

    /// The caller drops the view's buffer next.
    fn over(view: View<'_>) -> Self {
        Self { allocation: view.allocation.clone(), layout: view.tensor, read_only: false }
    }

    /// Takes over another library's tensor. A `bool` tensor becomes u8.
    ///
    /// Dropping the result waits for gral's work on it, and then calls its deleter, on that thread. After an error the
    /// tensor is still the caller's to [delete](ManagedTensor::delete).
    ///
    /// # Safety
    ///
    /// - `managed` is a valid tensor that the caller owns, and its deleter may be called from any thread.
    /// - The producer's work on it is over, or ordered ahead of `stream`: see [`stream_argument`].
    /// - Later work on that memory is ordered with gral's, as for [`Stream::adopt_buffer`].
    pub unsafe fn import(stream: &Stream, managed: NonNull<ManagedTensor>) -> Result<Self> {
        // SAFETY: passed on to the caller.
        let mut tensor = unsafe { Self::borrow(stream, managed) }.map_err(|error| error.during("DLPack import"))?;
        tensor.allocation.set_owner(Box::new(Imported(managed)));
        Ok(tensor)
    }

    unsafe fn borrow(stream: &Stream, managed: NonNull<ManagedTensor>) -> Result<Self> {
        // SAFETY: every version starts with its major number, which decides the layout of the rest.
        let ManagedTensor { flags, tensor: raw, .. } = match unsafe { managed.cast::<u32>().read() } {
            // SAFETY: as above.
            abi::MAJOR => unsafe { managed.as_ref() },
            major => return Err(unsupported!("the tensor is of DLPack {major}, and gral reads DLPack {}", abi::MAJOR)),
        };
        let theirs = match raw.device_type {
            abi::CPU | abi::CUDA_HOST | abi::ROCM_HOST => (abi::CPU, 0),
            abi::CUDA_MANAGED => (abi::CUDA, raw.device_id),
            kind => (kind, raw.device_id),
        };
        let (ours, id) = (device(stream.device())?, stream.device().id());
        ensure!(
            theirs == ours,
            "the tensor is on DLPack's device {theirs:?}, and the stream on {ours:?}, which is {id}"
        );

        // SAFETY: the caller vouches for the arrays.
        let mut layout = unsafe { layout_of(raw) }?;
        let size = layout.dtype.size();
        let sizes = layout.span().and_then(|span| span.checked_mul(size)).zip(usize::try_from(raw.byte_offset).ok());
        let (bytes, offset) = sizes.ok_or_else(|| invalid!("{layout:?} fits in no memory"))?;
        // SAFETY: the caller vouches for the tensor's elements. No op touches the gaps between them.
        let allocation = unsafe { stream.adopt_memory(raw.data, offset, bytes, size) }?;
        layout.memory = allocation.memory();
        Ok(Self { allocation, layout, read_only: flags & abi::READ_ONLY != 0 })
    }

    /// The tensor, for reading.
    pub fn view(&self) -> View<'_> {
        View::new(&self.allocation, self.layout)
    }

    /// The tensor, for writing. It fails if the producer made it read-only, or if it may overlap itself.
    pub fn view_mut(&mut self) -> Result<ViewMut<'_>> {
        ensure!(!self.read_only, "the tensor was imported as read-only");
        ViewMut::checked(self.view())
    }

    /// Shares the memory with another library, which owns the result and must call its deleter once.
    ///
    /// `consumer` is the stream on which it will use the tensor, [adopted](Device::adopt_stream) if it is its own. That
    /// stream waits for gral's work so far, and once the deleter is called, reuse of the memory waits for that stream.
    /// With `None` the calling thread does the waiting, and the consumer's work must be over before the deleter.
    pub fn export(&self, consumer: Option<&Stream>) -> Result<NonNull<ManagedTensor>> {
        let (device_type, device_id) = device(&self.allocation.device)?;
        let write = !self.read_only;
        match consumer {
            Some(stream) => stream.job("DLPack export", |job| {
                job.declare(&self.allocation, write)?;
                stream.live_queue("with a consumer")?.turn(|turn| turn.claim(job.uses()))
            })?,
            None => self.allocation.device.guarded(|| self.allocation.usage.lock().wait())?,
        }

        let memory = self.view().as_raw();
        // PyTorch wants the offset in the pointer, and a `cl_mem` cannot have it there.
        let (data, byte_offset) =
            if device_type == abi::OPENCL { (memory.handle, memory.offset) } else { (memory.address(), 0) };
        let (rank, dtype) = (self.layout.rank() as i32, RawType::new(self.layout.dtype));
        let (shape, strides, byte_offset) = (std::ptr::null(), std::ptr::null(), byte_offset as u64);
        let managed = ManagedTensor {
            major: abi::MAJOR,
            minor: 0,
            context: std::ptr::null_mut(),
            deleter: Some(delete_exported),
            flags: if write { 0 } else { abi::READ_ONLY },
            tensor: RawTensor { data, device_type, device_id, rank, dtype, shape, strides, byte_offset },
        };
        let exported = Box::into_raw(Box::new(Exported {
            managed,
            shape: self.layout.shape.map(|len| len as i64),
            strides: self.layout.strides.map(|stride| stride as i64),
            allocation: self.allocation.clone(),
            consumer: consumer.map(Stream::share),
        }));
        // SAFETY: the box is live, stays where it is until the deleter, and starts with the tensor.
        unsafe {
            (*exported).managed.context = exported.cast();
            (*exported).managed.tensor.shape = (&raw const (*exported).shape).cast();
            (*exported).managed.tensor.strides = (&raw const (*exported).strides).cast();
            Ok(NonNull::new_unchecked(exported.cast()))
        }
    }
}

/// The type, shape and strides, over no memory yet.
unsafe fn layout_of(raw: &RawTensor) -> Result<backend::Tensor> {
    let rank = usize::try_from(raw.rank).ok().filter(|&rank| rank <= MAX_RANK);
    let rank =
        rank.ok_or_else(|| unsupported!("the tensor has {} axes, and gral takes at most {MAX_RANK}", raw.rank))?;
    ensure!(rank == 0 || !raw.shape.is_null(), "the tensor has no shape");
    // SAFETY: the caller vouches that each array has an entry for each axis.
    let read = |numbers: *const i64| (0..rank).map(move |axis| unsafe { numbers.add(axis).read() });
    let shape = read(raw.shape).map(usize::try_from).collect::<Result<Vec<_>, _>>();
    let shape = shape.map_err(|_| invalid!("the tensor has an axis of negative length"))?;
    let (nowhere, dtype) = (Memory { handle: 0, offset: 0 }, raw.dtype.read()?);
    if raw.strides.is_null() || shape.contains(&0) {
        return backend::Tensor::contiguous(nowhere, dtype, &shape);
    }
    let strides = read(raw.strides).zip(&shape).map(|(stride, &len)| if len == 1 { Ok(0) } else { stride.try_into() });
    let strides = strides.collect::<Result<Vec<usize>, _>>();
    let strides = strides.map_err(|_| unsupported!("the tensor has a negative stride: make a copy that has none"))?;
    backend::Tensor::strided(nowhere, dtype, &shape, &strides)
}

impl ManagedTensor {
    /// Calls a tensor's deleter, for one that no consumer has taken.
    ///
    /// # Safety
    ///
    /// The caller owns the tensor, and does not use it again.
    pub unsafe fn delete(managed: NonNull<Self>) {
        // SAFETY: passed on to the caller. Every version has its deleter in this place.
        unsafe { (*managed.as_ptr()).deleter.into_iter().for_each(|deleter| deleter(managed.as_ptr())) }
    }
}

struct Imported(NonNull<ManagedTensor>);

// SAFETY: it is only deleted, which the importer allows on any thread.
unsafe impl Send for Imported {}
// SAFETY: as above.
unsafe impl Sync for Imported {}

impl Drop for Imported {
    fn drop(&mut self) {
        // SAFETY: the import took it over.
        unsafe { ManagedTensor::delete(self.0) }
    }
}

#[repr(C)]
struct Exported {
    managed: ManagedTensor,
    shape: [i64; MAX_RANK],
    strides: [i64; MAX_RANK],
    allocation: SharedAllocation,
    consumer: Option<Stream>,
}

unsafe extern "C" fn delete_exported(managed: *mut ManagedTensor) {
    // SAFETY: the tensor is the start of the box that `export` made, and is deleted once.
    let exported = unsafe { Box::from_raw(managed.cast::<Exported>()) };
    let release = move || {
        let Exported { managed, allocation, consumer, .. } = *exported;
        let Some(consumer) = &consumer else { return };
        // The consumer may still have work queued, which this tick comes after.
        let last_use = Use { allocation: &allocation, write: managed.flags & abi::READ_ONLY == 0 };
        if consumer.queue().turn(|turn| turn.claim([last_use])).is_err() {
            let _ = consumer.queue().timeline.finish();
        }
    };
    std::mem::forget(catch_unwind(AssertUnwindSafe(release)));
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({:?} on {})", self.layout, self.allocation.device.id())
    }
}
