//! Taking over another library's tensor.

use std::ptr::NonNull;

use super::generated::{DLDeviceType as Kind, DLPACK_MAJOR_VERSION, DLTensor};
use super::{Access, LegacyTensor, ManagedTensor, READ_ONLY, Tensor, dl_device};
use crate::backend::{self, MAX_RANK, Memory};
use crate::error::{ensure, invalid, unsupported};
use crate::{Result, Stream};

impl Tensor {
    /// Takes over another library's tensor. A `bool` tensor becomes u8.
    ///
    /// Dropping the result waits for gral's work on it, and then calls its deleter, on that thread. After an error the
    /// tensor is still the caller's to [delete](ManagedTensor::delete).
    ///
    /// # Safety
    ///
    /// - `managed` is a valid tensor that the caller owns, and its deleter may be called from any thread.
    /// - The producer's work on it is over, or ordered ahead of `stream`: see [`stream_argument`](super::stream_argument).
    /// - Later work on that memory is ordered with gral's, as for [`Stream::adopt_buffer`].
    pub unsafe fn import(stream: &Stream, managed: NonNull<ManagedTensor>) -> Result<Self> {
        // SAFETY: every version starts with its major number, which decides the layout of the rest.
        let borrowed = match unsafe { managed.cast::<u32>().read() } {
            // SAFETY: as above, and the rest is passed on to the caller.
            DLPACK_MAJOR_VERSION => unsafe {
                let ManagedTensor(raw) = managed.as_ref();
                let access = if raw.flags & READ_ONLY == 0 { Access::Write } else { Access::Read };
                Self::borrow(stream, &raw.dl_tensor, access)
            },
            major => Err(unsupported!("the tensor is of DLPack {major}, and gral reads DLPack {DLPACK_MAJOR_VERSION}")),
        };
        Self::owning(borrowed, || Imported::Versioned(managed))
    }

    /// The same for the legacy struct, which is all that JAX gives.
    ///
    /// That struct cannot say whether its memory may be written, so the caller does. A JAX array never may be.
    ///
    /// # Safety
    ///
    /// As for [`import`](Self::import).
    pub unsafe fn import_legacy(stream: &Stream, managed: NonNull<LegacyTensor>, writable: bool) -> Result<Self> {
        let access = if writable { Access::Write } else { Access::ReadLegacy };
        // SAFETY: passed on to the caller.
        let borrowed = unsafe { Self::borrow(stream, &managed.as_ref().0.dl_tensor, access) };
        Self::owning(borrowed, || Imported::Legacy(managed))
    }

    /// The owner is made only after success, since dropping it calls the deleter.
    fn owning(borrowed: Result<Self>, owner: impl FnOnce() -> Imported) -> Result<Self> {
        let mut tensor = borrowed.map_err(|error| error.during("DLPack import"))?;
        tensor.allocation.set_owner(Box::new(owner()));
        Ok(tensor)
    }

    unsafe fn borrow(stream: &Stream, raw: &DLTensor, access: Access) -> Result<Self> {
        let (theirs, ours) = (raw.device, dl_device(stream.device())?);
        let is_reachable = match theirs.device_type {
            Kind::kDLCPU | Kind::kDLCUDAHost | Kind::kDLROCMHost => ours.device_type == Kind::kDLCPU,
            // Managed memory belongs to no one device, and its number is always 0.
            Kind::kDLCUDAManaged => ours.device_type == Kind::kDLCUDA,
            kind => (kind, theirs.device_id) == (ours.device_type, ours.device_id),
        };
        let ([theirs, ours], id) = ([theirs, ours].map(|it| (it.device_type.0, it.device_id)), stream.device().id());
        ensure!(is_reachable, "the tensor is on DLPack's device {theirs:?}, and the stream on {ours:?}, which is {id}");

        // SAFETY: the caller vouches for the arrays.
        let mut layout = unsafe { layout_of(raw) }?;
        let size = layout.dtype.size();
        let sizes = layout.span().and_then(|span| span.checked_mul(size)).zip(usize::try_from(raw.byte_offset).ok());
        let (bytes, offset) = sizes.ok_or_else(|| invalid!("{layout:?} fits in no memory"))?;
        // SAFETY: the caller vouches for the tensor's elements. No op touches the gaps between them.
        let allocation = unsafe { stream.adopt_memory(raw.data, offset, bytes, size) }?;
        layout.memory = allocation.memory();
        Ok(Self { allocation, layout, access })
    }
}

/// The type, shape and strides, over no memory yet.
unsafe fn layout_of(raw: &DLTensor) -> Result<backend::Tensor> {
    let rank = usize::try_from(raw.ndim).ok().filter(|&rank| rank <= MAX_RANK);
    let rank =
        rank.ok_or_else(|| unsupported!("the tensor has {} axes, and gral takes at most {MAX_RANK}", raw.ndim))?;
    ensure!(rank == 0 || !raw.shape.is_null(), "the tensor has no shape");
    // SAFETY: the caller vouches that each array has an entry for each axis.
    let read = |numbers: *mut i64| (0..rank).map(move |axis| unsafe { numbers.add(axis).read() });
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

enum Imported {
    Versioned(NonNull<ManagedTensor>),
    Legacy(NonNull<LegacyTensor>),
}

// SAFETY: it is only deleted, which the importer allows on any thread.
unsafe impl Send for Imported {}
// SAFETY: as above.
unsafe impl Sync for Imported {}

impl Drop for Imported {
    fn drop(&mut self) {
        // SAFETY: the import took it over.
        unsafe {
            match *self {
                Self::Versioned(managed) => ManagedTensor::delete(managed),
                Self::Legacy(managed) => LegacyTensor::delete(managed),
            }
        }
    }
}
