//! The optional part of a runtime that joins devices in collectives.

use std::sync::Arc;
use std::time::Duration;

use super::{Memory, Stream};
use crate::{DType, Reduce, Result};

/// The size of what the ranks of a communicator find each other by.
pub const UNIQUE_ID_BYTES: usize = 128;

/// Makes communicators for one device.
///
/// # Safety
///
/// What it makes keeps the contract of its trait.
pub unsafe trait Collectives: Send + Sync {
    /// Makes the id of a new group.
    fn unique_id(&self) -> Result<[u8; UNIQUE_ID_BYTES]>;

    /// Joins the group `id` as `rank` of `size`, and waits up to `timeout` for the others. It checks its arguments.
    fn join(
        &self,
        id: [u8; UNIQUE_ID_BYTES],
        rank: usize,
        size: usize,
        timeout: Duration,
    ) -> Result<Box<dyn Communicator>>;
}

/// Fails once a communicator's work has been aborted. It must not keep the communicator alive, block or call gral.
pub type Health = Arc<dyn Fn() -> Result<()> + Send + Sync>;

/// One rank of a group. It is dropped before its device.
///
/// # Safety
///
/// Its work is ordered with the stream's other work, and touches only the memory that it was given.
pub unsafe trait Communicator: Send + Sync {
    /// Queues exchanges, of which none waits for another. Work that outlasts the timeout is aborted.
    ///
    /// The stream may be [capturing](Stream::capture). That graph is then dropped before the communicator.
    ///
    /// # Safety
    ///
    /// The stream is of the communicator's device, and the memory meets the conditions of [`Stream`].
    unsafe fn run(&self, stream: &dyn Stream, exchanges: &[Exchange]) -> Result<()>;

    /// Starts the timeout of a graph that holds some of its exchanges, and has just been launched on `stream`.
    fn watch(&self, stream: &dyn Stream) -> Result<()>;

    /// What tells whether work has been aborted. It must say so by the time that work counts as done.
    fn health(&self) -> Health;
}

/// What the ranks do together. A reduction is a sum, a maximum, a minimum, or a mean of floats, and a rank is in range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Collective {
    /// Every rank gets the reduction of all inputs.
    AllReduce(Reduce),
    /// Every rank gets all inputs, in the order of the ranks.
    AllGather,
    /// Rank i gets part i of the reduction of all inputs.
    ReduceScatter(Reduce),
    /// Every rank gets the input of this rank.
    Broadcast(usize),
    /// This rank gets the input.
    Send(usize),
    /// The output comes from this rank.
    Receive(usize),
}

/// One collective, on contiguous memory.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Exchange {
    /// What is done.
    pub collective: Collective,
    /// The type of the elements.
    pub dtype: DType,
    /// The elements of the input or of the output, whichever are fewer. It is not 0.
    pub count: usize,
    /// Absent for a receive. It may be the output.
    pub input: Option<Memory>,
    /// Absent for a send.
    pub output: Option<Memory>,
}
