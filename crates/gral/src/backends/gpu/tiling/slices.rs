//! How the ops that work along an axis are split among teams of threads. `tile.h` explains the terms.

use gral_kernels::shared::{Phase, Slices, WIDEST_GROUP};
use gral_kernels::{Args, Entry, Kernel};

use crate::backend::{Axis, Memory};
use crate::backends::gpu::{Card, GROUP, Queue, Route, params, reciprocal_of};
use crate::{DType, Result};

/// Kernels count a segment's elements in 32 bits.
const LONGEST_SEGMENT: usize = 1 << 30;
/// Neighbouring columns that a group takes, if there are that many, so that a warp's access is to whole cache lines.
const ACROSS: usize = 32;
/// With this many groups a multiprocessor, the last ones to run leave it idle for only a small part of the time.
const GROUPS_TO_FILL: usize = 32;
/// A slice of fewer tiles is not worth a second launch.
const FEWEST_TILES_TO_SPLIT: usize = 4;
/// The narrowest team whose accesses of single elements are still to whole sectors. It also has a thread for each
/// element of an unaligned head and tail.
const NARROWEST: usize = 16;
/// Twice the threads that a multiprocessor holds.
const THREADS_TO_FILL: usize = 4096;

/// A kernel that is written over `tile.h`, and the way that it splits a tensor.
#[derive(Clone, Copy)]
pub(crate) struct Tiles<A> {
    pub kernel: Kernel<A>,
    axis: Axis,
    dtype: DType,
    /// The elements of a slice that its tiles leave to the unaligned head and tail, at least.
    unaligned: usize,
    width: usize,
    group: usize,
    pub segment_len: usize,
    pub segments: usize,
}

impl<A> Route for Tiles<A> {
    fn kernel(&self) -> Entry {
        self.kernel.entry
    }

    fn group(&self) -> u32 {
        self.group as u32
    }
}

impl<A: Args> Tiles<A> {
    /// Groups of `group` threads, with a team of `width` for each slice.
    pub fn new(kernel: Kernel<A>, dtype: DType, axis: Axis, width: usize, group: usize) -> Self {
        Self { kernel, axis, dtype, unaligned: 0, width, group, segment_len: axis.len, segments: 1 }
    }

    /// Teams that are just wide enough to hold a row, with at most `widest` threads.
    pub fn rows(card: &Card, kernel: Kernel<A>, dtype: DType, [count, len]: [usize; 2], widest: u32) -> Self {
        let numbers = &kernel.entry.module.numbers;
        let (needed, usual) = (len.div_ceil(numbers.values), card.group(GROUP) as usize);
        // Some OpenCL devices compile a kernel anew for each size of group.
        let (width, group) = if !card.is_opencl() && needed > GROUP as usize / 4 {
            let bound = if numbers.max_group == 0 { WIDEST_GROUP } else { numbers.max_group };
            let width = needed.next_multiple_of(card.warp as usize).min(bound).min(widest.min(card.max_group) as usize);
            (width, width)
        } else {
            (needed.next_power_of_two().min(usual), usual)
        };
        Self::new(kernel, dtype, Axis { outer: count, len, inner: 1 }, width, group)
    }

    /// As [`rows`](Self::rows), for a kernel with `UNALIGNED`, if a group has a thread for each element of head and tail.
    pub fn unaligned_rows(
        card: &Card,
        kernel: Kernel<A>,
        dtype: DType,
        [count, len]: [usize; 2],
        widest: u32,
    ) -> Option<Self> {
        let (lanes, unaligned) = (16 / dtype.size(), len % (16 / dtype.size()));
        let tiles = Self::rows(card, kernel, dtype, [count, len - unaligned], widest);
        let (axis, width) = (Axis { len, ..tiles.axis }, tiles.width.max(2 * lanes));
        (tiles.group >= width).then_some(Self { axis, width, segment_len: len, unaligned, ..tiles })
    }

    /// For a kernel with `COLUMNS`.
    pub fn columns(card: &Card, kernel: Kernel<A>, dtype: DType, axis: Axis) -> Self {
        let group = card.group(GROUP) as usize;
        let across = axis.inner.next_power_of_two().min(ACROSS).min(group);
        let width = axis.len.div_ceil(kernel.entry.module.numbers.values).next_power_of_two().min(group / across);
        Self::new(kernel, dtype, axis, width, group)
    }

    /// For an op that folds rows: narrower teams, if the rows are so many that those still fill the device. They go
    /// through more tiles for one reduction, and leave less of the last one empty.
    pub fn narrowed(self, card: &Card) -> Self {
        let fills = |width: &usize| self.axis.outer * width >= card.multiprocessors as usize * THREADS_TO_FILL;
        let widths = [4, 2].map(|divisor| (self.width.next_power_of_two() / divisor).max(NARROWEST));
        let narrower = widths.into_iter().find(fills).filter(|&width| width < self.width);
        narrower.map_or(self, |width| Self { width, group: card.group(GROUP) as usize, ..self })
    }

    fn tile_len(&self) -> usize {
        self.width * self.kernel.entry.module.numbers.values
    }

    /// Tiles in a slice.
    pub fn tiles(&self) -> usize {
        (self.axis.len - self.unaligned).div_ceil(self.tile_len())
    }

    /// Groups for one segment of every slice.
    fn blocks(&self) -> usize {
        (self.axis.outer * self.axis.inner).div_ceil(self.group / self.width)
    }

    /// Cuts the slices into segments, if they are long and too few to fill the device.
    pub fn split(self, card: &Card) -> Self {
        self.split_into(card, usize::MAX)
    }

    /// As [`split`](Self::split), for [`launch_phases`](Self::launch_phases). Each segment's team reads the records of
    /// all, which must stay small beside the segment itself.
    pub fn split_for_phases(self, card: &Card) -> Self {
        self.split_into(card, (self.axis.len / 16).isqrt().max(1))
    }

    fn split_into(self, card: &Card, most: usize) -> Self {
        if self.tiles() < FEWEST_TILES_TO_SPLIT {
            return self;
        }
        let wanted = (card.multiprocessors as usize * GROUPS_TO_FILL).div_ceil(self.blocks());
        let segments = wanted.min(most).max(self.axis.len.div_ceil(LONGEST_SEGMENT));
        self.in_segments_of(self.tiles().div_ceil(segments) * self.tile_len())
    }

    pub fn in_segments_of(self, segment_len: usize) -> Self {
        Self { segment_len, segments: self.axis.len.div_ceil(segment_len), ..self }
    }

    /// The kernel's last argument.
    pub fn slices(&self) -> Slices {
        let Axis { outer, len, inner } = self.axis;
        let is_columns = self.kernel.entry.module.numbers.columns > 0;
        params! { Slices {
            count: outer * inner, len, segment_len: self.segment_len, inner, dtype: self.dtype,
            faster: if is_columns { self.blocks() } else { self.segments }, segments: self.segments as u32,
            width: self.width as u32, reciprocal: reciprocal_of(self.width), team_bits: (self.group / self.width).ilog2(),
            group_bits: self.group.next_power_of_two().ilog2(), backwards: false, evicts_last: false,
        } }
    }

    /// The same, for a launch that writes as much as it reads.
    pub fn slices_to_write(&self, card: &Card) -> Slices {
        let bytes = self.axis.outer * self.axis.len * self.axis.inner * self.dtype.size();
        Slices { evicts_last: card.exceeds_cache(bytes).into(), ..self.slices() }
    }

    /// # Safety
    ///
    /// As for [`Queue::launch`].
    pub unsafe fn launch(&self, queue: &Queue<'_>, args: &A) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { queue.launch_flat(self.kernel, self.blocks() * self.segments, self.group as u32, args) }
    }

    /// For an op that writes whole slices: one launch, or two with scratch memory for a `Record` of each segment.
    ///
    /// # Safety
    ///
    /// As for [`Queue::launch`].
    pub unsafe fn launch_phases<Record>(
        &self,
        queue: &Queue<'_>,
        args: impl Fn(Phase, Option<Memory>, Slices) -> A,
    ) -> Result<()> {
        let writing = self.slices_to_write(&queue.card);
        if self.segments == 1 {
            // SAFETY: passed on to the caller.
            return unsafe { self.launch(queue, &args(Phase::Whole, None, writing)) };
        }
        let records = Some(queue.call.scratch(writing.count as usize * self.segments * size_of::<Record>())?);
        // SAFETY: passed on to the caller. The first launch writes every record, and the second reads them.
        unsafe {
            self.launch(queue, &args(Phase::Measure, records, self.slices()))?;
            self.launch(queue, &args(Phase::Finish, records, Slices { backwards: 1, ..writing }))
        }
    }
}
