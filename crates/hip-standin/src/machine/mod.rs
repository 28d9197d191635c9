//! The state of the two devices. One lock guards all of it, and is held while work runs.

pub(crate) mod memory;
pub(crate) mod queue;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::fmt;
use std::fs::File;
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use gral_hip_sys::runtime::hipError_t;

use crate::kernel::order::Schedule;
use crate::kernel::{self, Code, Function};
use memory::Memory;
use queue::{Event, Graph, Stream};

pub(crate) const DEVICES: usize = 2;

thread_local! {
    pub(crate) static CURRENT_DEVICE: Cell<usize> = const { Cell::new(0) };
}

/// Why a call fails. Misuse has a reason, and an outcome that a correct program can meet has none.
pub(crate) struct Failure {
    pub code: hipError_t,
    pub misuse: Option<String>,
}

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

impl From<hipError_t> for Failure {
    fn from(code: hipError_t) -> Self {
        Self { code, misuse: None }
    }
}

pub(crate) fn misuse(code: hipError_t, reason: impl Into<String>) -> Failure {
    Failure { code, misuse: Some(reason.into()) }
}

/// Any of HIP's opaque pointers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub(crate) struct Handle(pub usize);

/// The live objects of one kind.
pub(crate) struct Table<T> {
    kind: &'static str,
    live: BTreeMap<Handle, T>,
}

impl<T> Table<T> {
    pub const fn new(kind: &'static str) -> Self {
        Self { kind, live: BTreeMap::new() }
    }

    pub fn insert(&mut self, object: T) -> Handle {
        static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
        let handle = Handle(NEXT.fetch_add(0x10, Ordering::Relaxed));
        self.live.insert(handle, object);
        handle
    }

    pub fn get(&mut self, handle: Handle) -> Result<&mut T> {
        self.live.get_mut(&handle).ok_or_else(|| stale(self.kind, handle))
    }

    pub fn remove(&mut self, handle: Handle) -> Result<T> {
        self.live.remove(&handle).ok_or_else(|| stale(self.kind, handle))
    }

    pub fn handles_where(&self, wanted: impl Fn(&T) -> bool) -> Vec<Handle> {
        self.live.iter().filter(|(_, object)| wanted(object)).map(|(handle, _)| *handle).collect()
    }
}

fn stale(kind: &str, handle: Handle) -> Failure {
    misuse(hipError_t::hipErrorInvalidHandle, format!("{:#x} is no live {kind}", handle.0))
}

pub(crate) struct Device {
    pub arch: String,
    pub compute_units: c_int,
    pub null_stream: Handle,
    /// Whether it may use the other device's memory.
    pub reaches_peer: bool,
}

impl Device {
    pub fn warp(&self) -> u32 {
        kernel::warp_of(&self.arch)
    }
}

pub(crate) struct Module {
    pub device: usize,
    pub code: Code,
}

pub(crate) struct Machine {
    pub devices: [Device; DEVICES],
    pub memory: Memory,
    pub schedule: Schedule,
    pub streams: Table<Stream>,
    pub events: Table<Event>,
    pub modules: Table<Module>,
    pub functions: Table<Arc<Function>>,
    pub graphs: Table<Graph>,
    pub executables: Table<Graph>,
    /// The handle and the stream of each library's kernel that has yet to run, in the order that they were queued.
    library_work: Vec<(usize, Handle)>,
    /// How many calls were refused as misuse.
    pub rejections: usize,
    /// How many more calls succeed before one is made to fail.
    pub calls_until_failure: Option<usize>,
    log: Option<File>,
}

impl Machine {
    pub fn lock() -> MutexGuard<'static, Self> {
        static MACHINE: LazyLock<Mutex<Machine>> = LazyLock::new(|| Mutex::new(Machine::new()));
        MACHINE.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn new() -> Self {
        // A list has one entry for each device, or one for all.
        let setting = |variable, default: &str, index: usize| {
            let list = std::env::var(variable).unwrap_or_else(|_| default.into());
            list.split(',').cycle().nth(index).unwrap_or_default().to_owned()
        };
        let mut streams = Table::new("stream");
        let devices = std::array::from_fn(|index| Device {
            arch: setting("GRAL_STANDIN_ARCH", "gfx90a,gfx1100", index),
            compute_units: setting("GRAL_STANDIN_UNITS", "4", index).parse().expect("GRAL_STANDIN_UNITS has numbers"),
            null_stream: streams.insert(Stream::new(index, 0)),
            reaches_peer: false,
        });
        let open = |path| File::options().create(true).append(true).open(path).expect("GRAL_STANDIN_LOG opens");
        Self {
            devices,
            memory: Memory::new(),
            schedule: Schedule::from_environment(),
            streams,
            events: Table::new("event"),
            modules: Table::new("module"),
            functions: Table::new("function"),
            graphs: Table::new("graph"),
            executables: Table::new("executable graph"),
            library_work: Vec::new(),
            rejections: 0,
            calls_until_failure: None,
            log: std::env::var_os("GRAL_STANDIN_LOG").map(open),
        }
    }

    pub fn log(&mut self, line: fmt::Arguments) {
        if let Some(file) = &mut self.log {
            file.write_all(format!("{line}\n").as_bytes()).expect("GRAL_STANDIN_LOG takes a line");
        }
    }

    /// Counts and reports a misuse.
    pub fn reject(&mut self, what: &str, reason: &str) {
        self.rejections += 1;
        eprintln!("{} {what}: {reason}", crate::harness::REJECTION);
    }

    /// How many allocations and handles the program holds.
    pub fn live_objects(&self) -> usize {
        let handles = [self.events.live.len(), self.modules.live.len(), self.streams.live.len() - DEVICES];
        handles.iter().sum::<usize>() + self.graphs.live.len() + self.executables.live.len() + self.memory.count()
    }
}

pub(crate) fn device_index(ordinal: c_int) -> Result<usize> {
    usize::try_from(ordinal).ok().filter(|&index| index < DEVICES).ok_or(hipError_t::hipErrorInvalidDevice.into())
}

/// Fails unless `what`, which belongs to device `owner`, is used on that device.
pub(crate) fn same_device(what: &str, owner: usize, user: usize) -> Result {
    if owner == user {
        return Ok(());
    }
    Err(misuse(hipError_t::hipErrorInvalidDevice, format!("{what} of device {owner} is used on device {user}")))
}
