//! Points in a stream's work.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::error::{ensure, invalid};
use crate::front::order::Timeline;
use crate::{Device, Result, Stream, backend};

/// A point in a stream's work, for timing and for waiting. [`Stream::record`] makes one.
///
/// Buffers need no events: gral orders the work on them by itself.
#[derive(Clone)]
pub struct Event {
    raw: Arc<dyn backend::Event>,
    timeline: Arc<Timeline>,
    tick: u64,
    device: Device,
}

impl Stream {
    /// Marks the end of the work queued so far.
    pub fn record(&self) -> Result<Event> {
        let queue = self.live_queue("record")?;
        let mark = queue.device.guarded(|| queue.timeline.mark(true))?;
        let (tick, raw) = mark.ok_or_else(|| invalid!("record: the stream is gone"))?;
        Ok(Event { raw, timeline: queue.timeline.clone(), tick, device: queue.device.clone() })
    }

    /// Makes later work wait for an event. For an event of another device that is no peer, the calling thread does
    /// the waiting.
    pub fn wait(&self, event: &Event) -> Result<()> {
        let queue = self.live_queue("wait")?;
        if !queue.can_wait_for(&event.timeline) {
            return event.synchronize();
        }
        queue.turn(|turn| turn.raw().wait(&*event.raw).map(|()| turn.note_awaited(&event.timeline, event.tick)))
    }
}

impl Event {
    /// Whether the work ahead of it is done. This is no wait, so it reports no index out of range.
    pub fn is_done(&self) -> Result<bool> {
        let done = self.device.guarded(|| self.raw.is_done())?;
        if done {
            self.timeline.set_done(self.tick);
        }
        Ok(done)
    }

    /// Waits for the work ahead of it, and reports any fault of that work that no wait has reported yet.
    pub fn synchronize(&self) -> Result<()> {
        self.reach()?;
        self.timeline.report(self.tick)
    }

    /// Only waits.
    pub(super) fn reach(&self) -> Result<()> {
        self.device.guarded(|| self.raw.synchronize()).map(|()| self.timeline.set_done(self.tick))
    }

    /// Waits for both events, and gives the device's time from `start` to this one.
    pub fn elapsed_since(&self, start: &Event) -> Result<Duration> {
        ensure!(self.device == start.device, "elapsed_since: the events are of different devices");
        start.synchronize()?;
        self.synchronize()?;
        self.raw.elapsed_since(&*start.raw)
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Event(on {})", self.device.id())
    }
}
