//! The traits that a backend implements.

use std::any::Any;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use super::raw::RawDevice;
use super::{Call, Collectives, Compiler, GemmOp, Interop, Memory, Op};
use crate::{Library, MemoryKind, Properties, QuantFormat, Result};

/// A family of devices, such as `cuda`.
///
/// # Safety
///
/// Every object that comes from it must keep the contract of its trait.
pub unsafe trait Backend: Send + Sync {
    /// The first part of its devices' ids: lower case letters, digits, `-` and `_`.
    fn name(&self) -> &str;

    /// The [`CONTRACT_VERSION`](super::CONTRACT_VERSION) that it was written against, as a literal.
    fn contract_version(&self) -> u32;

    /// How many devices it has. If it has none, the error says why.
    fn device_count(&self) -> Result<usize>;

    /// Opens a device. The index is below the count.
    fn open(&self, index: usize) -> Result<Arc<dyn Runtime>>;

    /// Opens a device on a context that someone else owns, and gives its index too. It is `None` for another vendor's.
    ///
    /// # Safety
    ///
    /// As for [`Device::adopt`](crate::Device::adopt).
    unsafe fn adopt(&self, _raw: RawDevice) -> Result<Option<(usize, Arc<dyn Runtime>)>> {
        Ok(None)
    }

    /// The index of the device that an address belongs to, and its kind of memory, if the vendor knows the address.
    fn locate(&self, _address: usize) -> Result<Option<(usize, MemoryKind)>> {
        Ok(None)
    }
}

/// One allocation of a [`Runtime`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Block {
    /// What the backend knows it by: an address, a `cl_mem`, or anything else.
    pub handle: u64,
    /// Where the host can reach it, aligned to 64 bytes or more. Pinned and managed memory must have this.
    pub host: Option<NonNull<u8>>,
}

impl Block {
    /// Describes an allocation.
    pub fn new(handle: u64, host: Option<NonNull<u8>>) -> Self {
        Self { handle, host }
    }
}

// SAFETY: a block is only a name for memory. Whoever follows the pointer orders the access.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

/// An open device. Its methods may be called from any thread, and from several at once.
///
/// # Safety
///
/// Allocations must be as large as asked for, distinct, and valid until they are freed.
pub unsafe trait Runtime: Any + Send + Sync {
    /// The fixed facts about the device.
    fn properties(&self) -> &Properties;

    /// The vendor libraries that it would use. This may load them.
    fn libraries(&self) -> Vec<Library> {
        Vec::new()
    }

    /// Says why ops cannot run on it, if that is so: it is too old for the kernels, say, or has no compiler for them.
    /// [`Device::best`](crate::Device::best) passes over such a device. It still opens by its id.
    fn can_run_ops(&self) -> Result<()> {
        Ok(())
    }

    /// The bytes of device memory that are free now, if the vendor tells.
    fn free_memory(&self) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Allocates memory that is aligned to 256 bytes, and that holds zeros by the time this returns.
    ///
    /// `bytes` is a positive multiple of 256. A full device gives [`OutOfMemory`](crate::ErrorKind::OutOfMemory).
    /// This may be called while one of the device's streams is capturing.
    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Block>;

    /// Frees a block.
    ///
    /// # Safety
    ///
    /// The arguments are those of one call to `allocate` and its result. No queued work uses the block.
    unsafe fn free(&self, kind: MemoryKind, bytes: usize, block: Block);

    /// Makes the host address of pinned or managed memory usable, for devices that need to be told. Calls for one
    /// block do not nest. Device memory that has a host address must be usable without this.
    ///
    /// # Safety
    ///
    /// The block is live, has a host address, and no queued work uses it.
    unsafe fn begin_host_access(&self, _kind: MemoryKind, _bytes: usize, _block: Block) -> Result<()> {
        Ok(())
    }

    /// Gives a block back to the device, by the time this returns.
    ///
    /// # Safety
    ///
    /// It follows a `begin_host_access` with the same arguments.
    unsafe fn end_host_access(&self, _kind: MemoryKind, _bytes: usize, _block: Block) -> Result<()> {
        Ok(())
    }

    /// Makes a stream, which waits for no other unless told to.
    fn stream(&self) -> Result<Box<dyn Stream>>;

    /// Whether its streams implement [`Stream::capture`].
    fn captures(&self) -> bool {
        false
    }

    /// What it shares with other devices, and with other users of the vendor's library.
    fn interop(&self) -> Option<&dyn Interop> {
        None
    }

    /// What joins it with other devices in collectives.
    fn collectives(&self) -> Option<&dyn Collectives> {
        None
    }

    /// What builds custom kernels for it.
    fn compiler(&self) -> Option<&dyn Compiler> {
        None
    }
}

/// A queue of work that runs in order. A backend may also do each piece of work before it returns.
///
/// The front queues from one thread at a time, though not always the same one. `record` and `synchronize` may come
/// from another thread meanwhile. Lengths are never 0.
///
/// # Safety
///
/// Work must touch only the memory that it was given, and must be over when an event or a wait says that it is.
///
/// The caller of each unsafe method guarantees that the memory belongs to this device, is in bounds, does not
/// overlap, and stays valid and free of conflicting use until the work is done.
#[expect(clippy::missing_safety_doc, reason = "the trait states the conditions once")]
pub unsafe trait Stream: Any + Send + Sync {
    /// Waits for all work queued so far.
    fn synchronize(&self) -> Result<()>;

    /// Marks the end of the work queued so far. Only `timed` events are asked for [`Event::elapsed_since`].
    fn record(&self, timed: bool) -> Result<Arc<dyn Event>>;

    /// Makes later work wait for an event of the same device. The event may be dropped as soon as this returns.
    fn wait(&self, event: &dyn Event) -> Result<()>;

    /// Queues a copy from the host, and is done with `from` when it returns, even if that is pinned memory.
    unsafe fn write(&self, to: Memory, from: &[u8]) -> Result<()>;

    /// Queues a copy from host memory, which stays valid until the copy is done.
    unsafe fn write_async(&self, to: Memory, from: *const u8, bytes: usize) -> Result<()>;

    /// Queues a copy to host memory, pinned or not, which stays valid until the copy is done.
    unsafe fn read_async(&self, to: *mut u8, from: Memory, bytes: usize) -> Result<()>;

    /// Queues a copy within the device.
    unsafe fn copy(&self, to: Memory, from: Memory, bytes: usize) -> Result<()>;

    /// Queues the setting of each byte to `value`.
    unsafe fn set(&self, to: Memory, value: u8, bytes: usize) -> Result<()>;

    /// The vendor's matrix products, which get the first offer of each GEMM.
    fn blas(&self) -> Option<&dyn Blas> {
        None
    }

    /// The vendor's neural network primitives, which get the first offer of each op that [is one](Op::is_dnn).
    fn dnn(&self) -> Option<&dyn Dnn> {
        None
    }

    /// What runs every other op.
    fn kernels(&self) -> Option<&dyn Kernels> {
        None
    }

    /// Does ahead of a capture what an op needs and a capture forbids, such as making a library's handle.
    /// The op is as the front recorded it, so its tensors may lack their forms, and their memory must not be touched.
    fn prepare(&self, _op: &Op) -> Result<()> {
        Ok(())
    }

    /// Calls `body`, and returns the work that it queued as a graph, without running it.
    ///
    /// The front keeps a stream for this alone. `body` queues ops, `copy`, `set` and asynchronous copies of pinned
    /// memory, and may allocate. The stream must be usable again afterwards, even if `body` fails. A `body` that
    /// has failed may be called again, in a new capture.
    unsafe fn capture(&self, _body: &mut dyn FnMut() -> Result<()>) -> Result<Box<dyn Graph>> {
        Err(crate::Error::new(crate::ErrorKind::Unsupported, "this backend has no graphs of its own"))
    }
}

/// A point in a stream's work.
///
/// # Safety
///
/// It must not be reported as reached before all the work ahead of it is done.
pub unsafe trait Event: Any + Send + Sync {
    /// Whether the point has been reached.
    fn is_done(&self) -> Result<bool>;

    /// Waits until it has been.
    fn synchronize(&self) -> Result<()>;

    /// The device's time since an earlier event of the same device. Both are timed and done.
    fn elapsed_since(&self, start: &dyn Event) -> Result<Duration>;
}

/// Work that a stream has captured.
///
/// # Safety
///
/// A launch must do what was captured, and nothing else. Dropping the graph must not disturb a launch in flight.
pub unsafe trait Graph: Send + Sync {
    /// Queues the work. Launches of one graph come one at a time.
    ///
    /// # Safety
    ///
    /// The stream is of the same device, and the conditions of all the captured calls hold again.
    unsafe fn launch(&self, stream: &dyn Stream) -> Result<()>;
}

/// What became of an op that was offered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub enum Outcome {
    /// It was queued.
    Done,
    /// It was left for another to do, and none of its outputs was touched.
    Declined,
}

/// A library of matrix products.
///
/// # Safety
///
/// As for [`Kernels`].
pub unsafe trait Blas: Send + Sync {
    /// Queues a product, or declines it.
    ///
    /// # Safety
    ///
    /// As for [`Kernels::execute`].
    unsafe fn gemm(&self, op: &GemmOp, call: &Call<'_>) -> Result<Outcome>;
}

/// A library of neural network primitives.
///
/// # Safety
///
/// As for [`Kernels`].
pub unsafe trait Dnn: Send + Sync {
    /// Queues an op, or declines it.
    ///
    /// # Safety
    ///
    /// As for [`Kernels::execute`].
    unsafe fn execute(&self, op: &Op, call: &Call<'_>) -> Result<Outcome>;
}

/// A backend's own implementations of ops.
///
/// # Safety
///
/// An op must touch only the elements of its tensors and its scratch memory, whatever values those hold. The gaps
/// between a strided tensor's elements may be in use by another thread.
pub unsafe trait Kernels: Send + Sync {
    /// Queues an op, or declines it.
    ///
    /// # Safety
    ///
    /// The op is as its type describes, and its memory meets the conditions of [`Stream`].
    unsafe fn execute(&self, op: &Op, call: &Call<'_>) -> Result<Outcome>;

    /// Learns of the ops of a new graph, which will run on a stream like `stream`, so that it can compile their kernels
    /// side by side. The ops are as [`Stream::prepare`] gets them.
    fn preload(&self, _stream: &dyn Stream, _ops: &mut dyn Iterator<Item = Op>) {}

    /// The bytes that a row of [`Weights`](super::Weights) takes on the device. By default rows stay as they are.
    fn packed_row_bytes(&self, format: QuantFormat, cols: usize) -> usize {
        cols / format.block_values() * format.block_bytes()
    }

    /// Rearranges one row, on the host, into what the ops read. `packed` has `packed_row_bytes` bytes.
    fn pack_row(&self, _format: QuantFormat, row: &[u8], packed: &mut [u8]) {
        packed.copy_from_slice(row);
    }

    /// Makes later ops on the whole device use only its plainest kernels, or lifts that. Tests run both ways.
    fn force_portable(&self, _portable: bool) {}

    /// The name of each kernel that the device has, and whether it has been launched. Tests use it to find gaps.
    fn variants(&self) -> Vec<(String, bool)> {
        Vec::new()
    }
}
