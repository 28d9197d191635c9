//! The optional part of a runtime that builds and launches custom kernels.

use super::source::Source;
use super::{Memory, Stream};
use crate::Result;

/// Makes programs for one device.
///
/// # Safety
///
/// Making a program runs none of it, and its functions keep their contract.
pub unsafe trait Compiler: Send + Sync {
    /// Compiles a source. A failure is [`Compile`](crate::ErrorKind::Compile), with the log in its message.
    fn compile(&self, source: &Source<'_>) -> Result<Box<dyn Program>>;

    /// Loads a binary of the vendor's.
    ///
    /// # Safety
    ///
    /// As for [`Program::load`](crate::kernel::Program::load).
    unsafe fn load(&self, binary: &[u8]) -> Result<Box<dyn Program>>;
}

/// Device code. It is dropped after its functions, once their work is over.
pub trait Program: Send + Sync {
    /// Finds a kernel.
    fn function(&self, name: &str) -> Result<Box<dyn Function>>;

    /// What [`Compiler::load`] makes the same program from.
    fn binary(&self) -> Result<Vec<u8>>;
}

/// A kernel of a [`Program`].
///
/// # Safety
///
/// A launch is ordered with the stream's other work, and can be captured if the stream captures.
pub unsafe trait Function: Send + Sync {
    /// The most threads that a group of it can have.
    fn max_group_size(&self) -> u32;

    /// Queues it. No size of the launch is 0, the group is not too large, and there are at most 32 arguments.
    ///
    /// # Safety
    ///
    /// As for [`Stream::launch`](crate::Stream::launch). `stream` is of the program's device.
    unsafe fn launch(&self, stream: &dyn Stream, launch: &Launch, arguments: &[RawArgument<'_>]) -> Result<()>;
}

/// The shape of a launch: a grid of up to three axes, of groups of threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Launch {
    /// Groups along each axis. If any is 0, nothing is launched.
    pub groups: [u32; 3],
    /// Threads in a group.
    pub group_size: u32,
    /// Bytes of dynamic shared memory for each group.
    pub shared_bytes: u32,
}

impl Launch {
    /// A grid of `groups`, with no dynamic shared memory.
    pub fn new(groups: [u32; 3], group_size: u32) -> Self {
        Self { groups, group_size, shared_bytes: 0 }
    }

    /// Gives each group dynamic shared memory.
    pub fn shared_bytes(self, shared_bytes: u32) -> Self {
        Self { shared_bytes, ..self }
    }
}

/// One argument of a custom kernel, once its memory is claimed.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum RawArgument<'a> {
    /// Where a view's first element is, or `None` for a null buffer.
    Buffer(Option<Memory>),
    /// The bits of a 4-byte number.
    Word(u32),
    /// The bits of an 8-byte number.
    Long(u64),
    /// Any other value.
    Bytes(&'a [u8]),
}
