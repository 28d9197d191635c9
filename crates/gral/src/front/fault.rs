//! Faults that show only once work has run, and which wait reports them.
//!
//! An op that meets an index out of range raises a flag on the device, which is read when somebody waits. An event, or
//! another stream's use, cuts the work in two, so that a wait for what came before learns of no later op. What is not
//! known yet, or not reported yet, is in the stream's [`Ledger`]. A stream that has had to wait for such work
//! lists that ledger among its [`Sources`], since its own results may be wrong too.
//!
//! A wait first waits, and then takes from those ledgers all that it covers. So each fault is reported once.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::order::Timeline;
use super::stream::{Queue, Reading};
use crate::backend::{Health, Op};
use crate::{Error, ErrorKind, Result};

/// A list that no wait empties stops growing here. Its last entry then stands for all later work too.
const MOST_ENTRIES: usize = 64;

/// What the flag of each [kind](Op::fault_kind) of op holds.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Raised(pub(crate) [u32; Op::FAULT_KINDS]);

impl Raised {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// A flag that names a sequence is greater than one that does not, and so stays.
    fn merge(self, other: Self) -> Self {
        Self(std::array::from_fn(|kind| self.0[kind].max(other.0[kind])))
    }

    fn error(&self) -> Error {
        let (mut ops, mut first) = (Vec::new(), None);
        for ((name, names_sequence), flag) in Op::fault_names().zip(self.0).filter(|&(_, flag)| flag != 0) {
            let sequence = (flag as usize).checked_sub(2).filter(|_| names_sequence);
            ops.push(sequence.map_or(name.into(), |sequence| format!("sequence {sequence} of {name}")));
            first = first.or(sequence);
        }
        let message = format!("an index, position or length on the device was out of range, in {}", ops.join(" and "));
        Error::new(ErrorKind::OutOfRange, message).with_sequence(first)
    }
}

/// The first tick of which something may have to be reported. It spares the usual wait a lock.
struct Earliest(AtomicU64);

impl Default for Earliest {
    fn default() -> Self {
        Self(u64::MAX.into())
    }
}

impl Earliest {
    #[inline]
    fn is_within(&self, tick: u64) -> bool {
        self.0.load(Acquire) <= tick.min(u64::MAX - 1)
    }

    fn set(&self, ticks: impl Iterator<Item = u64>) {
        self.0.store(ticks.min().unwrap_or(u64::MAX), Release);
    }
}

/// What one stream's work may have to report. It outlives the stream.
#[derive(Default)]
pub(crate) struct Ledger {
    pub(crate) queue: OnceLock<Weak<Queue>>,
    /// The latest tick that somebody may wait for apart from later work.
    cut: AtomicU64,
    earliest: Earliest,
    book: Mutex<Book>,
}

/// Each entry has the tick of the first op that it is about.
#[derive(Default)]
struct Book {
    /// The flags that are still on the device.
    unread: Option<u64>,
    /// Those on their way to the host, oldest first.
    readings: VecDeque<Arc<Reading>>,
    raised: Vec<(u64, Raised)>,
    /// With the tick of the communicator's last work too.
    peers: Vec<(u64, u64, Health)>,
}

impl Book {
    fn raise(&mut self, tick: u64, kinds: Raised) {
        match self.raised.len() {
            _ if kinds.is_empty() => {}
            // The wait that covers this op must still fail, and the earlier entries serve earlier waits.
            MOST_ENTRIES => self.raised[MOST_ENTRIES - 1] = (tick, self.raised[MOST_ENTRIES - 1].1.merge(kinds)),
            _ => self.raised.push((tick, kinds)),
        }
    }
}

impl Ledger {
    /// Whether work up to `tick` may have something to report.
    #[inline]
    pub(crate) fn is_open(&self, tick: u64) -> bool {
        self.earliest.is_within(tick)
    }

    fn change<T>(&self, change: impl FnOnce(&mut Book) -> T) -> T {
        let book = &mut *self.book.lock();
        let result = change(book);
        let listed = book.raised.iter().map(|entry| entry.0).chain(book.peers.iter().map(|entry| entry.0));
        self.earliest.set(listed.chain(book.unread).chain(book.readings.front().map(|reading| reading.since())));
        result
    }

    /// Notes that somebody may wait for the work up to `tick` alone.
    pub(crate) fn cut(&self, tick: u64) {
        if self.is_open(tick) {
            self.cut.fetch_max(tick, Relaxed);
        }
    }

    #[inline]
    pub(crate) fn last_cut(&self) -> u64 {
        self.cut.load(Relaxed)
    }

    /// Whether ops up to `tick` have flags that are still on the device.
    pub(crate) fn has_unread(&self, tick: u64) -> bool {
        self.book.lock().unread.is_some_and(|since| since <= tick)
    }

    /// Notes that the op at `tick` may raise a flag.
    pub(crate) fn expect(&self, tick: u64) {
        self.change(|book| _ = book.unread.get_or_insert(tick));
    }

    /// Notes that a communicator has work at `tick`.
    pub(crate) fn expect_peers(&self, tick: u64, check: &Health) {
        self.change(|book| match book.peers.iter_mut().find(|known| Arc::ptr_eq(&known.2, check)) {
            Some(known) => known.1 = tick,
            None => book.peers.push((tick, tick, check.clone())),
        });
    }

    /// Notes what flags were found to hold, and since when others are still `unread`.
    pub(crate) fn enter(&self, found: impl Iterator<Item = (u64, Raised)>, unread: Option<u64>) {
        self.change(|book| {
            book.unread = unread;
            found.for_each(|(tick, kinds)| book.raise(tick, kinds));
        });
    }

    /// Notes that flags are on their way, and since when others are still `unread`.
    pub(crate) fn enter_readings(&self, readings: Vec<Reading>, unread: Option<u64>) {
        self.change(|book| {
            book.unread = unread;
            for reading in readings {
                let place = book.readings.partition_point(|other| other.since() < reading.since());
                book.readings.insert(place, Arc::new(reading));
            }
        });
    }

    /// Waits for the oldest readings, for as long as they are `wanted`, and enters what they hold.
    pub(crate) fn collect(&self, wanted: impl Fn(&Reading) -> bool) -> Result<()> {
        let oldest = || self.book.lock().readings.front().cloned();
        let mut outcome = Ok(());
        while let Some(reading) = oldest().filter(|reading| wanted(reading)) {
            let found = reading.wait().map_err(|error| outcome = Err(error)).unwrap_or_default();
            self.change(|book| {
                // Another thread may have been faster.
                if book.readings.pop_front_if(|front| Arc::ptr_eq(front, &reading)).is_some() {
                    found.into_iter().for_each(|(tick, kinds)| book.raise(tick, kinds));
                }
            });
        }
        outcome
    }

    /// Notes that the stream is going, and that its work is over. Only real faults stay.
    pub(crate) fn close(&self) {
        // There is no one left to tell of a device that fails.
        let _ = self.collect(|_| true);
        self.change(|book| {
            book.unread = None;
            book.peers.retain(|(_, _, check)| check().is_err());
        });
    }

    /// Moves the faults of the work up to `tick`, which is over, to `report`. The thread must hold no lock of gral's.
    pub(crate) fn take(&self, tick: u64, report: &mut Report) {
        if !self.is_open(tick) {
            return;
        }
        while self.has_unread(tick) {
            // A stream that is being dropped reads its flags itself.
            let Some(queue) = self.queue.get().and_then(Weak::upgrade) else {
                std::thread::sleep(std::time::Duration::from_micros(50));
                continue;
            };
            // A stream may refuse this thread. Its flags then stay for its own next wait.
            let _ = queue.read_flags_up_to(tick);
            break;
        }
        report.fail(self.collect(|reading| reading.since() <= tick));
        self.change(|book| {
            let covered = book.raised.extract_if(.., |entry| entry.0 <= tick);
            report.raised = covered.fold(report.raised, |all, entry| all.merge(entry.1));
            book.peers.retain_mut(|(first, last, check)| {
                if *first > tick {
                    return true;
                }
                report.fail(check());
                *first = tick.saturating_add(1);
                first <= last
            });
        });
    }
}

/// The open ledgers of other streams that one stream's work has depended on, directly or not.
#[derive(Default)]
pub(crate) struct Sources {
    earliest: Earliest,
    /// By the ledger's address.
    all: Mutex<BTreeMap<usize, Source>>,
}

struct Source {
    ledger: Arc<Ledger>,
    /// Rising pairs: from the first tick on, this stream depends on the other's work up to the second.
    links: Vec<(u64, u64)>,
}

impl Sources {
    /// Each open ledger that the work up to `tick` depends on, and up to which of its own ticks.
    fn covered(&self, tick: u64) -> Vec<(Arc<Ledger>, u64)> {
        if !self.earliest.is_within(tick) {
            return Vec::new();
        }
        let mut all = self.all.lock();
        all.retain(|_, Source { ledger, links }| {
            links.retain(|link| ledger.is_open(link.1));
            !links.is_empty()
        });
        self.earliest.set(all.values().map(|source| source.links[0].0));
        let reach = |source: &Source| source.links.iter().rfind(|link| link.0 <= tick).map(|link| link.1);
        all.values().filter_map(|source| Some((source.ledger.clone(), reach(source)?))).collect()
    }

    fn add(&self, since: u64, ledger: Arc<Ledger>, tick: u64) {
        let mut all = self.all.lock();
        let links = &mut all.entry(Arc::as_ptr(&ledger).addr()).or_insert(Source { ledger, links: Vec::new() }).links;
        let is_full = links.len() == MOST_ENTRIES;
        match links.last_mut() {
            Some(last) if is_full || last.1 >= tick || last.0 >= since => {
                *last = (last.0.min(since), last.1.max(tick));
            }
            _ => links.push((since, tick)),
        }
        self.earliest.0.fetch_min(since, Release);
    }
}

impl Timeline {
    /// Whether a wait for the work up to `tick` may have something to report.
    #[inline]
    pub(crate) fn may_report(&self, tick: u64) -> bool {
        self.ledger.is_open(tick) || self.sources.earliest.is_within(tick)
    }

    /// Notes that the work from `since` on depends on that of `other` up to `tick`, which has been queued.
    pub(crate) fn depend(&self, since: u64, other: &Self, tick: u64) {
        let direct = other.ledger.is_open(tick).then(|| (other.ledger.clone(), tick));
        for (ledger, tick) in other.sources.covered(tick).into_iter().chain(direct) {
            if !Arc::ptr_eq(&ledger, &self.ledger) {
                ledger.cut(tick);
                self.sources.add(since, ledger, tick);
            }
        }
    }

    /// As [`Ledger::take`], with the faults of all that the work depends on.
    pub(crate) fn take_faults(&self, tick: u64, report: &mut Report) {
        self.ledger.take(tick, report);
        self.sources.covered(tick).into_iter().for_each(|(ledger, tick)| ledger.take(tick, report));
    }

    /// What a wait for the work up to `tick` returns, once that is over.
    pub(crate) fn report(&self, tick: u64) -> Result<()> {
        let mut report = Report::default();
        self.take_faults(tick, &mut report);
        report.into_result()
    }
}

/// What one wait has found.
#[derive(Default)]
pub(crate) struct Report {
    raised: Raised,
    failure: Option<Error>,
}

impl Report {
    fn fail(&mut self, outcome: Result<()>) {
        self.failure = self.failure.take().or(outcome.err());
    }

    pub(crate) fn into_result(self) -> Result<()> {
        match self {
            // After an aborted collective, indices may hold anything.
            Self { failure: Some(error), .. } => Err(error),
            Self { raised, .. } if raised.is_empty() => Ok(()),
            Self { raised, .. } => Err(raised.error()),
        }
    }
}
