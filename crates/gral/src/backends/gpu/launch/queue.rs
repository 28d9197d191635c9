//! Chooses an op's route, and queues its kernels.

use gral_kernels::shared::TensorMap;
use gral_kernels::{Args, Entry, Kernel};

use super::adapter::{Arg, Launch, MAX_ARGS};
use super::card::{Card, GROUP};
use super::table::Table;
use crate::Result;
use crate::backend::{Call, Memory, Tensor};

/// Work that a family has kernels for.
pub(crate) trait Planned {
    type Route: Route;

    /// It depends on nothing but shapes, strides, alignment and the card, so the same call gives the same bits.
    fn choose(&self, card: &Card) -> Self::Route;

    /// # Safety
    ///
    /// The work meets the conditions of [`Kernels::execute`](crate::backend::Kernels::execute), and `route` was chosen
    /// for it and for the queue's card.
    unsafe fn launch(&self, route: &Self::Route, queue: &Queue<'_>) -> Result<()>;
}

/// A way to do some work.
pub(crate) trait Route {
    /// The kernel that does most of it, which also names the route.
    fn kernel(&self) -> Entry;

    /// The threads that it counts on in a group of that kernel.
    fn group(&self) -> u32 {
        1
    }
}

impl<A> Route for Kernel<A> {
    fn kernel(&self) -> Entry {
        self.entry
    }
}

/// A device's kernels, for the length of one op.
#[derive(Clone, Copy)]
pub(crate) struct Queue<'a> {
    /// The op's stream, scratch memory and fault flag.
    pub call: &'a Call<'a>,
    pub card: Card,
    pub table: &'a Table,
}

impl Queue<'_> {
    /// Chooses the route of `work`, and launches it.
    ///
    /// # Safety
    ///
    /// As for [`Kernels::execute`](crate::backend::Kernels::execute).
    #[inline]
    pub unsafe fn run(&self, work: &impl Planned) -> Result<()> {
        let route = work.choose(&self.card);
        let allowed = self.table.get(route.kernel())?.max_group;
        if allowed < route.group() {
            // An OpenCL driver allows a kernel with many registers smaller groups than the device has.
            let mut narrower = *self;
            narrower.card.limits.max_group = allowed.max(1);
            // SAFETY: passed on to the caller.
            return unsafe { narrower.run(work) };
        }
        self.call.note_route(route.kernel().label);
        // SAFETY: passed on to the caller, and the route is this work's.
        unsafe { work.launch(&route, self) }
    }

    /// The largest power of two up to `wanted` that a group of `kernel` can have. This loads the kernel.
    #[inline]
    pub fn group<A>(&self, kernel: Kernel<A>, wanted: u32) -> Result<u32> {
        Ok(self.card.group(self.table.get(kernel.entry)?.max_group.min(wanted)))
    }

    /// How many clusters of such a launch the device holds at once.
    pub fn resident_clusters<A>(&self, kernel: Kernel<A>, launch: &Launch) -> Result<u32> {
        self.table.get(kernel.entry)?.function.resident_clusters(launch)
    }

    /// See [`Function::tensor_map`](super::adapter::Function::tensor_map).
    pub fn tensor_map<A>(&self, kernel: Kernel<A>, tensor: &Tensor, tile: [usize; 2]) -> Result<TensorMap> {
        self.table.get(kernel.entry)?.function.tensor_map(tensor, tile)
    }

    /// `count` u32s that hold 0. The op must leave them so.
    ///
    /// They are scratch memory, unless the stream's own are enough. Those save clearing them, which would take as long
    /// as a small kernel and keep the next one from starting early.
    pub fn counters(&self, count: usize) -> Result<Memory> {
        if count <= Call::COUNTERS {
            return Ok(self.call.counters());
        }
        let (bytes, stream) = (count * size_of::<u32>(), self.call.stream());
        let counters = self.call.scratch(bytes)?;
        // SAFETY: the memory is this op's own.
        unsafe { stream.set(counters, 0, bytes)? };
        Ok(counters)
    }

    /// Queues a kernel.
    ///
    /// # Safety
    ///
    /// With these arguments and in this shape, the kernel touches only what the op may.
    #[inline]
    pub unsafe fn launch<A: Args>(&self, kernel: Kernel<A>, launch: &Launch, args: &A) -> Result<()> {
        let (loaded, args) = (self.table.get(kernel.entry)?, args.list::<Arg<'_>>());
        debug_assert!(args.as_ref().len() <= MAX_ARGS);
        loaded.mark_launched();
        // SAFETY: the op's stream is the one that gave out these kernels, the arguments' type is made from the kernel's
        // parameters, and the caller vouches for the rest.
        unsafe { loaded.function.launch(self.call.stream(), launch, args.as_ref()) }
    }

    /// Queues a kernel that covers `count` items with `GRAL_FOR_EACH`.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch).
    pub unsafe fn launch_each<A: Args>(&self, kernel: Kernel<A>, count: usize, args: &A) -> Result<()> {
        let group = self.group(kernel, GROUP)?;
        let groups = count.div_ceil(group as usize).clamp(1, self.card.max_groups[0] as usize);
        // SAFETY: passed on to the caller.
        unsafe { self.launch(kernel, &Launch::new([groups as u32, 1, 1], group), args) }
    }

    /// Queues at least `groups` groups of a kernel that numbers them with `flat_group()`, and ignores the extra ones.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch).
    #[inline]
    pub unsafe fn launch_flat<A: Args>(&self, kernel: Kernel<A>, groups: usize, group: u32, args: &A) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.launch(kernel, &Launch::new(self.card.flat_grid(groups)?, group), args) }
    }

    /// As [`launch_flat`](Self::launch_flat), for a kernel whose threads each take `share` of `count` items.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch).
    #[inline]
    pub unsafe fn launch_shares<A: Args>(&self, kernel: Kernel<A>, count: usize, share: usize, args: &A) -> Result<()> {
        // Half the usual size measures up to 2% faster on an H200.
        let group = self.group(kernel, GROUP / 2)?;
        // SAFETY: passed on to the caller.
        unsafe { self.launch_flat(kernel, count.div_ceil(share * group as usize), group, args) }
    }
}
