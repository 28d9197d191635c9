//! Queuing a custom kernel.

use super::{Argument, Kernel, Launch};
use crate::backend::{Memory, RawArgument};
use crate::error::ensure;
use crate::{Result, Stream};

const MOST_ARGUMENTS: usize = 32;

impl Launch {
    /// A launch for a kernel that goes through `count` items with `GRAL_FOR_EACH`.
    pub fn covering(count: usize, kernel: &Kernel) -> Self {
        // Every vendor allows this many groups, and the loop takes the rest.
        const MOST_GROUPS: usize = 1 << 20;
        let group_size = kernel.max_group_size().clamp(1, 256);
        Self::new([count.div_ceil(group_size as usize).min(MOST_GROUPS) as u32, 1, 1], group_size)
    }
}

/// An argument as a graph keeps it.
enum Kept {
    /// A buffer, by its number among the step's places in memory.
    Place(usize),
    Plain(RawArgument<'static>),
    Bytes(Box<[u8]>),
}

impl Kept {
    fn new(argument: RawArgument<'_>, places: &mut Vec<Memory>) -> Self {
        match argument {
            RawArgument::Buffer(Some(memory)) => {
                places.push(memory);
                Self::Place(places.len() - 1)
            }
            RawArgument::Buffer(None) => Self::Plain(RawArgument::Buffer(None)),
            RawArgument::Word(word) => Self::Plain(RawArgument::Word(word)),
            RawArgument::Long(long) => Self::Plain(RawArgument::Long(long)),
            RawArgument::Bytes(bytes) => Self::Bytes(bytes.into()),
        }
    }

    fn raw(&self, places: &[Memory]) -> RawArgument<'_> {
        match self {
            Self::Place(number) => RawArgument::Buffer(Some(places[*number])),
            Self::Plain(argument) => *argument,
            Self::Bytes(bytes) => RawArgument::Bytes(bytes),
        }
    }
}

impl Stream {
    /// Queues a custom kernel, with at most 32 arguments, over at most 15 buffers.
    ///
    /// ```compile_fail,E0133
    /// # use gral::kernel::{Kernel, Launch};
    /// # fn misuse(stream: &gral::Stream, kernel: &Kernel) -> gral::Result<()> {
    /// stream.launch(kernel, Launch::new([1, 1, 1], 1), &[]) // Not without `unsafe`.
    /// # }
    /// ```
    ///
    /// # Safety
    ///
    /// The arguments match the kernel's parameters in number, order and size. With this launch, and whatever the views
    /// hold when it runs, the kernel reads only their elements, and writes only those of a `ViewMut`.
    pub unsafe fn launch<'a>(&'a self, kernel: &'a Kernel, launch: Launch, arguments: &[Argument<'a>]) -> Result<()> {
        self.job(&kernel.name, |job| {
            let (own, other) = (self.device(), kernel.device());
            ensure!(own == other, "a kernel of {} cannot run on another device, {}", other.id(), own.id());
            let (size, most) = (launch.group_size, kernel.max_group_size());
            ensure!((1..=most).contains(&size), "a group has {size} threads, and must have from 1 to {most}");
            ensure!(arguments.len() <= MOST_ARGUMENTS, "a kernel takes at most {MOST_ARGUMENTS} arguments");
            job.declare(&kernel.anchor, false)?;
            for (view, write) in arguments.iter().filter_map(|argument| argument.view) {
                job.declare(view.allocation, write)?;
                job.bytes = job.bytes.saturating_add(view.len() * view.dtype().size());
            }
            if launch.groups.contains(&0) {
                return Ok(());
            }
            if self.is_capturing() {
                let mut places = Vec::new();
                let kept: Vec<_> = arguments.iter().map(|argument| Kept::new(argument.raw, &mut places)).collect();
                let function = kernel.function.clone();
                return job.submit_with(&places, move |call, places| {
                    let raw: Vec<_> = kept.iter().map(|kept| kept.raw(places)).collect();
                    // SAFETY: the caller vouches for the kernel, and each replay claims its memory.
                    unsafe { function.launch(call.stream(), &launch, &raw) }
                });
            }
            let mut raw = [RawArgument::Word(0); MOST_ARGUMENTS];
            raw.iter_mut().zip(arguments).for_each(|(slot, argument)| *slot = argument.raw);
            // SAFETY: the caller vouches for the kernel, and its memory is claimed.
            job.submit_now(|call| unsafe { kernel.function.launch(call.stream(), &launch, &raw[..arguments.len()]) })
        })
    }
}
