//! A library that trades tensors with Python through DLPack. `demo.py` loads it with `ctypes`:
//!
//! ```sh
//! cargo build --example dlpack
//! python3 crates/gral/examples/dlpack/demo.py target/debug/examples/libdlpack.so numpy    # or torch, or jax
//! ```
//!
//! A function that fails gives null or false, and `last_error` says why.

use std::cell::RefCell;
use std::collections::hash_map::{Entry, HashMap};
use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::NonNull;

use gral::dlpack::{self, LegacyTensor, ManagedTensor, Tensor};
use gral::interop::ForeignStream;
use gral::{Binary, Device, Gemm, InPlace, Result, Stream};

thread_local! {
    static ERROR: RefCell<CString> = RefCell::default();
}

fn report<T>(work: impl FnOnce() -> Result<T>) -> Option<T> {
    work().map_err(|error| ERROR.set(CString::new(error.to_string()).unwrap_or_default())).ok()
}

/// Why this thread's last call failed.
#[unsafe(no_mangle)]
pub extern "C" fn last_error() -> *const c_char {
    ERROR.with_borrow(|error| error.as_ptr())
}

/// gral's stream, and those of the other library that tensors have been exported to.
pub struct Engine {
    stream: Stream,
    consumers: HashMap<*mut c_void, Stream>,
}

/// Opens a device, and writes its DLPack type and number, and then the stream to give producers, or -1 for none.
///
/// # Safety
///
/// `device` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn engine_open(device: *const c_char, facts: &mut [isize; 3]) -> Option<Box<Engine>> {
    report(|| {
        // SAFETY: passed on to the caller.
        let stream = Device::open(&unsafe { CStr::from_ptr(device) }.to_string_lossy())?.stream()?;
        let (kind, number) = dlpack::device(stream.device())?;
        *facts = [kind as isize, number as isize, dlpack::stream_argument(&stream)?.map_or(-1, usize::cast_signed)];
        Ok(Box::new(Engine { stream, consumers: HashMap::new() }))
    })
}

/// Takes over a tensor of either kind, unless it fails. A legacy one is only read, since it may be a JAX array.
///
/// # Safety
///
/// As for [`Tensor::import`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tensor_import(engine: &Engine, managed: NonNull<c_void>, legacy: bool) -> Option<Box<Tensor>> {
    // SAFETY: passed on to the caller.
    let import = || unsafe {
        match legacy {
            true => Tensor::import_legacy(&engine.stream, managed.cast(), false),
            false => Tensor::import(&engine.stream, managed.cast()),
        }
    };
    report(import).map(Box::new)
}

/// Shares a tensor with a consumer that works on `stream`, or with -1, on the host.
///
/// # Safety
///
/// The stream is of the engine's device, and lasts as long as the engine.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tensor_export(
    engine: &mut Engine,
    tensor: &Tensor,
    stream: *mut c_void,
    legacy: bool,
) -> Option<NonNull<c_void>> {
    report(|| {
        let consumer = match engine.consumers.entry(stream) {
            _ if stream.addr().cast_signed() == -1 => None,
            Entry::Occupied(known) => Some(&*known.into_mut()),
            Entry::Vacant(new) => {
                // SAFETY: passed on to the caller.
                Some(&*new.insert(unsafe { engine.stream.device().adopt_stream(ForeignStream::new(stream)) }?))
            }
        };
        Ok(if legacy { tensor.export_legacy(consumer)?.cast() } else { tensor.export(consumer)?.cast() })
    })
}

/// Deletes an exported tensor that no consumer took.
///
/// # Safety
///
/// As for [`ManagedTensor::delete`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn export_cancel(managed: NonNull<c_void>, legacy: bool) {
    // SAFETY: passed on to the caller.
    unsafe { if legacy { LegacyTensor::delete(managed.cast()) } else { ManagedTensor::delete(managed.cast()) } }
}

/// Drops a tensor.
#[unsafe(no_mangle)]
pub extern "C" fn tensor_free(_tensor: Box<Tensor>) {}

/// Where a tensor's first element is.
#[unsafe(no_mangle)]
pub extern "C" fn tensor_address(tensor: &Tensor) -> *mut c_void {
    tensor.view().as_raw().address()
}

/// Multiplies a tensor by a number, in place.
#[unsafe(no_mangle)]
pub extern "C" fn tensor_scale(engine: &Engine, tensor: &mut Tensor, factor: f32) -> bool {
    report(|| engine.stream.binary(Binary::Mul, InPlace, factor, tensor.view_mut()?)).is_some()
}

/// The f32 product of two matrices, in gral's memory.
#[unsafe(no_mangle)]
pub extern "C" fn tensor_matmul(engine: &Engine, a: &Tensor, b: &Tensor) -> Option<Box<Tensor>> {
    report(|| {
        let (a, b) = (a.view(), b.view());
        let shape = [a.shape().first(), b.shape().last()].map(|len| len.copied().unwrap_or(1));
        let mut c = engine.stream.alloc::<f32>(shape[0].saturating_mul(shape[1]))?;
        engine.stream.gemm(a, b, c.view_mut(shape)?, Gemm::default())?;
        Tensor::new(c, shape).map(Box::new)
    })
}
