//! A backend whose streams are threads that run the CPU's kernels, so it is truly asynchronous on any machine.
//!
//! It counts what the front asks of it, fails on request, and aborts if memory is freed under queued work.

use std::any::Any;
use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use gral::backend::{
    AttentionOp, Backend, Block, Call, Event, Graph, Kernels, MemPool, Memory, Op, Outcome, Runtime, Stream,
};
use gral::{Device, Error, ErrorKind, MemoryKind, Properties, Result};
// ThreadSanitizer cannot see into the standard library's locks, which come precompiled.
use parking_lot::{Condvar, Mutex};

/// When work runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    /// Only once something waits for it, so a missing wait always gives wrong values. It has graphs of its own.
    Lazy,
    /// As soon as it can. The front replays its graphs.
    Eager,
    /// Ops never do, and cost nothing.
    Never,
}

/// What a test sees and sets.
#[derive(Default)]
pub struct Probe {
    pub records: AtomicUsize,
    pub waits: AtomicUsize,
    pub synchronizes: AtomicUsize,
    /// Copies and clears of memory.
    pub moves: AtomicUsize,
    pub launches: AtomicUsize,
    pub allocated_bytes: AtomicUsize,
    /// The size of its memory, unless 0.
    pub capacity: AtomicUsize,
    pub refuse_events: AtomicBool,
    /// Makes the next wait for a stream, and no later one, say that the device is lost.
    pub fault: AtomicBool,
    /// For each block, the queued work that uses it.
    pending: Mutex<HashMap<u64, usize>>,
}

impl Probe {
    /// Events recorded, waits for them, and waits of the host, since the last call.
    pub fn take_counts(&self) -> [usize; 3] {
        [&self.records, &self.waits, &self.synchronizes].map(|count| count.swap(0, SeqCst))
    }
}

#[derive(Clone)]
pub struct Threaded {
    pace: Pace,
    contract: u32,
    probe: Arc<Probe>,
    cpu: Arc<dyn Runtime>,
}

impl Threaded {
    pub fn new(pace: Pace) -> Self {
        let cpu = gral::backend::find("cpu").unwrap().open(0).unwrap();
        Self { pace, contract: 2, probe: Arc::default(), cpu }
    }

    /// One that panics on an op with anything newer than version 1 of the contract.
    pub fn of_version_1(self) -> Self {
        Self { contract: 1, ..self }
    }

    pub fn device(pace: Pace) -> Result<(Device, Arc<Probe>)> {
        let backend = Self::new(pace);
        Ok((Device::from_backend(&backend, 0)?, backend.probe))
    }
}

unsafe impl Backend for Threaded {
    fn name(&self) -> &str {
        "threaded"
    }

    fn contract_version(&self) -> u32 {
        self.contract
    }

    fn device_count(&self) -> Result<usize> {
        Ok(2)
    }

    fn open(&self, _: usize) -> Result<Arc<dyn Runtime>> {
        Ok(Arc::new(self.clone()))
    }
}

unsafe impl Runtime for Threaded {
    fn properties(&self) -> &Properties {
        self.cpu.properties()
    }

    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Block> {
        let capacity = self.probe.capacity.load(SeqCst);
        if capacity > 0 && self.probe.allocated_bytes.load(SeqCst) + bytes > capacity {
            return Err(Error::new(ErrorKind::OutOfMemory, "the test device is full"));
        }
        self.probe.allocated_bytes.fetch_add(bytes, SeqCst);
        self.cpu.allocate(kind, bytes)
    }

    unsafe fn free(&self, kind: MemoryKind, bytes: usize, block: Block) {
        if self.probe.pending.lock().remove(&block.handle).unwrap_or(0) > 0 {
            eprintln!("a block was freed under queued work:\n{}", std::backtrace::Backtrace::force_capture());
            std::process::abort();
        }
        self.probe.allocated_bytes.fetch_sub(bytes, SeqCst);
        unsafe { self.cpu.free(kind, bytes, block) }
    }

    fn stream(&self) -> Result<Box<dyn Stream>> {
        let (line, cpu, probe) = (Arc::new(Line::default()), self.cpu.stream()?, self.probe.clone());
        let worker = Some(std::thread::spawn({
            let line = line.clone();
            move || line.serve(&*cpu, &probe)
        }));
        Ok(Box::new(ThreadedStream { device: self.clone(), line, worker, captured: Mutex::default() }))
    }

    fn captures(&self) -> bool {
        self.pace == Pace::Lazy
    }
}

type Work = dyn Fn(&dyn Stream) -> Result<()> + Send + Sync;

/// Work for the CPU's stream, and the blocks that it uses.
#[derive(Clone)]
struct Task(Arc<Work>, Vec<u64>);

#[derive(Default)]
struct Line {
    progress: Mutex<Progress>,
    changed: Condvar,
}

#[derive(Default)]
struct Progress {
    tasks: VecDeque<Task>,
    queued: usize,
    wanted: usize,
    done: usize,
    closed: bool,
}

impl Line {
    fn change<T>(&self, change: impl FnOnce(&mut Progress) -> T) -> T {
        let result = change(&mut self.progress.lock());
        self.changed.notify_all();
        result
    }

    fn serve(&self, cpu: &dyn Stream, probe: &Probe) {
        loop {
            let idle = |progress: &mut Progress| progress.done >= progress.wanted && !progress.closed;
            let mut progress = self.progress.lock();
            self.changed.wait_while(&mut progress, idle);
            let next = progress.tasks.pop_front();
            drop(progress);
            let Some(Task(work, blocks)) = next else { return };
            work(cpu).unwrap();
            blocks.iter().for_each(|block| *probe.pending.lock().get_mut(block).unwrap() -= 1);
            self.change(|progress| progress.done += 1);
        }
    }

    fn reach(&self, count: usize) {
        self.change(|progress| progress.wanted = progress.wanted.max(count));
        self.changed.wait_while(&mut self.progress.lock(), |progress| progress.done < count);
    }
}

struct ThreadedStream {
    device: Threaded,
    line: Arc<Line>,
    worker: Option<JoinHandle<()>>,
    captured: Mutex<Option<Vec<Task>>>,
}

impl ThreadedStream {
    fn queue(&self, memory: &[Memory], work: impl Fn(&dyn Stream) -> Result<()> + Send + Sync + 'static) -> Result<()> {
        self.push(Task(Arc::new(work), memory.iter().map(|memory| memory.handle).collect()));
        Ok(())
    }

    /// Gives the number of tasks that have been queued.
    fn push(&self, task: Task) -> usize {
        if let Some(captured) = &mut *self.captured.lock() {
            captured.push(task);
            return 0;
        }
        task.1.iter().for_each(|&block| *self.device.probe.pending.lock().entry(block).or_default() += 1);
        self.line.change(|progress| {
            progress.tasks.push_back(task);
            progress.queued += 1;
            if self.device.pace != Pace::Lazy {
                progress.wanted = progress.queued;
            }
            progress.queued
        })
    }
}

impl Drop for ThreadedStream {
    fn drop(&mut self) {
        self.line.change(|progress| progress.closed = true);
        self.worker.take().unwrap().join().unwrap();
    }
}

unsafe impl Stream for ThreadedStream {
    fn synchronize(&self) -> Result<()> {
        self.device.probe.synchronizes.fetch_add(1, SeqCst);
        self.line.reach(self.line.change(|progress| progress.queued));
        let fault = || Error::new(ErrorKind::DeviceLost, "an illegal address").with_vendor_code(700);
        if self.device.probe.fault.swap(false, SeqCst) { Err(fault()) } else { Ok(()) }
    }

    fn record(&self, _: bool) -> Result<Arc<dyn Event>> {
        if self.device.probe.refuse_events.load(SeqCst) {
            return Err(Error::new(ErrorKind::Backend, "no more events"));
        }
        self.device.probe.records.fetch_add(1, SeqCst);
        let time = Arc::new(OnceLock::new());
        let stamp = time.clone();
        let count = self.push(Task(Arc::new(move |_| Ok(_ = stamp.set(Instant::now()))), Vec::new()));
        Ok(Arc::new(Point { line: self.line.clone(), count, time }))
    }

    fn wait(&self, event: &dyn Event) -> Result<()> {
        self.device.probe.waits.fetch_add(1, SeqCst);
        let point = (event as &dyn Any).downcast_ref::<Point>().unwrap().clone();
        self.queue(&[], move |_| point.synchronize())
    }

    unsafe fn write(&self, to: Memory, from: &[u8]) -> Result<()> {
        let staged = from.to_vec();
        self.queue(&[to], move |cpu| unsafe { cpu.write(to, &staged) })
    }

    unsafe fn write_async(&self, to: Memory, from: *const u8, bytes: usize) -> Result<()> {
        unsafe { self.copy(to, Memory { handle: from.expose_provenance() as u64, offset: 0 }, bytes) }
    }

    unsafe fn read_async(&self, to: *mut u8, from: Memory, bytes: usize) -> Result<()> {
        unsafe { self.copy(Memory { handle: to.expose_provenance() as u64, offset: 0 }, from, bytes) }
    }

    unsafe fn copy(&self, to: Memory, from: Memory, bytes: usize) -> Result<()> {
        self.device.probe.moves.fetch_add(1, SeqCst);
        self.queue(&[to, from], move |cpu| unsafe { cpu.copy(to, from, bytes) })
    }

    unsafe fn set(&self, to: Memory, value: u8, bytes: usize) -> Result<()> {
        self.device.probe.moves.fetch_add(1, SeqCst);
        self.queue(&[to], move |cpu| unsafe { cpu.set(to, value, bytes) })
    }

    fn kernels(&self) -> Option<&dyn Kernels> {
        Some(self)
    }

    unsafe fn capture(&self, body: &mut dyn FnMut() -> Result<()>) -> Result<Box<dyn Graph>> {
        *self.captured.lock() = Some(Vec::new());
        let outcome = body();
        let tasks = self.captured.lock().take().unwrap();
        outcome.map(|()| Box::new(Captured(tasks)) as _)
    }
}

unsafe impl Kernels for ThreadedStream {
    unsafe fn execute(&self, op: &Op, call: &Call<'_>) -> Result<Outcome> {
        assert!(self.device.contract > 1 || !is_newer(*op), "version 1 got {op:?}");
        if self.device.pace != Pace::Never {
            let (op, fault, mut memory) = (*op, call.fault(), vec![call.fault()]);
            { op }.for_each_tensor(|tensor, _, _| memory.push(tensor.memory));
            self.queue(&memory, move |cpu| unsafe { Call::new(cpu, &Scratch::default(), fault).run(&mut { op }) })?;
        }
        Ok(Outcome::Done)
    }
}

fn is_newer(mut op: Op) -> bool {
    let has_options = |op: &AttentionOp| {
        [op.query_starts, op.page_table, op.sinks, op.lse] != [None; 4] || op.window + op.v_dim > 0 || op.soft_cap > 0.0
    };
    let mut is_newer = match &op {
        Op::Attention(op) => has_options(op),
        Op::AppendAttention(op) => has_options(&op.attention()) || op.weight_q.is_some() || op.v_in_k,
        Op::Reduce(op) => op.y.dtype.is_float() && op.x.dtype != op.y.dtype,
        Op::Softmax(op) => op.x.dtype != op.y.dtype,
        Op::Norm(op) => op.x.dtype != op.weight.dtype,
        Op::Gemm(op) => op.has_epilogue(),
        Op::Gemv(op) => op.bias.is_some() || op.activation != Default::default(),
        Op::Fused(_) => true,
        _ => false,
    };
    op.for_each_tensor(|tensor, _, _| is_newer |= tensor.dtype.is_storage());
    is_newer
}

#[derive(Default)]
struct Scratch(RefCell<Vec<Vec<u8>>>);

unsafe impl MemPool for Scratch {
    fn take(&self, bytes: usize) -> Result<Memory> {
        let mut block = vec![0u8; bytes + 256];
        let handle = block.as_mut_ptr().expose_provenance().next_multiple_of(256) as u64;
        self.0.borrow_mut().push(block);
        Ok(Memory { handle, offset: 0 })
    }
}

struct Captured(Vec<Task>);

unsafe impl Graph for Captured {
    unsafe fn launch(&self, stream: &dyn Stream) -> Result<()> {
        let stream = (stream as &dyn Any).downcast_ref::<ThreadedStream>().unwrap();
        stream.device.probe.launches.fetch_add(1, SeqCst);
        self.0.iter().for_each(|task| _ = stream.push(task.clone()));
        Ok(())
    }
}

#[derive(Clone)]
struct Point {
    line: Arc<Line>,
    count: usize,
    time: Arc<OnceLock<Instant>>,
}

unsafe impl Event for Point {
    fn is_done(&self) -> Result<bool> {
        Ok(self.line.progress.lock().done >= self.count)
    }

    fn synchronize(&self) -> Result<()> {
        self.line.reach(self.count);
        Ok(())
    }

    fn elapsed_since(&self, start: &dyn Event) -> Result<Duration> {
        let start = (start as &dyn Any).downcast_ref::<Self>().unwrap();
        Ok(self.time.get().unwrap().saturating_duration_since(*start.time.get().unwrap()))
    }
}
