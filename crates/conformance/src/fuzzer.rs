//! Cases that are drawn at random, without end.

use std::time::{Duration, Instant};

use gral::Device;

use crate::generate::data::Rng;
use crate::ops;
use crate::suite::{Entry, Report, Suite, run_entries};

/// After this many cases in a row that the selection drops, it is taken to keep none.
const PATIENCE: usize = 100_000;

/// Draws ops, options, types, shapes, layouts and values at random. Each case is also replayed in a graph.
///
/// One seed decides all of a case, and the next case's seed. So a fuzzer with a failure's seed starts with that case.
///
/// ```
/// use gral_conformance::{Fuzzer, Status};
///
/// Fuzzer::new(7).max_cost(1000).first(20).run(&gral::Device::best()?, |report| {
///     assert_eq!(report.status, Status::Pass, "{}: {}", report.name, report.detail);
/// })?;
/// # Ok::<(), gral::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Fuzzer {
    seed: u64,
    wanted: Vec<String>,
    unwanted: Vec<String>,
    max_cost: u64,
}

fn owned(patterns: &[impl AsRef<str>]) -> Vec<String> {
    patterns.iter().map(|pattern| pattern.as_ref().into()).collect()
}

impl Fuzzer {
    /// Starts with the case of this seed.
    pub fn new(seed: u64) -> Self {
        Self { seed, wanted: Vec::new(), unwanted: Vec::new(), max_cost: u64::MAX }
    }

    /// As [`Suite::matching`].
    pub fn matching(self, patterns: &[impl AsRef<str>]) -> Self {
        Self { wanted: owned(patterns), ..self }
    }

    /// As [`Suite::excluding`].
    pub fn excluding(self, patterns: &[impl AsRef<str>]) -> Self {
        Self { unwanted: owned(patterns), ..self }
    }

    /// As [`Suite::max_cost`].
    pub fn max_cost(self, max_cost: u64) -> Self {
        Self { max_cost, ..self }
    }

    fn entries(&self) -> impl Iterator<Item = Entry> + Send {
        let seeds = std::iter::successors(Some(self.seed), |&seed| Some(Rng::new(seed, "next").bits()));
        let mut drawn = seeds.map(|seed| Entry::drawn(ops::random_case(seed), seed));
        let keeps = |entry: &Entry| {
            let is_wanted = self.wanted.is_empty() || entry.matches(&self.wanted);
            is_wanted && !entry.matches(&self.unwanted) && entry.cost <= self.max_cost
        };
        std::iter::from_fn(move || drawn.by_ref().take(PATIENCE).find(keeps)).fuse()
    }

    /// The cases' names, in the order that they run in. They end only if the selection keeps next to none.
    pub fn names(&self) -> impl Iterator<Item = String> {
        self.entries().map(|entry| entry.name)
    }

    /// The first `count` cases.
    pub fn first(&self, count: usize) -> Suite {
        Suite::of(self.entries().take(count).collect())
    }

    /// Runs one case, and then more until the time is up or the device is lost.
    ///
    /// # Errors
    ///
    /// If the device gives no stream.
    pub fn run_for(&self, time: Duration, device: &Device, mut report: impl FnMut(Report)) -> gral::Result<()> {
        let (start, most) = (Instant::now(), if time.is_zero() { 1 } else { usize::MAX });
        run_entries(self.entries().take(most), 0, device, |ended, is_lost| {
            report(ended);
            !is_lost && start.elapsed() < time
        })
    }
}
