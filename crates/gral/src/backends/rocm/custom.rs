//! What adoption and custom kernels do in ROCm's own way.

use std::sync::Arc;

use gral_hip::{Context, Device, hiprtc};
use gral_kernels::{Dialect, hip};

use super::kernels::HipModule;
use crate::backends::gpu::LoadedModule;
use crate::interop::RawDevice;
use crate::kernel::Source;
use crate::{Properties, Result};

pub(super) fn raw_device(context: &Context) -> RawDevice {
    RawDevice::Rocm(context.device().index())
}

/// `None` for another vendor's device.
///
/// # Safety
///
/// There is no condition, since every user of HIP shares a device's one context.
pub(super) unsafe fn adopt(raw: RawDevice) -> Result<Option<Context>> {
    let RawDevice::Rocm(ordinal) = raw else { return Ok(None) };
    Ok(Some(Context::primary(Device::get(ordinal)?)?))
}

pub(super) fn compile(_: &Context, properties: &Properties, source: &Source<'_>) -> Result<Vec<u8>> {
    let (text, options) = (source.assemble(Dialect::Hip.prelude()), hip::options(&properties.architecture));
    Ok(hiprtc::Program::compile("source.hip", &text, &[], &options.each_ref().map(String::as_str))?.image()?)
}

pub(super) fn module(_: &Context, module: gral_hip::Module) -> Result<Arc<dyn LoadedModule>> {
    Ok(Arc::new(HipModule(module)))
}
