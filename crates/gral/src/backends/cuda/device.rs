//! What the driver says about a GPU.

use gral_cuda::Context;
use gral_cuda::sys::CUdevice_attribute as Attribute;
use gral_kernels::{Architecture, Target};

use super::kernels::PtxLoader;
use super::runtime::Facts;
use crate::backends::gpu::Limits;
use crate::error::unsupported;
use crate::{DeviceKind, Properties, Result};

/// The oldest architecture that the portable kernels are built for.
const OLDEST_CAPABILITY: (u32, u32) = (Target::OLDEST_CUDA / 10, Target::OLDEST_CUDA % 10);

pub(super) fn can_run_ops(context: &Context) -> Result<()> {
    let ((major, minor), oldest) = (context.device().compute_capability()?, OLDEST_CAPABILITY);
    if (major, minor) < oldest {
        return Err(unsupported!(
            "it is of compute capability {major}.{minor}, and ops need {}.{}",
            oldest.0,
            oldest.1
        ));
    }
    Ok(())
}

pub(super) fn describe(context: &Context) -> Result<Facts> {
    let device = context.device();
    let number = |attribute| device.attribute(attribute).map(|value| value as u32);
    let ((major, minor), driver) = (device.compute_capability()?, gral_cuda::driver_version()?);
    let memory_bytes = device.total_memory()? as u64;
    let limits = Limits {
        architecture: Architecture::Cuda(10 * major + minor),
        max_group: number(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
        warp: number(Attribute::CU_DEVICE_ATTRIBUTE_WARP_SIZE)?,
        multiprocessors: number(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        max_groups: [
            number(Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
            number(Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)?,
            number(Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)?,
        ],
        max_shared_bytes: number(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as usize,
        cache_bytes: number(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as usize,
    };
    let properties = Properties {
        name: device.name()?,
        kind: DeviceKind::Gpu,
        architecture: format!("sm_{major}{minor}"),
        driver: format!("CUDA {}.{}", driver.0, driver.1),
        memory_bytes,
        max_allocation_bytes: memory_bytes,
        cache_bytes: limits.cache_bytes as u64,
        local_memory_bytes: limits.max_shared_bytes as u64,
        compute_units: limits.multiprocessors,
        warp_size: limits.warp,
        max_group_size: number(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
        shares_host_memory: number(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0,
        pinned_memory: true,
        managed_memory: device.has_managed_memory()?,
    };
    Ok(Facts {
        properties,
        limits,
        loader: Box::new(PtxLoader::new(context, limits, driver)),
        reads_pageable_memory: number(Attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES)?
            != 0,
        // These are the sizes that cuBLAS's manual recommends.
        blas_workspace_bytes: if limits.is_cuda_from(90) { 32 << 20 } else { 4 << 20 },
    })
}
