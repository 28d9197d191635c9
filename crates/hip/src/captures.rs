//! Keeps the making of libraries' handles apart from captures, in all of the process.
//!
//! `miopenCreate`, and `rocblas_create_handle` on the newest cards, call `hipblasLtCreate`. That calls `hipMemset`, which
//! fails while any stream of any device captures, in any mode, and then it ends the process.

use std::cell::Cell;
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use crate::{Error, Result, Stream};

/// Captures share this, and the making of a handle has it alone.
static GATE: RwLock<()> = RwLock::new(());

thread_local! {
    static IS_CAPTURING: Cell<bool> = const { Cell::new(false) };
}

/// Holds other threads' new handles back, for the length of a capture.
pub(crate) struct Capturing {
    _shared: RwLockReadGuard<'static, ()>,
}

impl Capturing {
    /// `None` inside another capture, where a second lock would wait behind a thread that waits for the first.
    pub fn begin() -> Option<Self> {
        (!IS_CAPTURING.replace(true)).then(|| Self { _shared: GATE.read().unwrap_or_else(PoisonError::into_inner) })
    }
}

impl Drop for Capturing {
    fn drop(&mut self) {
        IS_CAPTURING.set(false);
    }
}

/// Runs `create`, which makes a handle of `library` for `stream`, once other threads' captures have ended.
///
/// It fails inside a capture of this thread or of that stream. HIP does not tell of a capture that other code began on
/// another stream.
#[doc(hidden)]
pub fn outside_captures<T>(library: &str, stream: &Stream, create: impl FnOnce() -> Result<T>) -> Result<T> {
    if IS_CAPTURING.get() || stream.is_capturing()? {
        return Err(Error::invalid(format!("a {library} handle cannot be made during a capture: make it beforehand")));
    }
    let _alone = GATE.write().unwrap_or_else(PoisonError::into_inner);
    stream.with_current(create)
}
