//! The size-bucketed cache of one device's allocations of one kind.

#![expect(clippy::vec_box, reason = "a piece keeps its box as it moves between its owners and the cache")]

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::GRAIN;
use super::brief_lock::BriefLock;
use super::shared::Husk;
use crate::backend::{Block, Runtime};
use crate::front::order::{Timeline, Usage};
use crate::{Device, Error, ErrorKind, MemoryKind, Result};

/// Sizes in each doubling, so that rounding up wastes at most an eighth.
const STEPS: usize = 8;

/// Once one stream's work holds up this many cached blocks of a size, other streams wait for them rather than take new
/// ones. With fewer, independent streams would run in turn. With no bound, a consumer's blocks would pile up.
const MOST_HELD_UP: usize = 3;

/// A block with its size and its history.
pub(crate) struct Piece {
    pub(crate) block: Block,
    pub(crate) bytes: usize,
    /// Whether it goes back to the cache, rather than to the driver.
    pooled: bool,
    /// The pool's count of requests when it last came back.
    returned: u64,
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
/// it. Sizes are rounded up by at most an eighth, or to 256 bytes. When the device is full, its pools are drained and
/// the request is tried again.
pub struct MemoryPool {
    runtime: Arc<dyn Runtime>,
    kind: MemoryKind,
    max_bytes: usize,
    shelf: BriefLock<Shelf>,
    /// The start and size of every block that has a host address.
    host_ranges: Mutex<BTreeMap<usize, usize>>,
}

struct Shelf {
    /// In each, the block that came back first is first.
    buckets: Vec<Vec<Box<Piece>>>,
    stats: PoolStats,
    limit: usize,
}

/// The bucket that serves `bytes`, and the size of its blocks.
#[inline]
fn bucket_of(bytes: usize) -> (usize, usize) {
    let last = bytes.max(1) - 1;
    let shift = (last / STEPS).max(GRAIN).ilog2();
    let steps = last >> shift;
    ((shift - GRAIN.ilog2()) as usize * STEPS + steps, (steps + 1) << shift)
}

impl Shelf {
    /// If possible a block that `timeline` can use without waiting for another stream.
    #[inline]
    fn take(&mut self, index: usize, timeline: Option<&Arc<Timeline>>) -> Option<Box<Piece>> {
        let bucket = self.buckets.get_mut(index)?;
        let free = bucket.iter_mut().rposition(|piece| piece.usage.get_mut().blocker(timeline).is_none());
        let place = free.or_else(|| worth_waiting_for(bucket, timeline))?;
        let piece = self.remove(index, place);
        self.stats.hits += 1;
        self.count_live(piece.bytes);
        Some(piece)
    }

    #[inline]
    fn remove(&mut self, index: usize, place: usize) -> Box<Piece> {
        let bucket = &mut self.buckets[index];
        // The newest is the usual one, and `remove` would call `memmove` even for that.
        let piece = if place + 1 == bucket.len() { bucket.swap_remove(place) } else { bucket.remove(place) };
        self.stats.cached_allocations -= 1;
        self.stats.cached_bytes -= piece.bytes;
        piece
    }

    #[inline]
    fn count_live(&mut self, bytes: usize) {
        self.stats.live_allocations += 1;
        self.stats.live_bytes += bytes;
        self.stats.peak_bytes = self.stats.peak_bytes.max(self.stats.live_bytes);
    }

    /// Takes out the oldest blocks until at most `limit` bytes are left.
    #[cold]
    fn evict(&mut self, limit: usize) -> Vec<Box<Piece>> {
        let mut evicted = Vec::new();
        while self.stats.cached_bytes > limit {
            let ages =
                self.buckets.iter().enumerate().filter_map(|(index, bucket)| Some((bucket.first()?.returned, index)));
            let Some((_, index)) = ages.min() else { break };
            evicted.push(self.remove(index, 0));
        }
        evicted
    }
}

/// The oldest block of a stream that holds up too many.
#[cold]
fn worth_waiting_for(bucket: &[Box<Piece>], timeline: Option<&Arc<Timeline>>) -> Option<usize> {
    let blockers = || bucket.iter().map(|piece| piece.usage.lock().blocker(timeline).map(Arc::as_ptr));
    blockers().position(|blocker| blockers().filter(|other| *other == blocker).nth(MOST_HELD_UP - 1).is_some())
}

impl MemoryPool {
    pub(crate) fn new(runtime: Arc<dyn Runtime>, kind: MemoryKind) -> Self {
        let stated = usize::try_from(runtime.properties().max_allocation_bytes).ok().filter(|&bytes| bytes > 0);
        let max_bytes = stated.unwrap_or(usize::MAX).min(isize::MAX as usize / 2);
        let shelf = BriefLock::new(Shelf { buckets: Vec::new(), stats: PoolStats::default(), limit: usize::MAX });
        Self { runtime, kind, max_bytes, shelf, host_ranges: Mutex::default() }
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

    /// Caps the bytes that it caches, from now on. The blocks that have waited longest go first. There is no cap until
    /// this is called.
    pub fn set_cache_limit(&self, bytes: usize) {
        self.shelf.lock().limit = bytes;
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
        let (index, size) = bucket_of(bytes);
        let cached = self.shelf.lock().take(index, timeline);
        cached.map_or_else(|| self.take_new(device, bytes, size), Ok)
    }

    /// As [`take`](Self::take), for a block that comes back after one op, and so may as well be a few times too large.
    pub(crate) fn borrow(&self, device: &Device, bytes: usize, timeline: &Arc<Timeline>) -> Result<Box<Piece>> {
        let (index, _) = bucket_of(bytes.min(self.max_bytes));
        let cached = (bytes <= self.max_bytes).then(|| {
            let mut shelf = self.shelf.lock();
            (index..=index + 2 * STEPS).find_map(|index| shelf.take(index, Some(timeline)))
        });
        cached.flatten().map_or_else(|| self.take(device, bytes, Some(timeline)), Ok)
    }

    #[cold]
    fn take_new(&self, device: &Device, bytes: usize, bucket_size: usize) -> Result<Box<Piece>> {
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
        let block = self.runtime.allocate(self.kind, bytes).or_else(|error| {
            if error.kind() != ErrorKind::OutOfMemory {
                return Err(error);
            }
            device.pools().iter().for_each(Self::drain);
            self.runtime.allocate(self.kind, bytes)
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
        let mut shelf = self.shelf.lock();
        let Shelf { buckets, stats, limit } = &mut *shelf;
        stats.live_allocations -= 1;
        stats.live_bytes -= piece.bytes;
        if !piece.pooled || piece.bytes > *limit {
            drop(shelf);
            return self.free(*piece);
        }
        let (index, _) = bucket_of(piece.bytes);
        if buckets.len() <= index {
            buckets.resize_with(index + 1, Vec::new);
        }
        stats.cached_allocations += 1;
        stats.cached_bytes += piece.bytes;
        piece.returned = stats.hits + stats.misses;
        buckets[index].push(piece);
        if stats.cached_bytes > *limit {
            let limit = *limit;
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
        unsafe { self.runtime.free(self.kind, piece.bytes, piece.block) }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_fit_tightly_and_have_one_size_each() {
        let sizes = (0..5000).chain((12..60).flat_map(|bit| [(1 << bit) - 1, 1 << bit, (1 << bit) + 1, 3 << bit]));
        let mut size_of_bucket = std::collections::HashMap::new();
        for bytes in sizes {
            let (index, size) = bucket_of(bytes);
            assert!(size >= bytes && size % GRAIN == 0 && size <= bytes + (bytes / STEPS).max(GRAIN), "{bytes}");
            assert_eq!(bucket_of(size), (index, size));
            assert_eq!(*size_of_bucket.entry(index).or_insert(size), size);
        }
    }
}
