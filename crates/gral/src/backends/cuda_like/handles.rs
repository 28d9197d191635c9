//! The libraries' handles that queue on a stream.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{api, blas_api, dnn_api};
use crate::backends::cuda_like::is_lacking;

/// A driver stream, with the libraries' handles that queue on it.
pub(super) struct Queue {
    pub stream: api::Stream,
    pub blas: Lazy<blas_api::Handle>,
    pub lt: Lazy<blas_api::LtHandle>,
    pub dnn: Lazy<dnn_api::Handle>,
    /// The end of the last launch by [`launch_in_turn`](Self::launch_in_turn).
    last_graph: Mutex<Option<api::Event>>,
}

impl Queue {
    pub fn new(stream: api::Stream) -> Arc<Self> {
        let (blas, dnn) = (Lazy::new(blas_api::Handle::new), Lazy::new(dnn_api::Handle::new));
        Arc::new(Self { stream, blas, lt: Lazy::new(blas_api::LtHandle::new), dnn, last_graph: Mutex::default() })
    }

    pub fn open_blas(&self) -> api::Result<()> {
        self.blas.with(&self.stream, |_| Ok(()))
    }

    pub fn open_lt(&self) -> api::Result<()> {
        self.lt.with(&self.stream, |_| Ok(()))
    }

    pub fn open_dnn(&self) -> api::Result<()> {
        self.dnn.with(&self.stream, |_| Ok(()))
    }

    /// How often its handles have been used.
    pub fn library_calls(&self) -> u64 {
        self.blas.state.lock().calls + self.lt.state.lock().calls + self.dnn.state.lock().calls
    }

    /// Tries again to make the handles that were wanted and failed. Returns whether there were any.
    pub fn open_wanted(&self) -> api::Result<bool> {
        let stream = &self.stream;
        Ok(self.blas.open_if_wanted(stream)? | self.lt.open_if_wanted(stream)? | self.dnn.open_if_wanted(stream)?)
    }

    /// Queues a graph that holds its handles' work, behind every other that was queued so, on whichever stream.
    ///
    /// # Safety
    ///
    /// As for the graph's own `launch`.
    pub unsafe fn launch_in_turn(&self, graph: &api::Graph, stream: &api::Stream) -> api::Result<()> {
        let mut last = self.last_graph.lock();
        let event = match &mut *last {
            Some(event) => event,
            none => none.insert(api::Event::new(stream.context())?),
        };
        stream.wait(event)?;
        // SAFETY: passed on to the caller.
        let launched = unsafe { graph.launch(stream) };
        launched.and(stream.record(event).inspect_err(|_| drop(stream.synchronize())))
    }
}

/// A library's handle, made at its first use.
pub(super) struct Lazy<T> {
    open: fn(&api::Stream) -> api::Result<T>,
    state: Mutex<State<T>>,
}

struct State<T> {
    /// The handle, or why the library is absent or lacks the device. Any other failure to open it is tried again.
    handle: Option<api::Result<T>>,
    is_wanted: bool,
    calls: u64,
}

impl<T> Lazy<T> {
    fn new(open: fn(&api::Stream) -> api::Result<T>) -> Self {
        Self { open, state: Mutex::new(State { handle: None, is_wanted: false, calls: 0 }) }
    }

    /// Uses `handle` instead of making one.
    pub fn set(&self, handle: T) {
        self.state.lock().handle = Some(Ok(handle));
    }

    /// Runs `body` with the handle.
    pub fn with<R>(&self, stream: &api::Stream, body: impl FnOnce(&mut T) -> api::Result<R>) -> api::Result<R> {
        let State { handle, is_wanted, calls } = &mut *self.state.lock();
        *is_wanted = true;
        let handle = self.opened(handle, stream)?.as_mut().map_err(|error| error.clone())?;
        *calls += 1;
        body(handle)
    }

    fn open_if_wanted(&self, stream: &api::Stream) -> api::Result<bool> {
        let State { handle, is_wanted, .. } = &mut *self.state.lock();
        if !*is_wanted || handle.is_some() {
            return Ok(false);
        }
        self.opened(handle, stream).map(|_| true)
    }

    fn opened<'a>(
        &self,
        slot: &'a mut Option<api::Result<T>>,
        stream: &api::Stream,
    ) -> api::Result<&'a mut api::Result<T>> {
        match slot {
            Some(handle) => Ok(handle),
            None => match (self.open)(stream) {
                Err(error) if !is_lacking(&error) => Err(error),
                opened => Ok(slot.insert(opened)),
            },
        }
    }
}
