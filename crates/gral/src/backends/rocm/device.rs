//! What the runtime says about a GPU.

use gral_hip::Context;
use gral_kernels::Architecture;

use super::kernels::HipLoader;
use super::runtime::Facts;
use crate::backends::gpu::Limits;
use crate::backends::gpu::disk_cache::DiskCache;
use crate::{DeviceKind, Properties, Result};

/// Kernels are prebuilt, or else need hiprtc.
pub(super) fn can_run_ops(_: &Context) -> Result<()> {
    if !DiskCache::prebuilt("hip").exists() {
        gral_hip::hiprtc::version()?;
    }
    Ok(())
}

pub(super) fn describe(context: &Context) -> Result<Facts> {
    let (device, (major, minor, build)) = (context.device().properties()?, gral_hip::runtime_version()?);
    // HIP counts a grid in threads, of which an axis has fewer than 2³². Only x has more than one thread a group.
    let [across, down, deep] = device.max_grid;
    let limits = Limits {
        architecture: Architecture::of_amd(&device.architecture),
        max_group: device.max_block_threads,
        warp: device.warp_size,
        multiprocessors: device.multiprocessors,
        max_groups: [across.min(u32::MAX / device.max_block_threads.max(1)), down.min(65535), deep.min(65535)],
        max_shared_bytes: device.shared_memory,
        cache_bytes: device.cache_bytes,
    };
    let properties = Properties {
        name: device.name,
        kind: DeviceKind::Gpu,
        architecture: device.architecture,
        driver: format!("HIP {major}.{minor}.{build}"),
        memory_bytes: device.total_memory as u64,
        max_allocation_bytes: device.total_memory as u64,
        cache_bytes: device.cache_bytes as u64,
        local_memory_bytes: device.shared_memory as u64,
        compute_units: device.multiprocessors,
        warp_size: device.warp_size,
        max_group_size: device.max_block_threads,
        shares_host_memory: device.integrated,
        pinned_memory: true,
        managed_memory: device.managed_memory,
    };
    Ok(Facts {
        loader: Box::new(HipLoader::new(context, &properties)),
        properties,
        limits,
        // HIP may pin plain memory where it lies, and read it from there.
        reads_pageable_memory: true,
        // This is what rocBLAS gives a handle by default.
        blas_workspace_bytes: 32 << 20,
    })
}
