//! Other libraries' streams, handles and memory, peers, and users' programs.

use std::any::Any;
use std::ffi::c_void;
use std::sync::Arc;

use super::api::{self, PointerInfo};
use super::handles::Queue;
use super::runtime::VendorRuntime;
use super::stream::VendorStream;
use super::{blas_api, custom, dnn_api};
use crate::backend::{Block, Compiler, Interop, Memory, Outcome, Program, Runtime, Stream};
use crate::backends::cuda_like::own;
use crate::error::{ensure, invalid};
use crate::interop::{ForeignStream, LibraryKind, RawDevice};
use crate::kernel::Source;
use crate::{MemoryKind, Result};

/// The device and the kind of memory at an address, if the driver knows it.
pub(super) fn locate(address: usize) -> Result<Option<(usize, MemoryKind)>> {
    Ok(PointerInfo::of(address as u64)?.map(|found| {
        let kind = match found.kind {
            api::MemoryKind::Pinned => MemoryKind::Pinned,
            api::MemoryKind::Managed => MemoryKind::Managed,
            _ => MemoryKind::Device,
        };
        (found.device.index(), kind)
    }))
}

impl VendorRuntime {
    /// Opens the direct way to a peer's memory, if there is one. Without it the driver copies through the host.
    fn reach(&self, peer: &api::Context) {
        let (own, mut tried) = (&self.shared.context, self.peers.lock());
        if own.device() != peer.device() && !tried.contains(&peer.device().index()) {
            tried.push(peer.device().index());
            if own.device().can_access_peer(peer.device()).unwrap_or(false) {
                let _ = own.enable_peer_access(peer);
            }
        }
    }
}

// SAFETY: the wrappers borrow each adopted handle, and the driver orders events and copies across its devices.
unsafe impl Interop for VendorRuntime {
    fn raw_device(&self) -> Option<RawDevice> {
        Some(custom::raw_device(&self.shared.context))
    }

    fn raw_stream(&self, stream: &dyn Stream) -> Result<*mut c_void> {
        let stream = own::<VendorStream>(stream)?.raw();
        // On any other thread, the handle of a per-thread stream would name another stream.
        Ok(stream.with_current(|| Ok(stream.as_raw().cast()))?)
    }

    fn raw_library(&self, stream: &dyn Stream, kind: LibraryKind) -> Result<*mut c_void> {
        let Queue { stream, blas, dnn, .. } = &*own::<VendorStream>(stream)?.queue;
        Ok(match kind {
            // The workspace that the last product had was scratch memory, which has gone back to the pool.
            LibraryKind::Blas => blas.with(stream, |blas| blas.forget_workspace().map(|()| blas.as_raw().cast()))?,
            LibraryKind::Dnn => dnn.with(stream, |dnn| Ok(dnn.as_raw().cast()))?,
        })
    }

    unsafe fn adopt_stream(&self, foreign: ForeignStream) -> Result<Box<dyn Stream>> {
        // SAFETY: the caller vouches for each handle.
        unsafe {
            let queue = Queue::new(api::Stream::from_raw(&self.shared.context, foreign.handle().cast())?);
            if let Some(handle) = foreign.library_handle(LibraryKind::Blas) {
                queue.blas.set(blas_api::Handle::from_raw(&queue.stream, handle.cast()));
            }
            if let Some(handle) = foreign.library_handle(LibraryKind::Dnn) {
                queue.dnn.set(dnn_api::Handle::from_raw(&queue.stream, handle.cast()));
            }
            Ok(Box::new(VendorStream { queue, shared: self.shared.clone(), adopted: true }))
        }
    }

    unsafe fn adopt_memory(&self, memory: *mut c_void, _bytes: usize) -> Result<Block> {
        // The length goes unchecked: an allocator may have mapped one tensor from several allocations.
        let (index, kind) = locate(memory.addr())?.ok_or_else(|| invalid!("{memory:?} is plain host memory"))?;
        let is_reachable = kind != MemoryKind::Device || index == self.shared.context.device().index();
        ensure!(is_reachable, "{memory:?} is the memory of another device, number {index}");
        Ok(Block::new(memory.expose_provenance() as u64, None))
    }

    fn synchronize(&self) -> Result<()> {
        Ok(self.shared.context.synchronize()?)
    }

    fn notify(&self, stream: &dyn Stream, callback: Box<dyn FnOnce() + Send>) -> Result<Outcome> {
        own::<VendorStream>(stream)?.raw().on_completion(|_| callback())?;
        Ok(Outcome::Done)
    }

    fn is_peer(&self, other: &dyn Runtime) -> bool {
        (other as &dyn Any).is::<Self>()
    }

    unsafe fn copy_peer(
        &self,
        stream: &dyn Stream,
        to: Memory,
        source: &dyn Runtime,
        from: Memory,
        bytes: usize,
    ) -> Result<()> {
        let (stream, source) = (own::<VendorStream>(stream)?.raw(), &own::<Self>(source)?.shared.context);
        self.reach(source);
        // SAFETY: passed on to the caller.
        Ok(unsafe { stream.copy_peer_raw((&self.shared.context, to.address()), (source, from.address()), bytes) }?)
    }
}

// SAFETY: compiling and loading run no kernel.
unsafe impl Compiler for VendorRuntime {
    fn compile(&self, source: &Source<'_>) -> Result<Box<dyn Program>> {
        let image = custom::compile(&self.shared.context, self.properties(), source)?;
        // SAFETY: the vendor's compiler made the image.
        unsafe { self.load(&image) }
    }

    unsafe fn load(&self, binary: &[u8]) -> Result<Box<dyn Program>> {
        let context = &self.shared.context;
        // SAFETY: passed on to the caller.
        let module = custom::module(context, unsafe { api::Module::load(context, binary) }?)?;
        let binary: Arc<[u8]> = binary.into();
        Ok(self.shared.kernels.custom_program(module, Box::new(move || Ok(binary.to_vec()))))
    }
}
