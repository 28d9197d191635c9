//! The optional part of a runtime that reaches beyond its own objects.

use std::ffi::c_void;

use super::raw::{ForeignStream, LibraryKind, RawDevice};
use super::{Block, Memory, Outcome, Runtime, Stream};
use crate::Result;
use crate::error::unsupported;

/// What a [`Runtime`] shares with other devices, with other users of the vendor's library, and with async Rust.
///
/// Every `stream` that it is given is one of its own. Whatever it leaves out is done another way or refused.
///
/// # Safety
///
/// What it makes keeps the contract of its type, and never destroys a handle that was adopted.
pub unsafe trait Interop: Send + Sync {
    /// The vendor's handles for the device.
    fn raw_device(&self) -> Option<RawDevice> {
        None
    }

    /// The vendor's handle for a stream.
    fn raw_stream(&self, _stream: &dyn Stream) -> Result<*mut c_void> {
        Err(unsupported!("this backend's streams have no raw handle"))
    }

    /// The library handle that a stream uses, which is made now if need be.
    fn raw_library(&self, _stream: &dyn Stream, kind: LibraryKind) -> Result<*mut c_void> {
        Err(unsupported!("this backend has no {kind:?} handle"))
    }

    /// A stream over someone else's.
    ///
    /// # Safety
    ///
    /// As for [`Device::adopt_stream`](crate::Device::adopt_stream).
    unsafe fn adopt_stream(&self, _stream: ForeignStream) -> Result<Box<dyn Stream>> {
        Err(unsupported!("this backend cannot adopt a stream"))
    }

    /// A block for someone else's device memory, after what checks the vendor allows. It is never given to `free`, and
    /// may be aligned to no more than its elements.
    ///
    /// # Safety
    ///
    /// As for [`Stream::adopt_buffer`](crate::Stream::adopt_buffer). `memory` is not null, and `bytes` is not 0.
    unsafe fn adopt_memory(&self, _memory: *mut c_void, _bytes: usize) -> Result<Block> {
        Err(unsupported!("this backend cannot adopt memory"))
    }

    /// Waits for all work on the device, from any thread. It is the last resort when a stream's own wait fails.
    fn synchronize(&self) -> Result<()> {
        Err(unsupported!("this backend cannot wait for a whole device"))
    }

    /// Has `callback` called once, on any thread, when the stream's work so far has ended or failed. The callback is
    /// brief, and calls no backend. If this declines, the front blocks a thread on an event instead.
    fn notify(&self, _stream: &dyn Stream, _callback: Box<dyn FnOnce() + Send>) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }

    /// Whether its streams can [wait](Stream::wait) for the events of `other`, and [copy](Self::copy_peer) from it.
    fn is_peer(&self, _other: &dyn Runtime) -> bool {
        false
    }

    /// Queues a copy from a peer's memory.
    ///
    /// # Safety
    ///
    /// As for [`Stream::copy`], except that `from` is of `source`, which [is a peer](Self::is_peer).
    unsafe fn copy_peer(
        &self,
        _stream: &dyn Stream,
        _to: Memory,
        _source: &dyn Runtime,
        _from: Memory,
        _bytes: usize,
    ) -> Result<()> {
        Err(unsupported!("this backend has no peers"))
    }
}
