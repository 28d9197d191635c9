//! Who used an allocation last, and what a new use has to wait for.
//!
//! Each stream numbers its work with ticks. An allocation notes, for each stream that used it, the ticks of the last
//! read and write. Nothing else happens until a second stream, or the host, needs one of those ticks to be over:
//! only then is an event recorded.
//!
//! Work notes all of its ticks in one step, with every allocation locked, before it waits for anything. So of two
//! pieces of work that conflict, exactly one sees the other, and waits cannot form a cycle.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::fault::{Ledger, Sources};
use crate::backend::{Event, Runtime, Stream};
use crate::{ErrorKind, Result};

/// How many recent events a timeline keeps, so that a wait can stop short of the stream's newest work.
const KEPT_MARKS: usize = 16;

/// An event that follows all work up to a tick.
pub(crate) type Mark = (u64, Arc<dyn Event>);

/// How far one stream has got. It outlives the stream, which finishes its work before it goes.
pub(crate) struct Timeline {
    stream: Weak<dyn Stream>,
    /// Work up to this tick has been handed to the backend.
    queued: AtomicU64,
    /// Work up to this tick is known to be over.
    done: AtomicU64,
    marks: Mutex<VecDeque<Mark>>,
    pub(crate) ledger: Arc<Ledger>,
    pub(super) sources: Sources,
    /// Distinct in the process, and rising in the order that streams are made.
    pub(crate) number: u64,
    /// Last, so that it outlives the events.
    pub(crate) runtime: Arc<dyn Runtime>,
}

impl Timeline {
    pub(crate) fn new(stream: &Arc<dyn Stream>, runtime: Arc<dyn Runtime>) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let (stream, number) = (Arc::downgrade(stream), MADE.fetch_add(1, Ordering::Relaxed));
        let (marks, ledger, sources) = Default::default();
        Self { stream, queued: 0.into(), done: 0.into(), marks, ledger, sources, number, runtime }
    }

    /// Notes that the stream has finished its work, and gets no more.
    pub(crate) fn close(&self) {
        self.set_done(u64::MAX);
        self.marks.lock().clear();
        self.ledger.close();
    }

    #[inline]
    pub(crate) fn queued(&self) -> u64 {
        self.queued.load(Ordering::Acquire)
    }

    #[inline]
    pub(crate) fn set_queued(&self, tick: u64) {
        self.queued.store(tick, Ordering::Release);
    }

    #[inline]
    pub(crate) fn is_done(&self, tick: u64) -> bool {
        self.done.load(Ordering::Acquire) >= tick
    }

    pub(crate) fn set_done(&self, tick: u64) {
        // This is `fetch_max`, which ThreadSanitizer does not see.
        let _ = self.done.fetch_update(Ordering::AcqRel, Ordering::Acquire, |done| (done < tick).then_some(tick));
    }

    /// `None` if the stream is gone. Its work is then over, and visible to this thread.
    fn stream(&self) -> Option<Arc<dyn Stream>> {
        let stream = self.stream.upgrade();
        fence(Ordering::Acquire);
        stream
    }

    /// Records an event after all work so far. `None` means that the stream is gone.
    pub(crate) fn mark(&self, timed: bool) -> Result<Option<Mark>> {
        let Some(stream) = self.stream() else { return Ok(None) };
        let mut marks = self.marks.lock();
        let mark = (self.queued(), stream.record(timed)?);
        self.ledger.cut(mark.0);
        while marks.len() >= KEPT_MARKS || marks.front().is_some_and(|&(tick, _)| self.is_done(tick)) {
            marks.pop_front();
        }
        marks.push_back(mark.clone());
        Ok(Some(mark))
    }

    /// The earliest event that follows `tick`, or `None` if that work is over.
    pub(crate) fn mark_after(&self, tick: u64) -> Result<Option<Mark>> {
        self.await_queued(tick);
        if self.is_done(tick) {
            return Ok(None);
        }
        let kept = self.marks.lock().iter().find(|mark| mark.0 >= tick).cloned();
        if kept.is_some() { Ok(kept) } else { self.mark(false) }
    }

    /// Blocks until the work at `tick` is over.
    pub(crate) fn wait(&self, tick: u64) -> Result<()> {
        let by_event = self.mark_after(tick).and_then(|mark| {
            let Some((reached, event)) = mark else { return Ok(()) };
            event.synchronize().map(|()| self.set_done(reached))
        });
        by_event.or_else(|_| self.finish().or_else(|error| if self.is_done(tick) { Ok(()) } else { Err(error) }))
    }

    /// Blocks until all work so far is over, and that even after an error, unless the device cannot be waited for.
    pub(crate) fn finish(&self) -> Result<()> {
        let tick = self.queued();
        let Some(stream) = self.stream() else { return Ok(()) };
        let outcome = stream.synchronize();
        // Callers free memory next, so a failed wait is tried again, and then made on the whole device. That also
        // serves a stream that refuses this thread.
        let whole_device = || self.runtime.interop().is_some_and(|interop| interop.synchronize().is_ok());
        if outcome.is_ok() || stream.synchronize().is_ok() || whole_device() {
            self.set_done(tick);
        }
        outcome
    }

    /// Another thread may have noted `tick` and still be handing its work over. Only threads that share an
    /// allocation through a graph or a split view get here early.
    fn await_queued(&self, tick: u64) {
        let mut tries = 0u32;
        while self.queued() < tick {
            tries = tries.saturating_add(1);
            if tries < 100 { std::thread::yield_now() } else { std::thread::sleep(Duration::from_micros(50)) }
        }
    }
}

/// Work on another stream that has to be over first.
pub(crate) struct Hazard {
    pub(crate) timeline: Arc<Timeline>,
    pub(crate) tick: u64,
    /// Whether that work was on an earlier buffer in the same memory, so that its faults are none of the new one's.
    pub(crate) is_reuse: bool,
}

#[derive(Clone)]
struct LastUse {
    timeline: Arc<Timeline>,
    /// The last read or write.
    any: u64,
    write: u64,
    /// Whether it was a use of an earlier buffer.
    inherited: bool,
}

impl LastUse {
    /// Whether whoever follows its work up to `tick` may have a fault to report.
    fn may_report(&self, tick: u64) -> bool {
        !self.inherited && self.timeline.may_report(tick)
    }

    /// Whether its work up to `tick` still matters.
    fn is_pending(&self, tick: u64) -> bool {
        !self.timeline.is_done(tick) || self.may_report(tick)
    }
}

/// The history of one block of memory. It stays with the block in the pool, so reuse needs no rule of its own.
#[derive(Clone, Default)]
pub(crate) struct Usage {
    uses: Vec<LastUse>,
    /// Live host guards, which keep new work away.
    pub(crate) host_guards: usize,
    /// Raised by every use. A capture lowers it, to learn whether anything outside has used its memory.
    pub(crate) touched: bool,
}

impl Usage {
    /// Notes a use at `tick` of `timeline`, and adds what it must wait for to `hazards`.
    #[inline]
    pub(crate) fn note(&mut self, timeline: &Arc<Timeline>, tick: u64, write: bool, hazards: &mut Vec<Hazard>) {
        if !matches!(&self.uses[..], [only] if Arc::ptr_eq(&only.timeline, timeline)) {
            self.make_room(timeline, write, hazards);
        }
        self.touched = true;
        let own = &mut self.uses[0];
        (own.any, own.inherited) = (tick, false);
        if write {
            own.write = tick;
        }
    }

    /// Collects the hazards among other streams' uses, and puts this stream's entry first.
    fn make_room(&mut self, timeline: &Arc<Timeline>, write: bool, hazards: &mut Vec<Hazard>) {
        self.uses.retain(|last| {
            if Arc::ptr_eq(&last.timeline, timeline) {
                return true;
            }
            let tick = if write { last.any } else { last.write };
            if last.is_pending(tick) {
                hazards.push(Hazard { timeline: last.timeline.clone(), tick, is_reuse: last.inherited });
            }
            // Whoever waits for this write also waits for all that the write waited for.
            !write && last.is_pending(last.any)
        });
        let own = self.uses.iter().position(|last| Arc::ptr_eq(&last.timeline, timeline)).unwrap_or_else(|| {
            self.uses.push(LastUse { timeline: timeline.clone(), any: 0, write: 0, inherited: false });
            self.uses.len() - 1
        });
        self.uses.swap(0, own);
    }

    /// Whether a write on `timeline`, or from the host if there is none, would wait for no other stream.
    #[inline]
    pub(crate) fn is_free_for(&self, timeline: Option<&Arc<Timeline>>) -> bool {
        super::count_step();
        let is_own = |last: &LastUse| timeline.is_some_and(|timeline| Arc::ptr_eq(&last.timeline, timeline));
        self.uses.iter().all(|last| is_own(last) || last.timeline.is_done(last.any))
    }

    /// The lowest and the highest [number](Timeline::number) of the streams whose work on it may not be over.
    pub(crate) fn holders(&self) -> (u64, u64) {
        let busy = self.uses.iter().filter(|last| !last.timeline.is_done(last.any)).map(|last| last.timeline.number);
        busy.fold((u64::MAX, 0), |(lowest, highest), number| (lowest.min(number), highest.max(number)))
    }

    /// Takes on the history of memory that this block covers.
    pub(crate) fn absorb(&mut self, other: Self) {
        for theirs in other.uses {
            match self.uses.iter_mut().find(|own| Arc::ptr_eq(&own.timeline, &theirs.timeline)) {
                Some(own) => (own.any, own.write) = (own.any.max(theirs.any), own.write.max(theirs.write)),
                None => self.uses.push(theirs),
            }
        }
        self.uses.retain(|last| !last.timeline.is_done(last.any));
        self.pass_on();
    }

    /// Notes that the memory goes to another buffer.
    #[inline]
    pub(crate) fn pass_on(&mut self) {
        self.uses.iter_mut().for_each(|last| last.inherited = true);
    }

    /// The work on it that may have a fault to report.
    pub(crate) fn unreported(&self) -> Vec<(Arc<Timeline>, u64)> {
        self.uses
            .iter()
            .filter(|last| last.may_report(last.any))
            .map(|last| (last.timeline.clone(), last.any))
            .collect()
    }

    /// Blocks until every use is over.
    pub(crate) fn wait(&self) -> Result<()> {
        self.uses.iter().map(|last| last.timeline.wait(last.any)).fold(Ok(()), Result::and)
    }

    /// Waits as long as it takes, and says whether the memory may be freed. A lost device runs nothing more.
    pub(crate) fn settle(&self) -> bool {
        let is_idle = |outcome: Result<()>| outcome.err().is_none_or(|error| error.kind() == ErrorKind::DeviceLost);
        self.uses.iter().all(|last| is_idle(last.timeline.wait(last.any)))
    }
}
