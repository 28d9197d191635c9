//! Finding and opening devices.

use std::fmt;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::{Mutex, ReentrantMutex};

use crate::backend::{self, Backend, Runtime};
use crate::error::invalid;
use crate::front::fault::{Ledger, Report};
use crate::front::order::Timeline;
use crate::{
    DeviceKind, Error, ErrorKind, Library, MemoryKind, MemoryPool, Properties, Result, Stream, profile, registry,
};

/// A GPU or the CPU. Clones are cheap, and are the same device.
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    id: String,
    /// Whether [`Device::open`] gives this one for its id.
    named: bool,
    /// Its backend's contract version.
    contract: u32,
    /// The first error that said that the device is lost.
    lost: OnceLock<Error>,
    timelines: Mutex<Vec<Weak<Timeline>>>,
    /// The ledgers of dropped streams that had faults to report.
    dropped: Mutex<Vec<Arc<Ledger>>>,
    /// The backend's stream on which graphs are captured, so that no stream of the user's is ever in that state.
    capture_stream: Mutex<Option<Box<dyn backend::Stream>>>,
    /// One that never has work between uses, so that a small copy on it waits for nothing.
    idle_stream: Mutex<Option<Box<dyn backend::Stream>>>,
    /// By [`MemoryKind`].
    pools: [MemoryPool; 3],
    runtime: Arc<dyn Runtime>,
}

/// The devices that are open, so that opening one twice gives the same pools, and buffers that work with both.
static OPEN: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

/// What [`Device::all`] found.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Inventory {
    /// The devices that opened, backend by backend.
    pub devices: Vec<Device>,
    /// Each backend that has no device, and each device that did not open, with the reason.
    pub unavailable: Vec<(String, Error)>,
}

impl Device {
    /// The device that `GRAL_DEVICE` names, if that is set. Else the first GPU of CUDA, ROCm or OpenCL, in that
    /// order, that gral's ops can run on, and else the CPU.
    pub fn best() -> Result<Self> {
        if let Some(id) = std::env::var_os("GRAL_DEVICE").filter(|id| !id.is_empty()) {
            return Self::open(&id.to_string_lossy()).map_err(|error| error.during("GRAL_DEVICE"));
        }
        let mut found = Inventory::default();
        let is_usable = |device: &Device| {
            let passed_over = |reason: &Error| tracing::info!(device = device.id(), %reason, "passed over a device");
            device.runtime().can_run_ops().inspect_err(passed_over).is_ok()
        };
        for backend in registry::registered() {
            let is_wanted = |device: &Device| device.properties().kind == DeviceKind::Gpu && is_usable(device);
            if let Some(gpu) = found.search(&*backend, is_wanted) {
                return Ok(gpu);
            }
        }
        found.devices.retain(|device| {
            let passed_over = device.runtime().can_run_ops().err();
            passed_over.map(|reason| found.unavailable.push((device.id().into(), reason))).is_none()
        });
        let fallback = found.devices.iter().find(|device| device.backend() == "cpu").or(found.devices.first());
        fallback.cloned().ok_or_else(|| {
            let reasons: String = found.unavailable.iter().map(|(name, error)| format!("\n{name}: {error}")).collect();
            Error::new(ErrorKind::Unavailable, format!("no backend of this build has a usable device{reasons}"))
        })
    }

    /// Opens a device by its id, such as `cuda:0`. A backend's name alone, such as `cpu`, means its first device.
    pub fn open(id: &str) -> Result<Self> {
        let (name, index) = match id.split_once(':') {
            Some((name, index)) => (name, index.parse().map_err(|_| invalid!("`{id}` is no device id like `cuda:0`"))?),
            None => (id, 0),
        };
        let backends = registry::registered();
        let backend = backends.iter().find(|backend| backend.name() == name).ok_or_else(|| {
            let names: Vec<_> = backends.iter().map(|backend| backend.name()).collect();
            invalid!("there is no backend `{name}`: this program has {}", names.join(", "))
        })?;
        Self::shared(&**backend, index).map_err(|error| error.during(format_args!("opening {id}")))
    }

    /// Opens every device of every backend.
    pub fn all() -> Inventory {
        let mut found = Inventory::default();
        for backend in registry::registered() {
            found.search(&*backend, |_| false);
        }
        found
    }

    /// Opens a device of any backend, registered or not. It is distinct from every other open device.
    pub fn from_backend(backend: &dyn Backend, index: usize) -> Result<Self> {
        Ok(Self::from_runtime(backend, index, Self::open_runtime(backend, index)?, false))
    }

    fn open_runtime(backend: &dyn Backend, index: usize) -> Result<Arc<dyn Runtime>> {
        registry::check_contract(backend)?;
        let (name, count) = (backend.name(), backend.device_count()?);
        if index >= count {
            return Err(Error::new(ErrorKind::Unavailable, format!("{name} has {count} device(s), numbered from 0")));
        }
        backend.open(index)
    }

    pub(crate) fn from_runtime(backend: &dyn Backend, index: usize, runtime: Arc<dyn Runtime>, named: bool) -> Self {
        let kinds = [MemoryKind::Device, MemoryKind::Pinned, MemoryKind::Managed];
        let pools = kinds.map(|kind| MemoryPool::new(runtime.clone(), kind));
        let (id, contract) = (id_of(backend, index), backend.contract_version());
        let (lost, timelines, dropped, capture_stream, idle_stream) = Default::default();
        let shared =
            Shared { id, named, contract, lost, timelines, dropped, capture_stream, idle_stream, pools, runtime };
        let device = Self(Arc::new(shared));
        let mut open = OPEN.lock();
        open.retain(|device| device.strong_count() > 0);
        open.push(Arc::downgrade(&device.0));
        device
    }

    /// The device that is known by its id, which is opened if it is not open yet.
    pub(crate) fn shared(backend: &dyn Backend, index: usize) -> Result<Self> {
        // Reentrant, since a backend may open other devices while it opens its own.
        static OPENING: ReentrantMutex<()> = ReentrantMutex::new(());
        let (_opening, id) = (OPENING.lock(), id_of(backend, index));
        if let Some(device) = Self::live().into_iter().find(|device| device.0.named && device.id() == id) {
            return Ok(device);
        }
        Ok(Self::from_runtime(backend, index, Self::open_runtime(backend, index)?, true))
    }

    /// Every device that is open, however it was opened.
    pub(crate) fn live() -> Vec<Self> {
        OPEN.lock().iter().filter_map(Weak::upgrade).map(Self).collect()
    }

    /// What [`open`](Self::open) knows it by: `cpu`, `cuda:0` and so on.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// The name of its backend.
    pub fn backend(&self) -> &str {
        self.id().split_once(':').map_or(self.id(), |(name, _)| name)
    }

    /// The fixed facts about it.
    pub fn properties(&self) -> &Properties {
        self.0.runtime.properties()
    }

    /// The vendor libraries that it uses where they are installed. This loads them.
    pub fn libraries(&self) -> Vec<Library> {
        self.0.runtime.libraries()
    }

    /// The bytes of its memory that are free now, if the vendor tells. What the pool has cached counts as used.
    pub fn free_memory(&self) -> Result<Option<u64>> {
        self.guarded(|| self.0.runtime.free_memory())
    }

    /// Makes a stream.
    pub fn stream(&self) -> Result<Stream> {
        Stream::from_backend(self, self.guarded(|| self.0.runtime.stream())?)
    }

    /// Waits for the work of all of its streams, and reports any fault of it, that of dropped streams too.
    pub fn synchronize(&self) -> Result<()> {
        let timelines: Vec<_> = self.0.timelines.lock().iter().filter_map(Weak::upgrade).collect();
        let ticks: Vec<_> = timelines.iter().map(|timeline| timeline.queued()).collect();
        self.guarded(|| timelines.iter().map(|timeline| timeline.finish()).fold(Ok(()), Result::and))?;
        let mut report = Report::default();
        timelines.iter().zip(ticks).for_each(|(timeline, tick)| timeline.take_faults(tick, &mut report));
        let dropped = std::mem::take(&mut *self.0.dropped.lock());
        dropped.iter().for_each(|ledger| ledger.take(u64::MAX, &mut report));
        self.guarded(|| Ok(())).and(report.into_result())
    }

    /// Keeps the faults of a stream that is being dropped, if it has any, for [`synchronize`](Self::synchronize).
    pub(crate) fn keep_faults(&self, ledger: &Arc<Ledger>) {
        // A few are enough to make that call fail, and a program may never make it.
        const MOST_KEPT: usize = 64;
        if ledger.is_open(u64::MAX) {
            tracing::warn!(device = self.id(), "a stream was dropped with a fault that no wait has reported");
            let mut dropped = self.0.dropped.lock();
            dropped.retain(|ledger| ledger.is_open(u64::MAX));
            dropped.truncate(MOST_KEPT - 1);
            dropped.push(ledger.clone());
        }
    }

    /// The cache that its buffers of one kind come from.
    #[inline]
    pub fn memory_pool(&self, kind: MemoryKind) -> &MemoryPool {
        &self.0.pools[kind as usize]
    }

    #[inline]
    pub(crate) fn runtime(&self) -> &dyn Runtime {
        &*self.0.runtime
    }

    /// The contract version of its backend, which must see nothing newer.
    #[inline]
    pub(crate) fn contract(&self) -> u32 {
        self.0.contract
    }

    pub(crate) fn pools(&self) -> &[MemoryPool] {
        &self.0.pools
    }

    /// The timeline of a new stream.
    pub(crate) fn add_timeline(&self, stream: &Arc<dyn backend::Stream>) -> Result<Arc<Timeline>> {
        profile::read_environment()?;
        let timeline = Arc::new(Timeline::new(stream, self.0.runtime.clone()));
        let mut timelines = self.0.timelines.lock();
        // Sweeping only a full list keeps the cost of making a stream constant.
        if timelines.len() == timelines.capacity() {
            timelines.retain(|timeline| timeline.strong_count() > 0);
            let live = timelines.len();
            timelines.reserve(live);
        }
        timelines.push(Arc::downgrade(&timeline));
        Ok(timeline)
    }

    /// Runs `work` unless the device is lost, and remembers if `work` finds that it is.
    ///
    /// Not every driver keeps saying so, and a call that the pool serves never reaches the driver.
    #[inline]
    pub(crate) fn guarded<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        match self.0.lost.get() {
            None => work().inspect_err(|error| self.observe(error)),
            Some(cause) => Err(self.lost_to(cause)),
        }
    }

    #[cold]
    fn observe(&self, error: &Error) {
        if error.kind() == ErrorKind::DeviceLost {
            self.0.lost.get_or_init(|| error.clone());
        }
    }

    #[cold]
    fn lost_to(&self, cause: &Error) -> Error {
        cause.clone().during(format_args!("{} is lost, after an earlier fault", self.id()))
    }

    /// Runs `work` with sole use of the stream that is kept for captures.
    pub(crate) fn with_capture_stream<T>(&self, work: impl FnOnce(&dyn backend::Stream) -> Result<T>) -> Result<T> {
        self.with_kept(&mut self.0.capture_stream.lock(), work)
    }

    /// Runs `work` with sole use of a stream that has nothing queued, and that it must leave so.
    pub(crate) fn with_idle_stream(&self, work: impl FnOnce(&dyn backend::Stream) -> Result<()>) -> Result<()> {
        self.guarded(|| self.with_kept(&mut self.0.idle_stream.lock(), work))
    }

    fn with_kept<T>(
        &self,
        kept: &mut Option<Box<dyn backend::Stream>>,
        work: impl FnOnce(&dyn backend::Stream) -> Result<T>,
    ) -> Result<T> {
        let stream = kept.take().map_or_else(|| self.0.runtime.stream(), Ok)?;
        // After a failure or a panic the stream may still be capturing or busy, so it is not kept.
        let result = work(&*stream)?;
        *kept = Some(stream);
        Ok(result)
    }
}

fn id_of(backend: &dyn Backend, index: usize) -> String {
    match backend.name() {
        "cpu" if index == 0 => "cpu".into(),
        name => format!("{name}:{index}"),
    }
}

impl Inventory {
    /// Adds a backend's devices one by one, until one is `wanted`.
    fn search(&mut self, backend: &dyn Backend, wanted: impl Fn(&Device) -> bool) -> Option<Device> {
        let count = backend.device_count().map_err(|error| self.unavailable.push((backend.name().into(), error)));
        for index in 0..count.ok()? {
            match Device::shared(backend, index) {
                Ok(device) if wanted(&device) => return Some(device),
                Ok(device) => self.devices.push(device),
                Err(error) => self.unavailable.push((id_of(backend, index), error)),
            }
        }
        None
    }
}

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({}, {})", self.id(), self.properties().name)
    }
}
