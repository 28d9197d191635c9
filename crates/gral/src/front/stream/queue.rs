//! Hands work to a backend's stream, after the waits that it needs.

use std::cell::RefCell;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::backend::{self, Call, MemPool, Memory, Op};
use crate::front::memory::{Allocation, Piece, SharedAllocation};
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
    /// Where ops report an index out of range. Only this queue touches it, so its uses are not noted.
    fault: SharedAllocation,
    state: Mutex<State>,
    pub(crate) device: Device,
}

/// The vectors keep their capacity, so that the usual op allocates nothing.
#[derive(Default)]
struct State {
    hazards: Vec<Hazard>,
    /// For other streams, the latest tick that this one has already waited for.
    awaited: Vec<Hazard>,
    #[expect(clippy::vec_box, reason = "the pool gives and takes them boxed")]
    scratch: Vec<Box<Piece>>,
    /// The fault flags that work since the last wait may have raised.
    flags: Vec<SharedAllocation>,
    /// The communicators whose work since the last wait may have been aborted.
    peers: Vec<gral_nccl::Health>,
}

/// Sole use of a queue for one tick.
pub(crate) struct Turn<'a> {
    queue: &'a Queue,
    state: RefCell<&'a mut State>,
    tick: u64,
}

impl Queue {
    pub(crate) fn new(device: &Device, raw: Arc<dyn backend::Stream>) -> Result<Self> {
        let timeline = device.add_timeline(&raw)?;
        let fault = Allocation::pooled(device, MemoryKind::Device, Call::FLAG_BYTES, None)?;
        let queue = Self { raw, timeline, fault, state: Mutex::default(), device: device.clone() };
        queue.turn(|turn| turn.lower_flag(&queue.fault))?;
        Ok(queue)
    }

    /// Runs `work` with sole use of the queue.
    #[inline]
    pub(crate) fn turn<T>(&self, work: impl FnOnce(&Turn<'_>) -> Result<T>) -> Result<T> {
        self.turn_with(&mut self.state.lock(), work)
    }

    #[inline]
    fn turn_with<T>(&self, state: &mut State, work: impl FnOnce(&Turn<'_>) -> Result<T>) -> Result<T> {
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
        let state = &mut *self.state.lock();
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

    /// Queues `last`, waits for everything even if that fails, and reports raised fault flags.
    pub(crate) fn finish(&self, last: impl FnOnce(&Turn<'_>) -> Result<()>) -> Result<()> {
        let state = &mut *self.state.lock();
        let flags = state.flags.clone();
        let mut raised = vec![0u32; flags.len()];
        let queued = self.turn_with(state, last).and_then(|()| {
            flags.iter().zip(&mut raised).try_for_each(|(flag, value)| {
                self.turn_with(state, |turn| {
                    turn.claim([Use { allocation: flag, write: false }])?;
                    // SAFETY: the flag is claimed, and `raised` outlives the wait below.
                    unsafe { self.raw.read_async(std::ptr::from_mut(value).cast(), flag.memory(), size_of::<u32>()) }
                })
            })
        });
        // The wait comes even on a lost device, since the copies above borrow their targets.
        let finished = self.timeline.finish();
        self.device.guarded(|| queued.and(finished))?;
        profile::collect();

        state.flags.clear();
        for (flag, _) in flags.iter().zip(&raised).filter(|&(_, &value)| value != 0) {
            self.turn_with(state, |turn| turn.lower_flag(flag))?;
        }
        state.peers.drain(..).try_for_each(|health| health.check())?;
        if raised.iter().any(|&value| value != 0) {
            let message = "an index, position or length on the device was out of range, in work since the last wait";
            return Err(Error::new(ErrorKind::OutOfRange, message));
        }
        Ok(())
    }

    /// Whether the backend can make this stream wait for an event of `timeline`.
    pub(crate) fn can_wait_for(&self, timeline: &Timeline) -> bool {
        let (own, other) = (&self.timeline.runtime, &timeline.runtime);
        Arc::ptr_eq(own, other) || own.interop().is_some_and(|interop| interop.is_peer(&**other))
    }

    /// Whether a collective has been aborted, which the next wait reports.
    pub(crate) fn has_lost_peers(&self) -> bool {
        self.state.lock().peers.iter().any(|health| health.check().is_err())
    }

    /// The fault flags that the next wait looks at.
    pub(crate) fn watched_flags(&self) -> Vec<SharedAllocation> {
        self.state.lock().flags.clone()
    }

    /// The flags of graphs that are gone, which nothing can raise any more.
    pub(crate) fn final_flags(&self) -> Vec<SharedAllocation> {
        self.state.lock().flags.iter().filter(|flag| flag.is_sole()).cloned().collect()
    }

    /// Stops looking at flags that were seen to be lowered for good.
    pub(crate) fn unwatch(&self, flags: &[SharedAllocation]) {
        self.state.lock().flags.retain(|watched| !flags.contains(watched));
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // There is no one left to report to.
        let _ = self.timeline.finish();
        self.timeline.close();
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
        let results = hazards.drain(..).map(|(timeline, tick)| {
            if awaited.iter().any(|(other, reached)| Arc::ptr_eq(other, &timeline) && *reached >= tick) {
                return Ok(());
            }
            if !self.queue.can_wait_for(&timeline) {
                // The other device's fault is not this one's.
                let foreign = |error| Error::new(ErrorKind::Backend, format!("waiting for another device: {error}"));
                return timeline.wait(tick).map_err(foreign);
            }
            let on_device = timeline.mark_after(tick).and_then(|mark| {
                let Some((reached, event)) = mark else { return Ok(()) };
                self.raw().wait(&*event).map(|()| remember(awaited, &timeline, reached))
            });
            // The use is noted already, so this wait must happen one way or another.
            on_device.or_else(|_| timeline.wait(tick))
        });
        results.fold(Ok(()), Result::and)
    }

    /// Notes that the stream has been made to wait for `tick` of `timeline`.
    pub(crate) fn note_awaited(&self, timeline: &Arc<Timeline>, tick: u64) {
        remember(&mut self.state.borrow_mut().awaited, timeline, tick);
    }

    /// Has the next wait look at a fault flag.
    #[inline]
    pub(crate) fn watch(&self, flag: &SharedAllocation) {
        let flags = &mut self.state.borrow_mut().flags;
        if !flags.contains(flag) {
            flags.push(flag.clone());
        }
    }

    /// Has the next wait report the failure of a communicator.
    pub(crate) fn watch_peers(&self, health: &gral_nccl::Health) {
        let peers = &mut self.state.borrow_mut().peers;
        if !peers.contains(health) {
            peers.push(health.clone());
        }
    }

    /// Claims a fault flag and clears it, and the counters after it.
    pub(crate) fn lower_flag(&self, flag: &SharedAllocation) -> Result<()> {
        self.claim([Use { allocation: flag, write: true }])?;
        // SAFETY: the flag is claimed, and was allocated with that size.
        unsafe { self.raw().set(flag.memory(), 0, Call::FLAG_BYTES) }
    }

    /// Gives `work` a call whose scratch memory goes back to the pool afterwards. That ends the turn's work.
    #[inline]
    pub(crate) fn call<T>(&self, work: impl FnOnce(&Call<'_>) -> Result<T>) -> Result<T> {
        self.call_with(Call::new(self.raw(), self, self.queue.fault.memory()).up_to(self.queue.device.contract()), work)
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
        if op.may_fault() {
            self.watch(&self.queue.fault);
        }
        let timer = if profile::is_on() { profile::Timer::start(self.queue, Label::of_op(name, op)) } else { None };
        let call = Call::new(self.raw(), self, self.queue.fault.memory()).up_to(self.queue.device.contract());
        // SAFETY: passed on to the caller.
        self.call_with(call.noting_routes(timer.as_ref().map(profile::Timer::routes)), |call| unsafe { call.run(op) })?;
        if let Some(timer) = timer {
            timer.stop(self.queue);
        }
        Ok(())
    }
}

fn remember(awaited: &mut Vec<Hazard>, timeline: &Arc<Timeline>, tick: u64) {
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
