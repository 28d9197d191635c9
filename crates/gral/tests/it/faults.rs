//! Which wait reports an index out of range.

use std::sync::atomic::Ordering::SeqCst;

use gral::ErrorKind::{Busy, OutOfRange};
use gral::{Binary, Buffer, Device, Graph, Stream};
use gral_testing::{Outcome, Test, tests};

use crate::support::threaded::{Pace, Threaded};
use crate::support::{Case, Target, block_on, refused};

pub fn cases() -> Vec<Case> {
    crate::cases![
        the_first_wait_of_any_kind_reports_it,
        a_dropped_stream_loses_no_fault,
        each_step_of_a_pipeline_reports_its_own,
        each_event_reports_its_own,
        unrelated_work_hears_nothing,
        the_error_names_each_op,
    ]
}

pub fn tests() -> Vec<Test> {
    tests![an_event_queues_no_copy, reading_flags_waits_for_no_later_work, threads_report_each_fault_once]
}

/// A lookup on a stream of its own, as an op or as a graph.
struct Lookup {
    table: Buffer<i32>,
    index: Buffer<i32>,
    y: Buffer<i32>,
    graph: Option<Graph>,
    stream: Stream,
}

impl Lookup {
    fn new(device: &Device, as_graph: bool) -> gral::Result<Self> {
        let stream = device.stream()?;
        let (table, index) = (stream.upload(&[7, 8])?, stream.alloc(1)?);
        let mut y = if device.properties().managed_memory { device.managed(1) } else { stream.alloc(1) }?;
        let graph = as_graph.then(|| stream.capture(|s| s.index_select(&table, 0, &index, &mut y))).transpose()?;
        Ok(Self { table, index, y, graph, stream })
    }

    fn run(&mut self, index: i32) -> gral::Result<()> {
        self.stream.upload_into(&[index], &mut self.index, 0)?;
        match &self.graph {
            Some(graph) => self.stream.replay(graph),
            None => self.stream.index_select(&self.table, 0, &self.index, &mut self.y),
        }
    }
}

type Wait<Of> = fn(&Of, &Buffer<i32>) -> gral::Result<()>;

/// The waits that need no handle to the stream that met the index.
const WAITS: [Wait<Device>; 6] = [
    |device, _| device.synchronize(),
    |device, y| device.stream()?.download(y).map(drop),
    |device, y| if device.properties().managed_memory { y.host().map(drop) } else { device.synchronize() },
    |device, y| {
        let (middle, mut host) = (device.stream()?, device.pinned::<i32>(1)?);
        let mut sum = middle.alloc::<i32>(1)?;
        middle.binary(Binary::Add, y, 1, &mut sum)?;
        device.stream()?.download_async(&sum, &mut host, 0)?;
        host.host().map(drop)
    },
    |device, y| {
        let other = device.stream()?;
        other.copy(y, &mut other.alloc::<i32>(1)?)?;
        block_on(&other).0
    },
    |_, y| {
        let elsewhere = Threaded::device(Pace::Eager)?.0.stream()?;
        elsewhere.transfer(y, &mut elsewhere.alloc::<i32>(1)?)
    },
];

fn the_first_wait_of_any_kind_reports_it(target: Target) -> Outcome {
    let own_waits: [Wait<Stream>; 4] = [
        |stream, _| stream.record()?.synchronize(),
        |stream, _| stream.record()?.elapsed_since(&stream.record()?).map(drop),
        |stream, _| {
            let other = stream.device().stream()?;
            other.wait(&stream.record()?).and_then(|()| other.synchronize())
        },
        |stream, y| {
            let mut host = stream.device().pinned::<i32>(1)?;
            stream.download_async(y, &mut host, 0).and_then(|()| host.host().map(drop))
        },
    ];
    let device = target.private()?;
    for as_graph in [false, true] {
        let mut lookup = Lookup::new(&device, as_graph)?;
        for kind in 0..WAITS.len() + own_waits.len() {
            let wait = |lookup: &Lookup| match WAITS.get(kind) {
                Some(wait) => wait(&device, &lookup.y),
                None => own_waits[kind - WAITS.len()](&lookup.stream, &lookup.y),
            };
            lookup.run(2)?;
            refused(wait(&lookup), OutOfRange, "in index_select");
            assert_eq!(lookup.stream.download(&lookup.y)?, [0], "wait {kind}");
            lookup.run(1)?;
            wait(&lookup)?;
        }
    }
    Ok(())
}

fn a_dropped_stream_loses_no_fault(target: Target) -> Outcome {
    let device = target.private()?;
    for (wait, as_graph) in WAITS.into_iter().flat_map(|wait| [(wait, false), (wait, true)]) {
        let mut lookup = Lookup::new(&device, as_graph)?;
        lookup.run(-1)?;
        drop((lookup.graph, lookup.stream));
        refused(wait(&device, &lookup.y), OutOfRange, "in index_select");
        device.synchronize()?;
    }
    let mut lookup = Lookup::new(&device, false)?;
    let event = lookup.run(2).and_then(|()| lookup.stream.record())?;
    drop(lookup);
    refused(event.synchronize(), OutOfRange, "in index_select");
    Ok(())
}

fn each_step_of_a_pipeline_reports_its_own(target: Target) -> Outcome {
    let device = target.device()?;
    for (as_graph, apart) in [(false, false), (false, true), (true, false), (true, true)] {
        let (mut lookup, copies, mut results) = (Lookup::new(&device, as_graph)?, device.stream()?, Vec::new());
        for index in [0, 9, 9, 1, 9, 0] {
            let mut host = device.pinned::<i32>(1)?;
            lookup.run(index)?;
            if apart { &copies } else { &lookup.stream }.download_async(&lookup.y, &mut host, 0)?;
            results.push(host);
        }
        let seen: Vec<_> = results.iter().map(|host| host.host().map(|it| it[0]).map_err(|it| it.kind())).collect();
        assert_eq!(seen, [Ok(7), Err(OutOfRange), Err(OutOfRange), Ok(8), Err(OutOfRange), Ok(7)]);
        lookup.stream.synchronize()?;
    }
    Ok(())
}

fn each_event_reports_its_own(target: Target) -> Outcome {
    let device = target.device()?;
    // How many steps the waits are behind. The last is more than a stream has sets of flags.
    for (as_graph, behind) in [false, true].into_iter().flat_map(|it| [0, 1, 5, 80].map(|behind| (it, behind))) {
        let (mut lookup, mut events, is_bad) = (Lookup::new(&device, as_graph)?, Vec::new(), |step| step % 7 % 3 == 1);
        for step in 0..100 + behind {
            if step < 100 {
                lookup.run(if is_bad(step) { 2 } else { 0 })?;
                events.push(lookup.stream.record()?);
            }
            if let Some(step) = usize::checked_sub(step, behind) {
                let kind = events[step].synchronize().err().map(|error| error.kind());
                assert_eq!(kind, is_bad(step).then_some(OutOfRange), "step {step}, {behind} behind");
            }
        }
        lookup.stream.synchronize()?;
    }
    Ok(())
}

fn an_event_queues_no_copy() -> Outcome {
    let (device, probe) = Threaded::device(Pace::Lazy)?;
    let mut lookup = Lookup::new(&device, false)?;
    let mut steps = |count| (0..count).map(|_| lookup.run(1).and_then(|()| lookup.stream.record())).collect();
    let _: gral::Result<Vec<_>> = steps(2);
    probe.moves.store(0, SeqCst);
    let events = steps(20)?;
    assert_eq!(probe.moves.load(SeqCst), 0);
    events[10].synchronize()?;
    assert!(!events[11].is_done()?);

    let mut graph = Lookup::new(&device, true)?;
    probe.moves.store(0, SeqCst);
    graph.run(1).and_then(|()| graph.stream.record())?;
    assert_eq!(probe.moves.load(SeqCst), 0);
    Ok(())
}

fn unrelated_work_hears_nothing(target: Target) -> Outcome {
    let device = target.private()?;
    let (mut lookup, other) = (Lookup::new(&device, false)?, device.stream()?);
    let before = lookup.stream.record()?;
    lookup.run(2)?;
    // So many that the other stream takes one of these blocks, and waits for its work.
    drop((0..8).map(|_| lookup.stream.zeros::<i32>(1)).collect::<Vec<_>>());
    assert_eq!((other.download(&other.upload(&[5])?)?, other.download(&lookup.table)?), (vec![5], vec![7, 8]));
    before.synchronize()?;
    refused(lookup.stream.synchronize(), OutOfRange, "in index_select");
    Ok(())
}

fn the_error_names_each_op(target: Target) -> Outcome {
    let stream = target.device()?.stream()?;
    let (x, good, bad) = (stream.upload(&[1.0f32])?, stream.upload(&[0])?, stream.upload(&[1])?);
    let mut y = stream.zeros::<f32>(1)?;
    let mut work = |stream: &Stream| {
        stream.index_select(&x, 0, &good, &mut y)?;
        stream.take_along(&x, 0, &bad, &mut y)?;
        stream.index_add(&x, 0, &bad, &mut y)?;
        stream.append(x.view([1, 1])?, &good, y.view_mut([1, 1])?)
    };
    work(&stream)?;
    let direct = stream.synchronize();
    stream.replay(&stream.capture(work)?)?;
    for error in [direct, stream.synchronize()].map(Result::unwrap_err) {
        assert!(error.to_string().ends_with("out of range, in take_along and index_add"), "{error}");
    }
    Ok(())
}

fn reading_flags_waits_for_no_later_work() -> Outcome {
    let device = Threaded::device(Pace::Lazy)?.0;
    let (mut lookup, copies) = (Lookup::new(&device, true)?, device.stream()?);
    let mut host = device.pinned::<i32>(1)?;
    lookup.run(1)?;
    copies.download_async(&lookup.y, &mut host, 0)?;
    lookup.run(0)?;
    let later = lookup.stream.record()?;
    assert_eq!(*host.host()?, [8]);
    assert!(!later.is_done()?);
    Ok(())
}

fn threads_report_each_fault_once() -> Outcome {
    let device = Threaded::device(Pace::Eager)?.0;
    for round in 0..200 {
        let mut lookup = Lookup::new(&device, false)?;
        lookup.run(2)?;
        let (y, stream, device) = (&lookup.y, lookup.stream, &device);
        let reports = std::thread::scope(|scope| {
            let waits = [0, 1, 2].map(|i| scope.spawn(move || WAITS[(round + i) % WAITS.len()](device, y)));
            scope.spawn(move || drop(stream));
            // One thread's guard may make another's work `Busy`.
            waits.into_iter().filter_map(|wait| wait.join().unwrap().err()).filter(|it| it.kind() != Busy).count()
        });
        assert_eq!(reports, 1, "round {round}");
    }
    Ok(())
}
