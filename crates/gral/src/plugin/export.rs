//! A backend as a plugin's table.
//!
//! gral calls each function with objects that these functions made, with valid places for the results, and under the
//! conditions of the method that it stands for. That is why each `unsafe` block here is sound.

use std::ffi::{CString, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use super::abi::{
    ABI, Failure, Head, Object, RawBlock, RawCall, RawMemory, RawProperties, Status, Table, answer, checked,
};
use super::wire::decode;
use crate::backend::codes::Code;
use crate::backend::{Backend, Call, Event, Kernels, MemPool, Memory, Outcome, Runtime, Stream};
use crate::error::{invalid, unsupported};
use crate::{MemoryKind, Result};

/// Makes a `cdylib` crate a plugin. The expression gives its [`Backend`](crate::backend::Backend), and may use `?`.
///
/// A panic in the backend reaches the host as an error, unless the plugin is built with `panic = "abort"`.
/// `examples/plugin` is a whole plugin.
#[macro_export]
macro_rules! export_backend {
    ($backend:expr) => {
        /// The entry point of this gral plugin.
        ///
        /// # Safety
        ///
        /// `error` is null, or points to a `gral_error`.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn gral_plugin_entry(error: *mut ::std::ffi::c_void) -> *const ::std::ffi::c_void {
            fn make() -> $crate::Result<::std::boxed::Box<dyn $crate::backend::Backend>> {
                ::std::result::Result::Ok(::std::boxed::Box::new($backend))
            }
            // SAFETY: passed on to the caller.
            unsafe { $crate::plugin::export(make, error) }
        }
    };
}

/// What [`export_backend`](crate::export_backend) expands to.
///
/// # Safety
///
/// `error` is null, or points to a `gral_error`.
#[doc(hidden)]
pub unsafe fn export(make: fn() -> Result<Box<dyn Backend>>, error: *mut c_void) -> *const c_void {
    let mut exported: *const Table = null();
    let leak = || table(make()?).map(|table| exported = Box::leak(Box::new(table)));
    // SAFETY: passed on to the caller.
    unsafe { answer(error.cast(), leak) };
    exported.cast()
}

fn table(backend: Box<dyn Backend>) -> Result<Table> {
    let name = CString::new(backend.name()).map_err(|_| invalid!("the backend's name holds a NUL"))?;
    Ok(Table {
        head: Head { abi: ABI, contract: backend.contract_version(), size: size_of::<Table>() as u64 },
        name: name.into_raw(),
        backend: boxed(backend),
        device_count: Some(device_count),
        open: Some(open),
        close: Some(destroy::<Arc<dyn Runtime>>),
        allocate: Some(allocate),
        deallocate: Some(deallocate),
        stream_create: Some(stream_create),
        stream_destroy: Some(destroy::<Box<dyn Stream>>),
        synchronize: Some(synchronize),
        write_async: Some(write_async),
        read_async: Some(read_async),
        copy: Some(copy),
        set: Some(set),
        execute: Some(execute),
        record: Some(record),
        wait: Some(wait),
        event_query: Some(event_query),
        event_synchronize: Some(event_synchronize),
        event_elapsed: Some(event_elapsed),
        event_destroy: Some(destroy::<Arc<dyn Event>>),
        write: Some(write),
        free_memory: Some(free_memory),
        host_access: Some(host_access),
        packed_row_bytes: Some(packed_row_bytes),
        pack_row: Some(pack_row),
        locate: Some(locate),
    })
}

fn boxed<T>(value: T) -> Object {
    Box::into_raw(Box::new(value)).cast()
}

unsafe extern "C" fn destroy<T>(object: Object) {
    let release = || {
        // SAFETY: see the top of this file.
        drop(unsafe { Box::from_raw(object.cast::<T>()) });
        Ok(())
    };
    // SAFETY: null is allowed.
    unsafe { answer(null_mut(), release) };
}

fn known<T: Code>(code: u64) -> Result<T> {
    T::from_code(code).ok_or_else(|| unsupported!("the plugin is older than the code {code}"))
}

unsafe extern "C" fn deallocate(device: Object, kind: u64, bytes: u64, block: RawBlock) {
    // SAFETY: see the top of this file.
    unsafe {
        let device = &*device.cast::<Arc<dyn Runtime>>();
        answer(null_mut(), || known(kind).map(|kind| device.free(kind, bytes as usize, block.into())));
    }
}

/// Declares functions whose first parameter is an object of the given type, and whose body gives a `Result`.
macro_rules! functions {
    ($(fn $name:ident($object:ident: &$owner:ty $(, $parameter:ident: $type:ty)*) $body:block)*) => {$(
        unsafe extern "C" fn $name($object: Object $(, $parameter: $type)*, error: Failure) -> Status {
            // SAFETY: see the top of this file.
            unsafe {
                let $object = &*$object.cast::<$owner>();
                answer(error, || $body)
            }
        }
    )*};
}

functions! {
    fn device_count(backend: &Box<dyn Backend>, count: *mut u64) {
        backend.device_count().map(|found| count.write(found as u64))
    }

    fn open(backend: &Box<dyn Backend>, index: u64, device: *mut Object, properties: *mut RawProperties) {
        let runtime = backend.open(index as usize)?;
        // An older host has room for fewer.
        let room = properties.cast::<u64>().read().min(size_of::<RawProperties>() as u64);
        let all = RawProperties::new(runtime.properties());
        properties.cast::<u8>().copy_from((&raw const all).cast(), room as usize);
        device.write(boxed(runtime));
        Ok(())
    }

    fn locate(backend: &Box<dyn Backend>, address: u64, index: *mut u64, kind: *mut u64) {
        if let Some(found) = backend.locate(address as usize)? {
            index.write(found.0 as u64);
            kind.write(found.1.code());
        }
        Ok(())
    }

    fn free_memory(device: &Arc<dyn Runtime>, bytes: *mut u64) {
        device.free_memory().map(|free| free.into_iter().for_each(|free| bytes.write(free)))
    }

    fn allocate(device: &Arc<dyn Runtime>, kind: u64, bytes: u64, block: *mut RawBlock) {
        device.allocate(known(kind)?, bytes as usize).map(|made| block.write(made.into()))
    }

    fn host_access(device: &Arc<dyn Runtime>, begin: u64, kind: u64, bytes: u64, block: RawBlock) {
        let (kind, bytes, block): (MemoryKind, _, _) = (known(kind)?, bytes as usize, block.into());
        if begin != 0 { device.begin_host_access(kind, bytes, block) } else { device.end_host_access(kind, bytes, block) }
    }

    fn stream_create(device: &Arc<dyn Runtime>, stream: *mut Object) {
        device.stream().map(|made| stream.write(boxed(made)))
    }

    fn synchronize(stream: &Box<dyn Stream>) {
        stream.synchronize()
    }

    fn write(stream: &Box<dyn Stream>, to: RawMemory, from: *const u8, bytes: u64) {
        stream.write(to.into(), std::slice::from_raw_parts(from, bytes as usize))
    }

    fn write_async(stream: &Box<dyn Stream>, to: RawMemory, from: *const u8, bytes: u64) {
        stream.write_async(to.into(), from, bytes as usize)
    }

    fn read_async(stream: &Box<dyn Stream>, to: *mut u8, from: RawMemory, bytes: u64) {
        stream.read_async(to, from.into(), bytes as usize)
    }

    fn copy(stream: &Box<dyn Stream>, to: RawMemory, from: RawMemory, bytes: u64) {
        stream.copy(to.into(), from.into(), bytes as usize)
    }

    fn set(stream: &Box<dyn Stream>, to: RawMemory, value: u8, bytes: u64) {
        stream.set(to.into(), value, bytes as usize)
    }

    fn execute(stream: &Box<dyn Stream>, op: *const u64, call: *const RawCall, done: *mut u64) {
        let Some(op) = decode(std::slice::from_raw_parts(op, op.read() as usize / size_of::<u64>())) else {
            return Ok(());
        };
        let outcome = Call::new(&**stream, &*call, (*call).fault.into()).offer_whole(&op)?;
        done.write((outcome == Outcome::Done).into());
        Ok(())
    }

    fn packed_row_bytes(stream: &Box<dyn Stream>, format: u64, cols: u64, bytes: *mut u64) {
        bytes.write(kernels(&**stream)?.packed_row_bytes(known(format)?, cols as usize) as u64);
        Ok(())
    }

    fn pack_row(stream: &Box<dyn Stream>, format: u64, row: *const u8, from: u64, packed: *mut u8, to: u64) {
        let row = std::slice::from_raw_parts(row, from as usize);
        kernels(&**stream)?.pack_row(known(format)?, row, std::slice::from_raw_parts_mut(packed, to as usize));
        Ok(())
    }

    fn record(stream: &Box<dyn Stream>, timed: u64, event: *mut Object) {
        stream.record(timed != 0).map(|recorded| event.write(boxed(recorded)))
    }

    fn wait(stream: &Box<dyn Stream>, event: Object) {
        stream.wait(&**event.cast::<Arc<dyn Event>>())
    }

    fn event_query(event: &Arc<dyn Event>, done: *mut u64) {
        event.is_done().map(|is_done| done.write(is_done.into()))
    }

    fn event_synchronize(event: &Arc<dyn Event>) {
        event.synchronize()
    }

    fn event_elapsed(start: &Arc<dyn Event>, end: Object, nanoseconds: *mut u64) {
        (*end.cast::<Arc<dyn Event>>()).elapsed_since(&**start).map(|time| nanoseconds.write(time.as_nanos() as u64))
    }
}

fn kernels(stream: &dyn Stream) -> Result<&dyn Kernels> {
    stream.kernels().ok_or_else(|| unsupported!("the backend has no ops"))
}

// SAFETY: the host's scratch memory is its own front's.
unsafe impl MemPool for RawCall {
    fn take(&self, bytes: usize) -> Result<Memory> {
        let mut memory = RawMemory::default();
        // SAFETY: a call lives only as long as its `execute`.
        checked("scratch", |error| unsafe { (self.scratch)(self.context, bytes as u64, &mut memory, error) })?;
        Ok(memory.into())
    }
}
