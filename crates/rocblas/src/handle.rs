use std::ptr::null_mut;

use gral_hip::Stream;

use crate::Result;
use crate::error::call;
use crate::sys::{hipStream_t, rocblas_atomics_mode, rocblas_handle, rocblas_math_mode, rocblas_pointer_mode};

/// The version of rocBLAS, as major, minor and patch. It needs no GPU.
pub fn version() -> Result<(u32, u32, u32)> {
    let mut buffer = [0; 256];
    // SAFETY: rocBLAS writes within the length, which leaves the last NUL in place.
    let text = unsafe {
        call!(rocblas_get_version_string(buffer.as_mut_ptr(), buffer.len() - 1))?;
        gral_common::text(buffer.as_ptr()).unwrap_or_default()
    };
    let [major, minor, patch] = [0, 1, 2].map(|at| text.split('.').nth(at).and_then(|it| it.parse().ok()).unwrap_or(0));
    Ok((major, minor, patch))
}

/// A rocBLAS handle that queues its work on one stream.
///
/// Its kernels use memory inside it, so graphs that hold its work must not run beside each other, or beside its stream.
#[derive(Debug)]
pub struct Handle {
    handle: rocblas_handle,
    stream: Stream,
    owned: bool,
    /// Whether the last call gave it a workspace, which it would go on using.
    has_workspace: bool,
}

// SAFETY: rocBLAS lets any one thread use a handle, and every use takes `&mut self`.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    /// Makes a handle. It waits for other threads' captures to end, and fails inside one.
    pub fn new(stream: &Stream) -> Result<Self> {
        crate::check_support(stream.context().device())?;
        let mut handle = null_mut();
        // SAFETY: the device is current, and the call only stores a handle.
        gral_hip::outside_captures("rocBLAS", stream, || unsafe { call!(rocblas_create_handle(&mut handle)) })?;
        let this = Self { handle, stream: stream.clone(), owned: true, has_workspace: false };
        // SAFETY: the device is current, and the handle is new.
        stream.with_current(|| unsafe {
            // A handle starts with a workspace, which it frees when it is given another. That must not be in a capture.
            call!(rocblas_set_workspace(handle, null_mut(), 0))?;
            Settings::ours(stream, false).apply(handle)?;
            Ok(this)
        })
    }

    /// Borrows a handle that someone else owns. Each call leaves its stream and its modes as it found them.
    ///
    /// # Safety
    ///
    /// The handle must be of the stream's device and outlive the result, and nothing else may use it during a call.
    /// It has one workspace, so work that its owner queues on another stream must not run beside this one's.
    pub unsafe fn from_raw(stream: &Stream, handle: rocblas_handle) -> Self {
        Self { handle, stream: stream.clone(), owned: false, has_workspace: false }
    }

    /// The library's handle, which stays valid as long as `self`. Leave its stream and modes as they are.
    pub fn as_raw(&self) -> rocblas_handle {
        self.handle
    }

    /// The stream that it queues on.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Goes back to the library's own workspace, so that calls on the raw handle do not use that of the last product.
    pub fn forget_workspace(&mut self) -> Result<()> {
        // SAFETY: no workspace is given, and no work is queued.
        unsafe { self.queue(false, None, |_| Ok(())) }
    }

    /// Runs `body` with the handle set up. A `workspace` must stay valid until the work is done.
    pub(crate) unsafe fn queue(
        &mut self,
        tf32: bool,
        workspace: Option<(u64, usize)>,
        body: impl FnOnce(rocblas_handle) -> Result<()>,
    ) -> Result<()> {
        let (handle, ours) = (self.handle, Settings::ours(&self.stream, tf32));
        // SAFETY: the handle and the stream are alive, and the caller vouches for the workspace.
        self.stream.with_current(|| unsafe {
            if !self.owned {
                let theirs = Settings::of(handle)?;
                let outcome = ours.apply(handle).and_then(|()| body(handle));
                return outcome.and(theirs.apply(handle));
            }
            if workspace.is_some() || self.has_workspace {
                // Null brings back the library's own workspace.
                let (address, bytes) = workspace.unwrap_or_default();
                call!(rocblas_set_workspace(handle, address as *mut _, bytes))?;
                self.has_workspace = workspace.is_some();
            }
            call!(rocblas_set_math_mode(handle, ours.math))?;
            body(handle)
        })
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: this is the only owner, and the workspace is freed after the work that uses it.
            let _ = self.stream.context().with_current(|| unsafe { call!(rocblas_destroy_handle(self.handle)) });
        }
    }
}

/// What a handle remembers between calls.
struct Settings {
    stream: hipStream_t,
    math: rocblas_math_mode,
    pointer: rocblas_pointer_mode,
    atomics: rocblas_atomics_mode,
}

impl Settings {
    /// ROCm 6 allows atomics by default, and with them a sum's bits differ from run to run.
    fn ours(stream: &Stream, tf32: bool) -> Self {
        Self {
            stream: stream.as_raw().cast(),
            math: if tf32 {
                rocblas_math_mode::rocblas_xf32_xdl_math_op
            } else {
                rocblas_math_mode::rocblas_default_math
            },
            pointer: rocblas_pointer_mode::rocblas_pointer_mode_host,
            atomics: rocblas_atomics_mode::rocblas_atomics_not_allowed,
        }
    }

    /// The handle must be alive.
    unsafe fn of(handle: rocblas_handle) -> Result<Self> {
        // SAFETY: zeros are a value of each field, and the caller vouches for the handle.
        unsafe {
            let mut settings: Self = std::mem::zeroed();
            call!(rocblas_get_stream(handle, &mut settings.stream))?;
            call!(rocblas_get_math_mode(handle, &mut settings.math))?;
            call!(rocblas_get_pointer_mode(handle, &mut settings.pointer))?;
            call!(rocblas_get_atomics_mode(handle, &mut settings.atomics))?;
            Ok(settings)
        }
    }

    /// The handle and the stream must be alive.
    unsafe fn apply(&self, handle: rocblas_handle) -> Result<()> {
        // SAFETY: by the caller's word.
        unsafe {
            call!(rocblas_set_stream(handle, self.stream))
                .and(call!(rocblas_set_math_mode(handle, self.math)))
                .and(call!(rocblas_set_pointer_mode(handle, self.pointer)))
                .and(call!(rocblas_set_atomics_mode(handle, self.atomics)))
        }
    }
}
