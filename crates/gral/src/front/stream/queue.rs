//! Hands work to a backend's stream, after the waits that it needs.

use std::cell::RefCell;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::flags::{Flags, Watched};
use crate::backend::{self, Call, Health, MemPool, Memory, Op};
use crate::front::memory::{Piece, SharedAllocation};
use crate::front::order::{Hazard, Timeline};
use crate::profile::{self, Label};
use crate::{Device, Error, ErrorKind, MemoryKind, Result};

/// An allocation that a piece of work reads, or reads and writes.
#[derive(Clone, Copy)]
pub(crate) struct Use<'a> {
    pub(crate) allocation: &'a SharedAllocation,
    pub(crate) write: bool,
}

pub(crate) struct Queue {
    pub(crate) raw: Arc<dyn backend::Stream>,
    pub(crate) timeline: Arc<Timeline>,
    /// The first that its ops report an index out of range in, and the counters of all other work. Only this queue
    /// touches its flags, so ops' uses are not noted.
    flags: Flags,
    pub(super) state: Mutex<State>,
    pub(crate) device: Device,
}

/// The vectors keep their capacity, so that the usual op allocates nothing.
pub(super) struct State {
    hazards: Vec<Hazard>,
    /// For other streams, the latest tick that this one has already waited for.
    awaited: Vec<(Arc<Timeline>, u64)>,
    #[expect(clippy::vec_box, reason = "the pool gives and takes them boxed")]
    scratch: Vec<Box<Piece>>,
    pub(super) watched: Watched,
}

/// Sole use of a queue for one tick.
pub(crate) struct Turn<'a> {
    pub(super) queue: &'a Queue,
    pub(super) state: RefCell<&'a mut State>,
    pub(super) tick: u64,
}

impl Queue {
    pub(crate) fn new(device: &Device, raw: Arc<dyn backend::Stream>) -> Result<Arc<Self>> {
        let (timeline, flags) = (device.add_timeline(&raw)?, Flags::new(device, 1)?);
        let (hazards, awaited, scratch) = Default::default();
        let state = Mutex::new(State { hazards, awaited, scratch, watched: Watched::new(flags.clone()) });
        let queue = Arc::new(Self { raw, timeline, flags, state, device: device.clone() });
        queue.timeline.ledger.queue.get_or_init(|| Arc::downgrade(&queue));
        queue.turn(|turn| turn.lower(&queue.flags))?;
        Ok(queue)
    }

    /// Keeps other threads from queuing, for new work.
    #[inline]
    fn lock(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        self.follow_cut(&mut state);
        state
    }

    /// Runs `work` with sole use of the queue.
    #[inline]
    pub(crate) fn turn<T>(&self, work: impl FnOnce(&Turn<'_>) -> Result<T>) -> Result<T> {
        self.turn_with(&mut self.lock(), work)
    }

    #[inline]
    pub(super) fn turn_with<T>(&self, state: &mut State, work: impl FnOnce(&Turn<'_>) -> Result<T>) -> Result<T> {
        let tick = self.timeline.queued() + 1;
        let _publish = Publish(&self.timeline, tick);
        self.device.guarded(|| work(&Turn { queue: self, state: RefCell::new(state), tick }))
    }

    /// Runs `steps` turns with nothing between them, and claims `uses` once, as of the last.
    pub(crate) fn long_turn<'u>(
        &self,
        steps: usize,
        uses: impl IntoIterator<Item = Use<'u>> + Clone,
        mut step: impl FnMut(&Turn<'_>, usize) -> Result<()>,
    ) -> Result<()> {
        let state = &mut *self.lock();
        let first = self.timeline.queued() + 1;
        let mut turn = Turn { queue: self, state: RefCell::new(state), tick: first + steps as u64 };
        let _publish = Publish(&self.timeline, turn.tick);
        self.device.guarded(|| {
            turn.claim(uses)?;
            (0..steps).try_for_each(|index| {
                turn.tick = first + index as u64;
                step(&turn, index)
            })
        })
    }

    /// Queues `last`, waits for everything even if that fails, and reports the faults that this covers.
    pub(crate) fn finish(&self, last: impl FnOnce(&Turn<'_>) -> Result<()>) -> Result<()> {
        let mut state = self.state.lock();
        self.turn_with(&mut state, last).and(self.finish_and_read_flags(&mut state))?;
        let tick = self.timeline.queued();
        drop(state);
        profile::collect();
        self.timeline.report(tick)
    }

    /// Whether the backend can make this stream wait for an event of `timeline`.
    pub(crate) fn can_wait_for(&self, timeline: &Timeline) -> bool {
        let (own, other) = (&self.timeline.runtime, &timeline.runtime);
        Arc::ptr_eq(own, other) || own.interop().is_some_and(|interop| interop.is_peer(&**other))
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // A drop cannot report. What the flags held stays in the ledger, for a later wait that covers it.
        let _ = self.finish_and_read_flags(&mut self.state.lock());
        self.timeline.close();
        self.device.keep_faults(&self.timeline.ledger);
        profile::collect();
    }
}

impl Turn<'_> {
    #[inline]
    pub(crate) fn raw(&self) -> &dyn backend::Stream {
        &*self.queue.raw
    }

    /// Notes this tick's uses, and makes the stream wait for other streams' conflicting ones.
    ///
    /// The allocations are distinct and ordered by address, which is the order of locking. A turn claims once.
    #[inline]
    pub(crate) fn claim<'u>(&self, uses: impl IntoIterator<Item = Use<'u>> + Clone) -> Result<()> {
        let state = &mut **self.state.borrow_mut();
        let mut guarded = false;
        for Use { allocation, .. } in uses.clone() {
            let usage = allocation.usage.lock();
            guarded |= usage.host_guards > 0;
            // The locks are held together, and a graph has too many guards to keep on the stack.
            std::mem::forget(usage);
        }
        for Use { allocation, write } in uses {
            // SAFETY: the loop above locked it and forgot the guard.
            let mut usage = unsafe { allocation.usage.make_guard_unchecked() };
            if !guarded {
                usage.note(&self.queue.timeline, self.tick, write, &mut state.hazards);
            }
        }
        if guarded {
            return Err(Error::new(ErrorKind::Busy, "the host has a guard on one of the buffers: drop it first"));
        }
        if state.hazards.is_empty() { Ok(()) } else { self.await_hazards(state) }
    }

    #[cold]
    fn await_hazards(&self, state: &mut State) -> Result<()> {
        let State { hazards, awaited, .. } = state;
        let results = hazards.drain(..).map(|Hazard { timeline, tick, is_reuse }| {
            let waited = self.await_work(&timeline, tick, awaited);
            if !is_reuse {
                self.queue.timeline.depend(self.tick, &timeline, tick);
            }
            waited
        });
        results.fold(Ok(()), Result::and)
    }

    fn await_work(&self, timeline: &Arc<Timeline>, tick: u64, awaited: &mut Vec<(Arc<Timeline>, u64)>) -> Result<()> {
        if awaited.iter().any(|(other, reached)| Arc::ptr_eq(other, timeline) && *reached >= tick) {
            return Ok(());
        }
        if !self.queue.can_wait_for(timeline) {
            // The other device's fault is not this one's.
            let foreign = |error| Error::new(ErrorKind::Backend, format!("waiting for another device: {error}"));
            return timeline.wait(tick).map_err(foreign);
        }
        let on_device = timeline.mark_after(tick).and_then(|mark| {
            let Some((reached, event)) = mark else { return Ok(()) };
            self.raw().wait(&*event).map(|()| remember(awaited, timeline, reached))
        });
        // The use is noted already, so this wait must happen one way or another.
        on_device.or_else(|_| timeline.wait(tick))
    }

    /// Notes that the stream has been made to wait for `tick` of `timeline`.
    pub(crate) fn note_awaited(&self, timeline: &Arc<Timeline>, tick: u64) {
        remember(&mut self.state.borrow_mut().awaited, timeline, tick);
        self.queue.timeline.depend(self.tick, timeline, tick);
    }

    /// Has the first wait that covers this turn report the failure of a communicator.
    pub(crate) fn watch_peers(&self, check: &Health) {
        self.queue.timeline.ledger.expect_peers(self.tick, check);
    }

    /// Gives `work` a call whose scratch memory goes back to the pool afterwards. That ends the turn's work.
    #[inline]
    pub(crate) fn call<T>(&self, work: impl FnOnce(&Call<'_>) -> Result<T>) -> Result<T> {
        self.call_with(self.new_call(self.queue.flags.of(0, None)), work)
    }

    #[inline]
    fn new_call(&self, fault: Memory) -> Call<'_> {
        Call::new(self.raw(), self, fault).up_to(self.queue.device.contract())
    }

    #[inline]
    fn call_with<T>(&self, call: Call<'_>, work: impl FnOnce(&Call<'_>) -> Result<T>) -> Result<T> {
        let result = work(&call);
        // The pool may free the scratch memory, and waits for this tick to do so.
        self.queue.timeline.set_queued(self.tick);
        let scratch = &mut self.state.borrow_mut().scratch;
        while let Some(piece) = scratch.pop() {
            self.queue.device.memory_pool(MemoryKind::Device).give(piece);
        }
        result
    }

    /// Runs `work`, which queues something. While the profiler is on, that is timed under `label`.
    #[inline]
    pub(crate) fn timed<T>(&self, label: impl FnOnce() -> Label, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let timer = if profile::is_on() { profile::Timer::start(self.queue, label()) } else { None };
        let result = work();
        if let Some(timer) = timer.filter(|_| result.is_ok()) {
            timer.stop(self.queue);
        }
        result
    }

    /// Queues an op, which the profiler knows as `name`.
    ///
    /// # Safety
    ///
    /// The op is as its type describes, and this turn has claimed its memory.
    #[inline]
    pub(crate) unsafe fn run(&self, name: &str, op: &mut Op) -> Result<()> {
        let fault = op.fault_kind().map_or_else(|| self.queue.flags.of(0, None), |kind| self.watch_own(kind));
        let timer = if profile::is_on() { profile::Timer::start(self.queue, Label::of_op(name, op)) } else { None };
        let call = self.new_call(fault).noting_routes(timer.as_ref().map(profile::Timer::routes));
        // SAFETY: passed on to the caller.
        self.call_with(call, |call| unsafe { call.run(op) })?;
        if let Some(timer) = timer {
            timer.stop(self.queue);
        }
        Ok(())
    }
}

fn remember(awaited: &mut Vec<(Arc<Timeline>, u64)>, timeline: &Arc<Timeline>, tick: u64) {
    awaited.retain(|(other, reached)| !(other.is_done(*reached) || Arc::ptr_eq(other, timeline) && *reached <= tick));
    awaited.push((timeline.clone(), tick));
}

// SAFETY: each piece is this tick's alone until `call` gives it back, with this tick noted as its last write.
unsafe impl MemPool for Turn<'_> {
    fn take(&self, bytes: usize) -> Result<Memory> {
        let state = &mut **self.state.borrow_mut();
        let device = &self.queue.device;
        let mut piece = device.memory_pool(MemoryKind::Device).borrow(device, bytes, &self.queue.timeline)?;
        piece.usage.get_mut().note(&self.queue.timeline, self.tick, true, &mut state.hazards);
        let memory = Memory { handle: piece.block.handle, offset: 0 };
        state.scratch.push(piece);
        if !state.hazards.is_empty() {
            self.await_hazards(state)?;
        }
        Ok(memory)
    }
}

/// Marks a tick as queued when it is dropped, so that other threads go on after an error or a panic too.
struct Publish<'a>(&'a Timeline, u64);

impl Drop for Publish<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.set_queued(self.1);
    }
}
