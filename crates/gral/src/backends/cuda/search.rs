//! Chooses a convolution's route by timing them all, on a stream and on memory that the caller never sees.

use std::cell::RefCell;
use std::time::Duration;

use gral_cuda::{Buffer, Context, MemoryKind};

use super::dnn::{Problem, Route};
use super::stream::VendorStream;
use crate::backend::{Call, MemPool, Memory, Op, Outcome};
use crate::backends::cuda_like::optional;
use crate::backends::gpu::winograd;
use crate::{ErrorKind, Result};

/// Memory that lasts until this is dropped.
struct Temporary<'a> {
    context: &'a Context,
    buffers: RefCell<Vec<Buffer<u8>>>,
}

impl<'a> Temporary<'a> {
    fn new(context: &'a Context) -> Self {
        Self { context, buffers: RefCell::default() }
    }
}

// SAFETY: each buffer is new, and the search waits for its stream before it drops them.
unsafe impl MemPool for Temporary<'_> {
    fn take(&self, bytes: usize) -> Result<Memory> {
        let buffer = Buffer::new(self.context, MemoryKind::Device, bytes)?;
        let memory = Memory { handle: buffer.address(), offset: 0 };
        self.buffers.borrow_mut().push(buffer);
        Ok(memory)
    }
}

impl VendorStream {
    pub fn fastest_route(&self, problem: &Problem<'_>) -> Result<Route> {
        // Work that is still running would blur the times.
        if !self.raw().is_capturing()? {
            self.raw().synchronize()?;
        }
        let side = Self::new(&self.shared)?;
        let search = |convolution| optional(side.queue.dnn.with(side.raw(), |dnn| dnn.search(&convolution)));
        let mut routes = vec![Route::Portable];
        routes.extend(search(problem.whole)?.map(Route::Whole));
        routes.extend(problem.sum().map(search).transpose()?.flatten().map(Route::Sum));
        routes.extend(problem.forward().is_some_and(winograd::applies).then_some(Route::Winograd));

        let memory = Temporary::new(&self.shared.context);
        let rehearsal = relocate(problem.op, &memory)?;
        let rehearsal = problem.with_op(&rehearsal);
        let mut best = (Duration::MAX, Route::Portable);
        for route in routes {
            let Some(took) = side.time(&route, &rehearsal)? else { continue };
            tracing::debug!(convolution = ?problem.whole, ?route, ?took, "timed a route");
            if took < best.0 {
                best = (took, route);
            }
        }
        Ok(best.1)
    }

    /// How long `route` takes, unless it cannot run. The problem's memory and this stream are the search's own.
    fn time(&self, route: &Route, problem: &Problem<'_>) -> Result<Option<Duration>> {
        let scratch = Temporary::new(&self.shared.context);
        let call = Call::new(self, &scratch, scratch.take(size_of::<u32>())?);
        // SAFETY: nothing else uses the memory, and the stream is waited for before it is freed.
        let run = || unsafe { self.follow(route, problem, &call) };
        // The first run loads kernels and makes handles.
        let took = run().and_then(|outcome| {
            // SAFETY: as above, and nothing else uses the stream.
            (outcome == Outcome::Done).then(|| unsafe { gral_cudnn::time(self.raw(), || run().map(drop)) }).transpose()
        });
        self.raw().synchronize()?;
        match took {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(None),
            took => took,
        }
    }
}

/// `op` on new memory. Tensors that were one stay one.
fn relocate(op: &Op, pool: &Temporary<'_>) -> Result<Op> {
    let mut op = *op;
    let mut tensors = Vec::new();
    op.for_each_tensor(|tensor, _, _| tensors.push(tensor));
    let mut moves = Vec::new();
    for tensor in tensors {
        let known = moves.iter().find(|(old, _)| old == tensor).map(|&(_, new)| new);
        // A convolution's tensors have no gaps.
        let new = known.map_or_else(|| pool.take(tensor.len() * tensor.dtype.size()), Ok)?;
        moves.push((*tensor, new));
        tensor.memory = new;
    }
    Ok(op)
}
