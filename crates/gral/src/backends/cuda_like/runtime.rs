//! The backend, and one open GPU.

use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;

use super::api::{self, Context, Device};
use super::device::describe;
use super::dnn::Routes;
use super::handles::Queue;
use super::stream::VendorStream;
use super::{LIBRARIES, NAME, blas_api, custom, dnn_api, interop};
use crate::backend::{Backend, Block, Collectives, Compiler, Interop, Runtime, Stream};
use crate::backends::gpu::{GpuKernels, Limits, Loader};
use crate::interop::RawDevice;
use crate::{Library, MemoryKind, Properties, Result};

/// One vendor's GPUs.
pub(crate) struct Vendor;

// SAFETY: its runtime, streams, events and graphs each say why they keep the contract.
unsafe impl Backend for Vendor {
    fn name(&self) -> &str {
        NAME
    }

    fn contract_version(&self) -> u32 {
        crate::backend::CONTRACT_VERSION
    }

    fn device_count(&self) -> Result<usize> {
        Ok(Device::count()?)
    }

    fn open(&self, index: usize) -> Result<Arc<dyn Runtime>> {
        Ok(Arc::new(VendorRuntime::new(Context::primary(Device::get(index)?)?)?))
    }

    unsafe fn adopt(&self, raw: RawDevice) -> Result<Option<(usize, Arc<dyn Runtime>)>> {
        // SAFETY: passed on to the caller.
        let Some(context) = (unsafe { custom::adopt(raw) })? else { return Ok(None) };
        Ok(Some((context.device().index(), Arc::new(VendorRuntime::new(context)?))))
    }

    fn locate(&self, address: usize) -> Result<Option<(usize, MemoryKind)>> {
        interop::locate(address)
    }
}

/// What each adapter finds out about a device.
pub(super) struct Facts {
    pub properties: Properties,
    pub limits: Limits,
    pub loader: Box<dyn Loader>,
    pub reads_pageable_memory: bool,
    pub blas_workspace_bytes: usize,
}

pub(super) struct VendorRuntime {
    properties: Properties,
    pub shared: Arc<Shared>,
    /// The devices to which it has tried to open a direct way.
    pub peers: Mutex<Vec<usize>>,
}

/// What a device's streams share.
pub(super) struct Shared {
    pub context: Context,
    pub kernels: GpuKernels,
    pub routes: Routes,
    /// Whether the device reads plain host memory itself, where others have the driver stage it at once.
    pub reads_pageable_memory: bool,
    pub blas_workspace_bytes: usize,
    /// The queues of dropped streams. Destroying a library's handle waits for the whole device, which would break a
    /// capture on another thread, and making one is slow.
    pub idle: Mutex<Vec<Arc<Queue>>>,
}

impl Shared {
    /// An idle queue, or else a new one.
    pub fn take_queue(&self) -> api::Result<Arc<Queue>> {
        let idle = self.idle.lock().pop();
        idle.map_or_else(|| api::Stream::new(&self.context).map(Queue::new), Ok)
    }
}

impl VendorRuntime {
    pub fn new(context: Context) -> Result<Self> {
        let Facts { properties, limits, loader, reads_pageable_memory, blas_workspace_bytes } = describe(&context)?;
        let shared = Shared {
            kernels: GpuKernels::new(limits, loader),
            reads_pageable_memory,
            blas_workspace_bytes,
            routes: Routes::default(),
            idle: Mutex::default(),
            context,
        };
        Ok(Self { properties, shared: Arc::new(shared), peers: Mutex::default() })
    }
}

// SAFETY: the driver's allocations are distinct and aligned to 256 bytes, and `allocate_raw` clears them.
unsafe impl Runtime for VendorRuntime {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn libraries(&self) -> Vec<Library> {
        let dotted = |version: api::Result<(u32, u32, u32)>| {
            let (major, minor, patch) = version?;
            Ok(format!("{major}.{minor}.{patch}"))
        };
        // A library that loads may still refuse the device, as one that is newer than the driver does.
        let queue = self.shared.take_queue();
        let usable = |open: fn(&Queue) -> api::Result<()>| queue.as_deref().map_err(Clone::clone).and_then(open);
        let libraries = vec![
            Library::new(LIBRARIES[0], "gemm", dotted(usable(Queue::open_blas).and_then(|()| blas_api::version()))),
            Library::new(
                LIBRARIES[1],
                "convolutions",
                dotted(usable(Queue::open_dnn).and_then(|()| dnn_api::version())),
            ),
            Library::new(
                LIBRARIES[2],
                "gemm with a bias, or of FP8",
                dotted(queue.as_deref().map_err(Clone::clone).and_then(|it| it.lt.with(&it.stream, |lt| lt.version()))),
            ),
        ];
        self.shared.idle.lock().extend(queue);
        libraries
    }

    fn can_run_ops(&self) -> Result<()> {
        super::device::can_run_ops(&self.shared.context)
    }

    fn free_memory(&self) -> Result<Option<u64>> {
        Ok(Some(self.shared.context.free_memory()? as u64))
    }

    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Block> {
        let address = self.shared.context.allocate_raw(memory_kind(kind), bytes)?;
        Ok(Block::new(address, NonNull::new(address as *mut u8).filter(|_| kind != MemoryKind::Device)))
    }

    unsafe fn free(&self, kind: MemoryKind, _bytes: usize, block: Block) {
        // SAFETY: the block came from `allocate`, and is out of use.
        let _ = unsafe { self.shared.context.free_raw(memory_kind(kind), block.handle) };
    }

    fn stream(&self) -> Result<Box<dyn Stream>> {
        Ok(Box::new(VendorStream::new(&self.shared)?))
    }

    fn captures(&self) -> bool {
        true
    }

    fn interop(&self) -> Option<&dyn Interop> {
        Some(self)
    }

    fn collectives(&self) -> Option<&dyn Collectives> {
        Some(self)
    }

    fn compiler(&self) -> Option<&dyn Compiler> {
        Some(self)
    }
}

fn memory_kind(kind: MemoryKind) -> api::MemoryKind {
    match kind {
        MemoryKind::Device => api::MemoryKind::Device,
        MemoryKind::Pinned => api::MemoryKind::Pinned,
        MemoryKind::Managed => api::MemoryKind::Managed,
    }
}
