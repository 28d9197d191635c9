//! All that the choice of a kernel may depend on, beside the op.

use std::ops::Deref;

use gral_kernels::{Architecture, Kernel};

use crate::Result;
use crate::backend::Memory;
use crate::error::unsupported;

/// The usual size of a group. Some OpenCL devices allow no more, and some compile a kernel anew for each size.
pub(crate) const GROUP: u32 = 256;

/// What an adapter says of a device.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub architecture: Architecture,
    /// Threads that run in step. On OpenCL this is only a hint.
    pub warp: u32,
    /// Multiprocessors, or compute units.
    pub multiprocessors: u32,
    /// The most threads in a group. A driver may allow a kernel fewer.
    pub max_group: u32,
    /// The most groups along each axis of a grid, at any group size.
    pub max_groups: [u32; 3],
    /// The most bytes of shared memory that a group can have. Where the vendor wants to be asked for a large
    /// amount, the adapter asks.
    pub max_shared_bytes: usize,
    /// The size of the cache that all multiprocessors share.
    pub cache_bytes: usize,
}

impl Limits {
    /// Whether it is an NVIDIA card, through CUDA, of this compute capability or a newer one.
    #[inline]
    pub fn is_cuda_from(&self, oldest: u32) -> bool {
        matches!(self.architecture, Architecture::Cuda(capability) if capability >= oldest)
    }

    #[inline]
    pub fn is_amd(&self) -> bool {
        matches!(self.architecture, Architecture::Amd(_))
    }

    /// The threads of as many of its warps as `threads` make warps of 32.
    #[inline]
    pub fn in_own_warps(&self, threads: usize) -> u32 {
        threads as u32 / 32 * self.warp
    }

    #[inline]
    pub fn is_opencl(&self) -> bool {
        self.architecture == Architecture::OpenCl
    }
}

/// A device as plain facts, so that routes can be chosen and tested with no GPU.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Card {
    pub limits: Limits,
    /// Whether modules of the tuned tier may be used.
    pub tuned: bool,
}

impl Deref for Card {
    type Target = Limits;

    #[inline]
    fn deref(&self) -> &Limits {
        &self.limits
    }
}

impl Card {
    /// `kernel`, if there is one and this card may run it.
    #[inline]
    pub fn runs<A>(&self, kernel: Option<Kernel<A>>) -> Option<Kernel<A>> {
        kernel.filter(|Kernel { entry, .. }| {
            (self.tuned || entry.module.is_portable()) && entry.module.target_for(self.architecture).is_some()
        })
    }

    /// The largest power of two up to `wanted` that a group can have.
    #[inline]
    pub fn group(&self, wanted: u32) -> u32 {
        1 << wanted.min(self.max_group).max(1).ilog2()
    }

    /// A grid of at least `groups` groups, which spills into the second axis where the first is too short.
    #[inline]
    pub fn flat_grid(&self, groups: usize) -> Result<[u32; 3]> {
        let across = groups.min(self.max_groups[0] as usize);
        let down = if across == groups { 1 } else { groups.div_ceil(across) };
        if down > self.max_groups[1] as usize {
            return Err(unsupported!("{groups} groups are too many for one launch"));
        }
        Ok([across as u32, down as u32, 1])
    }

    /// Whether so many bytes can only pass through the cache, so that the eviction hint of `access.h` pays.
    #[inline]
    pub fn exceeds_cache(&self, bytes: usize) -> bool {
        bytes > self.cache_bytes
    }

    /// A number whose low 7 bits are those of the address of `memory`.
    #[inline]
    pub fn address(&self, memory: Memory) -> usize {
        // A `cl_mem` is no address, and starts at a multiple of 128 bytes. An adopted address may start anywhere.
        if self.is_opencl() { memory.offset } else { memory.address() as usize }
    }

    /// Whether `memory` is aligned to `bytes`, a power of two up to 128.
    #[inline]
    pub fn is_aligned(&self, memory: Memory, bytes: usize) -> bool {
        self.address(memory) & (bytes - 1) == 0
    }
}
