//! What the `cuda` and `rocm` adapters share.
//!
//! Their wrappers have the same shape. So the files of this folder, `staging.rs` aside, are not modules of this one:
//! each adapter includes them, and they are compiled over its `api`, `blas_api` and `dnn_api`.

pub(crate) mod staging;

use std::any::Any;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr;

use crate::backends::gpu::{Arg, MAX_ARGS};
use crate::error::invalid;
use crate::{DType, Result};

pub(crate) fn float_type(dtype: DType) -> Option<gral_common::FloatType> {
    match dtype {
        DType::F32 => Some(gral_common::FloatType::F32),
        DType::F16 => Some(gral_common::FloatType::F16),
        DType::BF16 => Some(gral_common::FloatType::BF16),
        _ => None,
    }
}

/// This adapter's own type behind one of the contract's objects.
#[inline]
pub(crate) fn own<T: Any>(object: &dyn Any) -> Result<&T> {
    object.downcast_ref().ok_or_else(|| invalid!("a stream or an event of another backend was given to this one"))
}

/// Whether a library is absent or lacks the case.
pub(crate) fn is_lacking(error: &gral_common::Error) -> bool {
    matches!(error.kind(), gral_common::ErrorKind::Unavailable | gral_common::ErrorKind::Unsupported)
}

/// `None` if a library is absent or lacks the case, so that gral's own kernel serves.
pub(crate) fn optional<T>(outcome: gral_common::Result<T>) -> Result<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(error) if is_lacking(&error) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Calls `launch` with a pointer to each argument's value, which is how both vendors take them.
#[inline(always)]
pub(crate) fn with_parameters<R>(args: &[Arg<'_>], launch: impl FnOnce(*const *const c_void) -> R) -> R {
    let mut addresses = [MaybeUninit::uninit(); MAX_ARGS];
    let mut parameters = [MaybeUninit::<*const c_void>::uninit(); MAX_ARGS];
    for ((arg, address), parameter) in args.iter().zip(&mut addresses).zip(&mut parameters) {
        parameter.write(match arg {
            Arg::Buffer(memory) => {
                ptr::from_ref::<u64>(address.write(memory.map_or(0, |memory| memory.address()))).cast()
            }
            Arg::Word(value) => ptr::from_ref(value).cast(),
            Arg::Long(value) => ptr::from_ref(value).cast(),
            Arg::Bytes(bytes) => bytes.as_ptr().cast(),
        });
    }
    launch(parameters.as_ptr().cast())
}
