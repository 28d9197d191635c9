//! The vendors' own handles, as plain values. Users know them as part of [`interop`](crate::interop).

use std::ffi::c_void;

use crate::Result;
use crate::error::ensure;

/// The handles by which a vendor knows a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RawDevice {
    /// The host's processor.
    Cpu,
    /// A `CUcontext`.
    Cuda(*mut c_void),
    /// A HIP device's ordinal.
    Rocm(usize),
    /// One device of an OpenCL context.
    OpenCl {
        /// The `cl_context`.
        context: *mut c_void,
        /// The `cl_device_id`.
        device: *mut c_void,
    },
}

/// The sorts of library that a stream has a handle of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LibraryKind {
    /// cuBLAS or rocBLAS.
    Blas,
    /// cuDNN or MIOpen.
    Dnn,
}

/// Someone else's stream, with any library handles that gral should use in place of its own.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ForeignStream {
    stream: *mut c_void,
    /// By [`LibraryKind`].
    libraries: [*mut c_void; 2],
}

impl ForeignStream {
    /// A `CUstream`, a `hipStream_t` or an in-order `cl_command_queue`. The default streams' handles work too.
    pub fn new(stream: *mut c_void) -> Self {
        Self { stream, libraries: [std::ptr::null_mut(); 2] }
    }

    /// Lends a library's handle, whichever stream it is set to. Graphs still use handles of gral's own.
    pub fn library(mut self, kind: LibraryKind, handle: *mut c_void) -> Self {
        self.libraries[kind as usize] = handle;
        self
    }

    /// The stream's handle. Backends need this.
    pub fn handle(&self) -> *mut c_void {
        self.stream
    }

    /// A library's handle, if one is lent. Backends need this.
    pub fn library_handle(&self, kind: LibraryKind) -> Option<*mut c_void> {
        Some(self.libraries[kind as usize]).filter(|handle| !handle.is_null())
    }

    /// Refuses library handles, for a backend that would not use them.
    #[allow(dead_code, reason = "a build may have no such backend")]
    pub(crate) fn without_libraries(&self) -> Result<*mut c_void> {
        ensure!(self.libraries.iter().all(|handle| handle.is_null()), "this backend uses no library handles");
        Ok(self.stream)
    }
}
