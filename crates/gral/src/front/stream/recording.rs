//! What a capture writes down: steps, and the memory that they touch.
//!
//! A buffer that the closure allocates takes the memory of one that it has dropped. Whether the new buffer is a
//! temporary too shows only when the closure ends. If it is not, its values must last from outside into each replay, so
//! it keeps the memory, and the steps of the earlier buffers move to other memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Rank, Use};
use crate::Result;
use crate::backend::{Call, Memory, Op};
use crate::front::memory::{GRAIN, Released, SharedAllocation};

/// A block serves a buffer that is up to this many times smaller. The buffer may outlive the graph, and keep it.
const MOST_OVERSIZE: usize = 4;

/// Work that is no op. It gets its places in memory with each call, since they may have moved.
pub(super) type Work = dyn Fn(&Call<'_>, &[Memory]) -> Result<()> + Send + Sync;

/// One piece of work, with what the profiler needs to know of it.
#[derive(Clone)]
pub(super) struct Step {
    pub(super) name: Box<str>,
    pub(super) bytes: usize,
    pub(super) action: Action,
    /// For a collective.
    pub(super) rank: Option<Arc<Rank>>,
}

#[derive(Clone)]
pub(super) enum Action {
    Op(Box<Op>),
    Other(Box<[Memory]>, Arc<Work>),
}

struct Held {
    allocation: SharedAllocation,
    write: bool,
    /// If it has had several of the closure's buffers, the number of steps before the latest was allocated.
    reused_at: Option<usize>,
}

impl Held {
    /// Whether its buffer is gone, and nothing outside the graph has used it.
    fn is_temporary(&self) -> bool {
        crate::front::count_step();
        self.allocation.is_sole() && !self.allocation.usage.lock().touched
    }
}

#[derive(Default)]
pub(super) struct Recording {
    /// Graphs that replay each other share their steps.
    pub(super) steps: Vec<Arc<Step>>,
    /// By address.
    held: BTreeMap<usize, Held>,
    /// The addresses of the closure's allocations that have lost an owner since the last look.
    released: Arc<Released>,
    /// The size and the address of each that a new buffer may take.
    spare: BTreeSet<(usize, usize)>,
}

impl Recording {
    pub(super) fn push<'a>(&mut self, steps: impl IntoIterator<Item = Arc<Step>>, uses: impl Iterator<Item = Use<'a>>) {
        self.steps.extend(steps);
        uses.for_each(|Use { allocation, write }| self.hold(allocation).write |= write);
    }

    fn hold(&mut self, allocation: &SharedAllocation) -> &mut Held {
        let held = || Held { allocation: allocation.clone(), write: false, reused_at: None };
        self.held.entry(allocation.address()).or_insert_with(held)
    }

    pub(super) fn ops(&self) -> impl Iterator<Item = &Op> {
        self.steps.iter().filter_map(|step| if let Action::Op(op) = &step.action { Some(&**op) } else { None })
    }

    pub(super) fn uses(&self) -> impl Iterator<Item = Use<'_>> + Clone {
        self.held.values().map(|held| Use { allocation: &held.allocation, write: held.write })
    }

    /// Memory for a buffer inside the closure: that of one dropped earlier in it, or else `fresh` memory.
    pub(super) fn allocate(
        &mut self,
        bytes: usize,
        fresh: impl FnOnce() -> Result<SharedAllocation>,
    ) -> Result<SharedAllocation> {
        let released = std::mem::take(&mut *self.released.lock());
        let dropped = released.iter().filter_map(|address| self.held.get(address)).filter(|held| held.is_temporary());
        self.spare.extend(dropped.map(|held| (held.allocation.bytes, held.allocation.address())));

        let sizes = (bytes, 0)..=(bytes.max(GRAIN).saturating_mul(MOST_OVERSIZE), usize::MAX);
        let best = self.spare.extract_if(sizes, |_| true).next();
        if let Some(held) = best.and_then(|(_, address)| self.held.get_mut(&address)) {
            held.reused_at = Some(self.steps.len());
            return Ok(held.allocation.clone());
        }
        let mut allocation = fresh()?;
        allocation.usage.lock().touched = false;
        allocation.report_releases(&self.released);
        self.hold(&allocation);
        Ok(allocation)
    }

    /// Ends the capture, and gives each buffer that is no temporary its memory to itself.
    pub(super) fn finish(&mut self, fresh: impl Fn(usize) -> Result<SharedAllocation>) -> Result<()> {
        (self.released, self.spare) = Default::default();
        // By a block's handle: the steps before which one move, and to where.
        let mut moves = BTreeMap::new();
        for held in self.held.values().filter(|held| held.reused_at.is_some() && !held.is_temporary()) {
            moves.insert(held.allocation.block.handle, (held.reused_at, fresh(held.allocation.bytes)?));
        }
        if moves.is_empty() {
            return Ok(());
        }
        for (index, step) in self.steps.iter_mut().enumerate() {
            let relocate = |memory: &mut Memory| {
                if let Some((_, to)) = moves.get(&memory.handle).filter(|(end, _)| Some(index) < *end) {
                    memory.handle = to.block.handle;
                }
            };
            match &mut Arc::make_mut(step).action {
                Action::Op(op) => op.for_each_tensor(|tensor, _, _| relocate(&mut tensor.memory)),
                Action::Other(places, _) => places.iter_mut().for_each(relocate),
            }
        }
        moves.values().for_each(|(_, allocation)| self.hold(allocation).write = true);
        Ok(())
    }
}
