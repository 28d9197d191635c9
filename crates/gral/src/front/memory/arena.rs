//! A bump allocator over one block.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use parking_lot::Mutex;

use super::allocation::Source;
use super::{Allocation, GRAIN, Piece, SharedAllocation, bytes_of};
use crate::error::ensure;
use crate::front::order::Usage;
use crate::{Buffer, Device, Error, ErrorKind, MemoryKind, Result, Stream};

/// Device memory of fixed capacity that is handed out front to back, and taken back all at once.
///
/// Its buffers are like any other. They may outlive it, and work on reused memory waits for the work before it.
///
/// ```
/// # fn main() -> gral::Result<()> {
/// let stream = gral::Device::best()?.stream()?;
/// let arena = gral::Arena::new(stream.device(), 1 << 20)?;
/// let _weights = arena.alloc::<f32>(&stream, 1024)?;
/// arena.set_floor();
/// for _step in 0..3 {
///     let mut activations = arena.alloc::<f32>(&stream, 4096)?;
///     stream.fill(1.0, &mut activations)?;
///     drop(activations);
///     arena.reset()?;
/// }
/// assert_eq!(arena.used_bytes(), 4096);
/// # Ok(()) }
/// ```
pub struct Arena(Arc<Region>);

pub(super) struct Region {
    /// Its usage is the history from before the last reset, which every new buffer starts with.
    whole: SharedAllocation,
    capacity: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    used: usize,
    floor: usize,
    /// Allocations that a buffer or a graph still holds.
    live: usize,
    live_above_floor: usize,
    fallbacks: u64,
    /// The history of those that were dropped since the last reset. No new buffer overlaps them yet.
    retired: Usage,
}

impl Arena {
    /// Takes `capacity` bytes from the driver, rounded up to 256.
    pub fn new(device: &Device, capacity: usize) -> Result<Self> {
        let whole = Allocation::unpooled(device, MemoryKind::Device, capacity)?;
        Ok(Self(Arc::new(Region { whole, capacity: capacity.next_multiple_of(GRAIN), state: Mutex::default() })))
    }

    /// A buffer with unspecified values, which takes its size rounded up to 256 bytes.
    ///
    /// If it does not fit, it comes from [`stream.alloc`](Stream::alloc), and counts as a [fallback](Self::fallbacks).
    pub fn alloc<T: Pod>(&self, stream: &Stream, len: usize) -> Result<Buffer<T>> {
        let allocation = self.take(stream, stream.device().guarded(|| bytes_of::<T>(len))?)?;
        allocation.map_or_else(|| stream.alloc(len), |allocation| Ok(Buffer::new(allocation, len)))
    }

    /// The next `bytes`, or `None` after counting a fallback.
    pub(crate) fn take(&self, stream: &Stream, bytes: usize) -> Result<Option<SharedAllocation>> {
        let Region { whole, capacity, state } = &*self.0;
        let (device, other) = (&whole.device, stream.device());
        ensure!(device == other, "an arena of {} cannot serve another device, {}", device.id(), other.id());
        let bytes = bytes.max(1).checked_next_multiple_of(GRAIN).unwrap_or(usize::MAX);
        let mut state = state.lock();
        if bytes > capacity - state.used {
            state.fallbacks += 1;
            return Ok(None);
        }
        let offset = state.used;
        state.used += bytes;
        state.live += 1;
        state.live_above_floor += 1;
        let piece = Piece::new(whole.block, bytes, whole.usage.lock().clone());
        Ok(Some(Allocation::shared(Source::Arena(self.0.clone()), device, whole.kind, offset, piece)))
    }

    /// Takes back everything above the floor, without waiting for any work.
    ///
    /// It fails as [`Busy`](ErrorKind::Busy), and changes nothing, while a buffer or a graph still holds any of that.
    pub fn reset(&self) -> Result<()> {
        let mut state = self.0.state.lock();
        if state.live_above_floor > 0 {
            let live = state.live_above_floor;
            let message =
                format!("reset: {live} of the arena's buffers are alive: drop them, and graphs that use them");
            return Err(Error::new(ErrorKind::Busy, message));
        }
        state.used = state.floor;
        self.0.whole.usage.lock().absorb(std::mem::take(&mut state.retired));
        Ok(())
    }

    /// Makes [`reset`](Self::reset) keep everything that has been allocated so far.
    pub fn set_floor(&self) {
        let state = &mut *self.0.state.lock();
        (state.floor, state.live_above_floor) = (state.used, 0);
    }

    /// Makes [`reset`](Self::reset) take back everything again.
    pub fn clear_floor(&self) {
        let state = &mut *self.0.state.lock();
        (state.floor, state.live_above_floor) = (0, state.live);
    }

    /// The bytes that it has in all.
    pub fn capacity_bytes(&self) -> usize {
        self.0.capacity
    }

    /// The bytes that it has handed out, those below the floor included.
    pub fn used_bytes(&self) -> usize {
        self.0.state.lock().used
    }

    /// The bytes that a reset keeps.
    pub fn floor_bytes(&self) -> usize {
        self.0.state.lock().floor
    }

    /// How many requests have not fitted, since it was made.
    pub fn fallbacks(&self) -> u64 {
        self.0.state.lock().fallbacks
    }

    /// The device that it is on.
    pub fn device(&self) -> &Device {
        &self.0.whole.device
    }
}

impl Region {
    /// Notes that the allocation at `offset` has no owner any more.
    pub(super) fn retire(&self, offset: usize, usage: Usage) {
        let mut state = self.state.lock();
        state.live -= 1;
        state.live_above_floor -= usize::from(offset >= state.floor);
        state.retired.absorb(usage);
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        self.whole.usage.lock().absorb(std::mem::take(&mut self.state.get_mut().retired));
    }
}

impl fmt::Debug for Arena {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Arena({} of {} bytes on {})", self.used_bytes(), self.capacity_bytes(), self.device().id())
    }
}
