//! The device time of every op, as a summary or as a timeline.
//!
//! `GRAL_PROFILE=1` prints the summary on standard error when the process exits. `GRAL_TRACE=file.json` writes a
//! timeline that Perfetto opens, with one track a stream. The functions here do the same for a part of a program.
//!
//! ```
//! # fn main() -> gral::Result<()> {
//! let stream = gral::Device::best()?.stream()?;
//! let mut x = stream.alloc::<f32>(1 << 16)?;
//! gral::profile::start();
//! stream.fill(1.0, &mut x)?;
//! gral::profile::stop();
//! let summary = gral::profile::summary();
//! assert_eq!((summary.rows[0].op.as_str(), summary.rows[0].calls), ("fill", 1));
//! println!("{summary}");
//! # Ok(()) }
//! ```
//!
//! Each piece of work is queued between two events, which are read later, so nothing waits for it. The events cost a
//! few microseconds, and graphs are replayed step by step. The profiler is one for the whole process.

mod label;
mod log;
mod summary;
mod trace;

use std::ffi::c_int;
use std::io::Write;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(crate) use label::Label;
pub(crate) use log::Timer;
use log::{LOG, Log};
pub use summary::{Row, Summary};
use trace::Trace;

use crate::Result;
use crate::error::{ensure, invalid};

/// Whether a summary or a trace is being taken.
static ON: AtomicBool = AtomicBool::new(false);

#[inline]
pub(crate) fn is_on() -> bool {
    ON.load(Relaxed)
}

fn change<T>(change: impl FnOnce(&mut Log) -> T) -> T {
    let mut log = LOG.lock();
    let result = change(&mut log);
    ON.store(log.summing || log.trace.is_some(), Relaxed);
    result
}

/// Adds the work that is queued from now on to the summary.
pub fn start() {
    change(|log| log.summing = true);
}

/// Adds no more. The summary keeps what it has.
pub fn stop() {
    change(|log| log.summing = false);
}

/// Waits for the work that was timed, and gives the totals since the last [`reset`].
pub fn summary() -> Summary {
    log::wait_for_pending();
    Summary::new(LOG.lock().rows.values().cloned().collect())
}

/// Empties the summary, also of work that is still running.
pub fn reset() {
    LOG.lock().reset();
}

/// Writes the work that is queued from now on to a new file, in Chrome's trace format.
pub fn start_trace(path: impl AsRef<Path>) -> Result<()> {
    change(|log| {
        ensure!(log.trace.is_none(), "a trace is being written already: finish it first");
        log.trace = Some(Trace::create(path.as_ref())?);
        Ok(())
    })
}

/// Waits for the work that was timed, and completes the trace's file.
pub fn finish_trace() -> Result<()> {
    log::wait_for_pending();
    change(Log::end_trace).ok_or_else(|| invalid!("no trace is being written"))?.finish()
}

/// Reads the times of finished work, so that its events do not outlive their streams for long.
pub(crate) fn collect() {
    if log::has_pending() {
        LOG.lock().sweep();
    }
}

fn wants_summary() -> bool {
    std::env::var_os("GRAL_PROFILE").is_some_and(|value| !value.is_empty() && value != "0")
}

/// Acts on `GRAL_PROFILE` and `GRAL_TRACE`, the first time that a stream is made.
pub(crate) fn read_environment() -> Result<()> {
    unsafe extern "C" {
        safe fn atexit(handler: extern "C" fn()) -> c_int;
    }

    static OUTCOME: OnceLock<Result<()>> = OnceLock::new();
    let outcome = OUTCOME.get_or_init(|| {
        let path = std::env::var_os("GRAL_TRACE").filter(|path| !path.is_empty());
        path.as_ref().map_or(Ok(()), start_trace).map_err(|error| error.during("GRAL_TRACE"))?;
        if wants_summary() {
            start();
        }
        // A driver is open by now, so this runs before that driver's own handlers.
        if is_on() {
            atexit(report_at_exit);
        }
        Ok(())
    });
    outcome.clone()
}

/// It waits for nothing: work that is still running is left out.
extern "C" fn report_at_exit() {
    let (rows, trace) = change(|log| {
        log.sweep();
        (log.rows.values().cloned().collect(), log.end_trace())
    });
    // There is no one to tell if standard error is closed.
    if wants_summary() {
        let _ = write!(std::io::stderr(), "{}", Summary::new(rows));
    }
    if let Some(Err(error)) = trace.map(Trace::finish) {
        let _ = writeln!(std::io::stderr(), "GRAL_TRACE: {error}");
    }
}
