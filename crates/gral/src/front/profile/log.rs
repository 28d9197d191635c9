//! Pairs of events that wait to be read, and the totals of those that were.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Label, Row, Trace};
use crate::Result;
use crate::backend::{Event, Runtime};
use crate::front::order::Timeline;
use crate::front::stream::Queue;

/// The fewest new samples between two sweeps that no wait asked for.
const SWEEP_INTERVAL: usize = 256;

/// CUDA measures in f32 milliseconds, which over this long are still finer than a microsecond.
const ANCHOR_LIFE: Duration = Duration::from_secs(2);

pub(super) static LOG: Mutex<Log> = Mutex::new(Log {
    summing: false,
    trace: None,
    rows: BTreeMap::new(),
    pending: Vec::new(),
    next_sweep: SWEEP_INTERVAL,
    anchors: Vec::new(),
});

static HAS_PENDING: AtomicBool = AtomicBool::new(false);

pub(super) struct Log {
    pub(super) summing: bool,
    pub(super) trace: Option<Trace>,
    /// By device, op, shape and route.
    pub(super) rows: BTreeMap<[String; 4], Row>,
    pending: Vec<Sample>,
    next_sweep: usize,
    /// The latest of each device.
    anchors: Vec<Arc<Anchor>>,
}

/// A device's event whose place in the trace is known.
struct Anchor {
    event: Arc<dyn Event>,
    time: Duration,
    made: Instant,
    runtime: Arc<dyn Runtime>,
}

/// The first of a piece of work's two events.
pub(crate) struct Timer(Box<Started>, RefCell<Vec<&'static str>>);

struct Started {
    label: Label,
    event: Arc<dyn Event>,
    summed: bool,
    /// Present if the work is traced.
    anchor: Option<Arc<Anchor>>,
}

struct Sample {
    start: Box<Started>,
    end: Arc<dyn Event>,
    device: String,
    /// Last, since its runtime must outlive the events.
    timeline: Arc<Timeline>,
}

impl Timer {
    /// `None` if the stream cannot be timed. Whatever is wrong, the work itself reports it.
    #[cold]
    pub(crate) fn start(queue: &Queue, label: Label) -> Option<Self> {
        let (summed, anchor) = {
            let mut log = LOG.lock();
            (log.summing, log.anchor(&queue.timeline.runtime).ok().flatten())
        };
        Some(Self(Box::new(Started { label, event: queue.raw.record(true).ok()?, summed, anchor }), RefCell::default()))
    }

    /// Where the backend notes what serves the work.
    pub(crate) fn routes(&self) -> &RefCell<Vec<&'static str>> {
        &self.1
    }

    #[cold]
    pub(crate) fn stop(mut self, queue: &Queue) {
        let Ok(end) = queue.raw.record(true) else { return };
        self.0.label.route = self.1.get_mut().join(" + ");
        let mut log = LOG.lock();
        log.pending.push(Sample {
            start: self.0,
            end,
            device: queue.device.id().into(),
            timeline: queue.timeline.clone(),
        });
        HAS_PENDING.store(true, Relaxed);
        if log.pending.len() >= log.next_sweep {
            log.sweep();
        }
    }
}

impl Log {
    /// `None` if there is no trace.
    fn anchor(&mut self, runtime: &Arc<dyn Runtime>) -> Result<Option<Arc<Anchor>>> {
        let Some(trace) = &self.trace else { return Ok(None) };
        let place = self.anchors.iter().position(|anchor| Arc::ptr_eq(&anchor.runtime, runtime));
        let old = place.map(|place| &self.anchors[place]);
        if let Some(fresh) = old.filter(|anchor| anchor.made.elapsed() < ANCHOR_LIFE) {
            return Ok(Some(fresh.clone()));
        }
        // A stream of its own is idle, so this waits for no work.
        let stream = runtime.stream()?;
        let event = stream.record(true)?;
        event.synchronize()?;
        let time = match old {
            Some(old) => old.time + event.elapsed_since(&*old.event)?,
            None => trace.now(),
        };
        let anchor = Arc::new(Anchor { event, time, made: Instant::now(), runtime: runtime.clone() });
        self.anchors.retain(|other| !Arc::ptr_eq(&other.runtime, runtime));
        self.anchors.push(anchor.clone());
        Ok(Some(anchor))
    }

    /// Reads the samples whose work is over, and drops those whose device fails.
    pub(super) fn sweep(&mut self) {
        let mut running: Vec<u64> = Vec::new();
        for sample in std::mem::take(&mut self.pending) {
            let stream = sample.timeline.number;
            match if running.contains(&stream) { Ok(false) } else { sample.end.is_done() } {
                Ok(true) => drop(self.add(&sample)),
                Ok(false) => {
                    running.extend((!running.contains(&stream)).then_some(stream));
                    self.pending.push(sample);
                }
                Err(_) => {}
            }
        }
        self.next_sweep = 2 * self.pending.len() + SWEEP_INTERVAL;
        HAS_PENDING.store(!self.pending.is_empty(), Relaxed);
    }

    fn add(&mut self, sample: &Sample) -> Result<()> {
        let Started { label, event, summed, anchor } = &*sample.start;
        let time = sample.end.elapsed_since(&**event)?;
        if *summed {
            let key = [sample.device.clone(), label.op.clone(), label.shape.clone(), label.route.clone()];
            self.rows.entry(key).or_insert_with_key(Row::new).add(label, time);
        }
        if let (Some(trace), Some(anchor)) = (&mut self.trace, anchor) {
            let start = anchor.time + event.elapsed_since(&*anchor.event)?;
            trace.add(&sample.device, sample.timeline.number, label, start, time);
        }
        Ok(())
    }

    pub(super) fn reset(&mut self) {
        self.rows.clear();
        self.pending.iter_mut().for_each(|sample| sample.start.summed = false);
    }

    pub(super) fn end_trace(&mut self) -> Option<Trace> {
        self.pending.iter_mut().for_each(|sample| sample.start.anchor = None);
        self.anchors.clear();
        self.trace.take()
    }
}

pub(super) fn has_pending() -> bool {
    HAS_PENDING.load(Relaxed)
}

/// Waits, with the log unlocked, for the last sample of each stream, and reads them all.
pub(super) fn wait_for_pending() {
    let last_of_stream = |sample: &Sample| (sample.timeline.number, (sample.end.clone(), sample.timeline.clone()));
    let last: BTreeMap<_, _> = LOG.lock().pending.iter().map(last_of_stream).collect();
    // The sweep drops the samples of a device that fails.
    last.values().for_each(|(event, _)| drop(event.synchronize()));
    LOG.lock().sweep();
}
