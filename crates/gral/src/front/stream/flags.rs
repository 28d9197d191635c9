//! The flags that ops raise on the device, and how a stream reads them. [`fault`](crate::front::fault) says when.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::queue::{State, Turn};
use super::{Queue, Use};
use crate::backend::{Call, Event, Memory, Op};
use crate::front::fault::Raised;
use crate::front::memory::{Allocation, HostRef, SharedAllocation};
use crate::front::order::Timeline;
use crate::{Device, MemoryKind, Result};

/// Device memory with a flag for each kind of op that may fault, so that the error can name the op. The contract puts
/// counters after a flag, so each has its own.
#[derive(Clone)]
pub(super) struct Flags(pub(super) SharedAllocation);

impl Flags {
    const BYTES: usize = Op::FAULT_KINDS * Call::FLAG_BYTES;
    const WORDS: usize = Self::BYTES / size_of::<u32>();

    /// They must be [lowered](Turn::lower) before their first use.
    pub(super) fn new(device: &Device) -> Result<Self> {
        Allocation::pooled(device, MemoryKind::Device, Self::BYTES, None).map(Self)
    }

    /// The flag of a [kind](Op::fault_kind) of op. Other work uses only the counters, so any flag serves.
    #[inline]
    pub(super) fn of(&self, kind: Option<usize>) -> Memory {
        self.0.memory().advance(kind.unwrap_or(0) * Call::FLAG_BYTES)
    }

    /// What a copy of them holds. Before contract version 2, a flag said no more than whether it was raised.
    fn raised(copy: &[u32], device: &Device) -> Raised {
        let most = if device.contract() < 2 { 1 } else { u32::MAX };
        Raised(std::array::from_fn(|kind| copy[kind * Call::FLAG_BYTES / size_of::<u32>()].min(most)))
    }
}

/// The flags that a stream's work may have raised since they were read, each with the tick of the first such work.
#[derive(Default)]
pub(super) struct Watched {
    own: Option<u64>,
    /// Those of graphs, by address.
    others: BTreeMap<usize, (u64, Flags)>,
}

impl Watched {
    /// Oldest first.
    fn list(&self, own: &Flags) -> Vec<(u64, Flags)> {
        let mut all: Vec<_> = self.others.values().cloned().chain(self.own.map(|since| (since, own.clone()))).collect();
        all.sort_by_key(|&(since, _)| since);
        all
    }
}

/// A copy of flags that is on its way to the host.
pub(crate) struct Reading {
    /// The tick of the first work that may have raised them.
    pub(crate) since: u64,
    /// An event behind the copy, which is at `tick`.
    arrived: Option<Arc<dyn Event>>,
    tick: u64,
    timeline: Arc<Timeline>,
    copy: SharedAllocation,
}

impl Reading {
    fn has_arrived(&self) -> bool {
        self.timeline.is_done(self.tick) || self.arrived.as_ref().is_some_and(|it| it.is_done().unwrap_or(false))
    }

    pub(crate) fn wait(&self) -> Result<Raised> {
        // The guard would wait too, but for all of the stream's later work.
        if !self.timeline.is_done(self.tick) && self.arrived.as_ref().is_some_and(|it| it.synchronize().is_ok()) {
            self.timeline.set_done(self.tick);
        }
        Ok(Flags::raised(&HostRef::unreported(&self.copy, Flags::WORDS)?, &self.copy.device))
    }
}

impl Turn<'_> {
    /// Notes that this turn's work may raise the stream's own flags.
    #[inline]
    pub(super) fn watch_own(&self) {
        self.state.borrow_mut().watched.own.get_or_insert_with(|| self.expect_fault());
    }

    /// Notes that it may raise those of a graph.
    pub(super) fn watch(&self, flags: &Flags) {
        let others = &mut self.state.borrow_mut().watched.others;
        others.entry(flags.0.address()).or_insert_with(|| (self.expect_fault(), flags.clone()));
    }

    fn expect_fault(&self) -> u64 {
        self.queue.timeline.ledger.expect(self.tick);
        self.tick
    }

    /// Claims flags and clears them, with their counters.
    pub(super) fn lower(&self, flags: &Flags) -> Result<()> {
        self.claim([Use { allocation: &flags.0, write: true }])?;
        // SAFETY: they are claimed, and were allocated with that size.
        unsafe { self.raw().set(flags.0.memory(), 0, Flags::BYTES) }
    }
}

impl Queue {
    /// Waits for all work so far, even after an error, and enters the flags in the ledger.
    pub(super) fn finish_and_read_flags(&self, state: &mut State) -> Result<()> {
        let watched = state.watched.list(&self.flags);
        let mut copies = vec![[0u32; Flags::WORDS]; watched.len()];
        let queued = watched.iter().zip(&mut copies).try_for_each(|((_, flags), copy)| {
            self.turn_with(state, |turn| {
                turn.claim([Use { allocation: &flags.0, write: false }])?;
                // SAFETY: the flags are claimed, and `copies` outlives the wait below.
                unsafe { self.raw.read_async(copy.as_mut_ptr().cast(), flags.0.memory(), Flags::BYTES) }
            })
        });
        // The wait comes even on a lost device, since the copies borrow their targets.
        let finished = self.timeline.finish();
        self.device.guarded(|| queued.and(finished))?;
        if watched.is_empty() {
            return Ok(());
        }

        state.watched = Watched::default();
        let found = || watched.iter().zip(copies.iter().map(|copy| Flags::raised(copy, &self.device)));
        self.timeline.ledger.enter(found().map(|((since, _), kinds)| (*since, kinds)));
        let mut raised = found().filter(|&(_, kinds)| !kinds.is_empty());
        raised.try_for_each(|((_, flags), _)| self.turn_with(state, |turn| turn.lower(flags)))
    }

    /// Enters in the ledger the flags of the work up to `tick`, unless a reading of them has begun meanwhile.
    pub(crate) fn read_flags_up_to(&self, tick: u64) -> Result<()> {
        let state = &mut *self.state.lock();
        if self.timeline.ledger.has_unread(tick) { self.finish_and_read_flags(state) } else { Ok(()) }
    }

    /// Starts the reading that an event has just asked for, unless another thread has the queue and so does that next.
    pub(super) fn follow_event(&self) {
        if let Some(mut state) = self.state.try_lock() {
            self.read_flags_if_wanted(&mut state);
        }
    }

    #[inline]
    pub(super) fn read_flags_if_wanted(&self, state: &mut State) {
        if self.timeline.ledger.wants_reading.load(Relaxed) {
            self.start_readings(state);
        }
    }

    /// Queues a copy of the watched flags, and lowers them. Those for which that fails stay for a later wait to read.
    #[cold]
    pub(super) fn start_readings(&self, state: &mut State) {
        let ledger = &self.timeline.ledger;
        ledger.wants_reading.store(false, Relaxed);
        // This keeps the list short if nobody waits. A device that fails here fails the work that comes next too.
        let _ = ledger.collect(Reading::has_arrived);
        let (mut readings, mut unread) = (Vec::new(), None);
        for (since, flags) in state.watched.list(&self.flags) {
            let Ok(reading) = self.start_reading(state, since, &flags) else {
                unread = Some(since);
                break;
            };
            readings.push(reading);
            if state.watched.others.remove(&flags.0.address()).is_none() {
                state.watched.own = None;
            }
        }
        ledger.enter_readings(readings, unread);
    }

    fn start_reading(&self, state: &mut State, since: u64, flags: &Flags) -> Result<Reading> {
        let copy = Allocation::pooled(&self.device, MemoryKind::Pinned, Flags::BYTES, Some(&self.timeline))?;
        let mut uses = [&flags.0, &copy].map(|allocation| Use { allocation, write: true });
        uses.sort_by_key(|used| used.allocation.address());
        let tick = self.turn_with(state, |turn| {
            turn.claim(uses)?;
            // SAFETY: both are claimed, and were allocated with that size.
            unsafe {
                self.raw.read_async(copy.host_address()?.as_ptr(), flags.0.memory(), Flags::BYTES)?;
                self.raw.set(flags.0.memory(), 0, Flags::BYTES).map(|()| turn.tick)
            }
        })?;
        Ok(Reading { since, arrived: self.raw.record(false).ok(), tick, timeline: self.timeline.clone(), copy })
    }
}
