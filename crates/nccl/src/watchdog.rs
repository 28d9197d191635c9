//! Turns a hang into an error. A kernel that waits for a dead peer spins until its communicator is aborted.

use std::collections::VecDeque;
use std::sync::atomic::AtomicPtr;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use std::{ptr, thread};

use crate::library::call;
use crate::stream::{Mark, sealed};
use crate::sys::{ncclComm_t, ncclResult_t};
use crate::{Error, ErrorKind, Result};

/// How often work in flight is looked at.
const PERIOD: Duration = Duration::from_millis(10);

/// Whether a [`Communicator`](crate::Communicator) has failed. Clones share it, and outlive the communicator.
#[derive(Clone, Debug, Default)]
pub struct Health(Arc<OnceLock<Error>>);

impl Health {
    /// The failure, if there has been one. It is known before any wait for the aborted work returns.
    pub fn check(&self) -> Result<()> {
        self.0.get().cloned().map_or(Ok(()), Err)
    }
}

impl PartialEq for Health {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// What a communicator shares with its watchdog.
pub(crate) struct Link {
    pub home: Box<dyn sealed::Stream>,
    pub health: Health,
    timeout: Duration,
    state: Mutex<State>,
}

struct State {
    /// Null before it is made and after it is aborted.
    handle: ncclComm_t,
    /// The end of each piece of work in flight, and when it was queued.
    pending: VecDeque<(Mark, Instant)>,
    stopping: bool,
    /// Whether a graph may hold some of its work.
    captured: bool,
    /// The thread that aborts it then.
    aborter: Option<JoinHandle<()>>,
}

// SAFETY: the library lets any one thread use a communicator, and the state is behind a mutex.
unsafe impl Send for State {}

impl Link {
    pub fn new(home: Box<dyn sealed::Stream>, timeout: Duration) -> Self {
        let state = State {
            handle: ptr::null_mut(),
            pending: VecDeque::new(),
            stopping: false,
            captured: false,
            aborter: None,
        };
        Self { home, health: Health::default(), timeout, state: Mutex::new(state) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `body`, and waits for the library to have done what it started. Any failure aborts the communicator, since
    /// the ranks may be out of step.
    pub fn with_handle(&self, awaited: &str, mut body: impl FnMut(&mut ncclComm_t) -> Result<()>) -> Result<()> {
        let mut state = self.state();
        self.health.check()?;
        let outcome = self.home.enter(&mut || {
            let start = Instant::now();
            body(&mut state.handle)?;
            while self.is_busy(state.handle)? {
                self.check_time(start, awaited)?;
                // Queueing takes microseconds, and connecting takes far longer.
                if start.elapsed() < PERIOD { thread::yield_now() } else { thread::sleep(PERIOD / 10) }
            }
            Ok(())
        });
        outcome.inspect_err(|error| self.abort(&mut state, error))
    }

    pub fn note_capture(&self) {
        self.state().captured = true;
    }

    /// Gives the work that ends at `mark` its deadline.
    pub fn expect(&self, mark: Result<Mark>) -> Result<()> {
        let mut state = self.state();
        let mark = mark.inspect_err(|error| self.abort(&mut state, error))?;
        state.pending.push_back((mark, Instant::now()));
        Ok(())
    }

    /// The watchdog's loop. It ends when it has been stopped and no work is in flight.
    pub fn watch(&self) {
        loop {
            let mut state = self.state();
            if let Err(error) = self.inspect(&mut state) {
                self.abort(&mut state, &error);
            }
            let (idle, stopping) = (state.pending.is_empty(), state.stopping);
            drop(state);
            match (idle, stopping) {
                (true, true) => return,
                (true, false) => thread::park(),
                (false, _) => thread::sleep(PERIOD),
            }
        }
    }

    fn inspect(&self, state: &mut State) -> Result<()> {
        while let Some((is_done, queued)) = state.pending.front() {
            if !is_done()? {
                self.health.check()?;
                self.is_busy(state.handle)?;
                return self.check_time(*queued, "a collective to end");
            }
            state.pending.pop_front();
        }
        Ok(())
    }

    pub fn stop_watching(&self) {
        self.state().stopping = true;
    }

    /// Leaves the group in good order, or else aborts.
    pub fn close(&self) {
        let library = self.home.library();
        // SAFETY: the handle is alive, since the communicator is healthy.
        let finalize = |handle: &mut ncclComm_t| unsafe { call!(library, ncclCommFinalize(*handle)) };
        if self.with_handle("the communicator to close", finalize).is_ok() {
            // SAFETY: it is finalized, and this is its last use.
            release(&*self.home, &mut self.state().handle, |handle| unsafe { call!(library, ncclCommDestroy(handle)) });
        }
        let aborter = self.state().aborter.take();
        let _ = aborter.map(JoinHandle::join);
    }

    fn is_busy(&self, handle: ncclComm_t) -> Result<bool> {
        let (library, mut status) = (self.home.library(), ncclResult_t::ncclSuccess);
        // SAFETY: the handle is alive, and the call only stores a status.
        unsafe { call!(library, ncclCommGetAsyncError(handle, &mut status)) }?;
        library.check("the communicator", Ok(status)).map(|()| status == ncclResult_t::ncclInProgress)
    }

    fn check_time(&self, start: Instant, awaited: &str) -> Result<()> {
        if start.elapsed() <= self.timeout {
            return Ok(());
        }
        let message = format!("waited {:?} for {awaited}: a rank is missing, dead or out of step", self.timeout);
        Err(Error::new(ErrorKind::Timeout, message))
    }

    fn abort(&self, state: &mut State, cause: &Error) {
        self.health.0.get_or_init(|| cause.clone());
        state.pending.clear();
        let abort = |home: &dyn sealed::Stream, handle: &mut ncclComm_t| {
            // SAFETY: the handle is alive, and this is its last use.
            release(home, handle, |handle| unsafe { call!(home.library(), ncclCommAbort(handle)) });
        };
        if !state.captured || state.handle.is_null() {
            return abort(&*self.home, &mut state.handle);
        }
        // The library stops its kernels at once, but returns only when the last graph that holds one is gone. Whoever
        // owns that graph must learn of the failure first, so no caller and no lock may wait for the call.
        let (home, mut handle) =
            (self.home.share(), AtomicPtr::new(std::mem::replace(&mut state.handle, ptr::null_mut())));
        state.aborter =
            thread::Builder::new().name("gral-nccl".into()).spawn(move || abort(&*home, handle.get_mut())).ok();
    }
}

fn release(home: &dyn sealed::Stream, handle: &mut ncclComm_t, destroy: impl Fn(ncclComm_t) -> Result<()>) {
    let mut once = || {
        let handle = std::mem::replace(handle, ptr::null_mut());
        if handle.is_null() { Ok(()) } else { destroy(handle) }
    };
    // The library picks its own device, so it works even if the stream refuses this thread.
    let _ = home.enter(&mut once).or_else(|_| once());
}
