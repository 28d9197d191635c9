//! How the ops that work along an axis are split among teams of threads. `tile.h` explains the terms.

use bytemuck::{Pod, Zeroable};
use gral_kernels::{Dialect, Kernel, Module};

use super::{Arg, Divisor, GROUP, Queue, reciprocal_of, type_code};
use crate::backend::{Axis, Memory, Outcome};
use crate::{DType, Result};

/// Kernels count a segment's elements in 32 bits.
const LONGEST_SEGMENT: usize = 1 << 30;
/// Neighbouring columns that a group takes, if there are that many, so that a warp's access is to whole cache lines.
const ACROSS: usize = 32;
/// With this many groups a multiprocessor, the last ones to run leave it idle for only a small part of the time.
const GROUPS_TO_FILL: usize = 32;
/// A slice of fewer tiles is not worth a second launch.
const FEWEST_TILES_TO_SPLIT: usize = 4;
/// The narrowest team whose accesses of single elements are still to whole sectors.
const NARROWEST: usize = 16;
/// Twice the threads that a multiprocessor holds.
const THREADS_TO_FILL: usize = 4096;

/// A kernel that is written over `tile.h`.
#[derive(Clone, Copy)]
pub(super) struct Tiled {
    pub kernel: Kernel,
    /// Elements that a thread holds.
    pub values: usize,
    /// Its `EDGES`, or 0.
    pub edge_chunks: usize,
}

impl Tiled {
    pub const fn new(module: &'static Module, name: &str) -> Self {
        let edge_chunks = if module.define("EDGES").is_some() { module.number("EDGES") } else { 0 };
        Self { kernel: module.kernel(name), values: module.number("VALUES"), edge_chunks }
    }

    /// A part has fewer edges than this, and each takes a thread of its team.
    pub fn edges(&self, dtype: DType) -> usize {
        2 * self.edge_chunks * 16 / dtype.size()
    }
}

/// `Slices` of `tile.h`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Slices {
    count: u64,
    len: u64,
    segment_len: u64,
    inner: Divisor,
    faster: Divisor,
    segments: u32,
    dtype: u32,
    width: u32,
    reciprocal: u32,
    team_bits: u32,
    group_bits: u32,
    backwards: u32,
    is_passing: u32,
}

/// In the order of `tile.h`.
#[derive(Clone, Copy)]
pub(super) enum Phase {
    Whole,
    Measure,
    Finish,
}

/// A kernel and the way that it splits a tensor.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    tiled: Tiled,
    axis: Axis,
    dtype: DType,
    interleaved: bool,
    /// Whether the tiles leave out edges.
    has_edges: bool,
    backwards: bool,
    is_passing: bool,
    width: usize,
    group: usize,
    segment_len: usize,
    pub segments: usize,
}

impl Plan {
    fn whole(tiled: Tiled, dtype: DType, axis: Axis, width: usize, group: usize) -> Self {
        let ([interleaved, has_edges, backwards, is_passing], segment_len) = ([false; 4], axis.len);
        Self {
            tiled,
            axis,
            dtype,
            interleaved,
            has_edges,
            backwards,
            is_passing,
            width,
            group,
            segment_len,
            segments: 1,
        }
    }

    /// Teams that are just wide enough to hold a row, with at most `widest` threads.
    pub fn rows(queue: &Queue<'_>, tiled: Tiled, dtype: DType, [count, len]: [usize; 2], widest: u32) -> Result<Self> {
        let needed = len.div_ceil(tiled.values);
        // Some OpenCL devices compile a kernel anew for each size of group.
        let any_size = queue.limits.dialect != Dialect::OpenCl;
        let (usual, warp) = (queue.group(tiled.kernel, GROUP)? as usize, queue.limits.warp as usize);
        let (width, group) = if any_size && needed > GROUP as usize / 4 {
            let width = needed.next_multiple_of(warp).min(queue.widest_group(tiled.kernel, widest)? as usize);
            (width, width)
        } else {
            (needed.next_power_of_two().min(usual), usual)
        };
        let axis = Axis { outer: count, len, inner: 1 };
        Ok(Self::whole(tiled, dtype, axis, width, group))
    }

    /// As [`rows`](Self::rows), for a kernel with `EDGES`, unless the device's groups have no thread for each edge.
    pub fn rows_with_edges(
        queue: &Queue<'_>,
        tiled: Tiled,
        dtype: DType,
        [count, len]: [usize; 2],
        widest: u32,
    ) -> Result<Option<Self>> {
        let (lanes, edges) = (16 / dtype.size(), tiled.edges(dtype));
        let plan = Self::rows(queue, tiled, dtype, [count, len - len % lanes], widest)?;
        let (axis, width) = (Axis { len, ..plan.axis }, plan.width.max(edges));
        Ok((plan.group >= edges).then_some(Self { axis, width, segment_len: len, has_edges: true, ..plan }))
    }

    /// A group of `width` threads for each `segment_len` elements of a row.
    pub fn segments_of_rows(
        tiled: Tiled,
        dtype: DType,
        [count, len]: [usize; 2],
        segment_len: usize,
        width: usize,
    ) -> Self {
        let whole = Self::whole(tiled, dtype, Axis { outer: count, len, inner: 1 }, width, width);
        Self { segment_len, segments: len.div_ceil(segment_len), ..whole }
    }

    /// For a kernel with `COLUMNS`.
    pub fn columns(queue: &Queue<'_>, tiled: Tiled, dtype: DType, axis: Axis) -> Result<Self> {
        let group = queue.group(tiled.kernel, GROUP)? as usize;
        let across = axis.inner.next_power_of_two().min(ACROSS).min(group);
        let width = axis.len.div_ceil(tiled.values).next_power_of_two().min(group / across);
        Ok(Self { interleaved: true, ..Self::whole(tiled, dtype, axis, width, group) })
    }

    /// For an op that folds rows: narrower teams, if the rows are so many that those still fill the device. They go
    /// through more tiles for one reduction, and leave less of the last one empty.
    pub fn narrowed(self, queue: &Queue<'_>) -> Result<Self> {
        let fills = |width: &usize| self.axis.outer * width >= queue.limits.multiprocessors as usize * THREADS_TO_FILL;
        let narrowest = NARROWEST.max(self.tiled.edges(self.dtype));
        let widths = [4, 2].map(|divisor| (self.width.next_power_of_two() / divisor).max(narrowest));
        let Some(width) = widths.into_iter().find(fills).filter(|&width| width < self.width) else { return Ok(self) };
        Ok(Self { width, group: queue.group(self.tiled.kernel, GROUP)? as usize, ..self })
    }

    /// For a launch that writes as much as it reads.
    #[must_use]
    pub fn passing(self, queue: &Queue<'_>) -> Self {
        let Axis { outer, len, inner } = self.axis;
        self.passing_if(queue.exceeds_cache(outer * len * inner * self.dtype.size()))
    }

    /// As [`passing`](Self::passing), where the slices are not all that the launch reads.
    #[must_use]
    pub fn passing_if(self, is_passing: bool) -> Self {
        Self { is_passing, ..self }
    }

    /// For a launch that reads again what the one before it read.
    #[must_use]
    pub fn backwards(self) -> Self {
        Self { backwards: true, ..self }
    }

    /// Tiles in a slice.
    pub fn tiles(&self) -> usize {
        let edges = if self.has_edges { self.axis.len % (16 / self.dtype.size()) } else { 0 };
        (self.axis.len - edges).div_ceil(self.width * self.tiled.values)
    }

    /// Groups for one segment of every slice.
    fn blocks(&self) -> usize {
        (self.axis.outer * self.axis.inner).div_ceil(self.group / self.width)
    }

    /// Cuts the slices into segments, if they are long and too few to fill the device.
    #[must_use]
    pub fn split(self, queue: &Queue<'_>) -> Self {
        self.split_into(queue, usize::MAX)
    }

    /// As [`split`](Self::split), into about `most` segments at most.
    fn split_into(self, queue: &Queue<'_>, most: usize) -> Self {
        if self.tiles() < FEWEST_TILES_TO_SPLIT {
            return self;
        }
        let wanted = (queue.limits.multiprocessors as usize * GROUPS_TO_FILL).div_ceil(self.blocks());
        self.in_segments(wanted.min(most).max(self.axis.len.div_ceil(LONGEST_SEGMENT)))
    }

    /// Cuts the slices into at most `segments`, of whole tiles.
    #[must_use]
    pub fn in_segments(self, segments: usize) -> Self {
        let segment_len = self.tiles().div_ceil(segments) * self.width * self.tiled.values;
        Self { segment_len, segments: self.axis.len.div_ceil(segment_len), ..self }
    }

    /// For an op that writes whole slices: cuts them into segments if that is worth it, and calls `launch` for each
    /// phase, with scratch memory for two floats a segment if there are several.
    pub fn in_phases(
        self,
        queue: &Queue<'_>,
        launch: impl Fn(&Self, Phase, Option<Memory>) -> Result<Outcome>,
    ) -> Result<Outcome> {
        let Axis { outer, len, inner } = self.axis;
        // Each segment's team reads the results of all, which must stay small beside the segment itself.
        let plan = self.split_into(queue, (len / 16).isqrt().max(1));
        if plan.segments == 1 {
            return launch(&plan.passing(queue), Phase::Whole, None);
        }
        let partials = Some(queue.call.scratch(outer * inner * plan.segments * size_of::<[f32; 2]>())?);
        let _ = launch(&plan, Phase::Measure, partials)?;
        launch(&plan.passing(queue).backwards(), Phase::Finish, partials)
    }

    pub fn slices(&self) -> Slices {
        Slices {
            count: (self.axis.outer * self.axis.inner) as u64,
            len: self.axis.len as u64,
            segment_len: self.segment_len as u64,
            inner: Divisor::new(self.axis.inner),
            faster: Divisor::new(if self.interleaved { self.blocks() } else { self.segments }),
            segments: self.segments as u32,
            dtype: type_code(self.dtype),
            width: self.width as u32,
            reciprocal: reciprocal_of(self.width),
            team_bits: (self.group / self.width).ilog2(),
            group_bits: self.group.next_power_of_two().ilog2(),
            backwards: self.backwards.into(),
            is_passing: self.is_passing.into(),
        }
    }

    /// Queues the kernel, whose last argument is [`Self::slices`].
    pub unsafe fn launch(&self, queue: &Queue<'_>, args: &[Arg<'_>]) -> Result<Outcome> {
        // SAFETY: passed on to the caller.
        unsafe { queue.launch_flat(self.tiled.kernel, self.blocks() * self.segments, self.group as u32, args) }
    }
}
