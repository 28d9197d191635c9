//! Choosing cases, and running them in order.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::mpsc::sync_channel;
use std::thread;
use std::time::{Duration, Instant};

use gral::{Device, ErrorKind, MemoryKind, Stream};

use crate::case::{Case, Malformed};
use crate::generate::spec::Spec;
use crate::reference::Rounding;
use crate::run::{self, Failure};
use crate::workload::{self, Workload};
use crate::{file, ops};

const FILES: &[&[u8]] = &[
    include_bytes!("../cases/elementwise.safetensors"),
    include_bytes!("../cases/reductions.safetensors"),
    include_bytes!("../cases/transformer.safetensors"),
    include_bytes!("../cases/layout.safetensors"),
    include_bytes!("../cases/matmul.safetensors"),
    include_bytes!("../cases/dnn.safetensors"),
    include_bytes!("../cases/everyday.safetensors"),
    include_bytes!("../cases/sampling.safetensors"),
    include_bytes!("../cases/corners.safetensors"),
    include_bytes!("../cases/faults.safetensors"),
];

/// How many cases a thread may build before the device has taken them.
const AHEAD: usize = 8;

pub(crate) fn stored_cases() -> impl Iterator<Item = Case> {
    FILES.iter().flat_map(|bytes| file::parse(bytes).expect("the built-in case files are well formed"))
}

/// How a case ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// The device gave the answer.
    Pass,
    /// It gave another, touched other memory, or failed.
    Fail,
    /// The backend lacks the op, or the device has too little memory for a large case.
    Unsupported,
}

impl Status {
    /// `pass`, `fail` or `unsupported`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Fail => "fail",
            Self::Unsupported => "unsupported",
        }
    }
}

/// What became of one case.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The case's name.
    pub name: String,
    /// How it ended.
    pub status: Status,
    /// Empty for a pass. Otherwise what went wrong, with the worst element, then the op, the shapes and the seed.
    pub detail: String,
    /// A case that failed, for [`write_cases`](crate::write_cases). Large cases are not kept.
    pub case: Option<Case>,
    /// How long the device's part took.
    pub elapsed: Duration,
}

#[derive(Debug)]
enum Source {
    Stored(Case),
    Generated(Spec),
    /// A random case, with the seed that it was drawn from.
    Drawn(Spec, u64),
    Large(Workload),
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub name: String,
    op: String,
    pub cost: u64,
    source: Source,
}

/// A list of cases to run.
#[derive(Debug)]
pub struct Suite {
    entries: Vec<Entry>,
    seed: u64,
}

impl Suite {
    /// The built-in case files, then the generated cases.
    pub fn builtin() -> Self {
        Self::new(stored_cases().map(Source::Stored).chain(ops::fixed_cases().into_iter().map(Source::Generated)))
    }

    /// Each family of ops on more than 2³² elements, checked by samples. It needs up to 35 GB on the device.
    pub fn large() -> Self {
        Self::new(workload::large(1).into_iter().map(Source::Large))
    }

    /// Just these cases.
    pub fn from_cases(cases: Vec<Case>) -> Self {
        Self::new(cases.into_iter().map(Source::Stored))
    }

    fn new(sources: impl Iterator<Item = Source>) -> Self {
        let mut seen = HashMap::new();
        let entry = |source| {
            let (mut name, op, cost) = match &source {
                Source::Stored(case) => {
                    let elements = case.inputs.values().chain(case.outputs.values()).map(|tensor| tensor.len() as u64);
                    (case.name.clone(), &case.call.op, elements.sum())
                }
                Source::Generated(spec) | Source::Drawn(spec, _) => (spec.name(), &spec.call.op, spec.cost()),
                Source::Large(large) => (large.name().into(), &large.spec.call.op, large.spec.cost()),
            };
            let times = seen.entry(name.clone()).and_modify(|times| *times += 1).or_insert(1);
            if *times > 1 {
                name = format!("{name}.{times}");
            }
            Entry { name, op: op.clone(), cost, source }
        };
        Self::of(sources.map(entry).collect())
    }

    pub(crate) fn of(entries: Vec<Entry>) -> Self {
        Self { entries, seed: 0 }
    }

    /// Keeps the cases whose name or op contains one of `patterns`. With no patterns, it keeps all.
    #[must_use]
    pub fn matching(mut self, patterns: &[impl AsRef<str>]) -> Self {
        self.entries.retain(|entry| patterns.is_empty() || entry.matches(patterns));
        self
    }

    /// Drops the cases whose name or op contains one of `patterns`.
    #[must_use]
    pub fn excluding(mut self, patterns: &[impl AsRef<str>]) -> Self {
        self.entries.retain(|entry| !entry.matches(patterns));
        self
    }

    /// Drops the cases that cost more. A case costs its tensors' elements, plus an eighth of its multiply-adds.
    #[must_use]
    pub fn max_cost(mut self, cost: u64) -> Self {
        self.entries.retain(|entry| entry.cost <= cost);
        self
    }

    /// Keeps the first case of each op, and from there one in `step` of that op's cases.
    #[must_use]
    pub fn every(mut self, step: usize) -> Self {
        let mut seen = HashMap::new();
        self.entries.retain(|entry| {
            *seen.entry(entry.op.clone()).and_modify(|seen| *seen += 1).or_insert(0) % step.max(1) == 0
        });
        self
    }

    /// Draws the generated cases' values from another seed than 0.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The names and costs of the cases, in the order that they run in.
    pub fn cases(&self) -> impl ExactSizeIterator<Item = (&str, u64)> {
        self.entries.iter().map(|entry| (&*entry.name, entry.cost))
    }

    /// Runs the cases one at a time on one stream, and reports each as it ends. Other threads compute the answers.
    ///
    /// Once the device is lost, the remaining cases fail without being run.
    ///
    /// # Errors
    ///
    /// If the device gives no stream.
    pub fn run(&self, device: &Device, mut report: impl FnMut(Report)) -> gral::Result<()> {
        run_entries(self.entries.iter(), self.seed, device, |ended, _| {
            report(ended);
            true
        })
    }
}

/// Runs entries in order, while other threads build those that follow. `report` is told whether the device is lost,
/// and says whether to go on.
pub(crate) fn run_entries<E: Borrow<Entry> + Send>(
    entries: impl Iterator<Item = E> + Send,
    seed: u64,
    device: &Device,
    mut report: impl FnMut(Report, bool) -> bool,
) -> gral::Result<()> {
    let (stream, entries) = (device.stream()?, &Mutex::new(entries));
    let threads = thread::available_parallelism().map_or(1, usize::from).min(32);
    // The one library that serves OpenCL does only f32 products, which it rounds as any kernel does.
    let rounding = if matches!(device.backend(), "cpu" | "opencl") { Rounding::Own } else { Rounding::Libraries };
    thread::scope(|scope| {
        // Each entry gets a channel of its own, and those wait here in the entries' order.
        let (queue, pending) = sync_channel(AHEAD * threads);
        for queue in vec![queue; threads] {
            let build_one = move || {
                let (sender, receiver) = sync_channel(1);
                let mut entries = entries.lock().ok()?;
                let entry = entries.next()?;
                queue.send(receiver).ok()?;
                drop(entries);
                let built = entry.borrow().build(seed, rounding);
                sender.send((entry, built)).ok()
            };
            scope.spawn(move || while build_one().is_some() {});
        }
        let mut lost = None;
        // A channel that closes empty had a builder that panicked, which the scope passes on.
        for (entry, built) in pending.into_iter().map_while(|receiver| receiver.recv().ok()) {
            let ended = entry.borrow().run(&stream, built, seed, &mut lost);
            if !report(ended, lost.is_some()) {
                break;
            }
        }
    });
    Ok(())
}

type Built = Result<Option<Case>, Malformed>;

impl Entry {
    pub fn drawn(spec: Spec, seed: u64) -> Self {
        let (name, op) = (format!("{}.seed{seed}", spec.name()), spec.call.op.clone());
        Self { name, op, cost: spec.cost(), source: Source::Drawn(spec, seed) }
    }

    pub fn matches(&self, patterns: &[impl AsRef<str>]) -> bool {
        patterns.iter().any(|pattern| self.name.contains(pattern.as_ref()) || self.op.contains(pattern.as_ref()))
    }

    fn build(&self, seed: u64, rounding: Rounding) -> Built {
        Ok(match &self.source {
            Source::Stored(case) => Some(case.clone()),
            Source::Generated(spec) => Some(spec.build(&self.name, seed, rounding)?),
            Source::Drawn(spec, seed) => Some(spec.build(&self.name, *seed, rounding)?),
            Source::Large(_) => None,
        })
    }

    /// `lost` names the case that lost the device.
    fn run(&self, stream: &Stream, built: Built, seed: u64, lost: &mut Option<String>) -> Report {
        let start = Instant::now();
        let mut case = None;
        let result = match (built, &self.source, lost.as_deref()) {
            (_, _, Some(culprit)) => Err(Failure::Wrong(format!("not run: the device was lost in {culprit}"))),
            (Err(malformed), ..) => Err(malformed.into()),
            (Ok(Some(built)), ..) => run::check(stream, case.insert(built)),
            (Ok(None), Source::Large(large), _) => {
                let result = large.check(stream, seed).map(drop);
                // The next case has other sizes, and a CPU's allocator would not say that memory is full.
                stream.device().memory_pool(MemoryKind::Device).drain();
                result
            }
            (Ok(None), ..) => unreachable!("only a large case is not built"),
        };
        let (status, detail) = match result {
            Ok(()) => (Status::Pass, String::new()),
            Err(failure) => {
                if failure.kind() == Some(ErrorKind::DeviceLost) {
                    *lost = Some(self.name.clone());
                }
                let status =
                    if failure.kind() == Some(ErrorKind::Unsupported) { Status::Unsupported } else { Status::Fail };
                (status, case.as_ref().map_or_else(|| failure.to_string(), |case| format!("{failure}; in {case}")))
            }
        };
        let case = case.filter(|_| status == Status::Fail).map(|case| Case { name: self.name.clone(), ..case });
        Report { name: self.name.clone(), status, detail, case, elapsed: start.elapsed() }
    }
}
