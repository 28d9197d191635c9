//! The size-bucketed cache of one device's allocations of one kind.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::GRAIN;
use super::brief_lock::BriefLock;
use super::shared::Husk;
use super::shelf::{Shelf, bucket_of};
use crate::backend::{Block, Runtime};
use crate::front::order::{Timeline, Usage};
use crate::{Device, Error, ErrorKind, MemoryKind, Result, host};

/// A block with its size and its history.
pub(crate) struct Piece {
    pub(crate) block: Block,
    pub(crate) bytes: usize,
    /// Whether it goes back to the cache, rather than to the driver.
    pooled: bool,
    /// How many blocks had come back to the pool when it last did.
    pub(super) returned: u64,
    pub(crate) usage: Mutex<Usage>,
    pub(super) husk: Husk,
}

impl Piece {
    /// One that is not for the cache.
    pub(super) fn new(block: Block, bytes: usize, usage: Usage) -> Box<Self> {
        Box::new(Self { block, bytes, pooled: false, returned: 0, usage: Mutex::new(usage), husk: Husk::default() })
    }
}

/// The counts of a [`MemoryPool`]. Bytes are as the driver was asked for them, so rounded up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolStats {
    /// Blocks that wait for reuse.
    pub cached_allocations: usize,
    /// Their size.
    pub cached_bytes: usize,
    /// Blocks that buffers, graphs, arenas and streams hold, pooled or not.
    pub live_allocations: usize,
    /// Their size.
    pub live_bytes: usize,
    /// The most that `live_bytes` has been.
    pub peak_bytes: usize,
    /// Requests that the cache served.
    pub hits: u64,
    /// Requests that the driver served.
    pub misses: u64,
}

/// The cache of one kind of a device's memory. [`Device::memory_pool`] gives it.
///
/// A dropped buffer's memory waits here, and serves a later request of about its size, after the work that still uses
/// it. Sizes are rounded up by at most an eighth, or to 256 bytes. The cache has a [cap](Self::set_cache_limit). When the
/// device is full, its pools are drained and the request is tried again.
pub struct MemoryPool {
    runtime: Arc<dyn Runtime>,
    kind: MemoryKind,
    max_bytes: usize,
    in_host_memory: bool,
    shelf: BriefLock<Shelf>,
    /// The start and size of every block that has a host address.
    host_ranges: Mutex<BTreeMap<usize, usize>>,
}

impl MemoryPool {
    pub(crate) fn new(runtime: Arc<dyn Runtime>, kind: MemoryKind) -> Self {
        let stated = usize::try_from(runtime.properties().max_allocation_bytes).ok().filter(|&bytes| bytes > 0);
        let max_bytes = stated.unwrap_or(usize::MAX).min(isize::MAX as usize / 2);
        let shelf = BriefLock::new(Shelf::new());
        let in_host_memory = kind == MemoryKind::Pinned || runtime.properties().shares_host_memory;
        Self { runtime, kind, max_bytes, in_host_memory, shelf, host_ranges: Mutex::default() }
    }

    /// Its counts now.
    pub fn stats(&self) -> PoolStats {
        self.shelf.lock().stats
    }

    /// Starts [`PoolStats::peak_bytes`] anew from what is live.
    pub fn reset_peak(&self) {
        let stats = &mut self.shelf.lock().stats;
        stats.peak_bytes = stats.live_bytes;
    }

    /// Gives every cached block back to the driver, after waiting for the work that still uses it.
    pub fn drain(&self) {
        self.trim(0);
    }

    /// Caps the bytes that it caches, from now on. The blocks that have waited longest go first. Until this is called,
    /// the cap is the larger of 256 MiB and the most bytes that have ever been live.
    pub fn set_cache_limit(&self, bytes: usize) {
        let mut shelf = self.shelf.lock();
        (shelf.limit, shelf.is_default_limit) = (bytes, false);
        drop(shelf);
        self.trim(bytes);
    }

    #[cold]
    fn trim(&self, limit: usize) {
        let evicted = self.shelf.lock().evict(limit);
        evicted.into_iter().for_each(|piece| self.free(*piece));
    }

    /// A block of at least `bytes`, for first use on `timeline`. The pool is one of `device`'s.
    #[inline]
    pub(crate) fn take(&self, device: &Device, bytes: usize, timeline: Option<&Arc<Timeline>>) -> Result<Box<Piece>> {
        if bytes > self.max_bytes {
            return self.take_unpooled(device, bytes);
        }
        let (index, _) = bucket_of(bytes);
        let cached = self.shelf.lock().take(index, timeline);
        cached.map_or_else(|| self.take_uncached(device, bytes, timeline), Ok)
    }

    /// As [`take`](Self::take), for a block that comes back after one op, and so may as well be a few times too large.
    pub(crate) fn borrow(&self, device: &Device, bytes: usize, timeline: &Arc<Timeline>) -> Result<Box<Piece>> {
        let (index, _) = bucket_of(bytes.min(self.max_bytes));
        let cached = (bytes <= self.max_bytes).then(|| self.shelf.lock().take_roomy(index, Some(timeline)));
        cached.flatten().map_or_else(|| self.take(device, bytes, Some(timeline)), Ok)
    }

    #[cold]
    fn take_uncached(&self, device: &Device, bytes: usize, timeline: Option<&Arc<Timeline>>) -> Result<Box<Piece>> {
        let (index, bucket_size) = bucket_of(bytes);
        if let Some(piece) = self.shelf.lock().take_instead(index, timeline) {
            return Ok(piece);
        }
        let rounded = (bucket_size <= self.max_bytes).then(|| self.allocate(device, bucket_size, true));
        match rounded {
            Some(Err(error)) if error.kind() == ErrorKind::OutOfMemory && bucket_size - bytes >= GRAIN => {}
            Some(outcome) => return outcome,
            None => {}
        }
        // What does not fit once it is rounded up may fit as it is.
        self.take_unpooled(device, bytes)
    }

    /// A new block that is not rounded up to a bucket, and goes back to the driver.
    #[cold]
    pub(crate) fn take_unpooled(&self, device: &Device, bytes: usize) -> Result<Box<Piece>> {
        match bytes.max(1).checked_next_multiple_of(GRAIN) {
            Some(size) if size <= self.max_bytes => self.allocate(device, size, false),
            _ => {
                let message = format!("the largest allocation that the device allows is {} bytes", self.max_bytes);
                Err(self.explain(device, bytes, Error::new(ErrorKind::OutOfMemory, message)))
            }
        }
    }

    fn allocate(&self, device: &Device, bytes: usize, pooled: bool) -> Result<Box<Piece>> {
        let block = self.ask_driver(bytes).or_else(|error| {
            if error.kind() != ErrorKind::OutOfMemory {
                return Err(error);
            }
            tracing::info!(device = device.id(), bytes, "out of memory, so draining the pools");
            device.pools().iter().for_each(Self::drain);
            self.ask_driver(bytes)
        });
        let block = block.map_err(|error| self.explain(device, bytes, error))?;
        if let Some(host) = block.host {
            self.host_ranges.lock().insert(host.addr().get(), bytes);
        }
        let mut shelf = self.shelf.lock();
        shelf.stats.misses += 1;
        shelf.count_live(bytes);
        Ok(Box::new(Piece { pooled, ..*Piece::new(block, bytes, Usage::default()) }))
    }

    fn ask_driver(&self, bytes: usize) -> Result<Block> {
        if !self.in_host_memory {
            return self.runtime.allocate(self.kind, bytes);
        }
        host::memory::reserve(bytes)?;
        self.runtime.allocate(self.kind, bytes).inspect_err(|_| host::memory::release(bytes))
    }

    fn explain(&self, device: &Device, bytes: usize, error: Error) -> Error {
        let (id, live, total) = (device.id(), self.stats().live_bytes, device.properties().memory_bytes);
        let free = self.runtime.free_memory().ok().flatten().map(|free| format!(", {free} free")).unwrap_or_default();
        error.during(format_args!("allocating {bytes} bytes on {id} ({live} in use by gral{free}, {total} in all)"))
    }

    /// Takes back a block that has no owner any more. Work on it may still be queued.
    #[inline]
    pub(crate) fn give(&self, mut piece: Box<Piece>) {
        if std::mem::take(&mut piece.usage.get_mut().host_guards) > 0 && self.kind != MemoryKind::Device {
            // SAFETY: a guard was forgotten, so its `begin_host_access` is still open.
            let ended = unsafe { self.runtime.end_host_access(self.kind, piece.bytes, piece.block) };
            piece.pooled &= ended.is_ok();
        }
        piece.usage.get_mut().pass_on();
        let mut shelf = self.shelf.lock();
        shelf.stats.live_allocations -= 1;
        shelf.stats.live_bytes -= piece.bytes;
        let limit = shelf.limit;
        if !piece.pooled || piece.bytes > limit {
            drop(shelf);
            return self.free(*piece);
        }
        shelf.put(piece);
        if shelf.stats.cached_bytes > limit {
            drop(shelf);
            self.trim(limit);
        }
    }

    #[cold]
    fn free(&self, piece: Piece) {
        // Memory that work may still be using is leaked.
        if !piece.usage.lock().settle() {
            return;
        }
        if let Some(host) = piece.block.host {
            self.host_ranges.lock().remove(&host.addr().get());
        }
        // SAFETY: the block came from this runtime with these arguments, has no owner, and its work is over.
        unsafe { self.runtime.free(self.kind, piece.bytes, piece.block) };
        if self.in_host_memory {
            host::memory::release(piece.bytes);
        }
    }

    /// Its kind of memory, if the host reaches one of its blocks at `address`.
    pub(super) fn kind_at(&self, address: usize) -> Option<MemoryKind> {
        let ranges = self.host_ranges.lock();
        ranges.range(..=address).next_back().filter(|&(start, bytes)| address - start < *bytes).map(|_| self.kind)
    }
}

impl Drop for MemoryPool {
    fn drop(&mut self) {
        self.drain();
    }
}

impl fmt::Debug for MemoryPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MemoryPool").field(&self.kind).field(&self.stats()).finish()
    }
}
