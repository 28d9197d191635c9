//! Passing tensors to and from PyTorch, NumPy, JAX and others with no copy, by DLPack.
//!
//! A [`Tensor`] is a buffer with a type, a shape and strides. It is [imported](Tensor::import) from a pointer to a
//! [`ManagedTensor`], and [exported](Tensor::export) as one. A library from before DLPack 1.0, or JAX, trades a
//! [`LegacyTensor`] instead. `examples/dlpack` does all of this from Python.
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
mod export;
#[allow(dead_code)]
mod generated;
mod import;

use std::fmt;

pub use abi::{LegacyTensor, ManagedTensor};
use generated::{DLDevice, DLDeviceType};

use crate::error::{ensure, unsupported};
use crate::front::memory::SharedAllocation;
use crate::interop::RawDevice;
use crate::{Buffer, DType, Device, Element, Result, Stream, UntypedBuffer, View, ViewMut, backend};

const READ_ONLY: u64 = generated::DLPACK_FLAG_BITMASK_READ_ONLY as u64;

/// A device's DLPack type and number, which Python's `__dlpack_device__` returns.
pub fn device(device: &Device) -> Result<(i32, i32)> {
    dl_device(device).map(|device| (device.device_type.0, device.device_id))
}

fn dl_device(device: &Device) -> Result<DLDevice> {
    let device_type = match device.as_raw() {
        Some(RawDevice::Cpu) => DLDeviceType::kDLCPU,
        Some(RawDevice::Cuda(_)) => DLDeviceType::kDLCUDA,
        Some(RawDevice::Rocm(_)) => DLDeviceType::kDLROCM,
        Some(RawDevice::OpenCl { .. }) => DLDeviceType::kDLOpenCL,
        None => return Err(unsupported!("DLPack has no name for {}", device.id())),
    };
    let device_id = device.id().split_once(':').and_then(|(_, index)| index.parse().ok()).unwrap_or(0);
    Ok(DLDevice { device_type, device_id })
}

/// What to pass as `stream` to a producer's `__dlpack__`, so that it orders its work ahead of this stream's.
pub fn stream_argument(stream: &Stream) -> Result<Option<usize>> {
    Ok(match dl_device(stream.device())?.device_type {
        // The protocol forbids 0 on CUDA, and calls the legacy default stream 1.
        DLDeviceType::kDLCUDA => Some(stream.as_raw()?.addr().max(1)),
        DLDeviceType::kDLROCM => Some(stream.as_raw()?.addr()),
        _ => None,
    })
}

/// A tensor that owns its memory, or a share in another library's.
pub struct Tensor {
    allocation: SharedAllocation,
    layout: backend::Tensor,
    access: Access,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Write,
    /// The producer set the read-only flag, so every consumer must be told.
    Read,
    /// It came in the legacy struct, which has no flag, and may go on in one.
    ReadLegacy,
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
        Self { allocation: view.allocation.clone(), layout: view.tensor, access: Access::Write }
    }

    /// The tensor, for reading.
    pub fn view(&self) -> View<'_> {
        View::new(&self.allocation, self.layout)
    }

    /// The tensor, for writing. It fails if the producer made it read-only, or if it may overlap itself.
    pub fn view_mut(&mut self) -> Result<ViewMut<'_>> {
        ensure!(self.access == Access::Write, "the tensor was imported as read-only");
        ViewMut::checked(self.view())
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({:?} on {})", self.layout, self.allocation.device.id())
    }
}
