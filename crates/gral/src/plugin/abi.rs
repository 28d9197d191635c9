//! The structs of `include/gral_plugin.h`, which documents them, and their conversions.

use std::any::Any;
use std::ffi::{c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;

use crate::backend::codes::Code;
use crate::backend::{Block, Memory};
use crate::{DeviceKind, Error, ErrorKind, Properties, Result};

pub(super) const ABI: u32 = 1;

pub(super) type Status = u64;
pub(super) type Object = *mut c_void;
pub(super) type Failure = *mut RawError;

#[repr(C)]
pub(super) struct RawError {
    has_vendor_code: u64,
    vendor_code: i64,
    message: [u8; 512],
}

#[repr(C)]
pub(super) struct RawProperties {
    size: u64,
    name: [u8; 128],
    architecture: [u8; 64],
    driver: [u8; 64],
    kind: u64,
    memory_bytes: u64,
    max_allocation_bytes: u64,
    cache_bytes: u64,
    local_memory_bytes: u64,
    compute_units: u64,
    warp_size: u64,
    max_group_size: u64,
    shares_host_memory: u64,
    pinned_memory: u64,
    managed_memory: u64,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct RawMemory {
    handle: u64,
    offset: u64,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct RawBlock {
    handle: u64,
    host: Option<NonNull<u8>>,
}

#[repr(C)]
pub(super) struct RawCall {
    pub size: u64,
    pub fault: RawMemory,
    pub scratch: unsafe extern "C" fn(Object, u64, *mut RawMemory, Failure) -> Status,
    pub context: Object,
}

/// The fields that every version of the table starts with.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Head {
    pub abi: u32,
    pub contract: u32,
    pub size: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Table {
    pub head: Head,
    pub name: *const c_char,
    pub backend: Object,
    pub device_count: Option<unsafe extern "C" fn(Object, *mut u64, Failure) -> Status>,
    pub open: Option<unsafe extern "C" fn(Object, u64, *mut Object, *mut RawProperties, Failure) -> Status>,
    pub close: Option<unsafe extern "C" fn(Object)>,
    pub allocate: Option<unsafe extern "C" fn(Object, u64, u64, *mut RawBlock, Failure) -> Status>,
    pub deallocate: Option<unsafe extern "C" fn(Object, u64, u64, RawBlock)>,
    pub stream_create: Option<unsafe extern "C" fn(Object, *mut Object, Failure) -> Status>,
    pub stream_destroy: Option<unsafe extern "C" fn(Object)>,
    pub synchronize: Option<unsafe extern "C" fn(Object, Failure) -> Status>,
    pub write_async: Option<unsafe extern "C" fn(Object, RawMemory, *const u8, u64, Failure) -> Status>,
    pub read_async: Option<unsafe extern "C" fn(Object, *mut u8, RawMemory, u64, Failure) -> Status>,
    pub copy: Option<unsafe extern "C" fn(Object, RawMemory, RawMemory, u64, Failure) -> Status>,
    pub set: Option<unsafe extern "C" fn(Object, RawMemory, u8, u64, Failure) -> Status>,
    pub execute: Option<unsafe extern "C" fn(Object, *const u64, *const RawCall, *mut u64, Failure) -> Status>,
    pub record: Option<unsafe extern "C" fn(Object, u64, *mut Object, Failure) -> Status>,
    pub wait: Option<unsafe extern "C" fn(Object, Object, Failure) -> Status>,
    pub event_query: Option<unsafe extern "C" fn(Object, *mut u64, Failure) -> Status>,
    pub event_synchronize: Option<unsafe extern "C" fn(Object, Failure) -> Status>,
    pub event_elapsed: Option<unsafe extern "C" fn(Object, Object, *mut u64, Failure) -> Status>,
    pub event_destroy: Option<unsafe extern "C" fn(Object)>,
    pub write: Option<unsafe extern "C" fn(Object, RawMemory, *const u8, u64, Failure) -> Status>,
    pub free_memory: Option<unsafe extern "C" fn(Object, *mut u64, Failure) -> Status>,
    pub host_access: Option<unsafe extern "C" fn(Object, u64, u64, u64, RawBlock, Failure) -> Status>,
    pub packed_row_bytes: Option<unsafe extern "C" fn(Object, u64, u64, *mut u64, Failure) -> Status>,
    pub pack_row: Option<unsafe extern "C" fn(Object, u64, *const u8, u64, *mut u8, u64, Failure) -> Status>,
    pub locate: Option<unsafe extern "C" fn(Object, u64, *mut u64, *mut u64, Failure) -> Status>,
}

// SAFETY: the table never changes, and the header lets any thread call its functions.
unsafe impl Send for Table {}
// SAFETY: as above.
unsafe impl Sync for Table {}

/// As much of `text` as fits before a NUL.
fn to_c<const N: usize>(text: &str) -> [u8; N] {
    let (mut letters, len) = ([0; N], text.floor_char_boundary(N - 1));
    letters[..len].copy_from_slice(&text.as_bytes()[..len]);
    letters
}

fn from_c(letters: &[u8]) -> String {
    String::from_utf8_lossy(letters.split(|&letter| letter == 0).next().unwrap_or_default()).into()
}

/// Calls across the boundary, with room for an error.
pub(super) fn checked(function: &str, call: impl FnOnce(Failure) -> Status) -> Result<()> {
    let mut raw = RawError { has_vendor_code: 0, vendor_code: 0, message: [0; 512] };
    let status = call(&mut raw);
    if status == 0 {
        return Ok(());
    }
    let message = Some(from_c(&raw.message)).filter(|message| !message.is_empty());
    let message = message.unwrap_or_else(|| format!("the plugin's `{function}` failed with status {status}"));
    let error = Error::new(ErrorKind::from_code(status).unwrap_or(ErrorKind::Backend), message);
    Err(if raw.has_vendor_code != 0 { error.with_vendor_code(raw.vendor_code) } else { error })
}

/// Answers a call from across the boundary. A panic becomes an error.
///
/// # Safety
///
/// `failure` is null, or valid for writing.
pub(super) unsafe fn answer(failure: Failure, body: impl FnOnce() -> Result<()>) -> Status {
    let Err(error) = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| Err(of_panic(panic))) else {
        return 0;
    };
    // SAFETY: passed on to the caller.
    if let Some(raw) = unsafe { failure.as_mut() } {
        let (code, message) = (error.vendor_code(), to_c(&error.to_string()));
        *raw = RawError { has_vendor_code: code.is_some().into(), vendor_code: code.unwrap_or(0), message };
    }
    error.kind().code()
}

fn of_panic(panic: Box<dyn Any + Send>) -> Error {
    let text = panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    let error = Error::new(ErrorKind::Backend, format!("the plugin panicked: {}", text.unwrap_or("no message")));
    // Any other payload could panic again as it is dropped.
    if text.is_none() {
        std::mem::forget(panic);
    }
    error
}

impl From<Memory> for RawMemory {
    fn from(memory: Memory) -> Self {
        Self { handle: memory.handle, offset: memory.offset as u64 }
    }
}

impl From<RawMemory> for Memory {
    fn from(memory: RawMemory) -> Self {
        Self { handle: memory.handle, offset: memory.offset as usize }
    }
}

impl From<Block> for RawBlock {
    fn from(block: Block) -> Self {
        Self { handle: block.handle, host: block.host }
    }
}

impl From<RawBlock> for Block {
    fn from(block: RawBlock) -> Self {
        Self::new(block.handle, block.host)
    }
}

impl RawProperties {
    /// All zeros but the size.
    pub fn blank() -> Self {
        Self { kind: 0, ..Self::new(&Properties::default()) }
    }

    pub fn new(properties: &Properties) -> Self {
        Self {
            size: size_of::<Self>() as u64,
            name: to_c(&properties.name),
            architecture: to_c(&properties.architecture),
            driver: to_c(&properties.driver),
            kind: properties.kind.code(),
            memory_bytes: properties.memory_bytes,
            max_allocation_bytes: properties.max_allocation_bytes,
            cache_bytes: properties.cache_bytes,
            local_memory_bytes: properties.local_memory_bytes,
            compute_units: properties.compute_units.into(),
            warp_size: properties.warp_size.into(),
            max_group_size: properties.max_group_size.into(),
            shares_host_memory: properties.shares_host_memory.into(),
            pinned_memory: properties.pinned_memory.into(),
            managed_memory: properties.managed_memory.into(),
        }
    }

    pub fn read(&self) -> Properties {
        let narrow = |number: u64| number.try_into().unwrap_or(u32::MAX);
        Properties {
            name: from_c(&self.name),
            architecture: from_c(&self.architecture),
            driver: from_c(&self.driver),
            kind: DeviceKind::from_code(self.kind).unwrap_or_default(),
            memory_bytes: self.memory_bytes,
            max_allocation_bytes: self.max_allocation_bytes,
            cache_bytes: self.cache_bytes,
            local_memory_bytes: self.local_memory_bytes,
            compute_units: narrow(self.compute_units),
            warp_size: narrow(self.warp_size),
            max_group_size: narrow(self.max_group_size),
            shares_host_memory: self.shares_host_memory != 0,
            pinned_memory: self.pinned_memory != 0,
            managed_memory: self.managed_memory != 0,
        }
    }
}
