//! Buffers, and the allocations and pools under them.

mod allocation;
mod arena;
mod brief_lock;
mod buffer;
mod host;
mod pointer;
mod pool;
mod shared;
mod shelf;

pub(crate) use allocation::{Allocation, Released};
pub use arena::Arena;
pub use buffer::{Buffer, UntypedBuffer};
pub use host::{HostBuffer, HostMut, HostRef};
pub use pointer::Location;
pub(crate) use pool::Piece;
pub use pool::{MemoryPool, PoolStats};
pub(crate) use shared::SharedAllocation;

use bytemuck::Pod;

use crate::error::unsupported;
use crate::{Device, Error, ErrorKind, MemoryKind, Result};

/// Every size and every start is a multiple of this, but for adopted memory.
pub(crate) const GRAIN: usize = 256;

impl Device {
    /// Pinned host memory for asynchronous copies, from a pool, with unspecified values.
    pub fn pinned<T: Pod>(&self, len: usize) -> Result<HostBuffer<T>> {
        Ok(HostBuffer(Buffer::new(Allocation::pooled(self, MemoryKind::Pinned, bytes_of::<T>(len)?, None)?, len)))
    }

    /// Memory that both ops and the [host](Buffer::host) can use, from a pool, with unspecified values.
    pub fn managed<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        if !self.properties().managed_memory {
            return Err(unsupported!("{} has no managed memory: use `pinned` memory and copies", self.id()));
        }
        Ok(Buffer::new(Allocation::pooled(self, MemoryKind::Managed, bytes_of::<T>(len)?, None)?, len))
    }

    /// Cleared device memory straight from the driver, for what is large and lasts long. Its size is not rounded up to
    /// a bucket, and dropping it waits for its work and gives it back to the driver.
    pub fn unpooled<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        Ok(Buffer::new(Allocation::unpooled(self, MemoryKind::Device, bytes_of::<T>(len)?)?, len))
    }
}

/// The size of `len` values of `T`.
#[inline]
pub(crate) fn bytes_of<T>(len: usize) -> Result<usize> {
    len.checked_mul(size_of::<T>()).filter(|&bytes| bytes <= isize::MAX as usize / 2).ok_or_else(|| {
        Error::new(ErrorKind::OutOfMemory, format!("{len} values of {} bytes fit in no memory", size_of::<T>()))
    })
}
