//! Other libraries' contexts, queues and buffers, and users' programs.

use std::ffi::c_void;
use std::sync::Arc;

use gral_kernels::Dialect;
use gral_opencl as cl;

use super::OpenClBackend;
use super::kernels::{self, OpenClModule};
use super::runtime::OpenClRuntime;
use super::stream::OpenClStream;
use crate::Result;
use crate::backend::{Block, Compiler, Interop, Outcome, Program, Runtime, Stream};
use crate::error::ensure;
use crate::interop::{ForeignStream, RawDevice};
use crate::kernel::Source;

impl OpenClBackend {
    /// # Safety
    ///
    /// The handles are valid.
    pub(super) unsafe fn adopt_context(&self, raw: RawDevice) -> Result<Option<(usize, Arc<dyn Runtime>)>> {
        let RawDevice::OpenCl { context, device } = raw else { return Ok(None) };
        ensure!(!context.is_null() && !device.is_null(), "a handle is null");
        // SAFETY: passed on to the caller.
        let context = unsafe { cl::Context::from_raw(context.cast(), cl::Device::from_raw(device.cast())) }?;
        let listed = self.devices()?;
        // A sub-device is not listed.
        let index = listed.iter().position(|listed| listed.as_raw().cast() == device).unwrap_or(listed.len());
        Ok(Some((index, Arc::new(OpenClRuntime::new(context)?))))
    }
}

// SAFETY: an adopted queue is checked to be in-order, and it and an adopted buffer to be of this context.
unsafe impl Interop for OpenClRuntime {
    fn raw_device(&self) -> Option<RawDevice> {
        Some(RawDevice::OpenCl { context: self.context.as_raw().cast(), device: self.context.device().as_raw().cast() })
    }

    fn raw_stream(&self, stream: &dyn Stream) -> Result<*mut c_void> {
        Ok(OpenClStream::of(stream)?.queue.as_raw().cast())
    }

    unsafe fn adopt_stream(&self, stream: ForeignStream) -> Result<Box<dyn Stream>> {
        let raw = stream.without_libraries()?;
        ensure!(!raw.is_null(), "the queue is null");
        // SAFETY: passed on to the caller.
        let queue = unsafe { cl::Queue::from_raw(raw.cast()) }?;
        let handles = |context: &cl::Context| (context.as_raw(), context.device().as_raw());
        ensure!(handles(queue.context()) == handles(&self.context), "the queue is of another context or device");
        Ok(Box::new(OpenClStream::new(queue, self.kernels.clone())))
    }

    unsafe fn adopt_memory(&self, memory: *mut c_void, bytes: usize) -> Result<Block> {
        // SAFETY: passed on to the caller.
        unsafe { cl::Buffer::from_raw(&self.context, memory.cast()) }?.check_range(&self.context, 0, bytes)?;
        Ok(Block::new(memory.expose_provenance() as u64, None))
    }

    fn notify(&self, stream: &dyn Stream, callback: Box<dyn FnOnce() + Send>) -> Result<Outcome> {
        OpenClStream::of(stream)?.queue.record()?.on_completion(|_| callback())?;
        Ok(Outcome::Done)
    }
}

impl OpenClRuntime {
    fn custom_program(&self, program: cl::Program) -> Result<Box<dyn Program>> {
        let module = Arc::new(OpenClModule { program, max_group: self.context.device().max_group_shape()?[0] });
        Ok(self.kernels.custom_program(module.clone(), Box::new(move || Ok(module.program.binary()?))))
    }
}

// SAFETY: building a program runs none of it.
unsafe impl Compiler for OpenClRuntime {
    fn compile(&self, source: &Source<'_>) -> Result<Box<dyn Program>> {
        self.custom_program(
            kernels::Compiler::new(&self.context)?.program(&source.assemble(Dialect::OpenCl.prelude()))?,
        )
    }

    unsafe fn load(&self, binary: &[u8]) -> Result<Box<dyn Program>> {
        // SAFETY: passed on to the caller.
        self.custom_program(unsafe { cl::Program::load(&self.context, binary) }?)
    }
}
