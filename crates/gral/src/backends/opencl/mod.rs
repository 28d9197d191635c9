//! The OpenCL backend.

mod blas;
mod error;
mod interop;
mod kernels;
mod memory;
mod runtime;
mod stream;

use std::sync::{Arc, OnceLock};

use gral_opencl as cl;

use crate::backend::{Backend, Runtime};
use crate::interop::RawDevice;
use crate::{Error, ErrorKind, Result};

pub(crate) fn backend() -> Arc<dyn Backend> {
    Arc::new(OpenClBackend::default())
}

/// The devices of every platform, with discrete GPUs first.
#[derive(Default)]
struct OpenClBackend {
    devices: OnceLock<Vec<cl::Device>>,
}

impl OpenClBackend {
    fn devices(&self) -> Result<&[cl::Device]> {
        if let Some(devices) = self.devices.get() {
            return Ok(devices);
        }
        let mut devices = cl::Device::all()?;
        devices.retain(runs_our_kernels);
        if devices.is_empty() {
            return Err(Error::new(ErrorKind::Unavailable, why_no_device()?));
        }
        Ok(self.devices.get_or_init(|| devices))
    }
}

/// A device that fails to answer is kept, so that opening it says what is wrong.
fn runs_our_kernels(device: &cl::Device) -> bool {
    !matches!(device.kind(), Ok(cl::DeviceKind::Custom))
        && !device.opencl_version().is_ok_and(|version| version < (1, 2))
}

fn why_no_device() -> Result<String> {
    let platforms = cl::Platform::all()?.iter().map(cl::Platform::version).collect::<cl::Result<Vec<_>>>()?;
    if !platforms.is_empty() {
        return Ok(format!("no platform has a device with OpenCL 1.2 or later: found {}", platforms.join("; ")));
    }
    Ok("no OpenCL driver is registered: install your GPU's, or PoCL for the CPU. A driver that lacks its file in \
        /etc/OpenCL/vendors can be named by OCL_ICD_FILENAMES, or NVIDIA's by GRAL_LIBNVIDIA_OPENCL"
        .into())
}

// SAFETY: the runtime and its streams keep their contracts, as each says.
unsafe impl Backend for OpenClBackend {
    fn name(&self) -> &str {
        "opencl"
    }

    fn contract_version(&self) -> u32 {
        crate::backend::CONTRACT_VERSION
    }

    fn device_count(&self) -> Result<usize> {
        Ok(self.devices()?.len())
    }

    fn open(&self, index: usize) -> Result<Arc<dyn Runtime>> {
        Ok(Arc::new(runtime::OpenClRuntime::new(cl::Context::new(self.devices()?[index])?)?))
    }

    unsafe fn adopt(&self, raw: RawDevice) -> Result<Option<(usize, Arc<dyn Runtime>)>> {
        // SAFETY: passed on to the caller.
        unsafe { self.adopt_context(raw) }
    }
}
