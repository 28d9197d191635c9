//! Gathers the allocations of one piece of work, and then queues or records it.

use std::sync::Arc;

use super::recording::{Action, Step};
use super::{Stream, Use};
use crate::backend::{Call, Memory, Op, Tensor};
use crate::error::{ensure, invalid};
use crate::front::memory::SharedAllocation;
use crate::profile::Label;
use crate::{Operand, Result, View, ViewMut};

/// The most allocations that one piece of work has.
const MOST_USES: usize = 16;

/// The only way from a view to the [`Tensor`] in an op, so that no op has memory that was not declared.
pub(crate) struct Job<'a> {
    stream: &'a Stream,
    name: &'a str,
    /// What work that is no op reads plus what it writes, for the profiler.
    pub(crate) bytes: usize,
    /// Distinct, ordered by address, and before every `None`.
    uses: [Option<Use<'a>>; MOST_USES],
}

impl Stream {
    /// Runs the checks and the submission of one op, and puts the op's name on any error.
    #[inline]
    pub(crate) fn job<'a, T>(&'a self, name: &'a str, build: impl FnOnce(&mut Job<'a>) -> Result<T>) -> Result<T> {
        build(&mut Job { stream: self, name, bytes: 0, uses: [None; MOST_USES] }).map_err(|error| error.during(name))
    }
}

impl<'a> Job<'a> {
    #[inline]
    pub(crate) fn declare(&mut self, allocation: &'a SharedAllocation, write: bool) -> Result<()> {
        let (own, other) = (self.stream.device(), &allocation.device);
        ensure!(own == other, "a buffer of {} cannot be used on a stream of another device, {}", other.id(), own.id());
        self.declare_anywhere(allocation, write)
    }

    /// As [`declare`](Self::declare), for memory of any device.
    #[inline]
    pub(super) fn declare_anywhere(&mut self, allocation: &'a SharedAllocation, write: bool) -> Result<()> {
        // It passes the lower addresses, and from there on each use takes the place of the next.
        let mut moving = Use { allocation, write };
        for slot in &mut self.uses {
            match slot {
                Some(known) if known.allocation.address() < moving.allocation.address() => {}
                Some(known) if known.allocation == allocation => {
                    known.write |= write;
                    return Ok(());
                }
                Some(known) => std::mem::swap(known, &mut moving),
                None => {
                    *slot = Some(moving);
                    return Ok(());
                }
            }
        }
        Err(invalid!("one piece of work can use at most {MOST_USES} buffers"))
    }

    #[inline]
    pub(crate) fn uses(&self) -> impl Iterator<Item = Use<'a>> + Clone {
        self.uses.iter().map_while(|used| *used)
    }

    #[inline]
    pub(crate) fn read(&mut self, view: impl Into<View<'a>>) -> Result<Tensor> {
        let view = view.into();
        self.declare(view.allocation, false).map(|()| view.tensor)
    }

    #[inline]
    pub(crate) fn write(&mut self, view: impl Into<ViewMut<'a>>) -> Result<Tensor> {
        let ViewMut(view) = view.into();
        self.declare(view.allocation, true).map(|()| view.tensor)
    }

    pub(crate) fn read_optional(&mut self, view: Option<View<'a>>) -> Result<Option<Tensor>> {
        view.map(|view| self.read(view)).transpose()
    }

    pub(crate) fn write_optional(&mut self, view: Option<ViewMut<'a>>) -> Result<Option<Tensor>> {
        view.map(|view| self.write(view)).transpose()
    }

    /// A tensor to read, which is `output` if the operand is in place.
    #[inline]
    pub(crate) fn operand(&mut self, operand: impl Into<Operand<'a>>, output: &Tensor) -> Result<Tensor> {
        match operand.into() {
            Operand::View(view) => self.read(view),
            Operand::InPlace => Ok(*output),
            Operand::Scalar(_) => Err(invalid!("a number was given where a tensor is needed")),
        }
    }

    /// Queues or records an op.
    ///
    /// # Safety
    ///
    /// The op is as its type describes, forms aside, and writes only tensors that came from [`write`](Self::write).
    #[inline]
    pub(crate) unsafe fn submit(&self, op: impl Into<Op>) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.submit_op(&mut op.into()) }
    }

    /// As [`submit`](Self::submit), for an op that is built where it lies. It is changed.
    pub(crate) unsafe fn submit_op(&self, op: &mut Op) -> Result<()> {
        if let Some(recording) = &self.stream.recording {
            recording.lock().push([self.step(Action::Op(Box::new(*op)))], self.uses());
            return Ok(());
        }
        self.stream.queue.turn(|turn| {
            turn.claim(self.uses())?;
            // SAFETY: the caller vouches for the op, and its memory is claimed.
            unsafe { turn.run(self.name, op) }
        })
    }

    /// Queues or records work that is no op. It may touch the declared memory, whenever it is called.
    ///
    /// It must reach the device's memory only through `places`, which it is given back, since a graph may move them.
    #[inline]
    pub(crate) fn submit_with(
        &self,
        places: &[Memory],
        work: impl Fn(&Call<'_>, &[Memory]) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        if let Some(recording) = &self.stream.recording {
            recording.lock().push([self.step(Action::Other(places.into(), Arc::new(work)))], self.uses());
            return Ok(());
        }
        self.submit_now(|call| work(call, places))
    }

    /// As [`submit_with`](Self::submit_with), for work that borrows, and so is refused during a capture.
    #[inline]
    pub(crate) fn submit_now<T>(&self, work: impl FnOnce(&Call<'_>) -> Result<T>) -> Result<T> {
        ensure!(!self.stream.is_capturing(), "a graph cannot hold this, so do it before or after the capture");
        self.stream.queue.turn(|turn| {
            turn.claim(self.uses())?;
            turn.timed(|| Label::of_bytes(self.name, self.bytes), || turn.call(work))
        })
    }

    fn step(&self, action: Action) -> Arc<Step> {
        Arc::new(Step { name: self.name.into(), bytes: self.bytes, action, rank: None })
    }
}
