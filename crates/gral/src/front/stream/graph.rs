//! Work that is written down once and replayed many times.

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::flags::Flags;
use super::recording::{Action, Recording, Step};
use super::{Queue, Rank, Stream, Use};
use crate::backend::version::Versioned;
use crate::backend::{self, Call, MemPool, Memory, Op};
use crate::error::ensure;
use crate::front::memory::{Allocation, SharedAllocation};
use crate::profile::{self, Label};
use crate::{Device, MemoryKind, Result};

/// Work that [`Stream::capture`] wrote down, and [`Stream::replay`] queues again, on CUDA and ROCm as one launch.
///
/// It keeps the memory that it touches alive, and borrows none of it: rewrite its inputs and read its outputs
/// between replays, through their buffers.
///
/// While the [profiler](crate::profile) is on, a replay queues the steps one by one, so that each is timed.
pub struct Graph {
    /// Before the recording, whose communicators wait for it to go.
    native: Option<Native>,
    recording: Recording,
    device: Device,
}

/// The backend's own form of a graph, and the memory that only it touches.
struct Native {
    graph: Box<dyn backend::Graph>,
    /// Every replay claims these for writing, so replays never overlap.
    flags: Flags,
    may_fault: bool,
    /// The communicators of its collectives.
    ranks: Vec<Arc<Rank>>,
    /// With the recording's, ordered by address.
    uses: Vec<(SharedAllocation, bool)>,
}

impl Stream {
    /// Makes a graph of the work that `record` gives to the stream that it gets. None of that work runs now.
    ///
    /// The closure may allocate, upload, run ops and collectives, and replay other graphs, but not wait or download. An upload keeps
    /// a copy of its values, and writes them again on each replay. Work given to any other stream, this one
    /// included, runs as usual and is not part of the graph.
    ///
    /// ```
    /// # fn main() -> gral::Result<()> {
    /// let stream = gral::Device::best()?.stream()?;
    /// let mut counter = stream.zeros::<i32>(1)?;
    /// let graph = stream.capture(|stream| stream.binary(gral::Binary::Add, gral::InPlace, 1, &mut counter))?;
    /// stream.replay(&graph)?;
    /// stream.replay(&graph)?;
    /// assert_eq!(stream.download(&counter)?, [2]);
    /// # Ok(()) }
    /// ```
    ///
    /// The closure's stream cannot leave it:
    ///
    /// ```compile_fail,E0521
    /// # fn misuse(stream: &gral::Stream) {
    /// let mut kept = None;
    /// stream.capture(|recorder| Ok(kept = Some(recorder)));
    /// # }
    /// ```
    pub fn capture(&self, record: impl FnOnce(&Stream) -> Result<()>) -> Result<Graph> {
        let stream = Stream { queue: self.queue.clone(), recording: Some(Mutex::default()) };
        record(&stream)?;
        let mut recording = stream.recording.unwrap_or_default().into_inner();
        let fresh = |bytes| Allocation::pooled(self.device(), MemoryKind::Device, bytes, Some(&self.queue.timeline));
        recording.finish(fresh).map_err(|error| error.during("capture"))?;
        self.build_graph(recording)
    }

    fn build_graph(&self, recording: Recording) -> Result<Graph> {
        if let Some(kernels) = self.queue.raw.kernels() {
            let contract = self.device().contract();
            kernels.preload(&*self.queue.raw, &mut recording.ops().filter(|op| op.version() <= contract).copied());
        }
        let native = self.device().runtime().captures() && !recording.steps.is_empty();
        let native = self.device().guarded(|| native.then(|| Native::new(&self.queue, &recording)).transpose());
        Ok(Graph { native: native.map_err(|error| error.during("capture"))?, recording, device: self.device().clone() })
    }

    /// Queues a graph's work. The graph may come from any stream of this device.
    pub fn replay(&self, graph: &Graph) -> Result<()> {
        let (own, other) = (self.device(), &graph.device);
        ensure!(own == other, "replay: a graph of {} cannot run on another device, {}", other.id(), own.id());
        if let Some(recording) = &self.recording {
            recording.lock().push(graph.recording.steps.iter().cloned(), graph.recording.uses());
            return Ok(());
        }
        let result = match &graph.native {
            Some(native) if !profile::is_on() => native.launch(&self.queue),
            _ => self.queue.replay_steps(&graph.recording),
        };
        result.map_err(|error| error.during("replay"))
    }
}

impl Queue {
    fn replay_steps(&self, recording: &Recording) -> Result<()> {
        self.long_turn(recording.steps.len(), recording.uses(), |turn, index| {
            let Step { name, bytes, action, rank } = &*recording.steps[index];
            let result = match action {
                // SAFETY: the op was checked when it was recorded, the graph owns its memory, and that is claimed.
                Action::Op(op) => unsafe { turn.run(name, &mut { **op }) },
                Action::Other(places, work) => {
                    let watch = |()| rank.iter().for_each(|rank| turn.watch_peers(&rank.health));
                    turn.timed(|| Label::of_bytes(name, *bytes), || turn.call(|call| work(call, places).map(watch)))
                }
            };
            result.map_err(|error| error.during(name))
        })
    }
}

impl Native {
    fn new(queue: &Queue, recording: &Recording) -> Result<Self> {
        let device = &queue.device;
        let flags = Flags::new(device, 1)?;
        queue.turn(|turn| turn.lower(&flags))?;
        let scratch = Scratch { device, spare: RefCell::default(), taken: RefCell::default() };

        let graph = device.with_capture_stream(|stream| {
            let known = |op: &&Op| op.version() <= device.contract();
            recording.ops().filter(known).try_for_each(|op| stream.prepare(op))?;
            let mut body = || {
                recording.steps.iter().try_for_each(|step| {
                    let call =
                        |fault_kind| Call::new(stream, &scratch, flags.of(0, fault_kind)).up_to(device.contract());
                    let result = match &step.action {
                        // SAFETY: the op was checked when it was recorded, and each launch claims its memory.
                        Action::Op(op) => unsafe { call(op.fault_kind()).run(&mut { **op }) },
                        Action::Other(places, work) => work(&call(None), places),
                    };
                    scratch.spare.borrow_mut().append(&mut scratch.taken.borrow_mut());
                    result.map_err(|error| error.during(&step.name))
                })
            };
            // SAFETY: this stream is kept for captures, and the steps are of the kinds that one may hold.
            unsafe { stream.capture(&mut body) }
        })?;

        let own = scratch
            .spare
            .into_inner()
            .into_iter()
            .chain([flags.allocation.clone()])
            .map(|allocation| (allocation, true));
        let mut uses: Vec<_> = recording.uses().map(|used| (used.allocation.clone(), used.write)).chain(own).collect();
        uses.sort_by_key(|(allocation, _)| allocation.address());
        let mut ranks: Vec<_> = recording.steps.iter().filter_map(|step| step.rank.clone()).collect();
        ranks.sort_by_key(Arc::as_ptr);
        ranks.dedup_by(|a, b| Arc::ptr_eq(a, b));
        Ok(Self { graph, flags, may_fault: recording.ops().any(Op::may_fault), ranks, uses })
    }

    fn launch(&self, queue: &Queue) -> Result<()> {
        self.ranks.iter().try_for_each(|rank| (rank.health)())?;
        queue.turn(|turn| {
            turn.claim(self.uses.iter().map(|(allocation, write)| Use { allocation, write: *write }))?;
            if self.may_fault {
                turn.watch(&self.flags);
            }
            // SAFETY: the stream is of the graph's device, and all the memory that was captured is claimed.
            unsafe { self.graph.launch(turn.raw()) }?;
            let watch = |rank: &Arc<Rank>| rank.raw.watch(turn.raw()).map(|()| turn.watch_peers(&rank.health));
            self.ranks.iter().map(watch).fold(Ok(()), Result::and)
        })
    }
}

/// Scratch memory during a backend's capture. Steps run in order, so each may reuse what earlier ones had.
struct Scratch<'a> {
    device: &'a Device,
    spare: RefCell<Vec<SharedAllocation>>,
    taken: RefCell<Vec<SharedAllocation>>,
}

// SAFETY: an allocation is given once a step, and the graph comes to own all of them.
unsafe impl MemPool for Scratch<'_> {
    fn take(&self, bytes: usize) -> Result<Memory> {
        let mut spare = self.spare.borrow_mut();
        let best_fit = spare.iter().filter(|spare| spare.bytes >= bytes).min_by_key(|spare| spare.bytes);
        let allocation = match best_fit {
            Some(allocation) => allocation.clone(),
            None => Allocation::pooled(self.device, MemoryKind::Device, bytes, None)?,
        };
        spare.retain(|other| *other != allocation);
        let memory = allocation.memory();
        self.taken.borrow_mut().push(allocation);
        Ok(memory)
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Graph({} steps on {})", self.recording.steps.len(), self.device.id())
    }
}
