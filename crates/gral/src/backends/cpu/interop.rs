//! Adopting host memory. There are no contexts or streams to share: all work is over when its call returns.

use std::ffi::c_void;
use std::ptr::NonNull;

use super::CpuRuntime;
use super::stream::CpuStream;
use crate::Result;
use crate::backend::{Block, Interop, Stream};
use crate::error::ensure;
use crate::interop::{ForeignStream, RawDevice};

// SAFETY: a block is the caller's own address, and a stream is like any other.
unsafe impl Interop for CpuRuntime {
    fn raw_device(&self) -> Option<RawDevice> {
        Some(RawDevice::Cpu)
    }

    fn raw_stream(&self, _stream: &dyn Stream) -> Result<*mut c_void> {
        Ok(std::ptr::null_mut())
    }

    unsafe fn adopt_stream(&self, stream: ForeignStream) -> Result<Box<dyn Stream>> {
        ensure!(stream.without_libraries()?.is_null(), "the CPU's only stream handle is null");
        Ok(Box::new(CpuStream))
    }

    unsafe fn adopt_memory(&self, memory: *mut c_void, _bytes: usize) -> Result<Block> {
        Ok(Block::new(memory.expose_provenance() as u64, NonNull::new(memory.cast())))
    }
}
