//! The exported C functions, by the names and signatures of HIP's headers.

// Nothing in Rust calls these, and their conditions are those of HIP's documentation.
#![allow(non_snake_case, clippy::missing_safety_doc, clippy::too_many_arguments)]

mod blas;
mod device;
mod graph;
mod handles;
mod libraries;
mod memory;
mod module;
mod rtc;
mod stream;

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

use gral_hip_sys::runtime::hipError_t;

use crate::machine::{Failure, Machine, Result, misuse};

thread_local! {
    static LAST_ERROR: Cell<hipError_t> = const { Cell::new(hipError_t::hipSuccess) };
}

/// An out-parameter.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

fn put<T>(out: Out<T>, value: T) -> Result {
    out.ok_or_else(|| misuse(hipError_t::hipErrorInvalidValue, "an out-parameter is null"))?.write(value);
    Ok(())
}

/// Runs the body of the function `name`.
fn call(name: &str, body: impl FnOnce(&mut Machine) -> Result) -> hipError_t {
    let mut machine = Machine::lock();
    machine.log(format_args!("{name}"));
    // A failed release would leak whatever the program did, so those are spared.
    let releases = ["Free", "Destroy", "Unload", "Unregister"].iter().any(|word| name.contains(word));
    let planted = !releases && {
        let remaining = machine.calls_until_failure;
        machine.calls_until_failure = remaining.and_then(|calls| calls.checked_sub(1));
        remaining == Some(0)
    };
    let outcome = if planted { Err(hipError_t::hipErrorUnknown.into()) } else { body(&mut machine) };
    let Err(Failure { code, misuse }) = outcome else { return hipError_t::hipSuccess };
    if let Some(reason) = misuse {
        machine.reject(name, &reason);
    }
    LAST_ERROR.set(code);
    code
}

/// How many calls were refused as misuse.
#[unsafe(no_mangle)]
extern "C" fn standinRejections() -> usize {
    Machine::lock().rejections
}

/// How many allocations and handles the program holds.
#[unsafe(no_mangle)]
extern "C" fn standinLiveObjects() -> usize {
    Machine::lock().live_objects()
}

/// Makes the call after the next `calls` fail. Returns 1 if the failure planted before had yet to happen.
#[unsafe(no_mangle)]
extern "C" fn standinFailAfter(calls: usize) -> usize {
    Machine::lock().calls_until_failure.replace(calls).is_some().into()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetLastError() -> hipError_t {
    LAST_ERROR.replace(hipError_t::hipSuccess)
}

#[unsafe(no_mangle)]
extern "C" fn hipExtGetLastError() -> hipError_t {
    hipGetLastError()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorName(code: hipError_t) -> *const c_char {
    macro_rules! names {
        ($($name:ident)*) => { [$((hipError_t::$name, concat!(stringify!($name), "\0"))),*] };
    }
    let names = names!(
        hipSuccess hipErrorInvalidValue hipErrorOutOfMemory hipErrorInvalidConfiguration hipErrorInvalidDevice
        hipErrorInvalidImage hipErrorNoBinaryForGpu hipErrorInvalidSource hipErrorFileNotFound hipErrorInvalidHandle
        hipErrorIllegalState hipErrorNotFound hipErrorNotReady hipErrorPeerAccessAlreadyEnabled
        hipErrorHostMemoryAlreadyRegistered hipErrorCooperativeLaunchTooLarge hipErrorStreamCaptureUnsupported
        hipErrorStreamCaptureInvalidated hipErrorStreamCaptureIsolation hipErrorCapturedEvent hipErrorNotSupported
    );
    names.iter().find(|(known, _)| *known == code).map_or("hipErrorUnknown\0", |(_, name)| name).as_ptr().cast()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorString(code: hipError_t) -> *const c_char {
    hipGetErrorName(code)
}

/// # Safety
///
/// `pointer` is null or a C string.
unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: the caller's condition.
    if pointer.is_null() { String::new() } else { unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned() }
}
