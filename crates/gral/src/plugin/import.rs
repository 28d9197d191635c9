//! A plugin's table as a backend.
//!
//! Whoever loaded the plugin vouches that its functions keep the contract, so each call here is sound if its
//! arguments are those that the header asks for.

use std::any::Any;
use std::ffi::{CStr, c_void};
use std::mem::{MaybeUninit, offset_of};
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::abi::{
    ABI, Failure, Head, Object, RawBlock, RawCall, RawMemory, RawProperties, Status, Table, answer, checked,
};
use super::wire::encode;
use crate::backend::codes::Code;
use crate::backend::{Backend, Block, Call, Event, Kernels, Memory, Op, Outcome, Runtime, Stream};
use crate::error::{ensure, invalid, unsupported};
use crate::{Error, MemoryKind, Properties, QuantFormat, Result};

/// Calls one of a table's functions, with room for an error after the arguments.
macro_rules! call {
    ($table:expr, $function:ident($($argument:expr),*)) => {
        match $table.$function {
            // SAFETY: see the top of this file.
            Some(function) => checked(stringify!($function), |error| unsafe { function($($argument,)* error) }),
            None => Err(unsupported!("the plugin has no `{}`", stringify!($function))),
        }
    };
}

/// One of a plugin's objects, and the function that destroys it.
struct Owned(Object, Option<unsafe extern "C" fn(Object)>);

// SAFETY: the header lets any thread use any object.
unsafe impl Send for Owned {}
// SAFETY: as above.
unsafe impl Sync for Owned {}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: this is the only owner.
        self.1.into_iter().for_each(|destroy| unsafe { destroy(self.0) });
    }
}

pub(super) struct Plugin {
    name: String,
    table: Table,
}

impl Plugin {
    /// Calls a plugin's entry point, and checks its table.
    ///
    /// # Safety
    ///
    /// `entry` is a `gral_plugin_entry`.
    pub(super) unsafe fn new(entry: *mut c_void) -> Result<Self> {
        // SAFETY: passed on to the caller.
        let entry = unsafe { std::mem::transmute::<*mut c_void, unsafe extern "C" fn(Failure) -> *const Head>(entry) };
        let mut start = std::ptr::null();
        checked("gral_plugin_entry", |error| {
            // SAFETY: as above.
            start = unsafe { entry(error) };
            if start.is_null() { crate::ErrorKind::Backend.code() } else { 0 }
        })?;
        // SAFETY: every version of the table starts with its version.
        let abi = unsafe { start.cast::<u32>().read() };
        if abi != ABI {
            return Err(unsupported!(
                "it is built for version {abi} of the plugin ABI, and this gral has version {ABI}"
            ));
        }
        // SAFETY: the table is of this version, and has the size that it states. Functions that it lacks stay null.
        let table = unsafe {
            let size = (*start).size.min(size_of::<Table>() as u64) as usize;
            ensure!(size >= offset_of!(Table, execute), "its table has only {size} bytes");
            let mut table = MaybeUninit::<Table>::zeroed();
            table.as_mut_ptr().cast::<u8>().copy_from(start.cast(), size);
            table.assume_init()
        };
        check_functions(&table)?;
        ensure!(!table.name.is_null(), "it has no name");
        // SAFETY: the name is a C string.
        Ok(Self { name: unsafe { CStr::from_ptr(table.name) }.to_string_lossy().into(), table })
    }
}

fn check_functions(table: &Table) -> Result<()> {
    macro_rules! needs {
        ($($function:ident)*) => {$(
            ensure!(table.$function.is_some(), "its function `{}` is null", stringify!($function));
        )*};
    }
    needs!(device_count open close allocate deallocate stream_create stream_destroy synchronize);
    needs!(write_async read_async copy set);
    if table.record.is_some() {
        needs!(wait event_query event_synchronize event_elapsed event_destroy);
    }
    if table.pack_row.is_some() || table.packed_row_bytes.is_some() {
        needs!(packed_row_bytes pack_row);
    }
    Ok(())
}

// SAFETY: see the top of this file.
unsafe impl Backend for Plugin {
    fn name(&self) -> &str {
        &self.name
    }

    fn contract_version(&self) -> u32 {
        self.table.head.contract
    }

    fn device_count(&self) -> Result<usize> {
        let mut count = 0;
        call!(self.table, device_count(self.table.backend, &mut count))?;
        match count {
            0 => Err(Error::new(crate::ErrorKind::Unavailable, "the plugin has no device")),
            count => Ok(count as usize),
        }
    }

    fn open(&self, index: usize) -> Result<Arc<dyn Runtime>> {
        let (table, mut device, mut properties) = (self.table, null_mut(), RawProperties::blank());
        call!(table, open(table.backend, index as u64, &mut device, &mut properties))?;
        let device = Arc::new(OpenDevice { raw: Owned(device, table.close), table });
        Ok(Arc::new(PluginRuntime { device, properties: properties.read() }))
    }

    fn locate(&self, address: usize) -> Result<Option<(usize, MemoryKind)>> {
        let (table, mut index, mut kind) = (&self.table, u64::MAX, MemoryKind::Device.code());
        if table.locate.is_some() {
            call!(table, locate(table.backend, address as u64, &mut index, &mut kind))?;
        }
        let kind = MemoryKind::from_code(kind).ok_or_else(|| unsupported!("{kind} is no kind of memory"))?;
        Ok((index != u64::MAX).then_some((index as usize, kind)))
    }
}

/// Streams and events hold it, so that it is closed after them.
struct OpenDevice {
    raw: Owned,
    table: Table,
}

struct PluginRuntime {
    device: Arc<OpenDevice>,
    properties: Properties,
}

impl PluginRuntime {
    fn host_access(&self, begin: bool, kind: MemoryKind, bytes: usize, block: Block) -> Result<()> {
        let OpenDevice { raw, table } = &*self.device;
        if table.host_access.is_none() {
            return Ok(());
        }
        call!(table, host_access(raw.0, begin.into(), kind.code(), bytes as u64, block.into()))
    }
}

// SAFETY: see the top of this file.
unsafe impl Runtime for PluginRuntime {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn free_memory(&self) -> Result<Option<u64>> {
        let (OpenDevice { raw, table }, mut bytes) = (&*self.device, u64::MAX);
        if table.free_memory.is_some() {
            call!(table, free_memory(raw.0, &mut bytes))?;
        }
        Ok(Some(bytes).filter(|&bytes| bytes != u64::MAX))
    }

    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Block> {
        let (OpenDevice { raw, table }, mut block) = (&*self.device, RawBlock::default());
        call!(table, allocate(raw.0, kind.code(), bytes as u64, &mut block)).map(|()| block.into())
    }

    unsafe fn free(&self, kind: MemoryKind, bytes: usize, block: Block) {
        if let Some(deallocate) = self.device.table.deallocate {
            // SAFETY: passed on to the caller.
            unsafe { deallocate(self.device.raw.0, kind.code(), bytes as u64, block.into()) }
        }
    }

    unsafe fn begin_host_access(&self, kind: MemoryKind, bytes: usize, block: Block) -> Result<()> {
        self.host_access(true, kind, bytes, block)
    }

    unsafe fn end_host_access(&self, kind: MemoryKind, bytes: usize, block: Block) -> Result<()> {
        self.host_access(false, kind, bytes, block)
    }

    fn stream(&self) -> Result<Box<dyn Stream>> {
        let (OpenDevice { raw, table }, mut stream) = (&*self.device, null_mut());
        call!(table, stream_create(raw.0, &mut stream))?;
        let raw = Owned(stream, table.stream_destroy);
        Ok(Box::new(PluginStream { raw, device: self.device.clone(), packing_failure: Mutex::default() }))
    }
}

struct PluginStream {
    raw: Owned,
    device: Arc<OpenDevice>,
    /// Packing cannot return an error, so the wait that ends the matrix's upload does.
    packing_failure: Mutex<Option<Error>>,
}

impl PluginStream {
    fn keep_failure(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            *self.packing_failure.lock() = Some(error);
        }
    }
}

// SAFETY: see the top of this file.
unsafe impl Stream for PluginStream {
    fn synchronize(&self) -> Result<()> {
        call!(self.device.table, synchronize(self.raw.0))?;
        self.packing_failure.lock().take().map_or(Ok(()), Err)
    }

    fn record(&self, timed: bool) -> Result<Arc<dyn Event>> {
        let (table, mut event) = (&self.device.table, null_mut());
        if table.record.is_none() {
            call!(table, synchronize(self.raw.0))?;
            return Ok(Arc::new(PluginEvent::Passed(Instant::now())));
        }
        call!(table, record(self.raw.0, timed.into(), &mut event))?;
        Ok(Arc::new(PluginEvent::Own(Owned(event, table.event_destroy), self.device.clone())))
    }

    fn wait(&self, event: &dyn Event) -> Result<()> {
        match PluginEvent::of(event)? {
            PluginEvent::Own(event, _) => call!(self.device.table, wait(self.raw.0, event.0)),
            PluginEvent::Passed(_) => Ok(()),
        }
    }

    unsafe fn write(&self, to: Memory, from: &[u8]) -> Result<()> {
        let (table, stream, start, bytes) = (&self.device.table, self.raw.0, from.as_ptr(), from.len() as u64);
        if table.write.is_some() {
            return call!(table, write(stream, to.into(), start, bytes));
        }
        call!(table, write_async(stream, to.into(), start, bytes))?;
        call!(table, synchronize(stream))
    }

    unsafe fn write_async(&self, to: Memory, from: *const u8, bytes: usize) -> Result<()> {
        call!(self.device.table, write_async(self.raw.0, to.into(), from, bytes as u64))
    }

    unsafe fn read_async(&self, to: *mut u8, from: Memory, bytes: usize) -> Result<()> {
        call!(self.device.table, read_async(self.raw.0, to, from.into(), bytes as u64))
    }

    unsafe fn copy(&self, to: Memory, from: Memory, bytes: usize) -> Result<()> {
        call!(self.device.table, copy(self.raw.0, to.into(), from.into(), bytes as u64))
    }

    unsafe fn set(&self, to: Memory, value: u8, bytes: usize) -> Result<()> {
        call!(self.device.table, set(self.raw.0, to.into(), value, bytes as u64))
    }

    fn kernels(&self) -> Option<&dyn Kernels> {
        self.device.table.execute.map(|_| self as _)
    }
}

unsafe extern "C" fn scratch(call: Object, bytes: u64, memory: *mut RawMemory, error: Failure) -> Status {
    let bytes = bytes.try_into().unwrap_or(usize::MAX);
    // SAFETY: `call` is the context that `execute` gave, and the other two are for writing.
    unsafe { answer(error, || (*call.cast::<Call<'_>>()).scratch(bytes).map(|taken| memory.write(taken.into()))) }
}

// SAFETY: see the top of this file.
unsafe impl Kernels for PluginStream {
    unsafe fn execute(&self, op: &Op, call: &Call<'_>) -> Result<Outcome> {
        let op = encode(op, self.device.table.head.contract);
        let (context, mut done) = (std::ptr::from_ref(call).cast_mut().cast(), 0);
        let call = RawCall { size: size_of::<RawCall>() as u64, fault: call.fault().into(), scratch, context };
        call!(self.device.table, execute(self.raw.0, op.words().as_ptr(), &call, &mut done))?;
        Ok(if done != 0 { Outcome::Done } else { Outcome::Declined })
    }

    fn packed_row_bytes(&self, format: QuantFormat, cols: usize) -> usize {
        let (table, mut bytes) = (&self.device.table, (cols / format.block_values() * format.block_bytes()) as u64);
        if table.packed_row_bytes.is_some() {
            self.keep_failure(call!(table, packed_row_bytes(self.raw.0, format.code(), cols as u64, &mut bytes)));
        }
        bytes as usize
    }

    fn pack_row(&self, format: QuantFormat, row: &[u8], packed: &mut [u8]) {
        let (table, [from, to]) = (&self.device.table, [row.len(), packed.len()].map(|bytes| bytes as u64));
        if table.pack_row.is_none() {
            return packed.copy_from_slice(row);
        }
        self.keep_failure(call!(
            table,
            pack_row(self.raw.0, format.code(), row.as_ptr(), from, packed.as_mut_ptr(), to)
        ));
    }
}

enum PluginEvent {
    Own(Owned, Arc<OpenDevice>),
    /// The plugin has no events, so its stream was waited for at this time.
    Passed(Instant),
}

impl PluginEvent {
    fn of(event: &dyn Event) -> Result<&Self> {
        (event as &dyn Any).downcast_ref().ok_or_else(|| invalid!("the event is not a plugin's"))
    }
}

// SAFETY: see the top of this file.
unsafe impl Event for PluginEvent {
    fn is_done(&self) -> Result<bool> {
        let (Self::Own(event, device), mut done) = (self, 0) else { return Ok(true) };
        call!(device.table, event_query(event.0, &mut done)).map(|()| done != 0)
    }

    fn synchronize(&self) -> Result<()> {
        let Self::Own(event, device) = self else { return Ok(()) };
        call!(device.table, event_synchronize(event.0))
    }

    fn elapsed_since(&self, start: &dyn Event) -> Result<Duration> {
        match (Self::of(start)?, self) {
            (Self::Own(start, _), Self::Own(end, device)) => {
                let mut nanoseconds = 0;
                call!(device.table, event_elapsed(start.0, end.0, &mut nanoseconds))?;
                Ok(Duration::from_nanos(nanoseconds))
            }
            (Self::Passed(start), Self::Passed(end)) => Ok(end.saturating_duration_since(*start)),
            _ => Err(invalid!("the events are of different devices")),
        }
    }
}
