use std::fmt;
use std::mem::offset_of;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crate::library::call;
use crate::sys::{self, ncclConfig_t};
use crate::watchdog::Link;
use crate::{Error, ErrorKind, Health, RawOperation, Result, Stream, UniqueId};

/// One rank of a group of GPUs.
///
/// Work that has not ended within the timeout of being queued, or whose peer has failed, is aborted: its stream goes
/// on, its outputs hold anything, and [`health`](Self::health) and every later call say why. Dropping it waits for its
/// work, no longer than that.
pub struct Communicator {
    link: Arc<Link>,
    watchdog: Option<JoinHandle<()>>,
    rank: usize,
    size: usize,
}

impl Communicator {
    /// Joins the group `id` as `rank` of `size`, on the stream's device, and waits up to `timeout` for the others.
    pub fn new(stream: &dyn Stream, id: &UniqueId, rank: usize, size: usize, timeout: Duration) -> Result<Self> {
        let Some(ranks) = i32::try_from(size).ok().filter(|_| rank < size) else {
            return Err(Error::invalid(format!("there is no rank {rank}, of {size}")));
        };
        let library = stream.library();
        #[cfg(feature = "rocm")]
        if library == crate::Library::Rccl {
            gral_hip::check_same_runtime(library.functions().library())?;
        }
        // Calls must not block, or a missing peer would hang them. The library reads only as much of this as `size`
        // says, so the later fields, which differ between versions, keep its own defaults.
        let mut config = ncclConfig_t {
            size: offset_of!(ncclConfig_t, cgaClusterSize),
            magic: sys::NCCL_CONFIG_MAGIC,
            version: sys::NCCL_VERSION_CODE,
            blocking: 0,
            ..Default::default()
        };
        let link = Arc::new(Link::new(stream.share(), timeout));
        link.with_handle("the other ranks to join", |handle| {
            // SAFETY: the device is current, and the call only stores a handle.
            unsafe { call!(library, ncclCommInitRankConfig(handle, ranks, id.as_raw(), rank as i32, &mut config)) }
        })?;
        let mut communicator = Self { link: link.clone(), watchdog: None, rank, size };
        let watchdog = std::thread::Builder::new().name("gral-nccl".into()).spawn(move || link.watch());
        let failed = |error| Error::new(ErrorKind::OutOfMemory, format!("starting a thread: {error}"));
        communicator.watchdog = Some(watchdog.map_err(failed)?);
        Ok(communicator)
    }

    /// This process's rank.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Whether its work has failed. Check it after waiting for the stream, which does not know.
    pub fn health(&self) -> &Health {
        &self.link.health
    }

    /// As [`run`](Self::run), on raw addresses.
    ///
    /// # Safety
    ///
    /// The memory is of the stream's device, holds what each count implies, and stays valid and free of conflicting use
    /// until the work is done. No output overlaps anything, except that it may be exactly its own input.
    pub unsafe fn run_raw(&self, stream: &dyn Stream, operations: &[RawOperation]) -> Result<()> {
        if stream.is_capturing()? {
            return Err(Error::invalid("a graph cannot hold this collective, since nothing would time it out"));
        }
        // SAFETY: passed on to the caller.
        unsafe { self.queue(stream, operations) }?;
        self.watch(stream)
    }

    /// As [`run_raw`](Self::run_raw), on a stream that is capturing a graph. The other ranks must capture meanwhile, since
    /// this may connect to them. Call [`watch`](Self::watch) after each launch of the graph.
    ///
    /// # Safety
    ///
    /// As for `run_raw`, at each launch. The graph must be dropped before the communicator, which would wait for it.
    pub unsafe fn capture_raw(&self, stream: &dyn Stream, operations: &[RawOperation]) -> Result<()> {
        self.link.note_capture();
        // SAFETY: passed on to the caller.
        unsafe { self.queue(stream, operations) }
    }

    /// Aborts the communicator unless the work that is on `stream` by now ends within the timeout.
    pub fn watch(&self, stream: &dyn Stream) -> Result<()> {
        self.link.expect(stream.mark())?;
        self.watchdog.iter().for_each(|watchdog| watchdog.thread().unpark());
        Ok(())
    }

    unsafe fn queue(&self, stream: &dyn Stream, operations: &[RawOperation]) -> Result<()> {
        let (home, library) = (&self.link.home, stream.library());
        if (library, stream.device()) != (home.library(), home.device()) {
            return Err(Error::invalid("the stream is of another device than the communicator"));
        }
        // SAFETY: the handles are alive, and the caller vouches for the memory.
        self.link.with_handle("the other ranks to connect", |&mut handle| unsafe {
            call!(library, ncclGroupStart())?;
            let queued = operations.iter().try_for_each(|operation| operation.queue(library, handle, stream.handle()));
            queued.and(call!(library, ncclGroupEnd()))
        })
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        self.link.stop_watching();
        if let Some(watchdog) = self.watchdog.take() {
            watchdog.thread().unpark();
            let _ = watchdog.join();
        }
        self.link.close();
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Communicator").field("rank", &self.rank).field("size", &self.size).finish_non_exhaustive()
    }
}
