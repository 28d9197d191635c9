//! What a planner works with.

use gral_kernels::{Dialect, Kernel};

use super::table::Table;
use super::{Arg, Launch, Limits, MAX_ARGS};
use crate::backend::{Call, Memory, Outcome};
use crate::{Error, ErrorKind, Result};

/// The usual size of a group. Some OpenCL devices allow no more, and some compile a kernel anew for each size.
pub(crate) const GROUP: u32 = 256;

/// A device's kernels, for the length of one op.
pub(crate) struct Queue<'a> {
    /// The op's stream, scratch memory and fault flag.
    pub call: &'a Call<'a>,
    /// The device.
    pub limits: &'a Limits,
    /// Whether modules of the tuned tier may be used.
    pub tuned: bool,
    pub(super) table: &'a Table,
}

impl Queue<'_> {
    /// The largest power of two up to `wanted` that a group of `kernel` can have. This loads the kernel.
    #[inline]
    pub fn group(&self, kernel: Kernel, wanted: u32) -> Result<u32> {
        Ok(1 << self.widest_group(kernel, wanted)?.max(1).ilog2())
    }

    /// The most threads, up to `wanted`, that a group of `kernel` can have. This loads the kernel.
    #[inline]
    pub fn widest_group(&self, kernel: Kernel, wanted: u32) -> Result<u32> {
        Ok(self.table.get(kernel)?.max_group.min(wanted))
    }

    /// How many clusters of such a launch the device holds at once.
    pub fn resident_clusters(&self, kernel: Kernel, launch: &Launch) -> Result<u32> {
        self.table.get(kernel)?.function.resident_clusters(launch)
    }

    /// Whether so many bytes can only pass through the device's cache, as `load_chunk_passing` wants to know.
    #[inline]
    pub fn exceeds_cache(&self, bytes: usize) -> bool {
        bytes > self.limits.cache_bytes
    }

    /// A number whose low 7 bits are those of the address of `memory`.
    #[inline]
    pub fn address(&self, memory: Memory) -> usize {
        // A `cl_mem` is no address, and starts at a multiple of 128 bytes. An adopted address may start anywhere.
        if self.limits.dialect == Dialect::OpenCl { memory.offset } else { memory.address() as usize }
    }

    /// Whether `memory` is aligned to `bytes`, a power of two up to 128.
    #[inline]
    pub fn is_aligned(&self, memory: Memory, bytes: usize) -> bool {
        self.address(memory) & (bytes - 1) == 0
    }

    /// Queues a kernel.
    ///
    /// # Safety
    ///
    /// The arguments match the kernel's parameters, and with them it touches only what the op may.
    #[inline]
    pub unsafe fn launch(&self, kernel: Kernel, launch: &Launch, args: &[Arg<'_>]) -> Result<Outcome> {
        debug_assert!(args.len() <= MAX_ARGS);
        let entry = self.table.get(kernel)?;
        entry.mark_launched();
        // SAFETY: the op's stream is the one that gave out these kernels, and the caller vouches for the rest.
        unsafe { entry.function.launch(self.call.stream(), launch, args)? };
        Ok(Outcome::Done)
    }

    /// Queues a kernel that covers `count` items with `GRAL_FOR_EACH`.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch).
    pub unsafe fn launch_each(&self, kernel: Kernel, count: usize, args: &[Arg<'_>]) -> Result<Outcome> {
        let group = self.group(kernel, GROUP)?;
        let groups = count.div_ceil(group as usize).clamp(1, self.limits.max_groups[0] as usize);
        // SAFETY: passed on to the caller.
        unsafe { self.launch(kernel, &Launch::new([groups as u32, 1, 1], group), args) }
    }

    /// Queues at least `groups` groups of a kernel that numbers them with `flat_group()`, and ignores the extra ones.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch).
    #[inline]
    pub unsafe fn launch_flat(&self, kernel: Kernel, groups: usize, group: u32, args: &[Arg<'_>]) -> Result<Outcome> {
        // SAFETY: passed on to the caller.
        unsafe { self.launch(kernel, &self.flat(groups, group)?, args) }
    }

    /// The grid of [`launch_flat`](Self::launch_flat).
    #[inline]
    pub fn flat(&self, groups: usize, group: u32) -> Result<Launch> {
        let across = groups.min(self.limits.max_groups[0] as usize);
        let down = if across == groups { 1 } else { groups.div_ceil(across) };
        if down > self.limits.max_groups[1] as usize {
            return Err(Error::new(ErrorKind::Unsupported, format!("{groups} groups are too many for one launch")));
        }
        Ok(Launch::new([across as u32, down as u32, 1], group))
    }
}
