//! The process's worker threads, which run the CPU's ops and repack weights for any device.
//!
//! The caller of an op posts a job and works on it too. Tasks are claimed one by one, so the caller never waits for
//! a worker that has not turned up, and a crowded machine costs little. Idle workers watch for the next job for a
//! moment, which covers the gaps between a model's ops, and then sleep. While one stream has the workers, others
//! work alone. No result depends on who ran which task.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{LazyLock, Once};
use std::time::{Duration, Instant};
use std::{hint, ptr, thread};

use parking_lot::{Condvar, Mutex};

use crate::Result;
use crate::error::invalid;

/// The work that is worth a task, in elements of a simple op: some ten microseconds.
const TASK_COST: usize = 1 << 14;
const MOST_THREADS: usize = 1024;

/// The number of threads that `GRAL_CPU_THREADS` asks for, or else one for each processor that the process may use.
pub(crate) fn requested() -> Result<usize> {
    let Some(text) = std::env::var_os("GRAL_CPU_THREADS").filter(|text| !text.is_empty()) else {
        return Ok(thread::available_parallelism().map_or(1, |count| count.get().min(MOST_THREADS)));
    };
    let count = text.to_str().and_then(|text| text.parse().ok()).filter(|count| (1..=MOST_THREADS).contains(count));
    count.ok_or_else(|| invalid!("GRAL_CPU_THREADS is {text:?}, but must be a number from 1 to {MOST_THREADS}"))
}

/// The most threads that work on one op. Opening the device reports a bad request.
pub(crate) fn count() -> usize {
    static COUNT: LazyLock<usize> = LazyLock::new(|| requested().unwrap_or(1));
    *COUNT
}

/// Calls `body` on ranges that together are `0..items`, where an item costs about as much as `cost` elements.
pub(crate) fn for_ranges(items: usize, cost: usize, body: &(dyn Fn(Range<usize>) + Sync)) {
    Job::new(items, cost, &|range, _| body(range)).run();
}

/// Calls `body` on each of `items`, each of which costs about as much as `cost` elements.
pub(crate) fn for_each<T: Send>(items: impl Iterator<Item = T>, cost: usize, body: impl Fn(&mut T) + Sync) {
    let items: Vec<_> = items.map(Mutex::new).collect();
    for_ranges(items.len(), cost, &|range| items[range].iter().for_each(|item| body(&mut item.lock())));
}

/// Ranges of items for `body`, which also gets its thread's seat.
pub(crate) struct Job<'a> {
    body: &'a (dyn Fn(Range<usize>, usize) + Sync),
    items: usize,
    /// The fewest items that are worth a task.
    grain: usize,
    /// The most threads that may work on it.
    pub seats: usize,
    next_item: AtomicUsize,
    next_seat: AtomicUsize,
    panicked: AtomicBool,
}

impl<'a> Job<'a> {
    pub fn new(items: usize, cost: usize, body: &'a (dyn Fn(Range<usize>, usize) + Sync)) -> Self {
        let grain = TASK_COST.div_ceil(cost.max(1));
        let seats = (items / grain).clamp(1, count());
        Self { body, items, grain, seats, next_item: 0.into(), next_seat: 1.into(), panicked: false.into() }
    }

    pub fn run(&self) {
        if self.seats > 1 && !POOL.taken.swap(true, Acquire) {
            let posted = POOL.post(self);
            self.work(0);
            drop(posted);
            assert!(!self.panicked.load(Relaxed), "a worker thread of gral panicked");
        } else if self.items > 0 {
            (self.body)(0..self.items, 0);
        }
    }

    /// Claims long ranges at first, which stream well, and short ones at last, so that all threads end together.
    fn work(&self, seat: usize) {
        let end = |start: usize| self.items.min(start + self.grain.max((self.items - start) / (2 * self.seats)));
        while let Ok(start) = self.next_item.fetch_update(Relaxed, Relaxed, |at| (at < self.items).then(|| end(at))) {
            (self.body)(start..end(start), seat);
        }
    }
}

/// The bit of [`Pool::state`] that says that workers may join. The bits below count those who have.
const OPEN: u64 = 1 << 16;
/// The bits above it number the jobs.
const EPOCH: u64 = OPEN << 1;

struct Pool {
    /// Whether a caller has the workers.
    taken: AtomicBool,
    state: AtomicU64,
    /// Valid while the job is open, and for a worker who joined it.
    job: AtomicPtr<Job<'static>>,
    /// Where workers wait for a job.
    idle: Waiters,
    /// Where the caller waits for its workers to leave.
    leaving: Waiters,
    started: Once,
}

static POOL: Pool = Pool {
    taken: AtomicBool::new(false),
    state: AtomicU64::new(0),
    job: AtomicPtr::new(ptr::null_mut()),
    idle: Waiters::new(Duration::from_micros(200), true),
    // Its workers are about to finish, and on a crowded machine an offer would cost it a whole time slice.
    leaving: Waiters::new(Duration::from_micros(100), false),
    started: Once::new(),
};

/// Keeps a job's owner from going on, or unwinding, while a worker is inside the job.
struct Posted;

impl Drop for Posted {
    fn drop(&mut self) {
        POOL.state.fetch_and(!OPEN, SeqCst);
        POOL.leaving.wait_until(|| POOL.state.load(SeqCst).is_multiple_of(OPEN));
        POOL.taken.store(false, Release);
    }
}

impl Pool {
    fn post(&'static self, job: &Job<'_>) -> Posted {
        self.started.call_once(|| {
            for worker in 1..count() {
                // Jobs get done by however many threads the system allows.
                let _ = thread::Builder::new().name(format!("gral-cpu-{worker}")).spawn(|| self.serve());
            }
        });
        self.job.store(ptr::from_ref(job).cast_mut().cast(), Relaxed);
        self.state.fetch_add(EPOCH + OPEN, SeqCst);
        self.idle.wake(job.seats - 1);
        Posted
    }

    fn serve(&self) {
        let mut served = 0;
        loop {
            self.idle.wait_until(|| self.state.load(SeqCst) / EPOCH != served);
            let joined = self.state.fetch_update(SeqCst, SeqCst, |state| (state & OPEN != 0).then_some(state + 1));
            served = joined.unwrap_or_else(|closed| closed) / EPOCH;
            if joined.is_err() {
                continue;
            }
            // SAFETY: the job was open when this worker joined, so its owner keeps it alive until the worker leaves.
            let job = unsafe { &*self.job.load(Relaxed) };
            let seat = job.next_seat.fetch_add(1, Relaxed);
            if seat < job.seats && catch_unwind(AssertUnwindSafe(|| job.work(seat))).is_err() {
                job.panicked.store(true, Relaxed);
            }
            if self.state.fetch_sub(1, SeqCst) % EPOCH == 1 {
                self.leaving.wake(1);
            }
        }
    }
}

/// Threads that wait for a condition. It is read and changed with `SeqCst`, so that no wake-up is missed.
struct Waiters {
    /// How long they watch for it before they sleep.
    patience: Duration,
    /// Whether they offer their processors to other threads meanwhile.
    yields: bool,
    asleep: AtomicUsize,
    lock: Mutex<()>,
    signal: Condvar,
}

impl Waiters {
    const fn new(patience: Duration, yields: bool) -> Self {
        Self { patience, yields, asleep: AtomicUsize::new(0), lock: Mutex::new(()), signal: Condvar::new() }
    }

    fn wait_until(&self, condition: impl Fn() -> bool) {
        let mut start = None;
        loop {
            for _ in 0..256 {
                if condition() {
                    return;
                }
                hint::spin_loop();
            }
            if start.get_or_insert_with(Instant::now).elapsed() > self.patience {
                break;
            }
            if self.yields {
                thread::yield_now();
            }
        }
        let mut guard = self.lock.lock();
        self.asleep.fetch_add(1, SeqCst);
        while !condition() {
            self.signal.wait(&mut guard);
        }
        self.asleep.fetch_sub(1, SeqCst);
    }

    fn wake(&self, most: usize) {
        let asleep = self.asleep.load(SeqCst);
        if asleep > 0 {
            drop(self.lock.lock());
            for _ in 0..asleep.min(most) {
                self.signal.notify_one();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_item_is_done_once_while_callers_compete_for_the_workers() {
        let caller = || {
            for items in (0..300).map(|round| round % 70) {
                let visits: Vec<_> = (0..items).map(|_| AtomicUsize::new(0)).collect();
                for_ranges(items, TASK_COST / 3, &|range| {
                    visits[range].iter().for_each(|n| _ = n.fetch_add(1, Relaxed))
                });
                assert!(visits.iter().all(|n| n.load(Relaxed) == 1));
            }
        };
        thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(caller)));
    }

    #[test]
    fn a_small_job_stays_on_its_thread() {
        let caller = thread::current().id();
        for_ranges(TASK_COST, 1, &|range| assert_eq!((range, thread::current().id()), (0..TASK_COST, caller)));
    }

    #[test]
    fn a_panic_reaches_the_caller_and_later_jobs_run() {
        for culprit in 0..8 {
            let job = || for_ranges(8, TASK_COST, &|range| assert!(!range.contains(&culprit)));
            assert!(catch_unwind(job).is_err());
        }
        let done = AtomicUsize::new(0);
        for_ranges(64, TASK_COST, &|range| _ = done.fetch_add(range.len(), Relaxed));
        assert_eq!(done.into_inner(), 64);
    }
}
