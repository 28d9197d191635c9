//! The host's own processor as a device.
//!
//! - **Work is done before its call returns**, by the calling thread and the process's [workers](threads).
//! - **Ops compute in f32 or i64**, on small buffers that a [`Span`](span::Span) fills from a tensor of any type.
//! - **Hot loops are compiled for each instruction set**, and [chosen](simd) at run time.
//! - **Sums have a fixed order**, which depends on the shapes alone and not on the threads.
//!
//! Each op is an unsafe function with the conditions of [`Kernels::execute`](crate::backend::Kernels::execute).

mod attention;
mod dnn;
mod elementwise;
mod functions;
mod fused;
mod gemm;
mod gradients;
mod host;
mod index;
mod interop;
mod math;
mod memory;
mod norm;
mod position;
mod quant;
mod random;
mod reduce;
mod row;
mod sample;
mod scan;
mod simd;
mod softmax;
mod sort;
mod span;
mod stream;
mod threads;
mod tile;

use std::sync::Arc;

use crate::backend::{Backend, Block, Interop, Runtime, Stream};
use crate::{DeviceKind, Error, ErrorKind, MemoryKind, Properties, Result};

/// The `cpu` backend, which always has one device.
pub(crate) fn backend() -> Arc<dyn Backend> {
    Arc::new(Cpu)
}

struct Cpu;

// SAFETY: its runtime, streams and events keep their contracts.
unsafe impl Backend for Cpu {
    fn name(&self) -> &str {
        "cpu"
    }

    fn contract_version(&self) -> u32 {
        crate::backend::CONTRACT_VERSION
    }

    fn device_count(&self) -> Result<usize> {
        Ok(1)
    }

    fn open(&self, _index: usize) -> Result<Arc<dyn Runtime>> {
        simd::Level::cap()?;
        threads::requested()?;
        let memory_bytes = host::memory_bytes();
        Ok(Arc::new(CpuRuntime(Properties {
            name: host::processor_name(),
            kind: DeviceKind::Cpu,
            architecture: std::env::consts::ARCH.into(),
            driver: simd::Level::current().name().into(),
            memory_bytes: memory_bytes.unwrap_or(0),
            max_allocation_bytes: memory_bytes.unwrap_or(isize::MAX as u64),
            cache_bytes: host::cache_bytes().unwrap_or(0),
            compute_units: threads::count() as u32,
            shares_host_memory: true,
            managed_memory: true,
            ..Properties::default()
        })))
    }
}

struct CpuRuntime(Properties);

// SAFETY: blocks are distinct, of the size that was asked for, and keep their memory alive.
unsafe impl Runtime for CpuRuntime {
    fn properties(&self) -> &Properties {
        &self.0
    }

    fn free_memory(&self) -> Result<Option<u64>> {
        Ok(host::free_bytes())
    }

    fn allocate(&self, _kind: MemoryKind, bytes: usize) -> Result<Block> {
        // The system may promise more than it has, and end the process once that is touched.
        let address = if bytes as u64 <= self.0.max_allocation_bytes { memory::allocate(bytes) } else { None };
        let address =
            address.ok_or_else(|| Error::new(ErrorKind::OutOfMemory, format!("the host has no {bytes} bytes free")))?;
        Ok(Block::new(address.as_ptr().expose_provenance() as u64, Some(address)))
    }

    unsafe fn free(&self, _kind: MemoryKind, bytes: usize, block: Block) {
        if let Some(address) = block.host {
            // SAFETY: the caller gives back what `allocate` made, and nothing uses it.
            unsafe { memory::free(address, bytes) };
        }
    }

    fn stream(&self) -> Result<Box<dyn Stream>> {
        Ok(Box::new(stream::CpuStream))
    }

    fn interop(&self) -> Option<&dyn Interop> {
        Some(self)
    }
}
