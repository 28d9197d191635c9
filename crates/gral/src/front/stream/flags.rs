//! The flags that ops raise on the device, and how a stream reads them. [`fault`](crate::front::fault) says when.
//!
//! A wait for an event must learn of the ops before it, and of no later one, though recording it queues nothing. So
//! the ops after it get a fresh set of flags, and the earlier set lies still until somebody waits. A copy is queued,
//! ahead of the next work, only if the stream has run out of sets, or for a graph, which has just one.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::queue::{State, Turn};
use super::{Queue, Use};
use crate::backend::{self, Call, Event, Memory, Op};
use crate::front::fault::Raised;
use crate::front::memory::{Allocation, HostRef, SharedAllocation};
use crate::front::order::Timeline;
use crate::{Device, MemoryKind, Result};

/// The sets of a stream that has needed more than one.
const MOST_SETS: usize = 32;

/// Device memory with sets of flags. A set has one for each kind of op that may fault, so that the error can name the
/// op. The contract puts counters after a flag, so each has its own.
#[derive(Clone)]
pub(super) struct Flags {
    pub(super) allocation: SharedAllocation,
    sets: usize,
}

impl Flags {
    const SET_BYTES: usize = Op::FAULT_KINDS * Call::FLAG_BYTES;
    const SET_WORDS: usize = Self::SET_BYTES / size_of::<u32>();

    /// They must be [lowered](Turn::lower) before their first use.
    pub(super) fn new(device: &Device, sets: usize) -> Result<Self> {
        Ok(Self { allocation: Allocation::pooled(device, MemoryKind::Device, sets * Self::SET_BYTES, None)?, sets })
    }

    /// The flag of a [kind](Op::fault_kind) of op in a set. Other work uses only the counters, so any flag serves.
    #[inline]
    pub(super) fn of(&self, set: usize, kind: Option<usize>) -> Memory {
        self.allocation.memory().advance(set * Self::SET_BYTES + kind.unwrap_or(0) * Call::FLAG_BYTES)
    }

    /// What each set in a copy holds. Before contract version 2, a flag said no more than whether it was raised.
    fn raised(copy: &[u32], device: &Device) -> impl Iterator<Item = Raised> {
        let (most, step) = (if device.contract() < 2 { 1 } else { u32::MAX }, Call::FLAG_BYTES / size_of::<u32>());
        copy.chunks(Self::SET_WORDS).map(move |set| Raised(std::array::from_fn(|kind| set[kind * step].min(most))))
    }
}

/// The ticks of the first and the last work that may have raised a set.
#[derive(Clone, Copy)]
struct Watch {
    since: u64,
    last: u64,
}

/// Unread sets that lie side by side, oldest first.
struct Run {
    flags: Flags,
    first_set: usize,
    watches: Vec<Watch>,
}

impl Run {
    fn memory(&self) -> Memory {
        self.flags.of(self.first_set, None)
    }

    fn bytes(&self) -> usize {
        self.watches.len() * Flags::SET_BYTES
    }

    fn words(&self) -> usize {
        self.watches.len() * Flags::SET_WORDS
    }
}

/// The sets that a stream's work may have raised since they were read. All its other sets are lowered.
pub(super) struct Watched {
    flags: Flags,
    /// For the stream's own sets, which are a ring, from `first_set` on.
    own: VecDeque<Watch>,
    first_set: usize,
    /// Work up to this tick shares no set with later work.
    cut: u64,
    /// For those of graphs, by address.
    others: BTreeMap<usize, (Watch, Flags)>,
    /// Where a wait for the stream copies them to. It is kept, since decoding waits for every token.
    room: Vec<u32>,
}

impl Watched {
    pub(super) fn new(flags: Flags) -> Self {
        Self { flags, own: VecDeque::with_capacity(1), first_set: 0, cut: 0, others: BTreeMap::new(), room: Vec::new() }
    }

    fn is_out_of_sets(&self) -> bool {
        self.own.len() == self.flags.sets
    }

    /// Those that the work up to `tick` may have raised, oldest first.
    fn runs(&self, tick: u64) -> Vec<Run> {
        let (count, to_end) = (self.own.partition_point(|watch| watch.since <= tick), self.flags.sets - self.first_set);
        let own =
            [(self.first_set, 0..count.min(to_end)), (0, to_end..count)].into_iter().filter(|it| !it.1.is_empty());
        let own = own.map(|(first_set, places)| Run {
            flags: self.flags.clone(),
            first_set,
            watches: self.own.range(places).copied().collect(),
        });
        let others = self.others.values().filter(|(watch, _)| watch.since <= tick);
        let others = others.map(|(watch, flags)| Run { flags: flags.clone(), first_set: 0, watches: vec![*watch] });
        let mut runs = Vec::new();
        runs.extend(own);
        runs.extend(others);
        runs.sort_by_key(|run| run.watches[0].since);
        runs
    }

    fn forget(&mut self, run: &Run) {
        if self.others.remove(&run.flags.allocation.address()).is_none() {
            self.own.drain(..run.watches.len());
            self.first_set =
                if self.own.is_empty() { 0 } else { (self.first_set + run.watches.len()) % self.flags.sets };
        }
    }

    fn earliest(&self) -> Option<u64> {
        self.others.values().map(|(watch, _)| watch).chain(self.own.front()).map(|watch| watch.since).min()
    }
}

/// A copy of flags that is on its way to the host.
pub(crate) struct Reading {
    watches: Vec<Watch>,
    /// An event behind the copy, which is at `tick`.
    arrived: Option<Arc<dyn Event>>,
    tick: u64,
    timeline: Arc<Timeline>,
    copy: SharedAllocation,
}

impl Reading {
    /// The tick of the first work that may have raised them.
    pub(crate) fn since(&self) -> u64 {
        self.watches[0].since
    }

    fn has_arrived(&self) -> bool {
        self.timeline.is_done(self.tick) || self.arrived.as_ref().is_some_and(|it| it.is_done().unwrap_or(false))
    }

    /// What each set holds, with the tick of its first work.
    pub(crate) fn wait(&self) -> Result<Vec<(u64, Raised)>> {
        // The guard would wait too, but for all of the stream's later work.
        if !self.timeline.is_done(self.tick) && self.arrived.as_ref().is_some_and(|it| it.synchronize().is_ok()) {
            self.timeline.set_done(self.tick);
        }
        let copy = HostRef::unreported(&self.copy, self.watches.len() * Flags::SET_WORDS)?;
        Ok(self.watches.iter().map(|watch| watch.since).zip(Flags::raised(&copy, &self.copy.device)).collect())
    }
}

impl Turn<'_> {
    /// The flag for an op of this turn that may fault.
    #[inline]
    pub(super) fn watch_own(&self, kind: usize) -> Memory {
        let watched = &mut self.state.borrow_mut().watched;
        let (cut, must_share) = (watched.cut, watched.is_out_of_sets());
        match watched.own.back_mut() {
            Some(open) if open.since > cut || must_share => open.last = self.tick,
            _ => watched.own.push_back(self.expect_fault()),
        }
        watched.flags.of((watched.first_set + watched.own.len() - 1) % watched.flags.sets, Some(kind))
    }

    /// Notes that this turn may raise the flags of a graph.
    pub(super) fn watch(&self, flags: &Flags) {
        let others = &mut self.state.borrow_mut().watched.others;
        let entry = others.entry(flags.allocation.address()).or_insert_with(|| (self.expect_fault(), flags.clone()));
        entry.0.last = self.tick;
    }

    fn expect_fault(&self) -> Watch {
        self.queue.timeline.ledger.expect(self.tick);
        Watch { since: self.tick, last: self.tick }
    }

    /// Claims flags that no one watches, and clears them, with their counters.
    pub(super) fn lower(&self, flags: &Flags) -> Result<()> {
        self.claim([Use { allocation: &flags.allocation, write: true }])?;
        // SAFETY: they are claimed, and were allocated with that size.
        unsafe { self.raw().set(flags.of(0, None), 0, flags.sets * Flags::SET_BYTES) }
    }
}

impl Queue {
    /// Waits for all work so far, even after an error, and enters the flags in the ledger.
    pub(super) fn finish_and_read_flags(&self, state: &mut State) -> Result<()> {
        if state.watched.own.is_empty() && state.watched.others.is_empty() {
            let finished = self.timeline.finish();
            return self.device.guarded(|| finished);
        }
        let (runs, mut room) = (state.watched.runs(u64::MAX), std::mem::take(&mut state.watched.room));
        room.resize(runs.iter().map(Run::words).sum(), 0);
        let mut to = room.as_mut_ptr();
        let queued = runs.iter().try_for_each(|run| {
            let copy = to;
            to = to.wrapping_add(run.words());
            self.turn_with(state, |turn| {
                turn.claim([Use { allocation: &run.flags.allocation, write: false }])?;
                // SAFETY: the flags are claimed, and `room` has a part for each run and outlives the wait below.
                unsafe { self.raw.read_async(copy.cast(), run.memory(), run.bytes()) }
            })
        });
        // The wait comes even on a lost device, since the copies borrow their targets.
        let finished = self.timeline.finish();
        self.device.guarded(|| queued.and(finished))?;
        let raised = self.enter(state, &runs, &room);
        state.watched.room = room;
        raised.into_iter().try_for_each(|flags| self.turn_with(state, |turn| turn.lower(flags)))
    }

    /// Moves runs from those that are watched to the ledger, given a copy of them all. Gives the flags that were raised.
    fn enter<'r>(&self, state: &mut State, runs: &'r [Run], copy: &[u32]) -> Vec<&'r Flags> {
        let (mut sets, mut found, mut raised) = (Flags::raised(copy, &self.device), Vec::new(), Vec::new());
        for run in runs {
            state.watched.forget(run);
            for (watch, set) in run.watches.iter().zip(&mut sets).filter(|(_, set)| !set.is_empty()) {
                found.push((watch.since, set));
                raised.push(&run.flags);
            }
        }
        self.timeline.ledger.enter(found.into_iter(), state.watched.earliest());
        raised.dedup_by_key(|flags| flags.allocation.address());
        raised
    }

    /// Enters in the ledger the flags of the work up to `tick`, unless a reading of them has begun meanwhile.
    pub(crate) fn read_flags_up_to(&self, tick: u64) -> Result<()> {
        let state = &mut *self.state.lock();
        for run in state.watched.runs(tick) {
            match self.read_aside(&run) {
                Ok(Some(copy)) => _ = self.enter(state, &[run], &copy),
                _ => return self.finish_and_read_flags(state),
            }
        }
        Ok(())
    }

    /// Copies and lowers flags without waiting for this stream's later work, unless another stream has work on them.
    fn read_aside(&self, run: &Run) -> Result<Option<Vec<u32>>> {
        run.watches.iter().try_for_each(|watch| self.timeline.wait(watch.last))?;
        let usage = run.flags.allocation.usage.lock();
        if !usage.is_free_for(Some(&self.timeline)) {
            return Ok(None);
        }
        let mut copy = vec![0; run.words()];
        let settle = |stream: &dyn backend::Stream, queued: Result<()>| queued.and(stream.synchronize());
        // SAFETY: the work on these sets is over, the two locks keep new work from them, and `copy` outlives the wait.
        self.device.with_idle_stream(|stream| unsafe {
            settle(stream, stream.read_async(copy.as_mut_ptr().cast(), run.memory(), run.bytes()))?;
            let is_lowered = Flags::raised(&copy, &self.device).all(|raised| raised.is_empty());
            if is_lowered { Ok(()) } else { settle(stream, stream.set(run.memory(), 0, run.bytes())) }
        })?;
        Ok(Some(copy))
    }

    /// Sees that the next work shares no flags with what somebody may wait for.
    #[inline]
    pub(super) fn follow_cut(&self, state: &mut State) {
        let watched = &mut state.watched;
        if watched.cut != self.timeline.ledger.last_cut() {
            watched.cut = self.timeline.ledger.last_cut();
            self.keep_sets_free(state);
        }
    }

    #[cold]
    fn keep_sets_free(&self, state: &mut State) {
        if !state.watched.is_out_of_sets() {
            if !state.watched.others.is_empty() {
                self.start_readings(state, false);
            }
            return;
        }
        self.start_readings(state, true);
        // If this fails, the stream reads its one set as often as it must.
        if state.watched.flags.sets < MOST_SETS
            && state.watched.own.is_empty()
            && let Ok(flags) = Flags::new(&self.device, MOST_SETS)
            && self.turn_with(state, |turn| turn.lower(&flags)).is_ok()
        {
            state.watched.flags = flags;
        }
    }

    /// Queues a copy of the watched flags of graphs, and perhaps of its own, and lowers them. Those for which that
    /// fails stay for a later wait to read.
    #[cold]
    pub(super) fn start_readings(&self, state: &mut State, own_too: bool) {
        let ledger = &self.timeline.ledger;
        // This keeps the list short if nobody waits. A device that fails here fails the work that comes next too.
        let _ = ledger.collect(Reading::has_arrived);
        let mut runs = state.watched.runs(u64::MAX);
        runs.retain(|run| own_too || run.flags.allocation != state.watched.flags.allocation);
        let readings = runs.into_iter().map_while(|run| self.start_reading(state, run).ok()).collect();
        ledger.enter_readings(readings, state.watched.earliest());
    }

    fn start_reading(&self, state: &mut State, run: Run) -> Result<Reading> {
        let bytes = run.flags.sets * Flags::SET_BYTES;
        let copy = Allocation::pooled(&self.device, MemoryKind::Pinned, bytes, Some(&self.timeline))?;
        let mut uses = [&run.flags.allocation, &copy].map(|allocation| Use { allocation, write: true });
        uses.sort_by_key(|used| used.allocation.address());
        let tick = self.turn_with(state, |turn| {
            turn.claim(uses)?;
            // SAFETY: both are claimed, and hold the run.
            unsafe {
                self.raw.read_async(copy.host_address()?.as_ptr(), run.memory(), run.bytes())?;
                self.raw.set(run.memory(), 0, run.bytes()).map(|()| turn.tick)
            }
        })?;
        state.watched.forget(&run);
        let (arrived, timeline) = (self.raw.record(false).ok(), self.timeline.clone());
        Ok(Reading { watches: run.watches, arrived, tick, timeline, copy })
    }
}
