//! Queues or records work with other devices, whose failure a later wait must report.

use std::sync::Arc;

use super::recording::{Action, Step};
use super::{Stream, Use};
use crate::backend::{Call, Communicator, Health, Memory};
use crate::profile::Label;
use crate::{Device, Result};

/// A backend's communicator. The graphs that hold its work keep it alive.
pub(crate) struct Rank {
    /// Before the device, which it must not outlive.
    pub(crate) raw: Box<dyn Communicator>,
    pub(crate) health: Health,
    pub(crate) device: Device,
}

impl Stream {
    /// As [`Job::submit_with`](super::Job::submit_with), for a collective of `rank`, which may use any number of buffers.
    pub(crate) fn submit_exchange(
        &self,
        rank: &Arc<Rank>,
        mut uses: Vec<Use<'_>>,
        bytes: usize,
        places: &[Memory],
        work: impl Fn(&Call<'_>, &[Memory]) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        const NAME: &str = "collective";
        // A claim takes distinct allocations in the order of their addresses. Of equal ones, a write stays.
        uses.sort_by_key(|it| (it.allocation.address(), !it.write));
        uses.dedup_by_key(|it| it.allocation.address());
        if let Some(recording) = &self.recording {
            let action = Action::Other(places.into(), Arc::new(work));
            let step = Step { name: NAME.into(), bytes, action, rank: Some(rank.clone()) };
            recording.lock().push([Arc::new(step)], uses.into_iter());
            return Ok(());
        }
        self.queue.turn(|turn| {
            turn.claim(uses.iter().copied())?;
            // A call that fails says so itself, and must not fail a later wait too.
            let run = |call: &Call<'_>| work(call, places).map(|()| turn.watch_peers(&rank.health));
            turn.timed(|| Label::of_bytes(NAME, bytes), || turn.call(run))
        })
    }
}
