use std::sync::Arc;

use gral_cuda::Stream;

use crate::error::call;
use crate::sys::{self, cudnnHandle_t};
use crate::{Error, ErrorKind, Result, parts};

/// The version of cuDNN, as major, minor and patch. It needs no GPU, and fails if a part of cuDNN is missing.
pub fn version() -> Result<(u32, u32, u32)> {
    parts::open()?;
    // SAFETY: the call takes no pointer.
    let version = unsafe { sys::cudnnGetVersion() }? as u32;
    if version / 10_000 != sys::CUDNN_MAJOR {
        return Err(Error::new(ErrorKind::Unavailable, format!("cuDNN has version {version}, and cuDNN 9 is needed")));
    }
    Ok((version / 10_000, version / 100 % 100, version % 100))
}

/// A cuDNN handle that queues its work on one stream.
#[derive(Debug)]
pub struct Handle {
    pub(crate) inner: Arc<Inner>,
    stream: Stream,
}

/// Plans share this, only to keep it alive.
#[derive(Debug)]
pub(crate) struct Inner {
    handle: cudnnHandle_t,
    /// The stream that an owned handle rests on.
    pub home: Stream,
    owned: bool,
}

// SAFETY: cuDNN lets any one thread use a handle, and every use takes `&mut Handle`.
unsafe impl Send for Inner {}
// SAFETY: as above.
unsafe impl Sync for Inner {}

impl Handle {
    /// Makes a handle. Do so before a capture, not inside one.
    pub fn new(stream: &Stream) -> Result<Self> {
        version()?;
        // SAFETY: the context is current, and the handle is new.
        stream.with_current(|| unsafe {
            let mut handle = std::ptr::null_mut();
            call!(cudnnCreate(&mut handle))?;
            let inner = Inner { handle, home: stream.clone(), owned: true };
            call!(cudnnSetStream(handle, stream.as_raw().cast()))?;
            Ok(Self { inner: Arc::new(inner), stream: stream.clone() })
        })
    }

    /// Borrows a handle that someone else owns. Each call leaves its stream as it found it.
    ///
    /// # Safety
    ///
    /// The handle must be of the stream's context and outlive the result and its plans, and nothing else may use it
    /// during a call.
    pub unsafe fn from_raw(stream: &Stream, handle: cudnnHandle_t) -> Self {
        Self { inner: Arc::new(Inner { handle, home: stream.clone(), owned: false }), stream: stream.clone() }
    }

    /// The library's handle, which stays valid as long as `self`. Leave its stream as it is.
    pub fn as_raw(&self) -> cudnnHandle_t {
        self.inner.handle
    }

    /// The stream that it queues on.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Runs `body` with the handle on a new stream, which nothing else knows and which is not capturing.
    pub(crate) fn aside<T>(&mut self, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut aside = Self { inner: self.inner.clone(), stream: Stream::new(self.stream.context())? };
        self.stream.with_current(|| body(&mut aside))
    }

    /// Runs `body` with the context current and the handle on its stream.
    pub(crate) fn enter<T>(&mut self, body: impl FnOnce(cudnnHandle_t) -> Result<T>) -> Result<T> {
        let (handle, stream) = (self.inner.handle, &self.stream);
        // SAFETY: the handle and both streams are alive.
        stream.with_current(|| unsafe {
            // An owned handle is asked too, since putting it back may have failed the last time.
            let (ours, mut found) = (stream.as_raw().cast(), std::ptr::null_mut());
            call!(cudnnGetStream(handle, &mut found))?;
            let rest = if self.inner.owned { self.inner.home.as_raw().cast() } else { found };
            let shift = |from, to| if from == to { Ok(()) } else { call!(cudnnSetStream(handle, to)) };
            shift(found, ours)?;
            let outcome = body(handle);
            let restored = shift(ours, rest);
            outcome.and_then(|value| restored.map(|()| value))
        })
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: this is the last user, and the call waits for the handle's work.
            let _ = self.home.context().with_current(|| unsafe { call!(cudnnDestroy(self.handle)) });
        }
    }
}
