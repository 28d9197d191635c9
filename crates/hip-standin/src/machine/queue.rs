//! Streams, events and capture. A stream runs its work as late as HIP allows.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use gral_hip_sys::runtime::{hipError_t, hipStreamNonBlocking};

use super::memory::Kind;
use super::{CURRENT_DEVICE, Handle, Machine, Result, misuse, same_device};
use crate::kernel::Launch;

/// The most work that a stream holds back.
const BACKLOG: usize = 1024;

/// A place in a stream, which knows when the stream got there.
#[derive(Clone)]
pub(crate) struct Mark {
    pub stream: Handle,
    pub reached: Arc<OnceLock<Instant>>,
}

#[derive(Clone)]
pub(crate) enum Work {
    Copy {
        to: usize,
        from: usize,
        bytes: usize,
    },
    Fill {
        to: usize,
        pattern: Vec<u8>,
        count: usize,
    },
    Launch(Arc<Launch>),
    /// Something that the host does in the stream's order.
    Host(Arc<dyn Fn() + Send + Sync>),
    /// As `Host`, for a library's kernel, which uses the memory inside the handle at this address.
    Library(usize, Arc<dyn Fn() + Send + Sync>),
    Reach(Mark),
    Wait(Mark),
}

pub(crate) struct Graph {
    pub device: usize,
    pub work: Vec<Work>,
}

#[derive(Default)]
pub(crate) struct Capture {
    pub work: Vec<Work>,
    pub invalidated: bool,
}

pub(crate) struct Stream {
    pub device: usize,
    pub flags: u32,
    pending: VecDeque<Work>,
    /// The capture that began on this stream.
    pub capture: Option<Capture>,
    /// The stream whose capture takes this one's work: itself, or one whose event it waited for.
    pub captured_by: Option<Handle>,
}

impl Stream {
    pub fn new(device: usize, flags: u32) -> Self {
        Self { device, flags, pending: VecDeque::new(), capture: None, captured_by: None }
    }
}

#[derive(Clone)]
pub(crate) enum Recording {
    Never,
    Queued(Mark),
    /// Recorded in the capture of this stream.
    Captured(Handle),
}

pub(crate) struct Event {
    pub device: usize,
    pub timed: bool,
    pub recording: Recording,
}

impl Machine {
    /// The stream that `handle` names. The null, legacy and per-thread streams are all one here.
    pub fn resolve(&mut self, handle: Handle) -> Result<Handle> {
        if handle.0 <= 2 {
            return Ok(self.devices[CURRENT_DEVICE.get()].null_stream);
        }
        self.streams.get(handle).map(|_| handle)
    }

    /// As `resolve`, for a stream that is given work, which must be of the current device.
    pub fn resolve_current(&mut self, handle: Handle) -> Result<Handle> {
        let stream = self.resolve(handle)?;
        same_device("a stream", self.streams.get(stream)?.device, CURRENT_DEVICE.get())?;
        Ok(stream)
    }

    /// The capture that takes the stream's work, if there is one.
    pub fn capture_of(&mut self, stream: Handle) -> Result<Option<&mut Capture>> {
        match self.streams.get(stream)?.captured_by {
            Some(origin) => Ok(self.streams.get(origin)?.capture.as_mut()),
            None => Ok(None),
        }
    }

    /// Fails, and spoils the capture, if the stream is being captured.
    pub fn forbid_capture(&mut self, stream: Handle) -> Result {
        let Some(capture) = self.capture_of(stream)? else { return Ok(()) };
        capture.invalidated = true;
        Err(misuse(hipError_t::hipErrorStreamCaptureUnsupported, "the stream is being captured"))
    }

    pub fn submit(&mut self, stream: Handle, work: Work) -> Result {
        let stream = self.resolve_current(stream)?;
        self.check(&work)?;
        self.push(stream, work)
    }

    /// Queues work that has been checked.
    pub fn push(&mut self, stream: Handle, work: Work) -> Result {
        if let Some(capture) = self.capture_of(stream)? {
            if capture.invalidated {
                return Err(hipError_t::hipErrorStreamCaptureInvalidated.into());
            }
            capture.work.push(work);
            return Ok(());
        }
        if let Work::Library(handle, _) = work {
            self.library_work.push((handle, stream));
        }
        let queue = self.streams.get(stream)?;
        queue.pending.push_back(work);
        let (device, backlog) = (queue.device, queue.pending.len());
        if stream == self.devices[device].null_stream {
            // The null stream comes after the blocking streams' earlier work, and before their later work.
            let blocking = self.streams.handles_where(|it| it.device == device && it.flags & hipStreamNonBlocking == 0);
            blocking.into_iter().filter(|&other| other != stream).for_each(|other| self.drain(other));
            self.drain(stream);
        } else if backlog > BACKLOG {
            self.drain(stream);
        }
        Ok(())
    }

    /// Fails unless the current device may do `work`.
    pub fn check(&mut self, work: &Work) -> Result {
        match work {
            &Work::Copy { to, from, bytes } => {
                self.check_range(to, bytes, true)?;
                self.check_range(from, bytes, true)?;
                if to.abs_diff(from) < bytes {
                    return Err(misuse(hipError_t::hipErrorInvalidValue, "a copy overlaps itself"));
                }
                Ok(())
            }
            Work::Fill { to, pattern, count } if to % pattern.len() == 0 => {
                self.check_range(*to, pattern.len().saturating_mul(*count), false)
            }
            Work::Fill { .. } => Err(misuse(hipError_t::hipErrorInvalidValue, "a fill is misaligned")),
            Work::Launch(launch) => {
                same_device("a kernel", self.modules.get(launch.function.module)?.device, CURRENT_DEVICE.get())?;
                launch.pointers().filter(|&pointer| pointer != 0).try_for_each(|it| self.check_range(it, 0, false))
            }
            Work::Host(_) | Work::Library(..) | Work::Reach(_) | Work::Wait(_) => Ok(()),
        }
    }

    /// Fails unless the current device may touch the range. `pageable` admits the host's ordinary memory.
    pub fn check_range(&self, address: usize, bytes: usize, pageable: bool) -> Result {
        let user = CURRENT_DEVICE.get();
        match self.memory.holder(address, bytes)? {
            Some(it) if it.kind == Kind::Device && !self.devices[user].reaches_peer => {
                same_device("memory", it.device, user)
            }
            None if !pageable => {
                Err(misuse(hipError_t::hipErrorInvalidValue, format!("{address:#x} is not known to the device")))
            }
            _ => Ok(()),
        }
    }

    pub fn drain(&mut self, stream: Handle) {
        while self.step(stream) {}
    }

    pub fn drain_devices(&mut self, wanted: impl Fn(usize) -> bool) {
        for stream in self.streams.handles_where(|it| wanted(it.device)) {
            self.drain(stream);
        }
    }

    /// Runs the mark's stream as far as the mark, and no further.
    pub fn run_to(&mut self, mark: &Mark) {
        while mark.reached.get().is_none() && self.step(mark.stream) {}
    }

    /// Runs the stream's oldest work, if it has any.
    fn step(&mut self, stream: Handle) -> bool {
        let Some(work) = self.streams.get(stream).ok().and_then(|it| it.pending.pop_front()) else { return false };
        match work {
            // SAFETY: both ranges were checked, and memory is freed only after all work has run.
            Work::Copy { to, from, bytes } => unsafe { std::ptr::copy(from as *const u8, to as *mut u8, bytes) },
            Work::Fill { to, pattern, count } => {
                // SAFETY: as above.
                let range = unsafe { std::slice::from_raw_parts_mut(to as *mut u8, pattern.len() * count) };
                match pattern[..] {
                    [byte] => range.fill(byte),
                    _ => range.chunks_exact_mut(pattern.len()).for_each(|it| it.copy_from_slice(&pattern)),
                }
            }
            Work::Launch(launch) => {
                self.log(format_args!("  runs {}", launch.function.name));
                launch.run(&mut self.schedule);
            }
            Work::Host(action) => action(),
            Work::Library(handle, action) => {
                // Earlier work that is still held back is work that this did not wait for.
                let earliest = self.library_work.iter().position(|&(other, _)| other == handle);
                let own = self.library_work.iter().position(|&queued| queued == (handle, stream));
                if earliest != own {
                    self.reject("a library's kernel", "its handle is in use on another stream");
                }
                own.map(|own| self.library_work.remove(own));
                action();
            }
            Work::Reach(mark) => _ = mark.reached.set(Instant::now()),
            Work::Wait(mark) => self.run_to(&mark),
        }
        true
    }
}
