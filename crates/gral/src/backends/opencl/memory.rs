//! The three kinds of memory. A handle of device or managed memory is a `cl_mem`.

use std::collections::HashMap;
use std::sync::Arc;

use gral_opencl as cl;
use parking_lot::Mutex;

use crate::backend::{Block, Memory};
use crate::{MemoryKind, Result};

/// What the contract promises of a host address, and OpenCL does not.
const HOST_ALIGNMENT: usize = 64;

/// The owners of the live blocks of a device.
pub(super) struct Allocations {
    /// Clears and maps memory, and is otherwise idle, so that waiting for it waits for no stream.
    queue: Arc<cl::Queue>,
    owners: Mutex<HashMap<u64, Owner>>,
}

#[expect(dead_code, reason = "two are held only to be dropped")]
enum Owner {
    Device(cl::Buffer),
    Pinned(cl::PinnedMemory),
    Managed(Arc<cl::SharedMemory>),
}

impl Allocations {
    pub fn new(context: &cl::Context) -> Result<Self> {
        Ok(Self { queue: Arc::new(cl::Queue::new(context)?), owners: Mutex::default() })
    }

    pub fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Block> {
        let (block, owner) = match kind {
            MemoryKind::Device => {
                let buffer = cl::Buffer::new(self.queue.context(), bytes)?;
                self.clear(&buffer)?;
                (Block::new(handle_of(&buffer), None), Owner::Device(buffer))
            }
            MemoryKind::Pinned => {
                let pinned = cl::PinnedMemory::new(&self.queue, bytes.saturating_add(HOST_ALIGNMENT))?;
                // SAFETY: the padding is inside the allocation.
                let host = unsafe { pinned.as_non_null().add(pinned.as_non_null().align_offset(HOST_ALIGNMENT)) };
                (Block::new(host.addr().get() as u64, Some(host)), Owner::Pinned(pinned))
            }
            MemoryKind::Managed => {
                let shared = cl::SharedMemory::new(&self.queue, bytes)?;
                // SAFETY: the front keeps work on the buffer apart from host access and from `free`.
                let handle = handle_of(unsafe { shared.as_buffer() });
                (Block::new(handle, Some(shared.as_non_null())), Owner::Managed(Arc::new(shared)))
            }
        };
        self.owners.lock().insert(block.handle, owner);
        Ok(block)
    }

    /// Zeroes a new buffer, which also makes a lazy driver take the memory now.
    fn clear(&self, buffer: &cl::Buffer) -> Result<()> {
        let queued = set(&self.queue, buffer, 0, 0, buffer.len());
        let waited = self.queue.synchronize();
        queued.and(waited.map_err(Into::into))
    }

    pub fn free(&self, block: Block) {
        // Dropping may wait for the driver, so it comes after the lock is let go.
        let owner = self.owners.lock().remove(&block.handle);
        drop(owner);
    }

    pub fn map(&self, block: Block) -> Result<()> {
        self.managed(block).map_or(Ok(()), |shared| Ok(shared.map(&self.queue).map(drop)?))
    }

    /// # Safety
    ///
    /// It follows a `map` of the block, and the host is done with it.
    pub unsafe fn unmap(&self, block: Block) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.managed(block).map_or(Ok(()), |shared| Ok(unsafe { shared.unmap(&self.queue) }?))
    }

    fn managed(&self, block: Block) -> Option<Arc<cl::SharedMemory>> {
        match self.owners.lock().get(&block.handle)? {
            Owner::Managed(shared) => Some(shared.clone()),
            _ => None,
        }
    }
}

fn handle_of(buffer: &cl::Buffer) -> u64 {
    buffer.as_raw().expose_provenance() as u64
}

pub(super) fn raw_buffer(memory: Memory) -> cl::sys::cl_mem {
    std::ptr::with_exposed_provenance_mut(memory.handle as usize)
}

/// The buffer that `memory` is a place in.
///
/// # Safety
///
/// It is live memory of the queue's device.
pub(super) unsafe fn buffer_of(queue: &cl::Queue, memory: Memory) -> Result<cl::Buffer> {
    // SAFETY: its handle is a live `cl_mem`.
    Ok(unsafe { cl::Buffer::from_raw(queue.context(), raw_buffer(memory)) }?)
}

/// Queues the setting of each byte, by words where they fit, since drivers store one pattern at a time.
pub(super) fn set(queue: &cl::Queue, buffer: &cl::Buffer, offset: usize, value: u8, bytes: usize) -> Result<()> {
    if (offset | bytes).is_multiple_of(4) {
        Ok(queue.fill(buffer, offset, bytes, [value; 4])?)
    } else {
        Ok(queue.fill(buffer, offset, bytes, value)?)
    }
}
