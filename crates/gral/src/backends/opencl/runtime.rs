//! An open device.

use std::sync::Arc;

use gral_kernels::Architecture;
use gral_opencl::{self as cl, sys};

use super::kernels::Compiler;
use super::memory::Allocations;
use super::stream::OpenClStream;
use crate::backend::{self, Block, Interop, Runtime, Stream};
use crate::backends::gpu::disk_cache::DiskCache;
use crate::backends::gpu::{GpuKernels, Limits};
use crate::error::unsupported;
use crate::{DeviceKind, Library, MemoryKind, Properties, Result};

pub(crate) struct OpenClRuntime {
    pub(super) context: cl::Context,
    pub(super) kernels: Arc<GpuKernels>,
    properties: Properties,
    allocations: Allocations,
}

impl OpenClRuntime {
    pub(super) fn new(context: cl::Context) -> Result<Self> {
        let properties = properties(context.device())?;
        let limits = Limits {
            architecture: Architecture::OpenCl,
            max_group: properties.max_group_size,
            warp: if properties.warp_size == 0 { 32 } else { properties.warp_size },
            multiprocessors: properties.compute_units.max(1),
            // OpenCL states no limit. These are NVIDIA's, and keep an axis below the 2³² work-items of AMD's.
            max_groups: [u32::MAX / 1024, 65_535, 65_535],
            max_shared_bytes: properties.local_memory_bytes as usize,
            cache_bytes: properties.cache_bytes as usize,
        };
        let kernels = Arc::new(GpuKernels::new(limits, Box::new(Compiler::new(&context)?)));
        Ok(Self { allocations: Allocations::new(&context)?, context, kernels, properties })
    }
}

fn properties(device: cl::Device) -> Result<Properties> {
    let (mut architecture, mut warp_size) = (device.text(sys::CL_DEVICE_OPENCL_C_VERSION)?, 0);
    if device.has_extension("cl_nv_device_attribute_query")? {
        let major: u32 = device.number(sys::CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV)?;
        let minor: u32 = device.number(sys::CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV)?;
        (architecture, warp_size) = (format!("sm_{major}{minor}"), device.number(sys::CL_DEVICE_WARP_SIZE_NV)?);
    } else if device.has_extension("cl_amd_device_attribute_query")? {
        // AMD's CPU devices have the extension, and no wavefront.
        warp_size = device.number(sys::CL_DEVICE_WAVEFRONT_WIDTH_AMD).unwrap_or(0);
    }
    let kind = match device.kind()? {
        cl::DeviceKind::Gpu => DeviceKind::Gpu,
        cl::DeviceKind::Cpu => DeviceKind::Cpu,
        _ => DeviceKind::Other,
    };
    Ok(Properties {
        name: device.name()?,
        kind,
        architecture,
        driver: format!("{} {}", device.platform()?.name()?, device.driver_version()?),
        memory_bytes: device.total_memory()?,
        max_allocation_bytes: device.max_allocation()?,
        cache_bytes: device.number(sys::CL_DEVICE_GLOBAL_MEM_CACHE_SIZE)?,
        local_memory_bytes: device.local_memory()?,
        compute_units: device.compute_units()?,
        warp_size,
        max_group_size: device.max_group_size()?.min(device.max_group_shape()?[0]).try_into().unwrap_or(u32::MAX),
        shares_host_memory: device.shares_host_memory()?,
        pinned_memory: kind != DeviceKind::Cpu,
        managed_memory: device.has_shared_virtual_memory()?,
    })
}

// SAFETY: each block is an allocation of its own, which `Allocations` holds until it is freed.
unsafe impl Runtime for OpenClRuntime {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn libraries(&self) -> Vec<Library> {
        // CLBlast has no call that gives its version.
        let file = gral_clblast::load().map(|path| path.display().to_string());
        vec![Library::new("CLBlast", "f32 gemm", file.map_err(Into::into))]
    }

    fn can_run_ops(&self) -> Result<()> {
        let lacks = |fact| self.context.device().number::<u32>(fact).is_ok_and(|answer| answer == 0);
        if lacks(sys::CL_DEVICE_AVAILABLE) {
            return Err(unsupported!("its driver says that it is not available"));
        }
        if lacks(sys::CL_DEVICE_COMPILER_AVAILABLE) && !DiskCache::prebuilt("opencl").exists() {
            return Err(unsupported!("its driver has no compiler, and GRAL_KERNEL_DIR names no prebuilt kernels"));
        }
        Ok(())
    }

    fn free_memory(&self) -> Result<Option<u64>> {
        // Only AMD tells: the free kibibytes, then those of the largest free block.
        let kibibytes = self.context.device().number::<[usize; 2]>(sys::CL_DEVICE_GLOBAL_FREE_MEMORY_AMD);
        Ok(kibibytes.ok().map(|[free, _]| free as u64 * 1024))
    }

    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Block> {
        self.allocations.allocate(kind, bytes)
    }

    unsafe fn free(&self, _: MemoryKind, _: usize, block: Block) {
        self.allocations.free(block);
    }

    unsafe fn begin_host_access(&self, _: MemoryKind, _: usize, block: Block) -> Result<()> {
        self.allocations.map(block)
    }

    unsafe fn end_host_access(&self, _: MemoryKind, _: usize, block: Block) -> Result<()> {
        // SAFETY: the caller promises that this ends an access.
        unsafe { self.allocations.unmap(block) }
    }

    fn stream(&self) -> Result<Box<dyn Stream>> {
        Ok(Box::new(OpenClStream::new(cl::Queue::new(&self.context)?, self.kernels.clone())))
    }

    fn interop(&self) -> Option<&dyn Interop> {
        Some(self)
    }

    fn compiler(&self) -> Option<&dyn backend::Compiler> {
        Some(self)
    }
}
