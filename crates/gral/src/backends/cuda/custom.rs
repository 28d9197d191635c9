//! What adoption and custom kernels do in CUDA's own way.

use std::sync::Arc;

use gral_cuda::{Context, nvrtc};
use gral_kernels::Dialect;

use super::device::describe;
use super::kernels::{CudaModule, PtxLoader};
use crate::backends::gpu::LoadedModule;
use crate::interop::RawDevice;
use crate::kernel::Source;
use crate::{Properties, Result};

pub(super) fn raw_device(context: &Context) -> RawDevice {
    RawDevice::Cuda(context.as_raw().cast())
}

/// `None` for another vendor's device.
///
/// # Safety
///
/// The context outlives the result.
pub(super) unsafe fn adopt(raw: RawDevice) -> Result<Option<Context>> {
    let RawDevice::Cuda(context) = raw else { return Ok(None) };
    // SAFETY: passed on to the caller.
    Ok(Some(unsafe { Context::from_raw(context.cast()) }?))
}

pub(super) fn compile(context: &Context, _: &Properties, source: &Source<'_>) -> Result<Vec<u8>> {
    let ((major, minor), known) = (context.device().compute_capability()?, nvrtc::architectures()?);
    let capability = 10 * major + minor;
    // A driver that is older than NVRTC refuses its PTX, so that is only for a GPU that NVRTC is too old to know.
    let target = match known.iter().rfind(|&&known| known <= capability) {
        Some(&older) if older < capability => format!("--gpu-architecture=compute_{older}"),
        _ => format!("--gpu-architecture=sm_{capability}"),
    };
    // Warning 177 is for each of the prelude's helpers that goes unused.
    let options = [&target, "--std=c++17", "--diag-suppress=177"];
    Ok(nvrtc::Program::compile("source.cu", &source.assemble(Dialect::Cuda.prelude()), &[], &options)?.image()?)
}

pub(super) fn module(context: &Context, module: gral_cuda::Module) -> Result<Arc<dyn LoadedModule>> {
    let loader = PtxLoader::new(context, describe(context)?.limits, gral_cuda::driver_version()?);
    Ok(Arc::new(CudaModule { module, loader }))
}
