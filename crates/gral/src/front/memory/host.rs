//! Pinned buffers, and the guards through which the host reaches memory that a device uses too.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use bytemuck::Pod;

use super::{Allocation, Piece};
use crate::error::ensure;
use crate::front::fault::Report;
use crate::{Buffer, Device, Error, ErrorKind, MemoryKind, Result};

/// Pinned host memory, which a device copies to and from while the host goes on.
///
/// [`Device::pinned`] makes one. It may be dropped while a copy is under way.
#[derive(Debug)]
pub struct HostBuffer<T>(pub(crate) Buffer<T>);

impl<T: Pod> HostBuffer<T> {
    /// The number of values.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it has no values.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The device that it is pinned for.
    pub fn device(&self) -> &Device {
        self.0.device()
    }

    /// Waits for the copies that use it, reports any fault of the work before them, and lends its values to the host.
    ///
    /// Until the guard is dropped, new copies are refused as [`Busy`](ErrorKind::Busy).
    pub fn host(&self) -> Result<HostRef<'_, T>> {
        self.0.host()
    }

    /// As [`host`](Self::host), for writing too.
    pub fn host_mut(&mut self) -> Result<HostMut<'_, T>> {
        self.0.host_mut()
    }
}

impl Allocation {
    pub(crate) fn host_address(&self) -> Result<NonNull<u8>> {
        // SAFETY: the offset is inside the block.
        self.block.host.map(|start| unsafe { start.add(self.offset) }).ok_or_else(|| {
            let message = format!("the host cannot reach this memory of {}: download it instead", self.device.id());
            Error::new(ErrorKind::Unsupported, message)
        })
    }
}

/// A buffer's values, lent to the host for reading. They cannot change meanwhile:
///
/// ```compile_fail,E0502
/// # fn misuse(stream: &gral::Stream, mut x: gral::Buffer<f32>) -> gral::Result<()> {
/// let values = x.host()?;
/// stream.fill(1.0, &mut x)?;
/// println!("{}", values[0]);
/// # Ok(()) }
/// ```
pub struct HostRef<'a, T> {
    allocation: &'a Allocation,
    values: NonNull<[T]>,
}

// SAFETY: the guard is a borrowed slice, and a count under a lock.
unsafe impl<T: Send + Sync> Send for HostRef<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Send + Sync> Sync for HostRef<'_, T> {}

impl<'a, T: Pod> HostRef<'a, T> {
    pub(super) fn new(allocation: &'a Allocation, len: usize) -> Result<Self> {
        let guard = Self::unreported(allocation, len)?;
        let (work, mut report) = (allocation.usage.lock().unreported(), Report::default());
        work.into_iter().for_each(|(timeline, tick)| timeline.take_faults(tick, &mut report));
        report.into_result().map(|()| guard)
    }

    /// A guard that leaves the faults of the work that it waited for to a later wait.
    pub(crate) fn unreported(allocation: &'a Allocation, len: usize) -> Result<Self> {
        let start = allocation.host_address()?.cast::<T>();
        ensure!(start.is_aligned(), "host access: the memory is not aligned to {} bytes", align_of::<T>());
        let mut usage = allocation.usage.lock();
        let (Allocation { device, kind, .. }, Piece { bytes, block, .. }) = (allocation, &**allocation);
        if usage.host_guards == 0 {
            device.guarded(|| usage.wait())?;
            if *kind != MemoryKind::Device {
                // SAFETY: the work on the block is over, and the lock keeps new work away until the count does.
                unsafe { device.runtime().begin_host_access(*kind, *bytes, *block)? };
            }
        }
        usage.host_guards += 1;
        usage.touched = true;
        Ok(Self { allocation, values: NonNull::slice_from_raw_parts(start, len) })
    }
}

impl<T> Deref for HostRef<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the memory is aligned and initialized, any bits are a `Pod`, and no device work can touch it now.
        unsafe { self.values.as_ref() }
    }
}

impl<T> Drop for HostRef<'_, T> {
    fn drop(&mut self) {
        let (Allocation { device, kind, .. }, Piece { bytes, block, usage, .. }) =
            (self.allocation, &**self.allocation);
        let mut usage = usage.lock();
        // SAFETY: the first guard began the access, and this is the last.
        let end = || unsafe { device.runtime().end_host_access(*kind, *bytes, *block) }.is_ok();
        // A second try, since a drop cannot report the failure.
        let ended = usage.host_guards > 1 || *kind == MemoryKind::Device || end() || end();
        // Memory that the device did not get back stays locked against it.
        usage.host_guards -= usize::from(ended);
    }
}

impl<T: fmt::Debug> fmt::Debug for HostRef<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

/// A buffer's values, lent to the host for reading and writing.
#[derive(Debug)]
pub struct HostMut<'a, T>(HostRef<'a, T>, std::marker::PhantomData<&'a mut [T]>);

impl<'a, T: Pod> HostMut<'a, T> {
    /// The caller has borrowed the allocation's one buffer mutably for `'a`.
    pub(super) fn new(allocation: &'a Allocation, len: usize) -> Result<Self> {
        Ok(Self(HostRef::new(allocation, len)?, std::marker::PhantomData))
    }
}

impl<T> Deref for HostMut<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for HostMut<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for reading, and the mutable borrow of the buffer rules out every other guard.
        unsafe { self.0.values.as_mut() }
    }
}
