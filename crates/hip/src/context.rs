use std::sync::{Arc, OnceLock};

use crate::error::{call, fetch};
use crate::sys::{self, hipError_t, hipStream_t};
use crate::{Device, Result};

/// The use of one device. Clones share it.
///
/// HIP has one context a device, which every library in the process uses. So two of one device are equal, and there
/// is none to borrow. Releasing an object needs no current device.
#[derive(Clone, Debug)]
pub struct Context(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    device: Device,
    /// Clears new memory.
    own_stream: OnceLock<OwnStream>,
}

#[derive(Debug)]
struct OwnStream(hipStream_t);

// SAFETY: the runtime lets any thread use a stream, and several at once.
unsafe impl Send for OwnStream {}
// SAFETY: as above.
unsafe impl Sync for OwnStream {}

impl Context {
    /// The device's context.
    pub fn primary(device: Device) -> Result<Self> {
        switch_to(device)?;
        Ok(Self(Arc::new(Inner { device, own_stream: OnceLock::new() })))
    }

    /// Its device.
    #[inline]
    pub fn device(&self) -> Device {
        self.0.device
    }

    /// Runs `body` with this device current, and then puts back the one that was, after a panic too.
    #[inline]
    pub fn with_current<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        let _restore = switch_to(self.0.device)?;
        body()
    }

    /// Waits for all work on the device. This breaks any capture that is under way, on any device.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the call takes no pointer.
        self.with_current(|| unsafe { call!(hipDeviceSynchronize()) })
    }

    /// The bytes of the device's memory that are free now.
    pub fn free_memory(&self) -> Result<usize> {
        // SAFETY: the call only stores two integers.
        self.with_current(|| unsafe { fetch!(hipMemGetInfo(&mut 0)) })
    }

    /// Lets kernels and copies on this device reach the memory of `peer` directly. Doing it twice is fine.
    pub fn enable_peer_access(&self, peer: &Self) -> Result<()> {
        // SAFETY: the call takes no pointer.
        match self.with_current(|| unsafe { call!(hipDeviceEnablePeerAccess(peer.device().0, 0)) }) {
            Err(error) if error.vendor_code() == Some(hipError_t::hipErrorPeerAccessAlreadyEnabled.0) => Ok(()),
            outcome => outcome,
        }
    }

    /// A stream that no user sees, so it never captures. The device must be current.
    pub(crate) fn own_stream(&self) -> Result<hipStream_t> {
        if let Some(stream) = self.0.own_stream.get() {
            return Ok(stream.0);
        }
        // SAFETY: the call only stores a handle.
        let new = OwnStream(unsafe { fetch!(hipStreamCreateWithFlags(sys::hipStreamNonBlocking)) }?);
        Ok(self.0.own_stream.get_or_init(|| new).0)
    }
}

impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        self.device() == other.device()
    }
}

impl Eq for Context {}

impl Drop for OwnStream {
    fn drop(&mut self) {
        // SAFETY: this is the only owner.
        let _ = unsafe { call!(hipStreamDestroy(self.0)) };
    }
}

/// Puts back the device that was current.
struct Restore(i32);

impl Drop for Restore {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the call takes no pointer.
        let _ = unsafe { sys::hipSetDevice(self.0) };
    }
}

/// Makes `device` current until the result is dropped.
#[inline]
fn switch_to(device: Device) -> Result<Option<Restore>> {
    // SAFETY: the first call only stores an integer, and the second takes no pointer.
    unsafe {
        let previous = fetch!(hipGetDevice())?;
        if previous == device.0 {
            return Ok(None);
        }
        call!(hipSetDevice(device.0))?;
        Ok(Some(Restore(previous)))
    }
}

/// Fails unless `library`, which is built on HIP, is linked to the runtime that this crate uses.
///
/// A machine with two ROCm versions can end up with both runtimes in one process, and then neither knows the other's
/// memory or streams.
#[doc(hidden)]
pub fn check_same_runtime(library: &sys::Library) -> Result<()> {
    let (opened, runtime) = (library.load()?, sys::LIBRARY.load()?);
    // A lookup goes on into a library's dependencies, except on Windows.
    if opened.symbol("hipMalloc").is_ok_and(|theirs| runtime.symbol("hipMalloc").ok() != Some(theirs)) {
        let (library, runtime) = (opened.path().display(), runtime.path().display());
        let message = format!("{library} belongs to another ROCm than {runtime}: set ROCM_PATH to one that has both");
        return Err(crate::Error::new(crate::ErrorKind::Unavailable, message));
    }
    Ok(())
}
