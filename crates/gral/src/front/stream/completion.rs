//! Awaiting a stream.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::backend::Outcome;
use crate::error::invalid;
use crate::{Error, ErrorKind, Event, Result, Stream};

/// A future that ends when a stream's work has, with what [`Stream::synchronize`] would give.
///
/// It works on any executor: the driver's own callback wakes the task. It borrows nothing, and dropping it cancels no
/// work and loses no fault.
#[must_use = "futures do nothing unless they are awaited"]
pub struct Completion(Option<Result<Pending>>);

struct Pending {
    stream: Stream,
    event: Event,
    signal: Arc<Signal>,
}

#[derive(Default)]
struct Signal(Mutex<(bool, Option<Waker>)>);

impl Signal {
    fn raise(&self) {
        let (_, waker) = std::mem::replace(&mut *self.0.lock(), (true, None));
        waker.into_iter().for_each(Waker::wake);
    }

    /// Whether it is raised. If not, `waker` is woken when it is.
    fn is_raised_or_wake(&self, waker: &Waker) -> bool {
        let (raised, waiting) = &mut *self.0.lock();
        if !*raised {
            *waiting = Some(waker.clone());
        }
        *raised
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = std::thread::Builder::new().name("gral-wake".into()).spawn(work);
    thread.map(drop).map_err(|error| Error::new(ErrorKind::OutOfMemory, format!("starting a thread: {error}")))
}

/// The way to a thread that raises signals. A waker may run any code, and drivers forbid most inside their callbacks.
fn relay() -> Result<Sender<Arc<Signal>>> {
    static RELAY: Mutex<Option<Sender<Arc<Signal>>>> = Mutex::new(None);
    let mut relay = RELAY.lock();
    if let Some(sender) = &*relay {
        return Ok(sender.clone());
    }
    let (sender, signals) = mpsc::channel::<Arc<Signal>>();
    spawn(move || signals.iter().for_each(|signal| drop(catch_unwind(AssertUnwindSafe(|| signal.raise())))))?;
    Ok(relay.insert(sender).clone())
}

impl Stream {
    /// A future for the work queued so far. `(&stream).await` means the same.
    ///
    /// ```
    /// # use gral::{Buffer, Result, Stream};
    /// async fn read(stream: &Stream, values: &Buffer<f32>) -> Result<Vec<f32>> {
    ///     let mut host = stream.device().pinned::<f32>(values.len())?;
    ///     stream.download_async(values, &mut host, 0)?;
    ///     stream.completion().await?;
    ///     Ok(host.host()?.to_vec())
    /// }
    /// ```
    pub fn completion(&self) -> Completion {
        Completion(Some(Pending::new(self)))
    }
}

impl IntoFuture for &Stream {
    type Output = Result<()>;
    type IntoFuture = Completion;

    fn into_future(self) -> Completion {
        self.completion()
    }
}

impl Pending {
    fn new(stream: &Stream) -> Result<Self> {
        let queue = stream.live_queue("await")?;
        // The flags are read ahead of the event, so that the future has nothing more to wait for once it is woken.
        queue.start_readings(&mut queue.state.lock(), true);
        let pending = Self { event: stream.record()?, stream: stream.share(), signal: Arc::default() };
        pending.ask_for_signal()?;
        Ok(pending)
    }

    fn ask_for_signal(&self) -> Result<()> {
        if self.event.is_done()? {
            self.signal.raise();
            return Ok(());
        }
        if let Some(interop) = self.stream.device().runtime().interop() {
            let (relay, signal) = (relay()?, self.signal.clone());
            let callback = Box::new(move || drop(relay.send(signal)));
            if self.stream.queue.turn(|turn| interop.notify(turn.raw(), callback))? == Outcome::Done {
                return Ok(());
            }
        }
        let (event, signal) = (self.event.clone(), self.signal.clone());
        spawn(move || {
            // The future meets any error again.
            let _ = event.reach();
            drop(event);
            signal.raise();
        })
    }
}

impl Future for Completion {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        if matches!(&self.0, Some(Ok(pending)) if !pending.signal.is_raised_or_wake(context.waker())) {
            return Poll::Pending;
        }
        let ended = || Err(invalid!("a completion was polled after it had ended"));
        Poll::Ready(self.0.take().unwrap_or_else(ended).and_then(|pending| pending.event.synchronize()))
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion").finish_non_exhaustive()
    }
}
