use std::ffi::c_void;

use gral_hip::{Argument, Context, Slice, SliceMut, Stream};

use crate::error::call;
use crate::sys::{self, miopenHandle_t};
use crate::{Error, Result};

/// The factors that MIOpen wants pointers to.
pub(crate) const ONE: *mut c_void = std::ptr::from_ref::<f32>(&1.0).cast_mut().cast();
pub(crate) const ZERO: *mut c_void = std::ptr::from_ref::<f32>(&0.0).cast_mut().cast();

/// The version of MIOpen, as major, minor and patch. It needs no GPU.
pub fn version() -> Result<(u32, u32, u32)> {
    let (mut major, mut minor, mut patch) = (0, 0, 0);
    // SAFETY: the call only stores three integers.
    unsafe { call!(miopenGetVersion(&mut major, &mut minor, &mut patch)) }?;
    Ok((major as u32, minor as u32, patch as u32))
}

/// A MIOpen handle that queues its work on one stream.
///
/// Its kernels use memory inside it, so graphs that hold its work must not run beside each other, or beside its stream.
#[derive(Debug)]
pub struct Handle {
    handle: miopenHandle_t,
    stream: Stream,
    owned: bool,
}

// SAFETY: MIOpen lets any one thread use a handle, and every use takes `&mut self`.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    /// Makes a handle. It waits for other threads' captures to end, and fails inside one.
    pub fn new(stream: &Stream) -> Result<Self> {
        gral_hip::check_same_runtime(&sys::LIBRARY)?;
        // Some convolutions are rocBLAS's products, and so abort the process where it has no kernels.
        gral_rocblas::check_support(stream.context().device())?;
        let mut handle = std::ptr::null_mut();
        // SAFETY: the device is current, and the result keeps the stream alive.
        let create = || unsafe { call!(miopenCreateWithStream(&mut handle, stream.as_raw().cast())) };
        gral_hip::outside_captures("MIOpen", stream, create)?;
        Ok(Self { handle, stream: stream.clone(), owned: true })
    }

    /// Borrows a handle that someone else owns. Each call leaves its stream as it found it.
    ///
    /// # Safety
    ///
    /// The handle must be of the stream's device and outlive the result, and nothing else may use it during a call.
    pub unsafe fn from_raw(stream: &Stream, handle: miopenHandle_t) -> Self {
        Self { handle, stream: stream.clone(), owned: false }
    }

    /// The library's handle, which stays valid as long as `self`. Leave its stream as it is.
    pub fn as_raw(&self) -> miopenHandle_t {
        self.handle
    }

    /// The stream that it queues on.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Runs `body` with the device current and the handle on its stream.
    pub(crate) fn enter<T>(&mut self, body: impl FnOnce(miopenHandle_t) -> Result<T>) -> Result<T> {
        let (handle, ours) = (self.handle, self.stream.as_raw().cast());
        // SAFETY: the handle and both streams are alive.
        self.stream.with_current(|| unsafe {
            let mut theirs = ours;
            if !self.owned {
                call!(miopenGetStream(handle, &mut theirs))?;
            }
            if theirs == ours {
                return body(handle);
            }
            call!(miopenSetStream(handle, ours))?;
            let outcome = body(handle);
            call!(miopenSetStream(handle, theirs)).and(outcome)
        })
    }

    /// Checks the operands, and runs `body` with their addresses as one use of their buffers.
    pub(crate) fn queue<const N: usize>(
        &mut self,
        operands: [Operand<'_>; N],
        body: impl FnOnce(miopenHandle_t, [*mut c_void; N]) -> Result<()>,
    ) -> Result<()> {
        let stream = self.stream.clone();
        for Operand { name, len, wanted, context, .. } in &operands {
            if len != wanted {
                return Err(Error::invalid(format!("{name} has {len} elements, and needs {wanted}")));
            }
            if *context != stream.context() {
                return Err(Error::invalid(format!("{name} belongs to another device")));
            }
        }
        let pointers = operands.each_ref().map(|it| it.address as *mut c_void);
        stream.using(&operands.map(|it| it.argument), || self.enter(|handle| body(handle, pointers)))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.owned {
            // The handle owns the kernels that its queued work runs.
            let _ = self.stream.synchronize();
            // SAFETY: this is the only owner, and its work has ended.
            let _ = self.stream.context().with_current(|| unsafe { call!(miopenDestroy(self.handle)) });
        }
    }
}

/// A slice of any type, and the length that a call needs it to have.
pub(crate) struct Operand<'a> {
    name: &'static str,
    len: usize,
    wanted: usize,
    address: u64,
    context: &'a Context,
    argument: Argument<'a>,
}

pub(crate) fn input<'a, T>(name: &'static str, slice: impl Into<Slice<'a, T>>, wanted: usize) -> Operand<'a> {
    let slice = slice.into();
    Operand {
        name,
        len: slice.len(),
        wanted,
        address: slice.address(),
        context: slice.context(),
        argument: slice.into(),
    }
}

pub(crate) fn output<'a, T>(name: &'static str, slice: impl Into<SliceMut<'a, T>>, wanted: usize) -> Operand<'a> {
    input(name, slice.into(), wanted)
}
