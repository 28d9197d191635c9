//! What the stand-in remembers, and the frame around each of its functions.

use std::alloc::{Layout, dealloc};
use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

/// One piece of a stream's work.
#[derive(Clone)]
pub enum Work {
    /// Runs the function, which touches the listed addresses.
    Run(Vec<u64>, Arc<dyn Fn() + Send + Sync>),
    /// Waits until a stream has done that many pieces.
    Wait(usize, usize),
    /// A collective whose peers are dead. Once it is queued, and not merely captured, the device is [hung](State::hung).
    Hang,
}

#[derive(Default)]
pub struct Stream {
    pub pending: VecDeque<Work>,
    pub done: usize,
    pub capture: Option<Vec<Work>>,
}

pub struct Allocation {
    pub bytes: usize,
    pub kind: &'static str,
    pub device: usize,
}

#[derive(Default)]
pub struct State {
    /// The kind of each handle or address that has not been released.
    pub live: BTreeMap<usize, &'static str>,
    /// Each handle's named numbers.
    pub values: BTreeMap<(usize, u32), Vec<u64>>,
    /// Every allocation since the last audit. None is really freed before one, so that a late use can be noted and survived.
    pub allocations: BTreeMap<u64, Allocation>,
    pub streams: BTreeMap<usize, Stream>,
    pub events: BTreeMap<usize, Work>,
    pub graphs: BTreeMap<usize, Vec<Work>>,
    pub retains: [usize; 2],
    pub misuses: Vec<String>,
    /// The calls until one fails, and its status.
    pub fuse: Option<(usize, u32)>,
    /// What every call returns once the device is lost.
    pub lost: Option<u32>,
    /// Whether a collective waits on the device for a dead peer, so that no work ends.
    pub hung: bool,
    handles: usize,
}

thread_local! {
    /// The current context: 0, or a device's index plus 1.
    pub static CURRENT: Cell<usize> = const { Cell::new(0) };
}

pub fn layout(bytes: usize) -> Layout {
    Layout::from_size_align(bytes, 256).expect("the size is below the device's memory")
}

pub fn state() -> MutexGuard<'static, State> {
    static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl State {
    /// The status that this call must fail with, if any.
    pub fn injected(&mut self) -> Option<u32> {
        match self.fuse.take() {
            Some((0, status)) => return Some(status),
            Some((left, status)) => self.fuse = Some((left - 1, status)),
            None => {}
        }
        self.lost
    }

    pub fn create<T>(&mut self, kind: &'static str) -> *mut T {
        self.handles += 16;
        self.live.insert(self.handles, kind);
        self.handles as *mut T
    }

    /// Notes a misuse unless `handle` is a live `kind`.
    pub fn check<T>(&mut self, handle: *mut T, kind: &str) -> usize {
        if self.live.get(&handle.addr()) != Some(&kind) {
            self.misuses.push(format!("{handle:?} is no live {kind}"));
        }
        handle.addr()
    }

    pub fn release<T>(&mut self, handle: *mut T, kind: &str) {
        let handle = self.check(handle, kind);
        self.live.remove(&handle);
    }

    pub fn device(&mut self) -> usize {
        if CURRENT.get() == 0 {
            self.misuses.push("no context is current".into());
        }
        CURRENT.get().saturating_sub(1)
    }

    pub fn set(&mut self, handle: usize, name: u32, value: u64) {
        self.values.insert((handle, name), vec![value]);
    }

    pub fn get(&self, handle: usize, name: u32) -> u64 {
        self.values.get(&(handle, name)).and_then(|values| values.first()).copied().unwrap_or(0)
    }

    pub fn allocation(&self, address: u64) -> Option<(u64, &Allocation)> {
        let (&start, allocation) = self.allocations.range(..=address).next_back()?;
        (address < start + allocation.bytes as u64).then_some((start, allocation))
    }

    /// The default streams have the handles below 16.
    pub fn stream<T>(&mut self, handle: *mut T) -> &mut Stream {
        let device = self.device() as u64;
        if handle.addr() >= 16 && self.get(handle.addr(), 0) != device {
            self.misuses.push("a stream was used in another context".into());
        }
        let handle = if handle.addr() < 16 { handle.addr() } else { self.check(handle, "stream") };
        self.streams.entry(handle).or_default()
    }

    pub fn queue<T>(&mut self, stream: *mut T, work: Work) {
        let stream = self.stream(stream);
        match &mut stream.capture {
            Some(captured) => captured.push(work),
            None if matches!(work, Work::Hang) => self.hung = true,
            None => stream.pending.push_back(work),
        }
    }

    /// Runs a stream's work until it has done `count` pieces, or all.
    pub fn drain(&mut self, handle: usize, count: usize) {
        while let Some(stream) = self.streams.get_mut(&handle).filter(|stream| stream.done < count) {
            let Some(work) = stream.pending.pop_front() else { return };
            stream.done += 1;
            self.run(&work);
        }
    }

    pub fn run(&mut self, work: &Work) {
        match work {
            Work::Hang => {}
            Work::Wait(stream, count) => self.drain(*stream, *count),
            Work::Run(addresses, function) => {
                let freed = |&address| self.allocation(address).is_some_and(|(start, _)| !self.is_live(start));
                if addresses.iter().any(freed) {
                    self.misuses.push("work ran on memory that was freed".into());
                }
                function();
            }
        }
    }

    pub fn drain_all(&mut self) {
        self.streams.keys().copied().collect::<Vec<_>>().into_iter().for_each(|stream| self.drain(stream, usize::MAX));
    }

    /// Really frees what was released. No work may be pending.
    pub fn sweep(&mut self) {
        for (start, freed) in self.allocations.extract_if(.., |&start, _| !self.live.contains_key(&(start as usize))) {
            unsafe { dealloc(start as *mut u8, layout(freed.bytes)) };
        }
    }

    pub fn is_live(&self, address: u64) -> bool {
        self.live.contains_key(&(address as usize))
    }
}

/// Defines functions that return a `$status`, and may be made to fail. Each body sees the locked state as `$state`.
///
/// A `fn` that fails does nothing. A `release` that fails still releases, since no caller could do better.
/// A `launch` is a `fn` that refuses a thread with no context, as the strictest driver may.
macro_rules! exports {
    ($status:ident, $state:ident; $($form:tt $name:ident($($argument:tt: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $status {
            if stringify!($form) == "launch" && $crate::state::CURRENT.get() == 0 {
                return $status(gral_cuda_sys::driver::CUresult::CUDA_ERROR_INVALID_CONTEXT.0 as _);
            }
            let $state = &mut *$crate::state::state();
            let injected = $state.injected();
            if injected.is_none() || stringify!($form) == "release" {
                $body;
            }
            $status(injected.unwrap_or(0))
        }
    )*};
}

pub(crate) use exports;
